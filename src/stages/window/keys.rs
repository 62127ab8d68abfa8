//! The table of keyed state, and the calls of its handlers.

use std::hash::Hash;
use std::marker::PhantomData;

use super::handler::{KeyContext, KeyHandler, Removal};
use super::time::{EARLIEST, Time};
use super::timer_queue::{TimerId, TimerQueue};
use crate::{Output, StageResult, StateMap};

/// All that the keyed stage remembers.
pub(super) struct Keys<T, K, S> {
    /// The one that has gone longest without an item is first.
    pub entries: StateMap<K, Entry<S>>,
    pub alarms: TimerQueue<K>,
    /// How long a key lasts without an item.
    pub lifetime: Option<Time>,
    /// The clock at the last checkpoint.
    pub saved_at: Time,
    items: PhantomData<fn(T)>,
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Entry<S> {
    pub state: S,
    pub latest: Time,
    pub timer: Option<Time>,
    /// No later than its timer and its expiry. It is not moved when those are put off, so that a
    /// busy key does not pay for that with each item.
    pub alarm: Option<TimerId>,
}

impl<S> Entry<S> {
    fn due(&self, lifetime: Option<Time>) -> Option<Time> {
        match (self.timer, lifetime) {
            (Some(timer), Some(lifetime)) => Some(timer.min(self.latest + lifetime)),
            (timer, _) => timer.or(lifetime.map(|lifetime| self.latest + lifetime)),
        }
    }

    pub fn set_alarm<K: Clone>(
        &mut self,
        key: &K,
        alarms: &mut TimerQueue<K>,
        lifetime: Option<Time>,
    ) {
        let Some(due) = self.due(lifetime) else { return };
        if self.alarm.is_none_or(|alarm| due < alarm.due) {
            let key = self.alarm.and_then(|old| alarms.remove(old)).unwrap_or_else(|| key.clone());
            self.alarm = Some(alarms.add(due, key));
        }
    }
}

impl<T, K: Hash + Eq + Clone, S: KeyHandler<K, T>> Keys<T, K, S> {
    pub fn new(lifetime: Option<Time>) -> Self {
        let (entries, alarms) = Default::default();
        Self { entries, alarms, lifetime, saved_at: EARLIEST, items: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.entries.get(key).is_some()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.alarms.next_due()
    }

    pub fn handle_item(
        &mut self,
        (key, item): (K, T),
        now: Time,
        new: impl FnOnce(&K) -> S,
        out: &mut Output<S::Output>,
    ) -> StageResult {
        let fresh = || Entry { state: new(&key), latest: now, timer: None, alarm: None };
        let entry = match self.entries.move_to_back(&key) {
            Some(entry) => entry,
            None => self.entries.get_or_insert_with(key.clone(), fresh),
        };
        entry.latest = entry.latest.max(now);
        let mut cx = KeyContext::new(&key, out, now, entry.timer);
        let handled = entry.state.on_item(item, &mut cx);
        entry.timer = cx.timer;
        if cx.removed {
            return handled.and(self.remove(&key, Removal::Requested, Some(now), out));
        }
        entry.set_alarm(&key, &mut self.alarms, self.lifetime);
        handled
    }

    /// Handles the first alarm, if it is due by `limit`. `clock` is `None` by event time.
    pub fn fire(
        &mut self,
        limit: Time,
        clock: Option<Time>,
        out: &mut Output<S::Output>,
    ) -> StageResult {
        let Some((alarm, key)) = self.alarms.take_due(limit) else { return Ok(()) };
        let Some(entry) = self.entries.get_mut(&key) else { return Ok(()) };
        let now = clock.unwrap_or(alarm.due);
        entry.alarm = None;
        if entry.timer == Some(alarm.due) {
            let mut cx = KeyContext::new(&key, out, now, None);
            entry.state.on_timer(&mut cx)?;
            entry.timer = cx.timer;
            if cx.removed {
                return self.remove(&key, Removal::Requested, Some(now), out);
            }
        } else if entry.due(self.lifetime) == Some(alarm.due) {
            return self.remove(&key, Removal::Expired, Some(now), out);
        }
        entry.set_alarm(&key, &mut self.alarms, self.lifetime);
        Ok(())
    }

    /// Removes the key that has gone longest without an item.
    pub fn remove_idlest(
        &mut self,
        why: Removal,
        clock: Option<Time>,
        out: &mut Output<S::Output>,
    ) -> StageResult {
        let idlest = self.entries.iter().next().map(|(key, _)| key.clone());
        idlest.map_or(Ok(()), |key| self.remove(&key, why, clock, out))
    }

    fn remove(
        &mut self,
        key: &K,
        why: Removal,
        now: Option<Time>,
        out: &mut Output<S::Output>,
    ) -> StageResult {
        let Some(entry) = self.entries.remove(key) else { return Ok(()) };
        if let Some(alarm) = entry.alarm {
            self.alarms.remove(alarm);
        }
        let mut cx = KeyContext::new(key, out, now.unwrap_or(entry.latest), None);
        entry.state.on_remove(why, &mut cx)
    }
}
