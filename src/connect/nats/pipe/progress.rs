//! How far a reader has come, and removing that much from its lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::super::link::{BrokerError, unique_token};
use super::super::mark::Mark;
use super::super::publish::Outgoing;
use super::Shape;

/// What some messages of a lane amount to. Stores hold these field names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The last one's place in the stream.
    pub mark: Mark,
    /// The subjects of the signals whose last copy was among them.
    pub gathered: Vec<String>,
    /// By writer, the id of the last that counts against the capacity.
    pub ids: BTreeMap<usize, String>,
}

/// A reader's saved state. The lane is purged after the commit, so it may still have those messages.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    pub stream_id: String,
    pub reader: usize,
    pub sent: Mark,
    /// Of those that had not been purged.
    pub progress: Progress,
    /// For each writer, in nanoseconds from the Unix epoch.
    pub watermarks: Vec<Option<i128>>,
}

impl Progress {
    /// Adds up those of successive messages.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.mark = part.mark;
            sum.gathered.extend_from_slice(&part.gathered);
            sum.ids.extend(part.ids.clone());
        }
        sum
    }

    /// Removes the messages from the lane of `reader`.
    pub async fn purge(&self, shape: &Shape, reader: usize) -> Result<(), BrokerError> {
        self.settle(shape, reader).await?;
        self.remove(shape, &shape.names.data(reader, "*")).await
    }

    /// Leaves the writers a receipt, and removes the copies of the signals that have been raised.
    pub async fn settle(&self, shape: &Shape, reader: usize) -> Result<(), BrokerError> {
        for (&writer, id) in &self.ids {
            let subject = shape.names.receipt(reader, writer);
            shape.link.publish(&Outgoing::new(subject, &unique_token(), id.clone().into())).await?;
        }
        for subject in &self.gathered {
            self.remove(shape, subject).await?;
        }
        Ok(())
    }

    async fn remove(&self, shape: &Shape, subject: &str) -> Result<(), BrokerError> {
        let Shape { link, names, .. } = shape;
        let body = json!({ "filter": subject, "seq": self.mark.sequence + 1 });
        link.purge(&format!("commit to {names}"), &names.stream, body).await
    }
}
