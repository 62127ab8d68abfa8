//! Whether a run that has drained is a success, and the publishing of what its sinks have prepared.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::run::{Run, State};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{Node, StageId};
use crate::engine::seam;
use crate::engine::stage::{Extent, RunResource, StageCell};
use crate::sync::Ordering;

impl State {
    /// The sources that a shutdown has stopped while they may have had more.
    fn stopped_early(&self) -> impl Iterator<Item = (&Node, &StageCell)> {
        let nodes = self.topology.nodes.iter().map(|(id, node)| (node, &*self.controls[id].cell));
        nodes.filter(|(node, cell)| {
            let has_served = node.auxiliary && self.primaries_ended;
            cell.was_stopped_early.load(Ordering::Relaxed) && !has_served
        })
    }

    /// The names of those among them that would have ended.
    pub(super) fn cut_short(&self) -> Vec<String> {
        let finite = self.stopped_early().filter(|(node, _)| node.extent == Extent::Finite);
        finite.map(|(node, _)| node.name.clone()).collect()
    }

    /// Whether all the sources above a stage that is finishing have an end, and have reached it.
    pub(super) fn has_had_all_its_input(&self, id: StageId) -> bool {
        let (mut above, mut due) = (BTreeSet::from([id]), vec![id]);
        while let Some(id) = due.pop() {
            let Some(node) = self.topology.nodes.get(&id) else { return false };
            let has_ended = node.extent == Extent::Finite
                && !self.controls[&id].cell.was_stopped_early.load(Ordering::Relaxed);
            if node.is_source() && !has_ended && !(node.auxiliary && self.primaries_ended) {
                return false;
            }
            due.extend(node.predecessors().filter(|&it| above.insert(it)));
        }
        true
    }

    /// A stage that still had a reader when the closing of standard output ended it.
    fn ended_by_hangup(&self) -> Option<&Node> {
        let (nodes, cell) = (&self.topology.nodes, |id: &StageId| &self.controls[id].cell);
        let hung_up = nodes.keys().filter(|id| cell(id).was_hung_up_on.load(Ordering::Relaxed));
        let mut ended: BTreeSet<_> = hung_up.copied().collect();
        while let Some((&id, _)) = nodes.iter().find(|(id, node)| {
            cell(id).lost_its_reader.load(Ordering::Relaxed)
                && !ended.contains(id)
                && node.successors().any(|next| ended.contains(&next))
        }) {
            ended.insert(id);
        }
        let wanted_more =
            |id| !ended.contains(&id) && !cell(&id).lost_its_reader.load(Ordering::Relaxed);
        ended.iter().map(|id| &nodes[id]).find(|node| node.successors().any(wanted_more))
    }

    /// Why results must not appear, of which some would replace older ones or none would.
    fn doubt(&self, replaces: bool) -> Option<Error> {
        if let Some((name, true)) = &self.lost_by_edit {
            let why = format!("an edit has aborted `{name}` before it had drained");
            return Some(Error::new(ErrorKind::Incomplete, why).at(name));
        }
        if let Some(Node { name, .. }) = self.ended_by_hangup() {
            let why = format!("standard output was closed before `{name}` had ended");
            return Some(Error::new(ErrorKind::Incomplete, why).at(name));
        }
        self.stopped_early().find_map(|(Node { name, extent, .. }, cell)| {
            let why = match extent {
                Extent::Finite => format!("the run was stopped before `{name}` had ended"),
                // A silent pipe has been read as far as it goes, but that is not worth an old file.
                Extent::Unknown if replaces || cell.left_input.load(Ordering::Relaxed) => format!(
                    "the run was stopped while the input of `{name}` was open, and `{name}` is \
                     not marked `endless`"
                ),
                Extent::Unknown | Extent::Endless => return None,
            };
            Some(Error::new(ErrorKind::Incomplete, why).at(name))
        })
    }
}

/// The last step of a run whose stages have all gone.
pub(super) async fn conclude(run: &Arc<Run>) {
    let resources = run.ending.scope.resources();
    if resources.is_empty() {
        return decide(run, &resources);
    }
    let concluded = Arc::clone(run);
    let deciding = seam::spawn_blocking(move || {
        decide(&concluded, &resources);
        concluded.ending.scope.release();
    });
    if let Err(error) = deciding.await {
        run.state.lock().error = Some(Error::of_store("publish the results", error.into()));
    }
}

/// Comes after the publishing, which a job that is resumed can do again.
pub(super) async fn end_job(run: &Run) {
    let has_succeeded = run.checkpoints.has_store() && {
        let state = run.state.lock();
        state.error.is_none() && state.cut_short().is_empty()
    };
    if has_succeeded && let Err(error) = run.checkpoints.end_job().await {
        run.state.lock().error = Some(error);
    }
}

fn decide(run: &Run, resources: &[Arc<dyn RunResource>]) {
    let prepared: Vec<_> = resources.iter().flat_map(|resource| resource.prepared()).collect();
    let mut state = run.state.lock();
    if state.error.is_some() {
        return;
    }
    let replaces = prepared.iter().any(|(_, replaces)| *replaces);
    let stopped = run.ending.scope.stopped_in_a_job.get().map(|name| {
        let why = format!("`{name}` has failed, and stopped before its input had ended");
        Error::new(ErrorKind::Incomplete, why).at(name)
    });
    let doubt = || stopped.or_else(|| state.doubt(replaces)).filter(|_| !prepared.is_empty());
    if let Some(error) = run.ending.scope.objection().or_else(doubt) {
        state.error = Some(error.with_unpublished(prepared.iter().map(|(name, _)| &**name)));
        return;
    }
    let pipes = state.stopped_early().filter(|(node, _)| node.extent == Extent::Unknown);
    for (node, _) in pipes.filter(|_| !prepared.is_empty()) {
        let name = state.topology.label(&node.name);
        tracing::warn!("the input of `{name}` was open, so the files hold what had come");
    }
    // From here on, an abort comes too late.
    state.is_decided = true;
    drop(state);
    if let Err(cause) = resources.iter().try_for_each(|resource| resource.publish()) {
        run.state.lock().error = Some(Error::of_store("publish the results", cause));
    }
}
