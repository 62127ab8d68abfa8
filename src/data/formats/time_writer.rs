//! Times and dates as text, in a given format and zone.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::encode::plain_text;
use super::quote;
use super::times::{TimeFormat, to_local};
use crate::record::{Date, Decimal, Value};

const WITH_OFFSET: &str = "%Y-%m-%dT%H:%M:%S%.f%:z";
const OUT_OF_RANGE: &str = "a time is past the year 9999";

/// By default it leaves them as JSON has them.
#[derive(Clone, Default)]
pub(crate) struct TimeWriter {
    format: TimeFormat,
    /// `None` for UTC.
    zone: Option<TimeZone>,
}

impl TimeWriter {
    /// The error is about `format`.
    pub fn new(format: Option<&str>, zone: Option<TimeZone>) -> Result<Self, String> {
        let is_utc = |zone: &TimeZone| matches!(zone.iana_name(), Some("UTC" | "Etc/UTC"));
        let (name, zone) = (format.unwrap_or("rfc3339"), zone.filter(|zone| !is_utc(zone)));
        let format = match TimeFormat::named(name)? {
            TimeFormat::Common if zone.is_some() => TimeFormat::Pattern(WITH_OFFSET.into()),
            // Reading turns a closing `Z` into `%Z`.
            TimeFormat::Pattern(read) if read != name && zone.is_some() => {
                let name = quote(name);
                return Err(format!("{name} says UTC, which `time_zone` is not. End it in `%:z`"));
            }
            TimeFormat::Pattern(_) => TimeFormat::Pattern(name.into()),
            other => other,
        };
        let writer = Self { format, zone };
        writer.time(UNIX_EPOCH).map_err(|why| format!("{} is no pattern: {why}", quote(name)))?;
        Ok(writer)
    }

    /// What is written in place of a time.
    pub(super) fn time(&self, time: SystemTime) -> Result<Value, String> {
        match &self.format {
            TimeFormat::Common => Ok(time.into()),
            TimeFormat::Epoch(unit) => {
                Ok(since_epoch(time, *unit).map(Value::Decimal).ok_or(OUT_OF_RANGE)?)
            }
            TimeFormat::Pattern(pattern) => {
                let parts = self.parts(time).ok_or(OUT_OF_RANGE)?;
                parts.to_string(pattern).map(Value::from).map_err(|why| why.to_string())
            }
        }
    }

    /// The same, but never a time.
    pub fn text(&self, time: SystemTime) -> Result<Value, String> {
        plain_text(&self.time(time)?).map(|text| Value::from(&*text))
    }

    /// A date has no time of day and no zone, so it takes only a pattern that needs neither.
    pub(super) fn date(&self, date: Date) -> Value {
        let TimeFormat::Pattern(pattern) = &self.format else { return date.into() };
        BrokenDownTime::from(date.0).to_string(pattern).map_or(date.into(), Value::from)
    }

    fn parts(&self, time: SystemTime) -> Option<BrokenDownTime> {
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        if let Ok(timestamp) = Timestamp::try_from(time) {
            return Some((&timestamp.to_zoned_datetime(zone)).into());
        }
        let (local, offset) = to_local(time, &zone)?;
        let mut parts = BrokenDownTime::from(local);
        parts.set_offset(Some(offset));
        Some(parts)
    }
}

/// With as many places as it needs. `unit` is a power of ten, in nanoseconds.
fn since_epoch(time: SystemTime, unit: i64) -> Option<Decimal> {
    let nanos = SignedDuration::system_until(UNIX_EPOCH, time).ok()?.as_nanos();
    let (size, places) = (nanos.abs(), unit.ilog10() as usize);
    let (whole, fraction) = (size / i128::from(unit), size % i128::from(unit));
    let digits = format!("{}{whole}.{fraction:0places$}", if nanos < 0 { "-" } else { "" });
    digits.trim_end_matches('0').trim_end_matches('.').parse().ok()
}
