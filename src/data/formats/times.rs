//! The one parser of times and dates, for readers, `convert`, windows and connectors.
//!
//! `spellings` finds what a text says. This settles what it leaves open, by the settings or with an
//! error that names one. Each error completes a sentence about the value.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{self, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use super::quote;
use super::spellings::{Written, Zone};
use crate::extend::system_time;
use crate::record::time::{from_utc, to_utc};
use crate::record::{Date, Decimal, Value};

/// How to read `03/04/2020`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DateOrder {
    /// The 3rd of April.
    DayFirst,
    /// The 4th of March.
    MonthFirst,
}

/// Which of the two is meant by a local time that the clocks show twice.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RepeatedHour {
    /// The one before the clocks go back.
    Earlier,
    /// The one after they have gone back.
    Later,
}

/// The year of a time that has none.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Year {
    /// It is within the twelve months that begin with this year and month.
    From(i16, i8),
    /// It is within the twelve months that end tomorrow.
    Recent,
}

impl TryFrom<String> for Year {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (year, month) = text.split_once('-').unwrap_or((&text, "1"));
        match (year.parse(), month.parse()) {
            _ if text == "recent" => Ok(Self::Recent),
            (Ok(year @ 1000..=9999), Ok(month @ 1..=12)) => Ok(Self::From(year, month)),
            _ => {
                Err("expected a year such as `2024`, a first month such as `2023-12`, or `recent`")
            }
        }
    }
}

/// With the nanoseconds in each unit.
const EPOCHS: [(&str, i64); 4] = [
    ("epoch_seconds", 1_000_000_000),
    ("epoch_millis", 1_000_000),
    ("epoch_micros", 1_000),
    ("epoch_nanos", 1),
];
const OUT_OF_RANGE: &str = "is outside the years up to 9999";

#[derive(Clone, Default)]
pub(crate) enum TimeFormat {
    /// RFC 3339, and other usual spellings.
    #[default]
    Common,
    /// A count of units of so many nanoseconds.
    Epoch(i64),
    Pattern(String),
}

impl TimeFormat {
    pub fn named(name: &str) -> Result<Self, String> {
        if let Some(&(_, unit)) = EPOCHS.iter().find(|(epoch, _)| *epoch == name) {
            return Ok(Self::Epoch(unit));
        }
        // As a mere letter, it would leave the time to the zone of the settings.
        let before_utc = ["Z", "UTC", "GMT"].iter().find_map(|utc| name.strip_suffix(utc));
        Ok(match (name, before_utc) {
            ("rfc3339", _) => Self::Common,
            ("%s" | "%s%.f" | "%s.%f", _) => Self::Epoch(EPOCHS[0].1),
            _ if !name.contains('%') => {
                let (name, epochs) = (quote(name), EPOCHS.map(|(epoch, _)| epoch).join("`, `"));
                return Err(format!(
                    "there is no time format {name}; use `rfc3339`, `{epochs}`, or a pattern like \
                    `%Y-%m-%d %H:%M`"
                ));
            }
            (_, Some(head)) if !head.ends_with('%') => Self::Pattern(format!("{head}%Z")),
            _ => Self::Pattern(name.to_owned()),
        })
    }
}

pub(crate) fn zone_named(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| format!("{} is no time zone like `Europe/Oslo`", quote(name)))
}

/// How the times of a field are written. By default, as a reader with no settings takes them.
#[derive(Clone)]
pub(crate) struct Times {
    pub format: TimeFormat,
    /// For times that have no offset. With none, they are errors.
    pub zone: Option<TimeZone>,
    pub order: Option<DateOrder>,
    pub year: Option<Year>,
    /// The first of the hundred years that two digits can stand for.
    pub century_start: Option<i16>,
    pub repeated_hour: Option<RepeatedHour>,
    /// What the stage has before the settings `format` and `zone`.
    pub prefix: &'static str,
}

