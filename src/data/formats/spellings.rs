//! What the text of a time says: by a pattern, or in one of the ways that people write it.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};

use super::times::{DateOrder, Times};

pub(super) struct Written<'t> {
    pub local: DateTime,
    pub zone: Zone<'t>,
}

pub(super) enum Zone<'t> {
    Unstated,
    Offset(Offset),
    Abbreviation(&'t str),
    Named(TimeZone),
}

impl Written<'_> {
    pub fn midnight(date: Date) -> Self {
        Self { local: date.to_datetime(Time::midnight()), zone: Zone::Unstated }
    }
}

const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const NAMED_MONTH: [&str; 10] = [
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%a %d %b %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// Those of syslog, C's `ctime` and `date`, where no year comes before the clock.
const CLOCK_INSIDE: [&str; 5] = [
    "%b %e %H:%M:%S%.f",
    "%a %b %e %H:%M:%S%.f %Y",
    "%a %b %e %H:%M:%S%.f %Z %Y",
    "%a %b %e %I:%M:%S %p %Z %Y",
    "%a %e %b %H:%M:%S %Z %Y",
];
const ZONES: [&str; 5] = ["%z", "%:z", "%::z", "%:::z", "%Z"];

impl Times {
    pub(super) fn by_pattern<'t>(
        &self,
        pattern: &str,
        text: &'t str,
    ) -> Result<Written<'t>, String> {
        let (parts, zone) = split(pattern, text).ok_or_else(|| self.mismatch())?;
        self.complete(parts, zone, pattern, text)
    }

    fn mismatch(&self) -> String {
        format!("does not match `{}format`", self.prefix)
    }

    fn complete<'t>(
        &self,
        mut parts: BrokenDownTime,
        zone: Zone<'t>,
        pattern: &str,
        text: &str,
    ) -> Result<Written<'t>, String> {
        if let Some(stamp) = parts.timestamp() {
            return Ok(Written {
                local: Offset::UTC.to_datetime(stamp),
                zone: Zone::Offset(Offset::UTC),
            });
        }
        let is_short = || pattern.contains("%y") || pattern.contains("%D");
        let year = match (parts.year(), parts.month().zip(parts.day())) {
            (None, Some((month, day))) => Some(self.year_of(month, day)?),
            (Some(year), _) if self.century_start.is_some() && is_short() => {
                Some(self.full_year(year % 100)?)
            }
            // `%Y` also takes fewer than four digits.
            (Some(year @ 0..1000), _) if !has_four_digits(year, pattern, text) => {
                Some(if year < 100 { self.full_year(year)? } else { return Err(self.mismatch()) })
            }
            (year, _) => year,
        };
        let local = parts.set_year(year).and_then(|()| parts.to_datetime());
        let zone = match (parts.offset(), parts.iana_time_zone()) {
            (Some(offset), _) => Zone::Offset(offset),
            (_, Some(name)) => Zone::Named(TimeZone::get(name).map_err(|_| "names no time zone")?),
            _ => zone,
        };
        Ok(Written {
            local: local.map_err(|error| format!("is no day of the calendar: {error}"))?,
            zone,
        })
    }

    pub(super) fn common<'t>(&self, text: &'t str) -> Result<Written<'t>, String> {
        if (text.as_bytes().get(4) == Some(&b'-') || text.as_bytes().get(8) == Some(&b'T'))
            && let Ok(pieces) = Pieces::parse(text)
        {
            let zone = match pieces.to_numeric_offset() {
                Some(offset) => Zone::Offset(offset),
                None => pieces
                    .to_time_zone()
                    .map_err(|_| "names no time zone")?
                    .map_or(Zone::Unstated, Zone::Named),
            };
            return Ok(Written {
                local: pieces.date().to_datetime(pieces.time().unwrap_or_default()),
                zone,
            });
        }
        for pattern in CLOCK_INSIDE.iter().filter(|_| text.starts_with(char::is_alphabetic)) {
            if let Some((parts, zone)) = split(pattern, text) {
                return self.complete(parts, zone, pattern, text);
            }
        }
        let (date, rest) = self.date(text)?;
        let rest = rest.trim_start_matches([' ', ',', 'T', ':']);
        if rest.is_empty() {
            return Ok(Written::midnight(date));
        }
        let clock = CLOCKS.iter().find_map(|format| {
            let (parts, length) = BrokenDownTime::parse_prefix(format, rest).ok()?;
            Some((parts.to_time().ok()?, rest.get(length..)?.trim_start()))
        });
        let written = clock.and_then(|(time, rest)| {
            let (zone, rest) = if rest.is_empty() { (Zone::Unstated, rest) } else { zone(rest)? };
            rest.is_empty().then(|| Written { local: date.to_datetime(time), zone })
        });
        written.ok_or_else(|| self.unknown(text))
    }

    fn unknown(&self, text: &str) -> String {
        if text.parse::<f64>().is_ok_and(|days| (10_000.0..100_000.0).contains(&days)) {
            return "may be a spreadsheet's count of days. Save the column as dates".into();
        } else if text.parse::<f64>().is_ok_and(f64::is_finite) {
            return self.needs_unit() + ", or a pattern such as `%Y%m%d`";
        }
        format!(
            "is not a date that is known here. Set `{}format`, such as `%d/%m/%y %H:%M`",
            self.prefix
        )
    }

    /// The date that the text begins with, and the rest.
    fn date<'t>(&self, text: &'t str) -> Result<(Date, &'t str), String> {
        let first_of = |formats: &[&str], years: std::ops::Range<i16>| {
            formats.iter().find_map(|format| {
                let (mut parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
                let (year, rest) =
                    (parts.year().filter(|it| years.contains(it))?, text.get(length..)?);
                // A short year before a colon is an hour.
                if rest.starts_with(|c: char| c.is_ascii_digit() || year < 100 && c == ':') {
                    return None;
                }
                parts
                    .set_year(Some(if year < 100 {
                        self.full_year(year).unwrap_or(2000)
                    } else {
                        year
                    }))
                    .ok()?;
                Some((parts.to_date().ok()?, rest))
            })
        };
        let (long, short) = (1000..10_000, 0..100);
        if let Some(date) =
            first_of(&YEAR_FIRST, long.clone()).or_else(|| first_of(&NAMED_MONTH, long.clone()))
        {
            return Ok(date);
        }
        let (mut day_first, mut month_first) =
            (first_of(&DAY_FIRST, long.clone()), first_of(&MONTH_FIRST, long.clone()));
        let is_short = day_first.is_none() && month_first.is_none();
        if is_short {
            let named = first_of(&NAMED_MONTH, short.clone());
            (day_first, month_first) =
                (first_of(&DAY_FIRST, short.clone()), first_of(&MONTH_FIRST, short));
            let found = named.or(day_first).or(month_first).ok_or_else(|| self.unknown(text))?;
            self.full_year(0).map_err(|why| format!("{why}, or set `{}format`", self.prefix))?;
            if named.is_some() {
                return Ok(found);
            }
        }
        let has_dots = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        Ok(match (self.order, day_first, month_first) {
            (Some(DateOrder::DayFirst), date, _) | (Some(DateOrder::MonthFirst), _, date) => {
                date.ok_or("is not in the order that `date_order` names")
            }
            (None, date, _) if has_dots && !is_short => date.ok_or(
                "has dots, so the day comes first. If not, set `date_order` to `month_first`",
            ),
            // With two digits, even `23/02/14` may begin with the year.
            (None, Some(date), other) | (None, other @ None, Some(date))
                if !is_short && other.is_none_or(|other| other == date) =>
            {
                Ok(date)
            }
            _ => Err(
                "may begin with the day or the month. Set `date_order` to `day_first` or `month_first`",
            ),
        }?)
    }
}

