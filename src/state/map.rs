//! A map that is saved by what has changed.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};

#[cfg(feature = "serde")]
use serde::{Serialize, de::DeserializeOwned};

use super::linked::{Linked, Place};
#[cfg(feature = "serde")]
use super::stable_hash;
#[cfg(feature = "serde")]
use crate::{Checkpoint, SavedState, StageResult};

/// A hash map for a stage's state. A checkpoint saves only the entries that have changed, so its
/// cost does not grow with the map. Entries keep the order in which they were added, also in a
/// later run.
///
/// Mark the field `#[state]`, or call `save` and `restore` from the stage's hooks. A stage can save
/// one such map.
pub struct StateMap<K, V> {
    slots: Linked<K, Slot<V>>,
    /// The saved entries that may have changed since. Another may have taken the place of one.
    changed: Vec<Place>,
    removed: Vec<u64>,
    /// The last number given. It is `None` until the stage's saved entries are those of this map.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    last: Option<u64>,
}

struct Slot<V> {
    value: V,
    /// Twice the number of its saved entry, plus one if it is saved as it is. Those that have no entry
    /// have 0, and are behind all the others.
    saved: u64,
}

impl<V> Slot<V> {
    fn number(&self) -> u64 {
        self.saved / 2
    }

    fn is_clean(&self) -> bool {
        self.saved % 2 == 1
    }

    #[cfg(feature = "serde")]
    fn set_saved(&mut self, number: u64) {
        self.saved = 2 * number + 1;
    }

    fn unsave(&mut self, removed: &mut Vec<u64>) {
        removed.extend(Some(self.number()).filter(|&number| number > 0));
        self.saved = 0;
    }
}

impl<K, V> StateMap<K, V> {
    /// An empty map.
    pub fn new() -> Self {
        Self { slots: Linked::new(), changed: Vec::new(), removed: Vec::new(), last: None }
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The entries, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.slots.oldest_first().map(|(key, slot)| (key, &slot.value))
    }

    /// Their values.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Removes all entries.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    /// Has the processor fetch the entries of keys that are about to be looked up, which is several times
    /// as fast for many at once. `touch` may read what a value points to. It does nothing in a small map.
    pub fn prefetch(&self, hashes: impl Iterator<Item = u64>, mut touch: impl FnMut(&V)) {
        if self.len() >= 4096 {
            self.slots.warm(&Vec::from_iter(hashes), |slot| touch(&slot.value));
        }
    }

    /// What hashes its keys, for [`find_mut`](Self::find_mut).
    pub fn hasher(&self) -> &impl BuildHasher {
        &self.slots.hasher
    }
}

impl<K: Hash + Eq + Clone, V> StateMap<K, V> {
    /// The value of a key.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.slots.at(self.place_of(key)?).map(|(_, slot)| &slot.value)
    }

    #[inline]
    fn place_of<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Place>
    where
        K: Borrow<Q>,
    {
        self.slots.find(self.slots.hasher.hash_one(key), |other| other.borrow() == key)
    }

    #[inline]
    fn touch(&mut self, place: Place) -> Option<&mut V> {
        let (_, slot) = self.slots.at_mut(place)?;
        if slot.is_clean() {
            slot.saved -= 1;
            self.changed.push(place);
        }
        Some(&mut slot.value)
    }

    /// The same, to be changed. The next checkpoint saves it.
    #[inline]
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.touch(self.place_of(key)?)
    }

    /// The same for a key that is costly to make, given its hash and a test for it.
    #[inline]
    pub fn find_mut(&mut self, hash: u64, is_key: impl FnMut(&K) -> bool) -> Option<&mut V> {
        self.touch(self.slots.find(hash, is_key)?)
    }

    /// The value of a key, which `new` makes if there is none.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        let hash = self.slots.hasher.hash_one(&key);
        let place = match self.slots.find(hash, |other| *other == key) {
            Some(place) => place,
            None => self.slots.push(hash, key, Slot { value: new(), saved: 0 }),
        };
        self.touch(place).expect("it has just been found or added")
    }

    /// Sets a key's value, and gives the old one. A key that was there keeps its place.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let mut new = Some(value);
        let kept = self.get_or_insert_with(key, || new.take().expect("it is called once"));
        new.map(|new| std::mem::replace(kept, new))
    }

    /// Makes a key the newest, and gives its value.
    pub fn move_to_back<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let place = self.place_of(key)?;
        self.slots.move_to_back(place);
        let (_, slot) = self.slots.at_mut(place)?;
        slot.unsave(&mut self.removed);
        Some(&mut slot.value)
    }

    /// Takes a key's value out.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (_, mut slot) = self.slots.remove(self.place_of(key)?)?;
        slot.unsave(&mut self.removed);
        Some(slot.value)
    }

    /// Takes the oldest entry out.
    pub fn pop_front(&mut self) -> Option<(K, V)> {
        let (key, mut slot) = self.slots.remove(self.slots.oldest()?)?;
        slot.unsave(&mut self.removed);
        Some((key, slot.value))
    }
}

