//! `join_within`.

use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::side::{Side, is_missing};
use super::{Joiner, joined_fields, key_fields};
use crate::catalog::common::{
    EventTime, Keys, Limit, Stamped, TimeField, holds_records, stamp, watermarks,
};
use crate::config::{Build, FieldRule, Footprint, Interval, Problem, Rejected, StageType, reject};
use crate::data::formats::PARTIAL;
use crate::prelude::*;
use crate::record::{Names, Record, Text, Value};
use crate::stages::Merge;
use crate::sync::Mutex;

pub(super) const UNMATCHED_LEFT: &str = "unmatched_left";
pub(super) const UNMATCHED_RIGHT: &str = "unmatched_right";

/// Joins each record of `left` with every one of `right` that has its key and is close in time.
///
/// Null matches nothing. Keys of kinds that never match, as `1` and `"1"`, are an error, and so is
/// a record that comes too late.
#[derive(Deserialize, JsonSchema)]
pub(super) struct JoinWithin {
    /// The fields that make the key.
    by: Vec<Text>,
    /// Their names in `right`, if those differ.
    right_by: Option<Vec<Text>>,
    /// How much earlier or later a partner may be.
    within: Interval,
    /// Goes by a time in the records. Without it, a record's time is when it arrives.
    time: Option<TimeField>,
    /// The same for `right`, if it differs.
    right_time: Option<TimeField>,
    /// How far a record's `time` may be behind the latest of its source. The default is `0s`.
    lateness: Option<Interval>,
    /// Goes on without a live source that has been silent this long. If all of an input's are, it
    /// goes by the clock.
    idle: Option<Interval>,
    /// How far a record's `time` may be ahead of the clock. Beyond that it is an error. The default
    /// is `1h`.
    max_ahead: Option<Interval>,
    /// Goes before the names of the fields from `right`. A name that both records have is an error.
    #[serde(default)]
    prefix: String,
    /// What becomes of a record that has found no partner when its time is up. One that is not kept
    /// goes to the port `unmatched_left` or `unmatched_right`, if that is read.
    #[serde(default)]
    unmatched: Unmatched,
    /// How many records may wait for partners. Beyond that the oldest are dropped and counted.
    max_records: Option<NonZeroUsize>,
    /// Fails the run if more records wait. The default is 10,000,000.
    limit: Option<Limit>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmatched {
    /// It is dropped and counted. This is the default.
    #[default]
    Drop,
    /// It is an error.
    Error,
    /// It passes, with null for the fields of the other input.
    Keep,
    /// Only those of `left` pass.
    KeepLeft,
    /// Only those of `right` pass.
    KeepRight,
}

impl StageType for JoinWithin {
    const INPUTS: &[&str] = &["left", "right"];
    const OUTPUTS: &[&str] = &["out", UNMATCHED_LEFT, UNMATCHED_RIGHT];

