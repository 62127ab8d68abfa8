//! Stages that depend on the clock, or that keep items until a later moment.

mod batch;
mod batch_limits;
mod clock;
mod debounce;
mod delay;
mod gate;
mod idle;
mod meter;
mod rate_limit;
mod throttle;
mod token_bucket;

use std::time::Duration;

pub use batch_limits::BatchLimits;
pub use meter::Throughput;
pub use rate_limit::{InvalidThrottle, RateLimit};
pub use token_bucket::Throttle;
use tokio::time::Instant;

/// Stands for any wait that an `Instant` cannot hold.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

fn deadline_after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST_WAIT)
}
