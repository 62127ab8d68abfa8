//! What a user writes for keyed state.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::time::{self, Time};
use crate::{Output, StageResult};

/// The state of one key `K`, and what it does with items `T`. See [`Flow::keyed_state`].
///
/// An error from `on_item`, or from the eviction that an item causes, follows the stage's error
/// policy. Any other ends the run.
///
/// [`Flow::keyed_state`]: crate::Flow::keyed_state
pub trait KeyHandler<K, T>: Sized {
    /// What it emits.
    type Output;

    /// Called for each item of the key.
    fn on_item(&mut self, item: T, cx: &mut KeyContext<'_, K, Self::Output>) -> StageResult;

    /// Called when the key's timer fires. The timer is then no longer set.
    fn on_timer(&mut self, _cx: &mut KeyContext<'_, K, Self::Output>) -> StageResult {
        Ok(())
    }

    /// Called once, last, unless the run fails or the state is saved for a later one. Emit here
    /// what the state still holds.
    fn on_remove(self, why: Removal, cx: &mut KeyContext<'_, K, Self::Output>) -> StageResult;
}

/// Why a key's state is removed. The key's next item starts a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Removal {
    /// It had no item for [`expire_after`](super::KeyedState::expire_after).
    Expired,
    /// It made room for a new key under [`max_keys`](super::KeyedState::max_keys).
    Evicted,
    /// It called [`KeyContext::remove`].
    Requested,
    /// The stage is finishing.
    Finished,
}

/// What a [`KeyHandler`] can reach: its key, its one timer, and the stage's output of `U`.
pub struct KeyContext<'a, K, U> {
    key: &'a K,
    out: &'a mut Output<U>,
    now: Time,
    pub(super) timer: Option<Time>,
    pub(super) removed: bool,
}

impl<'a, K, U> KeyContext<'a, K, U> {
    pub(super) fn new(key: &'a K, out: &'a mut Output<U>, now: Time, timer: Option<Time>) -> Self {
        Self { key, out, now, timer, removed: false }
    }

    /// The key.
    pub fn key(&self) -> &K {
        self.key
    }

    /// Sends an item, as [`Output::emit`] does.
    pub fn emit(&mut self, item: U) {
        self.out.emit(item);
    }

    /// The clock's time. By event time, it is the time of the item, timer or expiry being handled;
    /// for a key that is evicted or finished, that of its latest item.
    pub fn now(&self) -> SystemTime {
        time::to_system(self.now)
    }

    /// Sets the key's timer to fire once, `delay` from [`now`](Self::now).
    pub fn set_timer(&mut self, delay: Duration) {
        // Time must move on, or a timer that sets itself would fire for ever.
        self.timer = Some(self.now.saturating_add(time::nanos(delay).max(1)));
    }

    /// Stops the key's timer from firing.
    pub fn cancel_timer(&mut self) {
        self.timer = None;
    }

    /// Whether the key's timer is set.
    pub fn has_timer(&self) -> bool {
        self.timer.is_some()
    }

    /// Removes the key's state, and its timer, when this call returns.
    pub fn remove(&mut self) {
        self.removed = true;
    }
}

impl<K: fmt::Debug, U> fmt::Debug for KeyContext<'_, K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyContext").field("key", self.key).finish_non_exhaustive()
    }
}
