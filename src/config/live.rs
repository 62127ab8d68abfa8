//! A file's run, and the edit that makes it follow a changed file.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::assembly::{Assembly, Prepared};
use super::loaded::refusal;
use super::outline::ERRORS;
use super::profile::Probes;
use super::resources::Resources;
use super::spec::Spec;
use super::{Error, Outline, PipelineFile, Problem, Profile, Registry};
use crate::engine::graph::Topology;
use crate::sync::Mutex;
use crate::{EditReport, RunHandle, Running};

/// A file's pipeline that has started. It derefs to its [`Running`], and dropping it aborts the run.
#[must_use = "dropping this aborts the run"]
pub struct Live {
    pub(crate) running: Running,
    pub(crate) editor: Arc<Editor>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub file: PipelineFile,
    pub assembly: Assembly,
    pub resources: Resources,
}

pub(crate) struct Editor {
    pub registry: Registry,
    pub settings: super::options::PipelineSettings,
    pub state: Mutex<State>,
    pub turn: tokio::sync::Mutex<()>,
    pub probes: Option<Arc<Probes>>,
}

impl Editor {
    async fn apply(
        &self,
        run: &RunHandle,
        file: PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let _turn = self.turn.lock().await;
        let old = self.state.lock().clone();
        if Spec::of(&file, &self.registry)?.settings != self.settings {
            let problem =
                Problem::new("`settings` cannot change while the pipeline runs").restart();
            let section = file.root.get("settings").map(|node| &node.span);
            return Err(section.into_iter().fold(problem, Problem::at).into());
        }
        // Before any connection is made for it.
        self.registry.check(&file).await?;
        let running = Some((&old.assembly, &old.resources));
        let prepared = Prepared::new(&file, &self.registry, running, false).await?;
        let edit = run.edit().await;
        let (assembly, _) = prepared.assemble(&edit, &old.assembly)?;
        Error::unless_empty(super::hazards::find(&prepared.spec, &old.assembly, &assembly))?;
        // Before the new stages start, so that their first records are seen.
        let follow = |assembly, topology: &Topology| {
            self.probes.iter().for_each(|probes| probes.attach(assembly, topology));
        };
        follow(&assembly, &edit.draft.lock().topology);
        let report = edit.apply(deadline).await;
        follow(if report.is_ok() { &assembly } else { &old.assembly }, &run.topology());
        let report = report.map_err(|error| refusal(&error, &prepared.spec))?;
        super::known_fields::connect(&prepared.spec, &assembly.outline.links, |_| true);
        *self.state.lock() = State { file, assembly, resources: prepared.resources };
        Ok(report)
    }
}

impl Live {
    /// Makes the run follow a changed file, as one [edit](crate::Edit::apply) with that `deadline`.
    ///
    /// Stages whose settings are the same go on, with their state. The others drain and are replaced.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or the change is one that a run cannot take. Nothing has then
    /// changed, unless the run itself has failed.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the change goes on without it.
    pub async fn apply(
        &self,
        file: &PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let (editor, run, file) = (Arc::clone(&self.editor), self.running.handle(), file.clone());
        let applying = tokio::spawn(async move { editor.apply(&run, file, deadline).await });
        applying.await.map_err(Problem::new)?
    }

    #[cfg(feature = "shared")]
    pub(crate) fn resources(&self) -> Resources {
        self.editor.state.lock().resources.clone()
    }

    /// What its stages with `device: gpu` run on.
    pub fn device(&self) -> crate::kernel::Device {
        self.editor.state.lock().resources.gpu.0.clone()
    }

    /// The stages and links of the file that it last took.
    pub fn outline(&self) -> Outline {
        self.editor.state.lock().assembly.outline.clone()
    }

    /// What has been measured so far. Sizes and fields need [`Loaded::profiled`](super::Loaded::profiled).
    pub fn profile(&self) -> Profile {
        let summary = self.running.summary();
        Profile::measure(
            &self.editor.state.lock().assembly,
            &summary,
            self.editor.probes.as_deref(),
        )
    }

    /// What a [tap](crate::RunHandle::tap) or a [`Summary`](crate::Summary) calls the pipes of a
    /// stage's output. Only `errors` can have none, or several.
    pub fn pipes_of(&self, stage: &str, output: &str) -> Vec<String> {
        let state = self.editor.state.lock();
        let Some(unit) = state.assembly.units.get(stage) else { return Vec::new() };
        let named =
            unit.outputs.iter().filter(|(name, ..)| name == output).map(|(_, port, _)| port);
        named.chain(unit.errors.iter().filter(|_| output == ERRORS)).cloned().collect()
    }
}

impl Deref for Live {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.running).finish()
    }
}
