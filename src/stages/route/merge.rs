//! The ways to join several flows into one.

use std::cmp::Ordering;
use std::fmt;

use super::merger::{self, Choose};
use super::{Inputs, Turn};
use crate::prelude::*;

/// How [`Pipeline::merge`] chooses the next item.
///
/// [`fair`](Self::fair) and [`priority`](Self::priority) emit whatever has come, and a signal
/// leaves behind every item that was ahead of it.
///
/// The others fix the order, so they wait for a particular input. Meanwhile they keep one item of
/// each other input and backpressure it. Their order goes before a signal's: it does not wait for
/// an input that is held back, and passes the items there. Its copy stays in that input's pipe, and
/// counts among the 1,024 injected signals that may be under way.
///
/// Branches of one flow that are merged in a fixed order must send in step, or have room for the
/// difference; otherwise the run fails with a deadlock. Do not let a fixed order wait for the pipe
/// that closes a loop, which ends only once no stage of the loop keeps an item.
pub struct Merge<T> {
    name: &'static str,
    order: Order<T>,
}

enum Order<T> {
    Fair,
    Priority,
    Chosen(Choose<T>),
}

impl<T> Merge<T> {
    fn chosen(
        name: &'static str,
        choose: impl FnMut(&Inputs<T>) -> Option<usize> + Send + 'static,
    ) -> Self {
        Self { name, order: Order::Chosen(Box::new(choose)) }
    }

    /// The inputs that have items take turns, up to a pipe's worth each, so none starves.
    pub fn fair() -> Self {
        Self { name: "fair", order: Order::Fair }
    }

    /// The first input that has items goes first, so a busy one starves those after it. The choice
    /// is made again after at most a pipe's worth of items. A pipe that closes a loop goes before all.
    pub fn priority() -> Self {
        Self { name: "priority", order: Order::Priority }
    }

    /// One item from each input in turn, waiting for it if need be. An ended input loses its turn.
    pub fn round_robin() -> Self {
        let mut turn = Turn::default();
        Self::chosen("round_robin", move |inputs| {
            let index = turn.find(inputs.count(), |index| !inputs.has_ended(index))?;
            inputs.peek(index)?;
            turn.move_past(index);
            Some(index)
        })
    }

    /// All of the first input, then all of the second, and so on.
    pub fn concat() -> Self {
        Self::chosen("concat", |inputs| {
            let index = (0..inputs.count()).find(|&index| !inputs.has_ended(index))?;
            inputs.peek(index).map(|_| index)
        })
    }

    /// The least of the inputs' next items, once every open input has one. Sorted inputs give a
    /// sorted output. Of equal items, that of the earlier input goes first.
    pub fn sorted() -> Self
    where
        T: Ord + 'static,
    {
        Self::sorted_by(T::cmp)
    }

    /// Like [`sorted`](Self::sorted), by a key.
    pub fn sorted_by_key<K: Ord>(mut key: impl FnMut(&T) -> K + Send + 'static) -> Self {
        Self::sorted_by(move |a, b| key(a).cmp(&key(b)))
    }

    /// Like [`sorted`](Self::sorted), by a comparison.
    pub fn sorted_by(mut compare: impl FnMut(&T, &T) -> Ordering + Send + 'static) -> Self {
        Self::chosen("sorted", move |inputs| {
            if inputs.any_is_awaited() {
                return None;
            }
            inputs.items().min_by(|(_, a), (_, b)| compare(a, b)).map(|(index, _)| index)
        })
    }

    /// Your own strategy. It returns the input whose item goes next, or `None` to wait until
    /// another item or end comes. It is asked only while some input has an item.
    ///
    /// Choosing an input that has no item fails the run, and so does waiting when every input has
    /// an item or has ended.
    ///
    /// ```
    /// # use teejoin::{prelude::*, stages::Merge};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let last_first = Merge::from_fn(|inputs| {
    ///     let last = (0..inputs.count()).rfind(|&index| !inputs.has_ended(index))?;
    ///     inputs.peek(last).map(|_| last)
    /// });
    /// let all = p.merge([p.iter(1..3), p.iter(3..5)], last_first).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [3, 4, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn from_fn(choose: impl FnMut(&Inputs<T>) -> Option<usize> + Send + 'static) -> Self {
        Self::chosen("from_fn", choose)
    }
}

impl<T: Send + 'static> Merge<T> {
    fn join(self, p: &Pipeline, kind: &str, flows: Vec<Flow<T>>) -> Flow<T> {
        let (inputs, out) = match self.order {
            Order::Fair => merger::fair(p, kind, flows.len()),
            Order::Priority => merger::by_priority(p, kind, flows.len()),
            Order::Chosen(choose) => merger::choosing(p, kind, flows.len(), choose),
        };
        flows.into_iter().zip(inputs).for_each(|(flow, input)| flow.to(input));
        out
    }
}

impl<T> fmt::Debug for Merge<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Merge::{}", self.name)
    }
}

impl Pipeline {
    /// Joins one or more flows into one, as `strategy` says. Each keeps its order.
    ///
    /// Emits when the input that the strategy wants has an item. Backpressures when its output is
    /// full, and the inputs that must wait for another. Finishes when all inputs have ended.
    ///
    /// ```
    /// # use teejoin::{prelude::*, stages::Merge};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let runs = [vec![1, 5], vec![2, 3], vec![4]].map(|run| p.iter(run));
    /// let all = p.merge(runs, Merge::sorted()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2, 3, 4, 5]);
    /// # Ok(()) }
    /// ```
    pub fn merge<T: Send + 'static>(
        &self,
        flows: impl IntoIterator<Item = Flow<T>>,
        strategy: Merge<T>,
    ) -> Flow<T> {
        strategy.join(self, "merge", flows.into_iter().collect())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Joins two flows into one. Each keeps its order; how they interleave is unspecified.
    /// [`Pipeline::merge`] takes more flows and other strategies.
    ///
    /// Emits items as they come, and the inputs take turns when both have some. Backpressures
    /// when its output is full. Finishes when both inputs have ended.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let sum = p.iter([1, 2]).merge(p.iter([10, 20])).fold(0, |sum, n| sum + n);
    /// p.run().await?;
    /// assert_eq!(sum.get()?, 33);
    /// # Ok(()) }
    /// ```
    pub fn merge(self, other: Self) -> Self {
        self.pipeline().merge([self, other], Merge::fair())
    }

    /// All items of this flow, then all of `next`. See [`Merge`] for how signals pass.
    ///
    /// Emits items as they come. Backpressures `next` until this flow has ended, and both when its
    /// output is full. Finishes when both inputs have ended.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let all = p.iter([1, 2]).concat(p.iter([3])).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn concat(self, next: Self) -> Self {
        Merge::concat().join(&self.pipeline(), "concat", vec![self, next])
    }
}
