//! The sending end of a pipe. A pipe has one writer at a time.
//!
//! Writing never waits and never checks the bound: the caller asks for room first.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::SystemTime;

use super::budget::SizeOf;
use super::credit::Credit;
use super::packet::{Envelope, Mark, Origin, Packed, Packet};
use super::pipe::Pipe;
use crate::sync::{Mutex, Ordering};

pub struct Writer<T> {
    pipe: Arc<Pipe<T>>,
    /// The last watermark, and how many items had been offered before it.
    last_mark: Option<(Mark, u64)>,
    /// Under a byte budget.
    size_of: Option<SizeOf<T>>,
    /// How many of the next packet's items have been weighed, and their bytes.
    weighed: (usize, usize),
    /// The bytes at which the next packet should end.
    allowance: usize,
    staging: Option<Staging<T>>,
}

/// Kept as pointers, so that sending needs no bounds on `T`.
struct Staging<T> {
    stage: fn(&Pipe<T>, T) -> Result<(), T>,
    send: fn(&Pipe<T>, bool),
}

impl<T> Writer<T> {
    pub fn new(pipe: Arc<Pipe<T>>) -> Self {
        let budget = (pipe.credit.byte_budget() != 0).then(|| pipe.byte_budget()).flatten();
        let size_of = budget.map(|budget| budget.size_of);
        Self { pipe, last_mark: None, size_of, weighed: (0, 0), allowance: 0, staging: None }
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

    /// Whether the pipe has a byte budget, for which it should see a chunk while that is filled.
    #[inline]
    pub fn weighs(&self) -> bool {
        self.size_of.is_some()
    }

    /// Weighs what is new in `items`, which must begin the next packet. Returns whether more fit.
    #[inline]
    pub fn weigh_ahead(&mut self, items: &[T]) -> bool {
        let Some(size_of) = &self.size_of else { return true };
        let (count, bytes) = self.weighed;
        self.weighed = (items.len(), bytes.saturating_add(size_of(&items[count..])));
        self.weighed.1 < self.allowance
    }

    /// Returns false if the item was discarded.
    #[inline]
    pub fn item(&mut self, item: T) -> bool {
        self.pipe.show(std::slice::from_ref(&item));
        if self.credit().may_overflow() {
            self.account(&[]);
            return self.pipe.write_or_overflow(item);
        }
        let admitted = self.admit(std::slice::from_ref(&item));
        if admitted {
            self.pipe.push(Packet::Item(item));
        } else {
            self.pipe.refuse(Packet::Item(item));
        }
        admitted
    }

    /// Has the next items [staged](super::staging), if the pipe allows it.
    pub fn begin_staging(&mut self, expected: usize)
    where
        T: 'static,
    {
        let staging = Staging { stage: Pipe::stage, send: Pipe::send_staged };
        self.staging = self.pipe.begin_staging(expected).then_some(staging);
    }

    /// Gives the item back if it was not staged.
    #[inline]
    pub fn stage(&mut self, item: T) -> Result<(), T> {
        match &self.staging {
            Some(staging) if self.credit().is_staging() => (staging.stage)(&self.pipe, item),
            _ => Err(item),
        }
    }

    /// Sends what is staged so far, and goes on staging.
    #[inline]
    pub fn send_staged(&self) {
        self.staging.iter().for_each(|staging| (staging.send)(&self.pipe, true));
    }

    pub fn chunk(&mut self, items: Vec<T>) {
        self.pipe.show(&items);
        if self.credit().may_overflow() {
            self.account(&[]);
            for item in items {
                self.pipe.write_or_overflow(item);
            }
        } else if !items.is_empty() {
            let (admitted, chunk) = (self.admit(&items), Packet::Chunk(Box::new(items)));
            if admitted { self.pipe.push(chunk) } else { self.pipe.refuse(chunk) }
        }
    }

    pub fn packed(&mut self, packed: Box<dyn Packed<T>>) {
        let credit = &self.pipe.credit;
        if credit.may_overflow() || credit.sampled.load(Ordering::Relaxed) {
            return self.chunk(packed.unpack());
        }
        if !credit.admit(packed.count()) {
            return self.pipe.refuse(Packet::Packed(Box::new(packed)));
        }
        self.pipe.charge((packed.count(), packed.bytes()), &[]);
        self.pipe.push(Packet::Packed(Box::new(packed)));
    }

    #[inline]
    fn admit(&mut self, items: &[T]) -> bool {
        let admitted = self.credit().admit(items.len());
        if self.credit().byte_budget() != 0 {
            self.account(if admitted { items } else { &[] });
        }
        admitted
    }

    /// Charges the budget for a packet, and begins the next.
    #[inline(never)]
    fn account(&mut self, admitted: &[T]) {
        let weighed = std::mem::take(&mut self.weighed);
        self.allowance = self.pipe.largest_chunk();
        if !admitted.is_empty() {
            self.allowance = self.allowance.min(self.pipe.charge(weighed, &admitted[weighed.0..]));
        }
    }

    /// An empty vector for the next chunk, with the memory of an earlier one if that has come back.
    pub fn spare(&self) -> Vec<T> {
        std::mem::take(&mut *self.pipe.spare.lock())
    }

    pub fn signal(&mut self, envelope: &Arc<Envelope>) {
        self.last_mark = None;
        // Under the lock, an edit that makes the pipe carry signals comes wholly before or after.
        let mut bypassed = self.pipe.bypassed.lock();
        if !self.credit().carries_signals() && envelope.origin != Origin::Checkpoint {
            bypassed.note(envelope);
            return;
        }
        drop(bypassed);
        self.in_band(Packet::Signal(Arc::clone(envelope)));
    }

    /// Advances the last watermark in place, if it is unread and nothing has followed it.
    pub fn watermark(&mut self, time: SystemTime) {
        if !self.credit().carries_signals() {
            return;
        }
        let offered = self.credit().sent() + self.credit().refused();
        if let Some((mark, _)) = self.last_mark.as_ref().filter(|(_, before)| *before == offered)
            && let Some(unread) = mark.lock().as_mut()
        {
            *unread = time;
            return;
        }
        let mark = Arc::new(Mutex::new(Some(time)));
        self.last_mark = Some((Arc::clone(&mark), offered));
        self.in_band(Packet::Watermark(mark));
    }

    #[inline(never)]
    fn in_band(&mut self, packet: Packet<T>) {
        if !self.credit().is_closed() {
            self.credit().signals.fetch_add(1, Ordering::Relaxed);
            self.pipe.push(packet);
        }
    }
}
