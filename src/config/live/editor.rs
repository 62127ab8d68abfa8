//! The edit that makes a run follow a changed file.

use std::sync::Arc;
use std::time::Duration;

use super::hazards;
use super::profile::Probes;
use crate::config::assembly::prepared::Prepared;
use crate::config::assembly::unit::Assembly;
use crate::config::registry::options::PipelineSettings;
use crate::config::{Error, PipelineFile, Problem, Registry, Resources};
use crate::engine::graph::Topology;
use crate::sync::Mutex;
use crate::{EditReport, RunHandle};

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

impl Editor {
    pub async fn apply(
        &self,
        run: &RunHandle,
        file: &PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let _turn = self.turn.lock().await;
        // An edit validates only its new stages, and so would miss a clash with one that stays.
        self.registry.check(file).await?;
        let old = self.state.lock().clone();
        let prepared = Prepared::read(file, &self.registry, Some((&old.assembly, &old.resources)))?;
        if prepared.spec.settings != self.settings {
            let problem =
                Problem::new("`settings` cannot change while the pipeline runs").restart();
            let section = file.root.get("settings").map(|node| &node.span);
            return Err(section.into_iter().fold(problem, Problem::at).into());
        }
        let prepared = prepared.connect().await?;
        let edit = run.edit().await;
        let (assembly, _) = prepared.assemble(&edit, &old.assembly)?;
        let Prepared { spec, resources, .. } = prepared;
        Error::unless_empty(hazards::find(&spec, &old.assembly, &assembly))?;
        // Before the new stages start, so that their first records are seen.
        let follow = |assembly, topology: &Topology| {
            self.probes.iter().for_each(|probes| probes.attach(assembly, topology));
        };
        follow(&assembly, &edit.draft.lock().topology);
        let report = edit.apply(deadline).await;
        follow(if report.is_ok() { &assembly } else { &old.assembly }, &run.topology());
        let report = report.map_err(|error| spec.refusal(&error))?;
        spec.link_fields(&assembly.outline.links, |_| true);
        *self.state.lock() = State { file: file.clone(), assembly, resources };
        Ok(report)
    }
}
