//! `scan`: a script with state.

use std::hash::{Hash, Hasher};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Located;
use super::analysis::fields_of;
use crate::config::{
    Build, Effects, FieldRule, KeyShare, Problem, Rejected, StageType, Verbatim, reject,
};
use crate::extend::{HashMap, Saving};
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};
use crate::script::Kind;
use crate::{Checkpoint, SavedState, StateMap};

const MAX_KEYS: usize = 1_000_000;

/// Changes each record with a script that keeps `state` from one to the next.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Scan {
    /// The script, as in `state.sum += r.count; r.sum = state.sum;`. `return false` drops the record.
    script: Verbatim,
    /// The fields of `state` with their first values, as in `{ sum: 0 }`.
    #[serde(default)]
    state: Record,
    /// Keeps a separate state for each value of these fields.
    #[serde(default)]
    by: Vec<Text>,
    /// How many states there may be. A record that needs another is an error. The default is 1,000,000.
    max_keys: Option<usize>,
}

impl Scan {
    fn scanner(&self, name: Text) -> Result<Scanner, Problem> {
        if self.max_keys == Some(0) {
            return Err(Problem::of_setting("max_keys", "`max_keys` must be at least 1"));
        }
        let (input, out, errors, context) = Default::default();
        Ok(Scanner {
            input,
            out,
            errors,
            context,
            name,
            script: Located::compile(&self.script, Kind::Stateful)?,
            initial: self.state.clone(),
            by: self.by.iter().cloned().map(Field::new).collect(),
            max_keys: self.max_keys.unwrap_or(MAX_KEYS),
            key_share: KeyShare::default(),
            key: Vec::new(),
            states: StateMap::new(),
        })
    }
}

impl StageType for Scan {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        Effects::of_script(&self.script, Kind::Stateful).also_reading(&self.by)
    }

    fn output_fields(&self) -> FieldRule {
        fields_of(&self.script, Kind::Stateful)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let scanner = self.scanner(cx.name())?;
        let scanner =
            Scanner { script: scanner.script.bound(cx, 0)?, key_share: cx.key_share(), ..scanner };
        let ports = cx.pipeline().add_unnamed("scan", scanner);
        cx.input().to(ports.input);
        let stage = ports.out.stage_ref();
        stage.set_saving(Saving::ByDefault);
        stage.set_state_shape(format!("a scan by {:?}", self.by));
        stage.refuse_checkpoints_unless_saved(Some(
            "each run would begin its `state` again, and forget the records that have been \
             acknowledged. Give the file `checkpoints`, or the stage `saved: false`",
        ));
        cx.key_share().is_kept_by(stage);
        cx.output(ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

#[derive(Stage)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Scanner {
    #[input(on_record)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    script: Located,
    initial: Record,
    by: Vec<Field>,
    max_keys: usize,
    key_share: KeyShare,
    /// The key of the record in hand, kept for its allocation.
    key: Vec<Value>,
    states: StateMap<Vec<Value>, Record>,
}

impl Scanner {
    fn on_record(&mut self, record: Record) -> StageResult {
        self.step(record)
            .or_else(|rejected| reject(&mut self.errors, &self.context, &self.name, rejected))
    }

    fn step(&mut self, mut record: Record) -> Result<(), Rejected> {
        self.key.clear();
        for field in &mut self.by {
            match field.require(&record) {
                Ok(value) => self.key.push(value.clone()),
                Err(missing) => return Err(Rejected::new(missing, record)),
            }
        }
        let (script, keys) = (&mut self.script.script, self.states.len());
        let goes_on = match self.states.get_mut(&self.key) {
            Some(state) => script.step(&mut record, state),
            None if keys >= self.max_keys => {
                let why = format!("there are more than {} keys; raise `max_keys`", self.max_keys);
                return Err(Rejected::new(why, record));
            }
            None => {
                let mut state = self.initial.clone();
                let goes_on = script.step(&mut record, &mut state);
                goes_on.inspect(|_| drop(self.states.insert(self.key.clone(), state)))
            }
        };
        match goes_on {
            Ok(true) => self.out.emit(record),
            Ok(false) => {}
            Err(error) => return Err(self.script.reject(error, record)),
        }
        Ok(())
    }

    fn key_names(&self) -> Vec<&str> {
        self.by.iter().map(Field::name).collect()
    }

    /// Release 0.1.0 had the keys in the map that is now empty.
    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&(self.key_names(), HashMap::<(), ()>::default()))?;
        self.states.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let (by, listed): (Vec<Text>, HashMap<SavedKey, Record>) = saved.read()?;
        let names: Vec<&str> = by.iter().map(Text::as_ref).collect();
        if names != self.key_names() {
            return Err(SavedState::misfit(format_args!("it was kept by [{}]", names.join(", "))));
        }
        let Self { initial, key_share, states, .. } = self;
        // A field that `state` has gained since starts at its first value.
        let complete = |key: &Vec<Value>, mut state: Record| {
            for (name, first) in initial.iter() {
                if state.get(name).is_none() {
                    state.set(name, first.clone());
                }
            }
            let is_alike = state.names() == initial.names();
            let state = if is_alike { initial.names().record(state.into_parts().1) } else { state };
            key_share.has(&by, key).then_some(state)
        };
        states.restore_as(saved, |key, state| Ok(complete(key, state)))?;
        for (SavedKey(key), state) in listed {
            if complete(&key, state).and_then(|it| states.insert(key.clone(), it)).is_some() {
                let key = Value::from(key);
                let why = format!("it has two states for {key}, as equal numbers are now one key");
                return Err(SavedState::misfit(why));
            }
        }
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        self.states.clear();
        Ok(())
    }
}

/// Keeps `1` and `1.0` apart, as a store may have them, so that reading it loses neither.
#[derive(Deserialize, Eq)]
#[serde(transparent)]
struct SavedKey(Vec<Value>);

impl PartialEq for SavedKey {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.0.iter().zip(&other.0).all(|(a, b)| a.is_identical(b))
    }
}

impl Hash for SavedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

#[cfg(all(test, feature = "messaging"))]
mod tests {
    use super::*;
    use crate::messaging::Store;

    /// Runs one record through a saved scan with these further settings.
    async fn count(store: &Store, settings: &str) -> Result<String, crate::Error> {
        let script = "state.n += 1; r.state = state";
        let json = format!(r#"{{ "script": "{script}", {settings} }}"#);
        let scanner = serde_json::from_str::<Scan>(&json).unwrap().scanner("count".into()).unwrap();
        let p = Pipeline::new().checkpoints(store, "counting");
        let ports = p.add("count", scanner);
        p.iter([Record::from_iter([("k", 1)])]).to(ports.input);
        let records = ports.out.collect::<Vec<_>>();
        p.run().await?;
        Ok(records.get()?[0].to_string())
    }

    #[tokio::test]
    async fn a_saved_state_carries_on_and_gains_fields_but_not_under_other_keys() {
        let store = Store::memory();
        count(&store, r#""by": ["k"], "state": { "n": 0 }"#).await.unwrap();
        let second = count(&store, r#""by": ["k"], "state": { "n": 0, "more": 7 }"#).await;
        assert_eq!(second.unwrap(), r#"{"k":1,"state":{"n":2,"more":7}}"#);
        let error = count(&store, r#""state": { "n": 0 }"#).await.unwrap_err();
        assert!(error.to_string().contains("kept by [k]"), "{error}");
    }
}
