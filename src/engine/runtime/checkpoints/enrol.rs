//! Bringing the coordinator in line with what a start or an edit has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::progress::Member;
use super::{CheckpointCoordinator, CheckpointProgress};
use crate::engine::graph::{Link, Node, NodeKind, Saving, StageId, Topology};
use crate::engine::runtime::control::{Control, Controls};
use crate::engine::state::Change;
use crate::sync::Ordering;

impl CheckpointCoordinator {
    /// The caller has held the coordinator since before any pipe moved.
    pub fn enrol(
        &self,
        progress: &mut CheckpointProgress,
        new: &Topology,
        made: &[Link],
        controls: &Controls,
    ) {
        let takes_part = |(_, node): &(&StageId, &Node)| node.checkpointing.takes_part;
        let (changed, removed) =
            (new.nodes.changed().filter(takes_part), new.nodes.removed().filter(takes_part));
        let touched: Vec<_> = changed.clone().chain(removed.clone()).map(|(&id, _)| id).collect();
        if touched.is_empty() {
            return;
        }
        touched.iter().for_each(|&id| progress.supersede(id));
        progress.forget_those_gone();
        removed.for_each(|(&id, _)| progress.retire(id));
        // A new stage may take over the items of any that is leaving.
        let leaving = progress.leaving.iter().flat_map(|id| &progress.members[id].sources);
        let inherited: BTreeSet<_> = leaving.copied().collect();
        let mut links: Vec<_> = made.iter().map(|(from, to)| (from.stage, to.stage)).collect();
        let mut admitted = Vec::new();
        for (&id, node) in changed {
            if !progress.members.contains_key(&id) {
                progress.admit(id, new, &controls[&id]);
                links.extend(node.successors().map(|next| (id, next)));
                admitted.push(id);
            }
            progress.members.entry(id).and_modify(|it| {
                it.successors = node.successors().collect();
                it.is_not_replayed = node.upstream.is_not_replayed;
            });
        }
        links.into_iter().for_each(|(from, to)| progress.link(from, to));
        for &id in &admitted {
            let own = progress.members[&id].rewinds.then_some(id);
            inherited.iter().chain(&own).for_each(|&source| progress.trace(source, id));
        }
        // The new members join a rollback that is under way.
        admitted.iter().for_each(|&id| progress.supersede(id));
        let is_dropped =
            |id: &StageId| new.nodes[id].outlet.as_ref().is_some_and(|it| it.strong_count() == 0);
        for id in admitted.into_iter().filter(is_dropped) {
            progress.quit(id);
            self.announce(progress);
        }
        self.announce_to(touched.iter().filter_map(|id| progress.members.get(id)));
    }

    /// Sees to the stored states of the removed stages. One that no new stage stores is deleted.
    pub fn pass_keys_on(
        &self,
        progress: &mut CheckpointProgress,
        inheritances: &BTreeMap<StageId, Vec<StageId>>,
        controls: &Controls,
    ) {
        let stored = |id: &StageId| controls[id].cell.stored();
        let live: Vec<_> =
            inheritances.keys().filter_map(stored).map(|it| it.key.clone()).collect();
        for (heir, givers) in inheritances {
            let Some(keeping) = stored(heir) else { continue };
            let keys = givers.iter().filter_map(stored).map(|it| it.key.clone());
            self.storage.set_obsolete(&keeping.family, keys.collect(), &live);
            givers
                .iter()
                .for_each(|&id| _ = progress.members.entry(id).and_modify(|it| it.has_heir = true));
        }
        // A stage that has finished cannot delete its own state.
        for id in progress.leaving.clone().into_iter().filter(|id| controls.contains_key(id)) {
            if progress.members[&id].finished && !progress.members[&id].has_heir {
                progress.snapshot(id, progress.begun + 1, Change::Delete);
            }
        }
    }
}

