//! The pipes that one input reads, one after another. It is what a live edit changes.
//!
//! At rest it holds one pipe. When the producer is replaced the new pipe queues behind the old,
//! and when the consumer is replaced the whole queue moves, so items never overtake.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{PipeRef, Waiter};
use crate::sync::{AtomicBool, Mutex, Ordering};

#[derive(Default)]
pub struct InputQueue {
    pub(super) plugs: Mutex<Plugs>,
    /// The pipe on lease may no longer be the first.
    pub(super) changed: AtomicBool,
    /// Its reader, while that has no pipe.
    waiting: Waiter,
}

#[derive(Default)]
pub(super) struct Plugs {
    pub pipes: VecDeque<PipeRef>,
    /// Until then, to have no pipe is not the end.
    pub in_use: bool,
    pub ended: bool,
    pub stretch: usize,
    /// The pipe being read, and its count of items taken when that began.
    lease: Option<(PipeRef, u64)>,
    taken_earlier: u64,
    /// The pipes that it has closed. An edit may orphan one at that very moment.
    discarded: Vec<PipeRef>,
    lost_earlier: u64,
}

impl Plugs {
    fn is_first(&self, pipe: &PipeRef) -> bool {
        self.pipes.front().is_some_and(|first| Arc::ptr_eq(first, pipe))
    }

    fn taken(&self) -> u64 {
        let on_lease =
            self.lease.as_ref().map(|(pipe, before)| pipe.credit().items_taken() - before);
        self.taken_earlier + on_lease.unwrap_or(0)
    }
}

impl InputQueue {
    /// A new input queue whose counts go on from this one's.
    pub fn successor(&self) -> Self {
        let (taken_earlier, lost_earlier) = (self.taken(), self.lost());
        let plugs = Plugs { taken_earlier, lost_earlier, ..Plugs::default() };
        Self { plugs: Mutex::new(plugs), ..Self::default() }
    }

    /// Items handed to a handler, over all the pipes it has had.
    pub fn taken(&self) -> u64 {
        self.plugs.lock().taken()
    }

    /// Items that it discarded and no producer is left to count.
    pub fn lost(&self) -> u64 {
        let plugs = self.plugs.lock();
        let orphans = plugs.discarded.iter().map(|pipe| pipe.credit()).filter(|c| c.is_orphaned());
        plugs.lost_earlier + orphans.map(|credit| credit.items_left()).sum::<u64>()
    }

    pub fn pipes(&self) -> Vec<PipeRef> {
        self.plugs.lock().pipes.iter().cloned().collect()
    }

    /// Whether checkpoints can still come this way.
    pub fn awaits_checkpoints(&self) -> bool {
        let carries = |pipe: &PipeRef| pipe.credit().carries_checkpoints.load(Ordering::Relaxed);
        self.plugs.lock().pipes.iter().any(carries)
    }

    /// Whether it has ever had a pipe, or has been ended.
    pub fn is_in_use(&self) -> bool {
        self.plugs.lock().in_use
    }

    /// Whether its reader waits for an item.
    pub fn is_awaited(&self) -> bool {
        let plugs = self.plugs.lock();
        plugs.lease.as_ref().is_some_and(|(pipe, _)| pipe.credit().reader.is_armed())
    }

    /// Lets its pipes grow to `bound`, or with 0 to their capacity.
    pub fn stretch_to(&self, bound: usize) {
        let mut plugs = self.plugs.lock();
        plugs.stretch = bound;
        plugs.pipes.iter().for_each(|pipe| pipe.credit().stretch_to(bound));
    }

    /// Queues the end behind what its pipes hold, also if it never had any.
    pub fn end(&self) {
        self.plugs.lock().in_use = true;
        self.pipes().iter().for_each(|pipe| pipe.end());
        self.wake_reader();
    }

    /// Discards what its pipes hold, and accepts no others.
    pub fn close(&self) {
        let mut plugs = self.plugs.lock();
        plugs.ended = true;
        let pipes = std::mem::take(&mut plugs.pipes);
        plugs.discarded.extend(pipes.iter().cloned());
        drop(plugs);
        pipes.iter().for_each(|pipe| pipe.close());
    }

    #[inline]
    pub(super) fn has_changed(&self) -> bool {
        self.changed.load(Ordering::Relaxed)
    }

    pub(super) fn wake_reader(&self) {
        let leased = self.plugs.lock().lease.as_ref().map(|(pipe, _)| Arc::clone(pipe));
        leased.inspect(|pipe| pipe.credit().reader.wake());
        self.waiting.wake();
    }

    /// Takes note of a change. Returns whether the pipe on lease must be given up.
    pub(super) fn has_lost_its_pipe(&self) -> bool {
        let plugs = self.plugs.lock();
        self.changed.store(false, Ordering::Relaxed);
        plugs.lease.as_ref().is_some_and(|(pipe, _)| !plugs.is_first(pipe))
    }

    /// Takes the first pipe on lease, once its last reader has let go. `None` is the end.
    pub(super) fn poll_lease(&self, waker: Option<&Waker>) -> Poll<Option<PipeRef>> {
        let mut plugs = self.plugs.lock();
        let first = plugs.pipes.front().cloned();
        plugs.ended |= plugs.in_use && first.is_none();
        if plugs.ended {
            return Poll::Ready(None);
        }
        if let Some(pipe) = first.filter(|pipe| pipe.credit().try_lease(waker)) {
            plugs.lease = Some((Arc::clone(&pipe), pipe.credit().items_taken()));
            return Poll::Ready(Some(pipe));
        }
        waker.inspect(|waker| self.waiting.arm(waker));
        Poll::Pending
    }

    /// For when the pipe's reader has been dropped. A `used_up` pipe leaves the input queue.
    pub(super) fn end_lease(&self, used_up: bool) {
        let mut plugs = self.plugs.lock();
        plugs.taken_earlier = plugs.taken();
        let Some((pipe, _)) = plugs.lease.take() else { return };
        if used_up && plugs.is_first(&pipe) {
            plugs.pipes.pop_front();
        }
        drop(plugs);
        pipe.credit().vacate();
    }
}
