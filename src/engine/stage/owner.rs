//! What a stage's feeds and tasks know of it.

use std::sync::{Arc, Weak};

use super::{Hold, Holds, StageHandle};
use crate::sync::{AtomicUsize, Mutex, Ordering};

pub struct Owner {
    pub(super) stage: StageHandle,
    /// One more than the field that was dropped unfinished, by whether it is sure to have had items.
    pub(super) overwritten: [AtomicUsize; 2],
    pub(super) tickets: Mutex<Tickets>,
}

#[derive(Default)]
pub(super) struct Tickets {
    /// That of the task whose result is being handled. The tasks that follow from it share it.
    pub in_hand: Option<Ticket>,
    pub holds: Holds,
    pub wave: Arc<()>,
}

/// Keeps watermarks and checkpoints behind a task by its hold, and signals by its wave.
pub(super) type Ticket = Arc<(Hold, Arc<()>)>;

/// The tasks that had been spawned at one moment, and those that follow from their results.
#[derive(Default)]
pub(crate) struct Wave(pub(super) Weak<()>);

impl Wave {
    pub fn has_passed(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// The place of a feed, or of a set of tasks, in its stage.
#[derive(Clone)]
pub struct Adoption {
    pub(super) owner: Arc<Owner>,
    pub(super) field: usize,
}

impl Adoption {
    #[inline]
    pub(super) fn renew(slot: &mut Option<Self>, owner: &Arc<Owner>, field: usize) {
        if !slot.as_ref().is_some_and(|it| Arc::ptr_eq(&it.owner, owner) && it.field == field) {
            *slot = Some(Self { owner: Arc::clone(owner), field });
        }
    }

    pub(super) fn report_overwritten(&self, had_items: bool) {
        self.owner.overwritten[usize::from(had_items)].store(self.field + 1, Ordering::Relaxed);
    }

    pub(super) fn ticket(&self) -> Ticket {
        let Tickets { in_hand, holds, wave } = &mut *self.owner.tickets.lock();
        in_hand.clone().unwrap_or_else(|| Arc::new((holds.add(&self.owner.stage.0), wave.clone())))
    }
}
