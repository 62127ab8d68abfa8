//! A map that is saved by what has changed.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};

use hashlink::LinkedHashMap;
use hashlink::linked_hash_map::RawEntryMut;
#[cfg(feature = "serde")]
use serde::{Serialize, de::DeserializeOwned};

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
    slots: LinkedHashMap<K, Slot<V>>,
    /// The saved keys whose values may have changed since.
    changed: Vec<K>,
    removed: Vec<u64>,
    /// The last number given. It is `None` until the stage's saved entries are those of this map.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    last: Option<u64>,
}

struct Slot<V> {
    value: V,
    /// That of its saved entry, or 0. Those that have none are behind all the others.
    number: u64,
    /// It is saved as it is.
    is_clean: bool,
}

impl<V> Slot<V> {
    fn new(value: V) -> Self {
        Self { value, number: 0, is_clean: false }
    }

    #[inline]
    fn touch<K: Clone>(&mut self, key: &K, changed: &mut Vec<K>) -> &mut V {
        if self.is_clean {
            self.is_clean = false;
            changed.push(key.clone());
        }
        &mut self.value
    }

    fn unsave(&mut self, removed: &mut Vec<u64>) {
        removed.extend(Some(std::mem::take(&mut self.number)).filter(|&number| number > 0));
        self.is_clean = false;
    }
}

impl<K, V> StateMap<K, V> {
    /// An empty map.
    pub fn new() -> Self {
        Self { slots: LinkedHashMap::new(), changed: Vec::new(), removed: Vec::new(), last: None }
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The entries, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.slots.iter().map(|(key, slot)| (key, &slot.value))
    }

    /// Their values.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.values().map(|slot| &slot.value)
    }

    /// Removes all entries.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    /// What hashes its keys, for [`find_mut`](Self::find_mut).
    pub fn hasher(&self) -> &impl BuildHasher {
        self.slots.hasher()
    }
}

impl<K: Hash + Eq + Clone, V> StateMap<K, V> {
    /// The value of a key.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.slots.get(key).map(|slot| &slot.value)
    }

    /// The same, to be changed. The next checkpoint saves it.
    #[inline]
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.find_mut(self.slots.hasher().hash_one(key), |other| other.borrow() == key)
    }

    /// The same for a key that is costly to make, given its hash and a test for it.
    #[inline]
    pub fn find_mut(&mut self, hash: u64, is_key: impl FnMut(&K) -> bool) -> Option<&mut V> {
        let RawEntryMut::Occupied(entry) = self.slots.raw_entry_mut().from_hash(hash, is_key)
        else {
            return None;
        };
        let (key, slot) = entry.into_key_value();
        Some(slot.touch(key, &mut self.changed))
    }

    /// The value of a key, which `new` makes if there is none.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        let (key, slot) = match self.slots.raw_entry_mut().from_key(&key) {
            RawEntryMut::Occupied(entry) => entry.into_key_value(),
            RawEntryMut::Vacant(place) => place.insert(key, Slot::new(new())),
        };
        slot.touch(key, &mut self.changed)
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
        let slot = self.slots.to_back(key)?;
        slot.unsave(&mut self.removed);
        Some(&mut slot.value)
    }

    /// Takes a key's value out.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut slot = self.slots.remove(key)?;
        slot.unsave(&mut self.removed);
        Some(slot.value)
    }

    /// Takes the oldest entry out.
    pub fn pop_front(&mut self) -> Option<(K, V)> {
        let (key, mut slot) = self.slots.pop_front()?;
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
        let new = self.slots.values().rev().take_while(|slot| slot.number == 0).count();
        checkpoint.check_keys(self.slots.keys().rev().take(new).map(stable_hash))?;
        // One pass in order is then quicker than a search for each, and leaves nothing to merge.
        let is_mostly_changed = self.changed.len() * 2 > self.len();
        let is_all_new = new == self.len() && (self.last.is_none() || !self.removed.is_empty());
        if is_mostly_changed || is_all_new {
            checkpoint.clear_entries();
            (self.changed, self.removed, self.last) =
                (Vec::new(), Vec::new(), Some(self.len() as u64));
            for ((key, slot), number) in self.slots.iter_mut().zip(1..) {
                save(checkpoint, number, key, &slot.value)?;
                (slot.number, slot.is_clean) = (number, true);
            }
            return Ok(());
        }
        std::mem::take(&mut self.removed).into_iter().for_each(|it| checkpoint.remove_entry(it));
        for key in std::mem::take(&mut self.changed) {
            if let Some(slot) = self.slots.get_mut(&key).filter(|slot| slot.number > 0) {
                save(checkpoint, slot.number, &key, &slot.value)?;
                slot.is_clean = true;
            }
        }
        let last = self.last.insert(self.last.unwrap_or(0) + new as u64);
        for ((key, slot), number) in self.slots.iter_mut().rev().zip((0..=*last).rev()).take(new) {
            save(checkpoint, number, key, &slot.value)?;
            (slot.number, slot.is_clean) = (number, true);
        }
        Ok(())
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
            let number = if is_continued { number } else { 0 };
            if self.slots.insert(key, Slot { value, number, is_clean: is_continued }).is_some() {
                // Two keys read back as equal if serde skips what tells them apart.
                return Err(SavedState::misfit("two of its keys are now equal"));
            }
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
