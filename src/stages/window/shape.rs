//! The sizes and shapes of windows.

use std::time::Duration;

use super::time::{self, Time};
use crate::StageResult;
use crate::stages::{at_least_one, not_zero};

/// The most sliding windows that one item may belong to.
const MOST_OVERLAP: Time = 100_000;

/// The size, step or gap of a window. It is made from a `usize`, for a number of items, or from a
/// [`Duration`].
#[derive(Clone, Copy, Debug)]
pub struct WindowSize(Measure);

#[derive(Clone, Copy, Debug)]
enum Measure {
    Items(usize),
    Time(Duration),
}

impl From<usize> for WindowSize {
    fn from(items: usize) -> Self {
        Self(Measure::Items(items))
    }
}

impl From<Duration> for WindowSize {
    fn from(time: Duration) -> Self {
        Self(Measure::Time(time))
    }
}

impl WindowSize {
    /// In items or nanoseconds.
    pub(super) fn length(self) -> Time {
        match self.0 {
            Measure::Items(items) => items as Time,
            Measure::Time(time) => time::nanos(time),
        }
    }

    fn is_count(self) -> bool {
        matches!(self.0, Measure::Items(_))
    }

    fn validate(self, setting: &str) -> StageResult {
        match self.0 {
            Measure::Items(items) => at_least_one(setting, items),
            Measure::Time(time) => not_zero(setting, time),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    /// Tumbling if the two are equal.
    Sliding {
        size: WindowSize,
        step: WindowSize,
    },
    Session {
        gap: WindowSize,
    },
}

impl Shape {
    pub fn is_by_count(self) -> bool {
        let (Self::Sliding { size, .. } | Self::Session { gap: size }) = self;
        size.is_count()
    }

    /// As a saved state records it.
    #[cfg(feature = "serde")]
    pub fn describe(self) -> String {
        let unit = if self.is_by_count() { "items" } else { "ns" };
        match self {
            Self::Sliding { size, step } => {
                format!("windows of {} {unit} every {} {unit}", size.length(), step.length())
            }
            Self::Session { gap } => format!("sessions with a gap of {} {unit}", gap.length()),
        }
    }

    pub fn validate(self) -> StageResult {
        let (size, step) = match self {
            Self::Session { gap } => return gap.validate("gap"),
            Self::Sliding { size, step } => (size, step),
        };
        size.validate("size")?;
        step.validate("step")?;
        if size.is_count() != step.is_count() {
            Err("`size` and `step` must both be counts or both be durations".into())
        } else if step.length() > size.length() {
            Err("`step` must be at most `size`, or some items would be in no window".into())
        } else if size.length() > step.length() * MOST_OVERLAP {
            Err(format!("`size` must be at most {MOST_OVERLAP} times `step`").into())
        } else {
            Ok(())
        }
    }
}
