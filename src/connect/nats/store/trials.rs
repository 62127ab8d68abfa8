//! The attempts of messages that go through a pipeline alone.
//!
//! The server counts every delivery, also those that an outage or a stop ends, so its count only
//! tells when a message must go alone. The attempts that it has to answer for are kept here, in a
//! stream that is made at a queue's first such message.

use std::sync::Arc;

use serde_json::json;

use super::super::link::unique_token;
use super::super::publish::Outgoing;
use super::Result;
use super::channel::Stream;
use super::states::Shelf;

/// One message's attempt alone.
#[derive(Clone)]
pub(super) struct Trial {
    stream: Arc<Stream>,
    subject: String,
    pub attempt: u32,
}

impl Trial {
    /// Counts an attempt of the message that `key` names. One that has no count yet is on the
    /// attempt `first`, and none is past `delivered`.
    pub async fn begin(
        stream: &Arc<Stream>,
        key: &str,
        first: u32,
        delivered: u32,
    ) -> Result<Self> {
        let subject = format!("{}.{key}", stream.attempts.1);
        let mut trial = Self { stream: Arc::clone(stream), subject, attempt: 0 };
        trial.shelf().open().await?;
        let last = trial.shelf().get(json!({ "last_by_subj": trial.subject })).await?;
        let before = last.and_then(|last| serde_json::from_slice::<u32>(&last.payload).ok());
        trial.attempt = before.map_or(first, |before| before.saturating_add(1)).min(delivered);
        trial.count(true).await.map(|()| trial)
    }

    fn shelf(&self) -> Shelf<'_> {
        let Stream { link, replicas, attempts: (stream, prefix), .. } = &*self.stream;
        Shelf { link, replicas: *replicas, stream: stream.clone(), prefix: prefix.clone() }
    }

    /// Stores the count with this attempt, or without it.
    pub async fn count(&self, is_charged: bool) -> Result<()> {
        let count = (self.attempt - u32::from(!is_charged)).to_string();
        let message = Outgoing::new(self.subject.clone(), &unique_token(), count.into());
        let stored = self.stream.link.publish(&message).await?;
        self.shelf().purge(vec![self.subject.clone()], stored).await
    }

    /// The message is gone.
    pub async fn forget(&self) -> Result<()> {
        let (Stream { link, attempts: (stream, _), .. }, what) = (&*self.stream, "forget a count");
        let (api, body) = (format!("STREAM.PURGE.{stream}"), json!({ "filter": self.subject }));
        Ok(link.insist::<serde_json::Value>(what, &api, &body).await.map(drop)?)
    }
}
