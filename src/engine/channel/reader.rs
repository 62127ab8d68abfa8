//! The receiving end of a pipe. A pipe has one reader at a time.
//!
//! The reader fetches many packets under one lock, but an item keeps its credit until it is
//! taken. No state lives in a future, so a cancelled wait loses nothing.

use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use super::Overflow;
use super::credit::{Credit, SIGNAL_LIMIT};
use super::packet::{Envelope, Packed, Packet, Ready};
use super::pipe::{Pipe, PipeRef};
use crate::sync::{Mutex, Ordering, hand_over};

/// What is next in a pipe.
pub enum Head {
    Items,
    /// The signal has been taken out.
    Signal(Arc<Envelope>),
    Watermark(SystemTime),
    /// An intake has gone on to this pipe.
    Switched(PipeRef),
    End,
    Empty,
}

pub struct Reader<T> {
    pub ready: Ready<T>,
    /// In reverse order, so that the next is popped.
    fetched: Vec<Packet<T>>,
    /// Items that have ever been moved to `ready`, by this reader or earlier ones.
    readied: u64,
    watermark: Option<SystemTime>,
    ended: bool,
    /// Packed items are at the head, and the stage has been told of them. Until then they end a
    /// slice, so that it has the chance to take them whole.
    may_unpack: bool,
    pipe: Arc<Pipe<T>>,
}

impl<T> Reader<T> {
    pub fn new(pipe: Arc<Pipe<T>>) -> Self {
        hand_over();
        let mut fetched = std::mem::take(&mut *pipe.returned.lock());
        // A join further on must not wait for the signals that an earlier reader took.
        for notice in pipe.bypassed.lock().take_notices() {
            pipe.credit.signals.fetch_add(1, Ordering::Relaxed);
            fetched.push(Packet::Signal(notice));
        }
        // Without it, a new stage would take late items for timely ones.
        let watermark = pipe.watermark.lock().take();
        if watermark.is_some() {
            pipe.credit.signals.fetch_add(1, Ordering::Relaxed);
            fetched.push(Packet::Watermark(Arc::new(Mutex::new(watermark))));
        }
        let readied = pipe.credit.taken();
        let (ready, watermark, ended, may_unpack) = Default::default();
        Self { ready, fetched, readied, watermark, ended, may_unpack, pipe }
    }

    #[inline]
    pub fn credit(&self) -> &Credit {
        &self.pipe.credit
    }

    /// Items sent and not yet taken, whether or not their credit has been given back.
    pub fn backlog(&self) -> usize {
        self.credit().sent().saturating_sub(self.readied) as usize + self.ready.len()
    }

    /// Looks at what is next. If that is nothing, `waker` is woken when something comes.
    pub fn head(&mut self, waker: Option<&Waker>) -> Head {
        if self.ready_fetched() {
            return Head::Items;
        }
        if self.ended || self.credit().is_closed() {
            return Head::End;
        }
        if self.fetched.is_empty() {
            if let Some(waker) = waker {
                self.credit().reader.arm(waker);
            }
            if self.fetch() {
                return Head::Items;
            }
        }
        let head = match self.fetched.pop() {
            Some(packed @ Packet::Packed(_)) => {
                self.fetched.push(packed);
                self.may_unpack = true;
                return Head::Items;
            }
            Some(Packet::Signal(envelope)) => {
                self.pipe.bypassed.lock().note(&envelope);
                Head::Signal(envelope)
            }
            Some(Packet::Watermark(mark)) => {
                let time = mark.lock().take().unwrap_or(SystemTime::UNIX_EPOCH);
                Head::Watermark(*self.watermark.insert(time))
            }
            Some(_end) => {
                self.close();
                return Head::End;
            }
            None => return Head::Empty,
        };
        if self.credit().signals.fetch_sub(1, Ordering::Relaxed) >= SIGNAL_LIMIT {
            self.credit().writer.wake();
        }
        head
    }

