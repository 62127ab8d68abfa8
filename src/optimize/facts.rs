//! What the optimiser is told of the stages of a file.

use crate::config::assembly::spec::{Spec, StageSpec};
use crate::config::registry::options::{OnError, Options, Overflow, Placement};
use crate::config::{Effects, Error, PipelineFile, Registry};

/// Settings in which a `${` is no variable, or that have no bearing on fields.
const HARMLESS: &[&str] = &["branches", "path", "pattern", "script", "when"];

pub(crate) struct Facts {
    pub name: String,
    pub type_name: String,
    pub digest: String,
    pub effects: Effects,
    /// It has an entry of its own in `stages`, with its type written out.
    pub is_editable: bool,
    pub skips: bool,
    pub has_capacity: bool,
    /// Other than `on_error` and `capacity`.
    pub has_other_options: bool,
}

impl Registry {
    /// In the order of the [`Outline`](crate::config::Outline).
    pub(crate) fn facts(&self, file: &PipelineFile) -> Result<Vec<Facts>, Error> {
        Spec::of(file, self)?.stages.iter().map(StageSpec::facts).collect()
    }
}

impl StageSpec {
    fn facts(&self) -> Result<Facts, Error> {
        let Options {
            on_error, placement, schedule, replicas, capacity, overflow, auxiliary, ..
        } = &self.options;
        let entries = self.node.entries()?.iter().filter(|entry| !HARMLESS.contains(&&*entry.key));
        let variable: Vec<_> =
            entries.filter(|entry| entry.value.to_value().to_string().contains("${")).collect();
        let is_editable =
            !self.name.contains('/') && variable.iter().all(|entry| &*entry.key != "type");
        let is_shared_by_key = replicas.as_ref().is_some_and(|replicas| !replicas.by.is_empty());
        let effects = if is_editable && variable.is_empty() && !is_shared_by_key {
            (self.info.read)(&self.settings(), &self.scope)?.effects()
        } else {
            Effects::opaque()
        };
        Ok(Facts {
            name: self.name.clone(),
            type_name: self.info.name().to_owned(),
            digest: self.stable_digest(),
            effects,
            is_editable: is_editable && self.info.is_stock,
            skips: *on_error == OnError::Skip,
            has_capacity: capacity.is_some(),
            has_other_options: *placement != Placement::Runtime
                || *overflow != Overflow::Block
                || schedule.is_some()
                || replicas.is_some()
                || *auxiliary,
        })
    }
}

impl PipelineFile {
    /// The fields that its text names, in order. CSV headers take their spelling.
    pub(crate) fn mentioned_names(&self) -> Vec<String> {
        crate::catalog::field_names(&self.root.span.source.text).map(str::to_owned).collect()
    }
}