impl Default for Times {
    fn default() -> Self {
        let (format, order, year, century_start, repeated_hour) = Default::default();
        let zone = Some(TimeZone::UTC);
        Self { format, zone, order, year, century_start, repeated_hour, prefix: "time_" }
    }
}

impl Times {
    /// The instant that text or a number stands for. A date begins at midnight in the zone.
    pub fn time_of(&self, value: &Value) -> Result<SystemTime, String> {
        match (value, &self.format) {
            (Value::Time(time), _) => Ok(*time),
            (Value::Text(text), _) => self.parse_time(text.trim()),
            (Value::Date(date), _) => self.instant(Written::midnight(date.0)),
            (Value::Int(int), TimeFormat::Pattern(_)) => self.parse_time(&int.to_string()),
            (_, TimeFormat::Epoch(unit)) => self.since_epoch(value.to_decimal(), *unit),
            _ if value.as_float().is_some() => Err(self.needs_unit()),
            _ => Err("is no time".into()),
        }
    }

    /// The day that text or a number stands for. An instant must be midnight in the zone.
    pub fn date_of(&self, value: &Value) -> Result<Date, String> {
        match value {
            Value::Date(date) => Ok(*date),
            Value::Text(text) => self.parse_date(text.trim()),
            _ => self.day_of(self.time_of(value)?),
        }
    }

    pub fn parse_time(&self, text: &str) -> Result<SystemTime, String> {
        match &self.format {
            TimeFormat::Common => self.instant(self.common(text)?),
            TimeFormat::Pattern(pattern) => self.instant(self.by_pattern(pattern, text)?),
            TimeFormat::Epoch(unit) => self.since_epoch(text.parse().ok(), *unit),
        }
    }

    /// The format may be meant for the times in other columns, so common spellings are read too.
    pub fn parse_date(&self, text: &str) -> Result<Date, String> {
        let written = match &self.format {
            TimeFormat::Pattern(pattern) => {
                self.by_pattern(pattern, text).or_else(|why| self.common(text).map_err(|_| why))?
            }
            TimeFormat::Epoch(_) if text.parse::<f64>().is_ok() => {
                return self.day_of(self.parse_time(text)?);
            }
            _ => self.common(text)?,
        };
        whole_day(written.local)
    }

    fn day_of(&self, time: SystemTime) -> Result<Date, String> {
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        whole_day(to_local(time, &zone).ok_or(OUT_OF_RANGE)?.0)
    }

    pub(super) fn needs_unit(&self) -> String {
        format!(
            "is a number. Give its unit as the `{}format`, such as `epoch_seconds`",
            self.prefix
        )
    }

    /// By its digits, since a float has too few for the nanoseconds since 1970.
    fn since_epoch(&self, count: Option<Decimal>, unit: i64) -> Result<SystemTime, String> {
        let nanos = count.ok_or("is not a number")?.checked_mul(&unit.into());
        let time = nanos.and_then(|nanos| {
            let nanos = nanos.to_i128().or_else(|| nanos.round(0)?.to_i128())?;
            let seconds = (nanos.unsigned_abs() / 1_000_000_000).try_into().ok()?;
            let since = Duration::new(seconds, (nanos.unsigned_abs() % 1_000_000_000) as u32);
            if nanos < 0 { UNIX_EPOCH.checked_sub(since) } else { UNIX_EPOCH.checked_add(since) }
        });
        let why = || format!("{OUT_OF_RANGE}. Is the unit in `{}format` right?", self.prefix);
        time.filter(|time| to_utc(*time).is_some()).ok_or_else(why)
    }

    fn instant(&self, Written { local, zone }: Written<'_>) -> Result<SystemTime, String> {
        let prefix = self.prefix;
        let offset = match (zone, &self.zone) {
            (Zone::Offset(offset), _) => offset,
            (Zone::Named(zone), _) => self.offset_in(&zone, local)?,
            (Zone::Unstated, Some(zone)) => self.offset_in(zone, local)?,
            (Zone::Unstated, None) => {
                return Err(format!("has no offset, so set a `{prefix}zone`, such as `UTC`"));
            }
            (Zone::Abbreviation(name), zone) => {
                zone.as_ref().and_then(|zone| abbreviated(zone, local, name)).ok_or_else(|| {
                    format!("is in `{name}`. Set `{prefix}zone` to a zone that has this abbreviation at that time")
                })?
            }
        };
        let utc = match offset.seconds() {
            0 => Ok(local),
            seconds => local.checked_sub(SignedDuration::from_secs(seconds.into())),
        };
        Ok(utc.ok().and_then(from_utc).ok_or(OUT_OF_RANGE)?)
    }

