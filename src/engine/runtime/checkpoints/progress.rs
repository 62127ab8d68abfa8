//! The record of a run's checkpoints: which are open, and how far each stage has got.
//!
//! A checkpoint is complete when every member has passed it or finished. Whatever could make one
//! complete too early, such as an edit or a stage that quits, *supersedes* those that are open:
//! they never commit, and a new one starts from the sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::series::{Series, Urgency};
use crate::engine::channel::InputQueue;
use crate::engine::graph::StageId;
use crate::engine::stage::StageCell;
use crate::engine::state::{Change, Keeping, SavedState, Storage};
use crate::sync::Ordering::Relaxed;

/// What a member must do next.
#[derive(Clone, Copy)]
pub(in crate::engine::runtime) enum CheckpointAction {
    Commit(u64),
    Rewind,
    Checkpoint(Barrier),
}

#[derive(Clone, Copy)]
pub(in crate::engine::runtime) struct Barrier {
    pub id: u64,
    pub urgency: Urgency,
    /// The member must first go back to the last commit.
    pub rolls_back: bool,
}

/// What a member must know until the coordinator next changes.
#[derive(Clone, Copy, Default)]
pub(in crate::engine::runtime) struct Outlook {
    /// The checkpoints that are open, and that it has not passed.
    pub open: [Option<u64>; 2],
    /// What it does now will be undone.
    pub is_undone: bool,
}

#[derive(Default)]
pub(super) struct Member {
    pub cell: Arc<StageCell>,
    pub successors: Vec<StageId>,
    /// The members that can send again, and whose items may ever have reached it.
    pub sources: BTreeSet<StageId>,
    /// The members that have it among their `sources`.
    pub reached: BTreeSet<StageId>,
    /// It is a source that does not go on from the last commit, or is below one.
    pub is_not_replayed: bool,
    pub is_source: bool,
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
    /// When it last had a commit, or else joined.
    pub committed_at: Option<Instant>,
    pub rewind_due: bool,
    pub rolls_back: bool,
    /// A new stage saves under its key, or has taken over its share.
    pub has_heir: bool,
    /// It has finished, and that has been committed.
    pub is_settled: bool,
    pub retiring: bool,
    /// It holds no checkpoint up any more.
    pub finished: bool,
    /// It has stopped with items unread.
    pub has_quit: bool,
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
    /// By key.
    pub(super) uncommitted: BTreeMap<String, Uncommitted>,
}

/// What has been saved under one key since the last commit.
#[derive(Default)]
pub(super) struct Uncommitted {
    pub part: StageId,
    family: String,
    /// Each with the first checkpoint that it belongs to.
    changes: Vec<(u64, Change)>,
}

impl Member {
    pub fn keeping(&self) -> Option<&Keeping> {
        self.cell.keeping.get().filter(|keeping| keeping.is_checkpointed)
    }

    pub fn must_go_back(&self) -> bool {
        self.rolls_back && !self.retiring && (self.is_source || self.keeping().is_some())
    }
}

