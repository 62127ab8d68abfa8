//! What an acknowledging source has sent and not yet acknowledged.

use std::collections::VecDeque;

use crate::{Checkpoint, StageContext};

/// `A` is what acknowledges one item. The source reads only while the ledger is not full.
pub(crate) struct Ledger<A> {
    receipts: VecDeque<A>,
    /// Each checkpoint's id, and how many receipts had ever come before it.
    marks: VecDeque<(u64, u64)>,
    committed: u64,
    limit: usize,
}

impl<A> Ledger<A> {
    pub fn new(limit: usize) -> Self {
        Self { receipts: VecDeque::new(), marks: VecDeque::new(), committed: 0, limit }
    }

    pub fn len(&self) -> usize {
        self.receipts.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.limit
    }

    #[cfg(feature = "kafka")]
    pub fn iter(&self) -> impl Iterator<Item = &A> {
        self.receipts.iter()
    }

    pub fn oldest(&self) -> Option<&A> {
        self.receipts.front()
    }

    /// The first checkpoint so far whose commit would give any receipt.
    pub fn first_commit(&self) -> Option<u64> {
        self.marks.iter().find(|(_, upto)| *upto > self.committed).map(|(id, _)| *id)
    }

    /// Notes an item that has been emitted. At half the limit it asks for a checkpoint, so that
    /// room is made in time, and at the limit for an urgent one.
    pub fn push(&mut self, receipt: A, cx: &mut StageContext) {
        self.receipts.push_back(receipt);
        self.make_room(cx);
    }

    /// For `on_checkpoint`.
    pub fn mark(&mut self, checkpoint: &Checkpoint) {
        self.marks.push_back((checkpoint.id(), self.committed + self.len() as u64));
    }

    /// For `on_commit`: gives the receipts to acknowledge, oldest first.
    pub fn commit(&mut self, id: u64, cx: &mut StageContext) -> Vec<A> {
        let covered = self.marks.iter().take_while(|(mark, _)| *mark <= id).count();
        let upto = self.marks.drain(..covered).next_back().map_or(self.committed, |(_, upto)| upto);
        let count = upto - std::mem::replace(&mut self.committed, upto);
        let receipts = self.receipts.drain(..count as usize).collect();
        self.make_room(cx);
        receipts
    }

    /// For `on_rewind` and `on_close`: gives the receipts of all that must be delivered again.
    pub fn rewind(&mut self) -> Vec<A> {
        self.marks.clear();
        self.receipts.drain(..).collect()
    }

    fn make_room(&self, cx: &mut StageContext) {
        if self.is_full() {
            cx.request_urgent_checkpoint();
        } else if self.len() * 2 >= self.limit {
            cx.request_checkpoint();
        }
    }
}
