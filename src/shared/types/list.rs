//! A sequence.

use std::fmt;

use rpds::VectorSync;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messaging::Error;
use crate::shared::{Data, SharedMut, Storable};

/// A sequence whose clones share their elements, so a write costs the logarithm of its length. The
/// reply to an operation is the one element that it took out or replaced.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List<T>(VectorSync<T>);

/// A change to a [`List`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ListOp<T> {
    /// Adds an element at the end.
    Push(T),
    /// Takes the last element out.
    Pop,
    /// Replaces the element at an index. Past the end it does nothing, and the reply is `None`.
    Set(usize, T),
    /// Removes every element.
    Clear,
}

impl<T> List<T> {
    /// The element at an index.
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index)
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The elements, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.0.iter()
    }
}

impl<T: Clone + Send + Sync + 'static> Data for List<T> {
    type Op = ListOp<T>;
    type Reply = Option<T>;

    fn apply(&mut self, op: ListOp<T>) -> Option<T> {
        match op {
            ListOp::Push(element) => self.0.push_back_mut(element),
            ListOp::Pop => return self.0.last().cloned().inspect(|_| _ = self.0.drop_last_mut()),
            ListOp::Set(index, element) => {
                return self.get(index).cloned().inspect(|_| _ = self.0.set_mut(index, element));
            }
            ListOp::Clear => *self = Self::default(),
        }
        None
    }
}

impl<T: Clone + Send + Sync + 'static + Serialize + DeserializeOwned> Storable for List<T> {}

impl<T: Clone + Send + Sync + 'static> SharedMut<List<T>> {
    /// [Writes](Self::write) an element at the end.
    pub async fn push(&self, element: T) -> Result<(), Error> {
        self.write(ListOp::Push(element)).await
    }

    /// Takes the last element out, by an [`update`](Self::update).
    pub async fn pop(&self) -> Result<Option<T>, Error> {
        self.update(ListOp::Pop).await
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(VectorSync::new_sync())
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Self(elements.into_iter().collect())
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
