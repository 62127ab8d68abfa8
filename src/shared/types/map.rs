//! A lookup table.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use rpds::HashTrieMapSync;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::extend::HashState;
use crate::messaging::Error;
use crate::shared::data::{Keys, hash};
use crate::shared::{Data, Shared, SharedMut, Storable};

/// A hash map whose clones share their entries, so a write costs the logarithm of its size. The
/// reply to an operation is the key's old value.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Map<K: Eq + Hash, V>(HashTrieMapSync<K, V, HashState>);

/// A change to a [`Map`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MapOp<K, V> {
    /// Sets a key's value.
    Insert(K, V),
    /// Removes a key.
    Remove(K),
    /// Gives a key the second value if it has the first. `None` stands for no entry.
    CompareAndSet(K, Option<V>, Option<V>),
    /// Removes every key. A partitioned map refuses it.
    Clear,
}

impl<K: Eq + Hash, V> Map<K, V> {
    /// The key's value.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.0.size()
    }

    /// Whether it has no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entries, in an order that differs between processes.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter()
    }
}

impl<K, V> Data for Map<K, V>
where
    K: Eq + Hash + Clone + Send + Sync + 'static,
    V: PartialEq + Clone + Send + Sync + 'static,
{
    type Op = MapOp<K, V>;
    type Reply = Option<V>;

    fn apply(&mut self, op: MapOp<K, V>) -> Option<V> {
        let old = op.key().and_then(|key| self.get(key).cloned());
        match op {
            MapOp::CompareAndSet(_, expected, _) if expected != old => {}
            MapOp::Insert(key, value) | MapOp::CompareAndSet(key, _, Some(value)) => {
                self.0.insert_mut(key, value)
            }
            MapOp::Remove(key) | MapOp::CompareAndSet(key, _, None) => _ = self.0.remove_mut(&key),
            MapOp::Clear => *self = Self::default(),
        }
        old
    }
}

impl<K, V> MapOp<K, V> {
    fn key(&self) -> Option<&K> {
        match self {
            Self::Insert(key, _) | Self::Remove(key) | Self::CompareAndSet(key, ..) => Some(key),
            Self::Clear => None,
        }
    }
}

impl<K, V> Storable for Map<K, V>
where
    K: Eq + Hash + Clone + Send + Sync + 'static + Serialize + DeserializeOwned,
    V: PartialEq + Clone + Send + Sync + 'static + Serialize + DeserializeOwned,
{
    fn __keys() -> Option<Keys<Self>> {
        Some(Keys {
            of_op: |op| op.key().map(hash),
            of_key: |key| key.downcast_ref::<K>().map(hash),
            retain: |map, stays| {
                let before = map.0.clone();
                before
                    .keys()
                    .filter(|key| !stays(hash(key)))
                    .for_each(|key| _ = map.0.remove_mut(key));
            },
            absorb: |map, part| {
                part.iter().for_each(|(k, v)| map.0.insert_mut(k.clone(), v.clone()))
            },
        })
    }
}

impl<K, V> Shared<Map<K, V>>
where
    K: Eq + Hash + Clone + Send + Sync + 'static,
    V: PartialEq + Clone + Send + Sync + 'static,
{
    /// [Gets](Self::get) one key's value. If the map is partitioned, only its group is asked.
    pub async fn lookup(&self, key: &K) -> Result<Option<V>, Error> {
        Ok(self.get_for(Some(key)).await?.get(key).cloned())
    }
}

impl<K, V> SharedMut<Map<K, V>>
where
    K: Eq + Hash + Clone + Send + Sync + 'static,
    V: PartialEq + Clone + Send + Sync + 'static,
{
    /// [Writes](Self::write) a key's value.
    pub async fn insert(&self, key: K, value: V) -> Result<(), Error> {
        self.write(MapOp::Insert(key, value)).await
    }

    /// [Writes](Self::write) the removal of a key.
    pub async fn remove(&self, key: K) -> Result<(), Error> {
        self.write(MapOp::Remove(key)).await
    }

    /// Sets the key's value to `new` if it equals `expected`, and says whether it did. `None`
    /// stands for no entry.
    pub async fn compare_and_set(
        &self,
        key: &K,
        expected: Option<&V>,
        new: Option<V>,
    ) -> Result<bool, Error> {
        let op = MapOp::CompareAndSet(key.clone(), expected.cloned(), new);
        Ok(self.update(op).await?.as_ref() == expected)
    }
}

impl<K: Eq + Hash, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Eq + Hash, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(HashTrieMapSync::new_with_hasher_and_ptr_kind(HashState::default()))
    }
}

impl<K: Eq + Hash, V> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<K: Eq + Hash + fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
