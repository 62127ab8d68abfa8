//! The edit that makes a run follow a changed file.

use std::sync::Arc;
use std::time::Duration;

use super::hazards;
use super::profile::Probes;
use crate::config::assembly::assemble::Ends;
use crate::config::assembly::prepared::Prepared;
use crate::config::assembly::unit::Assembly;
use crate::config::registry::options::PipelineSettings;
use crate::config::{Error, PipelineFile, Problem, Registry, Resources, blocks};
use crate::engine::graph::Topology;
use crate::sync::Mutex;
use crate::{Edit, EditReport, RunHandle};

/// The file that a run last took, and what that has become.
#[derive(Clone)]
pub(super) struct State {
    pub file: PipelineFile,
    pub assembly: Assembly,
    pub resources: Resources,
}

pub(super) struct Editor {
    pub registry: Registry,
    pub settings: PipelineSettings,
    pub state: Mutex<State>,
    pub turn: tokio::sync::Mutex<()>,
    pub probes: Option<Arc<Probes>>,
}

/// A profile is of what each stage costs by itself.
pub(super) fn plan_blocks(topology: &Topology, settings: &PipelineSettings, is_profiled: bool) {
    if is_profiled { blocks::plan_nothing(topology) } else { blocks::plan(topology, settings) }
}

impl Editor {
    pub async fn apply(
        &self,
        run: &RunHandle,
        file: &PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let _turn = self.turn.lock().await;
        let old = self.state.lock().clone();
        let (edit, Prepared { spec, resources, .. }, assembly) = match self
            .describe(run, file, &old)
            .await
        {
            Ok(described) => described,
            // A file that is wrong in itself must not pass for one that only needs a restart.
            Err(refusal) => return Err(self.registry.check(file).await.err().unwrap_or(refusal)),
        };
        // Before the new stages start, so that their first records are seen.
        let follow = |assembly, topology: &Topology| {
            self.probes.iter().for_each(|probes| probes.attach(assembly, topology));
            plan_blocks(topology, &self.settings, self.probes.is_some());
        };
        follow(&assembly, &edit.draft.lock().topology);
        assembly.announce_plans();
        let report = edit.apply(deadline).await;
        let current = if report.is_ok() { &assembly } else { &old.assembly };
        follow(current, &run.topology());
        current.follow_plans(|_| true);
        let report = report.map_err(|error| spec.refusal(&error))?;
        spec.link_fields(&assembly.outline.links, |_| true);
        *self.state.lock() = State { file: file.clone(), assembly, resources };
        Ok(report)
    }

    /// Builds the new stages in an edit. It reaches outside only for a file that is sound.
    async fn describe(
        &self,
        run: &RunHandle,
        file: &PipelineFile,
        old: &State,
    ) -> Result<(Edit, Prepared, Assembly), Error> {
        let running = Some((&old.assembly, &old.resources));
        let mut prepared = Prepared::read(file, &self.registry, running)?;
        if prepared.spec.settings != self.settings {
            let problem =
                Problem::new("`settings` cannot change while the pipeline runs").restart();
            let section = file.root.get("settings").map(|node| &node.span);
            return Err(section.into_iter().fold(problem, Problem::at).into());
        }
        let (edit, mut ends) = (run.edit().await, Ends::new());
        let mut assembly = prepared.assemble(&edit, &old.assembly, &mut ends)?;
        if hazards::may_clash(&old.assembly, &assembly) {
            // An edit validates only its new stages.
            self.registry.check(file).await?;
        }
        if prepared.connects() {
            edit.validate().await.map_err(|error| prepared.spec.refusal(&error))?;
            assembly =
                prepared.connect_in(&edit, run.topology().binder, assembly, &mut ends).await?;
        }
        Error::unless_empty(hazards::find(&prepared.spec, &old.assembly, &assembly))?;
        Ok((edit, prepared, assembly))
    }
}
