//! What the source and the sink are told, and the client's settings that they depend on.

use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Message;
use crate::Target;
use crate::messaging::Codec;
use crate::stages::DeadLetter;

pub(super) type Undecodable = DeadLetter<Message<Vec<u8>>>;
pub(super) type KeyOf<T> = Box<dyn FnMut(&T) -> Vec<u8> + Send>;

/// What [`Pipeline::read_kafka`](crate::Pipeline::read_kafka) reads, and in which group.
#[must_use]
pub struct Source<T> {
    pub(super) codec: Codec<T>,
    pub(super) config: ClientConfig,
    pub(super) topics: Vec<String>,
    pub(super) max_unacknowledged: usize,
    pub(super) timeout: Duration,
    pub(super) dead_letters: Option<Target<Undecodable>>,
}

impl<T> Source<T> {
    /// Reads JSON from `topics`; one that begins with `^` is a pattern. `config` needs a `group.id`.
    ///
    /// `enable.auto.commit` must not be on. Unless set, `auto.offset.reset` is `earliest`.
    pub fn new(config: &ClientConfig, topics: impl IntoIterator<Item: Into<String>>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(config, topics, Codec::json())
    }

    /// Like [`new`](Self::new), in another encoding.
    pub fn with_codec(
        config: &ClientConfig,
        topics: impl IntoIterator<Item: Into<String>>,
        codec: Codec<T>,
    ) -> Self {
        let mut config = config.clone();
        set_unless_given(&mut config, "enable.auto.commit", "false");
        if config.get("topic.auto.offset.reset").is_none() {
            set_unless_given(&mut config, "auto.offset.reset", "earliest");
        }
        let topics = topics.into_iter().map(Into::into).collect();
        let timeout = Duration::from_secs(10);
        Self { codec, config, topics, max_unacknowledged: 4_096, timeout, dead_letters: None }
    }

    /// Sends each message that does not decode to `target`, with its bytes. Without this, such a
    /// message is an error under the stage's policy.
    pub fn dead_letters(self, target: Target<DeadLetter<Message<Vec<u8>>>>) -> Self {
        Self { dead_letters: Some(target), ..self }
    }

    /// Sets how many messages may be read and not yet have passed a checkpoint. The source keeps
    /// their bytes. The default is 4,096.
    pub fn max_unacknowledged(self, messages: usize) -> Self {
        Self { max_unacknowledged: messages, ..self }
    }

    /// Sets how long a rebalance waits for the messages under way, and how long a stop waits for
    /// the last offsets to be committed. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn faults(&self) -> Vec<String> {
        let mut faults = refusals([
            (
                self.config.get("group.id").is_none_or(str::is_empty),
                "the config needs a `group.id`",
            ),
            (
                is_on(&self.config, "enable.auto.commit"),
                "`enable.auto.commit` must be off, or a crash would lose the messages under way",
            ),
            (self.topics.is_empty(), "there must be at least one topic"),
            (self.max_unacknowledged == 0, "`max_unacknowledged` must be at least 1"),
            (self.timeout.is_zero(), "`timeout` must be more than zero"),
        ]);
        let names = self.topics.iter().filter(|name| !name.starts_with('^') || name.contains('\0'));
        faults.extend(names.filter_map(|name| topic_fault(name)));
        faults.extend(config_fault(&self.config));
        faults
    }
}

/// The client's own `Debug` hides passwords, but not private keys.
impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("group", &self.config.get("group.id"))
            .field("topics", &self.topics)
            .field("max_unacknowledged", &self.max_unacknowledged)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// Where [`Flow::write_kafka`](crate::Flow::write_kafka) writes.
#[must_use]
pub struct Sink<T> {
    pub(super) codec: Codec<T>,
    pub(super) config: ClientConfig,
    pub(super) topic: String,
    pub(super) key: Option<KeyOf<T>>,
}

impl<T> Sink<T> {
    /// Writes JSON to `topic`.
    ///
    /// `enable.idempotence` is on, so that the client's retries neither repeat nor reorder, unless
    /// `config` sets it or something that it depends on: `acks`, `retries` or `max.in.flight`.
    pub fn new(config: &ClientConfig, topic: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(config, topic, Codec::json())
    }

    /// Like [`new`](Self::new), in another encoding.
    pub fn with_codec(config: &ClientConfig, topic: impl Into<String>, codec: Codec<T>) -> Self {
        const RIVALS: [&str; 3] = ["acks", "retries", "max.in.flight"];
        let mut config = config.clone();
        // Each has a longer alias.
        if !config.config_map().keys().any(|key| RIVALS.iter().any(|rival| key.contains(rival))) {
            set_unless_given(&mut config, "enable.idempotence", "true");
        }
        Self { codec, config, topic: topic.into(), key: None }
    }

    /// Gives each message a key. Those with the same key go to one partition, in order.
    pub fn key_by<K: Into<Vec<u8>>>(self, mut key: impl FnMut(&T) -> K + Send + 'static) -> Self {
        Self { key: Some(Box::new(move |item| key(item).into())), ..self }
    }

    pub(super) fn faults(&self) -> Vec<String> {
        let mut faults = refusals([
            (
                is_on(&self.config, "delivery.report.only.error"),
                "`delivery.report.only.error` must be off: checkpoints wait for the reports",
            ),
            (
                self.config.get("transactional.id").is_some(),
                "`transactional.id` must not be set: the sink uses no transactions",
            ),
        ]);
        faults.extend(topic_fault(&self.topic).into_iter().chain(config_fault(&self.config)));
        faults
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("topic", &self.topic).finish_non_exhaustive()
    }
}

fn set_unless_given(config: &mut ClientConfig, key: &str, value: &str) {
    if config.get(key).is_none() {
        config.set(key, value);
    }
}

/// The client reads it, since it knows several spellings.
fn is_on(config: &ClientConfig, key: &str) -> bool {
    config.create_native_config().and_then(|native| native.get(key)).is_ok_and(|on| on == "true")
}

fn refusals<const N: usize>(checks: [(bool, &str); N]) -> Vec<String> {
    checks.into_iter().filter(|(refused, _)| *refused).map(|(_, why)| why.into()).collect()
}

fn topic_fault(name: &str) -> Option<String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (!(1..=249).contains(&name.len()) || !name.bytes().all(is_legal))
        .then(|| format!("the topic {name:?} must be 1 to 249 letters, digits, `.`, `_` or `-`"))
}

fn config_fault(config: &ClientConfig) -> Option<String> {
    let servers = config.get("bootstrap.servers").or(config.get("metadata.broker.list"));
    match config.create_native_config() {
        // The client's own text adds the value, which may be a password.
        Err(KafkaError::ClientConfig(_, why, key, _)) => Some(format!("`{key}` is refused: {why}")),
        Err(error) => Some(format!("the config is refused: {error}")),
        Ok(_) if servers.is_none_or(str::is_empty) => {
            Some("the config needs `bootstrap.servers`".into())
        }
        Ok(_) => None,
    }
}
