//! The primitives under `channel`. `loom-tests` supplies its own module of this name.

mod queue;

pub(crate) use super::seam::hand_over;
pub(crate) use queue::Queue;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
use std::sync::{MutexGuard, PoisonError};

/// A mutex that ignores poisoning: a panic is reported once, by the stage that had it.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
