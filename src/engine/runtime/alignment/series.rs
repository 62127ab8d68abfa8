//! How far the signals of one origin have come.

use std::collections::VecDeque;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Series<S> {
    /// All up to this number have been released, or will never come.
    pub passed: u64,
    /// The same, for the stages that this one has replaced.
    pub passed_before: u64,
    /// Later ones that some lane has brought, by number.
    pub pending: VecDeque<Pending<S>>,
    by_lane: Vec<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pending<S> {
    pub number: u64,
    /// Orders the signals of different origins.
    pub arrival: u64,
    pub signal: S,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Progress {
    /// No signal up to this number is still to come on the lane.
    pub shown: u64,
    /// The last that it has brought itself, and not as a notice.
    pub brought: u64,
}

impl<S> Default for Series<S> {
    fn default() -> Self {
        Self { passed: 0, passed_before: 0, pending: VecDeque::new(), by_lane: Vec::new() }
    }
}

impl<S> Series<S> {
    pub fn on(&self, lane: usize) -> Progress {
        self.by_lane.get(lane).copied().unwrap_or_default()
    }

    pub fn advance(&mut self, lane: usize, to: Progress) {
        self.by_lane.resize(self.by_lane.len().max(lane + 1), Progress::default());
        let Progress { shown, brought } = &mut self.by_lane[lane];
        (*shown, *brought) = (to.shown.max(*shown), to.brought.max(*brought));
    }

    /// For a lane that is put to a new use.
    pub fn reset(&mut self, lane: usize) {
        self.by_lane.get_mut(lane).into_iter().for_each(|it| *it = Progress::default());
    }

    /// Passes over a copy.
    pub fn add(&mut self, signal: Pending<S>) {
        if signal.number > self.passed
            && let Err(at) = self.pending.binary_search_by_key(&signal.number, |it| it.number)
        {
            self.pending.insert(at, signal);
        }
    }

    /// Whether no lane is ahead of what has been released.
    pub fn is_level(&self) -> bool {
        self.pending.is_empty() && self.by_lane.iter().all(|lane| lane.shown <= self.passed)
    }
}
