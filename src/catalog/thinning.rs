//! Stages that pass only some records, or pass them more than once.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{counting, wrap};
use crate::config::{Build, Effects, FieldRule, Problem, Registry, StageType};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Thinning";
    registry.register::<Take>(FAMILY, "take");
    registry.register::<Skip>(FAMILY, "skip");
    registry.register::<StepBy>(FAMILY, "step_by");
    registry.register::<Sample>(FAMILY, "sample");
    registry.register::<super::unique::Dedup>(FAMILY, "dedup");
    registry.register::<super::unique::Unique>(FAMILY, "unique");
    registry.register::<super::top::Top>(FAMILY, "top");
    registry.register::<Repeat>(FAMILY, "repeat");
}

/// Makes settings a stage type that passes some records on unchanged, whatever is in them.
macro_rules! choosing {
    ($settings:ident, |$it:ident, $cx:ident| $build:expr) => {
        impl StageType for $settings {
            fn effects(&self) -> Effects {
                Effects::blind()
            }

            fn output_fields(&self) -> FieldRule {
                FieldRule::unchanged()
            }

            fn build(&self, $cx: &mut Build<'_>) -> Result<(), Problem> {
                let $it = self;
                $build
            }
        }
    };
}

/// Passes the first records, and then stops whatever feeds only this stage.
#[derive(Deserialize, JsonSchema)]
struct Take {
    /// How many to pass.
    count: usize,
}

choosing!(Take, |it, cx| {
    counting(cx, "`take`".into(), (0, Some(it.count as u64)), |taken, record, out, _| {
        *taken += 1;
        out.emit(record);
    })
});

/// Leaves out the first records.
#[derive(Deserialize, JsonSchema)]
struct Skip {
    /// How many to leave out.
    count: usize,
}

choosing!(Skip, |it, cx| {
    let count = it.count as u64;
    counting(cx, "`skip`".into(), (0, None), move |seen, record, out, _| {
        *seen += 1;
        if *seen > count {
            out.emit(record);
        }
    })
});

/// Passes the first record and every nth after it.
#[derive(Deserialize, JsonSchema)]
struct StepBy {
    /// The n: 10 passes one record in ten.
    step: usize,
}

choosing!(StepBy, |it, cx| {
    let step = at_least_one("step", it.step)? as u64;
    counting(cx, "`step_by`".into(), (0, None), move |seen, record, out, cx| {
        if seen.is_multiple_of(step) {
            out.emit(record)
        } else {
            cx.count_dropped(1)
        }
        *seen += 1;
    })
});

fn at_least_one(setting: &str, count: usize) -> Result<usize, Problem> {
    let refusal = || Problem::of_setting(setting, format_args!("`{setting}` must be at least 1"));
    Some(count).filter(|&count| count > 0).ok_or_else(refusal)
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

choosing!(Sample, |it, cx| {
    let Sample { probability, seed } = *it;
    if !(probability > 0.0 && probability <= 1.0) {
        let why = format!("`probability` must be above 0 and at most 1, not {probability}");
        return Err(Problem::of_setting("probability", why));
    }
    counting(cx, format!("a sample of seed {seed}"), (seed, None), move |seed, record, out, cx| {
        let mut random = fastrand::Rng::with_seed(*seed);
        if random.f64() < probability {
            out.emit(record)
        } else {
            cx.count_dropped(1)
        }
        *seed = random.get_seed();
    })
});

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