    /// Returns whether items are next.
    fn fetch(&mut self) -> bool {
        hand_over();
        if self.credit().overflow() == Overflow::DropOldest {
            // An item stays within the writer's reach until a handler is about to take it.
            let mut shelf = self.pipe.shelf.lock();
            let items = matches!(shelf.front(), Some(Packet::Item(_)));
            self.fetched.extend(if items { None } else { shelf.pop_front() });
            return items;
        }
        self.pipe.queue.drain_into(&mut self.fetched);
        self.fetched.reverse();
        self.ready_fetched()
    }

    /// Makes the next items ready, stopping at a signal or the end. Returns whether there are any.
    #[inline(always)]
    pub fn refill(&mut self) -> bool {
        self.ready_fetched()
            || (self.may_unpack && self.unpack())
            || (self.credit().may_overflow() && self.ready_shelved())
    }

    #[inline(never)]
    fn unpack(&mut self) -> bool {
        self.with_packed(|packed| packed.unpack()).is_some()
    }

    /// If packed items are next, has `take` take them, and makes ready the last ones, which it gives
    /// back. Returns how many it has kept.
    pub fn with_packed(
        &mut self,
        take: impl FnOnce(Box<dyn Packed<T>>) -> Vec<T>,
    ) -> Option<usize> {
        let is_packed = |packet: &mut Packet<T>| matches!(packet, Packet::Packed(_));
        let is_next = std::mem::take(&mut self.may_unpack);
        let Packet::Packed(packed) = self.fetched.pop_if(|it| is_next && is_packed(it))? else {
            return None;
        };
        let count = packed.count();
        self.readied += count as u64;
        self.ready.chunk = take(*packed).into_iter();
        Some(count - self.ready.len())
    }

    #[inline(never)]
    fn ready_shelved(&mut self) -> bool {
        hand_over();
        self.settle();
        let mut shelf = self.pipe.shelf.lock();
        if self.fetched.is_empty() && matches!(shelf.front(), Some(Packet::Item(_))) {
            self.fetched.extend(shelf.pop_front());
        }
        drop(shelf);
        self.ready_fetched()
    }

    #[inline(always)]
    fn ready_fetched(&mut self) -> bool {
        if !self.ready.is_empty() {
            return true;
        }
        match self.fetched.pop() {
            Some(Packet::Item(item)) => {
                self.ready.one = Some(item);
                self.readied += 1;
            }
            Some(Packet::Chunk(items)) => self.make_ready(*items),
            Some(other) => {
                self.fetched.push(other);
                return false;
            }
            None => return false,
        }
        true
    }

    #[inline(never)]
    fn make_ready(&mut self, items: Vec<T>) {
        let memory = self.ready.take_memory();
        if memory.capacity() > 0 {
            *self.pipe.spare.lock() = memory;
        }
        self.readied += items.len() as u64;
        self.ready.chunk = items.into_iter();
    }

    /// Gives back the credit of the items taken from `ready`. The caller wakes the writer before
    /// it waits for anything.
    #[inline]
    pub fn settle(&mut self) {
        let taken = self.readied - self.ready.len() as u64;
        self.credit().taken.0.store(taken, Ordering::Release);
    }

    /// Takes the item at the head. Under `DropOldest` the writer may have taken it back.
    pub fn take_one(&mut self) -> Option<T> {
        let item = self.refill().then(|| self.ready.take()).flatten();
        self.settle();
        self.credit().writer.wake();
        item
    }

    #[inline(never)]
    fn close(&mut self) {
        self.settle();
        self.readied = self.credit().taken();
        self.ended = true;
        self.pipe.close();
        self.ready = Ready::default();
        self.fetched.clear();
    }
}

/// Leaves the pipe as if the unused packets had never been fetched.
impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        self.settle();
        if self.credit().is_closed() && !self.credit().keeps_items.load(Ordering::Acquire) {
            return;
        }
        let Ready { one, chunk } = std::mem::take(&mut self.ready);
        let unused: Vec<T> = one.into_iter().chain(chunk).collect();
        if !unused.is_empty() {
            self.fetched.push(Packet::Chunk(Box::new(unused)));
        }
        *self.pipe.watermark.lock() = self.watermark;
        *self.pipe.returned.lock() = std::mem::take(&mut self.fetched);
        self.credit().writer.wake();
        if self.credit().is_closed() {
            // It closed meanwhile, and its purge may have missed these.
            self.pipe.close();
        }
    }
}
