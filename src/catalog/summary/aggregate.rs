//! Summaries of a whole input.

use std::hash::{BuildHasher, Hash, Hasher};
use std::hint::black_box;

use schemars::JsonSchema;
use serde::Deserialize;

use super::accumulator::Accumulator;
use super::functions::{Call, Functions, fields_read};
use crate::catalog::common::{Keys, Limit, holds_records, keeps_its_records};
use crate::config::blocks::{Made, Offer, Segment, Work};
use crate::config::{
    Build, Effects, FieldRule, KeyShare, Ordered, Passes, Problem, Rejected, StageType, reject,
};
use crate::extend::{Packed, Slice};
use crate::prelude::*;
use crate::record::nested::Flattener;
use crate::record::{Names, Record, Text, Value};
use crate::stages::keep_to_limit;
use crate::{Checkpoint, SavedState, StateMap};

/// Sums up each group of records, and emits the results when its input ends.
///
/// A result has the fields of `by`, then `fields`. Groups leave in the order in which they first
/// appeared, and all are kept in memory until then.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Aggregate {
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
        let functions = Functions::new(&[], &self.by, &self.fields, Limit::or_default(self.limit))?;
        let shape = format!("the totals {} by {:?}", functions.describe(), self.by);
        let groups = Groups {
            keys: Keys::new(&self.by),
            flattener: Flattener::new(fields_read(&self.by, &self.fields)),
            places: Vec::new(),
            functions,
            totals: StateMap::new(),
        };
        let offer = Offer::default();
        offer.make(&self.effects(), Work::Look);
        let stage = Grouping::new(cx.name(), cx.key_share(), offer.clone(), groups);
        let ports = cx.pipeline().add_unnamed("aggregate", stage);
        cx.input().to(ports.input);
        offer.post_at(&ports.out);
        holds_records(&ports.out);
        ports.out.stage_ref().set_state_shape(shape);
        cx.key_share().is_kept_by(ports.out.stage_ref());
        cx.output(ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

#[derive(Stage)]
#[stage(new, on_finish = emit_results, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Grouping {
    #[input(on_record, on_chunk = on_chunk)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    share: KeyShare,
    offer: Offer,
    /// How many of this run's records are in the groups, or at the end how many results are left.
    #[stage(default)]
    summed: u64,
    /// Its job has had the results.
    #[stage(default)]
    has_ended: bool,
    groups: Groups,
}

struct Groups {
    keys: Keys,
    flattener: Flattener,
    /// Of their fields in the records at hand.
    places: Vec<usize>,
    functions: Functions,
    totals: StateMap<Value, Box<[Accumulator]>>,
}

impl Groups {
    /// Takes the values of records that have this one's names from now on.
    fn expect(&mut self, record: &Record) -> Result<(), String> {
        self.places.clear();
        self.keys.positions(record).try_for_each(|place| place.map(|it| self.places.push(it)))?;
        self.functions.expect(record)
    }

    #[inline(always)]
    fn hash(&self, values: &[Value]) -> u64 {
        let mut state = self.totals.hasher().build_hasher();
        self.places.iter().for_each(|at| values[*at].hash(&mut state));
        state.finish()
    }

    /// Copies the key only for a new group.
    #[inline(always)]
    fn add(&mut self, values: &[Value]) -> Result<(), String> {
        self.functions.check(values)?;
        let (hash, Self { keys, places, functions, totals, .. }) = (self.hash(values), self);
        let key = || places.iter().map(|at| &values[*at]);
        let totals = match totals
            .find_mut(hash, |other| keys.values(other).iter().zip(key()).all(|(a, b)| a == b))
        {
            Some(totals) => totals,
            None => totals.get_or_insert_with(Keys::join(key().cloned()), || functions.empty()),
        };
        functions.add(totals, values, None);
        Ok(())
    }

    /// Says how many of the first records it has added.
    fn add_all(&mut self, names: &Names, values: &[Value], count: usize) -> usize {
        if self.expect(&names.record(Vec::new())).is_err() {
            return 0;
        }
        let row = |at: usize| &values[at * names.len()..][..names.len()];
        for at in 0..count {
            if at % 64 == 0 {
                let hashes = (at..count.min(at + 64)).map(|at| self.hash(row(at)));
                self.totals
                    .prefetch(hashes, |totals| _ = black_box(totals.last().map(Accumulator::len)));
            }
            if self.totals.len() >= self.functions.limit || self.add(row(at)).is_err() {
                return at;
            }
        }
        count
    }
}

impl Grouping {
    /// It leaves a record that may fail to `on_record`, which has all its fields to show.
    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        let Self { input, offer, context, groups, summed, .. } = self;
        slice.take_packed(input, |packed| {
            Segment::end(packed, offer, context, |made, segment| {
                let Made::Values(names, values) = made else { return 0 };
                let added = groups.add_all(&names, &values, segment.count());
                *summed += added as u64;
                added
            })
        })
    }

    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        let groups = &mut self.groups;
        let added = (groups.flattener.flat(&record))
            .and_then(|flat| groups.expect(&flat).and_then(|()| groups.add(flat.values())));
        let added = added.map_err(|error| Rejected::new(error, record));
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

    async fn emit_results(&mut self) -> StageResult {
        let mut outcome = Ok(());
        if keeps_its_records(&self.context) {
            self.summed = 0;
            return outcome;
        }
        let Groups { keys, functions, totals, .. } = &mut self.groups;
        if keys.names().is_empty() && !self.has_ended {
            totals.get_or_insert_with(Value::List(Box::default()), || functions.empty());
        }
        self.has_ended = self.context.is_saved_for_a_job();
        while !self.groups.totals.is_empty() && !self.out.is_closed() {
            self.summed = self.groups.totals.len() as u64;
            self.out.ready().await;
            let mut results = Vec::new();
            for _ in 0..self.out.capacity().unwrap_or(1).min(256) {
                let Groups { keys, functions, totals, .. } = &mut self.groups;
                let Some((key, totals)) = totals.pop_front() else { break };
                let mut values = Vec::with_capacity(functions.names.len());
                values.extend_from_slice(keys.values(&key));
                match functions.result(values, totals) {
                    Ok(result) => results.push(result),
                    Err(rejected) => outcome = outcome.and(self.reject(rejected)),
                }
            }
            self.out.emit_all(results);
            tokio::task::yield_now().await;
        }
        self.context.count_dropped(std::mem::take(&mut self.groups.totals).len() as u64);
        self.summed = 0;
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
