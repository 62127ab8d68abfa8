//! A pipe: a queue of packets, bounded by credit. It outlives its reader and its writer.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::budget::{ByteBudget, Ledger};
use super::credit::Credit;
use super::overflow::Overflow;
use super::packet::{Envelope, Origin, Packet};
use crate::sync::{Mutex, Ordering, Queue, hand_over};

/// Is shown items for a tap, and says whether it wants more.
pub type Sampler<T> = dyn Fn(&[T]) -> bool + Send + Sync;

pub struct Pipe<T> {
    pub credit: Credit,
    pub(super) queue: Queue<Packet<T>>,
    /// What a reader had fetched but not used when it let go. It comes before the queue, and is
    /// in reverse order.
    pub(super) returned: Mutex<Vec<Packet<T>>>,
    /// Takes the queue's place under `DropOldest`, where the writer must reach the oldest item.
    pub(super) shelf: Mutex<VecDeque<Packet<T>>>,
    pub(super) accounts: Mutex<(Option<ByteBudget<T>>, Ledger)>,
    /// The memory of a used chunk, on its way back to the writer. With glibc, each large
    /// allocation also slows down the small ones that items make.
    pub(super) spare: Mutex<Vec<T>>,
    pub(super) bypassed: Mutex<Passed>,
    /// The last watermark that an earlier reader took.
    pub(super) watermark: Mutex<Option<SystemTime>>,
    pub(super) samplers: Mutex<Vec<Weak<Sampler<T>>>>,
}

/// What a later reader will not see, and must be told of.
#[derive(Default)]
pub(super) struct Passed {
    /// For each origin, the highest number.
    numbers: BTreeMap<Origin, u64>,
    silence: Option<Arc<Envelope>>,
}

impl Passed {
    #[inline(never)]
    pub fn note(&mut self, envelope: &Arc<Envelope>) {
        if envelope.origin == Origin::Silence {
            self.silence = Some(Arc::clone(envelope));
        } else {
            let highest = self.numbers.entry(envelope.origin).or_default();
            *highest = envelope.number.max(*highest);
        }
    }

    #[inline(never)]
    pub fn take_notices(&mut self) -> Vec<Arc<Envelope>> {
        let Self { numbers, silence } = std::mem::take(self);
        let bypassed =
            numbers.into_iter().map(|(origin, number)| Envelope::bypassed(origin, number));
        silence.into_iter().chain(bypassed).collect()
    }
}

impl<T> Pipe<T> {
    pub fn new(capacity: usize) -> Arc<Self> {
        let credit = Credit::default();
        credit.set_capacity(capacity);
        Arc::new(Self {
            credit,
            queue: Queue::new(),
            returned: Mutex::default(),
            shelf: Mutex::default(),
            accounts: Mutex::default(),
            spare: Mutex::default(),

            bypassed: Mutex::default(),
            watermark: Mutex::default(),
            samplers: Mutex::default(),
        })
    }

    #[inline(always)]
    pub(super) fn push(&self, packet: Packet<T>) {
        hand_over();
        if self.credit.overflow() == Overflow::DropOldest {
            self.shelve(packet);
        } else {
            self.queue.push(packet);
        }
        // Both checks are ordered by the queue's mutex, which a reader takes after it arms or closes.
        self.credit.reader.wake_after_lock();
        if self.credit.is_closed() {
            self.purge();
        }
    }

    #[inline(never)]
    fn shelve(&self, packet: Packet<T>) {
        self.shelf.lock().push_back(packet);
    }

    #[inline(never)]
    pub(super) fn close(&self) {
        self.credit.closed.store(true, Ordering::Release);
        self.credit.writer.wake();
        self.credit.hangup.wake();
        self.purge();
    }

    /// Drops the items now: one may hold something that a caller waits for.
    #[cold]
    #[inline(never)]
    fn purge(&self) {
        if !self.credit.keeps_items.load(Ordering::Acquire) {
            self.take_packets();
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn refuse(&self, packet: Packet<T>) {
        if self.credit.is_closed() && self.credit.keeps_items.load(Ordering::Acquire) {
            self.push(packet);
        }
    }

    #[inline(never)]
    fn take_packets(&self) -> Vec<Packet<T>> {
        let mut packets = std::mem::take(&mut *self.returned.lock());
        packets.reverse();
        self.queue.drain_into(&mut packets);
        if self.credit.overflow() == Overflow::DropOldest {
            packets.extend(self.shelf.lock().drain(..));
        }
        packets
    }
}

/// A pipe of any item type.
pub trait AnyPipe: Any + Send + Sync {
    fn credit(&self) -> &Credit;
    /// Sends what is [staged](super::staging). For the writer's task alone.
    fn end_staging(&self);
    /// Queues the end. What is sent after it is never read.
    fn end(&self);
    /// Discards what is queued and all that is sent later, and wakes the writer.
    fn close(&self);
    /// The `Vec` of the items that it has [kept](Credit::keeps_items), and its length. It keeps no more.
    fn take_items(&self) -> (Box<dyn Any + Send>, u64);
    /// The mean size of the items sent, if it has a byte budget.
    fn mean_item_size(&self) -> Option<u64>;
    /// If it is full only by a budget that the user did not ask for, it stops counting what it
    /// holds now. Returns whether that was so.
    fn waive_default_budget(&self) -> bool;
    /// Gives `other` each option of this pipe that it has not been given itself.
    fn pass_options_to(&self, other: &PipeRef);
    /// Tells a later reader only of the passed signals whose origin is `wanted`.
    fn keep_origins(&self, wanted: &dyn Fn(Origin) -> bool);
}

pub type PipeRef = Arc<dyn AnyPipe>;

impl<T: Send + 'static> AnyPipe for Pipe<T> {
    fn credit(&self) -> &Credit {
        &self.credit
    }

    fn end_staging(&self) {
        self.send_staged(false);
    }

    fn end(&self) {
        self.push(Packet::End);
    }

    fn close(&self) {
        Pipe::close(self);
    }

    fn take_items(&self) -> (Box<dyn Any + Send>, u64) {
        let mut items = Vec::new();
        for packet in self.take_packets() {
            match packet {
                Packet::Item(item) => items.push(item),
                Packet::Chunk(mut chunk) => items.append(&mut chunk),
                Packet::Packed(packed) => items.append(&mut packed.unpack()),
                Packet::Signal(_) | Packet::Watermark(_) | Packet::End => {}
            }
        }
        self.credit.keeps_items.store(false, Ordering::Release);
        let count = items.len() as u64;
        (Box::new(items), count)
    }

    fn mean_item_size(&self) -> Option<u64> {
        self.accounts.lock().1.mean()
    }

    fn waive_default_budget(&self) -> bool {
        Pipe::waive_default_budget(self)
    }

    fn pass_options_to(&self, other: &PipeRef) {
        Self::downcast(other).inspect(|other| other.adopt_options(self));
    }

    fn keep_origins(&self, wanted: &dyn Fn(Origin) -> bool) {
        self.bypassed.lock().numbers.retain(|&origin, _| wanted(origin));
    }
}

impl<T: Send + 'static> Pipe<T> {
    pub fn downcast(pipe: &PipeRef) -> Option<Arc<Self>> {
        (Arc::clone(pipe) as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}
