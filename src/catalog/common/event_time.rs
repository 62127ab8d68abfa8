//! Reading the time at which a record happened.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spelling;
use super::{Keys, wrong_kind};
use crate::config::blocks::{Made, Offer, Segment, Wholes, Work};
use crate::config::{Build, Effects, Footprint, Interval, Problem, Rejected, reject};
use crate::data::formats::times::{DateOrder, RepeatedHour, Times, Year};
use crate::extend::{Packed, Slice};
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};
use crate::stages::Watermarks;
use crate::stages::event_time::{Mark, assign};

/// Where a record's time is, and how it is written.
#[derive(Deserialize, JsonSchema)]
pub struct TimeField {
    /// The field that holds the time.
    pub field: Text,
    /// How it is written, unless it is a `time` already: `epoch_seconds`, `epoch_millis`,
    /// `epoch_micros`, `epoch_nanos`, or a strptime pattern such as `%d/%b/%Y:%H:%M:%S %z`. By
    /// default RFC 3339 and other common spellings are read.
    format: Option<String>,
    /// The time zone of text that has no offset, such as `UTC` or `Europe/Paris`. Windows of
    /// days, weeks and months follow its calendar.
    pub zone: Option<String>,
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
    /// In the zone that windows are aligned to, since any other midnight would shift the day.
    dates: Times,
    /// The last text that it has read. Records that follow each other often have the same.
    last: Option<(Text, SystemTime)>,
}

impl TimeField {
    fn reader(&self, setting: &str, is_by_calendar: bool) -> Result<TimeReader, Problem> {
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
        let mut dates = Times::default();
        dates.zone = times.zone.clone().filter(|_| is_by_calendar).or(dates.zone);
        Ok(TimeReader { field: Field::new(self.field.clone()), times, dates, last: None })
    }
}

impl TimeReader {
    fn read(&mut self, record: &Record) -> Result<SystemTime, String> {
        let value = self.field.require(record)?;
        let name = self.field.name();
        match value {
            Value::Date(_) => self.dates.time_of(value),
            Value::Time(time) => Ok(*time),
            Value::Text(text) => match &self.last {
                Some((last, time)) if last == text => Ok(*time),
                _ => self.times.time_of(value).inspect(|it| self.last = Some((text.clone(), *it))),
            },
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
    /// The watermark when it passed, for a stage that gets none.
    #[serde(skip)]
    pub reached: Option<SystemTime>,
    /// Where to find the whole record, if `record` has only the fields that its stage looks at.
    #[serde(skip)]
    whole: Option<(Arc<Wholes>, usize)>,
}

impl Stamped {
    /// The record with all its fields.
    pub fn into_record(self) -> Record {
        let Self { record, whole, .. } = self;
        whole.map(|(all, at)| all.get(at).with_origin(record.origin.clone())).unwrap_or(record)
    }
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
        self.key.footprint()
            + self.record.footprint()
            + self.whole.as_ref().map_or(0, |it| it.0.share())
    }
}

#[derive(Stage)]
#[stage(new)]
struct Stamper<F: FnMut(&Record) -> Result<(Value, SystemTime), String>> {
    #[input(on_record, on_chunk = on_chunk)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Stamped>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    offer: Offer,
    read: F,
}

impl<F: FnMut(&Record) -> Result<(Value, SystemTime), String>> Stamper<F> {
    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        match (self.read)(&record) {
            Ok((key, time)) => {
                self.out.emit(Stamped { key, time, record, reached: None, whole: None })
            }
            Err(why) => reject(&mut self.errors, &self.cx, &self.name, Rejected::new(why, record))?,
        }
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        let Self { input, out, cx, offer, read, .. } = self;
        let stamp_all = |made, segment: &Segment| {
            let Made::Values(names, values) = made else { return 0 };
            let (mut values, wholes) = (values.into_iter(), segment.wholes());
            let mut all = Vec::with_capacity(segment.count());
            all.extend((0..segment.count()).map_while(|at| {
                let mut record = names.record(values.by_ref().take(names.len()).collect());
                record.origin.set_mark(segment.mark);
                let ((key, time), whole) = (read(&record).ok()?, Some((Arc::clone(&wholes), at)));
                Some(Stamped { key, time, record, reached: None, whole })
            }));
            let count = all.len();
            out.emit_all(all);
            count
        };
        slice.take_packed(input, |packed| Segment::end(packed, offer, cx, stamp_all))
    }
}

