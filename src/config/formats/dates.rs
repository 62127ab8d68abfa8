//! Dates and times as people write them.

use std::time::SystemTime;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

/// How to read `03/04/2020`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DateOrder {
    /// The 3rd of April.
    DayFirst,
    /// The 4th of March.
    MonthFirst,
}

const UNORDERED: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

const UNKNOWN: &str =
    "is not a date that is known here. Set `time_format`, such as `%d/%m/%y %H:%M`";

/// How the times of a column are written.
#[derive(Clone, Default)]
pub(crate) struct Dates {
    pub order: Option<DateOrder>,
    pub format: Option<String>,
    /// For times that have no offset. `None` is UTC.
    pub zone: Option<TimeZone>,
}

impl Dates {
    /// An error completes a sentence about the value.
    pub fn parse(&self, text: &str) -> Result<SystemTime, &'static str> {
        let stamp = match &self.format {
            Some(format) => self.formatted(format, text),
            None => self.any(text),
        };
        SystemTime::try_from(stamp?).map_err(|_| "is outside the times that this system can hold")
    }

    fn formatted(&self, format: &str, text: &str) -> Result<Timestamp, &'static str> {
        const MISMATCH: &str = "does not match `time_format`";
        let parts = strtime::parse(format, text).map_err(|_| MISMATCH)?;
        let stamp =
            parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(|z| z.timestamp()));
        stamp.or_else(|_| self.local(parts.to_datetime().map_err(|_| MISMATCH)?))
    }

    fn any(&self, text: &str) -> Result<Timestamp, &'static str> {
        if text.as_bytes().get(4) == Some(&b'-') {
            if let Ok(stamp) = text.parse() {
                return Ok(stamp);
            } else if text.ends_with(']') {
                return text
                    .parse::<ZonedDateTime>()
                    .map(|zoned| zoned.timestamp())
                    .map_err(|_| UNKNOWN);
            } else if let Ok(local) = text.parse() {
                return self.local(local);
            }
        }
        let (date, rest) = self.date(text)?;
        let rest = rest.trim_start_matches([' ', ',', 'T', ':']);
        if rest.is_empty() {
            return self.local(date.to_datetime(Time::midnight()));
        }
        let clock = CLOCKS.iter().find_map(|format| {
            let (parts, length) = BrokenDownTime::parse_prefix(format, rest).ok()?;
            Some((parts.to_time().ok()?, rest.get(length..)?.trim_start()))
        });
        let (time, zone) = clock.ok_or(UNKNOWN)?;
        let local = date.to_datetime(time);
        let offset = match zone {
            "" => return self.local(local),
            "Z" | "UTC" | "GMT" => Some(jiff::tz::Offset::UTC),
            _ => {
                ["%z", "%:z"].iter().find_map(|format| strtime::parse(format, zone).ok()?.offset())
            }
        };
        offset.and_then(|offset| offset.to_timestamp(local).ok()).ok_or(UNKNOWN)
    }

    /// The date that the text begins with, and the rest.
    fn date<'t>(&self, text: &'t str) -> Result<(Date, &'t str), &'static str> {
        let first_of = |formats: &[&str]| {
            formats.iter().find_map(|format| {
                let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
                let (date, rest) = (parts.to_date().ok()?, text.get(length..)?);
                // `%Y` also takes two digits, which name no century.
                let is_whole = !rest.starts_with(|c: char| c.is_ascii_digit());
                (date.year() >= 1000 && is_whole).then_some((date, rest))
            })
        };
        if let Some(date) = first_of(&UNORDERED) {
            return Ok(date);
        }
        match (self.order, first_of(&DAY_FIRST), first_of(&MONTH_FIRST)) {
            (_, None, None) => Err(UNKNOWN),
            (Some(DateOrder::DayFirst), date, _) | (Some(DateOrder::MonthFirst), _, date) => {
                date.ok_or("is not in the order that `date_order` names")
            }
            // Where dates have dots, the day comes first.
            (None, None, Some(_)) if first_of(&MONTH_FIRST[2..]).is_some() => {
                Err("has dots, so the day comes first. If not, set `date_order` to `month_first`")
            }
            (None, Some(one), Some(other))
                if one != other && first_of(&DAY_FIRST[2..]).is_none() =>
            {
                Err(
                    "may begin with the day or the month. Set `date_order` to `day_first` or `month_first`",
                )
            }
            (None, day_first, month_first) => day_first.or(month_first).ok_or(UNKNOWN),
        }
    }

    fn local(&self, local: DateTime) -> Result<Timestamp, &'static str> {
        let stamp = self.zone.as_ref().unwrap_or(&TimeZone::UTC).to_ambiguous_timestamp(local);
        stamp.unambiguous().map_err(|_| "is skipped or repeated by the clocks of `time_zone`")
    }
}
