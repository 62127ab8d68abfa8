//! Items that report their end, and the counts that the stages keep apart from the library's.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Counts>>);

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// A hash set would keep the memory of its largest size, which the soak would take for a leak.
    pub alive: BTreeSet<u64>,
    /// By sources, and by broadcasts as copies.
    pub made: u64,
    pub copied: u64,
    pub dropped_twice: u64,
    /// Given back by a sender.
    pub refused: u64,
    pub delivered: u64,
    pub filtered: u64,
    pub skipped: u64,
    /// In the hand of a worker that was then restarted.
    pub crashed: u64,
    /// Dropped by the library.
    pub discarded: u64,
    /// Calls of the workers' item handlers.
    pub handled: u64,
    pub failures: u64,
    pub panics: u64,
    pub stalls: u64,
    /// Faults that a restart cures, and those of them that are errors.
    pub crashes: u64,
    pub cured_errors: u64,
    pub elastic_sets: u64,
    /// Made for an elastic set after its first.
    pub later_copies: u64,
    /// As the sink saw them.
    pub signals: Vec<u64>,
}

impl Ledger {
    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap()
    }

    pub fn item(&self) -> Item {
        let mut counts = self.counts();
        let id = counts.made;
        counts.made += 1;
        counts.alive.insert(id);
        Item { id, laps: Vec::new(), fate: Fate::Discarded, ledger: self.clone() }
    }
}

pub enum Fate {
    Refused,
    Delivered,
    Filtered,
    Skipped,
    Crashed,
    Discarded,
}

pub struct Item {
    pub id: u64,
    /// The laps left in each loop that it is in, innermost last.
    pub laps: Vec<u8>,
    fate: Fate,
    ledger: Ledger,
}

impl Item {
    pub fn end(mut self, fate: Fate) {
        self.fate = fate;
    }
}

impl Clone for Item {
    fn clone(&self) -> Self {
        let mut copy = self.ledger.item();
        copy.laps.clone_from(&self.laps);
        self.ledger.counts().copied += 1;
        copy
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        let counts = &mut *self.ledger.counts();
        counts.dropped_twice += u64::from(!counts.alive.remove(&self.id));
        *match self.fate {
            Fate::Refused => &mut counts.refused,
            Fate::Delivered => &mut counts.delivered,
            Fate::Filtered => &mut counts.filtered,
            Fate::Skipped => &mut counts.skipped,
            Fate::Crashed => &mut counts.crashed,
            Fate::Discarded => &mut counts.discarded,
        } += 1;
    }
}
