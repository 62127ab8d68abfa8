//! The record of a run's checkpoints: which are open, and how far each stage has got.
//!
//! A checkpoint is complete when every member has passed it or finished. Whatever could make one
//! complete too early, such as an edit or a stage that quits, *supersedes* those that are open:
//! they never commit, and a new one starts from the sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::series::{Series, Urgency};
use crate::engine::channel::InputQueue;
use crate::engine::graph::{StageId, StateChanges, States};
use crate::engine::stage::StageCell;

/// What a member must do next.
#[derive(Clone, Copy)]
pub(in crate::engine::runtime) enum CheckpointAction {
    Commit(u64),
    Rewind,
    Checkpoint(u64, Urgency),
}

#[derive(Default)]
pub(super) struct Member {
    pub cell: Arc<StageCell>,
    pub successors: Vec<StageId>,
    /// The members that can send again, and whose items may ever have reached it.
    pub sources: BTreeSet<StageId>,
    /// The members that have it among their `sources`.
    pub reached: BTreeSet<StageId>,
    /// The key of its saved state.
    pub key: Option<String>,
    /// For a receiver, its input.
    pub outlet: Option<Arc<InputQueue>>,
    /// It must be told when items that it sent are lost.
    pub rewinds: bool,
    /// What it sends may come of items that were committed long ago.
    pub sends_old_items: bool,
    /// Names the connected part of the graph that it is in.
    pub part: StageId,
    pub handled: u64,
    pub passed: u64,
    pub commit_due: Option<u64>,
    pub rewind_due: bool,
    pub retiring: bool,
    /// It holds no checkpoint up any more.
    pub finished: bool,
    /// What it sent has not all been processed and never will be, so nothing of it commits.
    pub cut_off: bool,
    /// Its stage's future has ended.
    pub gone: bool,
}

#[derive(Default)]
pub(in crate::engine::runtime) struct CheckpointProgress {
    pub(super) members: BTreeMap<StageId, Member>,
    /// The members that are retiring.
    pub(super) leaving: Vec<StageId>,
    pub(super) begun: u64,
    /// By part.
    pub(super) series: BTreeMap<StageId, Series>,
    pub(super) committed_states: States,
    /// For each key, its stage's part and the states saved since.
    pub(super) snapshots: BTreeMap<String, (StageId, Vec<Snapshot>)>,
}

/// The first checkpoint that a state belongs to, and the state, or `None` to delete it.
type Snapshot = (u64, Option<Vec<u8>>);

impl CheckpointProgress {
    /// The series of a member's part.
    pub(super) fn series_of(&mut self, id: StageId) -> Option<&mut Series> {
        self.series.get_mut(&self.members.get(&id)?.part)
    }

    pub(super) fn request_everywhere(&mut self) {
        self.series.values_mut().for_each(|series| series.request(Urgency::Routine));
    }

    /// Returns whether a checkpoint has begun in any part.
    pub(super) fn begin(&mut self) -> bool {
        let id = self.begun + 1;
        let begun = self.series.values_mut().fold(false, |any, series| series.begin(id) | any);
        self.begun += u64::from(begun);
        begun
    }

    pub(super) fn supersede(&mut self, id: StageId) {
        self.series_of(id).into_iter().for_each(Series::supersede);
    }

    /// The member has been handed every item before the checkpoint `reached`.
    pub(super) fn action(&mut self, id: StageId, reached: u64) -> Option<CheckpointAction> {
        let member = self.members.get_mut(&id)?;
        if let Some(commit) = member.commit_due.take() {
            return Some(CheckpointAction::Commit(commit));
        }
        if std::mem::take(&mut member.rewind_due) {
            return Some(CheckpointAction::Rewind);
        }
        // What a retiring stage sends comes before items that no checkpoint of its own could cover.
        if member.retiring || member.finished {
            return None;
        }
        let &(next, urgency) =
            self.series.get(&member.part)?.open.iter().find(|(open, _)| *open > member.handled)?;
        (next <= reached).then(|| {
            member.handled = next;
            CheckpointAction::Checkpoint(next, urgency)
        })
    }

