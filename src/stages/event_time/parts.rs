//! The streams of one origin, and the mark by which an item names its own.

use std::sync::Arc;

use crate::extend::HashMap;
use crate::stages::window::time::{EARLIEST, Time};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed};

const COUNT_BITS: u32 = 28;
const PART_BITS: u32 = 20;

/// An origin's tag in 15 bits, a part, and the low bits of a count. Until it is tagged, the count is
/// how many parts had been closed when the item was sent. Then it is a tick.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark(pub u64);

impl Mark {
    pub fn new(tag: u16, part: usize, count: u64) -> Self {
        let part = (part as u64).min((1 << PART_BITS) - 1);
        Self(((u64::from(tag) << PART_BITS | part) << COUNT_BITS) | (count % (1 << COUNT_BITS)))
    }

    pub fn tag(self) -> u16 {
        (self.0 >> (PART_BITS + COUNT_BITS)) as u16
    }

    pub fn part(self) -> usize {
        (self.stream() % (1 << PART_BITS)) as usize
    }

    /// The tag and the part.
    pub fn stream(self) -> u64 {
        self.0 >> COUNT_BITS
    }

    /// Its whole count, given one that is not far from it.
    pub fn count_near(self, near: u64) -> u64 {
        let spare = u64::BITS - COUNT_BITS;
        near.saturating_add_signed((self.0.wrapping_sub(near) << spare).cast_signed() >> spare)
    }
}

pub(super) struct Part {
    pub name: String,
    /// Which closing ended it, and the tick by which its items had been tagged.
    pub closed: Option<(u64, Option<u64>)>,
    /// How far it was when a stage below last looked.
    pub time: Time,
}

/// What a source tells of its streams. A stream holds all windows open from when it is opened.
#[derive(Clone, Default)]
pub(crate) struct Parts(pub(super) Arc<Roster>);

#[derive(Default)]
pub(super) struct Roster {
    pub all: Mutex<Vec<Part>>,
    indexes: Mutex<HashMap<String, usize>>,
    closings: AtomicU64,
    is_followed: AtomicBool,
    may_merge: AtomicBool,
}

impl Parts {
    /// Gives the part's index, which stays if it is opened again.
    pub fn open(&self, name: &str) -> usize {
        let (mut indexes, mut all) = (self.0.indexes.lock(), self.0.all.lock());
        let index = *indexes.entry(name.to_owned()).or_insert(all.len());
        match all.get_mut(index) {
            Some(part) => part.closed = None,
            None => all.push(Part { name: name.to_owned(), closed: None, time: EARLIEST }),
        }
        index
    }

    pub fn len(&self) -> usize {
        self.0.all.lock().len()
    }

    /// For when all its items have been sent.
    pub fn close(&self, index: usize) {
        let mut all = self.0.all.lock();
        let closing = self.0.closings.fetch_add(1, Relaxed) + 1;
        all.get_mut(index).into_iter().for_each(|part| part.closed = Some((closing, None)));
    }

    /// For an item of that part, unless no stage asks.
    #[inline]
    pub fn mark(&self, index: usize) -> Option<Mark> {
        self.0.is_followed.load(Relaxed).then(|| Mark::new(0, index, self.0.closings.load(Relaxed)))
    }

    /// Says whether a stage below goes by the marks, and whether no stage minds the parts' order.
    pub fn follow(&self, is_followed: bool, may_merge: bool) {
        self.0.is_followed.store(is_followed, Relaxed);
        self.0.may_merge.store(may_merge, Relaxed);
    }

    pub fn may_merge(&self) -> bool {
        self.0.may_merge.load(Relaxed)
    }

    /// Of these parts, the one that is furthest behind in event time, and the one furthest ahead.
    pub fn ends_among(
        &self,
        indexes: impl Iterator<Item = usize> + Clone,
    ) -> Option<(usize, usize)> {
        let all = self.0.all.lock();
        let time = |&index: &usize| (all.get(index).map(|part| part.time), index);
        indexes.clone().min_by_key(time).zip(indexes.max_by_key(time))
    }

    /// Notes that the items sent before this one have `tick` or an earlier one.
    pub(super) fn note_tagged(&self, mark: Mark, tick: u64) {
        let seen = mark.count_near(self.0.closings.load(Relaxed));
        for (closing, tagged) in self.0.all.lock().iter_mut().filter_map(|it| it.closed.as_mut()) {
            if *closing <= seen {
                tagged.get_or_insert(tick);
            }
        }
    }
}
