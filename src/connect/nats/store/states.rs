//! The saved states of one pipeline.
//!
//! A state is cut into parts that fit a message. An *index* names the parts of every state, and
//! replacing it by compare-and-swap is what commits a save. A server that has lost the lead may
//! answer with an old index, so one that is read counts only once it has been written back.
//!
//! That is also the fence. A run proves its lease between reading the index and replacing it, and a
//! run that takes over begins by replacing it. So a save is either seen by the next owner, or fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::lease::{Fence, Lease, LeaseSpec};
use super::super::link::{Backoff, BrokerError, Link, unique_token};
use super::super::publish::Outgoing;
use super::{FORMAT, JetStream, Result, check_format, escape};
use crate::engine::graph::{StateChanges, States};
use crate::messaging::backend::{StateLease, checkpoint_name};
use crate::messaging::{Codec, Error, ErrorKind};

const PART_BYTES: usize = 256 * 1024;
const PARTS_IN_FLIGHT: usize = 8;

/// For each key, the last word of its parts' subject, and their places in the stream.
type Index = BTreeMap<String, (String, Vec<u64>)>;

#[derive(Clone)]
pub(super) struct Shelf<'a> {
    pub link: &'a Link,
    pub replicas: usize,
    pub stream: String,
    pub prefix: String,
}

/// A pipeline's shelf, with the lease on its name.
pub(super) struct StreamStates {
    link: Link,
    replicas: usize,
    names: (String, String),
    lease: Arc<Lease>,
}

impl StreamStates {
    pub async fn claim(store: &JetStream, pipeline: &str) -> Result<Self> {
        let (key, link, replicas) = (format!("p{}", escape(pipeline)), &store.link, store.replicas);
        let (names, stream) = (store.names("states", &key), store.names("leases", "states"));
        let what = checkpoint_name(pipeline);
        let lease =
            LeaseSpec { link: link.clone(), stream, key, replicas, what }.claim(&[]).await?;
        Ok(Self { link: link.clone(), replicas, names, lease })
    }

    fn shelf(&self) -> Shelf<'_> {
        let (stream, prefix) = self.names.clone();
        Shelf { link: &self.link, replicas: self.replicas, stream, prefix }
    }
}

#[async_trait]
impl StateLease for StreamStates {
    async fn load(&self) -> Result<States> {
        let shelf = self.shelf();
        let (index, version) = shelf.update(&[], &self.lease.fence).await?;
        shelf.sweep(&index, version).await?;
        let mut states = States::new();
        for (key, (_, parts)) in index {
            let lost = || shelf.damaged(format!("a part of the state `{key}` is missing"));
            let state = shelf.read_parts(&parts).await?.ok_or_else(lost)?;
            states.insert(key, state);
        }
        Ok(states)
    }

    async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.shelf().update(&[], &self.lease.fence).await?.0.into_keys().collect())
    }

    async fn save(&self, changes: Arc<StateChanges>) -> Result<()> {
        if changes.is_empty() {
            return self.lease.fence.confirm().await;
        }
        self.shelf().update(&changes, &self.lease.fence).await.map(drop)
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.lease.release())
    }
}

