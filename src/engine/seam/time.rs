//! Time. A simulation pauses tokio's clock, so tokio's timers are within the seam. A model has none.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tokio::time::error::Elapsed;

use super::executor::{is_substituted, with_executor};

/// As `SystemTime::now`, but in a simulation it follows the virtual clock.
pub fn system_time() -> SystemTime {
    with_executor(|executor| executor.system_time()).unwrap_or_else(SystemTime::now)
}

/// The clock of deadlines.
pub(crate) fn now() -> Instant {
    with_executor(|executor| executor.now()).unwrap_or_else(Instant::now)
}

pub(crate) fn has_timers() -> bool {
    with_executor(|executor| executor.has_timers()).unwrap_or(true)
}

/// A sleep whose length does not matter to a model.
pub(crate) async fn pause(time: Duration) {
    if has_timers() { tokio::time::sleep(time).await } else { tokio::task::yield_now().await }
}

pub(crate) async fn timeout<F: Future>(time: Duration, work: F) -> Result<F::Output, Elapsed> {
    if has_timers() { tokio::time::timeout(time, work).await } else { Ok(work.await) }
}

pub(crate) async fn timeout_at<F: Future>(due: Instant, work: F) -> Result<F::Output, Elapsed> {
    if has_timers() { tokio::time::timeout_at(due, work).await } else { Ok(work.await) }
}

/// The start of a run, on the clock that measures work. That goes on while tokio's is paused.
pub(crate) struct Epoch(std::time::Instant);

impl Epoch {
    pub fn now() -> Self {
        Self(Self::read())
    }

    #[inline]
    fn read() -> std::time::Instant {
        if is_substituted() { now().into_std() } else { std::time::Instant::now() }
    }

    #[inline]
    pub fn elapsed(&self) -> Duration {
        Self::read().saturating_duration_since(self.0)
    }
}
