//! The writer of a pipe, shared by any number of senders outside the pipeline.
//!
//! The end is queued once the inlet is closed and no reservation is left, so an item that was
//! accepted is always ahead of it. Only one sender at a time may wait for room.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Overflow;
use super::credit::Credit;
use super::packet::{Envelope, Packet};
use super::pipe::Pipe;
use super::writer::Writer;
use crate::sync::{Mutex, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    Full,
    Closed,
}

pub struct Inlet<T> {
    pipe: Arc<Pipe<T>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    writer: Writer<T>,
    reserved: usize,
    closed: bool,
}

impl<T> State<T> {
    /// `spared` is the room that must be left for others.
    #[inline]
    fn admit(&self, spared: usize) -> Result<(), Refusal> {
        let credit = self.writer.credit();
        if self.closed || credit.is_closed() || credit.has_overflowed() {
            Err(Refusal::Closed)
        } else if credit.overflow() == Overflow::Fail && credit.is_full() {
            credit.overflowed.store(true, Ordering::Relaxed);
            credit.hangup.wake();
            Err(Refusal::Closed)
        } else if credit.room() <= self.reserved + spared {
            Err(Refusal::Full)
        } else {
            Ok(())
        }
    }

    fn has_ended(&self) -> bool {
        self.closed && self.reserved == 0
    }
}

impl<T> Inlet<T> {
    pub fn new(pipe: Arc<Pipe<T>>) -> Self {
        let writer = Writer::new(Arc::clone(&pipe));
        Self { pipe, state: Mutex::new(State { writer, reserved: 0, closed: false }) }
    }

    pub fn credit(&self) -> &Credit {
        &self.pipe.credit
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed || self.credit().is_closed() || self.credit().has_overflowed()
    }

    pub fn try_send(&self, item: T) -> Result<(), (T, Refusal)> {
        self.try_send_sparing(item, 0)
    }

    /// Leaves room for `spared` items.
    #[inline]
    pub fn try_send_sparing(&self, item: T, spared: usize) -> Result<(), (T, Refusal)> {
        let mut state = self.state.lock();
        if let Err(refusal) = state.admit(spared) {
            return Err((item, refusal));
        }
        state.writer.item(item);
        Ok(())
    }

    /// Sets room aside for one item. `send_reserved` or `release` must follow.
    pub fn try_reserve(&self) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        state.admit(0)?;
        state.reserved += 1;
        Ok(())
    }

    pub fn poll_reserve(&self, waker: &Waker) -> Poll<Result<(), Refusal>> {
        self.credit().writer.arm(waker);
        match self.try_reserve() {
            Err(Refusal::Full) => Poll::Pending,
            settled => Poll::Ready(settled),
        }
    }

    /// Fails only if the reader is gone.
    pub fn send_reserved(&self, item: T) -> Result<(), T> {
        let mut state = self.state.lock();
        let sent = if self.credit().is_closed() {
            Err(item)
        } else {
            state.writer.item(item);
            Ok(())
        };
        state.reserved -= 1;
        self.end_if_due(&state);
        sent
    }

    pub fn release(&self) {
        let mut state = self.state.lock();
        state.reserved -= 1;
        self.end_if_due(&state);
        self.credit().writer.wake();
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.closed, true) {
            self.end_if_due(&state);
            self.credit().writer.wake();
        }
    }

    fn end_if_due(&self, state: &State<T>) {
        if state.has_ended() {
            self.pipe.push(Packet::End);
            self.credit().hangup.wake();
        }
    }
}

/// An inlet of any item type.
pub trait AnyInlet: Send + Sync {
    /// Queues a signal behind the sends already completed. Returns false after the end.
    fn signal(&self, envelope: &Arc<Envelope>) -> bool;
    fn close(&self);
    /// Ready once nothing more can pass.
    fn poll_done(&self, waker: &Waker) -> Poll<()>;
}

impl<T: Send> AnyInlet for Inlet<T> {
    fn signal(&self, envelope: &Arc<Envelope>) -> bool {
        let mut state = self.state.lock();
        let open = !state.has_ended() && !self.credit().is_closed();
        if open {
            state.writer.signal(envelope);
        }
        open
    }

    fn close(&self) {
        Inlet::close(self);
    }

    fn poll_done(&self, waker: &Waker) -> Poll<()> {
        self.credit().hangup.arm(waker);
        let gone = self.credit().is_closed() || self.credit().has_overflowed();
        let done = gone || self.state.lock().has_ended();
        if done { Poll::Ready(()) } else { Poll::Pending }
    }
}
