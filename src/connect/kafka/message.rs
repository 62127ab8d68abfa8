//! A message as the source emits it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rdkafka::Message as _;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, OwnedHeaders};

/// A message's value, with its key, headers and place.
#[derive(Clone, Debug)]
pub struct Message<T> {
    value: T,
    label: Arc<Label>,
    /// Names its partition to a stage that goes by event time.
    pub(crate) mark: u64,
}

#[derive(Debug)]
struct Label {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
    millis: Option<i64>,
    key: Option<Vec<u8>>,
    headers: Option<OwnedHeaders>,
    is_tombstone: bool,
}

impl Message<Vec<u8>> {
    pub(super) fn of(message: &BorrowedMessage<'_>, topic: &Arc<str>) -> Self {
        let label = Label {
            topic: Arc::clone(topic),
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            headers: message.headers().map(BorrowedHeaders::detach),
            is_tombstone: message.payload().is_none(),
        };
        Self {
            value: message.payload().unwrap_or_default().to_vec(),
            label: Arc::new(label),
            mark: 0,
        }
    }
}

impl<T> Message<T> {
    /// The decoded payload, or in a dead letter its bytes.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value out.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The message's key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.label.key.as_deref()
    }

    /// The message's headers, if it has any.
    pub fn headers(&self) -> Option<&OwnedHeaders> {
        self.label.headers.as_ref()
    }

    /// The topic that it was read from.
    pub fn topic(&self) -> &str {
        &self.label.topic
    }

    /// Its partition in the topic.
    pub fn partition(&self) -> i32 {
        self.label.partition
    }

    /// Its place in the partition.
    pub fn offset(&self) -> i64 {
        self.label.offset
    }

    /// When it was created or appended, as the topic is set up.
    pub fn timestamp(&self) -> Option<SystemTime> {
        let millis = u64::try_from(self.label.millis?).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
    }

    /// Whether it has no payload, which deletes its key from a compacted topic. The codec is given
    /// no bytes for it.
    pub fn is_tombstone(&self) -> bool {
        self.label.is_tombstone
    }

    pub(super) fn with_value<U>(&self, value: U) -> Message<U> {
        Message { value, label: Arc::clone(&self.label), mark: self.mark }
    }

    pub(super) fn place(&self) -> impl fmt::Display {
        format!("offset {} of partition {} of {:?}", self.offset(), self.partition(), self.topic())
    }
}