impl CheckpointProgress {
    /// It begins as a part of its own.
    fn admit(&mut self, id: StageId, topology: &Topology, control: &Control) {
        let node @ Node { checkpointing, .. } = &topology.nodes[&id];
        let is_receiver = node.kind == NodeKind::Receiver;
        let member = Member {
            cell: Arc::clone(&control.cell),
            is_not_replayed: node.upstream.is_not_replayed,
            is_source: node.is_source(),
            outlet: node.inputs.first().filter(|_| is_receiver).map(|it| it.queue.clone()),
            rewinds: checkpointing.acknowledges
                || checkpointing.rewinds
                || (checkpointing.saves
                    && (node.is_source() || checkpointing.saving == Saving::Always)),
            sends_old_items: checkpointing.sends_old_items,
            handled: self.begun,
            passed: self.begun,
            committed_at: Some(tokio::time::Instant::now()),
            finished: control.mail.is_closed(),
            ..Member::default()
        };
        self.members.insert(id, member);
        self.assign(id, id);
    }

    fn assign(&mut self, id: StageId, part: StageId) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.part = part;
        member.cell.part.store(part + 1, Ordering::Relaxed);
        self.series.entry(part).or_default().members.insert(id);
    }

    /// Takes note of a new pipe. It joins two parts, which never split, since a removed pipe drains.
    fn link(&mut self, from: StageId, to: StageId) {
        let (Some(producer), Some(consumer)) = (self.members.get(&from), self.members.get(&to))
        else {
            return;
        };
        let sources: Vec<_> = producer.sources.difference(&consumer.sources).copied().collect();
        let mut parts = [consumer.part, producer.part];
        parts.sort_by_key(|part| self.series[part].members.len());
        sources.into_iter().for_each(|source| self.trace(source, to));
        let [lost, kept] = parts;
        let Some(series) = (lost != kept).then(|| self.series.remove(&lost)).flatten() else {
            return;
        };
        series.members.into_iter().for_each(|id| self.assign(id, kept));
        let joined = self.series.entry(kept).or_default();
        series.wanted.max(series.put_off).inspect(|&urgency| joined.request(urgency));
        joined.is_rolling_back |= series.is_rolling_back;
        self.uncommitted.values_mut().filter(|it| it.part == lost).for_each(|it| it.part = kept);
    }

    /// Notes that the items of `source` may reach `first`, and so all that is below it.
    fn trace(&mut self, source: StageId, first: StageId) {
        let cell = Arc::clone(&self.members[&source].cell);
        let (mut due, mut reached) = (vec![first], Vec::new());
        while let Some(id) = due.pop() {
            if let Some(member) = self.members.get_mut(&id)
                && member.sources.insert(source)
            {
                member.cell.senders_above.lock().push(cell.name.clone());
                due.extend(&member.successors);
                reached.push(id);
            }
        }
        self.members.entry(source).and_modify(|source| source.reached.extend(reached));
    }

    fn retire(&mut self, id: StageId) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.retiring = true;
        self.leaving.push(id);
    }

    fn forget_those_gone(&mut self) {
        for id in std::mem::take(&mut self.leaving) {
            let Member { gone, outlet, part, .. } = &self.members[&id];
            let is_read = outlet.as_ref().is_some_and(|queue| !queue.awaits_checkpoints());
            // The last of a part keeps its series going until its states are stored.
            let is_needed = || {
                self.series[part].members.len() == 1
                    && self.uncommitted.values().any(|it| it.part == *part)
            };
            if (*gone || is_read) && !is_needed() { self.forget(id) } else { self.leaving.push(id) }
        }
    }

    fn forget(&mut self, id: StageId) {
        let Some(Member { cell, sources, reached, part, .. }) = self.members.remove(&id) else {
            return;
        };
        for source in sources {
            self.members.entry(source).and_modify(|source| _ = source.reached.remove(&id));
        }
        for below in reached {
            let Some(below) = self.members.get_mut(&below) else { continue };
            below.sources.remove(&id);
            let mut names = below.cell.senders_above.lock();
            names
                .iter()
                .rposition(|name| *name == cell.name)
                .inspect(|&at| drop(names.swap_remove(at)));
        }
        let members = &mut self.series.entry(part).or_default().members;
        members.remove(&id);
        if members.is_empty() {
            self.series.remove(&part);
        }
    }
}
