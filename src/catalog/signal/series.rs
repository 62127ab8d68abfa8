//! The stage behind this family: it reads a number from each record, and keeps a state for each key.

use std::marker::PhantomData;

use super::memory::Memory;
use std::time::Duration;

use crate::catalog::common::{
    EventTime, Keys, Stamped, TimeField, holds_records, remembers, stamp, wrong_kind,
};
use crate::config::{Build, Effects, KeyShare, Problem, Rejected, reject};
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};
use crate::{Checkpoint, SavedState, StateMap};

const MAX_KEYS: usize = 10_000;

/// What a stage type does with each value.
pub(super) trait Step: Send + 'static {
    type State: Memory;

    /// Whether a record may lack the field.
    const FIELD_IS_OPTIONAL: bool = false;

    /// `value` is NaN for a null.
    fn step(
        &mut self,
        state: &mut Self::State,
        value: f64,
        stamped: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected>;

    /// Whether it owes results for records that it has taken, which a crash must not lose.
    fn holds_values(&self) -> bool {
        false
    }

    /// How many records it has taken into `state` whose results have not left.
    fn held(_: &Self::State) -> u64 {
        0
    }

    fn finish(&mut self, _key: &Value, _: &mut Self::State, _: &mut Output<Record>) {}
}

/// A [`Step`] that cannot fail, and keeps back no record.
pub(super) struct Plain<S, F> {
    holds_values: bool,
    step: F,
    state: PhantomData<S>,
}

impl<S, F: FnMut(&mut S, f64, Stamped) -> Option<Record>> Plain<S, F> {
    pub fn new(holds_values: bool, step: F) -> Self {
        Self { holds_values, step, state: PhantomData }
    }
}

impl<S, F> Step for Plain<S, F>
where
    S: Memory,
    F: FnMut(&mut S, f64, Stamped) -> Option<Record> + Send + 'static,
{
    type State = S;

    fn step(
        &mut self,
        state: &mut S,
        value: f64,
        stamped: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        (self.step)(state, value, stamped).into_iter().for_each(|record| out.emit(record));
        Ok(())
    }

    fn holds_values(&self) -> bool {
        self.holds_values
    }
}

/// Adds `field`, `by` and `max_keys` to the settings of a type, with the method `series`.
macro_rules! with_series {
    ($(#[$about:meta])* struct $name:ident { $($settings:tt)* }) => {
        $(#[$about])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        pub(super) struct $name {
            /// The field of numbers.
            field: Text,
            $($settings)*
            /// Treats the records that agree in these fields as a series of their own.
            #[serde(default)]
            by: Vec<Text>,
            /// How many series there may be. A record that needs another is an error. The default is 10,000.
            max_keys: Option<usize>,
        }

        impl $name {
            fn series(&self) -> super::series::Series<'_> {
                super::series::Series { field: &self.field, by: &self.by, max_keys: self.max_keys }
            }
        }
    };
}
pub(super) use with_series;

/// The settings that the family shares.
pub(super) struct Series<'a> {
    pub field: &'a Text,
    pub by: &'a [Text],
    pub max_keys: Option<usize>,
}

