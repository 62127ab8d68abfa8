//! What is due, and when.

use std::collections::BTreeMap;

use super::time::Time;

/// Entries in order of time, and at equal times in the order they were added.
pub struct TimerQueue<E> {
    entries: BTreeMap<TimerId, E>,
    added: u64,
}

/// An entry's place in a [`TimerQueue`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(Rust, packed(8))]
pub struct TimerId {
    pub due: Time,
    number: u64,
}

impl TimerId {
    /// Comes before every other id that is due at `due`.
    pub fn first_at(due: Time) -> Self {
        Self { due, number: 0 }
    }
}

impl<E> TimerQueue<E> {
    pub fn add(&mut self, due: Time, entry: E) -> TimerId {
        self.added += 1;
        let timer_id = TimerId { due, number: self.added };
        self.entries.insert(timer_id, entry);
        timer_id
    }

    /// Adds an entry that was saved. It keeps its id, unless another replica's has that.
    #[cfg(feature = "serde")]
    pub fn restore(&mut self, timer_id: TimerId, entry: E) -> TimerId {
        if self.entries.contains_key(&timer_id) {
            return self.add(timer_id.due, entry);
        }
        self.added = self.added.max(timer_id.number);
        self.entries.insert(timer_id, entry);
        timer_id
    }

    pub fn remove(&mut self, timer_id: TimerId) -> Option<E> {
        self.entries.remove(&timer_id)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.entries.first_key_value().map(|(timer_id, _)| timer_id.due)
    }

    /// Takes the first entry if it is due at or before `now`.
    pub fn take_due(&mut self, now: Time) -> Option<(TimerId, E)> {
        let first = self.entries.first_entry()?;
        (first.key().due <= now).then(|| first.remove_entry())
    }
}

impl<E> Default for TimerQueue<E> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), added: 0 }
    }
}
