//! A consumer's side of the store: taking messages, and sending bad ones to the dead letters.

use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, ready};
use tokio::sync::OnceCell;

use super::address::Address;
use super::backend::{Channel, Lease, Reader, ReaderSpec, Verdict};
use super::error::{Error, ErrorKind, Result};
use super::exact::ExactReader;
use super::unseen::Unseen;
use super::{DeadMessage, dead};
use crate::extend::spawn;

#[derive(Clone)]
pub(super) struct Inbox {
    pub address: Address,
    pub channel: Arc<dyn Channel>,
    pub reader: Arc<dyn Reader>,
    pub spec: ReaderSpec,
    /// As the user has set it.
    pub max_attempts: Option<u32>,
    pub dead_letters: OnceCell<Arc<dyn Channel>>,
}

impl Inbox {
    pub fn here(&self, error: Error) -> Error {
        error.at(&self.address.place)
    }

    /// This one with the messages of `old`, if both are the same subscriber that is not durable.
    pub fn in_place_of(&self, old: &Self) -> Option<Arc<Self>> {
        let selection = |it: &ReaderSpec| (it.filter.clone(), it.durable.clone(), it.keep_latest);
        let is_temporary = self.address.is_topic && self.spec.durable.is_none();
        (is_temporary && selection(&self.spec) == selection(&old.spec))
            .then(|| Arc::new(Self { reader: Arc::clone(&old.reader), ..self.clone() }))
    }

    /// The reader, if its messages can take effect exactly once. They must outlast the run for that.
    pub fn exact(&self) -> Option<Arc<dyn ExactReader>> {
        let lasts =
            !self.channel.is_private() && (!self.address.is_topic || self.spec.durable.is_some());
        Arc::clone(&self.reader).exact().filter(|_| lasts)
    }

    pub async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Unseen> {
        let leases = Arc::clone(&self.reader).take(most, wait).await.map_err(|e| self.here(e))?;
        Ok(Unseen::new(Arc::clone(&self.reader), leases))
    }

    /// Takes effect even if the future is dropped.
    pub fn settle(
        self: &Arc<Self>,
        receipts: Vec<u64>,
        verdict: Verdict,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let settled = (!receipts.is_empty()).then(|| self.reader.settle(receipts, verdict));
        let inbox = Arc::clone(self);
        async move {
            let Some(settled) = settled else { return Ok(()) };
            settled.await.map_err(|error| inbox.here(error))
        }
    }

    /// Stores the dead letters and acknowledges. Where that takes two steps, a crash can repeat one
    /// but not lose it. It is a task, since a caller that is cancelled would repeat them too. With
    /// `is_again` they are dead letters already, and go to the back of this queue with new causes.
    pub fn dead_letter(
        self: &Arc<Self>,
        failed: Vec<(Lease, String)>,
        is_again: bool,
    ) -> BoxFuture<'static, Result<()>> {
        if failed.is_empty() {
            return ready(Ok(())).boxed();
        }
        let place = self.address.place_of_dead_letters();
        let letter = |(lease, cause): &(Lease, String)| {
            tracing::warn!(cause, "a message goes to {place}");
            match is_again {
                true => dead::read(&lease.body).failed_again(cause),
                false => DeadMessage::new(lease, cause, self.spec.durable.clone()),
            }
        };
        let letters: Vec<_> = failed.iter().map(letter).collect();
        let leases = failed.into_iter().map(|(lease, _)| lease).collect();
        let (inbox, unsettled) = (Arc::clone(self), Unseen::new(self.reader.clone(), leases));
        let storing = spawn(async move {
            let apart = inbox.address.of_dead_letters();
            let open = async || apart.open(&dead::options()).await;
            let (channel, key) = match is_again {
                true => (&inbox.channel, &inbox.address.key),
                false => (inbox.dead_letters.get_or_try_init(open).await?, &apart.key),
            };
            let messages = letters.iter().map(|letter| letter.stored_in(&**channel)).collect();
            if let Some(reader) = Arc::clone(&inbox.reader).exact() {
                let receipts = unsettled.map(|lease| lease.receipt).collect();
                return reader.exchange(receipts, key, messages).await.map_err(|e| e.at(place));
            }
            channel.put(messages, true, None).await.map_err(|error| error.at(place))?;
            inbox.settle(unsettled.map(|lease| lease.receipt).collect(), Verdict::Ack).await
        });
        let inbox = Arc::clone(self);
        let lost = move |error| Err(inbox.here(Error::new(ErrorKind::Unavailable, error)));
        storing.map(|dead_lettered| dead_lettered.unwrap_or_else(lost)).boxed()
    }
}