    fn offset_in(&self, zone: &TimeZone, local: DateTime) -> Result<Offset, String> {
        match (zone.to_ambiguous_timestamp(local).offset(), self.repeated_hour) {
            (AmbiguousOffset::Unambiguous { offset }, _)
            | (AmbiguousOffset::Fold { before: offset, .. }, Some(RepeatedHour::Earlier))
            | (AmbiguousOffset::Fold { after: offset, .. }, Some(RepeatedHour::Later)) => {
                Ok(offset)
            }
            (AmbiguousOffset::Fold { .. }, None) => Err(
                "comes twice, as the clocks go back. Set `repeated_hour` to `earlier` or `later`"
                    .into(),
            ),
            (AmbiguousOffset::Gap { .. }, _) => Err(format!(
                "is skipped by the clocks of `{}zone`, so it is of another zone",
                self.prefix
            )),
        }
    }

    /// The year of a day that is written with none.
    pub(super) fn year_of(&self, month: i8, day: i8) -> Result<i16, String> {
        match self.year {
            Some(Year::From(year, first)) => Ok(year + i16::from(month < first)),
            Some(Year::Recent) => {
                let tomorrow = to_utc(system_time() + Duration::from_secs(86_400));
                let last = tomorrow.ok_or(OUT_OF_RANGE)?.date();
                Ok(last.year() - i16::from((month, day) > (last.month(), last.day())))
            }
            None => Err("has no year. Set `year` to one such as `2024`, to the first month if it \
                goes on past New Year, as in `2023-12`, or to `recent`"
                .into()),
        }
    }

    /// The year that ends in these two digits.
    pub(super) fn full_year(&self, digits: i16) -> Result<i16, String> {
        let first = self.century_start.ok_or(
            "has a year of two digits. Set `century_start` to the earliest year that those can \
            mean, such as `1950`",
        )?;
        Ok(first.saturating_add((digits - first % 100).rem_euclid(100)))
    }
}

fn whole_day(local: DateTime) -> Result<Date, String> {
    let why = "has a time of day, which a `date` would lose";
    Ok((local.time() == Time::midnight()).then_some(Date(local.date())).ok_or(why)?)
}

/// The last day of 9999 has no `Timestamp`, and no zone changes on it.
fn nearest_timestamp(offset: Offset, local: DateTime) -> Timestamp {
    let edge = if local.date() > civil::Date::ZERO { Timestamp::MAX } else { Timestamp::MIN };
    offset.to_timestamp(local).unwrap_or(edge)
}

/// What the clocks of a zone show at an instant, and their offset.
pub(crate) fn to_local(time: SystemTime, zone: &TimeZone) -> Option<(DateTime, Offset)> {
    let utc = to_utc(time)?;
    let offset = zone.to_offset(nearest_timestamp(Offset::UTC, utc));
    Some((utc.checked_add(SignedDuration::from_secs(offset.seconds().into())).ok()?, offset))
}

/// The offset that a zone has at a local time, if it calls that `name`.
fn abbreviated(zone: &TimeZone, local: DateTime, name: &str) -> Option<Offset> {
    let offsets = match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => [offset; 2],
        AmbiguousOffset::Fold { before, after } => [before, after],
        AmbiguousOffset::Gap { .. } => return None,
    };
    offsets.into_iter().find(|&offset| {
        zone.to_offset_info(nearest_timestamp(offset, local))
            .abbreviation()
            .eq_ignore_ascii_case(name)
    })
}
