//! Stages that pass only some records, or pass them more than once.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{keyed, wrap};
use crate::config::build::Build;
use crate::config::effects::Effects;
use crate::config::stage_type::StageType;
use crate::config::{Problem, Registry};
use crate::record::{Record, Text};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Thinning";
    registry.stock::<Take>(FAMILY, "take");
    registry.stock::<Skip>(FAMILY, "skip");
    registry.stock::<StepBy>(FAMILY, "step_by");
    registry.stock::<Sample>(FAMILY, "sample");
    registry.stock::<Dedup>(FAMILY, "dedup");
    registry.stock::<Unique>(FAMILY, "unique");
    registry.stock::<Repeat>(FAMILY, "repeat");
}

/// Passes the first records, and then stops whatever feeds only this stage.
#[derive(Deserialize, JsonSchema)]
struct Take {
    /// How many to pass.
    count: usize,
}

impl StageType for Take {
    fn effects(&self) -> Effects {
        Effects::blind()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records.take(self.count))
    }
}

/// Leaves out the first records.
#[derive(Deserialize, JsonSchema)]
struct Skip {
    /// How many to leave out.
    count: usize,
}

impl StageType for Skip {
    fn effects(&self) -> Effects {
        Effects::blind()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records.skip(self.count))
    }
}

/// Passes the first record and every nth after it.
#[derive(Deserialize, JsonSchema)]
struct StepBy {
    /// The n: 10 passes one record in ten.
    step: usize,
}

impl StageType for StepBy {
    fn effects(&self) -> Effects {
        Effects::blind()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records.step_by(self.step))
    }
}

/// Passes a random share of the records.
#[derive(Deserialize, JsonSchema)]
struct Sample {
    /// The chance that a record passes: above 0, and at most 1.
    probability: f64,
    /// The same seed passes the same positions on every run.
    #[serde(default)]
    seed: u64,
}

impl StageType for Sample {
    fn effects(&self) -> Effects {
        Effects::blind()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        wrap(cx, |records| records.sample(self.probability, self.seed))
    }
}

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

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        if self.by.is_empty() {
            return wrap(cx, |records| records.dedup());
        }
        let kept = keyed(cx, "in", &self.by).dedup_by_key(|(key, _)| key.clone());
        cx.output(kept.map(|(_, record)| record));
        Ok(())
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
    const KEEPS_KEYS_APART: bool = true;

    fn effects(&self) -> Effects {
        Effects::comparing(&self.by)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let max_keys = self.max_keys.unwrap_or(usize::MAX);
        if self.by.is_empty() {
            return wrap(cx, |records| records.unique_by_key(max_keys, Record::clone));
        }
        let kept = keyed(cx, "in", &self.by).unique_by_key(max_keys, |(key, _)| key.clone());
        cx.output(kept.map(|(_, record)| record));
        Ok(())
    }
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
