//! Bringing the coordinator in line with a graph that has been started or edited.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::progress::Member;
use super::series::Series;
use super::{CheckpointCoordinator, CheckpointProgress};
use crate::engine::graph::{NodeKind, StageId, Topology};
use crate::engine::runtime::control::Control;
use crate::sync::Ordering;

impl CheckpointCoordinator {
    /// The caller has held the coordinator since before any pipe moved.
    pub fn enrol(
        &self,
        progress: &mut CheckpointProgress,
        topology: &Topology,
        controls: &BTreeMap<StageId, Arc<Control>>,
        commits: bool,
    ) {
        let mut touched = topology.nodes.changed().chain(topology.nodes.removed());
        if !touched.any(|(_, node)| node.checkpointing.takes_part) {
            return;
        }
        progress.series.values_mut().for_each(Series::supersede);
        // A stage that has finished cannot delete its own state.
        let is_removed = |id: &StageId| {
            !topology.nodes.contains_key(id)
                && controls.get(id).is_some_and(|control| !control.cell.is_suspending())
        };
        let ended =
            progress.members.iter().filter(|(_, member)| member.finished && !member.retiring);
        for id in ended.map(|(&id, _)| id).filter(is_removed).collect::<Vec<_>>() {
            progress.snapshot(id, progress.begun + 1, None);
        }
        progress.members.retain(|id, member| {
            member.retiring = !topology.nodes.contains_key(id);
            let is_read =
                |queue: &Arc<crate::engine::channel::InputQueue>| !queue.awaits_checkpoints();
            !(member.retiring && (member.gone || member.outlet.as_ref().is_some_and(is_read)))
        });
        // A new stage may take over the items of any that is leaving.
        let leaving = progress.members.values().filter(|member| member.retiring);
        let inherited: BTreeSet<_> = leaving.flat_map(|m| m.sources.iter().copied()).collect();
        let mut dropped_receivers = Vec::new();
        for (&id, node) in
            topology.nodes.changed().filter(|(_, node)| node.checkpointing.takes_part)
        {
            let control = &controls[&id];
            let has_ended = control.mail.is_closed();
            let member = progress.members.entry(id).or_insert_with(|| {
                let saves = node.checkpointing.saves;
                let is_receiver = node.kind == NodeKind::Receiver;
                let is_dropped = node.outlet.as_ref().is_some_and(|o| o.strong_count() == 0);
                dropped_receivers.extend(is_dropped.then_some(id));
                Member {
                    cell: Arc::clone(&control.cell),
                    key: saves.then(|| topology.state_key(node)),
                    outlet: node.inputs.first().filter(|_| is_receiver).map(|i| i.queue.clone()),
                    rewinds: saves || node.checkpointing.acknowledges || node.checkpointing.rewinds,
                    sends_old_items: node.checkpointing.sends_old_items,
                    sources: inherited.clone(),
                    part: id,
                    handled: progress.begun,
                    passed: progress.begun,
                    finished: has_ended,
                    cut_off: !commits,
                    ..Member::default()
                }
            });
            member.successors = node.successors().collect();
        }
        progress.join_parts();
        let mut order: Vec<_> =
            progress.members.keys().copied().filter(|id| topology.nodes.contains_key(id)).collect();
        order.sort_by_cached_key(|id| topology.nodes[id].rank);
        progress.trace_sources(&order);
        for member in progress.members.values() {
            member.cell.part.store(member.part + 1, Ordering::Relaxed);
            let sources = member.sources.iter().filter_map(|source| progress.members.get(source));
            *member.cell.senders_above.lock() = sources.map(|it| it.cell.name.clone()).collect();
        }
        dropped_receivers.into_iter().for_each(|id| progress.quit(id));
        self.announce(progress);
    }
}

impl CheckpointProgress {
    /// `order` has producers before their consumers.
    fn trace_sources(&mut self, order: &[StageId]) {
        let known: BTreeSet<_> = self.members.keys().copied().collect();
        for id in order {
            let Some(member) = self.members.get_mut(id) else { continue };
            member.sources.retain(|source| known.contains(source));
            member.sources.extend(member.rewinds.then_some(*id));
            let (sources, successors) = (member.sources.clone(), member.successors.clone());
            for successor in successors {
                self.members.entry(successor).and_modify(|member| member.sources.extend(&sources));
            }
        }
    }
}
