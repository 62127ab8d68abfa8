//! What the source and the sink ask of a client before they start. Both calls block.

use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::sync::Mutex;

/// How long a start waits to hear of a topic.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// The client's last error about a broker, which says why a call has had no answer.
#[derive(Default)]
pub(super) struct LastError(Mutex<String>);

impl LastError {
    /// Empty, or a clause to put behind an error.
    pub fn clause(&self) -> String {
        self.0.lock().clone()
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        // This one only counts the brokers, and follows the errors that have a cause.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.0.lock() = format!("; the client last reported: {reason}");
        }
    }
}

impl rdkafka::consumer::ConsumerContext for LastError {}

/// Fails unless a broker answers within `limit`.
#[cfg(feature = "config")]
pub(crate) fn probe(config: &rdkafka::ClientConfig, limit: Duration) -> Result<(), String> {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    let client: BaseConsumer<_> =
        config.create_with_context(LastError::default()).map_err(shown)?;
    client.fetch_metadata(None, limit).map(drop).map_err(|error| {
        while client.poll(Duration::from_millis(10)).is_some() {}
        format!("{error}{}", client.context().clause())
    })
}

/// The client's own text adds a refused property's value, which may be a password.
pub(super) fn shown(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, why, key, _) => format!("`{key}` is refused: {why}"),
        error => error.to_string(),
    }
}

/// Fails if a broker says that one of `topics` is missing or forbidden. Silence is an outage, which
/// the stage waits out. A topic `may_appear` if asking for it has the broker make it.
pub(super) fn check_topics<'a>(
    client: &Client<impl ClientContext>,
    topics: impl IntoIterator<Item = &'a String>,
    may_appear: bool,
) -> Result<(), String> {
    for topic in topics {
        let began = Instant::now();
        loop {
            let Ok(metadata) = client.fetch_metadata(Some(topic), METADATA_TIMEOUT) else {
                return Ok(());
            };
            match metadata.topics().first().and_then(|topic| topic.error()).map(Code::from) {
                Some(Code::UnknownTopicOrPartition)
                    if may_appear && began.elapsed() < METADATA_TIMEOUT =>
                {
                    std::thread::sleep(METADATA_TIMEOUT / 10);
                }
                Some(
                    code @ (Code::UnknownTopicOrPartition
                    | Code::TopicAuthorizationFailed
                    | Code::InvalidTopic),
                ) => return Err(format!("cannot use the topic {topic:?}: {code}")),
                _ => break,
            }
        }
    }
    Ok(())
}
