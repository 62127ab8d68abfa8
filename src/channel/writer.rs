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
        let admitted = self.admit(1);
        if admitted {
            self.pipe.push(Packet::Item(item));
        }
        admitted
    }

    pub fn chunk(&mut self, items: Vec<T>) {
        if !items.is_empty() && self.admit(items.len()) {
            self.pipe.push(Packet::Chunk(Box::new(items)));
        }
    }

    /// An empty vector for the next chunk, with the memory of an earlier one if that has come back.
    pub fn spare(&self) -> Vec<T> {
        std::mem::take(&mut *self.pipe.spare.lock())
    }

    pub fn signal(&mut self, envelope: &Arc<Envelope>) {
        if self.credit().carries_signals() && !self.credit().is_closed() {
            self.credit().signals.fetch_add(1, Ordering::Relaxed);
            self.pipe.push(Packet::Signal(Arc::clone(envelope)));
        }
    }

    /// Takes credit for `count` items, or counts them as refused.
    #[inline]
    fn admit(&mut self, count: usize) -> bool {
        let credit = self.credit();
        if credit.is_closed() || (credit.loop_limit() != 0 && self.overflows(count)) {
            credit.refused.store(credit.refused() + count as u64, Ordering::Relaxed);
            return false;
        }
        credit.sent.0.store(credit.sent() + count as u64, Ordering::Release);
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
