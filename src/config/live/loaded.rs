//! A file's pipeline that is ready to start.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::editor::{Editor, State};
use super::profile::Probes;
use crate::config::assembly::prepared::Prepared;
use crate::config::assembly::spec::Spec;
use crate::config::assembly::unit::Assembly;
use crate::config::registry::build::End;
use crate::config::{Error, Live, PipelineFile, Problem, Registry};
use crate::engine::runtime::Validated;
use crate::record::Record;
use crate::sync::Mutex;
use crate::{Pipeline, Receiver, Sender};

/// A file's pipeline, ready to start.
#[must_use = "a pipeline does nothing until it is started"]
pub struct Loaded {
    pipeline: Pipeline,
    validated: Option<Validated>,
    pub(super) registry: Registry,
    pub(super) state: State,
    spec: Spec,
    ends: BTreeMap<String, End>,
    probes: Option<Arc<Probes>>,
}

impl Loaded {
    pub(super) fn build(
        registry: Registry,
        file: PipelineFile,
        prepared: Prepared,
    ) -> Result<Self, Error> {
        let pipeline = prepared.spec.settings.pipeline();
        pipeline.draft.lock().settings.commits = !file.load_options.is_trial;
        let (assembly, ends) = prepared.assemble(&pipeline, &Assembly::default())?;
        let Prepared { spec, resources, .. } = prepared;
        let state = State { file, assembly, resources };
        Ok(Self { pipeline, validated: None, registry, state, spec, ends, probes: None })
    }

    /// Finds the faults of its graph now, so that the start need not.
    pub(super) async fn validate(self) -> Result<Self, Error> {
        let validated = self.pipeline.validate().await.map_err(|it| self.spec.refusal(&it))?;
        Ok(Self { validated: Some(validated), ..self })
    }

    /// Has the run look at a few of each stage's records, so that [`Live::profile`] knows their
    /// size and their fields.
    pub fn profiled(self) -> Self {
        let probes = Probes::default();
        probes.attach(&self.state.assembly, &self.pipeline.draft.lock().topology);
        Self { probes: Some(Arc::new(probes)), ..self }
    }

    /// Takes the way into a stage of the type `input`.
    pub fn sender(&mut self, stage: &str) -> Result<Sender<Record>, Error> {
        match self.take_end(stage, "input", |end| matches!(end, End::Sender(_)))? {
            End::Sender(sender) => Ok(sender),
            End::Receiver(_) => unreachable!("it has been looked at"),
        }
    }

    /// Takes the way out of a stage of the type `output`.
    pub fn receiver(&mut self, stage: &str) -> Result<Receiver<Record>, Error> {
        match self.take_end(stage, "output", |end| matches!(end, End::Receiver(_)))? {
            End::Receiver(receiver) => Ok(receiver),
            End::Sender(_) => unreachable!("it has been looked at"),
        }
    }

    fn take_end(
        &mut self,
        stage: &str,
        kind: &str,
        fits: fn(&End) -> bool,
    ) -> Result<End, Problem> {
        let end = self.ends.get(stage).is_some_and(fits).then(|| self.ends.remove(stage)).flatten();
        let others = self.ends.iter().filter(|(_, end)| fits(end)).map(|(name, _)| name.as_str());
        end.ok_or_else(|| {
            Problem::unknown(&format!("untaken stage of the type `{kind}` called"), stage, others)
        })
    }

    /// Starts it on the caller's runtime. Each `input` and `output` stage must have been taken.
    pub async fn start(self) -> Result<Live, Error> {
        let Self { pipeline, validated, registry, state, spec, ends, probes } = self;
        refuse_ends(&ends, &spec)?;
        let running =
            pipeline.start_after(validated).await.map_err(|error| spec.refusal(&error))?;
        if let Some(probes) = &probes {
            tokio::spawn(Arc::clone(probes).renew(running.handle()));
        }
        let (settings, state, turn) = (spec.settings, Mutex::new(state), Default::default());
        Ok(Live { running, editor: Arc::new(Editor { registry, settings, state, turn, probes }) })
    }
}

fn refuse_ends(ends: &BTreeMap<String, End>, spec: &Spec) -> Result<(), Error> {
    let why = "no program has taken its end";
    let help = "`input` and `output` are for a program that loads the file. For the standard streams, use `path: \"-\"`";
    let stages = spec.stages.iter().filter(|stage| ends.contains_key(&stage.name));
    Error::unless_empty(
        stages.map(|stage| stage.blame(Problem::new(why).with_help(help))).collect(),
    )
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loaded").field(&self.state.file).finish()
    }
}
