//! A set.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use rpds::HashTrieSetSync;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::extend::HashState;
use crate::messaging::Error;
use crate::shared::data::{Keys, hash};
use crate::shared::{Data, Shared, SharedMut, Storable};

/// A hash set whose clones share their members, so a write costs the logarithm of its size. The
/// reply to an operation is whether it changed the set.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Set<T: Eq + Hash>(HashTrieSetSync<T, HashState>);

/// A change to a [`Set`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SetOp<T> {
    /// Adds a member.
    Insert(T),
    /// Removes a member.
    Remove(T),
    /// Removes every member. A partitioned set refuses it.
    Clear,
}

impl<T: Eq + Hash> Set<T> {
    /// Whether this is a member.
    pub fn contains<Q: Eq + Hash + ?Sized>(&self, member: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        self.0.contains(member)
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        self.0.size()
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The members, in an order that differs between processes.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T: Eq + Hash + Clone + Send + Sync + 'static> Data for Set<T> {
    type Op = SetOp<T>;
    type Reply = bool;

    fn apply(&mut self, op: SetOp<T>) -> bool {
        let before = self.len();
        match op {
            SetOp::Insert(member) => self.0.insert_mut(member),
            SetOp::Remove(member) => _ = self.0.remove_mut(&member),
            SetOp::Clear => *self = Self::default(),
        }
        self.len() != before
    }
}

impl<T> Storable for Set<T>
where
    T: Eq + Hash + Clone + Send + Sync + 'static + Serialize + DeserializeOwned,
{
    fn __keys() -> Option<Keys<Self>> {
        Some(Keys {
            of_op: |op| match op {
                SetOp::Insert(member) | SetOp::Remove(member) => Some(hash(member)),
                SetOp::Clear => None,
            },
            of_key: |member| member.downcast_ref::<T>().map(hash),
            retain: |set, stays| {
                let before = set.clone();
                before.iter().filter(|m| !stays(hash(m))).for_each(|m| _ = set.0.remove_mut(m));
            },
            absorb: |set, part| part.iter().for_each(|member| set.0.insert_mut(member.clone())),
        })
    }
}

impl<T: Eq + Hash + Clone + Send + Sync + 'static> Shared<Set<T>> {
    /// [Gets](Self::get) whether this is a member. If the set is partitioned, only its group is asked.
    pub async fn contains(&self, member: &T) -> Result<bool, Error> {
        Ok(self.get_for(Some(member)).await?.contains(member))
    }
}

impl<T: Eq + Hash + Clone + Send + Sync + 'static> SharedMut<Set<T>> {
    /// [Writes](Self::write) a member.
    pub async fn insert(&self, member: T) -> Result<(), Error> {
        self.write(SetOp::Insert(member)).await
    }

    /// [Writes](Self::write) the removal of a member.
    pub async fn remove(&self, member: T) -> Result<(), Error> {
        self.write(SetOp::Remove(member)).await
    }
}

impl<T: Eq + Hash> Clone for Set<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Eq + Hash> Default for Set<T> {
    fn default() -> Self {
        Self(HashTrieSetSync::new_with_hasher_with_ptr_kind(HashState::default()))
    }
}

impl<T: Eq + Hash> FromIterator<T> for Set<T> {
    fn from_iter<I: IntoIterator<Item = T>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl<T: Eq + Hash + fmt::Debug> fmt::Debug for Set<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
