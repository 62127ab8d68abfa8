//! `lookup_join`.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::side::{Side, is_missing};
use super::{Joiner, joined_fields, key_fields};
use crate::catalog::common::{Keys, Limit};
use crate::config::blocks::{Offer, Segment, Work};
use crate::config::{
    Build, Effects, FieldRule, Problem, Recovery, Rejected, StageType, Step, reject,
};
use crate::extend::{HashSet, Packed, Saving};
use crate::record::{Names, Record, SharedNames, Text, Value};
use crate::stages::LookupTable;
use crate::{Checkpoint, Configure, Output, SavedState, StageContext, StageResult, StateMap};

/// Adds to each record the other fields of the row of `table` that has its key.
///
/// Connect it as in `inputs: { in: [orders], table: [customers] }`. The table is kept in memory.
/// Null matches nothing. Keys of kinds that never match, as `1` and `"1"`, are an error.
#[derive(Deserialize, JsonSchema)]
pub(super) struct LookupJoin {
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
    /// Which count of the rows that have one key. The default is `all`, or `last` if it is `live`.
    duplicates: Option<Duplicates>,
    /// Does not wait for the table to end: a record sees the rows that have come so far.
    #[serde(default)]
    live: bool,
    /// Fails the run if the table has more rows. The default is 10,000,000.
    limit: Option<Limit>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmatched {
    /// It is an error. This is the default.
    #[default]
    Error,
    /// It passes, with null for the fields of the table.
    Keep,
    /// It is dropped and counted.
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Duplicates {
    /// A record gives a result for each, in their order.
    All,
    /// The first. The others are dropped and counted.
    First,
    /// The last. The others are dropped and counted, unless it is an update to a `live` table.
    Last,
    /// Each but the first is an error.
    Error,
}

impl StageType for LookupJoin {
    const INPUTS: &[&str] = &["in", "table"];

    fn output_fields(&self) -> FieldRule {
        joined_fields(["in", "table"], self.table_by.as_ref().unwrap_or(&self.by), &self.prefix)
    }

    fn recovery(&self) -> Recovery {
        Recovery::Unaffected
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let [by, table_by] = key_fields(&self.by, "table_by", self.table_by.as_deref())?;
        let usual = if self.live { Duplicates::Last } else { Duplicates::All };
        let duplicates = self.duplicates.unwrap_or(usual);
        let shape = format!(
            "a table by {:?} with `duplicates: {duplicates:?}`",
            self.table_by.as_ref().unwrap_or(&self.by)
        );
        let matcher = Matcher {
            keys: Keys::new(&by),
            seen: Side::new(cx, "table", &table_by, table_by.clone()),
            by,
            unmatched: self.unmatched,
            is_live: self.live,
            joiner: Joiner::new(&self.prefix),
            rows: Arc::default(),
        };
        let offer = Offer::default();
        let table = Table {
            name: cx.name(),
            matcher,
            row_keys: Keys::new(&table_by),
            names: SharedNames::default(),
            duplicates,
            repeats: 0,
            limit: Limit::or_default(self.limit),
            offer: offer.clone(),
        };
        let (results, errors) =
            cx.named_input("in").look_up(cx.named_input("table"), table, self.live);
        offer.post_at(&results);
        let stage = results.stage_ref();
        // Any other waits for its table's end, which a source may put off until a commit.
        stage.set_saving(if self.live { Saving::ByDefault } else { Saving::Never });
        stage.set_state_shape(shape);
        cx.output(results);
        cx.errors(errors);
        Ok(())
    }
}

/// The earlier rows of each key, which most lack, and the last. They are without their keys.
type Rows = StateMap<Value, (Vec<Record>, Record)>;

struct Table {
    name: Text,
    matcher: Matcher,
    row_keys: Keys,
    names: SharedNames,
    duplicates: Duplicates,
    /// How many are earlier rows.
    repeats: usize,
    limit: usize,
    offer: Offer,
}

/// Joins records to the rows. Once those are complete, a reader's threads have copies of it.
#[derive(Clone)]
struct Matcher {
    by: Names,
    keys: Keys,
    unmatched: Unmatched,
    is_live: bool,
    joiner: Joiner,
    seen: Side,
    rows: Arc<Rows>,
}

impl Matcher {
    /// It copies the rows if a reader's threads share them, as when an edit has them saved.
    fn rows_mut(&mut self) -> &mut Rows {
        if Arc::get_mut(&mut self.rows).is_none() {
            let mut copy = Rows::new();
            self.rows.iter().for_each(|(key, rows)| _ = copy.insert(key.clone(), rows.clone()));
            self.rows = Arc::new(copy);
        }
        Arc::get_mut(&mut self.rows).expect("nothing else has this copy")
    }

    /// Joins the record to its last row, and says whether it goes on. `also` gets the results of the
    /// earlier rows.
    #[inline]
    fn join(
        &mut self,
        record: &mut Record,
        mut also: impl FnMut(Result<Record, Rejected>),
    ) -> Result<bool, String> {
        let key = self.keys.of(record)?;
        if let Some((earlier, last)) = self.rows.get(&key) {
            let Self { joiner, seen, .. } = self;
            for row in earlier {
                also(joiner.join(record.clone(), seen.completed(row).as_ref().unwrap_or(row)));
            }
            let completed = seen.completed(last);
            return joiner.extend(record, completed.as_ref().unwrap_or(last)).map(|()| true);
        }
        let values = self.keys.values(&key);
        self.seen.check_kinds(&self.by, values, !self.is_live)?;
        match self.unmatched {
            Unmatched::Keep => self.joiner.extend(record, &self.seen.nulls()).map(|()| true),
            Unmatched::Drop => Ok(false),
            Unmatched::Error => {
                let since = if is_missing(values) {
                    ", since an empty key or null matches nothing"
                } else {
                    ""
                };
                Err(format!("the table has no row for {key}{since}; see the setting `unmatched`"))
            }
        }
    }
}

impl Step for Matcher {
    #[inline]
    fn run(&mut self, record: &mut Record) -> Result<bool, Rejected> {
        self.join(record, drop).map_err(|why| Rejected::taking(why, record))
    }

    fn foresee<'r>(&mut self, records: impl Iterator<Item = &'r Record>) {
        let hashes = records.map(|it| self.keys.hash(it, self.rows.hasher().build_hasher()));
        self.rows
            .prefetch(hashes, |(_, row)| _ = black_box(row.values().last().map(Value::as_int)));
    }
}

impl Table {
    fn try_add(&mut self, mut row: Record, cx: &StageContext) -> Result<(), Rejected> {
        let Self { matcher, row_keys, names, .. } = self;
        row.reuse(names.of(row.names()));
        let key = row_keys.of(&row).map_err(|why| Rejected::taking(why, &mut row))?;
        if self.duplicates == Duplicates::Error && matcher.rows.get(&key).is_some() {
            let why = format!("the table has another row for {key}; see the setting `duplicates`");
            return Err(Rejected::new(why, row));
        }
        matcher.seen.note_key(row_keys.values(&key));
        if matcher.unmatched == Unmatched::Keep {
            matcher.seen.note_fields(row.names());
        }
        if is_missing(row_keys.values(&key)) {
            return Ok(());
        }
        row_keys.remove_from(&mut row);
        let is_live = matcher.is_live;
        let Some((earlier, last)) = matcher.rows_mut().get_mut(&key) else {
            matcher.rows_mut().insert(key, (Vec::new(), row));
            return Ok(());
        };
        match self.duplicates {
            Duplicates::All => {
                earlier.push(std::mem::replace(last, row));
                self.repeats += 1;
            }
            Duplicates::First | Duplicates::Error => cx.count_dropped(1),
            Duplicates::Last => {
                *last = row;
                cx.count_dropped((!is_live).into());
            }
        }
        Ok(())
    }
}

impl LookupTable<Record, Record> for Table {
    type Joined = Record;
    type Rejected = Record;

