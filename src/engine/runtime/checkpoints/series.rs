//! The checkpoints of one connected part of a graph.
//!
//! Parts that share no pipe commit apart. Otherwise one that waits for room in a queue would keep
//! the part that reads this queue from acknowledging, and so from making that room.

use std::collections::{BTreeSet, VecDeque};

use crate::engine::graph::StageId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine::runtime) enum Urgency {
    Routine,
    Urgent,
}

#[derive(Default)]
pub(super) struct Series {
    pub members: BTreeSet<StageId>,
    pub open: VecDeque<(u64, Urgency)>,
    pub wanted: Option<Urgency>,
    /// That of a checkpoint that could not pass. It is tried again with the next request.
    pub put_off: Option<Urgency>,
    /// How many in a row have been put off.
    pub failures: u32,
    /// Its members go back to the last commit, at the next checkpoint.
    pub is_rolling_back: bool,
}

impl Series {
    pub fn request(&mut self, urgency: Urgency) {
        self.wanted = self.wanted.max(Some(urgency)).max(self.put_off.take());
    }

    /// Opens the checkpoint that is wanted as `id`, unless one as urgent is open. So at most two are.
    pub fn begin(&mut self, id: u64) -> bool {
        let most_urgent = self.open.iter().map(|(_, urgency)| *urgency).max();
        let wanted = self.wanted.take_if(|wanted| Some(*wanted) > most_urgent);
        self.open.extend(wanted.map(|urgency| (id, urgency)));
        wanted.is_some()
    }

    pub fn supersede(&mut self) {
        self.wanted = self.open.drain(..).map(|(_, urgency)| urgency).max().max(self.wanted);
    }

    /// Takes the open ones up to `passed`, and gives the last.
    pub fn take_up_to(&mut self, passed: u64) -> Option<u64> {
        let complete = self.open.iter().take_while(|(open, _)| *open <= passed).count();
        let (id, _) = self.open.drain(..complete).next_back()?;
        (self.failures, self.is_rolling_back) = (0, false);
        Some(id)
    }
}
