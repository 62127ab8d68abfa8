//! A stream that holds values cut into parts, and an index of them that compare-and-swap replaces.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::super::link::{Backoff, BrokerError, Link, unique_token};
use super::super::publish::Outgoing;
use super::namespace::{FORMAT, check_format};
use crate::messaging::{Error, ErrorKind, Result};

const PART_BYTES: usize = 256 * 1024;
const PARTS_IN_FLIGHT: usize = 8;

#[derive(Clone)]
pub(in super::super) struct PartStream {
    pub link: Link,
    pub replicas: usize,
    pub stream: String,
    pub prefix: String,
}

impl PartStream {
    pub fn new(link: &Link, replicas: usize, (stream, prefix): (String, String)) -> Self {
        Self { link: link.clone(), replicas, stream, prefix }
    }

    /// Makes the stream, unless it exists.
    pub async fn open(&self) -> Result<()> {
        let Self { link, replicas, stream, prefix } = self;
        let (all, config) =
            (format!("{prefix}.>"), json!({ "metadata": { "teejoin_store": FORMAT } }));
        check_format(stream, &link.open_stream(stream, &all, *replicas, config).await?)
    }

    /// The latest index that the server knows of, and its place in the stream.
    pub async fn read_index<I: DeserializeOwned>(&self) -> Result<Option<(I, u64)>> {
        let last = self.get(json!({ "last_by_subj": self.index() })).await?;
        let Some(last) = last else { return Ok(None) };
        let index = serde_json::from_slice(&last.payload);
        Ok(Some((index.map_err(|why| self.damaged(format!("its index: {why}")))?, last.sequence)))
    }

    /// Replaces the index at the place `version`, and gives the new one's. If that was not the
    /// latest, it waits for the next attempt.
    pub async fn swap_index(
        &self,
        index: &impl Serialize,
        version: u64,
        backoff: &mut Backoff,
    ) -> Result<Option<u64>> {
        let json = serde_json::to_vec(index).map_err(Error::invalid)?;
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

    pub fn parts(&self, word: &str) -> String {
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

    pub async fn purge(&self, subjects: Vec<String>, before: u64) -> Result<(), BrokerError> {
        let what = format!("trim `{}`", self.stream);
        // To the server, a limit of 1 is no limit.
        for subject in subjects.into_iter().filter(|_| before > 1) {
            self.link
                .purge(&what, &self.stream, json!({ "filter": subject, "seq": before }))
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
        match self.link.retrying(&what, || self.link.ask::<Answer>(&api, &which)).await {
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
