//! Where a sink publishes, and how it makes a message of an item.

use std::fmt;

use async_nats::jetstream::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::destination::Destination;
use super::link::Link;
use super::publish::Outgoing;
use super::write::Publish;
use crate::connect::refusal::{OriginOf, Refusal};
use crate::extend::{ItemOrigin, Saving};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::{at_least_one, needs_network};
use crate::{Outcome, Retry};

type Naming<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

/// Where [`Flow::write_jetstream`] publishes, and how.
#[must_use]
pub struct Sink<T> {
    pub(super) link: Link,
    subject: String,
    codec: Codec<T>,
    suffix: Option<Naming<T>>,
    pub(super) id: Option<Naming<T>>,
    pub(super) in_flight: usize,
}

impl<T> Sink<T> {
    /// Publishes JSON to `subject`, which a stream must take.
    pub fn new(context: &Context, subject: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(context, subject, Codec::json())
    }

    /// As [`new`](Self::new), for messages that are not JSON.
    pub fn with_codec(context: &Context, subject: impl Into<String>, codec: Codec<T>) -> Self {
        let (link, subject) = (Link::new(context), subject.into());
        Self { link, subject, codec, suffix: None, id: None, in_flight: 256 }
    }

    /// Adds a dot and `words(item)` to each message's subject.
    pub fn subject_by(self, words: impl Fn(&T) -> String + Send + Sync + 'static) -> Self {
        Self { suffix: Some(Box::new(words)), ..self }
    }

    /// Gives each message the id `id(item)`, behind its subject. A stream keeps one message of an
    /// id on each subject within its `duplicate_window`, so an item that comes again is stored
    /// once, and counts as dropped. The default id is new for each item. An empty id is an error.
    pub fn id_by(self, id: impl Fn(&T) -> String + Send + Sync + 'static) -> Self {
        Self { id: Some(Box::new(id)), ..self }
    }

    /// Sets how many messages may await confirmation. The default is 256. With more than one, a
    /// message that is retried can be stored behind later ones.
    pub fn max_in_flight(self, messages: usize) -> Self {
        Self { in_flight: messages, ..self }
    }

    /// Sets when to give up on a broker that does not answer, or on a stream that is full. By
    /// default it never does.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.link.retry = retry;
        self
    }

    /// `own_id` is for an item that the user gives none. An error comes with the payload.
    pub(super) fn message(
        &self,
        item: T,
        own_id: impl FnOnce() -> String,
    ) -> Result<Outgoing, (String, Vec<u8>)> {
        let encoded = self.codec.encode(&item);
        let payload = encoded.map_err(|error| (format!("cannot encode it: {error}"), vec![]))?;
        match self.address(&item, own_id) {
            Ok((subject, id)) => Ok(Outgoing::new(subject, &id, payload.into())),
            Err(why) => Err((why, payload)),
        }
    }

    /// The item's subject and id.
    fn address(
        &self,
        item: &T,
        own_id: impl FnOnce() -> String,
    ) -> Result<(String, String), String> {
        let mut subject = self.subject.clone();
        if let Some(suffix) = &self.suffix {
            subject = format!("{subject}.{}", suffix(item));
            check_subject(&subject).map_err(|why| why.to_string())?;
        }
        let id = match &self.id {
            // A stream has one set of ids for all its subjects.
            Some(id) => format!("{subject} {}", escape_id(&id(item))?),
            None => own_id(),
        };
        Ok((subject, id))
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("subject", &self.subject).finish_non_exhaustive()
    }
}

fn check_subject(subject: &str) -> StageResult {
    let is_bad = |c: char| c.is_whitespace() || c.is_control();
    let is_word = |word: &str| !matches!(word, "" | "*" | ">") && !word.contains(is_bad);
    // The server drops a connection that sends a line of over 4 KiB.
    if subject.len() <= 2048 && subject.split('.').all(is_word) {
        return Ok(());
    }
    Err(format!("{subject:.80?} is no subject: join words with dots, with no space or wildcard")
        .into())
}

/// Keeps different ids apart. A header would turn line breaks into spaces, and lose those at its
/// ends.
fn escape_id(id: &str) -> Result<String, String> {
    if id.is_empty() {
        return Err("its id is empty".into());
    }
    Ok(id.escape_debug().to_string().replace(' ', "\\u{20}"))
}

impl<T: Send + 'static> Flow<T> {
    /// Publishes each item to a JetStream stream. Needs the feature `nats`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, it publishes the
    /// items before a checkpoint when that has committed, exactly once. Otherwise it publishes at
    /// once, and a checkpoint or a signal passes when all before it is confirmed.
    /// Backpressures while [256](Sink::max_in_flight) are unconfirmed, and while the broker is
    /// down or the stream is full. Finishes when its input has ended and all is confirmed.
    ///
    /// An item that does not encode, is too large, or has a subject of its own that is malformed
    /// or that no stream takes, is an error under the stage's policy. A missing stream refuses the
    /// start, and later ends the run.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::nats::Sink;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let context = async_nats::jetstream::new(async_nats::connect("127.0.0.1:4222").await?);
    /// let p = Pipeline::new();
    /// let orders = Sink::new(&context, "orders").id_by(u32::to_string);
    /// p.iter(1..=10).write_jetstream(orders);
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn write_jetstream(self, sink: Sink<T>) -> Outcome<()> {
        self.write_jetstream_with_refusals(sink, |_| ItemOrigin::default()).0
    }

    pub(crate) fn write_jetstream_with_refusals(
        self,
        sink: Sink<T>,
        origin_of: OriginOf<T>,
    ) -> (Outcome<()>, Flow<Refusal>) {
        let checks = [
            check_subject(&sink.subject),
            at_least_one("max_in_flight", sink.in_flight),
            sink.link.retry.validate().map_err(Into::into),
            needs_network().map_err(Into::into),
        ];
        let destination = Destination::new(&sink.link, &sink.subject, sink.suffix.is_some());
        let stage = Publish::new(sink, origin_of, destination);
        let ports = self.pipeline().add_unnamed("write_jetstream", stage);
        ports.stage_ref().check(checks);
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        (outcome, ports.refusals)
    }
}
