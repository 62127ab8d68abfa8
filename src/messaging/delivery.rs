//! A message in a consumer's hands.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::backend::{Lease, Verdict};
use super::error::{Error, Result};
use super::inbox::Inbox;

/// A message that a [`Consumer`](super::Consumer) has received. It dereferences to the item.
///
/// No other consumer gets it while this exists. Dropped unacknowledged, it is delivered again.
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Delivery<T> {
    pub(super) item: T,
    pub(super) claim: Claim,
}

impl<T> Delivery<T> {
    /// Which delivery of the message this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.claim.attempt()
    }

    /// Its subject, which is empty unless the sender [gave one](super::Options::subject_by).
    pub fn subject(&self) -> &str {
        self.claim.lease.as_ref().map_or("", |lease| &lease.subject)
    }

    /// Deletes the message for good, and returns the item.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the message is deleted.
    pub async fn ack(self) -> Result<T, Error> {
        self.claim.settle(Verdict::Ack).await.map(|()| self.item)
    }

    /// Puts the message back in its place, to be delivered again at once. After its last attempt
    /// it goes to the dead letters with `cause`.
    pub fn retry<C: fmt::Display>(
        self,
        cause: C,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T, C> {
        self.claim.retry(cause.to_string())
    }

    /// Moves the message to the dead letters with `cause`, whatever attempts it has left.
    pub fn reject<C: fmt::Display>(
        self,
        cause: C,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T, C> {
        self.claim.dead_letter(cause.to_string())
    }
}

impl<T> Deref for Delivery<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("item", &self.item)
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// The lease of one message, until that is settled.
pub(super) struct Claim {
    inbox: Arc<Inbox>,
    /// Taken when it is settled.
    lease: Option<Lease>,
}

impl Claim {
    pub fn new(inbox: &Arc<Inbox>, lease: Lease) -> Self {
        Self { inbox: Arc::clone(inbox), lease: Some(lease) }
    }

    pub fn attempt(&self) -> u32 {
        self.lease.as_ref().map_or(0, |lease| lease.attempt)
    }

    pub async fn settle(mut self, verdict: Verdict) -> Result<()> {
        let receipts = self.lease.take().iter().map(|lease| lease.receipt).collect();
        self.inbox.settle(receipts, verdict).await
    }

    pub async fn retry(self, cause: String) -> Result<()> {
        if self.inbox.max_attempts.is_some_and(|most| self.attempt() >= most) {
            return self.dead_letter(cause).await;
        }
        self.settle(Verdict::Retry).await
    }

    async fn dead_letter(mut self, cause: String) -> Result<()> {
        let Some(lease) = self.lease.take() else { return Ok(()) };
        self.inbox.dead_letter(vec![(lease, cause)], false).await
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            drop(self.inbox.reader.settle(vec![lease.receipt], Verdict::Retry));
        }
    }
}
