//! Stages that make one record of two.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Keys, Stamped, TimeField, keyed, listed, stamp, with_watermarks};
use crate::config::build::Build;
use crate::config::each::Rejected;
use crate::config::stage_type::StageType;
use crate::config::{Interval, Problem, Registry};
use crate::record::{Names, Record, Text};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Joins";
    registry.stock::<Zip>(FAMILY, "zip");
    registry.stock::<LookupJoin>(FAMILY, "lookup_join");
    registry.stock::<JoinWithin>(FAMILY, "join_within");
}

/// Joins the first records of `left` and `right` into one, then the second ones, and so on.
///
/// It ends with the shorter input.
#[derive(Deserialize, JsonSchema)]
struct Zip {
    /// Goes before the names of the fields from `right`. A name that both records have is an error.
    #[serde(default)]
    prefix: String,
}

impl StageType for Zip {
    const INPUTS: &[&str] = &["left", "right"];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let pairs = cx.named_input("left").zip(cx.named_input("right"));
        let mut joiner = Joiner::new(&self.prefix);
        let joined = cx.each(pairs, move |(left, right), out| {
            joiner.join(left, &right).map(|record| out.emit(record))
        });
        cx.output(joined);
        Ok(())
    }
}

/// Adds to each record the other fields of the row of `table` that has its key.
///
/// Connect it as in `inputs: { in: [orders], table: [customers] }`. The table is kept in memory,
/// and a row replaces an earlier one with the same key. Keys must agree in type: `1` is not `"1"`.
#[derive(Deserialize, JsonSchema)]
struct LookupJoin {
    /// The fields that make the key.
    by: Vec<Text>,
    /// Their names in the table, if those differ.
    table_by: Option<Vec<Text>>,
    /// Goes before the names of the fields from `table`. A name that both records have is an error.
    #[serde(default)]
    prefix: String,
    /// What becomes of a record that has no row.
    #[serde(default)]
    unmatched: Unmatched,
    /// Does not wait for the table to end: a record sees the rows that have come so far.
    #[serde(default)]
    live: bool,
}

impl StageType for LookupJoin {
    const INPUTS: &[&str] = &["in", "table"];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let table_by = other_keys(&self.by, "table_by", self.table_by.as_deref())?;
        let mut keys = Keys::new(table_by);
        let records = keyed(cx, "in", &self.by);
        let rows = keyed(cx, "table", table_by).map(move |(key, mut row)| {
            keys.remove_from(&mut row);
            (key, Arc::new(row))
        });
        let join = records.lookup_join(rows.bounded_in_bytes(), |(key, _)| key.clone());
        let join = if self.live { join.live() } else { join };
        let pairs = match self.unmatched {
            Unmatched::Drop => {
                join.inner().bounded_in_bytes().map(|(record, row)| (record, Some(row)))
            }
            Unmatched::Error | Unmatched::Keep => join.left(),
        };
        let (mut joiner, keeps) =
            (Joiner::new(&self.prefix), matches!(self.unmatched, Unmatched::Keep));
        let joined = cx.each(pairs, move |((key, record), row), out| {
            out.emit(match row {
                Some(row) => joiner.join(record, &row)?,
                None if keeps => record,
                None => {
                    let why =
                        format!("the table has no row for {key}; see the setting `unmatched`");
                    return Err(Rejected::new(why, record));
                }
            });
            Ok(())
        });
        cx.output(joined);
        Ok(())
    }
}

/// Joins each record of `left` with every one of `right` that has its key and is close in time.
///
/// A record that finds no partner is dropped and counted. One that comes too late is an error.
#[derive(Deserialize, JsonSchema)]
struct JoinWithin {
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
    /// How far a record's `time` may be behind the latest of its input. The default is `0s`.
    lateness: Option<Interval>,
    /// Goes before the names of the fields from `right`. A name that both records have is an error.
    #[serde(default)]
    prefix: String,
    /// How many records may wait for partners. Beyond that the oldest are dropped and counted. The
    /// default is no limit.
    max_records: Option<usize>,
}

impl StageType for JoinWithin {
    const INPUTS: &[&str] = &["left", "right"];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        const LATE: &str = "the record came too late to be joined; raise `lateness`";
        if self.time.is_none() && (self.right_time.is_some() || self.lateness.is_some()) {
            return Err(Problem::new("`right_time` and `lateness` need `time`"));
        }
        let right_by = other_keys(&self.by, "right_by", self.right_by.as_deref())?;
        let time = self.time.as_ref().map(|time| ("time", time));
        let right_time = self.right_time.as_ref().map(|time| ("right_time", time)).or(time);
        let mut left = stamp(cx, "left", &self.by, time, |_| Ok(()))?;
        let mut right = stamp(cx, "right", right_by, right_time, |_| Ok(()))?;
        if time.is_some() {
            let lateness = self.lateness.unwrap_or_default().0;
            [left, right] =
                [left, right].map(|side| with_watermarks(side, lateness, Duration::ZERO));
        }
        let key = |stamped: &Stamped| stamped.key.clone();
        let join = left
            .join_within(right, self.within.0, key, key)
            .max_items(self.max_records.unwrap_or(usize::MAX));
        let events = if time.is_some() {
            let (join, left, right) = join.event_time(|at| at.time, |at| at.time).with_late();
            join.inner()
                .bounded_in_bytes()
                .map(Ok)
                .merge(left.merge(right).map(|late| Err(late.record)))
        } else {
            join.inner().bounded_in_bytes().map(Ok)
        };
        let (mut joiner, mut keys) = (Joiner::new(&self.prefix), Keys::new(right_by));
        let joined = cx.each(events, move |event, out| {
            let (left, mut right) = event.map_err(|late| Rejected::new(LATE, late))?;
            keys.remove_from(&mut right.record);
            joiner.join(left.record, &right.record).map(|record| out.emit(record))
        });
        cx.output(joined);
        Ok(())
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmatched {
    /// It is an error. This is the default.
    #[default]
    Error,
    /// It passes as it is, without the fields of the table.
    Keep,
    /// It is dropped and counted.
    Drop,
}

/// The key fields of the second input.
fn other_keys<'a>(
    by: &'a [Text],
    setting: &str,
    other: Option<&'a [Text]>,
) -> Result<&'a [Text], Problem> {
    let other = other.unwrap_or(by);
    if listed("by", by)?.len() != listed(setting, other)?.len() {
        return Err(Problem::of_setting(setting, "it must have as many fields as `by`"));
    }
    Ok(other)
}

/// Puts the fields of one record behind those of another.
struct Joiner {
    prefix: String,
    /// The names of the last two records, and of their result.
    last: [Names; 3],
}

impl Joiner {
    fn new(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), last: Default::default() }
    }

    fn join(&mut self, left: Record, right: &Record) -> Result<Record, Rejected> {
        if self.last[0] != *left.names() || self.last[1] != *right.names() {
            let added =
                right.names().iter().map(|name| Text::from(format!("{}{name}", self.prefix)));
            match Names::new(left.names().iter().cloned().chain(added)) {
                Ok(both) => self.last = [left.names().clone(), right.names().clone(), both],
                Err(twice) => {
                    let name = twice.name();
                    let why = format!("both records have a field `{name}`; set a `prefix`");
                    return Err(Rejected::new(why, left));
                }
            }
        }
        let origin = if left.origin.is_known() { &left.origin } else { &right.origin }.clone();
        let (_, mut values) = left.into_parts();
        values.extend_from_slice(right.values());
        Ok(self.last[2].record(values).with_origin(origin))
    }
}
