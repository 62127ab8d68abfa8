//! What the sinks of batches share: finding the items that a destination refuses, and passing on
//! word of each.

use crate::extend::ItemOrigin;
use crate::prelude::*;

/// What is left of a batch. A part that is refused is halved, so each bad item is found in about
/// 2 log n attempts, and the others go once and in order.
pub(super) struct Parts<T> {
    /// The next part is the last.
    stack: Vec<Vec<T>>,
    /// How many items of all batches have been delivered or refused.
    settled: u64,
}

impl<T> Parts<T> {
    pub fn new() -> Self {
        Self { stack: Vec::new(), settled: 0 }
    }

    pub fn begin(&mut self, batch: Vec<T>) {
        self.stack.extend(Some(batch).filter(|batch| !batch.is_empty()));
    }

    /// The part to send next. It stays until it is delivered or refused.
    #[cfg(feature = "postgres")]
    pub fn next(&self) -> Option<&Vec<T>> {
        self.stack.last()
    }

    #[cfg(feature = "http")]
    pub fn in_order(&mut self) -> impl Iterator<Item = &mut Vec<T>> {
        self.stack.iter_mut().rev()
    }

    #[cfg(feature = "http")]
    pub fn count(&self) -> usize {
        self.stack.len()
    }

    /// The number of the next part's first item, counted from 1 over all batches.
    pub fn position(&self) -> u64 {
        self.settled + 1
    }

    pub fn delivered(&mut self) {
        self.settled += self.stack.pop().map_or(0, |part| part.len() as u64);
    }

    /// Halves the part, or gives its item if it has only one.
    pub fn refused(&mut self) -> Option<T> {
        let mut part = self.stack.pop()?;
        if part.len() == 1 {
            self.settled += 1;
            return part.pop();
        }
        self.stack.extend([part.split_off(part.len() / 2), part]);
        None
    }

    /// Takes one item out of the next part.
    #[cfg(feature = "postgres")]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        self.stack.last_mut().map(|part| part.remove(index))
    }

    pub fn items_left(&self) -> u64 {
        self.stack.iter().map(|part| part.len() as u64).sum()
    }
}

/// An item that a destination will not take.
#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) struct Refusal<T> {
    pub item: T,
    /// It does not name the destination, since a service's client may get to see it.
    pub why: String,
    /// For whoever runs the pipeline.
    pub in_full: String,
}

type Report<T, E> = dyn Fn(Refusal<T>, &mut Output<E>, &StageContext) -> StageResult + Send;

/// Where a sink's refusals go. `E` is what it sends on its port `errors`.
pub(crate) struct Refusals<T, E> {
    pub report: Box<Report<T, E>>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub has_origin: fn(&T) -> bool,
}

impl<T: 'static> Refusals<T, ()> {
    /// For typed items, which have no origin.
    pub fn by_policy() -> Self {
        let report = |refusal: Refusal<T>, _: &mut Output<()>, cx: &StageContext| {
            cx.item_failed(refusal.in_full, &ItemOrigin::default())
        };
        Self { report: Box::new(report), has_origin: |_| false }
    }
}
