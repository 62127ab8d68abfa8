//! Raising watermarks from the times of items.
//!
//! Every advance is raised at once. Putting it off while input waits would be faster, but timers,
//! expiry and limits downstream would then give results that depend on scheduling.

use std::time::{Duration, SystemTime};

use super::time::{self, EARLIEST, Time};
use crate::Watermark;
use crate::prelude::*;

#[derive(Stage)]
#[stage(on_reset = reset)]
struct Watermarks<T, F: FnMut(&T) -> SystemTime> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    time: F,
    lateness: Time,
    latest: Time,
}

impl<T, F: FnMut(&T) -> SystemTime> Watermarks<T, F> {
    #[inline]
    fn on_item(&mut self, item: T) -> StageResult {
        let time = time::from_system((self.time)(&item));
        self.out.emit(item);
        if time > self.latest {
            self.latest = time;
            self.cx.raise(Watermark::new(time::to_system(time - self.lateness)));
        }
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        self.latest = EARLIEST;
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Raises [`Watermark`]s that trail the latest event time so far by `lateness`.
    ///
    /// Emits every item unchanged, and a watermark behind each one that is the latest so far.
    /// Backpressures when its output is full. Finishes with its input.
    ///
    /// Items travel in chunks only between watermarks. In a fast flow, let `time` round down, say
    /// to the second, so that there are fewer.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::{Duration, UNIX_EPOCH};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let time = |second: &u64| UNIX_EPOCH + Duration::from_secs(*second);
    /// let p = Pipeline::new();
    /// let seconds = p.iter([1, 62, 58, 70, 59]).watermarks(time, Duration::from_secs(5));
    /// let minutes = seconds.tumbling_window(Duration::from_secs(60)).event_time(time).collect();
    /// let minutes = minutes.map(|minute| minute.into_value()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(minutes.get()?, [[1, 58], [62, 70]]);
    /// # Ok(()) }
    /// ```
    pub fn watermarks(
        self,
        time: impl FnMut(&T) -> SystemTime + Send + 'static,
        lateness: Duration,
    ) -> Self {
        let (input, out, cx) = Default::default();
        let lateness = time::nanos(lateness);
        self.then("watermarks", Watermarks { input, out, cx, time, lateness, latest: EARLIEST })
    }
}
