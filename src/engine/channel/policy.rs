//! What a full pipe may do besides making its producer wait. Others take none of these paths.

use super::Overflow;
use super::packet::Packet;
use super::pipe::Pipe;
use crate::sync::Ordering;

impl<T> Pipe<T> {
    /// Must be set before the reader's first use.
    #[inline(never)]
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

    pub(super) fn adopt_options(&self, model: &Self) {
        model.credit.tally().inspect(|_| self.credit.expect_markers());
        if self.credit.overflow() == Overflow::Block {
            self.set_overflow(model.credit.overflow());
        }
        if let Some(budget) = model.byte_budget().filter(|_| self.credit.byte_budget() == 0) {
            self.set_byte_budget(budget);
        }
    }

    /// Sends one item under the pipe's policy. Returns false if it was discarded.
    #[inline(never)]
    pub(super) fn write_or_overflow(&self, item: T) -> bool {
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
            self.refuse(Packet::Item(item));
            return false;
        }
        if credit.byte_budget() != 0 {
            self.charge((0, 0), std::slice::from_ref(&item));
        }
        self.push(Packet::Item(item));
        true
    }

    /// Drops the oldest item that the reader has not fetched, as if it had been refused.
    #[inline(never)]
    fn evict(&self) -> bool {
        let mut shelf = self.shelf.lock();
        let oldest = shelf.iter().position(|packet| matches!(packet, Packet::Item(_)));
        let Some(_evicted) = oldest.and_then(|oldest| shelf.remove(oldest)) else { return false };
        drop(shelf);
        self.credit.sent.0.store(self.credit.sent() - 1, Ordering::Release);
        self.credit.refuse(1);
        self.refund_oldest();
        true
    }
}
