//! The sending end of a pipe. A pipe has one writer at a time.
//!
//! Writing never waits and never checks the bound: the caller asks for room first.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::credit::Credit;
use super::packet::{Envelope, Packet};
use super::pipe::Pipe;
use crate::sync::Ordering;

pub struct Writer<T> {
    pipe: Arc<Pipe<T>>,
}

impl<T> Writer<T> {
    pub fn new(pipe: Arc<Pipe<T>>) -> Self {
        Self { pipe }
    }

    #[inline]
    pub fn credit(&self) -> &Credit {
        &self.pipe.credit
    }

    /// Ready with at least 1. A closed pipe always has room.
    pub fn poll_room(&self, waker: &Waker) -> Poll<usize> {
        let mut room = self.credit().room();
        if room == 0 {
            self.credit().writer.arm(waker);
            room = self.credit().room();
        }
        if room == 0 { Poll::Pending } else { Poll::Ready(room) }
    }

    /// Returns false if the item was discarded.
    #[inline]
    pub fn item(&mut self, item: T) -> bool {
        self.write(Packet::Item(item), 1)
    }

    pub fn chunk(&mut self, items: Vec<T>) {
        let count = items.len();
        if count > 0 {
            self.write(Packet::Chunk(items), count);
        }
    }

    pub fn signal(&mut self, envelope: &Arc<Envelope>) {
        if self.credit().carries_signals() && !self.credit().is_closed() {
            self.credit().signals.fetch_add(1, Ordering::Relaxed);
            self.pipe.push(Packet::Signal(Arc::clone(envelope)));
        }
    }

    #[inline]
    fn write(&mut self, packet: Packet<T>, count: usize) -> bool {
        let credit = self.credit();
        if credit.is_closed() || (credit.loop_limit() != 0 && self.overflows(count)) {
            credit.refused.store(credit.refused() + count as u64, Ordering::Relaxed);
            return false;
        }
        credit.sent.0.store(credit.sent() + count as u64, Ordering::Release);
        self.pipe.push(packet);
        true
    }

    fn overflows(&self, count: usize) -> bool {
        let credit = self.credit();
        if credit.depth().saturating_add(count) > credit.loop_limit() {
            credit.overflowed.store(true, Ordering::Relaxed);
        }
        credit.has_overflowed()
    }
}
