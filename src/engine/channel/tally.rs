//! A pipe's counts as the metrics show them.
//!
//! Some stock stages send *markers* of their own among the user's items. Those take credit like any
//! item, so the two ends of such a pipe keep a tally of the rest, and the metrics read that. The
//! pipe between a connector and its own batching stage is tallied too, by the items in its batches.

use super::credit::{Credit, Padded};
use crate::sync::Ordering;

/// Each count has one writer.
#[derive(Default)]
pub struct Tally {
    offered: Padded,
    taken: Padded,
}

impl Tally {
    /// For the producer, before it emits an item that is no marker.
    #[inline]
    pub fn offer(&self, items: u64) {
        self.offered.0.store(self.offered.0.load(Ordering::Relaxed) + items, Ordering::Release);
    }

    /// For the consumer, when it is handed an item that is no marker.
    #[inline]
    pub fn take(&self, items: u64) {
        self.taken.0.store(self.taken.0.load(Ordering::Relaxed) + items, Ordering::Release);
    }
}

impl Credit {
    /// Must come before the first item. Such a pipe never drops an item while it is open.
    pub fn expect_markers(&self) {
        self.tally.get_or_init(Box::default);
    }

    /// `None` unless the pipe carries markers.
    #[inline]
    pub fn tally(&self) -> Option<&Tally> {
        self.tally.get().map(|tally| &**tally)
    }

    /// Items sent, whether or not the pipe took them.
    pub fn items_offered(&self) -> u64 {
        let all = || self.sent() + self.refused();
        self.tally().map_or_else(all, |tally| tally.offered.0.load(Ordering::Acquire))
    }

    pub fn items_taken(&self) -> u64 {
        self.tally().map_or_else(|| self.taken(), |tally| tally.taken.0.load(Ordering::Acquire))
    }

    /// Items that wait in the pipe, or did when it closed.
    pub fn items_left(&self) -> u64 {
        if self.tally().is_none() {
            return self.depth() as u64;
        }
        let taken = self.items_taken();
        self.items_offered().saturating_sub(taken)
    }

    /// For when the producer's metrics stop following the pipe, which may still hold items. If it
    /// closes later, those are the consumer's loss.
    pub fn orphan(&self) {
        self.orphaned.fetch_or(!self.is_closed(), Ordering::Relaxed);
    }

    pub(super) fn is_orphaned(&self) -> bool {
        self.orphaned.load(Ordering::Relaxed)
    }

    /// Items that never entered the pipe. If it carries markers, they are among the items left.
    pub fn items_refused(&self) -> u64 {
        if self.tally().is_none() { self.refused() } else { 0 }
    }

    /// The producer's loss: items that were refused, or were in the pipe when it closed.
    pub fn items_lost(&self) -> u64 {
        let is_abandoned = self.is_closed() && !self.is_orphaned();
        self.items_refused() + if is_abandoned { self.items_left() } else { 0 }
    }
}