/// How a stage goes by event time.
#[derive(Clone, Copy)]
pub struct EventTime<'a> {
    /// The name of the setting that `field` is.
    pub setting: &'a str,
    pub field: &'a TimeField,
    /// `None` for a stage that needs none.
    pub watermarks: Option<Watermarks>,
    pub is_by_calendar: bool,
    /// Its records pass in their order, so it finds the watermark in each, and leaves those from above.
    pub passes_records: bool,
}

impl<'a> EventTime<'a> {
    pub fn new(field: &'a TimeField, watermarks: Option<Watermarks>) -> Self {
        Self { setting: "time", field, watermarks, is_by_calendar: false, passes_records: false }
    }
}

/// The settings that go with `time`. An idle input closes what is within `reach` of its latest record.
pub fn watermarks(
    time: Option<&TimeField>,
    [lateness, idle, max_ahead]: [Option<Interval>; 3],
    reach: Duration,
) -> Result<Watermarks, Problem> {
    let given = [("lateness", lateness), ("idle", idle), ("max_ahead", max_ahead)];
    if let Some((name, _)) = given.iter().find(|(_, it)| it.is_some() && time.is_none()) {
        return Err(Problem::of_setting(name, format_args!("`{name}` needs `time`")));
    }
    let options = Watermarks::new(lateness.unwrap_or_default().0);
    let options = idle.iter().map(|it| it.0).fold(options, Watermarks::idle);
    let mut options = max_ahead.iter().map(|it| it.0).fold(options, Watermarks::max_ahead);
    (options.reach, options.keeps_up) = (reach, false);
    Ok(options)
}

/// The records of an input that have a key and a time and pass `check`.
pub(crate) fn stamp(
    cx: &mut Build<'_>,
    input: &str,
    by: &[Text],
    time: Option<EventTime<'_>>,
    check: impl FnMut(&Record) -> Result<(), String> + Send + 'static,
) -> Result<Flow<Stamped>, Problem> {
    stamp_part(cx, input, by, time, None, check)
}

/// The same for a stage that may only `look` at some fields. It must take a record that it passes on by
/// [`Stamped::into_record`].
pub(crate) fn stamp_part(
    cx: &mut Build<'_>,
    input: &str,
    by: &[Text],
    time: Option<EventTime<'_>>,
    look: Option<Effects>,
    mut check: impl FnMut(&Record) -> Result<(), String> + Send + 'static,
) -> Result<Flow<Stamped>, Problem> {
    let mut reader = time.map(|it| it.field.reader(it.setting, it.is_by_calendar)).transpose()?;
    let (mut keys, options) = (Keys::new(by), time.and_then(|time| time.watermarks));
    let mut horizon = options.map(|options| options.horizon());
    let read = move |record: &Record| {
        let time = reader.as_mut().map_or(Ok(UNIX_EPOCH), |reader| reader.read(record))?;
        horizon.as_mut().map_or(Ok(()), |horizon| horizon.check(time))?;
        let key = keys.of(record)?;
        check(record).map(|()| (key, time))
    };
    let offer = Offer::default();
    look.inspect(|effects| offer.make(effects, Work::Look));
    let ports = cx.pipeline().add_unnamed("each", Stamper::new(cx.name(), offer.clone(), read));
    offer.post_at(&ports.out);
    cx.named_input(input).to(ports.input);
    cx.errors(ports.errors);
    let records = ports.out.bounded_in_bytes();
    let Some((options, EventTime { passes_records, .. })) = options.zip(time) else {
        return Ok(records);
    };
    let read = |Stamped { time, record, .. }: &Stamped| {
        // A window that was cut short is no sign that those before it are whole.
        let is_partial = record.origin.is_partial();
        (if is_partial { UNIX_EPOCH.min(*time) } else { *time }, Mark(record.origin.mark()))
    };
    let note: fn(&mut Stamped, _) = |it, time| it.reached = Some(time);
    // They have been checked, where one can go to `errors`.
    let options = options.max_ahead(Duration::MAX);
    Ok(assign(
        records,
        read,
        (options, cx.tracker(input, passes_records)),
        passes_records.then_some(note),
    ))
}
