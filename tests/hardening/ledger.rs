//! Items that report their end, and the counts that the stages keep apart from the library's.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;

use crate::model::{Value, stamp};
use crate::signals::{Place, Sightings};

#[derive(Clone, Default)]
pub struct Ledger(Arc<Books>);

#[derive(Default)]
struct Books {
    counts: Mutex<Counts>,
    /// `None` in the soak, where nothing may grow.
    record: Mutex<Option<Record>>,
    /// Whether the sources that keep copies open may end.
    released: watch::Sender<bool>,
}

/// What happened to each item and signal.
#[derive(Default)]
pub struct Record {
    /// What the sources made, but for what a sender gave back.
    pub sent: Vec<Value>,
    /// The tag of a part, with the hash of an item as it came in.
    pub entered: HashSet<(u64, u64)>,
    pub entered_twice: Vec<Value>,
    pub delivered: Vec<Value>,
    pub sightings: Sightings,
}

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
    /// The sends of the sender that have begun, and those that are complete.
    pub sends_begun: u64,
    pub sends_done: u64,
    /// The injected ones, as the sink saw them.
    pub signals: Vec<u64>,
}

impl Ledger {
    pub fn with_record() -> Self {
        Self(Arc::new(Books { record: Mutex::new(Some(Record::default())), ..Books::default() }))
    }

    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.counts.lock().unwrap()
    }

    pub fn note(&self, write: impl FnOnce(&mut Record)) {
        self.0.record.lock().unwrap().as_mut().map(write);
    }

    pub fn take_record(&self) -> Record {
        self.0.record.lock().unwrap().take().unwrap()
    }

    pub fn release(&self) {
        self.0.released.send_replace(true);
    }

    pub async fn released(self) {
        self.0.released.subscribe().wait_for(|released| *released).await.unwrap();
    }

    pub fn item(&self, source: u64, number: u64) -> Item {
        let value = Value { source, number, hash: stamp(stamp(0, source), number) };
        self.note(|record| record.sent.push(value));
        self.make(value)
    }

    fn make(&self, value: Value) -> Item {
        let mut counts = self.counts();
        let id = counts.made;
        counts.made += 1;
        counts.alive.insert(id);
        let (laps, places) = Default::default();
        Item { id, value, laps, places, fate: Fate::Discarded, ledger: self.clone() }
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
    pub value: Value,
    pub places: Vec<Place>,
    /// The laps left in each loop that it is in, innermost last.
    pub laps: Vec<u8>,
    fate: Fate,
    ledger: Ledger,
}

impl Item {
    /// Passes into the part with this tag.
    pub fn enter(&mut self, tag: u64) {
        self.ledger.note(|record| {
            if !record.entered.insert((tag, self.value.hash)) {
                record.entered_twice.push(self.value);
            }
        });
        self.value = self.value.stamped(tag);
    }

    pub fn end(mut self, fate: Fate) {
        match fate {
            Fate::Refused => self.ledger.note(|it| it.sent.retain(|sent| *sent != self.value)),
            Fate::Delivered => self.ledger.note(|it| it.delivered.push(self.value)),
            _ => {}
        }
        self.fate = fate;
    }
}

impl Clone for Item {
    fn clone(&self) -> Self {
        let mut copy = self.ledger.make(self.value);
        copy.places.clone_from(&self.places);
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