    fn output_fields(&self) -> FieldRule {
        joined_fields(["left", "right"], self.right_by.as_ref().unwrap_or(&self.by), &self.prefix)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        if self.time.is_none() && self.right_time.is_some() {
            return Err(Problem::of_setting("right_time", "`right_time` needs `time`"));
        }
        let by = key_fields(&self.by, "right_by", self.right_by.as_deref())?;
        let settings = [self.lateness, self.idle, self.max_ahead];
        let mut options = watermarks(self.time.as_ref(), settings, self.within.0)?;
        options.keeps_up = true;
        let options = Some(options);
        let time = self.time.as_ref().map(|time| EventTime::new(time, options));
        let right_time = self.right_time.as_ref();
        let right_time =
            right_time.map(|it| EventTime { setting: "right_time", ..EventTime::new(it, options) });
        let left = stamp(cx, "left", &by[LEFT], time, |_| Ok(()))?;
        let right = stamp(cx, "right", &by[RIGHT], right_time.or(time), |_| Ok(()))?;
        // A pair leaves when its second record comes, which may be either.
        cx.starts_an_order((self.within.0 + self.lateness.unwrap_or_default().0) * 2);
        if time.is_some() {
            cx.sends_watermarks();
        }
        let seen = Arc::new(Mutex::new([
            Side::new(cx, "left", &by[LEFT], Names::default()),
            Side::new(cx, "right", &by[RIGHT], by[RIGHT].clone()),
        ]));
        let [left_key, right_key] = [LEFT, RIGHT].map(|side| {
            let (seen, keys) = (Arc::clone(&seen), Keys::new(&by[side]));
            let gives_nulls = self.unmatched.keeps(1 - side);
            move |Stamped { key, record, .. }: &Stamped| {
                let seen = &mut seen.lock()[side];
                seen.note_key(keys.values(key));
                if gives_nulls {
                    seen.note_fields(record.names());
                }
                // No record of the other side has that key.
                if is_missing(keys.values(key)) { Err(side) } else { Ok(key.clone()) }
            }
        });
        let mark = |it: &mut Stamped| it.record.origin.set_partial();
        let join = left
            .join_within(right, self.within.0, left_key, right_key)
            .limit(Limit::or_default(self.limit))
            .when_cut_short((mark, mark));
        let (mut join, left, right) =
            join.max_items(self.max_records.map_or(usize::MAX, NonZeroUsize::get)).with_unmatched();
        let mut events =
            vec![left.map(|it| Event::Alone(LEFT, it)), right.map(|it| Event::Alone(RIGHT, it))];
        if time.is_some() {
            let (timed, left, right) = join.event_time(|at| at.time, |at| at.time).with_late();
            events.extend([left, right].map(|late| late.map(|it| Event::Late(it.record))));
            join = timed;
        }
        let pairs = join.saved().inner().bounded_in_bytes();
        holds_records(&pairs);
        let how = if time.is_some() { "event time" } else { "the clock" };
        pairs.stage_ref().set_state_shape(format!(
            "a join by {:?} and {how}",
            by.each_ref().map(|it| Vec::from_iter(it.iter()))
        ));
        events.push(pairs.map(|(left, right)| Event::Pair(left.record, right.record)));

        let (input, out, unmatched_left, unmatched_right, errors, context) = Default::default();
        let results = Results {
            input,
            out,
            unmatched_left,
            unmatched_right,
            errors,
            context,
            name: cx.name(),
            unmatched: self.unmatched,
            right_keys: Keys::new(&by[RIGHT]),
            joiner: Joiner::new(&self.prefix),
            by,
            seen,
        };
        let ports = cx.pipeline().add("results", results);
        cx.pipeline().merge(events, Merge::fair()).bounded_in_bytes().to(ports.input);
        cx.output(ports.out);
        cx.optional_output(UNMATCHED_LEFT, ports.unmatched_left);
        cx.optional_output(UNMATCHED_RIGHT, ports.unmatched_right);
        cx.errors(ports.errors);
        Ok(())
    }
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl Unmatched {
    fn keeps(self, side: usize) -> bool {
        self == Self::Keep || self == [Self::KeepLeft, Self::KeepRight][side]
    }
}

enum Event {
    Pair(Record, Record),
    /// With its side.
    Alone(usize, Stamped),
    Late(Record),
}

impl Footprint for Event {
    fn footprint(&self) -> usize {
        match self {
            Self::Pair(left, right) => left.footprint() + right.footprint(),
            Self::Alone(_, stamped) => stamped.footprint(),
            Self::Late(record) => record.footprint(),
        }
    }
}

#[derive(Stage)]
struct Results {
    #[input(on_event)]
    input: Input<Event>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    unmatched_left: Output<Record>,
    #[output(optional)]
    unmatched_right: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    unmatched: Unmatched,
    right_keys: Keys,
    joiner: Joiner,
    by: [Names; 2],
    seen: Arc<Mutex<[Side; 2]>>,
}

impl Results {
    fn on_event(&mut self, event: Event) -> StageResult {
        const LATE: &str = "the record came too late to be joined; raise `lateness`";
        let sent = match event {
            Event::Pair(left, right) => self.join(left, right),
            Event::Alone(side, Stamped { key, record, .. }) => {
                let (is_partial, before) =
                    (record.origin.is_partial(), self.ports().map(|it| it.len()));
                let sent = self.on_unmatched(side, &key, record);
                let made =
                    self.ports().into_iter().zip(before).flat_map(|(all, at)| &mut all[at..]);
                for record in made.filter(|_| is_partial) {
                    record.set(PARTIAL, true);
                    record.origin.set_partial();
                }
                sent
            }
            Event::Late(record) => Err(Rejected::new(LATE, record)),
        };
        sent.or_else(|rejected| reject(&mut self.errors, &self.context, &self.name, rejected))
    }

    fn ports(&mut self) -> [&mut [Record]; 3] {
        [&mut self.out, &mut self.unmatched_left, &mut self.unmatched_right].map(Output::buffered)
    }

    fn join(&mut self, left: Record, mut right: Record) -> Result<(), Rejected> {
        self.right_keys.remove_from(&mut right);
        self.joiner.join(left, &right).map(|record| self.out.emit(record))
    }

    fn on_unmatched(&mut self, side: usize, key: &Value, record: Record) -> Result<(), Rejected> {
        let values = self.right_keys.values(key);
        let nulls = {
            let other = &self.seen.lock()[1 - side];
            if let Err(why) = other.check_kinds(&self.by[side], values, false) {
                return Err(Rejected::new(why, record));
            }
            self.unmatched.keeps(side).then(|| other.nulls())
        };
        let port = if side == LEFT { &mut self.unmatched_left } else { &mut self.unmatched_right };
        match nulls {
            Some(nulls) if side == LEFT => self.join(record, nulls),
            Some(mut left) => {
                self.by[LEFT].iter().zip(values).for_each(|(name, it)| left.set(name, it.clone()));
                self.join(left, record)
            }
            None if self.unmatched == Unmatched::Error && port.is_closed() => {
                let why = format!("it found no partner for {key}; see the setting `unmatched`");
                Err(Rejected::new(why, record))
            }
            None => {
                // Unless it is read, the port counts the record as dropped.
                port.emit(record);
                Ok(())
            }
        }
    }
}
