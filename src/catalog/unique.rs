//! Stages that drop repeats.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{EventTime, Failures, Keys, Limit, Order, TimeField, remembers, watermarks};
use super::top::{Choice, rank};
use crate::config::{
    Build, Effects, FieldRule, Interval, KeyShare, Problem, Rejected, StageType, reject,
};
use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::keep_to_limit;
use crate::{Checkpoint, SavedState, StateMap};

/// Drops each record that repeats the one just before it.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Dedup {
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
        drop_repeats(cx, &self.by, 1, 1)
    }
}

/// Passes one record of each key: the first, unless `keep` says otherwise.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Unique {
    /// The fields to compare. The default is the whole record.
    #[serde(default)]
    by: Vec<Text>,
    /// Which record of a key passes. Any but the first leaves when the input ends, or its key is
    /// forgotten.
    #[serde(default)]
    keep: Keep,
    /// The field that `greatest` and `least` go by. Of equal records, the first is kept.
    field: Option<Text>,
    /// Forgets a key this long after its first record, so that it can pass again.
    forget_after: Option<Interval>,
    /// Has `latest` and `forget_after` go by a time in the records. `forget_after` still counts from
    /// the first record to arrive, so sort several sources first if that matters.
    time: Option<TimeField>,
    /// How far a record's `time` may be behind the latest of its source. The default is `0s`.
    lateness: Option<Interval>,
    /// Goes on without a live source that has been silent this long.
    idle: Option<Interval>,
    /// How far a record's `time` may be ahead of the clock. The default is `1h`.
    max_ahead: Option<Interval>,
    /// How many keys it remembers. Beyond that it forgets the one seen longest ago, which can then
    /// pass again.
    max_keys: Option<usize>,
    /// Fails the run if it would remember more keys. The default is 10,000,000, or `max_keys`.
    limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Keep {
    /// It passes at once. This is the default.
    #[default]
    First,
    /// The last to arrive, or with `time` the latest.
    Latest,
    /// The one with the greatest `field`.
    Greatest,
    /// The one with the least `field`.
    Least,
}

impl Unique {
    fn is_plain(&self) -> bool {
        self.keep == Keep::First && self.forget_after.is_none() && self.time.is_none()
    }
}

impl StageType for Unique {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        if self.is_plain() { Effects::comparing(&self.by) } else { Effects::opaque() }
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let refuse = |setting, why| Err(Problem::of_setting(setting, why));
        let lifetime = self.forget_after.map(|it| it.0);
        let settings = [self.lateness, self.idle, self.max_ahead];
        let options = watermarks(self.time.as_ref(), settings, lifetime.unwrap_or_default())?;
        let choice = match (self.keep, &self.field) {
            (Keep::First, None) => Choice::First,
            (Keep::Latest, None) => Choice::Latest,
            (Keep::Greatest, Some(field)) => {
                Choice::best(Order::new(&[format!("-{field}").into()])?)
            }
            (Keep::Least, Some(field)) => Choice::best(Order::new(&[format!("+{field}").into()])?),
            _ => {
                return refuse(
                    "keep",
                    "`greatest` and `least` need a `field`, and the others have none",
                );
            }
        };
        let limit = Limit::or_default(self.limit);
        match self.max_keys {
            Some(0) => return refuse("max_keys", "`max_keys` must be at least 1"),
            Some(keys) if self.is_plain() => {
                return drop_repeats(cx, &self.by, keys, limit.max(keys));
            }
            None if self.is_plain() => return drop_repeats(cx, &self.by, usize::MAX, limit),
            Some(_) => {
                return refuse(
                    "max_keys",
                    "`max_keys` is for `keep: first` without `forget_after`",
                );
            }
            None if self.by.is_empty() => return refuse("by", "with these settings it needs `by`"),
            None if lifetime == Some(Duration::ZERO) => {
                return refuse("forget_after", "`forget_after` must be more than zero");
            }
            None => {}
        }
        let time = self.time.as_ref().map(|time| EventTime {
            passes_records: self.keep == Keep::First,
            ..EventTime::new(time, lifetime.map(|_| options))
        });
        let shape = format!("the {:?} {:?} record by {:?}", self.keep, self.field, self.by);
        rank(cx, &self.by, choice, (time, lifetime), limit, shape)
    }
}

fn drop_repeats(
    cx: &mut Build<'_>,
    by: &[Text],
    max_keys: usize,
    limit: usize,
) -> Result<(), Problem> {
    let keys = (!by.is_empty()).then(|| Keys::new(by));
    let ports = cx
        .pipeline()
        .add_unnamed("unique", Repeats::new(cx.name(), keys, max_keys, limit, cx.key_share()));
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
    limit: usize,
    share: KeyShare,
    #[stage(default)]
    seen: StateMap<Value, ()>,
    #[stage(default)]
    failures: Failures,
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
            self.failures.watch(&mut record, &key);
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
        self.forget_oldest();
        keep_to_limit(self.seen.len(), self.limit, "keys")?;
        self.out.emit(record);
        Ok(())
    }

    fn forget_oldest(&mut self) {
        while self.seen.len() > self.max_keys {
            self.seen.pop_front();
        }
    }

    fn forget_failed(&mut self) {
        self.failures.take().into_iter().for_each(|key| _ = self.seen.remove(&key));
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
        self.forget_oldest();
        Ok(())
    }

    fn forget(&mut self) -> StageResult {
        self.seen.clear();
        Ok(())
    }
}
