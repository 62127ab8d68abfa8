//! Stages that pass only some records, or pass them more than once.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Keys, counting, remembers, wrap};
use crate::config::{
    Build, Effects, FieldRule, KeyShare, Problem, Registry, Rejected, StageType, reject,
};
use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::sync::Mutex;
use crate::{Checkpoint, SavedState, StateMap};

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

fn drop_repeats(cx: &mut Build<'_>, by: &[Text], max_keys: usize) -> Result<(), Problem> {
    let (max_keys, keys) =
        (at_least_one("max_keys", max_keys)?, (!by.is_empty()).then(|| Keys::new(by)));
    let ports = cx
        .pipeline()
        .add_unnamed("unique", Repeats::new(cx.name(), keys, max_keys, cx.key_share()));
    cx.input().to(ports.input);
    remembers(&ports.out, format!("the records seen, by {by:?}"));
    cx.key_share().is_kept_by(ports.out.stage_ref());
    cx.output(ports.out);
    cx.errors(ports.errors);
    Ok(())
}

#[derive(Stage)]
#[stage(new, on_checkpoint = save, on_restore = restore, on_reset = forget, on_rewind = forget)]
struct Repeats {
    #[input(on_record)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    /// `None` for the whole record.
    keys: Option<Keys>,
    max_keys: usize,
    share: KeyShare,
    #[stage(default)]
    seen: StateMap<Value, ()>,
    /// A record that fails further on is forgotten, so that its client or queue can send it again.
    #[stage(default)]
    failed: Arc<Mutex<Vec<Value>>>,
}

impl Repeats {
    fn on_record(&mut self, mut record: Record) -> StageResult {
        let whole = || Ok(record.clone().with_origin(ItemOrigin::default()).into());
        let key = match self.keys.as_mut().map_or_else(whole, |keys| keys.of(&record)) {
            Ok(key) => key,
            Err(why) => {
                return reject(&mut self.errors, &self.cx, &self.name, Rejected::new(why, record));
            }
        };
        if record.origin.is_known() {
            self.forget_failed();
            let (failed, key) = (Arc::clone(&self.failed), key.clone());
            record.origin.on_failure(move || failed.lock().push(key.clone()));
        }
        // Without a limit their order does not matter, so a repeat changes nothing.
        let is_known = match self.max_keys {
            usize::MAX => self.seen.get(&key).is_some(),
            _ => self.seen.move_to_back(&key).is_some(),
        };
        if is_known {
            self.cx.count_dropped(1);
            return Ok(());
        }
        self.seen.insert(key, ());
        self.keep_to_limit();
        self.out.emit(record);
        Ok(())
    }

    fn keep_to_limit(&mut self) {
        while self.seen.len() > self.max_keys {
            self.seen.pop_front();
        }
    }

    fn forget_failed(&mut self) {
        self.failed.lock().drain(..).for_each(|key| _ = self.seen.remove(&key));
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.forget_failed();
        self.seen.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let Self { keys, share, seen, .. } = self;
        let names = keys.as_ref().map(Keys::names).unwrap_or_default();
        let is_own = |key: &Value| keys.as_ref().is_none_or(|it| share.has(&names, it.values(key)));
        seen.restore_as(saved, |key, ()| Ok(is_own(key).then_some(())))?;
        self.keep_to_limit();
        Ok(())
    }

    fn forget(&mut self) -> StageResult {
        self.seen.clear();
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
