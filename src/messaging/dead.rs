//! Messages that could not be processed.
//!
//! The stored form is a line of JSON, and then the message's own bytes.

use serde::{Deserialize, Serialize};

use super::backend::{Channel, Lease, Message, UNLIMITED};
use super::{Codec, Options};

/// So that a dead letter is not much larger than its message.
const LONGEST_CAUSE: usize = 1000;

/// A message that used up its attempts, was rejected, did not decode or was damaged.
#[derive(Clone, Debug)]
pub struct DeadMessage {
    label: Label,
    bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Label {
    cause: String,
    attempts: u32,
    subject: String,
    subscriber: Option<String>,
}

impl DeadMessage {
    pub(super) fn new(lease: &Lease, cause: &str, by: Option<String>) -> Self {
        let cause = cause.chars().take(LONGEST_CAUSE).collect();
        let (attempts, subject) = (lease.attempt, lease.subject.clone());
        let label = Label { cause, attempts, subject, subscriber: by };
        Self { label, bytes: lease.body.clone() }
    }

    pub(super) fn failed_again(mut self, cause: &str) -> Self {
        self.label.cause = cause.chars().take(LONGEST_CAUSE).collect();
        self.label.attempts = self.label.attempts.saturating_add(1);
        self
    }

    /// A message of nearly the largest size leaves no room for its label, and goes without.
    pub(super) fn stored_in(&self, channel: &dyn Channel) -> Message {
        let message =
            |body: Vec<u8>| Message { subject: "".into(), priority: 0, body: body.into() };
        let labelled =
            self.write().map(message).ok().filter(|it| channel.check("", it.body.len()).is_ok());
        labelled.unwrap_or_else(|| message(self.bytes.clone()))
    }

    fn write(&self) -> serde_json::Result<Vec<u8>> {
        Ok([&serde_json::to_vec(&self.label)?[..], &self.bytes].join(&b'\n'))
    }

    /// The message as it was stored.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Why it is here, in at most 1,000 characters.
    pub fn cause(&self) -> &str {
        &self.label.cause
    }

    /// How often it was delivered.
    pub fn attempts(&self) -> u32 {
        self.label.attempts
    }

    /// Its subject, which may be empty.
    pub fn subject(&self) -> &str {
        &self.label.subject
    }

    /// The name of the durable subscriber that it was for, if any.
    pub fn subscriber(&self) -> Option<&str> {
        self.label.subscriber.as_deref()
    }
}

/// It never fails: nobody looks at the dead letters' dead letters.
pub(super) fn read(stored: &[u8]) -> DeadMessage {
    let mut parts = stored.splitn(2, |&byte| byte == b'\n');
    let label = parts.next().and_then(|line| serde_json::from_slice(line).ok());
    let (label, bytes) = label.zip(parts.next()).unwrap_or_else(|| {
        (Label { cause: "its cause cannot be read".into(), ..Label::default() }, stored)
    });
    DeadMessage { label, bytes: bytes.to_vec() }
}

/// A queue of dead letters has no limits, so that a bad message never stops the good ones.
pub(super) fn options() -> Options<DeadMessage> {
    let codec = Codec::new(|dead: &DeadMessage| Ok(dead.write()?), |stored| Ok(read(stored)));
    Options::with_codec(codec).max_attempts(u32::MAX).max_messages(UNLIMITED).max_bytes(UNLIMITED)
}
