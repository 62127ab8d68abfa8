//! Where a test asked for something, and how long the kit waits for it.

use std::fmt::Display;
use std::panic::Location;
use std::time::Duration;

/// A call in a test. `#[track_caller]` does not reach into a future, so this carries it there.
#[derive(Clone, Copy)]
pub(super) struct Site(&'static Location<'static>);

impl Site {
    #[track_caller]
    pub fn of_caller() -> Self {
        Self(Location::caller())
    }

    pub fn fail(self, message: impl Display) -> ! {
        panic!("{}: {message}", self.0)
    }
}

/// How long to wait for what a test expects.
pub(super) fn wait_limit() -> Duration {
    Duration::from_secs(if clock_is_paused() { 3600 } else { 30 })
}

/// Tokio does not tell, but its clock stands still while the real one moves.
#[allow(clippy::disallowed_methods, reason = "the answer is the same in every simulation")]
fn clock_is_paused() -> bool {
    let before = tokio::time::Instant::now();
    let real = std::time::Instant::now();
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    tokio::time::Instant::now() == before
}
