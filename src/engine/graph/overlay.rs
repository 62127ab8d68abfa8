//! A map that keeps its changes apart from what its copies share.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::{Index, Range, RangeBounds};
use std::sync::Arc;

/// A copy costs only as much as the changes, which also tell what an edit has touched.
#[derive(Clone)]
pub(crate) struct Overlay<K, V> {
    base: Option<Arc<BTreeMap<K, Box<V>>>>,
    /// `None` hides an entry of the base.
    changes: BTreeMap<K, Option<Box<V>>>,
}

impl<K, V> Default for Overlay<K, V> {
    fn default() -> Self {
        Self { base: None, changes: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V: Clone> Overlay<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.changes.get(key).map_or_else(|| self.in_base(key), Option::as_deref)
    }

    fn in_base<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.base.as_ref()?.get(key).map(|value| &**value)
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    /// The entry counts as changed from here on.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if let Some(base) = self.base.as_ref().filter(|_| !self.changes.contains_key(key)) {
            self.changes.insert(key.clone(), Some(base.get(key)?.clone()));
        }
        self.changes.get_mut(key)?.as_deref_mut()
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.changes.insert(key, Some(Box::new(value)));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let Some(original) = self.base.as_ref().and_then(|base| base.get(key)) else {
            return self.changes.remove(key)?.map(|value| *value);
        };
        let changed = self.changes.insert(key.clone(), None);
        changed.unwrap_or_else(|| Some(original.clone())).map(|value| *value)
    }

    pub fn range(&self, range: impl RangeBounds<K> + Clone) -> impl Iterator<Item = (&K, &V)> {
        let base = self.base.as_ref().map(|base| base.range(range.clone()));
        let mut base = base.unwrap_or_default().peekable();
        let mut changes = self.changes.range(range).peekable();
        std::iter::from_fn(move || {
            loop {
                let changed = changes.peek().map(|(key, _)| *key);
                let is_first = |(key, _): &(&K, _)| changed.is_none_or(|changed| *key < changed);
                if let Some((key, value)) = base.next_if(is_first) {
                    return Some((key, &**value));
                }
                let (key, value) = changes.next()?;
                base.next_if(|(hidden, _)| *hidden == key);
                if let Some(value) = value {
                    return Some((key, &**value));
                }
            }
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.range(..)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// The entries that are new or may have changed.
    pub fn changed(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.changes.iter().filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }

    pub fn changed_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.changes.iter_mut().filter_map(|(key, value)| Some((key, value.as_deref_mut()?)))
    }

    /// The entries of the base that have been removed.
    pub fn removed(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        let hidden = self.changes.iter().filter(|(_, value)| value.is_none());
        hidden.filter_map(|(key, _)| Some((key, self.in_base(key)?)))
    }

    /// Moves the changes into the base, which is copied only if another map still shares it.
    /// Returns the values that have made way.
    pub fn settle(&mut self) -> Vec<Box<V>> {
        if self.changes.is_empty() {
            return Vec::new();
        }
        let base = Arc::make_mut(self.base.get_or_insert_default());
        let apply = |(key, value)| match value {
            Some(value) => base.insert(key, value),
            None => base.remove(&key),
        };
        std::mem::take(&mut self.changes).into_iter().filter_map(apply).collect()
    }
}

impl<V: Clone> Overlay<String, V> {
    /// Removes the entries whose keys begin with `name/`.
    pub fn remove_within(&mut self, name: &str) {
        let keys: Vec<_> = self.range(within(name)).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| drop(self.remove(key)));
    }
}

/// The strings that begin with `name/`.
pub(super) fn within(name: &str) -> Range<String> {
    [name, "/"].concat()..[name, "0"].concat()
}

impl<K: Ord + Clone, V: Clone> Index<&K> for Overlay<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_leaves_its_copies_alone() {
        let mut random = fastrand::Rng::with_seed(0);
        let (mut overlay, mut plain) = (Overlay::<u8, u32>::default(), BTreeMap::new());
        let mut copies = (overlay.clone(), plain.clone());
        for value in 0..2000 {
            let key = random.u8(..12);
            match random.u8(..8) {
                0..3 => _ = (overlay.insert(key, value), plain.insert(key, value)),
                3 | 4 => assert_eq!(overlay.remove(&key), plain.remove(&key)),
                5 => {
                    let both = overlay.get_mut(&key).into_iter().chain(plain.get_mut(&key));
                    both.for_each(|old| *old = value);
                }
                6 => _ = overlay.settle(),
                _ => copies = (overlay.clone(), plain.clone()),
            }
            assert!(overlay.range(key..).eq(plain.range(key..)));
            assert_eq!(overlay.get(&key), plain.get(&key));
            assert!(copies.0.iter().eq(&copies.1));
        }
    }
}
