//! Summaries of a whole input.

use std::hash::BuildHasher;

use schemars::JsonSchema;
use serde::Deserialize;

use super::accumulator::Accumulator;
use super::functions::{Call, Functions, fields_read};
use crate::catalog::common::{Keys, Limit, holds_records, keeps_its_records};
use crate::config::compiled::{Fields, Row};
use crate::config::{
    Build, Effects, FieldRule, KeyShare, Ordered, Passes, Problem, Rejected, StageType, reject,
};
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::keep_to_limit;
use crate::{Checkpoint, SavedState, StateMap};

/// Sums up each group of records, and emits the results when its input ends.
///
/// A result has the fields of `by`, then `fields`. Groups leave in the order in which they first
/// appeared, and all are kept in memory until then.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Aggregate {
    /// The fields in which the records of a group agree. Without them there is always one result.
    #[serde(default)]
    by: Vec<Text>,
    /// What to compute, as in `{ requests: count(), bytes: sum(size) }`. The functions are `count`,
    /// `sum`, `min`, `max`, `mean`, `stddev`, `first`, `last`, `collect`, `count_distinct`,
    /// `count_if`, `median` and `quantile`. They skip nulls.
    #[serde(default)]
    #[schemars(with = "Ordered<String>", !default)]
    fields: Ordered<Call>,
    /// Fails the run if there are more groups, or one function would keep more values. The default is
    /// 10,000,000.
    limit: Option<Limit>,
}

impl StageType for Aggregate {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        Effects::reading(fields_read(&self.by, &self.fields)).passing(Passes::Nothing)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.by.iter().chain(self.fields.0.iter().map(|(name, _)| name)))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        self.build_on::<Record>(cx)
    }
}

impl Aggregate {
    pub fn build_on<T: Lend>(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let functions = Functions::new(&[], &self.by, &self.fields, Limit::or_default(self.limit))?;
        let shape = format!("the totals {} by {:?}", functions.describe(), self.by);
        let groups = Groups { keys: Keys::new(&self.by), functions, totals: StateMap::new() };
        let stage = Grouping::<T>::new(cx.name(), cx.key_share(), groups);
        let ports = cx.pipeline().add_unnamed("aggregate", stage);
        cx.typed_input("in").to(ports.input);
        holds_records(&ports.out);
        ports.out.stage_ref().set_state_shape(shape);
        cx.key_share().is_kept_by(ports.out.stage_ref());
        cx.output(ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

/// An item that a stage can look at as a record.
pub(crate) trait Lend: Send + 'static {
    /// `spare` saves an allocation.
    fn lend<R>(self, spare: &mut Record, look: impl FnOnce(&Record) -> R) -> R;
}

impl Lend for Record {
    #[inline]
    fn lend<R>(self, _: &mut Record, look: impl FnOnce(&Record) -> R) -> R {
        look(&self)
    }
}

impl<T: Fields> Lend for Row<T> {
    #[inline]
    fn lend<R>(self, spare: &mut Record, look: impl FnOnce(&Record) -> R) -> R {
        self.write_into(spare);
        look(spare)
    }
}

#[derive(Stage)]
#[stage(new, on_finish = emit_results, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Grouping<T: Lend> {
    #[input(on_record)]
    input: Input<T>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    share: KeyShare,
    #[stage(default)]
    spare: Record,
    /// How many of this run's records are in the groups.
    #[stage(default)]
    summed: u64,
    /// Its job has had the results.
    #[stage(default)]
    has_ended: bool,
    groups: Groups,
}

struct Groups {
    keys: Keys,
    functions: Functions,
    totals: StateMap<Value, Box<[Accumulator]>>,
}

impl Groups {
    /// Copies the key only for a new group.
    #[inline]
    fn add(&mut self, record: &Record) -> Result<(), String> {
        let hash = self.keys.hash(record, self.totals.hasher().build_hasher())?;
        self.functions.check(record)?;
        let totals = match self.totals.find_mut(hash, |key| self.keys.matches(record, key)) {
            Some(totals) => totals,
            None => {
                self.totals.get_or_insert_with(self.keys.of(record)?, || self.functions.empty())
            }
        };
        self.functions.add(totals, record, None);
        Ok(())
    }
}

impl<T: Lend> Grouping<T> {
    #[inline]
    fn on_record(&mut self, item: T) -> StageResult {
        let added = item.lend(&mut self.spare, |record| {
            self.groups.add(record).map_err(|error| Rejected::new(error, record.clone()))
        });
        self.summed += u64::from(added.is_ok());
        keep_to_limit(self.groups.totals.len(), self.groups.functions.limit, "groups")?;
        added.or_else(|rejected| self.reject(rejected))
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.has_ended)?;
        self.groups.totals.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let (Groups { keys, totals, .. }, share) = (&mut self.groups, &self.share);
        let names = keys.names();
        self.has_ended = saved.read()?;
        totals.restore_as(saved, |key, it| Ok(share.has(&names, keys.values(key)).then_some(it)))
    }

    fn reset(&mut self) -> StageResult {
        self.groups.totals.clear();
        Ok(())
    }

    fn emit_results(&mut self) -> StageResult {
        let mut outcome = Ok(());
        self.summed = 0;
        if keeps_its_records(&self.context) {
            return outcome;
        }
        let Groups { keys, functions, totals } = &mut self.groups;
        if keys.names().is_empty() && !self.has_ended {
            totals.get_or_insert_with(Value::List(Box::default()), || functions.empty());
        }
        self.has_ended = self.context.is_saved_for_a_job();
        while let Some((key, totals)) = self.groups.totals.pop_front() {
            match self.groups.functions.result(self.groups.keys.values(&key).to_vec(), totals) {
                Ok(result) => self.out.emit(result),
                Err(rejected) => outcome = outcome.and(self.reject(rejected)),
            }
        }
        outcome
    }

    fn close(&mut self) -> StageResult {
        self.context.count_undelivered(self.summed);
        Ok(())
    }

    fn reject(&mut self, rejected: Rejected) -> StageResult {
        reject(&mut self.errors, &self.context, &self.name, rejected)
    }
}
