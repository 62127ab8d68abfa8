//! What a store must provide for each message to take effect exactly once.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use siphasher::sip::SipHasher13;

use super::backend::{Message, Progress};
use super::error::Result;
use super::unseen::Unseen;

/// A place among the messages of one sender.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// A random number.
    pub sender: u64,
    /// How many of its messages come before.
    pub count: u64,
}

/// A channel that keeps a *marker* for each sender: how far its messages have been stored.
#[async_trait]
pub(crate) trait ExactChannel: Send + Sync {
    /// Like a [`put`](super::backend::Channel::put) that waits, but leaves out the messages that
    /// the marker has passed, and moves it in the same transaction as it stores the others.
    async fn put_once(
        &self,
        messages: Vec<Message>,
        first: Position,
        progress: &Progress,
    ) -> Result<()>;

    /// Deletes the markers of these senders. Takes effect even if the future is dropped.
    fn forget(&self, senders: Vec<u64>) -> BoxFuture<'static, Result<()>>;
}

/// A reader whose receipts name the same message in any later run, and no other.
#[async_trait]
pub(crate) trait ExactReader: Send + Sync {
    /// Leases those messages that still wait, given by receipt and [`checksum`]. Also gives the
    /// receipts of those that are leased already.
    async fn recall(self: Arc<Self>, messages: Vec<(u64, u32)>) -> Result<(Unseen, Vec<u64>)>;

    /// Acknowledges messages, and puts their letters into the open channel `key`, in one step.
    /// Takes effect even if the future is dropped.
    fn exchange(
        &self,
        receipts: Vec<u64>,
        key: &str,
        letters: Vec<Message>,
    ) -> BoxFuture<'static, Result<()>>;
}

/// Release 0.1.0, which may share the store, uses receipts again.
pub(crate) fn checksum(body: &[u8]) -> u32 {
    SipHasher13::new().hash(body) as u32
}
