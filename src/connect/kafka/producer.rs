//! The client that writes, and its reports on each message.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message as _};
use serde::{Deserialize, Serialize};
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
}

impl Outgoing {
    pub fn size(&self) -> usize {
        self.payload.len() + self.key.as_ref().map_or(0, Vec::len)
    }

    /// Hands it to the client, which reports on it under `number`.
    pub fn enqueue(&self, to: &Producer, topic: &str, number: usize) -> Result<(), KafkaError> {
        let mut record = BaseRecord::with_opaque_to(topic, number).payload(&self.payload[..]);
        record.key = self.key.as_deref();
        to.send(record).map_err(|(error, _)| error)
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
