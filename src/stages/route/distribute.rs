//! The ways to share a flow among several.

use std::fmt;
use std::hash::Hash;

use super::distributor::{Strategy, while_all_have_room, while_any_has_room};
use super::{Outputs, Turn};
use crate::extend::stable_hash;
use crate::prelude::*;

/// How [`Flow::distribute`] chooses the outputs for an item.
pub struct Distribute<T> {
    name: &'static str,
    passes_full_outputs: bool,
    strategy: Box<dyn Strategy<T>>,
}

impl<T: 'static> Distribute<T> {
    fn new(
        name: &'static str,
        strategy: impl FnMut(T, &mut Outputs<'_, T>) -> StageResult + Send + 'static,
    ) -> Self {
        Self { name, passes_full_outputs: false, strategy: Box::new(strategy) }
    }

    /// Each item goes to the next output in turn. A closed output loses its turn.
    pub fn round_robin() -> Self {
        Self::in_turn("round_robin", |outputs, index| outputs.is_open(index))
    }

    /// Each item goes to the next output in turn that has room, so a slow branch gets fewer items
    /// and holds no other back. Small [capacities](Flow::capacity) make the shares follow closely.
    pub fn first_free() -> Self {
        let in_turn = Self::in_turn("first_free", |outputs, index| outputs.is_free(index));
        Self { passes_full_outputs: true, ..in_turn }
    }

    fn in_turn(
        name: &'static str,
        eligible: impl Fn(&Outputs<'_, T>, usize) -> bool + Send + 'static,
    ) -> Self {
        let mut turn = Turn::default();
        Self::new(name, move |item, outputs| {
            // The only output with room may have closed since this item was taken.
            let chosen = turn
                .find(outputs.count(), |index| eligible(outputs, index))
                .or_else(|| turn.find(outputs.count(), |index| outputs.is_open(index)));
            let Some(index) = chosen else { return Ok(()) };
            turn.move_past(index);
            outputs.emit(index, item)
        })
    }

    /// Every output gets a clone of each item.
    pub fn broadcast() -> Self
    where
        T: Clone,
    {
        Self::new("broadcast", to_all)
    }

    /// Items with equal keys go to the same output, in order. Those of a closed output are dropped
    /// and counted.
    ///
    /// For a given number of outputs, a key goes to the same one in every run of one build of a
    /// program. Another build may choose differently. So to split a share again into the same
    /// number of outputs, change the key, say to `(key, 2)`.
    pub fn by_key<K: Hash>(mut key: impl FnMut(&T) -> K + Send + 'static) -> Self {
        Self::new("by_key", move |item, outputs| {
            // With the key alone, a later split of one share would leave some of its outputs idle.
            let salted = (outputs.count(), key(&item));
            let hash = stable_hash(salted);
            outputs.emit((hash % outputs.count() as u64) as usize, item)
        })
    }

    /// Each item goes to the first output for which `accepts(index, &item)` holds. An item that
    /// none accepts is dropped and counted. For two outputs there is [`Flow::partition`].
    pub fn by_predicate(mut accepts: impl FnMut(usize, &T) -> bool + Send + 'static) -> Self {
        Self::new("by_predicate", move |item, outputs| {
            let chosen = (0..outputs.count()).find(|&index| accepts(index, &item));
            chosen.map_or(Ok(()), |index| outputs.emit(index, item))
        })
    }

    /// Your own strategy, which emits each item to any number of outputs. An item for which it
    /// emits nothing is counted as dropped, and an error is subject to the stage's [`OnError`].
    ///
    /// ```
    /// # use teejoin::{prelude::*, stages::Distribute};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let by_length = Distribute::from_fn(|word: &str, outputs| outputs.emit(word.len(), word));
    /// let flows = p.iter(["a", "to", "I"]).distribute(3, by_length);
    /// let words: Vec<_> = flows.into_iter().map(Flow::collect::<String>).collect();
    /// p.run().await?;
    /// assert_eq!(words[1].get()?, "aI");
    /// # Ok(()) }
    /// ```
    pub fn from_fn(
        strategy: impl FnMut(T, &mut Outputs<'_, T>) -> StageResult + Send + 'static,
    ) -> Self {
        Self::new("from_fn", strategy)
    }
}

impl<T> fmt::Debug for Distribute<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Distribute::{}", self.name)
    }
}

fn to_all<T: Clone>(item: T, outputs: &mut Outputs<'_, T>) -> StageResult {
    let last = outputs.count() - 1;
    (0..last).try_for_each(|index| outputs.emit(index, item.clone()))?;
    outputs.emit(last, item)
}

impl<T: Send + 'static> Flow<T> {
    /// Shares the items among `outputs` flows, as `strategy` says. Signals go to all of them.
    ///
    /// Emits each item as it comes. Backpressures while any open output is full, or with
    /// [`Distribute::first_free`] while all are. A closed branch does not stop the others.
    /// Finishes with its input, or when all branches are closed.
    ///
    /// ```
    /// # use teejoin::{prelude::*, stages::Distribute};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let flows = p.iter(1..=5).distribute(2, Distribute::round_robin());
    /// let shares: Vec<_> = flows.into_iter().map(Flow::collect::<Vec<_>>).collect();
    /// p.run().await?;
    /// assert_eq!((shares[0].get()?, shares[1].get()?), (vec![1, 3, 5], vec![2, 4]));
    /// # Ok(()) }
    /// ```
    #[must_use = "an output that is not connected fails validation"]
    pub fn distribute(self, outputs: usize, strategy: Distribute<T>) -> Vec<Self> {
        if strategy.passes_full_outputs {
            while_any_has_room(self, "distribute", outputs, strategy.strategy)
        } else {
            while_all_have_room(self, "distribute", outputs, strategy.strategy)
        }
    }

    /// Sends a clone of each item to each of `N` flows. For a number that is known only at run
    /// time, use [`distribute`](Self::distribute) with [`Distribute::broadcast`].
    ///
    /// Emits to all at once, and backpressures while any open output is full. A closed branch does
    /// not stop the others. Finishes with its input, or when all branches are closed.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let [left, right] = p.iter(1..=4).broadcast();
    /// let (sum, product) = (left.fold(0, |a, n| a + n), right.fold(1, |a, n| a * n));
    /// p.run().await?;
    /// assert_eq!((sum.get()?, product.get()?), (10, 24));
    /// # Ok(()) }
    /// ```
    pub fn broadcast<const N: usize>(self) -> [Self; N]
    where
        T: Clone,
    {
        let flows = while_all_have_room(self, "broadcast", N, to_all);
        flows.try_into().expect("the group has N ports")
    }
}
