//! When a batch is complete.

use std::fmt;
use std::time::Duration;

use crate::StageResult;
use crate::stages::{all_of, at_least_one};

type SizeOf<T> = Box<dyn Fn(&T) -> usize + Send + Sync>;

/// How large and how old a batch may grow, for [`Flow::batch_with`](crate::Flow::batch_with) and
/// [`Flow::batch_by_key`](crate::Flow::batch_by_key). The first limit reached sends the batch.
#[must_use]
pub struct BatchLimits<T> {
    size: usize,
    pub(super) timeout: Duration,
    bytes: usize,
    size_of: Option<SizeOf<T>>,
}

impl<T> BatchLimits<T> {
    /// At most `size` items, sent at most `timeout` after the first. `usize::MAX` and
    /// `Duration::MAX` turn these limits off. A timeout of zero waits for no further items.
    pub fn new(size: usize, timeout: Duration) -> Self {
        Self { size, timeout, bytes: usize::MAX, size_of: None }
    }

    /// Also at most `bytes`, as measured by `size_of`. An item that is larger than that by itself
    /// makes a batch of one.
    pub fn max_bytes(
        self,
        bytes: usize,
        size_of: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self { bytes, size_of: Some(Box::new(size_of)), ..self }
    }

    pub(super) fn validate(&self) -> StageResult {
        all_of([at_least_one("size", self.size), at_least_one("max_bytes", self.bytes)])
    }

    pub(super) fn bytes_of(&self, item: &T) -> usize {
        self.size_of.as_ref().map_or(0, |size_of| size_of(item))
    }

    /// Whether a batch of `bytes`, which is not full, can take `more`.
    pub(super) fn fits(&self, bytes: usize, more: usize) -> bool {
        more <= self.bytes - bytes
    }

    pub(super) fn is_full(&self, items: usize, bytes: usize) -> bool {
        items >= self.size || bytes >= self.bytes
    }
}

impl<T> fmt::Debug for BatchLimits<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchLimits")
            .field("size", &self.size)
            .field("timeout", &self.timeout)
            .field("bytes", &self.size_of.as_ref().map(|_| self.bytes))
            .finish()
    }
}
