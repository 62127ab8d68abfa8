//! Storing a message in a stream. Every attempt carries the same id, so the stream keeps one copy.

use async_nats::HeaderMap;
use async_nats::header::{HeaderValue, NATS_MESSAGE_ID};
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;
use serde_json::{Value, json};

use super::link::{BrokerError, Link};

pub(super) const OVER_STREAMS_LIMIT: &str = "it is over the stream's size limit, `max_msg_size`";
pub(super) const ID_TOO_LONG: &str = "its id is over the size limit for headers";

pub(super) struct Outgoing {
    pub subject: async_nats::Subject,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

impl Outgoing {
    pub fn new(subject: impl Into<async_nats::Subject>, id: &str, payload: Bytes) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(id));
        Self { subject: subject.into(), headers, payload }
    }

    pub fn id(&self) -> &str {
        id_in(&self.headers)
    }

    /// Line breaks in the value become spaces.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, HeaderValue::from_lossy(&value.to_string()));
        self
    }
}

/// Empty if the message has none.
pub(super) fn id_in(headers: &HeaderMap) -> &str {
    headers.get(NATS_MESSAGE_ID).map_or("", HeaderValue::as_str)
}

/// The answer to one attempt, still to come.
pub(super) struct Sent(Result<PublishAckFuture, BrokerError>);

impl Sent {
    /// What kept the message from leaving the client, if anything did.
    pub fn error(&self) -> Option<&BrokerError> {
        self.0.as_ref().err()
    }

    /// The message's place in the stream.
    pub async fn confirmed(self) -> Result<u64, BrokerError> {
        Ok(self.answer().await?.sequence)
    }

    pub async fn answer(self) -> Result<PublishAck, BrokerError> {
        match self.0?.await.map_err(sort)? {
            // Some servers call a message a duplicate while its first copy is yet to be stored.
            ack if ack.sequence == 0 => {
                Err(BrokerError::passing("an earlier attempt is still being stored"))
            }
            ack => Ok(ack),
        }
    }
}

fn sort(error: PublishError) -> BrokerError {
    let source = std::error::Error::source(&error);
    if let Some(answer) = source.and_then(|source| source.downcast_ref::<jetstream::Error>()) {
        return match answer.error_code() {
            ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM => BrokerError::too_large(OVER_STREAMS_LIMIT),
            ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => BrokerError::too_large(ID_TOO_LONG),
            _ => answer.into(),
        };
    }
    match error.kind() {
        PublishErrorKind::StreamNotFound => BrokerError::unheard(),
        PublishErrorKind::MaxPayloadExceeded => {
            BrokerError::too_large(format!("it is over the server's size limit: {error}"))
        }
        PublishErrorKind::Other => BrokerError::lasting(error),
        _ => BrokerError::passing(error),
    }
}

impl Link {
    /// Begins one attempt.
    pub async fn send(&self, message: &Outgoing) -> Sent {
        let Outgoing { subject, headers, payload } = message;
        let sending =
            self.context.publish_with_headers(subject.clone(), headers.clone(), payload.clone());
        Sent(sending.await.map_err(sort))
    }

    /// Tries until the message is stored, and gives its place in the stream.
    pub async fn publish(&self, message: &Outgoing) -> Result<u64, BrokerError> {
        let mut backoff = self.backoff();
        loop {
            let error = match self.send(message).await.confirmed().await {
                Ok(sequence) => return Ok(sequence),
                Err(error) => self.explain(message, error).await,
            };
            backoff.after(&format!("publish to `{}`", message.subject), error).await?;
        }
    }

    /// A stream without a leader is as silent as one that does not exist. This tells them apart.
    pub async fn explain(&self, message: &Outgoing, error: BrokerError) -> BrokerError {
        if !error.is_unheard() {
            return error;
        }
        match self.streams_for(&message.subject).await {
            Ok(names) if names.is_empty() => BrokerError::gone("no stream takes that subject"),
            _ => error,
        }
    }

    /// The names of the streams that take `subject`, or with a wildcard any part of it.
    pub async fn streams_for(&self, subject: &str) -> Result<Vec<String>, BrokerError> {
        let mut names: Value = self.ask("STREAM.NAMES", &json!({ "subject": subject })).await?;
        Ok(serde_json::from_value(names["streams"].take()).unwrap_or_default())
    }
}
