//! Reading the time at which a record happened.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spelling;
use super::{Keys, read_each, wrong_kind};
use crate::config::{Build, Footprint, Problem};
use crate::data::formats::times::{DateOrder, RepeatedHour, Times, Year};
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};

/// Where a record's time is, and how it is written.
#[derive(Deserialize, JsonSchema)]
pub struct TimeField {
    /// The field that holds the time.
    pub field: Text,
    /// How it is written, unless it is a `time` already: `epoch_seconds`, `epoch_millis`,
    /// `epoch_micros`, `epoch_nanos`, or a strptime pattern such as `%d/%b/%Y:%H:%M:%S %z`. By
    /// default RFC 3339 and other common spellings are read.
    format: Option<String>,
    /// The time zone of text that has no offset, such as `UTC` or `Europe/Paris`.
    zone: Option<String>,
    /// Whether the day or the month comes first, which settles `03/04/2020`.
    date_order: Option<DateOrder>,
    /// The year of times that have none: `2024`, the twelve months from `2023-12`, or `recent`.
    year: Option<Year>,
    /// The earliest year that two digits can stand for, such as `1950`.
    century_start: Option<i16>,
    /// Which is meant of a local time that comes twice.
    repeated_hour: Option<RepeatedHour>,
}

struct TimeReader {
    field: Field,
    times: Times,
}

impl TimeField {
    fn reader(&self, setting: &str) -> Result<TimeReader, Problem> {
        let Self { date_order: order, year, century_start, repeated_hour, .. } = *self;
        let times = Times {
            zone: None,
            order,
            year,
            century_start,
            repeated_hour,
            prefix: "",
            ..Times::default()
        };
        let (format, zone) = (self.format.as_deref(), self.zone.as_deref());
        let times = spelling::times(times, &format!("{setting}."), format, zone)?;
        Ok(TimeReader { field: Field::new(self.field.clone()), times })
    }
}

impl TimeReader {
    fn read(&mut self, record: &Record) -> Result<SystemTime, String> {
        let value = self.field.require(record)?;
        let name = self.field.name();
        match value {
            // Windows are aligned to UTC, so any other midnight would shift the day.
            Value::Date(_) => Times::default().time_of(value),
            Value::Time(_) | Value::Text(_) => self.times.time_of(value),
            _ if value.as_float().is_some() => self.times.time_of(value),
            _ => return Err(wrong_kind(name, value, "a time")),
        }
        .map_err(|why| {
            format!("cannot read {} in the field `{name}` as a time: it {why}", value.abridged(100))
        })
    }
}

/// A record with its key and its time, which is 1970 where it has no time field.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stamped {
    pub key: Value,
    #[serde(with = "as_value")]
    pub time: SystemTime,
    pub record: Record,
}

/// serde's own form has no times before 1970.
mod as_value {
    use serde::{Deserializer, Serializer, de};

    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        Value::Time(*time).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        match Value::deserialize(from)? {
            Value::Time(time) => Ok(time),
            _ => Err(de::Error::custom("expected a time")),
        }
    }
}

impl Footprint for Stamped {
    fn footprint(&self) -> usize {
        self.key.footprint() + self.record.footprint()
    }
}

/// The records of an input that have a key and a time and pass `check`. `time` comes with the name
/// of its setting.
pub(crate) fn stamp(
    cx: &mut Build<'_>,
    input: &str,
    by: &[Text],
    time: Option<(&str, &TimeField)>,
    mut check: impl FnMut(&Record) -> Result<(), String> + Send + 'static,
) -> Result<Flow<Stamped>, Problem> {
    let mut reader = time.map(|(setting, time)| time.reader(setting)).transpose()?;
    let mut keys = Keys::new(by);
    let read = move |record: &Record| {
        let time = reader.as_mut().map_or(Ok(UNIX_EPOCH), |reader| reader.read(record))?;
        let key = keys.of(record)?;
        check(record).map(|()| (key, time))
    };
    Ok(read_each(cx, input, read, |(key, time), record| Stamped { key, time, record }))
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
