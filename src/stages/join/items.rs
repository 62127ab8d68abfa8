//! The items of one key and one side, by time.

use std::collections::BTreeMap;
use std::ops::Range;

#[cfg(feature = "serde")]
use serde::{Serialize, Serializer};

use crate::stages::window::timer_queue::TimerId;

const FEW: usize = 16;

/// A tree takes room for eleven items at once, and most keys have one or two.
pub(super) enum Items<T> {
    Few(Vec<(TimerId, T)>),
    #[allow(clippy::box_collection, reason = "it would make every key larger")]
    Many(Box<BTreeMap<TimerId, T>>),
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl<T> Items<T> {
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TimerId, &T)> {
        let (few, many) = match self {
            Self::Few(few) => (&few[..], None),
            Self::Many(many) => (&[][..], Some(&**many)),
        };
        few.iter().map(|(id, item)| (id, item)).chain(many.into_iter().flatten())
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, item)| item)
    }

    pub fn for_each_in(&mut self, range: Range<TimerId>, mut visit: impl FnMut(&mut T)) {
        match self {
            Self::Few(few) => {
                few.iter_mut().filter(|(id, _)| range.contains(id)).for_each(|it| visit(&mut it.1));
            }
            Self::Many(many) => many.range_mut(range).for_each(|(_, item)| visit(item)),
        }
    }

    pub fn insert(&mut self, id: TimerId, item: T) {
        match self {
            Self::Few(few) if few.len() < FEW => {
                few.reserve_exact(if few.len() < few.capacity() { 0 } else { few.len().max(1) });
                few.insert(few.partition_point(|(other, _)| *other < id), (id, item));
            }
            Self::Few(few) => {
                *self = Self::Many(Box::new(few.drain(..).chain([(id, item)]).collect()))
            }
            Self::Many(many) => drop(many.insert(id, item)),
        }
    }

    pub fn remove(&mut self, id: TimerId) -> Option<T> {
        match self {
            Self::Few(few) => Some(few.remove(few.iter().position(|(other, _)| *other == id)?).1),
            Self::Many(many) => many.remove(&id),
        }
    }
}

impl<T> FromIterator<(TimerId, T)> for Items<T> {
    fn from_iter<I: IntoIterator<Item = (TimerId, T)>>(all: I) -> Self {
        let mut items = Self::default();
        all.into_iter().for_each(|(id, item)| items.insert(id, item));
        items
    }
}

#[cfg(feature = "serde")]
impl<T: Serialize> Serialize for Items<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}
