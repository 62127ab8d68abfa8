//! From a file to a pipeline that is ready to start.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::assembly::{Assembly, Prepared};
use super::build::End;
use super::live::{Editor, State};
use super::profile::Probes;
use super::spec::Spec;
use super::{Error, Live, Outline, PipelineFile, Problem, Registry};
use crate::record::Record;
use crate::stages::files::place::identity;
use crate::sync::Mutex;
use crate::{Fault, Pipeline, Receiver, Sender};

impl Registry {
    /// Finds all that is wrong with a file, short of running it. It opens no input, output or
    /// connection.
    pub async fn check(&self, file: &PipelineFile) -> Result<Outline, Error> {
        let Loaded { pipeline, state, spec, .. } = self.assemble(file, true).await?;
        Error::unless_empty(
            pipeline.dry_run().await.iter().map(|fault| locate(fault, &spec)).collect(),
        )?;
        Ok(state.assembly.outline)
    }

    /// Checks a file, makes its connections, and builds its pipeline.
    pub async fn load(&self, file: &PipelineFile) -> Result<Loaded, Error> {
        self.check(file).await?;
        self.assemble(file, false).await
    }

    /// Refuses a `path` for some other output if that is the file itself, or one that a stage of it
    /// reads or writes.
    #[doc(hidden)]
    pub async fn __check_output(&self, file: &PipelineFile, path: &Path) -> Result<(), Error> {
        let prepared = Prepared::new(file, self, None, true).await?;
        let units = prepared.assemble(&Pipeline::new(), &Assembly::default())?.0.units;
        let mut used = prepared.files_read(&units);
        for (name, unit) in &units {
            let written = unit.writes.iter().filter_map(|path| identity(path));
            used.extend(written.map(|file| (file, format!("`{name}` writes"))));
        }
        identity(path).and_then(|file| used.remove(&file)).map_or(Ok(()), |by| {
            Err(Error::new(format_args!("cannot write over `{}`, which {by}", path.display())))
        })
    }

    async fn assemble(&self, file: &PipelineFile, is_check: bool) -> Result<Loaded, Error> {
        let prepared = Prepared::new(file, self, None, is_check).await?;
        let p = prepared.spec.settings.pipeline();
        p.draft.lock().settings.commits = file.exploration.as_ref().is_none_or(|it| it.commits);
        let (assembly, ends) = prepared.assemble(&p, &Assembly::default())?;
        let Prepared { spec, resources, .. } = prepared;
        let state = State { file: file.clone(), assembly, resources };
        Ok(Loaded { pipeline: p, registry: self.clone(), state, spec, ends, probes: None })
    }
}

/// Puts a fault of the graph at the stage of the file that it comes from.
fn locate(fault: &Fault, spec: &Spec) -> Problem {
    let is_its = |name: &str| {
        fault
            .stage()
            .and_then(|node| node.strip_prefix(name))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    match spec.stages.iter().find(|stage| is_its(&stage.name)) {
        Some(stage) => stage.blame(Problem::new(fault.message())),
        None => Problem::new(fault),
    }
}

pub(crate) fn refusal(error: &crate::Error, spec: &Spec) -> Error {
    let faults = error.faults().iter().map(|fault| locate(fault, spec)).collect();
    let (problem, has_ended) = (Problem::new(error), error.kind() == crate::ErrorKind::Unavailable);
    let other = if has_ended { problem.restart() } else { problem };
    Error::unless_empty(faults).err().unwrap_or_else(|| other.into())
}

/// A file's pipeline, ready to start.
#[must_use = "a pipeline does nothing until it is started"]
pub struct Loaded {
    pipeline: Pipeline,
    registry: Registry,
    state: State,
    spec: Spec,
    ends: BTreeMap<String, End>,
    probes: Option<Arc<Probes>>,
}

impl Loaded {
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
        let Self { pipeline, registry, state, spec, ends, probes } = self;
        refuse_ends(&ends, &spec)?;
        let running = pipeline.start().await.map_err(|error| refusal(&error, &spec))?;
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
