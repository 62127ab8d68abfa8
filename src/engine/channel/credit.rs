//! The part of a pipe that does not depend on the item type: its bound, flags and waiters.
//!
//! `sent` is written by the writer alone and `taken` by the reader alone, so neither needs a
//! read-modify-write. `sent` grows before the packet is queued, so it is never behind `taken`.

use std::sync::OnceLock;
use std::task::Waker;

use super::tally::Tally;
use super::{Overflow, Waiter};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

/// A pipe with this many signals in it counts as full.
pub const SIGNAL_LIMIT: usize = 1024;

/// Keeps the two ends of a pipe off each other's cache lines.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Padded(pub(super) AtomicU64);

#[derive(Default)]
pub struct Credit {
    pub(super) sent: Padded,
    pub(super) taken: Padded,
    /// Items that never entered the pipe.
    refused: AtomicU64,
    pub(super) tally: OnceLock<Box<Tally>>,
    /// An edit has taken its producer away.
    pub(super) orphaned: AtomicBool,
    pub(super) signals: AtomicUsize,
    pub(super) closed: AtomicBool,
    /// Once it is closed, its items stay for someone to take.
    pub keeps_items: AtomicBool,
    pub(super) overflowed: AtomicBool,
    capacity: AtomicUsize,
    /// A wider bound while the reader holds the pipe back for a signal; otherwise 0.
    stretch: AtomicUsize,
    /// For the pipe that closes a loop, the depth at which it overflows; otherwise 0.
    loop_limit: AtomicUsize,
    skips_signals: AtomicBool,
    /// Its producer takes part in checkpoints.
    pub carries_checkpoints: AtomicBool,
    /// An `Overflow`.
    overflow: AtomicUsize,
    /// 0 for none.
    byte_budget: AtomicUsize,
    /// It is over that budget until this many items have been taken.
    full_until: AtomicU64,
    /// Its writer is [staging](super::staging) items.
    pub(super) is_staging: AtomicBool,
    /// A tap wants the next item.
    pub(super) sampled: AtomicBool,
    /// An input has it on lease.
    leased: AtomicBool,
    /// The input that waits for the lease.
    vacated: Waiter,
    /// Woken by a packet.
    pub reader: Waiter,
    /// Woken by room, and by closing.
    pub writer: Waiter,
    /// Woken by closing, so that a producer which is not sending stops too.
    pub hangup: Waiter,
}

impl Credit {
    #[inline]
    pub fn sent(&self) -> u64 {
        self.sent.0.load(Ordering::Acquire)
    }

    /// Items handed to a handler.
    #[inline]
    pub fn taken(&self) -> u64 {
        self.taken.0.load(Ordering::Acquire)
    }

    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    pub(super) fn refuse(&self, count: usize) {
        self.refused.store(self.refused() + count as u64, Ordering::Relaxed);
    }

    /// Takes credit for `count` items, or counts them as refused. For the writer alone.
    #[inline]
    pub(super) fn admit(&self, count: usize) -> bool {
        if self.is_closed() || (self.loop_limit() != 0 && self.overflows_loop(count)) {
            self.refuse(count);
            return false;
        }
        self.sent.0.store(self.sent() + count as u64, Ordering::Release);
        true
    }

    fn overflows_loop(&self, count: usize) -> bool {
        if self.depth().saturating_add(count) > self.loop_limit() {
            self.overflowed.store(true, Ordering::Relaxed);
        }
        self.has_overflowed()
    }

    #[inline]
    pub fn overflow(&self) -> Overflow {
        use Overflow::{Block, DropNewest, DropOldest, Fail};
        [Block, DropNewest, DropOldest, Fail][self.overflow.load(Ordering::Relaxed) % 4]
    }

    pub(super) fn set_overflow(&self, overflow: Overflow) {
        self.overflow.store(overflow as usize, Ordering::Relaxed);
    }

    #[inline]
    pub fn byte_budget(&self) -> usize {
        self.byte_budget.load(Ordering::Relaxed)
    }

    pub(super) fn set_byte_budget(&self, bytes: usize) {
        self.byte_budget.store(bytes, Ordering::Relaxed);
    }

    pub(super) fn set_full_until(&self, taken: u64) {
        self.full_until.store(taken, Ordering::Relaxed);
    }

    /// Whether the producer does something other than wait when it is full.
    #[inline]
    pub(super) fn may_overflow(&self) -> bool {
        self.overflow.load(Ordering::Relaxed) != 0
    }

    /// What a removed stage still holds must not wait for a slow consumer.
    #[inline]
    pub fn is_over_budget(&self) -> bool {
        let until = self.full_until.load(Ordering::Relaxed);
        until != 0 && self.taken() < until && !self.is_orphaned()
    }

    /// It would have room but for its byte budget.
    pub fn is_full_of_bytes_alone(&self) -> bool {
        self.is_over_budget() && self.room_in_items() > 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.depth() >= self.capacity() || self.is_over_budget()
    }

    #[inline]
    pub fn depth(&self) -> usize {
        let taken = self.taken();
        usize::try_from(self.sent() - taken).unwrap_or(usize::MAX)
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    pub fn set_capacity(&self, capacity: usize) {
        self.capacity.store(capacity, Ordering::Relaxed);
        self.writer.wake();
    }

    pub fn stretch_to(&self, bound: usize) {
        self.stretch.store(bound, Ordering::Relaxed);
        self.writer.wake();
    }

    #[inline]
    pub fn loop_limit(&self) -> usize {
        self.loop_limit.load(Ordering::Relaxed)
    }

    pub fn set_loop_limit(&self, limit: usize) {
        self.loop_limit.store(limit, Ordering::Relaxed);
        self.writer.wake();
    }

    #[inline]
    pub fn is_staging(&self) -> bool {
        self.is_staging.load(Ordering::Relaxed)
    }

    pub fn carries_signals(&self) -> bool {
        !self.skips_signals.load(Ordering::Relaxed)
    }

    pub fn set_carries_signals(&self, carries: bool) {
        self.skips_signals.store(!carries, Ordering::Relaxed);
    }

    /// Returns false if another input has the lease. Then `waker` is woken when that lets go.
    pub(super) fn try_lease(&self, waker: Option<&Waker>) -> bool {
        let take = || !self.leased.swap(true, Ordering::AcqRel);
        take()
            || waker.is_some_and(|waker| {
                self.vacated.arm(waker);
                take()
            })
    }

    pub(super) fn vacate(&self) {
        self.leased.swap(false, Ordering::AcqRel);
        self.vacated.wake();
    }

    /// The reader is gone for good.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.overflowed.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn is_full_of_signals(&self) -> bool {
        self.signals.load(Ordering::Relaxed) >= SIGNAL_LIMIT && !self.is_closed()
    }

    /// Nothing in it will reach a handler.
    pub fn is_idle(&self) -> bool {
        self.is_closed() || (self.depth() == 0 && self.signals.load(Ordering::Relaxed) == 0)
    }

    /// How many items may be sent before asking again. Never more than the capacity.
    #[inline]
    pub fn room(&self) -> usize {
        let capacity = self.capacity();
        if self.is_closed() || self.loop_limit() != 0 {
            capacity
        } else if self.is_full_of_signals() {
            0
        } else if self.overflow() != Overflow::Block {
            capacity
        } else if self.is_over_budget() {
            0
        } else {
            self.room_in_items()
        }
    }

    #[inline]
    fn room_in_items(&self) -> usize {
        let capacity = self.capacity();
        let bound = capacity.max(self.stretch.load(Ordering::Relaxed));
        bound.saturating_sub(self.depth()).min(capacity)
    }
}
