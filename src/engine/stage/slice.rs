//! A run of handler calls on the items of one input or feed.
#![allow(missing_docs)]

use super::Slot;
use crate::engine::channel::Ready;
use crate::engine::error::StageResult;
use crate::sync::{AtomicBool, Ordering};

/// A field that can stop the next item handler from starting.
pub trait Gate {
    fn is_open(&self, plain: bool) -> bool;
}

/// An input, a group of inputs, or a feed.
pub trait Supplier {
    type Item;

    /// Makes up to about `wanted` items ready if none are. Returns whether there are any.
    fn refill(&mut self, member: usize, wanted: usize) -> bool;

    /// `None` while it is paused.
    fn ready(&mut self, member: usize) -> Option<&mut Ready<Self::Item>>;

    /// Gives back the credit of the items taken.
    fn settle(&mut self, member: usize);
}

/// The items that a stage is about to handle, given to the method that `on_chunk` names in
/// `#[input(on_item, on_chunk = f)]` or on a feed.
///
/// That is `fn f(&mut self, slice: &mut Slice<'_>) -> Option<()>`. It may take a whole chunk at
/// once, or give `None` to leave the items to the plain handler.
pub struct Slice<'a> {
    #[doc(hidden)]
    pub slot: Slot,
    /// How many more items it may handle.
    pub(in crate::engine) left: usize,
    /// The most items that a feed may make before a handler takes them.
    pub(in crate::engine) read_ahead: usize,
    /// A handler has waited, so timers and stops must get their turn before the next item.
    pub(in crate::engine) waited: &'a AtomicBool,
}

impl Slice<'_> {
    /// The next item for an async handler.
    #[doc(hidden)]
    #[inline(always)]
    pub fn next<P: Supplier>(&mut self, supplier: &mut P) -> Option<P::Item> {
        let member = self.slot.member;
        let over = self.left == 0 || self.waited.load(Ordering::Relaxed);
        if over || !supplier.refill(member, self.left.min(self.read_ahead)) {
            return None;
        }
        let item = supplier.ready(member)?.take();
        supplier.settle(member);
        self.left -= 1;
        item
    }

    /// Calls a plain handler until the slice is used up, the items run out or a gate shuts.
    #[doc(hidden)]
    #[inline]
    pub fn run_plain<S, P: Supplier>(
        &mut self,
        stage: &mut S,
        supplier: impl Fn(&mut S) -> &mut P + Copy,
        is_open: impl Fn(&S) -> bool + Copy,
        handle: impl Fn(&mut S, P::Item) -> StageResult + Copy,
    ) -> StageResult {
        let member = self.slot.member;
        let mut result = Ok(());
        while result.is_ok() && self.left > 0 && is_open(stage) {
            if !supplier(stage).refill(member, self.left.min(self.read_ahead)) {
                break;
            }
            let Some(ready) = supplier(stage).ready(member) else { break };
            let handled;
            (handled, result) = match ready.one.take() {
                Some(item) => (1, handle(stage, item)),
                None => run_chunk(stage, member, self.left, supplier, is_open, handle),
            };
            self.left -= handled;
        }
        supplier(stage).settle(member);
        result
    }
}

/// The hot loop. Out of line, `stage` is a `&mut` argument that nothing else aliases, so the
/// compiler keeps its fields in registers, and vectorises a handler that emits once per item.
#[inline(never)]
fn run_chunk<S, P: Supplier>(
    stage: &mut S,
    member: usize,
    most: usize,
    supplier: impl Fn(&mut S) -> &mut P,
    is_open: impl Fn(&S) -> bool,
    handle: impl Fn(&mut S, P::Item) -> StageResult,
) -> (usize, StageResult) {
    let mut handled = 0;
    while handled < most && is_open(stage) {
        let Some(item) = supplier(stage).ready(member).and_then(|ready| ready.chunk.next()) else {
            break;
        };
        handled += 1;
        if let Err(error) = handle(stage, item) {
            return (handled, Err(error));
        }
    }
    (handled, Ok(()))
}
