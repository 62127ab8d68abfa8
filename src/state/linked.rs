//! A hash map that keeps its entries in the order in which they were added, with little memory for each.
//!
//! Entries lie in pages, and name each other by 32-bit places, which stay the same while they are there.

use std::hash::{BuildHasher, Hash};
use std::hint::black_box;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Where an entry is.
pub(super) type Place = u32;

const NONE: Place = Place::MAX;
/// One vector would be copied as it grows, and so take half as much again.
const PAGE: usize = 1024;

struct Entry<K, V> {
    key: K,
    value: V,
    older: Place,
    newer: Place,
}

pub(super) struct Linked<K, V> {
    pages: Vec<Vec<Option<Entry<K, V>>>>,
    /// With each place is part of its key's hash, so that the table can grow without a look at the keys.
    index: HashTable<(Place, u32)>,
    free: Vec<Place>,
    oldest: Place,
    newest: Place,
    pub hasher: DefaultHashBuilder,
}

/// The table goes by both ends of a hash.
#[inline]
fn spread(part: u32) -> u64 {
    u64::from(part) << 32 | u64::from(part)
}

impl<K, V> Linked<K, V> {
    pub fn new() -> Self {
        let (pages, index, free, hasher) = Default::default();
        Self { pages, index, free, oldest: NONE, newest: NONE, hasher }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    fn entry(&self, place: Place) -> Option<&Entry<K, V>> {
        self.pages.get(place as usize / PAGE)?.get(place as usize % PAGE)?.as_ref()
    }

    #[inline]
    fn entry_mut(&mut self, place: Place) -> Option<&mut Entry<K, V>> {
        self.pages.get_mut(place as usize / PAGE)?.get_mut(place as usize % PAGE)?.as_mut()
    }

    #[inline]
    pub fn at(&self, place: Place) -> Option<(&K, &V)> {
        self.entry(place).map(|entry| (&entry.key, &entry.value))
    }

    #[inline]
    pub fn at_mut(&mut self, place: Place) -> Option<(&K, &mut V)> {
        self.entry_mut(place).map(|entry| (&entry.key, &mut entry.value))
    }

    pub fn oldest(&self) -> Option<Place> {
        Some(self.oldest).filter(|place| *place != NONE)
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (&K, &V)> {
        let entries = std::iter::successors(self.entry(self.oldest), |it| self.entry(it.newer));
        entries.map(|entry| (&entry.key, &entry.value))
    }

    #[cfg(feature = "serde")]
    pub fn newest_first(&self) -> impl Iterator<Item = (Place, &K, &V)> {
        let at = |place| Some((place, self.entry(place)?));
        let entries = std::iter::successors(at(self.newest), move |(_, it)| at(it.older));
        entries.map(|(place, entry)| (place, &entry.key, &entry.value))
    }

    /// Visits the entries from `place` to the newest.
    #[cfg(feature = "serde")]
    pub fn try_for_each_from<E>(
        &mut self,
        place: Option<Place>,
        mut visit: impl FnMut(&K, &mut V) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut place = place.unwrap_or(NONE);
        while let Some(entry) = self.entry_mut(place) {
            visit(&entry.key, &mut entry.value)?;
            place = entry.newer;
        }
        Ok(())
    }

    #[inline]
    pub fn find(&self, hash: u64, mut is_key: impl FnMut(&K) -> bool) -> Option<Place> {
        let is_it = |&(place, part): &(Place, u32)| {
            part == hash as u32 && self.entry(place).is_some_and(|entry| is_key(&entry.key))
        };
        self.index.find(spread(hash as u32), is_it).map(|(place, _)| *place)
    }

    /// Reads what [`find`](Self::find) will, a step for all at a time, so that the waits for memory overlap.
    pub fn warm(&self, hashes: &[u64], mut touch: impl FnMut(&V)) {
        for hashes in hashes.chunks(64) {
            let mut places = [NONE; 64];
            for (place, &hash) in places.iter_mut().zip(hashes) {
                let found = self.index.find(spread(hash as u32), |it| it.1 == hash as u32);
                *place = found.map_or(NONE, |it| it.0);
            }
            places.iter().for_each(|it| _ = black_box(self.entry(*it).map(|entry| entry.older)));
            places.iter().filter_map(|it| self.entry(*it)).for_each(|entry| touch(&entry.value));
        }
    }

    /// The key must be new, and have this hash.
    pub fn push(&mut self, hash: u64, key: K, value: V) -> Place {
        let place = self.free.pop().unwrap_or_else(|| {
            if self.pages.last().is_none_or(|page| page.len() == PAGE) {
                self.pages.push(Vec::with_capacity(if self.pages.is_empty() { 1 } else { PAGE }));
            }
            self.pages.last_mut().into_iter().for_each(|page| page.push(None));
            Place::try_from(self.len() + 1).expect("a map has under 2^32 entries") - 1
        });
        let entry = Entry { key, value, older: NONE, newer: NONE };
        self.pages[place as usize / PAGE][place as usize % PAGE] = Some(entry);
        self.index.insert_unique(spread(hash as u32), (place, hash as u32), |it| spread(it.1));
        self.link_last(place);
        place
    }

    pub fn move_to_back(&mut self, place: Place) {
        self.unlink(place);
        self.link_last(place);
    }

    fn link_last(&mut self, place: Place) {
        self.join(self.newest, place);
        self.join(place, NONE);
    }

    fn unlink(&mut self, place: Place) {
        if let Some(&Entry { older, newer, .. }) = self.entry(place) {
            self.join(older, newer);
        }
    }

    fn join(&mut self, older: Place, newer: Place) {
        match self.entry_mut(older) {
            Some(entry) => entry.newer = newer,
            None => self.oldest = newer,
        }
        match self.entry_mut(newer) {
            Some(entry) => entry.older = older,
            None => self.newest = older,
        }
    }

    pub fn remove(&mut self, place: Place) -> Option<(K, V)>
    where
        K: Hash,
    {
        self.unlink(place);
        let Entry { key, value, .. } =
            self.pages[place as usize / PAGE][place as usize % PAGE].take()?;
        let hash = spread(self.hasher.hash_one(&key) as u32);
        match self.index.find_entry(hash, |it| it.0 == place) {
            Ok(entry) => drop(entry.remove()),
            // The key's hash has changed, against the rules of any map.
            Err(_) => self.index.retain(|it| it.0 != place),
        }
        self.free.push(place);
        if self.index.is_empty() && self.pages.len() > 1 {
            (self.pages, self.index, self.free) = Default::default();
        }
        Some((key, value))
    }
}
