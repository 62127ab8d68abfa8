//! The attempts of messages that go through a pipeline alone.
//!
//! The server counts every delivery, also those that an outage or a stop ends, so its count only
//! tells when a message must go alone. The attempts that it has to answer for are kept here, in a
//! stream that is made at the first such message.

use serde_json::json;

use super::super::link::{BrokerError, unique_token};
use super::super::publish::Outgoing;
use super::parts::PartStream;
use crate::messaging::Result;

const CAUSE: &str = "Teejoin-Cause";

/// One message's attempt alone.
#[derive(Clone)]
pub(in super::super) struct Trial {
    counts: PartStream,
    subject: String,
    pub attempt: u32,
    /// Why it has run out of attempts, if that is known. It is stored with the count.
    pub cause: Option<String>,
}

impl Trial {
    /// Counts an attempt of the message that `key` names. One that has no count yet is on the
    /// attempt `first`, and none is past `delivered`.
    pub async fn begin(counts: PartStream, key: &str, first: u32, delivered: u32) -> Result<Self> {
        let subject = format!("{}.{key}", counts.prefix);
        let mut trial = Self { counts, subject, attempt: 0, cause: None };
        trial.counts.open().await?;
        let last = trial.counts.get(json!({ "last_by_subj": trial.subject })).await?;
        trial.cause = last.as_ref().and_then(|last| Some(last.headers.get(CAUSE)?.to_string()));
        let before = last.and_then(|last| serde_json::from_slice::<u32>(&last.payload).ok());
        trial.attempt = before.map_or(first, |before| before.saturating_add(1)).min(delivered);
        trial.count(true).await?;
        Ok(trial)
    }

    /// Stores the count with this attempt, or without it.
    pub async fn count(&self, is_charged: bool) -> Result<(), BrokerError> {
        let count = (self.attempt - u32::from(!is_charged)).to_string();
        let mut message = Outgoing::new(self.subject.clone(), &unique_token(), count.into());
        if let Some(cause) = &self.cause {
            message = message.header(CAUSE, format_args!("{cause:.1000}"));
        }
        let stored = self.counts.link.publish(&message).await?;
        self.counts.purge(vec![self.subject.clone()], stored).await
    }

    /// The message is gone.
    pub async fn forget(&self) -> Result<(), BrokerError> {
        let PartStream { link, stream, .. } = &self.counts;
        link.purge("forget a count", stream, json!({ "filter": self.subject })).await
    }
}
