//! What waits for one key's stage.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};
use std::task::{Wake, Waker};

use super::outbox::{Outbox, Report};
use crate::engine::channel::Envelope;
use crate::engine::seam;
use crate::engine::stage::{Hold, Inbox, Merge, Watermark};
use crate::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

pub(super) enum Job<T> {
    Item(T),
    Watermark(Watermark),
    /// `before_signal` alone, as for an urgent checkpoint.
    Flush,
    /// With a receipt, to be dropped when the key is done with it.
    Signal(Box<(Arc<Envelope>, Box<dyn Send>)>),
}

/// What the keys' queues have in common.
pub(super) struct Common<T, U> {
    pub outbox: Outbox<T, U>,
    /// How many items a queue holds before it draws on the budget.
    pub capacity: usize,
    /// How many items there are beyond that, in all queues.
    pub excess: AtomicUsize,
    /// The router has an item that fits nowhere.
    pub wants_room: AtomicBool,
    /// No more jobs will come.
    pub has_ended: AtomicBool,
    pub is_aborted: AtomicBool,
}

pub(super) struct KeyQueue<K, T, U> {
    pub key: K,
    pub inbox: Option<Arc<Inbox>>,
    pub common: Arc<Common<T, U>>,
    state: Mutex<State<T>>,
    /// It is among those that wait for room in the outbox.
    is_blocked: AtomicBool,
}

struct State<T> {
    jobs: VecDeque<(Job<T>, Hold)>,
    items: usize,
    instance: Option<Waker>,
}

impl<K, T, U> KeyQueue<K, T, U> {
    pub fn new(key: K, inbox: Option<Arc<Inbox>>, common: Arc<Common<T, U>>) -> Self {
        let state =
            Mutex::new(State { jobs: VecDeque::with_capacity(1), items: 0, instance: None });
        Self { key, inbox, common, state, is_blocked: AtomicBool::new(false) }
    }

    pub fn items(&self) -> usize {
        self.state.lock().items
    }

    /// Of several watermarks or flushes with nothing between them, one is enough.
    pub fn push(&self, job: Job<T>, hold: Hold) {
        seam::hand_over();
        let mut state = self.state.lock();
        if let Job::Item(_) = job {
            state.items += 1;
            if state.items > self.common.capacity {
                self.common.excess.fetch_add(1, Ordering::SeqCst);
            }
        }
        match (state.jobs.back_mut(), job) {
            (Some((last @ Job::Watermark(_), _)), job @ Job::Watermark(_))
            | (Some((last @ Job::Flush, _)), job @ Job::Flush) => *last = job,
            (_, job) => state.jobs.push_back((job, hold)),
        }
        let instance = state.instance.take();
        drop(state);
        instance.into_iter().for_each(Waker::wake);
    }

    /// Has `waker` hear of a job, of room in the outbox, and of the end.
    pub fn listen(&self, waker: &Waker) {
        let instance = &mut self.state.lock().instance;
        if !instance.as_ref().is_some_and(|known| known.will_wake(waker)) {
            *instance = Some(waker.clone());
        }
    }

    pub fn notify(&self) {
        let instance = self.state.lock().instance.take();
        instance.into_iter().for_each(Waker::wake);
    }

    /// `Err` says whether there is a job, though not one that is `wanted`.
    pub fn pop_if(&self, wanted: impl FnOnce(&Job<T>) -> bool) -> Result<(Job<T>, Hold), bool> {
        seam::hand_over();
        let state = self.state.lock();
        match state.jobs.front() {
            Some((job, _)) if wanted(job) => self.remove(state, 0).ok_or(false),
            front => Err(front.is_some()),
        }
    }

    pub fn pop_newest_item(&self) -> Option<T> {
        let state = self.state.lock();
        let newest = state.jobs.iter().rposition(|(job, _)| matches!(job, Job::Item(_)))?;
        if let (Job::Item(item), _) = self.remove(state, newest)? { Some(item) } else { None }
    }

    fn remove(&self, mut state: MutexGuard<'_, State<T>>, at: usize) -> Option<(Job<T>, Hold)> {
        let job = state.jobs.remove(at)?;
        if let Job::Item(_) = job.0 {
            if state.items > self.common.capacity {
                self.common.excess.fetch_sub(1, Ordering::SeqCst);
            }
            state.items -= 1;
        }
        if state.jobs.is_empty() {
            state.jobs.shrink_to(4);
        }
        drop(state);
        let wants_room = &self.common.wants_room;
        if wants_room.load(Ordering::SeqCst) && wants_room.swap(false, Ordering::SeqCst) {
            self.common.outbox.push(Report::Room);
        }
        Some(job)
    }

    /// Empties it. The holds are for the caller to drop when the items have been dealt with.
    pub fn take_all(&self) -> (Vec<T>, Vec<Hold>) {
        let (mut items, mut holds) = (Vec::new(), Vec::new());
        while let Ok((job, hold)) = self.pop_if(|_| true) {
            holds.push(hold);
            if let Job::Item(item) = job {
                items.push(item);
            }
        }
        (items, holds)
    }
}

impl<K: Send + Sync + 'static, T: Send + 'static, U: Send + 'static> KeyQueue<K, T, U> {
    /// Has its instance woken when the router reads on.
    pub fn wait_for_router(self: Arc<Self>) {
        if !self.is_blocked.swap(true, Ordering::SeqCst) {
            self.common.outbox.wait_for_room(Waker::from(Arc::clone(&self)));
        }
    }
}

impl<K, T, U> Wake for KeyQueue<K, T, U> {
    fn wake(self: Arc<Self>) {
        self.is_blocked.store(false, Ordering::SeqCst);
        self.notify();
    }
}

impl<K: Send + Sync + 'static, T: Send + 'static, U: Send + 'static> Merge<U>
    for KeyQueue<K, T, U>
{
    fn write(&self, item: U) {
        self.common.outbox.push(Report::Item(item));
    }

    fn room(self: Arc<Self>, waker: Option<&Waker>) -> usize {
        let room = self.common.outbox.room();
        if let (0, Some(waker)) = (room, waker) {
            self.listen(waker);
            self.wait_for_router();
        }
        room
    }
}
