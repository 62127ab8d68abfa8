//! The options of a pipe beyond its capacity. A pipe without any takes none of these paths.

use std::collections::VecDeque;
use std::sync::Arc;

use super::packet::Packet;
use super::pipe::Pipe;
use crate::sync::Ordering;

/// What a pipe does with an item when it is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The producer waits.
    #[default]
    Block,
    /// The new item is dropped and counted.
    DropNewest,
    /// The oldest item in the pipe is dropped and counted. Signals are never dropped.
    DropOldest,
    /// The run fails.
    Fail,
}

pub type SizeOf<T> = Arc<dyn Fn(&T) -> usize + Send + Sync>;

pub(super) struct Scales<T> {
    size_of: Option<SizeOf<T>>,
    /// Of the items in the pipe, oldest first.
    sizes: VecDeque<usize>,
    /// How many items have been weighed, and their sum.
    weighed: (u128, u128),
}

impl<T> Scales<T> {
    pub fn mean(&self) -> Option<u64> {
        let (items, bytes) = self.weighed;
        bytes.checked_div(items).map(|mean| mean as u64)
    }
}

impl<T> Default for Scales<T> {
    fn default() -> Self {
        Self { size_of: None, sizes: VecDeque::new(), weighed: (0, 0) }
    }
}

impl<T> Pipe<T> {
    /// Must be set before the reader's first use.
    pub fn set_overflow(&self, overflow: Overflow) {
        self.credit.set_overflow(overflow);
        let mut shelf = self.shelf.lock();
        if overflow == Overflow::DropOldest {
            let mut queued = Vec::new();
            self.queue.drain_into(&mut queued);
            shelf.extend(queued);
        } else {
            shelf.drain(..).for_each(|packet| self.queue.push(packet));
        }
    }

    pub fn set_byte_budget(&self, bytes: usize, size_of: SizeOf<T>) {
        let mut scales = self.scales.lock();
        scales.size_of = Some(size_of);
        scales.sizes.resize(self.credit.depth(), 0);
        self.credit.set_byte_budget(bytes);
    }

    pub(super) fn adopt_options(&self, model: &Self) {
        model.credit.tally().inspect(|_| self.credit.expect_markers());
        if self.credit.overflow() == Overflow::Block {
            self.set_overflow(model.credit.overflow());
        }
        let size_of = model.scales.lock().size_of.clone();
        if let Some(size_of) = size_of.filter(|_| self.credit.byte_budget() == 0) {
            self.set_byte_budget(model.credit.byte_budget(), size_of);
        }
    }

    /// Sends one item under the pipe's options. Returns false if it was discarded.
    pub(super) fn write_with_options(&self, item: T) -> bool {
        let credit = &self.credit;
        let overflow = credit.overflow();
        while overflow == Overflow::DropOldest && credit.is_full() && self.evict() {}
        if overflow == Overflow::Fail && credit.is_full() && !credit.is_closed() {
            credit.overflowed.store(true, Ordering::Relaxed);
            credit.hangup.wake();
        }
        if credit.has_overflowed() || (overflow == Overflow::DropNewest && credit.is_full()) {
            credit.refuse(1);
            return false;
        }
        if !credit.admit(1) {
            return false;
        }
        let mut scales = self.scales.lock();
        if let Some(size) = scales.size_of.as_ref().map(|size_of| size_of(&item)) {
            scales.sizes.push_back(size);
            scales.weighed = (scales.weighed.0 + 1, scales.weighed.1 + size as u128);
            credit.bytes.fetch_add(size, Ordering::Relaxed);
        }
        drop(scales);
        self.push(Packet::Item(item));
        true
    }

    /// Drops the oldest item that the reader has not fetched, as if it had been refused.
    fn evict(&self) -> bool {
        let mut shelf = self.shelf.lock();
        let oldest = shelf.iter().position(|packet| matches!(packet, Packet::Item(_)));
        let Some(_evicted) = oldest.and_then(|oldest| shelf.remove(oldest)) else { return false };
        drop(shelf);
        self.credit.sent.0.store(self.credit.sent() - 1, Ordering::Release);
        self.credit.refuse(1);
        self.release_bytes(1);
        true
    }

    pub(super) fn release_bytes(&self, items: usize) {
        let sizes = &mut self.scales.lock().sizes;
        let bytes = sizes.drain(..items.min(sizes.len())).fold(0, usize::wrapping_add);
        self.credit.bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}
