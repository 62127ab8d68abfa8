//! A variable's state at one moment, and the stream of those.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;

use super::Data;
use super::cell::Seen;
use super::instance::Instance;
use super::sync::Guard;

#[derive(Clone)]
pub(super) struct Version<D> {
    pub state: D,
    /// How many operations have been applied.
    pub number: u64,
    /// The same for each group, if there are several.
    pub by_group: Box<[u64]>,
}

impl<D> Version<D> {
    pub fn of_group(&self, group: usize) -> u64 {
        self.by_group.get(group).copied().unwrap_or(self.number)
    }

    pub fn set_group(&mut self, group: usize, number: u64) {
        self.number = self.number - self.of_group(group) + number;
        self.by_group.get_mut(group).into_iter().for_each(|old| *old = number);
    }
}

/// A variable's state at one moment. It derefs to the state, never changes, and holds no writer up.
pub struct Snapshot<D>(pub(super) Guard<Arc<Version<D>>>);

impl<D> Snapshot<D> {
    /// How many operations had been applied to the variable.
    pub fn version(&self) -> u64 {
        self.0.number
    }
}

impl<D> Deref for Snapshot<D> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        &self.0.state
    }
}

impl<D> Clone for Snapshot<D> {
    fn clone(&self) -> Self {
        Self(Guard::from_inner(Arc::clone(&self.0)))
    }
}

impl<D: fmt::Debug> fmt::Debug for Snapshot<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("version", &self.version())
            .field("state", &**self)
            .finish()
    }
}

/// A stream of a variable's states: the present one, and then the latest after each change. A slow
/// reader skips states and holds no writer up. It ends only if a stored variable breaks for good.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Watch<D: Data> {
    pub(super) instance: Arc<Instance<D>>,
    pub(super) seen: Seen,
}

impl<D: Data> Stream for Watch<D> {
    type Item = Snapshot<D>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Snapshot<D>>> {
        let Self { instance, seen } = self.get_mut();
        let changed = instance.cell.poll_change(seen, cx.waker());
        if instance.remote.as_ref().is_some_and(|remote| remote.is_broken()) {
            return Poll::Ready(None);
        }
        changed.map(|version| Some(Snapshot(Guard::from_inner(version))))
    }
}

impl<D: Data> Drop for Watch<D> {
    fn drop(&mut self) {
        self.instance.cell.forget(&self.seen);
    }
}

impl<D: Data> fmt::Debug for Watch<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.instance.name).finish()
    }
}
