//! `lookup_join`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::side::{Side, is_missing};
use super::{Joiner, joined_fields, key_fields};
use crate::catalog::common::{Keys, Limit, emit_each};
use crate::config::{Build, FieldRule, Problem, Recovery, Rejected, StageType};
use crate::extend::Saving;
use crate::record::{Names, Record, Text, Value};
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
        let table = Table {
            keys: Keys::new(&by),
            row_keys: Keys::new(&table_by),
            seen: Side::new(cx, "table", &table_by, table_by.clone()),
            by,
            unmatched: self.unmatched,
            duplicates,
            is_live: self.live,
            joiner: Joiner::new(&self.prefix),
            rows: StateMap::new(),
            repeats: 0,
            limit: Limit::or_default(self.limit),
        };
        let results = cx.named_input("in").look_up(cx.named_input("table"), table, self.live);
        let stage = results.stage_ref();
        // Any other waits for its table's end, which a source may put off until a commit.
        stage.set_saving(if self.live { Saving::ByDefault } else { Saving::Never });
        stage.set_state_shape(shape);
        emit_each(cx, results, |result| result)
    }
}

type Joined = Result<Record, Rejected>;

struct Table {
    by: Names,
    keys: Keys,
    row_keys: Keys,
    unmatched: Unmatched,
    duplicates: Duplicates,
    is_live: bool,
    joiner: Joiner,
    seen: Side,
    /// The earlier rows of each key, which most lack, and the last. They are without their keys.
    rows: StateMap<Value, (Vec<Record>, Record)>,
    /// How many are earlier rows.
    repeats: usize,
    limit: usize,
}

impl LookupTable<Record, Record> for Table {
    type Joined = Joined;

    fn add(&mut self, mut row: Record, out: &mut Output<Joined>, cx: &StageContext) {
        let key = match self.row_keys.of(&row) {
            Ok(key) => key,
            Err(why) => return out.emit(Err(Rejected::new(why, row))),
        };
        if self.duplicates == Duplicates::Error && self.rows.get(&key).is_some() {
            let why = format!("the table has another row for {key}; see the setting `duplicates`");
            return out.emit(Err(Rejected::new(why, row)));
        }
        self.seen.note_key(self.row_keys.values(&key));
        if self.unmatched == Unmatched::Keep {
            self.seen.note_fields(row.names());
        }
        if is_missing(self.row_keys.values(&key)) {
            return;
        }
        self.row_keys.remove_from(&mut row);
        let Some((earlier, last)) = self.rows.get_mut(&key) else {
            return drop(self.rows.insert(key, (Vec::new(), row)));
        };
        match self.duplicates {
            Duplicates::All => {
                earlier.push(std::mem::replace(last, row));
                self.repeats += 1;
            }
            Duplicates::First | Duplicates::Error => cx.count_dropped(1),
            Duplicates::Last => {
                *last = row;
                cx.count_dropped((!self.is_live).into());
            }
        }
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.rows.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.rows.restore(saved)?;
        for (key, (earlier, last)) in self.rows.iter() {
            self.seen.note_key(self.row_keys.values(key));
            self.repeats += earlier.len();
            let rows = earlier.iter().chain([last]).filter(|_| self.unmatched == Unmatched::Keep);
            rows.for_each(|row| self.seen.note_fields(row.names()));
        }
        Ok(())
    }

    fn reset(&mut self) {
        (self.rows, self.repeats) = Default::default();
    }

    fn size(&self) -> (usize, usize) {
        (self.rows.len() + self.repeats, self.limit)
    }

    fn look_up(&mut self, record: Record, out: &mut Output<Joined>, cx: &StageContext) {
        let key = match self.keys.of(&record) {
            Ok(key) => key,
            Err(why) => return out.emit(Err(Rejected::new(why, record))),
        };
        if let Some((earlier, last)) = self.rows.get(&key) {
            let mut join = |record, row| {
                out.emit(
                    self.joiner.join(record, self.seen.completed(row).as_ref().unwrap_or(row)),
                );
            };
            earlier.iter().for_each(|row| join(record.clone(), row));
            return join(record, last);
        }
        let values = self.keys.values(&key);
        let why = match (self.seen.check_kinds(&self.by, values, !self.is_live), self.unmatched) {
            (Err(why), _) => why,
            (_, Unmatched::Keep) => return out.emit(self.joiner.join(record, &self.seen.nulls())),
            (_, Unmatched::Drop) => return cx.count_dropped(1),
            (_, Unmatched::Error) => {
                let since = if is_missing(values) {
                    ", since an empty key or null matches nothing"
                } else {
                    ""
                };
                format!("the table has no row for {key}{since}; see the setting `unmatched`")
            }
        };
        out.emit(Err(Rejected::new(why, record)));
    }
}
