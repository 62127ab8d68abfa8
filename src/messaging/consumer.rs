//! The receiving end of a queue or a topic.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::backend::Verdict;
use super::delivery::Claim;
use super::error::{Error, Result};
use super::inbox::Inbox;
use super::{Attachment, Codec, Delivery};
use crate::extend::BoxError;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A consumer of a [`Queue`](super::Queue), or a subscriber of a [`Topic`](super::Topic).
///
/// It can be pulled, made a [trigger](Consumer::trigger), or made the
/// [source](crate::Pipeline::consume) of a pipeline. A message that does not decode goes to the
/// dead letters, and the next one is delivered. Dropping it, and its deliveries, detaches it.
pub struct Consumer<T> {
    pub(super) inbox: Arc<Inbox>,
    pub(super) codec: Codec<T>,
    pub(super) max_unacknowledged: usize,
}

impl<T> Consumer<T> {
    pub(super) fn new(inbox: Arc<Inbox>, codec: Codec<T>) -> Self {
        Self { inbox, codec, max_unacknowledged: 4096 }
    }

    /// Waits for the next message.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has taken no message.
    pub async fn recv(&self) -> Result<Delivery<T>, Error> {
        loop {
            if let Some(delivery) = self.next(true).await? {
                return Ok(delivery);
            }
        }
    }

    /// The next message, if one is there now. It waits only for the store's answer.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has taken no message.
    pub async fn try_recv(&self) -> Result<Option<Delivery<T>>, Error> {
        self.next(false).await
    }

    async fn next(&self, wait: bool) -> Result<Option<Delivery<T>>> {
        while let Some(mut lease) = Arc::clone(&self.inbox).take(1, wait).await?.next() {
            let decoded = match self.inbox.max_attempts.filter(|&most| lease.attempt > most) {
                Some(most) => {
                    // This delivery reaches nobody.
                    lease.attempt -= 1;
                    Err(format!("it was not acknowledged in {most} attempts"))
                }
                None => lease.decode(&self.codec),
            };
            let cause = match decoded {
                Ok(item) => {
                    return Ok(Some(Delivery { item, claim: Claim::new(&self.inbox, lease) }));
                }
                Err(cause) => cause,
            };
            self.inbox.dead_letter(vec![(lease, cause)], false).await?;
        }
        Ok(None)
    }

    /// How many messages it has lost through [`keep_latest`](super::Subscription::keep_latest).
    pub async fn lost(&self) -> Result<u64, Error> {
        self.inbox.reader.lost().await.map_err(|error| self.inbox.here(error))
    }

    /// As the source of a pipeline, how many messages it may have sent and not yet acknowledged.
    /// The default is 4,096. A lower limit shares the work more evenly among consumers.
    #[must_use]
    pub fn max_unacknowledged(self, messages: usize) -> Self {
        Self { max_unacknowledged: messages, ..self }
    }

    /// Has the messages pushed to `handler`, one at a time, on a task of the current runtime.
    ///
    /// `Ok` acknowledges the message. An error or a panic [retries](Delivery::retry) it, after a
    /// pause that doubles from 10 ms to 1 s.
    pub fn trigger<C, E>(self, mut handler: impl FnMut(T) -> C + Send + 'static) -> Attachment
    where
        T: Send + 'static,
        C: Future<Output = Result<(), E>> + Send,
        E: Into<BoxError>,
    {
        Attachment::spawn(self.inbox.address.place.clone(), |mut stop| async move {
            while let Some(delivery) = stop.or(self.recv()).await {
                let Delivery { item, claim } = delivery?;
                let call = async { handler(item).await.map_err(|error| error.into().to_string()) };
                let cause = match AssertUnwindSafe(call).catch_unwind().await {
                    Ok(Ok(())) => {
                        claim.settle(Verdict::Ack).await?;
                        continue;
                    }
                    Ok(Err(cause)) => cause,
                    Err(panic) => crate::Error::panicked("trigger", &*panic).to_string(),
                };
                tracing::warn!(cause, "a trigger of {} failed", self.inbox.address.place);
                let doublings = claim.attempt().saturating_sub(1).min(10);
                stop.or(tokio::time::sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << doublings))))
                    .await;
                claim.retry(cause).await?;
            }
            Ok(())
        })
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("of", &self.inbox.address.place).finish_non_exhaustive()
    }
}
