//! What is due, and when.

use std::collections::BTreeMap;

use super::time::{NEVER, Time};

/// Entries in order of time, and at equal times in the order they were added.
pub struct TimerQueue<E> {
    entries: BTreeMap<Ticket, E>,
    added: u64,
}

/// An entry's place in an [`TimerQueue`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub due: Time,
    number: u64,
}

impl Ticket {
    /// Comes before every other ticket that is due at `due`.
    pub fn first_at(due: Time) -> Self {
        Self { due, number: 0 }
    }
}

impl<E> TimerQueue<E> {
    pub fn add(&mut self, due: Time, entry: E) -> Ticket {
        self.added += 1;
        let ticket = Ticket { due, number: self.added };
        self.entries.insert(ticket, entry);
        ticket
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<E> {
        self.entries.remove(&ticket)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.entries.first_key_value().map(|(ticket, _)| ticket.due)
    }

    /// Takes the first entry if it is due at or before `now`.
    pub fn take_due(&mut self, now: Time) -> Option<(Ticket, E)> {
        let first = self.entries.first_entry()?;
        (first.key().due <= now).then(|| first.remove_entry())
    }

    pub fn take_first(&mut self) -> Option<(Ticket, E)> {
        self.take_due(NEVER)
    }
}

impl<E> Default for TimerQueue<E> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), added: 0 }
    }
}
