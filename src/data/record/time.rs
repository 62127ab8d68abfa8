//! Dates, and instants as dates with a time of day.
//!
//! Not by way of jiff's `Timestamp`, which ends on the 30th of December 9999.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// A day of the calendar, which is the same in every zone. It displays as `2020-04-03`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub(crate) civil::Date);

impl Date {
    /// `None` if there is no such day, or the year is past 9999.
    pub fn new(year: i16, month: i8, day: i8) -> Option<Self> {
        civil::Date::new(year, month, day).ok().map(Self)
    }

    /// The year.
    pub fn year(self) -> i16 {
        self.0.year()
    }

    /// The month, from 1.
    pub fn month(self) -> i8 {
        self.0.month()
    }

    /// The day of the month, from 1.
    pub fn day(self) -> i8 {
        self.0.day()
    }

    /// Reads it only as it displays.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self).filter(|date| date.to_string() == text)
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What the clocks of UTC show at an instant. `None` past the year 9999.
pub(crate) fn to_utc(time: SystemTime) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::system_until(UNIX_EPOCH, time).ok()?).ok()
}

/// The instant at which the clocks of UTC show this. `None` if the system cannot hold it.
pub(crate) fn from_utc(utc: DateTime) -> Option<SystemTime> {
    match utc.duration_since(EPOCH) {
        since if since.is_negative() => UNIX_EPOCH.checked_sub(since.unsigned_abs()),
        since => UNIX_EPOCH.checked_add(since.unsigned_abs()),
    }
}