#[cfg(feature = "serde")]
impl<K: Hash + Eq + Clone + Serialize + DeserializeOwned, V> StateMap<K, V> {
    /// For `on_checkpoint`: saves what has changed, as the checkpoint's entries. Needs the feature
    /// `serde`.
    pub fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult
    where
        V: Serialize,
    {
        self.save_each(checkpoint, |to, number, key, value| to.save_entry(number, &(key, value)))
    }

    /// The same, for values of which only a part is worth saving.
    pub fn save_as<S: Serialize>(
        &mut self,
        checkpoint: &mut Checkpoint,
        part: impl Fn(&V) -> S,
    ) -> StageResult {
        self.save_each(checkpoint, |to, number, key, it| to.save_entry(number, &(key, part(it))))
    }

    fn save_each(
        &mut self,
        checkpoint: &mut Checkpoint,
        save: impl Fn(&mut Checkpoint, u64, &K, &V) -> StageResult,
    ) -> StageResult {
        if !checkpoint.wants_state() {
            return Ok(());
        }
        let unsaved = || self.slots.newest_first().take_while(|(.., slot)| slot.saved == 0);
        let (new, mut first_new) =
            unsaved().fold((0, None), |(count, _), it| (count + 1, Some(it.0)));
        checkpoint.check_keys(unsaved().map(|(_, key, _)| stable_hash(key)))?;
        // One pass in order is then quicker than a search for each, and leaves nothing to merge.
        let is_mostly_changed = self.changed.len() * 2 > self.len();
        let is_all_new = new == self.len() && (self.last.is_none() || !self.removed.is_empty());
        if is_mostly_changed || is_all_new {
            checkpoint.clear_entries();
            (self.changed, self.removed, self.last) = (Vec::new(), Vec::new(), None);
            first_new = self.slots.oldest();
        }
        std::mem::take(&mut self.removed).into_iter().for_each(|it| checkpoint.remove_entry(it));
        for place in std::mem::take(&mut self.changed) {
            let is_stale = |(_, slot): &(_, &mut Slot<V>)| slot.saved > 0 && !slot.is_clean();
            if let Some((key, slot)) = self.slots.at_mut(place).filter(is_stale) {
                save(checkpoint, slot.number(), key, &slot.value)?;
                slot.set_saved(slot.number());
            }
        }
        let last = self.last.get_or_insert(0);
        self.slots.try_for_each_from(first_new, |key, slot| {
            *last += 1;
            save(checkpoint, *last, key, &slot.value).map(|()| slot.set_saved(*last))
        })
    }

    /// For `on_restore`: adds the saved entries.
    pub fn restore(&mut self, saved: &SavedState) -> StageResult
    where
        V: DeserializeOwned,
    {
        self.restore_as(saved, |_, value| Ok(Some(value)))
    }

    /// The same for what [`save_as`](Self::save_as) has saved. `make` gives `None` for a key that is
    /// not wanted.
    pub fn restore_as<S: DeserializeOwned>(
        &mut self,
        saved: &SavedState,
        mut make: impl FnMut(&K, S) -> StageResult<Option<V>>,
    ) -> StageResult {
        let is_continued = saved.is_continued() && self.is_empty();
        let mut last = 0;
        for entry in saved.read_entries() {
            let (number, (key, value)): (_, (K, _)) = entry?;
            last = number;
            let is_own = saved.is_own_key(|| stable_hash(&key));
            let Some(value) = (if is_own { make(&key, value)? } else { None }) else {
                self.removed.extend(is_continued.then_some(number));
                continue;
            };
            let mut slot = Slot { value, saved: 0 };
            if is_continued {
                slot.set_saved(number);
            }
            if self.place_of(&key).is_some() {
                // Two keys read back as equal if serde skips what tells them apart.
                return Err(SavedState::misfit("two of its keys are now equal"));
            }
            self.slots.push(self.slots.hasher.hash_one(&key), key, slot);
        }
        self.last = is_continued.then_some(last);
        Ok(())
    }
}

impl<K, V> Default for StateMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for StateMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
