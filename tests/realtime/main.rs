//! Real-time stages. No test asserts a time of the real clock.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod analysis;
mod batches;
#[cfg(target_os = "linux")]
mod threads;

use support::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
