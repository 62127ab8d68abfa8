//! Publishing items to a stream, many at a time.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use async_nats::jetstream::Context;
use futures::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::{Link, Trouble, unique_token};
use super::publish::{Outgoing, Sent};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::at_least_one;
use crate::{Checkpoint, Outcome, Retry};

/// How soon a message that failed is noticed when no more items come.
const LOOK_AFTER: Duration = Duration::from_millis(100);

type Naming<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

/// Where [`Flow::write_jetstream`] publishes, and how.
#[must_use]
pub struct Sink<T> {
    link: Link,
    subject: String,
    codec: Codec<T>,
    suffix: Option<Naming<T>>,
    id: Option<Naming<T>>,
    in_flight: usize,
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

    /// Gives each message the id `id(item)`. A stream keeps one message of an id within its
    /// `duplicate_window`, so what is sent again after a crash is stored once. The default id is
    /// new for each item, and covers only the sink's own retries. An empty id is an error.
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

/// An item's number in the input, and its message.
type Numbered = (u64, Outgoing);

#[derive(Stage)]
#[stage(on_checkpoint = checkpoint, before_signal = flush, on_finish = flush)]
struct Publish<T> {
    #[input(on_item)]
    input: Input<T>,
    #[timer(flush)]
    look: Timer,
    options: Sink<T>,
    session: String,
    items: u64,
    in_flight: VecDeque<(Numbered, Sent)>,
}

impl<T> Publish<T> {
    async fn on_item(&mut self, item: T) -> StageResult {
        self.items += 1;
        let number = self.items;
        let message = self.message(item).map_err(|why| format!("item {number}: {why}"))?;
        let sent = self.options.link.send(&message).await;
        if let Some(why) = sent.trouble().filter(|trouble| !trouble.is_passing()) {
            let error = format!("cannot publish item {number} to `{}`: {why}", message.subject);
            // Skipping every item for a client that is closed would lose them all.
            return Err(if why.is_too_large() { error.into() } else { StageError::fatal(error) });
        }
        let has_failed = sent.trouble().is_some();
        self.in_flight.push_back(((number, message), sent));
        if !self.look.is_set() {
            self.look.after(LOOK_AFTER);
        }
        if has_failed {
            return self.flush().await;
        }
        if self.in_flight.len() >= self.options.in_flight
            && let Some((oldest, sent)) = self.in_flight.pop_front()
            && let Err(trouble) = sent.confirmed().await
        {
            self.in_flight.push_front((oldest, Sent::failed(trouble)));
            return self.flush().await;
        }
        Ok(())
    }

    fn message(&self, item: T) -> Result<Outgoing, String> {
        let Sink { subject, codec, suffix, id, .. } = &self.options;
        let payload = codec.encode(&item).map_err(|error| format!("cannot encode it: {error}"))?;
        let mut subject = subject.clone();
        if let Some(suffix) = suffix {
            subject = format!("{subject}.{}", suffix(&item));
            check_subject(&subject).map_err(|why| why.to_string())?;
        }
        let id = match id {
            Some(id) => escape_id(&id(&item))?,
            None => format!("{}-{}", self.session, self.items),
        };
        Ok(Outgoing::new(subject, &id, payload.into()))
    }

    async fn checkpoint(&mut self, _: &mut Checkpoint) -> StageResult {
        self.flush().await
    }

    /// Waits until all is confirmed. Those that failed go again in their order.
    async fn flush(&mut self) -> StageResult {
        let link = &self.options.link;
        let mut backoff = link.backoff();
        loop {
            let answers = self.in_flight.drain(..).map(async |(message, sent)| {
                sent.confirmed().await.err().map(|trouble| (message, trouble))
            });
            let mut failed: Vec<(Numbered, Trouble)> =
                join_all(answers).await.into_iter().flatten().collect();
            let Some(worst) = failed.iter().min_by_key(|(_, trouble)| trouble.is_passing()) else {
                self.look.cancel();
                return Ok(());
            };
            let ((number, message), trouble) = worst;
            let what = format!("publish item {number} to `{}`", message.subject);
            let trouble = link.explain(message, trouble.clone()).await;
            backoff.after(&what, trouble).await.map_err(Trouble::fatal)?;
            let mut blocked: Option<Trouble> = None;
            for (message, _) in failed.drain(..) {
                // Each try at a client whose queue is full would take a timeout of its own.
                let sent = match &blocked {
                    Some(trouble) => Sent::failed(trouble.clone()),
                    None => link.send(&message.1).await,
                };
                blocked = sent.trouble().cloned();
                self.in_flight.push_back((message, sent));
            }
        }
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Publishes each item to a JetStream stream. Needs the feature `nats`.
    ///
    /// It publishes at once, and a checkpoint or a signal passes when all before it is confirmed.
    /// Backpressures while [256](Sink::max_in_flight) are unconfirmed, and while the broker is
    /// down or the stream is full. Finishes when its input has ended and all is confirmed.
    ///
    /// An item that does not encode, or is over the server's size limit, is an error under the
    /// stage's policy. One that the stream refuses for good ends the run.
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
        let checks = [
            check_subject(&sink.subject),
            at_least_one("max_in_flight", sink.in_flight),
            sink.link.retry.validate().map_err(Into::into),
        ];
        let (input, look, items, in_flight) = Default::default();
        let stage =
            Publish { input, look, options: sink, session: unique_token(), items, in_flight };
        let ports = self.pipeline().add_unnamed("write_jetstream", stage);
        Configure::__stage(&ports).check(checks);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