    /// Takes a part's latest complete checkpoint. Gives the part, the id and the states that change.
    pub(super) fn take_complete(&mut self) -> Option<(StageId, u64, StateChanges)> {
        let is_fed = |queue: &Arc<InputQueue>| queue.awaits_checkpoints();
        let (part, id) = self.series.iter_mut().find_map(|(&part, series)| {
            series.open.front()?;
            let members = series.members.iter().map(|id| &self.members[id]);
            let owing = members.filter(|m| !m.finished && m.outlet.iter().all(is_fed));
            let passed = owing.map(|member| member.passed).min().unwrap_or(u64::MAX);
            Some((part, series.take_up_to(passed)?))
        })?;
        let mut changes = Vec::new();
        self.snapshots.retain(|key, (its_part, snapshots)| {
            if *its_part != part {
                return true;
            }
            let covered = snapshots.iter().take_while(|(first, _)| *first <= id).count();
            let state = snapshots.drain(..covered).next_back().map(|(_, state)| state);
            let is_new = |state: &Option<_>| state.as_ref() != self.committed_states.get(key);
            changes.extend(state.filter(is_new).map(|state| (key.clone(), state)));
            !snapshots.is_empty()
        });
        for (key, state) in &changes {
            match state {
                Some(state) => self.committed_states.insert(key.clone(), state.clone()),
                None => self.committed_states.remove(key),
            };
        }
        Some((part, id, changes))
    }

    /// Whether states wait to be stored that may cover items which a receiver has not read.
    pub(super) fn has_states_behind_a_receiver(&self) -> bool {
        let outlets = self.members.values().filter(|m| !m.cut_off).flat_map(|m| &m.outlet);
        let mut pipes = outlets.flat_map(|queue| queue.pipes());
        !self.snapshots.is_empty() && pipes.any(|pipe| pipe.credit().depth() > 0)
    }

    pub(super) fn snapshot(&mut self, id: StageId, first: u64, state: Option<Vec<u8>>) {
        let member = self.members.get(&id).filter(|member| !member.cut_off);
        let Some((key, part)) = member.and_then(|m| Some((m.key.clone()?, m.part))) else { return };
        let (its_part, snapshots) = self.snapshots.entry(key).or_default();
        *its_part = part;
        // Of those for checkpoints that will never commit, the last stands for all.
        let oldest_open = self.series.get(&part).and_then(|series| series.open.front());
        let oldest_open = oldest_open.map_or(self.begun + 1, |(open, _)| *open);
        if first <= oldest_open {
            snapshots.clear();
        }
        snapshots.push((first, state));
    }

    /// The stage has stopped with items unread. Nothing commits for it, or for the stages that
    /// send nowhere else.
    pub(super) fn quit(&mut self, id: StageId) {
        self.supersede(id);
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            self.cut_off(id);
            let is_cut_off = |id| self.members.get(id).is_some_and(|member| member.cut_off);
            let producers = self.members.iter().filter(|(_, m)| m.successors.contains(&id));
            let stranded =
                producers.filter(|(_, m)| !m.cut_off && m.successors.iter().all(is_cut_off));
            stack.extend(stranded.map(|(&id, _)| id));
        }
    }

    /// Items have been lost with a stage, so its sources must deliver again all that is uncommitted.
    /// So must the saving stages above it, which may have sent items that had already committed.
    pub(super) fn rewind(&mut self, lost_by: StageId) {
        self.supersede(lost_by);
        self.forget_snapshots(lost_by);
        let sources = self.members.get(&lost_by).map(|member| member.sources.clone());
        for id in sources.into_iter().flatten().filter(|&id| id != lost_by) {
            self.forget_snapshots(id);
            match self.members.get_mut(&id) {
                Some(source) if !source.finished && !source.retiring => source.rewind_due = true,
                _ => self.cut_off(id),
            }
        }
    }

    fn cut_off(&mut self, id: StageId) {
        self.forget_snapshots(id);
        self.members.entry(id).and_modify(|member| member.cut_off = true);
    }

    fn forget_snapshots(&mut self, id: StageId) {
        if let Some(key) = self.members.get(&id).and_then(|member| member.key.as_ref()) {
            self.snapshots.remove(key);
        }
    }
}
