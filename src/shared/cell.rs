//! A value that is read without a lock, changed by one writer at a time, and watched.
//!
//! `loom-tests` includes this file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::sync::{ArcSwap, Guard, Mutex};

pub(super) struct Cell<T> {
    current: ArcSwap<T>,
    /// Held for the whole of a change, so a watcher either sees it or is woken by it.
    watchers: Mutex<Watchers>,
}

#[derive(Default)]
struct Watchers {
    changes: u64,
    last_id: u64,
    waiting: BTreeMap<u64, Waker>,
}

/// One watcher's place.
#[derive(Default)]
pub(super) struct Seen {
    id: Option<u64>,
    changes: Option<u64>,
}

impl<T> Cell<T> {
    pub fn new(value: T) -> Self {
        Self { current: ArcSwap::new(Arc::new(value)), watchers: Mutex::default() }
    }

    #[inline]
    pub fn load(&self) -> Guard<Arc<T>> {
        self.current.load()
    }

    /// Publishes the value that `make` gives, if it gives one and does not panic.
    pub fn change<R>(&self, make: impl FnOnce(&T) -> (Option<T>, R)) -> R {
        let mut watchers = self.watchers.lock();
        let old = self.current.load_full();
        let (next, result) = make(&old);
        let Some(next) = next else { return result };
        self.current.store(Arc::new(next));
        watchers.changes += 1;
        let waiting = std::mem::take(&mut watchers.waiting);
        drop(watchers);
        waiting.into_values().for_each(Waker::wake);
        result
    }

    /// The value, at first and then whenever it has changed since it was last given.
    pub fn poll_change(&self, seen: &mut Seen, waker: &Waker) -> Poll<Arc<T>> {
        let mut watchers = self.watchers.lock();
        if seen.changes.replace(watchers.changes) != Some(watchers.changes) {
            return Poll::Ready(self.current.load_full());
        }
        let id = *seen.id.get_or_insert_with(|| {
            watchers.last_id += 1;
            watchers.last_id
        });
        watchers.waiting.insert(id, waker.clone());
        Poll::Pending
    }

    pub fn forget(&self, seen: &Seen) {
        let waker = seen.id.and_then(|id| self.watchers.lock().waiting.remove(&id));
        drop(waker);
    }
}
