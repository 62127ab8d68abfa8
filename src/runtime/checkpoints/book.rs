//! The record of a run's checkpoints: which are open, and how far each stage has got.
//!
//! A checkpoint is complete when every member has passed it or finished. Whatever could make one
//! complete too early, such as an edit or a stage that quits, *supersedes* those that are open:
//! they never commit, and a new one starts from the sources.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::channel::{Bell, Socket};
use crate::graph::{StageId, States};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum Urgency {
    Routine,
    Urgent,
}

/// What a member must do next.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Duty {
    Commit(u64),
    Rewind,
    Checkpoint(u64, Urgency),
}

#[derive(Default)]
pub(super) struct Member {
    pub bell: Arc<Bell>,
    pub successors: Vec<StageId>,
    /// The sources with a position whose items may ever have reached it.
    pub sources: BTreeSet<StageId>,
    /// The key of its saved state.
    pub key: Option<String>,
    /// For a receiver, its input.
    pub outlet: Option<Arc<Socket>>,
    /// It is a source with a position to go back to.
    pub has_position: bool,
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
pub(in crate::runtime) struct Book {
    pub(super) members: BTreeMap<StageId, Member>,
    pub(super) begun: u64,
    open: VecDeque<(u64, Urgency)>,
    wanted: Option<Urgency>,
    pub(super) committed_states: States,
    /// For each key, the states saved since.
    pub(super) snapshots: BTreeMap<String, Vec<Snapshot>>,
}

/// The first checkpoint that a state belongs to, and the state, or `None` to delete it.
type Snapshot = (u64, Option<Vec<u8>>);

pub(super) type Changes = Vec<(String, Option<Vec<u8>>)>;

impl Book {
    pub fn request(&mut self, urgency: Urgency) {
        self.wanted = self.wanted.max(Some(urgency));
    }

    /// Begins the checkpoint that is wanted, unless one as urgent is open. So at most two are.
    pub(super) fn begin(&mut self) -> bool {
        let most_urgent = self.open.iter().map(|(_, urgency)| *urgency).max();
        let Some(urgency) = self.wanted.take_if(|wanted| Some(*wanted) > most_urgent) else {
            return false;
        };
        self.begun += 1;
        self.open.push_back((self.begun, urgency));
        true
    }

    pub(super) fn supersede(&mut self) {
        self.wanted = self.open.drain(..).map(|(_, urgency)| urgency).max().max(self.wanted);
    }

    /// The member has been handed every item before the checkpoint `reached`.
    pub(super) fn duty(&mut self, id: StageId, reached: u64) -> Option<Duty> {
        let member = self.members.get_mut(&id)?;
        if let Some(commit) = member.commit_due.take() {
            return Some(Duty::Commit(commit));
        }
        if std::mem::take(&mut member.rewind_due) {
            return Some(Duty::Rewind);
        }
        // What a retiring stage sends comes before items that no checkpoint of its own could cover.
        if member.retiring || member.finished {
            return None;
        }
        let &(next, urgency) = self.open.iter().find(|(open, _)| *open > member.handled)?;
        (next <= reached).then(|| {
            member.handled = next;
            Duty::Checkpoint(next, urgency)
        })
    }

    /// Takes the latest checkpoint that is complete, and the states that it changes.
    pub(super) fn take_complete(&mut self) -> Option<(u64, Changes)> {
        let is_fed = |socket: &Arc<Socket>| socket.awaits_checkpoints();
        let owing = self.members.values().filter(|m| !m.finished && m.outlet.iter().all(is_fed));
        let passed = owing.map(|member| member.passed).min().unwrap_or(u64::MAX);
        let complete = self.open.iter().take_while(|(open, _)| *open <= passed).count();
        let (id, _) = self.open.drain(..complete).next_back()?;
        let mut changes = Vec::new();
        self.snapshots.retain(|key, snapshots| {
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
        Some((id, changes))
    }

    /// Whether states wait to be stored that may cover items which a receiver has not read.
    pub(super) fn has_states_behind_a_receiver(&self) -> bool {
        let outlets = self.members.values().filter(|m| !m.cut_off).flat_map(|m| &m.outlet);
        let mut pipes = outlets.flat_map(|socket| socket.pipes());
        !self.snapshots.is_empty() && pipes.any(|pipe| pipe.credit().depth() > 0)
    }

    pub(super) fn snapshot(&mut self, id: StageId, first: u64, state: Option<Vec<u8>>) {
        let member = self.members.get(&id).filter(|member| !member.cut_off);
        let Some(key) = member.and_then(|member| member.key.clone()) else { return };
        let snapshots = self.snapshots.entry(key).or_default();
        // Of those for checkpoints that will never commit, the last stands for all.
        let oldest_open = self.open.front().map_or(self.begun + 1, |(open, _)| *open);
        if first <= oldest_open {
            snapshots.clear();
        }
        snapshots.push((first, state));
    }

    /// The stage has stopped with items unread. Nothing commits for it, or for the stages that
    /// send nowhere else.
    pub(super) fn quit(&mut self, id: StageId) {
        self.supersede();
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
    pub(super) fn rewind(&mut self, lost_by: StageId) {
        self.supersede();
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
