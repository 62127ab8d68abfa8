//! Reading the time at which a record happened.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Keys, wrong_kind};
use crate::config::Problem;
use crate::config::build::Build;
use crate::config::each::Rejected;
use crate::config::footprint::Footprint;
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};

const RFC_3339: &str = "rfc3339";
/// With the nanoseconds in each unit.
const EPOCHS: [(&str, i64); 4] = [
    ("epoch_seconds", 1_000_000_000),
    ("epoch_millis", 1_000_000),
    ("epoch_micros", 1_000),
    ("epoch_nanos", 1),
];

/// Where a record's time is, and how it is written.
#[derive(Deserialize, JsonSchema)]
pub struct TimeField {
    /// The field that holds the time.
    pub field: Text,
    /// How it is written, unless it is a `time` already: `rfc3339` (the default), `epoch_seconds`,
    /// `epoch_millis`, `epoch_micros`, `epoch_nanos`, or a strptime pattern such as
    /// `%d/%b/%Y:%H:%M:%S %z`.
    format: Option<String>,
    /// The time zone of text that has no offset, such as `UTC` or `Europe/Paris`.
    zone: Option<String>,
}

enum Format {
    Rfc3339,
    Epoch(i64),
    Pattern(String),
}

struct TimeReader {
    field: Field,
    format: Format,
    zone: Option<TimeZone>,
}

impl TimeField {
    fn reader(&self, setting: &str) -> Result<TimeReader, Problem> {
        let name = self.format.as_deref().unwrap_or(RFC_3339);
        let format = match EPOCHS.iter().find(|(epoch, _)| *epoch == name) {
            Some(&(_, unit)) => Format::Epoch(unit),
            None if name == RFC_3339 => Format::Rfc3339,
            None if name.contains('%') => Format::Pattern(name.to_owned()),
            None => {
                let epochs = EPOCHS.map(|(epoch, _)| epoch).join("`, `");
                let why = format!("there is no time format `{name}`");
                return Err(Problem::of_setting(&format!("{setting}.format"), why).with_help(
                    format_args!(
                        "use `{RFC_3339}`, `{epochs}`, or a pattern like `%Y-%m-%d %H:%M`"
                    ),
                ));
            }
        };
        let zone = self.zone.as_deref().map(TimeZone::get).transpose();
        let zone = zone.map_err(|error| Problem::of_setting(&format!("{setting}.zone"), error))?;
        Ok(TimeReader { field: Field::new(self.field.clone()), format, zone })
    }
}

impl TimeReader {
    fn read(&mut self, record: &Record) -> Result<SystemTime, String> {
        let value = self.field.require(record)?;
        let name = self.field.name();
        let time = match (value, &self.format) {
            (Value::Time(time), _) => return Ok(*time),
            (_, Format::Epoch(unit)) => since_epoch(value, *unit),
            (Value::Text(text), Format::Rfc3339) => text.parse().or_else(|error: jiff::Error| {
                self.in_zone(text.parse().map_err(|_| error.to_string())?)
            }),
            (Value::Text(text), Format::Pattern(pattern)) => self.by_pattern(pattern, text),
            _ if value.as_float().is_some() => {
                Err("give its unit as the `format`, such as `epoch_seconds`".to_owned())
            }
            _ => return Err(wrong_kind(name, value, "a time")),
        };
        time.and_then(|time| SystemTime::try_from(time).map_err(|error| error.to_string()))
            .map_err(|why| format!("cannot read {value} in the field `{name}` as a time: {why}"))
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Result<Timestamp, String> {
        let parts = strtime::parse(pattern, text).map_err(|error| error.to_string())?;
        let time = if parts.offset().is_some() || parts.timestamp().is_some() {
            parts.to_timestamp()
        } else if parts.iana_time_zone().is_some() {
            parts.to_zoned_datetime().map(|zoned| zoned.timestamp())
        } else {
            return self.in_zone(parts.to_datetime().map_err(|error| error.to_string())?);
        };
        time.map_err(|error| error.to_string())
    }

    fn in_zone(&self, local: jiff::civil::DateTime) -> Result<Timestamp, String> {
        let zone = self.zone.as_ref().ok_or("it has no offset, so set a `zone`, such as `UTC`")?;
        zone.to_timestamp(local).map_err(|error| error.to_string())
    }
}

fn since_epoch(value: &Value, unit: i64) -> Result<Timestamp, String> {
    let text = value.as_text().map(str::trim);
    let nanos = match value.as_int().or_else(|| text?.parse().ok()) {
        Some(count) => i128::from(count) * i128::from(unit),
        None => {
            let count = value.as_float().or_else(|| text?.parse().ok());
            let count = count.filter(|count| count.is_finite()).ok_or("it is not a number")?;
            // Apart, since a float has too few digits for the nanoseconds since 1970.
            let fraction = (count.fract() * unit as f64).round() as i128;
            (count as i128).saturating_mul(unit.into()).saturating_add(fraction)
        }
    };
    let is_in_range =
        (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(&nanos);
    let time = is_in_range.then(|| Timestamp::from_nanosecond(nanos).ok()).flatten();
    time.ok_or_else(|| "it is out of range; is the unit in `format` right?".to_owned())
}

/// A record with its key and its time, which is 1970 where it has no time field.
#[derive(Clone)]
pub struct Stamped {
    pub key: Value,
    pub time: SystemTime,
    pub record: Record,
}

impl Footprint for Stamped {
    fn footprint(&self) -> usize {
        self.key.footprint() + self.record.footprint()
    }
}

/// The records of an input that have a key and a time and pass `check`. `time` comes with the name
/// of its setting.
pub(in crate::config) fn stamp(
    cx: &mut Build<'_>,
    input: &str,
    by: &[Text],
    time: Option<(&str, &TimeField)>,
    mut check: impl FnMut(&Record) -> Result<(), String> + Send + 'static,
) -> Result<Flow<Stamped>, Problem> {
    let mut reader = time.map(|(setting, time)| time.reader(setting)).transpose()?;
    let (input, mut keys) = (cx.named_input(input), Keys::new(by));
    let mut read = move |record: &Record| {
        let time = reader.as_mut().map_or(Ok(UNIX_EPOCH), |reader| reader.read(record))?;
        let key = keys.of(record)?;
        check(record).map(|()| (key, time))
    };
    Ok(cx.each(input, move |record, out| {
        match read(&record) {
            Ok((key, time)) => out.emit(Stamped { key, time, record }),
            Err(error) => return Err(Rejected::new(error, record)),
        }
        Ok(())
    }))
}

/// Raises watermarks only at multiples of `grid`, since each one ends a chunk of records.
pub fn with_watermarks(flow: Flow<Stamped>, lateness: Duration, grid: Duration) -> Flow<Stamped> {
    let grid = grid.as_nanos().max(1);
    let mark = move |stamped: &Stamped| {
        let behind = stamped.time.checked_sub(lateness).unwrap_or(UNIX_EPOCH);
        let past_grid =
            behind.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() % grid);
        behind - Duration::from_nanos(u64::try_from(past_grid).unwrap_or_default())
    };
    flow.watermarks(mark, Duration::ZERO)
}
