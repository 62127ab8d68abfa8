//! Messages that could not be processed.
//!
//! The stored form is a line of JSON, and then the message's own bytes.

use serde::{Deserialize, Serialize};

use super::Codec;
use super::backend::Lease;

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

/// Decoding never fails: nobody looks at the dead letters' dead letters.
pub(super) fn codec() -> Codec<DeadMessage> {
    let encode =
        |dead: &DeadMessage| Ok([&serde_json::to_vec(&dead.label)?[..], &dead.bytes].join(&b'\n'));
    Codec::new(encode, |stored| {
        let mut parts = stored.splitn(2, |&byte| byte == b'\n');
        let label = parts.next().and_then(|line| serde_json::from_slice(line).ok());
        let (label, bytes) = label.zip(parts.next()).unwrap_or_else(|| {
            (Label { cause: "its cause cannot be read".into(), ..Label::default() }, stored)
        });
        Ok(DeadMessage { label, bytes: bytes.to_vec() })
    })
}
