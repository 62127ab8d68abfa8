//! The sizes and shapes of windows.

use std::time::Duration;

use super::time::{self, Time};
use crate::StageResult;
use crate::stages::{at_least_one, not_zero};

/// The most sliding windows that one item may belong to.
const MOST_OVERLAP: Time = 100_000;

pub(super) const DAY: Time = 86_400_000_000_000;
/// The mean of the Gregorian calendar.
pub(super) const MONTH: Time = 2_629_746_000_000_000;

/// The size, step or gap of a window. It is made from a `usize`, for a number of items, from a
/// [`Duration`], or with the feature `record` from a number of days, weeks or months.
#[derive(Clone, Copy, Debug)]
pub struct WindowSize(Measure);

#[derive(Clone, Copy, Debug)]
enum Measure {
    Items(usize),
    Time(Duration),
    #[cfg_attr(not(feature = "record"), allow(dead_code))]
    Calendar(Period, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "record"), allow(dead_code))]
pub(super) enum Period {
    Day,
    Week,
    Month,
}

/// These follow the calendar of the windows' [zone](super::Windows::in_zone), clock changes
/// included. They need `event_time`.
#[cfg(feature = "record")]
impl WindowSize {
    /// From midnight to midnight.
    pub fn days(count: u32) -> Self {
        Self(Measure::Calendar(Period::Day, count))
    }

    /// From Monday.
    pub fn weeks(count: u32) -> Self {
        Self(Measure::Calendar(Period::Week, count))
    }

    /// From the first of a month. Three are a quarter, and twelve a year.
    pub fn months(count: u32) -> Self {
        Self(Measure::Calendar(Period::Month, count))
    }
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
            Measure::Calendar(Period::Day, count) => Time::from(count) * DAY,
            Measure::Calendar(Period::Week, count) => Time::from(count) * 7 * DAY,
            Measure::Calendar(Period::Month, count) => Time::from(count) * MONTH,
        }
    }

    fn period(self) -> Option<Period> {
        if let Measure::Calendar(period, _) = self.0 { Some(period) } else { None }
    }

    fn is_count(self) -> bool {
        matches!(self.0, Measure::Items(_))
    }

    fn validate(self, setting: &str) -> StageResult {
        match self.0 {
            Measure::Items(items) => at_least_one(setting, items),
            Measure::Time(time) => not_zero(setting, time),
            Measure::Calendar(_, count) => at_least_one(setting, count as usize),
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

    /// That of its step, if it follows the calendar.
    pub fn period(self) -> Option<Period> {
        let Self::Sliding { step, .. } = self else { return None };
        step.period()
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
            Self::Session { gap } if gap.period().is_some() => {
                return Err("`gap` must be a count or a duration".into());
            }
            Self::Session { gap } => return gap.validate("gap"),
            Self::Sliding { size, step } => (size, step),
        };
        size.validate("size")?;
        step.validate("step")?;
        if size.is_count() != step.is_count() {
            Err("`size` and `step` must both be counts or both be durations".into())
        } else if size.period().map(|it| it == Period::Month)
            != step.period().map(|it| it == Period::Month)
        {
            Err("`size` and `step` must both be months, both be days or weeks, or both be durations".into())
        } else if step.length() > size.length() {
            Err("`step` must be at most `size`, or some items would be in no window".into())
        } else if size.length() > step.length() * MOST_OVERLAP {
            Err(format!("`size` must be at most {MOST_OVERLAP} times `step`").into())
        } else {
            Ok(())
        }
    }
}
