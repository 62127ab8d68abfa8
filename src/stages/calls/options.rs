//! The options of calls that can fail.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use super::{DeadLetter, Order, Slots};
use crate::{Retry, Target};

/// How [`Flow::try_map_async`](crate::Flow::try_map_async) makes its calls on items of type `T`.
///
/// ```
/// # use std::time::Duration;
/// use teejoin::{Retry, stages::Calls};
///
/// let calls: Calls<String> =
///     Calls::new(8).unordered().timeout(Duration::from_secs(2)).retry(Retry::attempts(3));
/// ```
#[must_use]
pub struct Calls<T> {
    pub(super) limit: usize,
    pub(super) order: Order<T>,
    pub(super) timeout: Option<Duration>,
    pub(super) retry: Retry,
    pub(super) dead_letters: Option<Target<DeadLetter<T>>>,
    /// Set by the options that need the input after a call has taken it.
    pub(super) copy: Option<fn(&T) -> T>,
}

impl<T> Calls<T> {
    /// Up to `limit` calls at a time, with their results in order, one attempt each and no timeout.
    pub fn new(limit: usize) -> Self {
        let (order, retry) = (Order::Input, Retry::attempts(1));
        Self { limit, order, timeout: None, retry, dead_letters: None, copy: None }
    }

    /// Sends each result when it is ready, as
    /// [`map_async_unordered`](crate::Flow::map_async_unordered) does.
    pub fn unordered(self) -> Self {
        Self { order: Order::Completion, ..self }
    }

    /// Keeps the order only within each key, as [`map_async_by_key`](crate::Flow::map_async_by_key)
    /// does. An item's retries come before the next item of its key. It gives up its place in the
    /// limit for each pause, so keys that fail hold up no others.
    pub fn by_key<K: Hash + Eq>(self, key: impl FnMut(&T) -> K + Send + 'static) -> Self {
        Self { order: Order::per_key(Slots::new(self.limit), key), ..self }
    }

    /// Cancels an attempt that takes longer. It fails with a [`std::io::Error`] of the kind
    /// [`TimedOut`](std::io::ErrorKind::TimedOut). Waiting for room in the output does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Tries a failed call again on a copy of its input, unless the error is
    /// [fatal](crate::StageError::fatal). It counts against the limit during the pauses too,
    /// unless calls are ordered [by key](Self::by_key).
    pub fn retry(self, retry: Retry) -> Self
    where
        T: Clone,
    {
        Self { retry, copy: Some(T::clone), ..self }
    }

    /// Sends each input whose last attempt failed to `target`, in place of the stage's
    /// [`OnError`](crate::OnError) policy. A [fatal](crate::StageError::fatal) error still ends the
    /// run. [`Pipeline::relay`](crate::Pipeline::relay) gives a target with a flow to build on.
    ///
    /// A call that panics is a dead letter too, with the panic's text as its cause, and is not
    /// tried again. Without dead letters a panic ends the run.
    ///
    /// This is a second output: it backpressures when it is full, and the stage stops early only
    /// when both are closed.
    pub fn dead_letters(self, target: Target<DeadLetter<T>>) -> Self
    where
        T: Clone,
    {
        Self { dead_letters: Some(target), copy: Some(T::clone), ..self }
    }

    /// What is wrong with the settings.
    pub(super) fn checks(&self) -> [crate::StageResult; 3] {
        let timeout = self.timeout.map(|timeout| crate::stages::not_zero("timeout", timeout));
        let limit = crate::stages::at_least_one("limit", self.limit);
        [limit, timeout.unwrap_or(Ok(())), self.retry.validate().map_err(Into::into)]
    }
}

impl<T> fmt::Debug for Calls<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls")
            .field("limit", &self.limit)
            .field("timeout", &self.timeout)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