    fn add(&mut self, row: Record, errors: &mut Output<Record>, cx: &StageContext) -> StageResult {
        self.try_add(row, cx).or_else(|rejected| reject(errors, cx, &self.name, rejected))
    }

    /// A step gives one record at most, so it cannot serve a key that has several rows.
    fn complete(&mut self) {
        if self.repeats > 0 {
            return;
        }
        let (matcher, mut added, mut last) = (self.matcher.clone(), HashSet::default(), None);
        let nulls = matcher.seen.nulls();
        for names in matcher.rows.values().map(|(_, row)| row.names()).chain([nulls.names()]) {
            if last.replace(names) != Some(names) {
                added.extend(names.iter().map(|name| matcher.joiner.name_of(name)));
            }
        }
        // It is an error if the record has one of those already.
        let effects = Effects::reading(matcher.by.iter().chain(&added)).writing(&added);
        self.offer.make(&effects, Work::step(matcher));
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if checkpoint.wants_state() { self.matcher.rows_mut().save(checkpoint) } else { Ok(()) }
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.matcher.rows_mut().restore(saved)?;
        let Matcher { rows, seen, unmatched, .. } = &mut self.matcher;
        for (key, (earlier, last)) in rows.iter() {
            seen.note_key(self.row_keys.values(key));
            self.repeats += earlier.len();
            let rows = earlier.iter().chain([last]).filter(|_| *unmatched == Unmatched::Keep);
            rows.for_each(|row| seen.note_fields(row.names()));
        }
        Ok(())
    }

    fn reset(&mut self) {
        (self.matcher.rows, self.repeats) = Default::default();
    }

    fn size(&self) -> (usize, usize) {
        (self.matcher.rows.len() + self.repeats, self.limit)
    }

    fn look_up(
        &mut self,
        mut record: Record,
        (out, errors): (&mut Output<Record>, &mut Output<Record>),
        cx: &StageContext,
    ) -> StageResult {
        let mut outcome = Ok(());
        let mut send = |result: Result<Record, Rejected>| match result {
            Ok(record) => out.emit(record),
            Err(_) if outcome.is_err() => {}
            Err(rejected) => outcome = reject(errors, cx, &self.name, rejected),
        };
        match self.matcher.join(&mut record, &mut send) {
            Ok(true) => send(Ok(record)),
            Ok(false) => cx.count_dropped(1),
            Err(why) => send(Err(Rejected::new(why, record))),
        }
        outcome
    }

    fn look_up_packed(
        &mut self,
        packed: Box<dyn Packed<Record>>,
        out: &mut Output<Record>,
        cx: &StageContext,
    ) -> Vec<Record> {
        let passed = Segment::pass(packed, &self.offer, cx, out);
        passed.map(|dropped| cx.count_dropped(dropped as u64)).err().unwrap_or_default()
    }
}
