//! How far a reader has come, and removing that much from its lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::super::link::{BrokerError, unique_token};
use super::super::publish::Outgoing;
use super::Shape;

/// What some messages of a lane amount to. Stores hold these field names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The last one's place in the stream, or 0.
    pub sequence: u64,
    /// The subjects of the signals whose last copy was among them.
    pub gathered: Vec<String>,
    /// By writer, the id of the last that counts against the capacity.
    pub ids: BTreeMap<usize, String>,
}

/// A reader's saved state. The lane is purged after the commit, so the next run may have to do it.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub stream_id: String,
    pub reader: usize,
    pub progress: Progress,
    /// For each writer, in nanoseconds from the Unix epoch.
    pub watermarks: Vec<Option<i128>>,
}

impl Progress {
    /// Adds up those of successive messages.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.sequence = part.sequence;
            sum.gathered.extend_from_slice(&part.gathered);
            sum.ids.extend(part.ids.clone());
        }
        sum
    }

    /// Removes the messages from the lane of `reader`, and leaves their writers a receipt.
    pub async fn purge(self, shape: &Shape, reader: usize) -> Result<(), BrokerError> {
        let Shape { link, names, .. } = shape;
        for (writer, id) in self.ids {
            let subject = names.receipt(reader, writer);
            link.publish(&Outgoing::new(subject, &unique_token(), id.into())).await?;
        }
        let subjects = [names.data(reader, "*")].into_iter().chain(self.gathered);
        // To the server, a limit of 1 is no limit.
        for subject in subjects.filter(|_| self.sequence > 0) {
            let body = json!({ "filter": subject, "seq": self.sequence + 1 });
            link.purge(&format!("commit to {names}"), &names.stream, body).await?;
        }
        Ok(())
    }
}
