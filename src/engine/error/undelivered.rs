//! The items that a run or a stage had accepted, and could not deliver.

use std::any::Any;
use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, Weak};

use crate::sync::Mutex;

/// A `Vec` of items, of any type.
pub(crate) type Items = Box<dyn Any + Send>;

/// Items that were accepted and will not be delivered, to be taken by type. See
/// [`RunHandle::keep_undelivered`](crate::RunHandle::keep_undelivered).
///
/// Clones share the items. Those that nobody takes are dropped with the last clone.
#[derive(Clone, Default)]
pub struct Undelivered(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    /// Each with the stage that it was in or before, and whether before.
    batches: Vec<((Reverse<usize>, bool), Items)>,
    taken: u64,
}

impl Undelivered {
    /// Takes out the items and messages of type `T`. Those of one pipe or stage are in their order,
    /// and in a chain those that had come furthest are first.
    pub fn take<T: 'static>(&self) -> Vec<T> {
        let mut kept = self.0.lock();
        kept.batches.sort_by_key(|(place, _)| *place);
        let mut all = Vec::new();
        kept.batches
            .retain_mut(|(_, items)| items.downcast_mut().map(|it| all.append(it)).is_none());
        kept.taken += all.len() as u64;
        all
    }

    pub(super) fn taken(&self) -> u64 {
        self.0.lock().taken
    }

    pub(in crate::engine) fn add(&self, stage: usize, is_queued: bool, items: Items) {
        self.0.lock().batches.push(((Reverse(stage), is_queued), items));
    }
}

impl fmt::Debug for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Undelivered").finish_non_exhaustive()
    }
}

/// Who wants undelivered items, if anyone. Without a taker they are dropped at once, since one may
/// hold something that a caller waits for.
#[derive(Default)]
pub(crate) struct Taker(Mutex<Weak<Mutex<Kept>>>);

impl Taker {
    pub fn get(&self) -> Option<Undelivered> {
        self.0.lock().upgrade().map(Undelivered)
    }

    pub fn get_or_begin(&self) -> Undelivered {
        let mut taker = self.0.lock();
        let kept = taker.upgrade().unwrap_or_default();
        *taker = Arc::downgrade(&kept);
        Undelivered(kept)
    }
}
