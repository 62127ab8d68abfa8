//! Raising watermarks from the times of items.
//!
//! Raising a signal ends a slice, so it is put off while more items wait. That cannot change which
//! items are late, because an item that is behind the watermark never leaves ahead of it.

use std::time::{Duration, SystemTime};

use super::time::{self, EARLIEST, Time};
use crate::Watermark;
use crate::prelude::*;

/// The most items that pass before a watermark that has advanced is raised.
const LONGEST_RUN: usize = 1024;

#[derive(Stage)]
struct Watermarks<T, F: FnMut(&T) -> SystemTime> {
    #[input(on_item)]
    input: Input<T>,
    /// An item that lets the watermark go first. A hold would keep the watermark behind it.
    #[feed(on_straggler, __inner)]
    straggler: Feed<T>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    time_of: F,
    lateness: Time,
    progress: Progress,
}

struct Progress {
    watermark: Time,
    raised: Time,
    items_since: usize,
}

impl<T: Send + 'static, F: FnMut(&T) -> SystemTime> Watermarks<T, F> {
    fn on_item(&mut self, item: T) -> StageResult {
        let time = time::from_system((self.time_of)(&item));
        let progress = &mut self.progress;
        progress.watermark = progress.watermark.max(time - self.lateness);
        progress.items_since = progress.items_since.saturating_add(1);
        let advanced = progress.watermark > progress.raised;
        if advanced && time < progress.watermark {
            self.straggler = Feed::iter([item]);
            self.input.pause();
            self.raise();
            return Ok(());
        }
        self.out.emit(item);
        if advanced && (progress.items_since >= LONGEST_RUN || self.input.backlog() == 0) {
            self.raise();
        }
        Ok(())
    }

    fn on_straggler(&mut self, item: T) -> StageResult {
        self.out.emit(item);
        self.input.resume();
        Ok(())
    }

    fn raise(&mut self) {
        let progress = &mut self.progress;
        (progress.raised, progress.items_since) = (progress.watermark, 0);
        self.cx.raise(Watermark::new(time::to_system(progress.watermark)));
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Raises [`Watermark`]s that trail the latest event time so far by `lateness`.
    ///
    /// Emits every item unchanged. A watermark that has advanced is raised when no more input
    /// waits, after at most 1,024 items, and ahead of any item that is older than it. So which
    /// items come behind their watermark depends on their order alone. Backpressures when its
    /// output is full. Finishes with its input.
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
        let (input, straggler, out, cx) = Default::default();
        let progress = Progress { watermark: EARLIEST, raised: EARLIEST, items_since: 0 };
        let (time_of, lateness) = (time, time::nanos(lateness));
        let stage = Watermarks { input, straggler, out, cx, time_of, lateness, progress };
        self.then("watermarks", stage)
    }
}
