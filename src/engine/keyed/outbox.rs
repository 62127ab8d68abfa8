//! What the instances tell the router, in one order.

use std::any::Any;
use std::collections::VecDeque;
use std::task::{Poll, Waker};

use crate::engine::error::{DeadLetter, Error, StageError};
use crate::engine::seam;
use crate::engine::stage::Hold;
use crate::sync::{AtomicUsize, Mutex, Ordering};

pub(super) enum Report<T, U> {
    Item(U),
    Dead(Box<DeadLetter<T>>),
    Raise(Box<dyn Any + Send + Sync>),
    /// All that came of an item has been sent.
    Release(Hold),
    /// An instance is done with the signal that the router waits for.
    Passed,
    /// A queue has become shorter.
    Room,
    Gone,
    /// A restart has lost items, which a source that can should send again.
    Lost(Error),
    Failed(StageError),
}

pub(super) struct Outbox<T, U> {
    state: Mutex<State<T, U>>,
    len: AtomicUsize,
    capacity: usize,
}

struct State<T, U> {
    reports: VecDeque<Report<T, U>>,
    router: Option<Waker>,
    /// The instances that wait for room, each once.
    blocked: VecDeque<Waker>,
}

impl<T, U> Outbox<T, U> {
    pub fn new(capacity: usize) -> Self {
        let (reports, router, blocked) = Default::default();
        Self {
            state: Mutex::new(State { reports, router, blocked }),
            len: AtomicUsize::new(0),
            capacity,
        }
    }

    pub fn push(&self, report: Report<T, U>) {
        seam::hand_over();
        let mut state = self.state.lock();
        state.reports.push_back(report);
        self.len.store(state.reports.len(), Ordering::Relaxed);
        let router = state.router.take();
        drop(state);
        router.into_iter().for_each(Waker::wake);
    }

    pub fn room(&self) -> usize {
        self.capacity.saturating_sub(self.len.load(Ordering::Relaxed))
    }

    pub fn wait_for_room(&self, instance: Waker) {
        let mut state = self.state.lock();
        state.blocked.push_back(instance);
        let router = state.router.take();
        drop(state);
        router.into_iter().for_each(Waker::wake);
    }

    /// Wakes one blocked instance for each report taken, so that a crowd of them does not stampede.
    pub fn poll(&self, waker: &Waker) -> Poll<Report<T, U>> {
        seam::hand_over();
        let mut state = self.state.lock();
        let report = state.reports.pop_front();
        self.len.store(state.reports.len(), Ordering::Relaxed);
        let count = if report.is_some() { self.room().min(1) } else { self.capacity };
        let count = count.min(state.blocked.len());
        let mut due: Vec<_> = state.blocked.drain(..count).collect();
        if report.is_none() {
            state.router = Some(waker.clone());
            // Those woken may have nothing to report.
            due.extend(state.blocked.front().map(|_| waker.clone()));
        }
        drop(state);
        due.into_iter().for_each(Waker::wake);
        report.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn take_all(&self) -> VecDeque<Report<T, U>> {
        let mut state = self.state.lock();
        let (reports, _blocked) =
            (std::mem::take(&mut state.reports), std::mem::take(&mut state.blocked));
        drop(state);
        reports
    }
}
