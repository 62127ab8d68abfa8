//! What the source and the sink are told.

use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Message;
use super::dead::DeadLetters;
use super::producer::Extras;
use super::properties::{TIMEOUT, config_fault, given, is_on, producer_config, set_unless_given};
use crate::Target;
use crate::extend::Saving;
use crate::messaging::Codec;
use crate::stages::delivery::DEFAULT_MAX_ATTEMPTS;
use crate::stages::event_time::Parts;
use crate::stages::{DeadLetter, needs_network};

pub(super) const DEAD_PREFIX: &str = "teejoin.dead.";
const LONGEST_TOPIC: usize = 249;

pub(super) type Undecodable = DeadLetter<Message<Vec<u8>>>;
/// Gives an item's key, and what else its message has beside the payload.
type LabelOf<T> = Box<dyn FnMut(&T) -> (Option<Vec<u8>>, Option<Box<Extras>>) + Send>;

/// What [`Pipeline::read_kafka`](crate::Pipeline::read_kafka) reads, and in which group.
#[must_use]
pub struct Source<T> {
    pub(super) codec: Codec<T>,
    pub(super) config: ClientConfig,
    pub(super) topics: Vec<String>,
    pub(super) max_unacknowledged: usize,
    pub(super) timeout: Duration,
    pub(super) allows_gaps: bool,
    pub(super) max_attempts: u32,
    dead_letter_topic: String,
    pub(crate) parts: Parts,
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
        set_unless_given(&mut config, &["enable.auto.commit"], "false");
        set_unless_given(&mut config, &["auto.offset.reset"], "earliest");
        // The client tells of an offset reset only in its log.
        if (config.log_level as i32) < RDKafkaLogLevel::Warning as i32 {
            config.set_log_level(RDKafkaLogLevel::Warning);
        }
        let group = config.get("group.id").unwrap_or_default().replace(|c| !is_legal(c), "_");
        let dead_letter_topic = format!("{:.LONGEST_TOPIC$}", format!("{DEAD_PREFIX}{group}"));
        Self {
            codec,
            config,
            topics: topics.into_iter().map(Into::into).collect(),
            max_unacknowledged: 4_096,
            timeout: Duration::from_secs(10),
            allows_gaps: false,
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            dead_letter_topic,
            parts: Parts::default(),
            dead_letters: None,
        }
    }

    /// Reads on, with a warning, when retention has removed messages that the group had not read.
    /// By default that fails the run, with their number.
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    /// Sets how often a message may make the run fail or crash before it is a dead letter. The
    /// default is 5. Its last attempts go through the pipeline alone, and a stop, an abort or a
    /// [fatal](crate::StageError::fatal) error uses up none.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: attempts, ..self }
    }

    /// Sets the topic that keeps the dead letters. The default is `teejoin.dead.<group>`.
    pub fn dead_letter_topic(self, topic: impl Into<String>) -> Self {
        Self { dead_letter_topic: topic.into(), ..self }
    }

    /// Sends each message that does not decode, or is out of attempts, to `target`, with its bytes.
    /// Without this, such a message is kept in [a topic](Self::dead_letter_topic), unless the
    /// stage's policy skips it.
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

    pub(super) fn kept_letters(&self) -> DeadLetters {
        let mut config = producer_config(&self.config);
        // An outage is waited out, and only the broker says what is too large.
        config.set("message.timeout.ms", "0").set("message.max.bytes", "1000000000");
        // The client would warn of each property that is a consumer's.
        config.set_log_level(RDKafkaLogLevel::Error);
        DeadLetters::new(config, self.dead_letter_topic.clone(), self.topics.clone())
    }

    pub(super) fn makes_topics(&self) -> bool {
        is_on(&self.config, "allow.auto.create.topics")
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
            (self.max_attempts == 0, "`max_attempts` must be at least 1"),
            (
                self.topics.contains(&self.dead_letter_topic),
                "it would read its own dead letters: set `dead_letter_topic`, or use another group",
            ),
            (self.timeout.is_zero(), "`timeout` must be more than zero"),
        ]);
        faults.extend(needs_network().err().map(String::from));
        let names = self.topics.iter().filter(|name| !name.starts_with('^') || name.contains('\0'));
        faults.extend(names.chain([&self.dead_letter_topic]).filter_map(|name| topic_fault(name)));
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
    pub(crate) label: LabelOf<T>,
    /// The user has set `message.timeout.ms`.
    pub(super) has_timeout: bool,
    /// How long the client may keep a message back to fill a batch.
    pub(super) linger: Duration,
    pub(super) saving: Saving,
}

impl<T> Sink<T> {
    /// Writes JSON to `topic`.
    ///
    /// Unless `config` sets them, `partitioner` is `murmur2_random`, as in Java's client, and
    /// `enable.idempotence` is on, so that the client's retries neither repeat nor reorder. It is
    /// off if `acks`, `retries` or `max.in.flight` has a value that rules it out.
    pub fn new(config: &ClientConfig, topic: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(config, topic, Codec::json())
    }

    /// Like [`new`](Self::new), in another encoding.
    pub fn with_codec(config: &ClientConfig, topic: impl Into<String>, codec: Codec<T>) -> Self {
        let config = producer_config(config);
        let has_timeout = given(&config, TIMEOUT).is_some();
        let millis = given(&config, &["linger.ms", "queue.buffering.max.ms"]);
        let linger = millis.and_then(|millis| millis.parse::<f64>().ok()).unwrap_or_default();
        let linger = Duration::try_from_secs_f64(linger / 1000.0).unwrap_or_default();
        let mut sink = Self {
            codec,
            config,
            topic: topic.into(),
            label: Box::new(|_| (None, None)),
            has_timeout,
            linger,
            saving: Saving::UntilCommitted,
        };
        // The stage decides how long an outage may last.
        set_unless_given(&mut sink.config, TIMEOUT, "0");
        sink
    }

    /// Gives each message a key. Those with the same key go to one partition, in order.
    pub fn key_by<K: Into<Vec<u8>>>(self, mut key: impl FnMut(&T) -> K + Send + 'static) -> Self {
        Self { label: Box::new(move |item| (Some(key(item).into()), None)), ..self }
    }

    /// Writes each item at once and without transactions, also in a pipeline that has a store.
    pub fn at_least_once(self) -> Self {
        Self { saving: Saving::Nothing, ..self }
    }

    pub(super) fn faults(&self) -> Vec<String> {
        let mut faults = refusals([(
            is_on(&self.config, "delivery.report.only.error"),
            "`delivery.report.only.error` must be off: checkpoints wait for the reports",
        )]);
        faults.extend(needs_network().err().map(String::from));
        faults.extend(topic_fault(&self.topic).into_iter().chain(config_fault(&self.config)));
        faults
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("topic", &self.topic).finish_non_exhaustive()
    }
}

fn refusals<const N: usize>(checks: [(bool, &str); N]) -> Vec<String> {
    checks.into_iter().filter(|(refused, _)| *refused).map(|(_, why)| why.into()).collect()
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn topic_fault(name: &str) -> Option<String> {
    (!(1..=LONGEST_TOPIC).contains(&name.len()) || !name.chars().all(is_legal))
        .then(|| format!("the topic {name:?} must be 1 to 249 letters, digits, `.`, `_` or `-`"))
}
