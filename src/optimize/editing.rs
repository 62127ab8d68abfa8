//! The edits that the rules make to a plan. Entries stay where they are, and `inputs` are rewired.

use serde::Serialize;

use super::{Change, Plan};
use crate::config::assembly::spec::producer;
use crate::config::{Error, StageProfile};
use crate::record::Value;

impl Plan {
    pub(super) fn set(&mut self, stage: &str, key: &str, to: impl Serialize) -> Result<(), Error> {
        self.file.set(&["stages", stage, key], to)
    }

    /// What a stage with one input lists for it.
    pub(super) fn inputs_of(&self, stage: &str) -> Vec<String> {
        let mut all = Vec::new();
        if let Some(mut inputs) = self.file.get(&["stages", stage, "inputs"]) {
            for_each_reference(&mut inputs, &mut |reference, _| all.push(reference));
        }
        all
    }

    /// Makes the readers of the stage `old` read `new`.
    pub(super) fn redirect(&mut self, old: &str, new: &str) -> Result<(), Error> {
        let Some(Value::Record(stages)) = self.file.get(&["stages"]) else { return Ok(()) };
        for (name, stage) in stages.iter() {
            let Some(before) = stage.as_record().and_then(|it| it.get("inputs")) else { continue };
            let mut inputs = before.clone();
            for_each_reference(&mut inputs, &mut |reference, value| {
                if producer(&reference) == old {
                    *value = new.into();
                }
            });
            if inputs != *before {
                self.set(name, "inputs", inputs)?;
            }
        }
        Ok(())
    }

    /// Takes out a stage that has one producer, which its readers then read.
    pub(super) fn remove(&mut self, stage: &str) -> Result<(), Error> {
        let producer = self.inputs_of(stage).concat();
        self.redirect(stage, &producer)?;
        if let Some(profile) = &mut self.profile {
            profile.stages.retain(|other| other.name != stage);
        }
        self.file.remove(&["layout", stage])?;
        self.file.remove(&["stages", stage])
    }

    pub(super) fn metrics(&self, stage: &str) -> Option<&StageProfile> {
        self.profile.as_ref()?.stage(stage)
    }

    pub(super) fn metrics_mut(&mut self, stage: &str) -> Option<&mut StageProfile> {
        self.profile.as_mut()?.stages.iter_mut().find(|metrics| metrics.name == stage)
    }

    /// The nanoseconds that all stages are expected to take.
    pub(super) fn work(&self) -> f64 {
        self.profile.iter().flat_map(|profile| &profile.stages).map(StageProfile::work).sum()
    }

    /// Words a saving of so many nanoseconds.
    pub(super) fn saving(&self, nanoseconds: f64) -> String {
        match nanoseconds / self.work() * 100.0 {
            share if share >= 1.0 => format!("about {:.0}% less work", share.min(99.0)),
            _ => "under 1% less work".to_owned(),
        }
    }

    /// Takes a share off a stage's cost, and words that if there is a profile.
    pub(super) fn cheapen(&mut self, stage: &str, share: f64) -> Option<String> {
        let gain = self.saving(self.metrics(stage)?.work() * share);
        self.metrics_mut(stage)?.ns_per_record *= 1.0 - share;
        Some(gain)
    }

    pub(super) fn note(&mut self, stages: &[&str], explanation: String, gain: String) {
        let stages = stages.iter().map(|&name| name.to_owned()).collect();
        self.changes.push(Change { stages, explanation, gain });
    }
}

fn for_each_reference(inputs: &mut Value, visit: &mut impl FnMut(String, &mut Value)) {
    let inner = match inputs {
        Value::List(list) => &mut list[..],
        Value::Record(ports) => ports.values_mut(),
        Value::Null => return,
        Value::Text(text) => return visit(text.to_string(), inputs),
        // A name such as `1`.
        _ => return visit(inputs.to_string(), inputs),
    };
    inner.iter_mut().for_each(|value| for_each_reference(value, visit));
}

pub(super) fn quoted<N: AsRef<str>>(names: impl IntoIterator<Item = N>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
