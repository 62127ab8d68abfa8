//! Stages that depend on the clock, or that keep items until a later moment.

mod batch;
mod batch_limits;
mod clock;
mod debounce;
mod delay;
mod gate;
mod idle;
mod meter;
mod throttle;

use std::time::Duration;

pub use batch_limits::BatchLimits;
pub use meter::Throughput;
pub use throttle::Throttle;
use tokio::time::Instant;

/// Stands for any wait that an `Instant` cannot hold.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

fn deadline_after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST_WAIT)
}
