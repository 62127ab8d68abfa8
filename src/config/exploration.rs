//! Running a file that is still being made. It is for `teejoin-studio`, and is not public API.
#![allow(missing_docs)]

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::spec::{Reference, Spec};
use super::{PipelineFile, Problem};
use crate::prelude::*;
use crate::record::{Record, Value};

/// Under one, a stage that nothing feeds is left out, and each output that nothing reads is drained,
/// so that it can be tapped. That holds for `errors` too.
#[derive(Clone)]
pub struct Exploration {
    /// Stages of the file to leave out.
    pub parked: BTreeSet<String>,
    /// Sinks that drop their records.
    pub muted: BTreeSet<String>,
    /// Some sink is real, so a failed record that nothing reads must not pass for success.
    pub writes: bool,
    /// Sources acknowledge, and states are stored. It is read when the run starts.
    pub commits: bool,
    /// Is put after each source.
    pub pace: Arc<dyn Fn(Flow<Record>) -> Flow<Record> + Send + Sync>,
}

impl PipelineFile {
    #[doc(hidden)]
    pub fn __explored(&self, exploration: Exploration, path: Option<std::path::PathBuf>) -> Self {
        Self { exploration: Some(exploration), path, ..self.clone() }
    }

    /// The variables that it names, with what the environment has for them.
    #[doc(hidden)]
    pub fn __environment(&self) -> Vec<(String, Option<String>)> {
        let text = &self.root.span.source.text;
        let names = text
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
        let names: BTreeSet<_> = names
            .filter(|name| !name.is_empty() && !self.scope.given.contains_key(*name))
            .collect();
        names.into_iter().map(|name| (name.to_owned(), std::env::var(name).ok())).collect()
    }

    /// From now on it sees, of the environment, only the variables that it names now.
    #[doc(hidden)]
    pub fn __sealed(&self) -> Self {
        let known =
            self.__environment().into_iter().filter_map(|(name, value)| Some((name, value?)));
        let mut file = known.fold(self.clone(), |file, (name, value)| file.with_var(name, value));
        file.scope.is_sealed = true;
        file
    }
}

impl Problem {
    /// The setting that it is in, and its line and column within that setting's text.
    #[doc(hidden)]
    pub fn __setting(&self) -> (Option<&str>, Option<(usize, usize)>) {
        (self.0.setting.as_deref(), self.0.within)
    }
}

fn outermost(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

impl Exploration {
    pub(crate) fn mutes(&self, stage: &super::spec::StageSpec) -> bool {
        stage.info.name() == "output"
            || (stage.info.outputs.is_empty() && self.muted.contains(&stage.name))
    }

    /// Takes out the stages that are left with no input, and the links from all that are left out.
    pub(crate) fn prune(&self, spec: &mut Spec) {
        let mut gone: HashSet<_> = self.parked.iter().cloned().collect();
        loop {
            let is_gone = |from: &Reference| gone.contains(outermost(&from.path));
            let references = spec.stages.iter_mut().flat_map(|stage| &mut stage.inputs);
            references.for_each(|(_, from)| from.retain(|from| !is_gone(from)));
            let unfed = spec.stages.iter().filter(|stage| {
                let fed = stage.inputs.iter().filter(|(_, from)| !from.is_empty()).count();
                stage.info.name() == "input" || fed < stage.info.inputs.len()
            });
            let unfed: Vec<_> = unfed.map(|stage| outermost(&stage.name).to_owned()).collect();
            if unfed.is_empty() {
                return;
            }
            gone.extend(unfed);
            spec.stages.retain(|stage| !gone.contains(outermost(&stage.name)));
        }
    }
}

/// Reads the `errors` of a stage whose failed records would end `teejoin run`.
#[derive(Stage, Default)]
struct Alarm {
    #[input(on_error)]
    errors: Input<Record>,
    #[context]
    cx: StageContext,
}

pub(crate) fn add_alarm(errors: Flow<Record>) {
    let ports = errors.pipeline().add_unnamed("alarm", Alarm::default());
    errors.to(ports.errors);
}

impl Alarm {
    /// The run goes on to show the other errors, unless a source would acknowledge this record.
    fn on_error(&mut self, error: Record) -> StageResult {
        let [stage, why] = ["stage", "error"].map(|name| error.get(name).and_then(Value::as_text));
        let (stage, why) = (stage.unwrap_or_default(), why.unwrap_or_default());
        if self.cx.passes_checkpoints() {
            let why = format!("nothing reads `{stage}.errors`, and a record has failed: {why}");
            return Err(StageError::fatal(why));
        }
        self.cx.fail_at_end_for(
            stage,
            format!("a record has failed, and nothing reads `errors`: {why}"),
        );
        Ok(())
    }
}
