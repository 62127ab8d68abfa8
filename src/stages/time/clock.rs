//! A source of ticks.

use std::time::Duration;

use tokio::time::Instant;

use crate::prelude::*;
use crate::stages::not_zero;
use crate::stages::transform::checked;

impl Pipeline {
    /// Adds a source of the current time.
    ///
    /// Emits every `period` (at least 1 ms), starting one period after the run does. While its
    /// pipe is full it keeps one tick and skips the rest. Finishes at shutdown or when nothing
    /// reads it; mark it [`auxiliary`](Configure::auxiliary) to stop it with the other sources.
    /// Their items may still be in a pipe then, so do not mark a clock that paces them in a
    /// [`zip`](Flow::zip).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let ticks = p.clock(Duration::from_secs(1)).take(2).collect::<Vec<_>>();
    /// p.run().await?;
    /// let ticks = ticks.get()?;
    /// assert_eq!(ticks[1] - ticks[0], Duration::from_secs(1));
    /// # Ok(()) }
    /// ```
    pub fn clock(&self, period: Duration) -> Flow<Instant> {
        // A feed, unlike a stage's timer, keeps a source alive and stops at shutdown.
        let mut timer = Timer::default();
        let ticks = futures::stream::poll_fn(move |cx| {
            if !timer.is_set() {
                timer.every(period);
            }
            timer.poll_tick(cx.waker()).map(|()| Some(Instant::now()))
        });
        checked(self.feed("clock", Feed::stream(ticks)), not_zero("period", period))
    }
}
