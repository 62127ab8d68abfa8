//! The client that writes, and its reports on each message.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message as _};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::mpsc;

use super::client::LastError;

pub(super) type Producer = ThreadedProducer<Reporter>;

/// Stores hold these field names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Outgoing {
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extras: Option<Box<Extras>>,
}

/// What a message may have beside its key and its payload. Stores hold these field names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub headers: Vec<(String, Option<ByteBuf>)>,
    /// Its time, from 1970. The default is when it is sent.
    pub millis: Option<i64>,
    /// The payload is not sent.
    pub is_tombstone: bool,
}

impl Outgoing {
    pub fn size(&self) -> usize {
        let headers = self.extras.iter().flat_map(|extras| &extras.headers);
        let headers =
            headers.map(|(name, value)| name.len() + value.as_ref().map_or(0, |it| it.len()) + 10);
        self.payload.len() + self.key.as_ref().map_or(0, Vec::len) + headers.sum::<usize>()
    }

    /// The client reports on it under `number`. Its own headers come after `headers`.
    pub fn record<'a>(
        &'a self,
        topic: &'a str,
        number: usize,
        mut headers: Option<OwnedHeaders>,
    ) -> BaseRecord<'a, [u8], [u8], usize> {
        let mut record = BaseRecord::with_opaque_to(topic, number).payload(&self.payload[..]);
        if let Some(extras) = &self.extras {
            for (key, value) in &extras.headers {
                let header = Header { key, value: value.as_ref().map(|value| &value[..]) };
                headers = Some(headers.unwrap_or_default().insert(header));
            }
            record.payload = record.payload.filter(|_| !extras.is_tombstone);
            record.timestamp = extras.millis;
        }
        (record.key, record.headers) = (self.key.as_deref(), headers);
        record
    }

    pub fn enqueue(&self, to: &Producer, topic: &str, number: usize) -> Result<(), KafkaError> {
        to.send(self.record(topic, number, None)).map_err(|(error, _)| error)
    }
}

pub(super) enum Report {
    /// With a copy, if it may have overtaken a message that was refused.
    Stored(Option<Outgoing>),
    /// Something in its batch is unacceptable, which may be another message.
    Refused(Outgoing, KafkaError),
    /// The client has given up, and no message is to blame.
    Failed(KafkaError),
}

/// Runs on the client's thread.
pub(super) struct Reporter {
    reports: mpsc::UnboundedSender<(usize, Report)>,
    pub last_error: LastError,
    /// Set at a refusal, and cleared by the stage when it has dealt with that.
    pub keeps_copies: AtomicBool,
}

impl Reporter {
    pub fn new(reports: mpsc::UnboundedSender<(usize, Report)>) -> Self {
        Self { reports, last_error: LastError::default(), keeps_copies: false.into() }
    }
}

impl ClientContext for Reporter {
    fn error(&self, error: KafkaError, reason: &str) {
        self.last_error.error(error, reason);
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let (Ok(message) | Err((_, message))) = result;
        let copy = || Outgoing {
            key: message.key().map(Vec::from),
            payload: message.payload().unwrap_or_default().to_vec(),
            extras: Some(Box::new(Extras {
                headers: (message.headers().iter().flat_map(|all| all.iter()))
                    .map(|header| (header.key.to_owned(), header.value.map(ByteBuf::from)))
                    .collect(),
                millis: message.timestamp().to_millis(),
                is_tombstone: message.payload().is_none(),
            })),
        };
        let report = match result {
            Ok(_) => Report::Stored(self.keeps_copies.load(Ordering::Relaxed).then(copy)),
            Err((error, _)) if error.rdkafka_error_code().is_some_and(is_about_content) => {
                self.keeps_copies.store(true, Ordering::Relaxed);
                Report::Refused(copy(), error.clone())
            }
            Err((error, _)) => Report::Failed(error.clone()),
        };
        // The stage is gone only if the run has failed.
        let _ = self.reports.send((number, report));
    }
}

fn is_about_content(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidMessageSize
            | Code::InvalidMessage
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
    )
}
