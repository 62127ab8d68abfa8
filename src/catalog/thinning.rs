//! Stages that pass only some records, or pass them more than once.

use std::sync::Arc;

use hashlink::LinkedHashSet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{keyed, passing_on, wrap};
use crate::config::{Build, Effects, FieldRule, Problem, Registry, StageType};
use crate::extend::ItemOrigin;
use crate::record::{Record, Text, Value};
use crate::sync::Mutex;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Thinning";
    registry.register::<Take>(FAMILY, "take");
    registry.register::<Skip>(FAMILY, "skip");
    registry.register::<StepBy>(FAMILY, "step_by");
    registry.register::<Sample>(FAMILY, "sample");
    registry.register::<Dedup>(FAMILY, "dedup");
    registry.register::<Unique>(FAMILY, "unique");
    registry.register::<Repeat>(FAMILY, "repeat");
}

/// Passes the first records, and then stops whatever feeds only this stage.
#[derive(Deserialize, JsonSchema)]
struct Take {
    /// How many to pass.
    count: usize,
}

passing_on!(Take, blind, |it, records| records.take(it.count));

/// Leaves out the first records.
#[derive(Deserialize, JsonSchema)]
struct Skip {
    /// How many to leave out.
    count: usize,
}

passing_on!(Skip, blind, |it, records| records.skip(it.count));

/// Passes the first record and every nth after it.
#[derive(Deserialize, JsonSchema)]
struct StepBy {
    /// The n: 10 passes one record in ten.
    step: usize,
}

passing_on!(StepBy, blind, |it, records| records.step_by(it.step));

/// Passes a random share of the records.
#[derive(Deserialize, JsonSchema)]
struct Sample {
    /// The chance that a record passes: above 0, and at most 1.
    probability: f64,
    /// The same seed passes the same positions on every run.
    #[serde(default)]
    seed: u64,
}

passing_on!(Sample, blind, |it, records| records.sample(it.probability, it.seed));

/// Drops each record that repeats the one just before it.
#[derive(Deserialize, JsonSchema)]
struct Dedup {
    /// The fields to compare. The default is the whole record.
    #[serde(default)]
    by: Vec<Text>,
}

impl StageType for Dedup {
    fn effects(&self) -> Effects {
        Effects::comparing(&self.by)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        drop_repeats(cx, &self.by, 1)
    }
}

/// Drops each record that repeats an earlier one.
#[derive(Deserialize, JsonSchema)]
struct Unique {
    /// The fields to compare. The default is the whole record.
    #[serde(default)]
    by: Vec<Text>,
    /// How many different records it remembers. Beyond that it forgets the one seen longest ago, which
    /// can then pass again. The default is no limit.
    max_keys: Option<usize>,
}

impl StageType for Unique {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        Effects::comparing(&self.by)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        drop_repeats(cx, &self.by, self.max_keys.unwrap_or(usize::MAX))
    }
}

/// A record that fails further on is forgotten, so that its client or queue can send it again.
fn drop_repeats(cx: &mut Build<'_>, by: &[Text], max_keys: usize) -> Result<(), Problem> {
    let failed = Arc::new(Mutex::new(Vec::new()));
    let watched = move |key: Value, record: &mut Record, recent: &mut LinkedHashSet<Value>| {
        if record.origin.is_known() {
            failed.lock().drain(..).for_each(|key| _ = recent.remove(&key));
            let (failed, key) = (Arc::clone(&failed), key.clone());
            record.origin.on_failure(move || failed.lock().push(key.clone()));
        }
        key
    };
    if by.is_empty() {
        let whole = |record: &Record| record.clone().with_origin(ItemOrigin::default()).into();
        return wrap(cx, |records| {
            records
                .unique_with(max_keys, move |record, recent| watched(whole(record), record, recent))
        });
    }
    let kept = keyed(cx, "in", by).unique_with(max_keys, move |(key, record), recent| {
        watched(std::mem::replace(key, Value::Null), record, recent)
    });
    cx.output(kept.map(|(_, record)| record));
    Ok(())
}

/// Emits each record several times in a row.
#[derive(Deserialize, JsonSchema)]
struct Repeat {
    /// How many times.
    times: usize,
}

impl StageType for Repeat {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::blind()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records.repeat(self.times))
    }
}