impl CheckpointProgress {
    /// How long the member that has gone longest without a commit has done so.
    pub fn age(&self) -> Option<Duration> {
        let members = self.members.values().filter(|it| !it.finished && !it.cut_off);
        members.filter_map(|it| it.committed_at).min().map(|since| since.elapsed())
    }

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
        let Some(series) = self.series_of(id) else { return };
        series.supersede();
        // Some may have gone back already, and sent items that the others would discard.
        if series.is_rolling_back {
            self.roll_back(id);
        }
    }

    pub(super) fn outlook(&self, id: StageId) -> Outlook {
        let Some(member) = self.members.get(&id) else { return Outlook::default() };
        let open = self.series.get(&member.part).into_iter().flat_map(|series| &series.open);
        let mut open = open.map(|(id, _)| *id).filter(|&id| id > member.passed && !member.retiring);
        let is_undone = member.rolls_back && member.keeping().is_some();
        Outlook { open: [open.next(), open.next()], is_undone }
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
            let rolls_back = std::mem::take(&mut member.rolls_back);
            CheckpointAction::Checkpoint(Barrier { id: next, urgency, rolls_back })
        })
    }

    /// Takes a part's latest complete checkpoint. Gives the part and the id.
    pub(super) fn take_complete(&mut self, storage: &Storage) -> Option<(StageId, u64)> {
        let is_fed = |queue: &Arc<InputQueue>| queue.awaits_checkpoints();
        let (part, id) = self.series.iter_mut().find_map(|(&part, series)| {
            series.open.front()?;
            let members = series.members.iter().map(|id| &self.members[id]);
            let owing = members.filter(|m| !m.finished && m.outlet.iter().all(is_fed));
            let passed = owing.map(|member| member.passed).min().unwrap_or(u64::MAX);
            Some((part, series.take_up_to(passed)?))
        })?;
        let mut families = Vec::new();
        self.uncommitted.retain(|key, Uncommitted { part: its_part, family, changes }| {
            let covered = changes.iter().take_while(|it| *its_part == part && it.0 <= id).count();
            changes.drain(..covered).for_each(|(_, change)| storage.apply(key, &change));
            families.extend((covered > 0).then(|| family.clone()));
            !changes.is_empty()
        });
        families.iter().for_each(|family| storage.drop_obsolete(family));
        for member in self.members.values_mut().filter(|member| member.part == part) {
            member.is_settled = member.finished && member.handled < id;
        }
        Some((part, id))
    }

    /// The latest state under a key, committed or not.
    pub(super) fn state_of(&self, key: &str, storage: &Storage) -> Option<SavedState> {
        let mut state = storage.get(key).unwrap_or_default();
        let changes = self.uncommitted.get(key).into_iter().flat_map(|it| &it.changes);
        changes.for_each(|(_, change)| state.apply(change));
        Some(state).filter(SavedState::exists)
    }

    /// Whether states wait to be stored that may cover items which a receiver has not read.
    pub(super) fn has_states_behind_a_receiver(&self) -> bool {
        let outlets = self.members.values().filter(|m| !m.cut_off).flat_map(|m| &m.outlet);
        let mut pipes = outlets.flat_map(|queue| queue.pipes());
        !self.uncommitted.is_empty() && pipes.any(|pipe| pipe.credit().depth() > 0)
    }

    pub(super) fn snapshot(&mut self, id: StageId, first: u64, change: Change) {
        let member = self.members.get(&id).filter(|it| !it.cut_off && !it.rolls_back);
        let Some((keeping, part)) = member.and_then(|it| Some((it.keeping()?, it.part))) else {
            return;
        };
        let uncommitted = self.uncommitted.entry(keeping.key.clone()).or_default();
        (uncommitted.part, uncommitted.family) = (part, keeping.family.clone());
        // Of the whole states for checkpoints that will never commit, the last stands for all.
        let oldest_open = self.series.get(&part).and_then(|series| series.open.front());
        let oldest_open = oldest_open.map_or(self.begun + 1, |(open, _)| *open);
        if first <= oldest_open {
            uncommitted.changes.retain(|(_, earlier)| !change.overrules(earlier));
        }
        uncommitted.changes.push((first, change));
    }

    /// The stage has stopped with items unread. Nothing commits for the stages that send nowhere
    /// else, nor for it if a later run would give it the same items again.
    pub(super) fn quit(&mut self, id: StageId) {
        self.supersede(id);
        self.members.entry(id).and_modify(|member| member.has_quit = true);
        let mut stack = vec![id];
        while let Some(below) = stack.pop() {
            let is_shut = |id| self.members.get(id).is_some_and(|it| it.cut_off || it.has_quit);
            let producers = self.members.iter().filter(|(_, m)| m.successors.contains(&below));
            let stranded =
                producers.filter(|(_, m)| !m.cut_off && m.successors.iter().all(is_shut));
            let stranded: Vec<_> = stranded.map(|(&id, _)| id).collect();
            stranded.iter().for_each(|&id| self.cut_off(id));
            stack.extend(stranded);
        }
        let goes_on = |it: &StageId| *it != id && self.members.get(it).is_some_and(|m| !m.cut_off);
        let state_stands = self.members.get(&id).is_some_and(|member| {
            let Member { cell, sources, .. } = member;
            let is_read = !cell.lost_its_reader.load(Relaxed) && !cell.outputs_are_closed();
            let is_past_them = cell.is_done_for_good.load(Relaxed) || sources.iter().any(goes_on);
            member.keeping().is_some() && is_read && is_past_them
        });
        if !state_stands {
            self.cut_off(id);
        }
    }

    /// Items have been lost with a stage. If its part saves state, and all the sources can go on
    /// from the last commit, then the whole part goes back to that. Returns false if it should, and
    /// a member has finished since.
    pub(super) fn go_back(&mut self, lost_by: StageId) -> bool {
        let Some(part) = self.members.get(&lost_by).map(|member| member.part) else { return true };
        let members = || self.series[&part].members.iter().map(|id| &self.members[id]);
        let mut savers = members().filter(|it| it.keeping().is_some() && !it.is_source).peekable();
        if savers.peek().is_none() || savers.any(|it| it.is_not_replayed) {
            self.rewind(lost_by);
            return true;
        }
        let cannot_follow = members().any(|it| {
            let has_a_past = it.is_source || it.keeping().is_some();
            has_a_past && it.finished && !it.is_settled && !it.retiring
        });
        self.roll_back(lost_by);
        !cannot_follow
    }

    fn roll_back(&mut self, member: StageId) {
        let Some(series) = self.series_of(member) else { return };
        series.supersede();
        series.request(Urgency::Urgent);
        series.is_rolling_back = true;
        for id in series.members.clone() {
            let Some(member) = self.members.get_mut(&id).filter(|it| !it.is_settled) else {
                continue;
            };
            match member.retiring || member.finished {
                true => member.cut_off = true,
                false => member.rolls_back = true,
            }
            self.forget_snapshots(id);
        }
    }

    /// The sources of the stage must deliver again all that is uncommitted. So must the saving
    /// stages above it, which may have sent items that had already committed.
    fn rewind(&mut self, lost_by: StageId) {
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
        if let Some(keeping) = self.members.get(&id).and_then(Member::keeping) {
            self.uncommitted.remove(&keeping.key);
        }
    }
}