fn has_four_digits(year: i16, pattern: &str, text: &str) -> bool {
    let head = ["%Y", "%F"].iter().find_map(|directive| pattern.split_once(directive));
    let start = head.and_then(|(head, _)| BrokenDownTime::parse_prefix(head, text).ok());
    let rest = start.and_then(|(_, length)| text.get(length..));
    rest.is_some_and(|rest| rest.trim_start().starts_with(&format!("{year:04}")))
}

/// Matches a pattern. jiff reads no abbreviation, and only one form of offset for each directive,
/// so the zone is cut out first.
fn split<'t>(pattern: &str, text: &'t str) -> Option<(BrokenDownTime, Zone<'t>)> {
    let Some((head, tail)) = ZONES.iter().find_map(|directive| pattern.split_once(directive))
    else {
        return Some((strtime::parse(pattern, text).ok()?, Zone::Unstated));
    };
    let (parts, length) = BrokenDownTime::parse_prefix(head, text).ok()?;
    let (zone, rest) = zone(text.get(length..)?)?;
    if tail.is_empty() {
        return rest.is_empty().then_some((parts, zone));
    }
    // Go writes an abbreviation behind the offset, which says more.
    let (parts, second) = split(&format!("{head}|{tail}"), &format!("{}|{rest}", &text[..length]))
        .map(|(parts, zone)| {
            (parts, if let Zone::Offset(offset) = zone { Some(offset) } else { None })
        })?;
    Some((parts, second.filter(|_| !matches!(zone, Zone::Offset(_))).map_or(zone, Zone::Offset)))
}

/// The zone that the text begins with, such as `Z`, `+02`, `GMT-0530` or `CEST`, and the rest.
fn zone(text: &str) -> Option<(Zone<'_>, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let name = &text[..text.len() - rest.len()];
    let is_utc = ["Z", "UT", "UTC", "GMT"].iter().any(|utc| utc.eq_ignore_ascii_case(name));
    let Some(unsigned) = rest.strip_prefix(['+', '-']).filter(|_| is_utc || name.is_empty()) else {
        let zone = if is_utc { Zone::Offset(Offset::UTC) } else { Zone::Abbreviation(name) };
        return (!name.is_empty()).then_some((zone, rest));
    };
    let length = unsigned.find(|c: char| !c.is_ascii_digit() && c != ':').unwrap_or(unsigned.len());
    let written = unsigned[..length].trim_end_matches(':');
    let hours = written.find(':').unwrap_or(2 - written.len() % 2);
    let (hours, smaller) = written.split_at_checked(hours)?;
    let smaller = smaller.replace(':', "");
    let [minutes, seconds] =
        [0, 2].map(|at| smaller.get(at..at + 2).map_or(Ok(0), str::parse::<u8>).ok());
    let (Ok(hours @ ..24), Some(minutes @ ..60), Some(seconds @ ..60), 0 | 2 | 4) =
        (hours.parse::<u8>(), minutes, seconds, smaller.len())
    else {
        return None;
    };
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60 + i32::from(seconds);
    let offset =
        Offset::from_seconds(if rest.starts_with('-') { -seconds } else { seconds }).ok()?;
    Some((Zone::Offset(offset), &unsigned[written.len()..]))
}
