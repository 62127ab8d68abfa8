//! The messages that a sink publishes when a checkpoint has committed.
//!
//! JetStream has no transactions, so the messages are stored with the checkpoint. A stream drops a
//! repeat only for a while, so whoever is in doubt about a message first looks for its id there.

use std::collections::HashSet;

use async_nats::jetstream::ErrorCode;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::json;

use super::link::{BrokerError, Link};
use super::publish::{Outgoing, id_in};

/// How many parts of a stream are searched at once.
const SEARCHES: u64 = 16;
/// Before what is added to an id for another attempt.
pub(super) const RENEWED: &str = " again ";

/// Stores hold these field names.
#[derive(Serialize, Deserialize)]
pub(super) struct Transaction {
    pub start: Start,
    /// Each one's subject, id and payload.
    messages: Vec<(String, String, ByteBuf)>,
    /// It has not been restored, so none of it can have been published.
    #[serde(skip)]
    pub is_new: bool,
    #[serde(skip)]
    bytes: usize,
}

/// Where a transaction's messages can be, if they have been published.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Start {
    pub subjects: String,
    /// Each stream's name, and its last message when the transaction began.
    pub streams: Vec<(String, u64)>,
}

impl Transaction {
    pub fn new(start: Start) -> Self {
        Self { start, messages: Vec::new(), is_new: true, bytes: 0 }
    }

    pub fn push(&mut self, message: Outgoing) {
        let (subject, id) = (message.subject.to_string(), message.id().to_owned());
        self.bytes += subject.len() + id.len() + message.payload.len();
        self.messages.push((subject, id, ByteBuf::from(message.payload)));
    }

    /// Whether it should not wait for the next routine checkpoint.
    pub fn is_large(&self) -> bool {
        self.messages.len() >= 4096 || self.bytes >= 4 << 20
    }

    pub fn into_messages(self) -> impl Iterator<Item = Outgoing> {
        let message = |(subject, id, payload): (String, String, ByteBuf)| {
            Outgoing::new(subject, &id, payload.into_vec().into())
        };
        self.messages.into_iter().map(message)
    }

    pub fn ids(&self) -> HashSet<&str> {
        self.messages.iter().map(|(_, id, _)| id.as_str()).collect()
    }
}

impl Start {
    /// One attempt to find out which of the `wanted` ids the streams have. It uses no consumer,
    /// which a work queue would refuse.
    pub async fn find(
        &self,
        link: &Link,
        wanted: &HashSet<&str>,
    ) -> Result<HashSet<String>, BrokerError> {
        let mut found = HashSet::new();
        for (stream, before) in &self.streams {
            let last = match link.ask_info(stream).await {
                Err(error) if error.is(ErrorCode::STREAM_NOT_FOUND) => continue,
                info => info?["state"]["last_seq"].as_u64().unwrap_or(0),
            };
            // A stream that has gone back has been made again.
            let first = if last < *before { 1 } else { before + 1 };
            let step = (last + 1 - first).div_ceil(SEARCHES).max(1);
            let parts = (first..=last).step_by(step as usize);
            let search = |from| self.search(link, stream, from..from + step, wanted);
            found.extend(try_join_all(parts.map(search)).await?.into_iter().flatten());
        }
        Ok(found)
    }

    async fn search(
        &self,
        link: &Link,
        stream: &str,
        mut places: std::ops::Range<u64>,
        wanted: &HashSet<&str>,
    ) -> Result<Vec<String>, BrokerError> {
        let mut found = Vec::new();
        while !places.is_empty() {
            let which = json!({ "seq": places.start, "next_by_subj": self.subjects });
            let Some(message) = link.get(stream, &which).await? else { break };
            let id = first_id(id_in(&message.headers));
            found.extend(wanted.contains(id).then(|| id.to_owned()));
            places.start = places.start.max(message.sequence) + 1;
        }
        Ok(found)
    }
}

/// The id that a message had on its first attempt. One that the user chose has just one space.
pub(super) fn first_id(id: &str) -> &str {
    id.split_once(RENEWED).map_or(id, |(first, _)| first)
}
