//! Event time and the clock on one scale.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::Timer;
use crate::extend::system_time;

/// Nanoseconds since 1970. Any `SystemTime` plus a few `Duration`s fits, so sums need no checks.
pub type Time = i128;

/// Before every time that an item can have.
pub const EARLIEST: Time = Time::MIN;
/// After every time that an item can have.
pub const NEVER: Time = Time::MAX;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos().cast_signed()
}

pub fn from_system(time: SystemTime) -> Time {
    time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos)
}

/// The nearest time that the platform can represent.
pub fn to_system(time: Time) -> SystemTime {
    let shift = if time < 0 { SystemTime::checked_sub } else { SystemTime::checked_add };
    let (mut reached, mut left) = (UNIX_EPOCH, duration(time.unsigned_abs()));
    // std does not name its limits, so they are approached in ever smaller steps.
    let mut step = left;
    while !step.is_zero() && !left.is_zero() {
        if let Some(further) = shift(&reached, step) {
            (reached, left) = (further, left - step);
        }
        step /= 2;
    }
    reached
}

fn duration(nanos: u128) -> Duration {
    let fraction = (nanos % NANOS_PER_SECOND) as u32;
    u64::try_from(nanos / NANOS_PER_SECOND).map_or(Duration::MAX, |s| Duration::new(s, fraction))
}

/// The system's time when it was made, carried on by tokio's clock. It never steps back.
pub struct Clock {
    started: Instant,
    origin: Time,
    armed_for: Option<Time>,
}

impl Clock {
    /// Carries on from an earlier run's reading, even if the system's time has been set back.
    pub fn not_before(reading: Time) -> Self {
        let origin = from_system(system_time()).max(reading);
        Self { started: Instant::now(), origin, armed_for: None }
    }

    pub fn origin(&self) -> Time {
        self.origin
    }

    pub fn now(&self) -> Time {
        self.origin + nanos(self.started.elapsed())
    }

    /// Makes `timer` fire no later than `due`.
    pub fn wake_by(&mut self, timer: &mut Timer, due: Option<Time>) {
        let Some(due) = due else { return };
        if !timer.is_set() || Some(due) < self.armed_for {
            self.armed_for = Some(due);
            timer.after(duration((due - self.now()).max(0).unsigned_abs()));
        }
    }
}
