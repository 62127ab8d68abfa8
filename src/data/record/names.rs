//! The names that records of one shape share.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::Text;
use crate::extend::{HashMap, HashSet};

/// Up to so many names are searched one by one. More have an index, or whatever looks up each
/// field of a record would be quadratic in their number.
const FEW: usize = 64;

/// The names of a record's fields, in order and all different. Clones share them, so making many
/// records from one `Names` costs one allocation each. It derefs to a slice.
#[derive(Clone, Default)]
pub struct Names(Arc<Table>);

#[derive(Clone, Default)]
struct Table {
    list: Vec<Text>,
    /// The length of the names that do not fit into a `Text` itself.
    long_bytes: usize,
    index: Option<HashMap<Text, usize>>,
}

/// The error of [`Names::new`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is there twice")]
pub struct RepeatedName(Text);

impl RepeatedName {
    /// The first name that is there twice.
    pub fn name(&self) -> &str {
        &self.0
    }
}

fn index_of(list: &[Text]) -> Option<HashMap<Text, usize>> {
    (list.len() > FEW).then(|| list.iter().cloned().zip(0..).collect())
}

impl Names {
    /// The names of a record's fields, in order.
    ///
    /// # Errors
    ///
    /// A name is there twice.
    pub fn new(names: impl IntoIterator<Item: Into<Text>>) -> Result<Self, RepeatedName> {
        let list: Vec<Text> = names.into_iter().map(Into::into).collect();
        let index = index_of(&list);
        if index.as_ref().is_none_or(|index| index.len() < list.len()) {
            let mut seen = HashSet::with_capacity_and_hasher(list.len(), Default::default());
            if let Some(repeated) = list.iter().find(|name| !seen.insert(*name)) {
                return Err(RepeatedName(repeated.clone()));
            }
        }
        let long_bytes = list.iter().map(Text::heap_bytes).sum();
        Ok(Self(Arc::new(Table { list, long_bytes, index })))
    }

    /// Where the name is.
    #[inline]
    pub fn position(&self, name: &str) -> Option<usize> {
        match &self.0.index {
            None => self.iter().position(|known| **known == *name),
            Some(index) => index.get(name).copied(),
        }
    }

    #[inline]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A copy for another thread, which then has the count of its users to itself.
    #[cfg(feature = "config")]
    pub(crate) fn unshared(&self) -> Self {
        Self(Arc::new(Table::clone(&self.0)))
    }

    /// What they take beyond a `Text` each. Most names are shared, so that much is not worth counting.
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn excess_bytes(&self) -> usize {
        let Table { list, long_bytes, index } = &*self.0;
        long_bytes + index.as_ref().map_or(0, |_| list.len() * size_of::<(Text, usize)>())
    }

    /// `name` must be new.
    pub(super) fn push(&mut self, name: Text) {
        let Table { list, long_bytes, index } = Arc::make_mut(&mut self.0);
        *long_bytes += name.heap_bytes();
        if let Some(index) = index {
            index.insert(name.clone(), list.len());
        }
        list.push(name);
        if index.is_none() {
            *index = index_of(list);
        }
    }

    pub(super) fn remove(&mut self, position: usize) {
        let Table { list, long_bytes, index } = Arc::make_mut(&mut self.0);
        let name = list.remove(position);
        *long_bytes -= name.heap_bytes();
        let Some(index) = index else { return };
        index.remove(&name);
        if position < list.len() {
            index.values_mut().for_each(|later| *later -= usize::from(*later > position));
        }
    }
}

/// Has records that come from several threads share their names again, for a stage that keeps them.
#[cfg(feature = "config")]
#[derive(Default)]
pub(crate) struct SharedNames {
    seen: Names,
    shared: Names,
}

#[cfg(feature = "config")]
impl SharedNames {
    /// The same names, which most records before them have had too.
    #[inline]
    pub fn of(&mut self, names: &Names) -> &Names {
        if !self.seen.is_same(names) {
            self.seen = names.clone();
            if self.shared != *names {
                self.shared = names.clone();
            }
        }
        &self.shared
    }
}

impl Deref for Names {
    type Target = [Text];

    #[inline]
    fn deref(&self) -> &[Text] {
        &self.0.list
    }
}

impl PartialEq for Names {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other) || **self == **other
    }
}

impl Eq for Names {}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Names").field(&self.0.list).finish()
    }
}
