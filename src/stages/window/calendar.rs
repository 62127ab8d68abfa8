//! Days and months as a zone has them.
//!
//! Windows are kept on a *plain* scale, on which all days, or all months, are equally long.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::shape::{DAY, MONTH};
use super::time::{EARLIEST, Time};

const EPOCH: Date = Date::constant(1970, 1, 1);

pub(super) struct Calendar {
    zone: TimeZone,
    by_months: bool,
    /// The last day or month that it has looked up, and its start on the plain scale.
    known: (Range<Time>, Time),
}

impl Calendar {
    pub fn new(zone: TimeZone, by_months: bool) -> Self {
        Self { zone, by_months, known: (EARLIEST..EARLIEST, 0) }
    }

    fn unit(&self) -> Time {
        if self.by_months { MONTH } else { DAY }
    }

    /// The start of the day or month that has `time`. What no calendar covers stays as it is.
    pub fn plain_time(&mut self, time: Time) -> Time {
        if !self.known.0.contains(&time) {
            let Ok(instant) = Timestamp::from_nanosecond(time) else { return time };
            let date = self.zone.to_datetime(instant).date();
            let count = match self.by_months {
                true => (Time::from(date.year()) - 1970) * 12 + Time::from(date.month()) - 1,
                false => Time::from((date - EPOCH).get_days()),
            };
            let start = count * self.unit();
            self.known = (self.real_time(start)..self.real_time(start + self.unit()), start);
        }
        self.known.1
    }

    pub fn real_time(&self, plain: Time) -> Time {
        let start = || {
            let (count, span) = (i64::try_from(plain.div_euclid(self.unit())).ok()?, Span::new());
            let span = if self.by_months { span.try_months(count) } else { span.try_days(count) };
            let midnight = EPOCH.checked_add(span.ok()?).ok()?.at(0, 0, 0, 0);
            Some(self.zone.to_timestamp(midnight).ok()?.as_nanosecond())
        };
        start().unwrap_or(plain)
    }
}
