//! A consumer's side of the store: taking messages, and sending bad ones to the dead letters.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::backend::{Channel, Lease, Reader, ReaderSpec, Verdict};
use super::endpoint::Address;
use super::error::{Error, ErrorKind, Result};
use super::unseen::Unseen;
use super::{Codec, DeadMessage, Queue};

pub(super) struct Inbox {
    pub address: Address,
    pub channel: Arc<dyn Channel>,
    pub reader: Arc<dyn Reader>,
    spec: ReaderSpec,
    dead_letters: OnceCell<Queue<DeadMessage>>,
}

impl Inbox {
    pub fn new(
        address: Address,
        channel: Arc<dyn Channel>,
        reader: Arc<dyn Reader>,
        spec: ReaderSpec,
    ) -> Arc<Self> {
        Arc::new(Self { address, channel, reader, spec, dead_letters: OnceCell::new() })
    }

    pub fn here(&self, error: Error) -> Error {
        error.at(&self.address.place)
    }

    pub fn is_last_attempt(&self, lease: &Lease) -> bool {
        self.spec.last_attempt.is_some_and(|last| lease.attempt >= last)
    }

    pub async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Unseen> {
        let leases = Arc::clone(&self.reader).take(most, wait).await.map_err(|e| self.here(e))?;
        Ok(Unseen::new(Arc::clone(&self.reader), leases))
    }

    pub async fn settle(&self, receipts: Vec<u64>, verdict: Verdict) -> Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        self.reader.settle(receipts, verdict).await.map_err(|error| self.here(error))
    }

    /// The item, or else why the message belongs in the dead letters.
    pub fn decode<T>(&self, lease: &mut Lease, codec: &Codec<T>) -> Result<T, String> {
        if lease.damaged {
            return Err("it was damaged in the store".into());
        }
        if let Some(last) = self.spec.last_attempt.filter(|&last| lease.attempt > last) {
            // This delivery reaches nobody.
            lease.attempt -= 1;
            return Err(format!("it was not acknowledged in {last} attempts"));
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| codec.decode(&lease.body)));
        let decoded = decoded.unwrap_or_else(|_| Err("the codec panicked".into()));
        decoded.map_err(|cause| format!("it does not decode: {cause}"))
    }

    /// Stores the dead letter and then acknowledges, so a crash can repeat it but not lose it.
    /// That is a task, since a caller that is cancelled would repeat it too.
    pub async fn bury(self: &Arc<Self>, lease: Lease, cause: String) -> Result<()> {
        tracing::warn!(cause, "a message of {} goes to the dead letters", self.address.place);
        let dead = DeadMessage::new(&lease, &cause, self.spec.durable.clone());
        let (inbox, unburied) = (Arc::clone(self), Unseen::new(self.reader.clone(), vec![lease]));
        let burial = tokio::spawn(async move {
            let queue = inbox.dead_letters.get_or_try_init(|| inbox.address.dead_letters()).await?;
            queue.send(&dead).await?;
            inbox.settle(unburied.map(|lease| lease.receipt).collect(), Verdict::Ack).await
        });
        burial.await.map_err(|error| self.here(Error::new(ErrorKind::Unavailable, error)))?
    }
}
