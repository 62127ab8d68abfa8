//! The items that one side of a join keeps for partners still to come.

use std::collections::BTreeMap;
use std::hash::Hash;

use crate::Output;
use crate::extend::HashMap;
use crate::stages::window::time::Time;
use crate::stages::window::timer_queue::{TimerId, TimerQueue};

pub(super) struct Side<K, T> {
    by_key: HashMap<K, BTreeMap<TimerId, Kept<T>>>,
    by_time: TimerQueue<K>,
}

struct Kept<T> {
    item: T,
    paired: bool,
}

impl<K: Hash + Eq + Clone, T: Clone> Side<K, T> {
    pub fn len(&self) -> usize {
        self.by_time.len()
    }

    /// How many of the items have had no partner.
    pub fn unpaired(&self) -> u64 {
        self.by_key.values().flat_map(BTreeMap::values).filter(|kept| !kept.paired).count() as u64
    }

    pub fn oldest(&self) -> Option<Time> {
        self.by_time.next_due()
    }

    /// Pairs an item with those of `other` that are at most `within` from it, and keeps it.
    pub fn meet<U: Clone>(
        &mut self,
        (key, time, item): (K, Time, T),
        other: &mut Side<K, U>,
        within: Time,
        mut emit: impl FnMut(T, U),
    ) {
        let near = TimerId::first_at(time - within)..TimerId::first_at(time + within + 1);
        let mut paired = false;
        if let Some(partners) = other.by_key.get_mut(&key) {
            for (_, partner) in partners.range_mut(near) {
                (paired, partner.paired) = (true, true);
                emit(item.clone(), partner.item.clone());
            }
        }
        let timer_id = self.by_time.add(time, key.clone());
        self.by_key.entry(key).or_default().insert(timer_id, Kept { item, paired });
    }

    /// Lets the oldest item go, if it is from `limit` or before. Gives it if it had no partner.
    pub fn forget_one(&mut self, limit: Time) -> Option<Option<T>> {
        let (timer_id, key) = self.by_time.take_due(limit)?;
        let items = self.by_key.get_mut(&key)?;
        let kept = items.remove(&timer_id)?;
        if items.is_empty() {
            self.by_key.remove(&key);
        }
        Some((!kept.paired).then_some(kept.item))
    }

    /// Lets the items from `limit` or before go, and sends on those that had no partner.
    pub fn forget(&mut self, limit: Time, unmatched: &mut Output<T>) {
        std::iter::from_fn(|| self.forget_one(limit)).flatten().for_each(|it| unmatched.emit(it));
    }
}

impl<K, T> Default for Side<K, T> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), by_time: TimerQueue::default() }
    }
}