impl Series<'_> {
    pub fn effects(&self) -> Effects {
        Effects::reading(self.by.iter().chain([self.field]))
    }

    /// `shape` has the type's name, and the settings that give a state its meaning.
    pub fn build<S: Step>(
        &self,
        cx: &mut Build<'_>,
        shape: impl std::fmt::Display,
        time: Option<&TimeField>,
        initial: S::State,
        step: S,
    ) -> Result<(), Problem> {
        if self.max_keys == Some(0) {
            return Err(Problem::of_setting("max_keys", "`max_keys` must be at least 1"));
        }
        let records =
            stamp(cx, "in", self.by, time.map(|time| EventTime::new(time, None)), |_| Ok(()))?;
        let (holds, (input, out, errors, context)) = (step.holds_values(), Default::default());
        let stage = PerKey {
            input,
            out,
            errors,
            context,
            name: cx.name(),
            field: Field::new(self.field.clone()),
            max_keys: self.max_keys.unwrap_or(MAX_KEYS),
            states: StateMap::new(),
            share: (cx.key_share(), self.by.into()),
            has_kept: false,
            initial,
            step,
        };
        let ports = cx.pipeline().add("series", stage);
        records.to(ports.input);
        remembers(&ports.out, format!("{shape} of `{}` by {:?}", self.field, self.by));
        cx.key_share().is_kept_by(ports.out.stage_ref());
        if holds {
            holds_records(&ports.out);
            // One key's points can overtake another's.
            cx.starts_an_order(if self.by.is_empty() { Duration::ZERO } else { Duration::MAX });
        }
        cx.output(ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

/// A missing value is null.
pub(super) fn number(value: f64) -> Value {
    value.is_finite().then_some(value).into()
}

/// Places an error of the typed layer, whose message starts with the setting at fault.
pub(super) fn bad_setting(error: crate::media::Error) -> Problem {
    let why = error.to_string();
    why.split('`').nth(1).map_or(Problem::new(&why), |name| Problem::of_setting(name, &why))
}

#[derive(Stage)]
#[stage(on_finish = finish, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct PerKey<S: Step> {
    #[input(on_record)]
    input: Input<Stamped>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    field: Field,
    max_keys: usize,
    /// In order of appearance, so that what leaves at the end has the same order in every run.
    states: StateMap<Value, S::State>,
    /// With the fields of `by`.
    share: (KeyShare, Vec<Text>),
    /// It has finished, and its state has what it holds.
    has_kept: bool,
    initial: S::State,
    step: S,
}

impl<S: Step> PerKey<S> {
    fn on_record(&mut self, stamped: Stamped) -> StageResult {
        self.take(stamped)
            .or_else(|rejected| reject(&mut self.errors, &self.context, &self.name, rejected))
    }

    fn take(&mut self, stamped: Stamped) -> Result<(), Rejected> {
        let value = match self.read(&stamped.record) {
            Ok(value) => value,
            Err(why) => return Err(Rejected::new(why, stamped.record)),
        };
        if let Some(state) = self.states.get_mut(&stamped.key) {
            return self.step.step(state, value, stamped, &mut self.out);
        }
        if self.states.len() >= self.max_keys {
            let why = format!("there are more than {} keys; raise `max_keys`", self.max_keys);
            return Err(Rejected::new(why, stamped.record));
        }
        let (key, mut state) = (stamped.key.clone(), self.initial.clone());
        self.step.step(&mut state, value, stamped, &mut self.out)?;
        self.states.insert(key, state);
        Ok(())
    }

    fn read(&mut self, record: &Record) -> Result<f64, String> {
        if S::FIELD_IS_OPTIONAL && self.field.get(record).is_none() {
            return Ok(f64::NAN);
        }
        match self.field.require(record)? {
            Value::Null => Ok(f64::NAN),
            &Value::Float(float) => Ok(float),
            value => match value.as_float() {
                Some(float) if float.is_finite() => Ok(float),
                // As an infinity, `1e400` would pass for a missing value.
                Some(_) => {
                    Err(format!("the field `{}` is too large for a float", self.field.name()))
                }
                None => Err(wrong_kind(self.field.name(), value, "a number")),
            },
        }
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.states.save_as(checkpoint, Memory::save)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let ((share, by), keys) = (&self.share, Keys::new(&self.share.1));
        self.states.restore_as(saved, |key, saved| {
            let mut state = self.initial.clone();
            state.restore(saved);
            Ok(share.has(by, keys.values(key)).then_some(state))
        })
    }

    fn reset(&mut self) -> StageResult {
        self.states.clear();
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        let held = self.states.values().filter(|_| !self.has_kept).map(S::held);
        self.context.count_undelivered(held.sum());
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.has_kept = self.context.is_suspending();
        let holding = self.states.iter().filter(|(_, state)| !self.has_kept && S::held(state) > 0);
        for key in holding.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let state = self.states.get_mut(&key).expect("it has been looked at");
            self.step.finish(&key, state, &mut self.out);
        }
        Ok(())
    }
}
