//! Publishing items to a stream, many at a time.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::publish::PublishAck;
use futures::future::{BoxFuture, Either, select};
use futures::stream::{FuturesOrdered, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::destination::{Destination, Fault};
use super::link::{BrokerError, Link, unique_token};
use super::publish::Outgoing;
use crate::connect::refusal::{OriginOf, Refusal};
use crate::extend::ItemOrigin;
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::delivery::outage::Outage;
use crate::stages::{at_least_one, needs_network};
use crate::{Checkpoint, Outcome, Retry};

/// How soon a message that failed is noticed when no more items come.
const FLUSH_AFTER: Duration = Duration::from_millis(100);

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

    /// Gives each message the id `id(item)`, behind its subject. A stream keeps one message of an
    /// id on each subject within its `duplicate_window`, so what is sent again after a crash is
    /// stored once, and counts as dropped. The default id is new for each item, and covers only the
    /// sink's own retries. An empty id is an error.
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

/// An item that the stream has yet to confirm.
struct Pending {
    /// Its number in the input.
    number: u64,
    message: Outgoing,
    origin: ItemOrigin,
    is_retry: bool,
}

type Answer = (Pending, Result<PublishAck, BrokerError>);

#[derive(Stage)]
#[stage(on_open = open, on_checkpoint = checkpoint, before_signal = flush)]
#[stage(on_finish = flush, on_close = close)]
struct Publish<T> {
    #[input(on_item)]
    input: Input<T>,
    #[timer(flush)]
    look: Timer,
    #[output(optional)]
    refusals: Output<Refusal>,
    #[context]
    cx: StageContext,
    options: Sink<T>,
    origin_of: OriginOf<T>,
    destination: Destination,
    session: String,
    items: u64,
    unconfirmed: u64,
    in_flight: FuturesOrdered<BoxFuture<'static, Answer>>,
    failed: Vec<(Pending, BrokerError)>,
}

impl<T> Publish<T> {
    async fn open(&mut self) -> StageResult {
        self.destination.open().await.map_err(BrokerError::fatal)
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        self.items += 1;
        let (number, origin) = (self.items, (self.origin_of)(&item));
        let message = match self.message(item) {
            Ok(message) => message,
            Err((why, payload)) => {
                let why = format!("item {number}: {why}");
                return Refusal { why, payload, origin }.report(&mut self.refusals, &self.cx);
            }
        };
        self.unconfirmed += 1;
        self.send(Pending { number, message, origin, is_retry: false }).await;
        if !self.look.is_set() {
            self.look.after(FLUSH_AFTER);
        }
        if self.in_flight.len() >= self.options.in_flight
            && let Some(answer) = self.in_flight.next().await
        {
            self.note(answer);
        }
        if self.failed.is_empty() { Ok(()) } else { self.flush().await }
    }

    /// An error comes with the payload.
    fn message(&self, item: T) -> Result<Outgoing, (String, Vec<u8>)> {
        let encoded = self.options.codec.encode(&item);
        let payload = encoded.map_err(|error| (format!("cannot encode it: {error}"), vec![]))?;
        match self.address(&item) {
            Ok((subject, id)) => Ok(Outgoing::new(subject, &id, payload.into())),
            Err(why) => Err((why, payload)),
        }
    }

    /// The item's subject and id.
    fn address(&self, item: &T) -> Result<(String, String), String> {
        let mut subject = self.options.subject.clone();
        if let Some(suffix) = &self.options.suffix {
            subject = format!("{subject}.{}", suffix(item));
            check_subject(&subject).map_err(|why| why.to_string())?;
        }
        let id = match &self.options.id {
            // A stream has one set of ids for all its subjects.
            Some(id) => format!("{subject} {}", escape_id(&id(item))?),
            None => format!("{}-{}", self.session, self.items),
        };
        Ok((subject, id))
    }

    /// Begins an attempt. Gives what kept it from leaving the client, if anything did.
    async fn send(&mut self, pending: Pending) -> Option<BrokerError> {
        let mut answers = Vec::new();
        let sent = {
            let mut sending = pin!(self.options.link.send(&pending.message));
            // The client has a limit of its own on unread answers, at which a send waits.
            loop {
                match select(sending.as_mut(), self.in_flight.next()).await {
                    Either::Left((sent, _)) => break sent,
                    Either::Right((Some(answer), _)) => answers.push(answer),
                    Either::Right((None, sending)) => break sending.await,
                }
            }
        };
        answers.into_iter().for_each(|answer| self.note(answer));
        let error = sent.error().cloned();
        match error.clone() {
            Some(error) => self.failed.push((pending, error)),
            None => self.in_flight.push_back(Box::pin(async { (pending, sent.answer().await) })),
        }
        error
    }

    fn note(&mut self, (pending, answer): Answer) {
        match answer {
            Ok(ack) => {
                self.unconfirmed -= 1;
                self.cx.count_dropped((ack.duplicate && !pending.is_retry).into());
            }
            Err(error) => self.failed.push((pending, error)),
        }
    }

    async fn checkpoint(&mut self, _: &mut Checkpoint) -> StageResult {
        self.flush().await
    }

    /// Waits until all is confirmed or refused. Those that failed go again in their order.
    async fn flush(&mut self) -> StageResult {
        let retry = self.options.link.retry;
        let mut outage = Outage::new(&self.cx, Some(retry), retry);
        loop {
            while let Some(answer) = self.cx.noting_stalls(self.in_flight.next()).await {
                self.note(answer);
            }
            let failed = self.set_aside_refused().await?;
            let worst = failed.iter().min_by_key(|(_, error)| error.is_passing());
            let Some((Pending { number, message, .. }, error)) = worst else {
                outage.ended();
                self.look.cancel();
                return Ok(());
            };
            let what = format!("cannot publish item {number} to `{}`", message.subject);
            if !error.is_passing() {
                return Err(StageError::fatal(format!("{what}: {error}")));
            }
            let Some(pause) = outage.failed(format_args!("{what}: {error}")) else {
                let attempts = outage.failures();
                return Err(StageError::fatal(format!("{what} in {attempts} attempts: {error}")));
            };
            tokio::time::sleep(pause).await;
            self.send_again(failed).await;
        }
    }

    /// Reports the items that failed by their own fault, and gives the others.
    async fn set_aside_refused(&mut self) -> StageResult<Vec<(Pending, BrokerError)>> {
        let (mut failed, mut others) = (std::mem::take(&mut self.failed), Vec::new());
        failed.sort_by_key(|(pending, _)| pending.number);
        for (pending, error) in failed {
            // A broker that is in trouble is asked about one message, and not about each.
            let may_ask = others.is_empty();
            match self.destination.judge(&pending.message, error, may_ask).await {
                Fault::Broker(error) => others.push((pending, error)),
                Fault::Item(why) => {
                    let Pending { number, message, origin, .. } = pending;
                    let why =
                        format!("cannot publish item {number} to `{}`: {why}", message.subject);
                    self.unconfirmed -= 1;
                    let refusal = Refusal { why, payload: message.payload.into(), origin };
                    refusal.report(&mut self.refusals, &self.cx)?;
                }
            }
        }
        Ok(others)
    }

    async fn send_again(&mut self, failed: Vec<(Pending, BrokerError)>) {
        let mut blocked = None;
        for (mut pending, error) in failed {
            pending.is_retry = true;
            // A cluster may remember the id of a message that it has refused.
            if error.is_full() && self.options.id.is_none() {
                pending.message = pending.message.header("Nats-Msg-Id", unique_token());
            }
            match &blocked {
                // Each try at a client whose queue is full would take a timeout of its own.
                Some(error) => self.failed.push((pending, BrokerError::clone(error))),
                None => blocked = self.send(pending).await.filter(BrokerError::is_passing),
            }
        }
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.unconfirmed);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Publishes each item to a JetStream stream. Needs the feature `nats`.
    ///
    /// It publishes at once, and a checkpoint or a signal passes when all before it is confirmed.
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
        let stage = Publish {
            input: Input::default(),
            look: Timer::default(),
            refusals: Output::default(),
            cx: StageContext::default(),
            destination: Destination::new(&sink.link, &sink.subject, sink.suffix.is_some()),
            options: sink,
            origin_of,
            session: unique_token(),
            items: 0,
            unconfirmed: 0,
            in_flight: FuturesOrdered::new(),
            failed: Vec::new(),
        };
        let ports = self.pipeline().add_unnamed("write_jetstream", stage);
        ports.stage_ref().check(checks);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        (outcome, ports.refusals)
    }
}
