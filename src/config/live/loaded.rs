//! A file's pipeline that is ready to start.

use std::fmt;
use std::sync::Arc;

use super::editor::{self, Editor, State};
use super::profile::Probes;
use crate::config::assembly::assemble::Ends;
use crate::config::assembly::prepared::Prepared;
use crate::config::assembly::unit::Assembly;
use crate::config::registry::build::End;
use crate::config::{Error, Live, PipelineFile, Problem, Purpose, Registry};
use crate::engine::runtime::Validated;
use crate::extend::spawn;
use crate::record::Record;
use crate::sync::Mutex;
use crate::{Pipeline, Receiver, Sender};

/// A file's pipeline, ready to start.
#[must_use = "a pipeline does nothing until it is started"]
pub struct Loaded {
    pub(in crate::config) pipeline: Pipeline,
    pub(in crate::config) prepared: Prepared,
    pub(in crate::config) assembly: Assembly,
    validated: Validated,
    registry: Registry,
    file: PipelineFile,
    ends: Ends,
    probes: Option<Arc<Probes>>,
}

impl Loaded {
    /// Builds and validates a file, with stand-ins for all that is outside.
    pub(super) async fn check(registry: &Registry, file: &PipelineFile) -> Result<Self, Error> {
        let prepared = Prepared::read(file, registry, None)?;
        let (pipeline, mut ends) = (prepared.spec.settings.pipeline(), Ends::new());
        pipeline.draft.lock().settings.commits = !file.load_options.is_trial;
        let assembly = prepared.assemble(&pipeline, &Assembly::default(), &mut ends)?;
        let validated = pipeline.validate().await.map_err(|it| prepared.spec.refusal(&it))?;
        let (registry, file) = (registry.clone(), file.clone());
        Ok(Self { pipeline, prepared, assembly, validated, registry, file, ends, probes: None })
    }

    /// Puts the real things in place of the stand-ins.
    pub(super) async fn connect(mut self) -> Result<Self, Error> {
        if self.prepared.connects() {
            let (p, ends) = (&self.pipeline, &mut self.ends);
            self.assembly = self.prepared.connect_in(p, None, self.assembly, ends).await?;
        }
        Ok(self)
    }

    /// Has the run look at a few of each stage's records, so that [`Live::profile`] knows their
    /// size and their fields.
    pub fn profiled(self) -> Self {
        let probes = Probes::default();
        probes.attach(&self.assembly, &self.pipeline.draft.lock().topology);
        Self { probes: Some(Arc::new(probes)), ..self }
    }

    /// Takes the way into a stage that [offers](crate::config::Build::offer_sender) one.
    pub fn sender(&mut self, stage: &str) -> Result<Sender<Record>, Error> {
        match self.take_end(stage, Purpose::Sender)? {
            End::Sender(sender) => Ok(sender),
            End::Receiver(_) => unreachable!("it has been looked at"),
        }
    }

    /// Takes the way out of a stage that [offers](crate::config::Build::offer_receiver) one.
    pub fn receiver(&mut self, stage: &str) -> Result<Receiver<Record>, Error> {
        match self.take_end(stage, Purpose::Receiver)? {
            End::Receiver(receiver) => Ok(receiver),
            End::Sender(_) => unreachable!("it has been looked at"),
        }
    }

    fn take_end(&mut self, stage: &str, purpose: Purpose) -> Result<End, Problem> {
        let fits = |end: &End| matches!(end, End::Sender(_)) == (purpose == Purpose::Sender);
        let end = self.ends.get(stage).is_some_and(fits).then(|| self.ends.remove(stage)).flatten();
        let others = self.ends.iter().filter(|(_, end)| fits(end)).map(|(name, _)| name.as_str());
        end.ok_or_else(|| {
            let kind = self.registry.type_for(purpose).map(|it| format!(" of the type `{it}`"));
            let what = format!("untaken stage{} called", kind.unwrap_or_default());
            Problem::unknown(&what, stage, others)
        })
    }

    /// Starts it on the caller's runtime. Each way in or out must have been taken.
    pub async fn start(self) -> Result<Live, Error> {
        self.refuse_ends()?;
        let Self { pipeline, prepared, assembly, validated, registry, file, probes, .. } = self;
        let Prepared { spec, resources, .. } = prepared;
        editor::plan_blocks(&pipeline.draft.lock().topology, &spec.settings, probes.is_some());
        let running =
            pipeline.start_after(Some(validated)).await.map_err(|it| spec.refusal(&it))?;
        if let Some(probes) = &probes {
            spawn(Arc::clone(probes).renew(running.handle()));
        }
        let state = Mutex::new(State { file, assembly, resources });
        let (settings, turn) = (spec.settings, Default::default());
        Ok(Live { running, editor: Arc::new(Editor { registry, settings, state, turn, probes }) })
    }

    fn refuse_ends(&self) -> Result<(), Error> {
        let types = [Purpose::Sender, Purpose::Receiver].map(|it| self.registry.type_for(it));
        let types = match types {
            [Some(sender), Some(receiver)] => format!("`{sender}` and `{receiver}`"),
            _ => "such stages".to_owned(),
        };
        let problem = Problem::new("no program has taken its end").with_help(format_args!(
            "{types} are for a program that loads the file. For the standard streams, use `path: \"-\"`"
        ));
        let stages = self.prepared.spec.stages.iter().filter(|it| self.ends.contains_key(&it.name));
        Error::unless_empty(stages.map(|stage| stage.blame(problem.clone())).collect())
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loaded").field(&self.file).finish()
    }
}
