//! Keeping the messages that a source has given up on, in a topic of their own.

use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::client::{check_topics, shown};
use super::settings::DEAD_PREFIX;
use super::state::Fetched;

const LONGEST_CAUSE: usize = 1000;
const MOST_IN_FLIGHT: usize = 256;
/// How often a wait for the brokers is reported.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// A message, and why it has failed.
pub(super) type Letter<'a> = (&'a Fetched, &'a str);

pub(super) struct DeadLetters {
    config: ClientConfig,
    topic: String,
    /// The topics that the source names, and does not match by a pattern.
    named: Vec<String>,
    /// Made for the first letter.
    producer: Option<FutureProducer>,
}

impl DeadLetters {
    pub fn new(config: ClientConfig, topic: String, named: Vec<String>) -> Self {
        Self { config, topic, named, producer: None }
    }

    /// Waits out an outage.
    pub async fn store(&mut self, mut letters: Vec<Letter<'_>>) -> Result<(), String> {
        letters.retain(|(fetched, _)| !self.is_kept_already(fetched.message.topic()));
        let Some(&(first, cause)) = letters.first() else { return Ok(()) };
        let topic = self.topic.clone();
        let mut storing = pin!(self.write_all(&letters));
        let stored = loop {
            match tokio::time::timeout(REPORT_EVERY, storing.as_mut()).await {
                Ok(stored) => break stored,
                Err(_) => {
                    tracing::warn!(topic, "cannot write a dead letter yet; waiting for Kafka")
                }
            }
        };
        stored.map_err(|why| {
            format!(
                "cannot keep {} as a dead letter in {topic:?}: {why}. It is not committed. Make \
                 that topic and let the user write to it, set `dead_letter_topic`, or deal with \
                 what failed: {cause}",
                first.message.place()
            )
        })
    }

    /// A pattern may match topics of dead letters, and those would go round for ever.
    fn is_kept_already(&self, topic: &str) -> bool {
        (topic == self.topic || topic.starts_with(DEAD_PREFIX))
            && !self.named.iter().any(|name| name == topic)
    }

    async fn write_all(&mut self, letters: &[Letter<'_>]) -> Result<(), String> {
        let producer = match &self.producer {
            Some(producer) => producer.clone(),
            None => self.producer.insert(self.open().await?).clone(),
        };
        let write = |letter, is_labelled| write(&producer, &self.topic, letter, is_labelled);
        for letters in letters.chunks(MOST_IN_FLIGHT) {
            let results = join_all(letters.iter().map(|&letter| write(letter, true))).await;
            for (&letter, mut result) in letters.iter().zip(results) {
                // Its batch may be at fault, or it may have no room for more headers.
                for is_labelled in [true, false] {
                    if result.as_ref().is_err_and(is_too_large) {
                        result = write(letter, is_labelled).await;
                    }
                }
                result.map_err(|error| error.to_string())?;
                let ((fetched, cause), topic) = (letter, &self.topic);
                let place = fetched.message.place();
                tracing::warn!(cause, topic, %place, "message is a dead letter");
            }
        }
        Ok(())
    }

    async fn open(&self) -> Result<FutureProducer, String> {
        let (config, topic) = (self.config.clone(), self.topic.clone());
        let opening = tokio::task::spawn_blocking(move || {
            let producer: FutureProducer = config.create().map_err(shown)?;
            check_topics(producer.client(), [&topic], true).map(|()| producer)
        });
        opening.await.map_err(|error| error.to_string())?
    }

    /// Dropping the client blocks until its threads have ended.
    pub fn close(&mut self) {
        if let Some(producer) = self.producer.take() {
            drop(tokio::task::spawn_blocking(move || drop(producer)));
        }
    }
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
    )
}

async fn write(
    producer: &FutureProducer,
    topic: &str,
    (Fetched { message, attempt, .. }, cause): Letter<'_>,
    is_labelled: bool,
) -> Result<(), KafkaError> {
    let label = [
        ("teejoin.cause", format!("{cause:.LONGEST_CAUSE$}")),
        ("teejoin.topic", message.topic().to_owned()),
        ("teejoin.partition", message.partition().to_string()),
        ("teejoin.offset", message.offset().to_string()),
        ("teejoin.attempts", attempt.to_string()),
    ];
    let own = message.headers().cloned().unwrap_or_default();
    let add = |headers: OwnedHeaders, (key, value): &(&str, String)| {
        headers.insert(Header { key, value: Some(value) })
    };
    let mut record = FutureRecord::<[u8], [u8]>::to(topic);
    record.headers = Some(label.iter().filter(|_| is_labelled).fold(own, add));
    record.key = message.key();
    record.payload = (!message.is_tombstone()).then_some(message.value());
    let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
    delivery.await.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|(error, _)| error)
}
