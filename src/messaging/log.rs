//! The ordered log that a store keeps for a shared variable.
//!
//! A log moves bytes. What entries mean, which are repeats and when to take a snapshot is decided
//! once, in `shared`. Errors need not name the variable, and callers keep their own deadlines.
#![cfg_attr(not(feature = "shared"), allow(dead_code))]

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct LogSpec {
    /// Any text of up to 200 bytes.
    pub variable: String,
    /// Tells the logs of one variable apart. Any text of up to 100 bytes.
    pub part: String,
    /// Kept by whoever creates the log.
    pub about: String,
    /// `None` is the store's own number. A store on one machine ignores it.
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    pub replicas: Option<usize>,
}

/// Positions start at 1 and have no gaps.
#[async_trait]
pub(crate) trait Log: Send + Sync {
    /// What its creator gave as [`LogSpec::about`].
    fn about(&self) -> &str;

    /// The most bytes that an entry may have.
    fn max_entry(&self) -> usize;

    /// Returns once the entry is durable. After `Unavailable` the outcome is unknown, and the
    /// caller tries again with the same `id`. The entry may then be in the log twice.
    async fn append(&self, id: &str, entry: &[u8]) -> Result<()>;

    /// A position at or after that of every append that ended before this call began, never a
    /// stale one. It may append an empty entry to find out. It makes one attempt.
    async fn head(&self) -> Result<u64>;

    /// Everything after the position `after`, in order and without end. A snapshot stands in for
    /// the entries that are gone, and comes first if `after` is 0. After `Unavailable` the caller
    /// follows anew; any other error is final, such as `Invalid` for a log that has been deleted.
    fn follow(self: Arc<Self>, after: u64) -> BoxStream<'static, Result<Step>>;

    /// Stores the state as of the position `at`, of any size, unless there is a later one. Then it
    /// deletes the entries that the snapshot *before* covered, so that a follower that is only a
    /// little behind needs none. Several processes may call it at once, and may die in it.
    async fn compact(&self, at: u64, snapshot: Vec<u8>) -> Result<()>;
}

#[derive(Debug)]
pub(crate) enum Step {
    Entry(u64, Vec<u8>),
    Snapshot(u64, Vec<u8>),
}