impl Shelf<'_> {
    /// Makes the stream, unless it exists.
    pub async fn open(&self) -> Result<()> {
        let config = json!({
            "name": self.stream,
            "subjects": [format!("{}.>", self.prefix)],
            "storage": "file",
            "num_replicas": self.replicas,
            "metadata": { "teejoin_store": FORMAT },
        });
        check_format(&self.stream, &self.link.open_stream(&self.stream, &config).await?)
    }

    /// Gives the new index and its place in the stream.
    async fn update(
        &self,
        changes: &[(String, Option<Vec<u8>>)],
        fence: &Fence,
    ) -> Result<(Index, u64)> {
        self.open().await?;
        let (subject, codec) = (self.index(), Codec::<Index>::json());
        let mut backoff = self.link.backoff();
        loop {
            let (mut index, version) = match self.get(json!({ "last_by_subj": subject })).await? {
                Some(last) => {
                    let index = codec.decode(&last.payload);
                    (index.map_err(|why| self.damaged(format!("its index: {why}")))?, last.sequence)
                }
                None => (Index::new(), 0),
            };
            fence.confirm().await?;
            let mut outdated = vec![subject.clone()];
            for (key, state) in changes {
                let old = match state {
                    Some(state) => index.insert(key.clone(), self.write_parts(state).await?),
                    None => index.remove(key),
                };
                outdated.extend(old.map(|(word, _)| self.parts(&word)));
            }
            let json = codec.encode(&index).map_err(Error::invalid)?;
            if let Some(version) = self.swap_index(json, version, &mut backoff).await? {
                self.purge(outdated, version).await?;
                return Ok((index, version));
            }
        }
    }

    /// Replaces the index at the place `version`, and gives the new one's. If that was not the
    /// latest, it waits for the next attempt.
    pub async fn swap_index(
        &self,
        json: Vec<u8>,
        version: u64,
        backoff: &mut Backoff,
    ) -> Result<Option<u64>> {
        let message = Outgoing::new(self.index(), &unique_token(), json.into());
        let message = message.header("Nats-Expected-Last-Subject-Sequence", version);
        match self.link.publish(&message).await {
            Ok(version) => Ok(Some(version)),
            Err(error) if error.is_lost_swap() => {
                let error = BrokerError::passing("they were changed meanwhile");
                backoff.after(&format!("update the states in `{}`", self.stream), error).await?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn index(&self) -> String {
        format!("{}.index", self.prefix)
    }

    fn parts(&self, word: &str) -> String {
        format!("{}.parts.{word}", self.prefix)
    }

    /// `None` if one is missing.
    pub async fn read_parts(&self, parts: &[u64]) -> Result<Option<Vec<u8>>> {
        let mut state = Vec::new();
        for sequence in parts {
            let Some(part) = self.get(json!({ "seq": sequence })).await? else { return Ok(None) };
            state.extend_from_slice(&part.payload);
        }
        Ok(Some(state))
    }

    pub async fn write_parts(&self, state: &[u8]) -> Result<(String, Vec<u64>)> {
        let word = unique_token();
        let size = PART_BYTES.min(self.link.context.client().max_payload() / 2).max(1);
        let message = |(number, part): (usize, &[u8])| {
            Outgoing::new(
                self.parts(&word),
                &format!("{word}-{number}"),
                Bytes::copy_from_slice(part),
            )
        };
        let messages: Vec<_> = state.chunks(size).enumerate().map(message).collect();
        let writes =
            stream::iter(messages).map(|part| async move { self.link.publish(&part).await });
        Ok((word, writes.buffered(PARTS_IN_FLIGHT).try_collect().await?))
    }

    /// Deletes the parts that a save left behind when it was cut short.
    async fn sweep(&self, index: &Index, version: u64) -> Result<()> {
        let (what, api) =
            (format!("list `{}`", self.stream), format!("STREAM.INFO.{}", self.stream));
        let body = json!({ "subjects_filter": self.parts("*") });
        let info: Value = self.link.insist(&what, &api, &body).await?;
        let used: BTreeSet<_> = index.values().map(|(word, _)| self.parts(word)).collect();
        let stored = info["state"]["subjects"].as_object().into_iter().flat_map(|all| all.keys());
        let unused = stored.filter(|subject| !used.contains(*subject));
        Ok(self.purge(unused.cloned().collect(), version).await?)
    }

    pub async fn purge(&self, subjects: Vec<String>, before: u64) -> Result<(), BrokerError> {
        let (what, api) =
            (format!("trim `{}`", self.stream), format!("STREAM.PURGE.{}", self.stream));
        // To the server, a limit of 1 is no limit.
        for subject in subjects.into_iter().filter(|_| before > 1) {
            self.link
                .insist::<Value>(&what, &api, &json!({ "filter": subject, "seq": before }))
                .await?;
        }
        Ok(())
    }

    pub async fn get(&self, which: Value) -> Result<Option<StreamMessage>> {
        #[derive(Deserialize)]
        struct Answer {
            message: RawMessage,
        }
        let (what, api) =
            (format!("read `{}`", self.stream), format!("STREAM.MSG.GET.{}", self.stream));
        match self.link.insist::<Answer>(&what, &api, &which).await {
            Ok(answer) => answer.message.try_into().map(Some).map_err(|why| self.damaged(why)),
            Err(error) if error.is(ErrorCode::NO_MESSAGE_FOUND) => Ok(None),
            Err(error) if error.is(ErrorCode::STREAM_NOT_FOUND) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Damaged, format!("the stream `{}` is damaged: {why}", self.stream))
    }
}
