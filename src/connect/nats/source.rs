//! Reading a stream through a durable consumer, which is told of what has passed a checkpoint.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::{Context, ErrorCode};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::consumer::{Chores, Consumer};
use super::link::{Link, Trouble, check_name};
use super::pull::{Delivery, WAIT};
use super::retention::Retention;
use super::{Letter, bury};
use crate::messaging::Codec;
use crate::messaging::backend::Verdict;
use crate::prelude::*;
use crate::stage::Ledger;
use crate::stages::{DeadLetter, at_least_one};
use crate::{Checkpoint, Retry};

const BATCH: usize = 256;
const ALLOW_GAPS: &str = "To go on without them, set `allow_gaps`";

/// What [`Pipeline::read_jetstream`] reads, and how.
#[must_use]
pub struct Source<T> {
    link: Link,
    stream: String,
    consumer: String,
    codec: Codec<T>,
    max_unacknowledged: usize,
    attempts: Option<u32>,
    allows_gaps: bool,
    dead_letters: Option<Target<Letter>>,
}

impl<T> Source<T> {
    /// Reads JSON from `stream` through the durable pull consumer named `consumer`.
    ///
    /// A missing consumer is made, to read all of the stream. For a filter, a starting point or an
    /// `ack_wait` of your own, make it beforehand, with explicit acknowledgement and no
    /// `max_deliver`. Sources that name the same consumer share its messages.
    pub fn new(context: &Context, stream: impl Into<String>, consumer: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(context, stream, consumer, Codec::json())
    }

    /// As [`new`](Self::new), for messages that are not JSON.
    pub fn with_codec(
        context: &Context,
        stream: impl Into<String>,
        consumer: impl Into<String>,
        codec: Codec<T>,
    ) -> Self {
        Self {
            link: Link::new(context),
            stream: stream.into(),
            consumer: consumer.into(),
            codec,
            max_unacknowledged: 4096,
            attempts: None,
            allows_gaps: false,
            dead_letters: None,
        }
    }

    /// Reads on, with a warning, when the stream's limits have removed messages that the consumer
    /// had not read. By default that fails the run, with their number.
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    /// Sets how many messages may wait for a checkpoint. The default is 4,096, or the consumer's
    /// `max_ack_pending` if that is less. Sources that share a consumer share that limit too.
    pub fn max_unacknowledged(self, messages: usize) -> Self {
        Self { max_unacknowledged: messages, ..self }
    }

    /// Makes a dead letter of a message that has been delivered this often and never committed. It
    /// goes through the pipeline alone on its last attempt. By default there is no limit.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Sends the bytes of each message that does not decode, or is out of attempts, to `target`.
    /// Without one, such a message is an error under the stage's policy.
    pub fn dead_letters(self, target: Target<DeadLetter<Vec<u8>>>) -> Self {
        Self { dead_letters: Some(target), ..self }
    }

    /// Sets when to give up on a broker that does not answer. By default it never does.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.link.retry = retry;
        self
    }

    /// One attempt to get the server's description of the consumer, which must lose nothing.
    async fn open(&self) -> Result<Value, Trouble> {
        let Self { link, stream, consumer, .. } = self;
        // Asked first, so that what other sources read meanwhile does not look lost.
        let contents = link.ask::<Value>(&format!("STREAM.INFO.{stream}"), &json!({})).await;
        let look_up = format!("CONSUMER.INFO.{stream}.{consumer}");
        let mut info = link.ask::<Value>(&look_up, &json!({})).await;
        if info.as_ref().is_err_and(|trouble| trouble.is(ErrorCode::CONSUMER_NOT_FOUND)) {
            let config = json!({
                "durable_name": consumer,
                "ack_policy": "explicit",
                "max_ack_pending": -1,
            });
            let body = json!({ "stream_name": stream, "config": config });
            info = link.ask(&format!("CONSUMER.CREATE.{stream}.{consumer}"), &body).await;
        }
        let info = info?;
        let (config, ahead) = (&info["config"], Retention::of(&info).map(|it| it.ahead()));
        let loss = ahead.zip(contents.ok()).and_then(|(gap, stream)| gap.loss(&stream, consumer));
        let fault = if config["deliver_subject"].is_string() {
            "it is a push consumer".to_owned()
        } else if config["ack_policy"] != "explicit" {
            "its `ack_policy` must be explicit".to_owned()
        } else if config["max_deliver"].as_i64() > Some(0) {
            "its `max_deliver` would drop messages unseen. Use `max_attempts`".to_owned()
        } else if let Some(loss) = loss.filter(|_| !self.allows_gaps) {
            format!("{loss}. {ALLOW_GAPS}")
        } else {
            return Ok(info);
        };
        Err(Trouble::lasting(fault))
    }

    /// Goes on from "cannot".
    fn opening(&self) -> String {
        format!("open the consumer `{}` of the stream `{}`", self.consumer, self.stream)
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Source");
        shown.field("stream", &self.stream).field("consumer", &self.consumer);
        shown.finish_non_exhaustive()
    }
}

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_checkpoint = note, on_commit = commit)]
#[stage(on_rewind = rewind, on_close = close)]
struct Read<T> {
    /// Holds one fetch at a time, for as many messages as the ledger has room.
    #[feed(on_fetched, __inner)]
    fetched: Feed<Result<Vec<Delivery>, Trouble>>,
    #[output(essential)]
    out: Output<T>,
    #[output(optional)]
    dead_letters: Output<Letter>,
    #[context]
    cx: StageContext,
    options: Source<T>,
    consumer: Option<Arc<Consumer>>,
    chores: Arc<Chores>,
    ledger: Ledger<u64>,
    limit: usize,
    batch: usize,
    /// Leased and not yet sent, because one of them must go alone.
    waiting: VecDeque<Delivery>,
    is_fetching: bool,
    /// The ledger has one message, which is on its last attempt.
    is_alone: bool,
    /// A rewind leaves old copies in the pipes, and a failure of theirs must not be charged to a
    /// new message. So nothing is sent until the next checkpoint, named once it begins, commits.
    clearing: Option<Option<u64>>,
    retention: Option<Retention>,
    /// Why it must fail, once the messages under way have passed. The stream may have lost those too.
    loss: Option<String>,
}

impl<T> Read<T> {
    async fn open(&mut self) -> StageResult {
        let opened = self.options.link.unless_down(self.options.open()).await;
        let what = self.options.opening();
        opened.map(drop).map_err(|trouble| StageError::fatal(format!("cannot {what}: {trouble}")))
    }

    async fn start(&mut self) -> StageResult {
        let (what, mut backoff) = (self.options.opening(), self.options.link.backoff());
        let info = loop {
            match self.options.open().await {
                Ok(info) => break info,
                Err(trouble) => backoff.after(&what, trouble).await.map_err(Trouble::fatal)?,
            }
        };
        let config = &info["config"];
        self.retention = Retention::of(&info);
        let setting = |name: &str| config[name].as_u64().filter(|&value| value > 0);
        let ack_wait = setting("ack_wait").map_or(Duration::from_secs(30), Duration::from_nanos);
        let most = |name| setting(name).map_or(usize::MAX, |most| most as usize);
        self.limit = self.options.max_unacknowledged.min(most("max_ack_pending"));
        self.batch = BATCH.min(most("max_batch"));
        self.ledger = Ledger::new(self.limit);
        let Source { link, stream, consumer, .. } = &self.options;
        let consumer = Consumer::new(link, (stream, consumer), ack_wait, &self.chores);
        consumer.max_bytes.store(most("max_bytes"), Ordering::Relaxed);
        self.consumer = Some(consumer);
        self.fetch();
        Ok(())
    }

    fn fetch(&mut self) {
        let Some(consumer) = self.consumer.clone() else { return };
        let room = self.limit.saturating_sub(self.ledger.len()).min(self.batch);
        let (has_waiting, attempts) = (!self.waiting.is_empty(), self.options.attempts);
        let may_send = if has_waiting || self.is_alone { self.ledger.len() == 0 } else { room > 0 };
        self.is_fetching = may_send && self.clearing.is_none() && self.loss.is_none();
        let fetching = self.is_fetching.then_some(async move {
            if has_waiting { Ok(Vec::new()) } else { next_batch(&consumer, room, attempts).await }
        });
        self.fetched = Feed::stream(stream::iter(fetching).then(|f| f).chain(stream::pending()));
    }

    /// Finds out whether the stream has lost messages before `delivery`.
    async fn look_for_loss(&mut self, delivery: &Delivery) -> Result<(), Trouble> {
        let Some(gap) = self.retention.as_mut().and_then(|it| it.note(delivery)) else {
            return Ok(());
        };
        let Source { link, stream, consumer, allows_gaps, .. } = &self.options;
        let (what, api) =
            (format!("look at the stream `{stream}`"), format!("STREAM.INFO.{stream}"));
        if let Some(loss) = gap.loss(&link.insist(&what, &api, &json!({})).await?, consumer) {
            tracing::warn!("{loss}");
            if !allows_gaps {
                // The consumer has moved on, so a stop must not hide it.
                self.cx.fail_at_end(&loss);
                self.loss = Some(format!("{loss}. {ALLOW_GAPS}"));
                self.cx.request_urgent_checkpoint();
            }
        }
        Ok(())
    }

    async fn on_fetched(&mut self, fetched: Result<Vec<Delivery>, Trouble>) -> StageResult {
        for delivery in fetched.map_err(Trouble::fatal)? {
            self.look_for_loss(&delivery).await.map_err(Trouble::fatal)?;
            self.waiting.push_back(delivery);
        }
        let last = self.options.attempts.map_or(u64::MAX, u64::from);
        let mut result = Ok(());
        while result.is_ok()
            && let Some(delivery) = self.waiting.pop_front()
        {
            if self.is_alone || (delivery.attempt == last && self.ledger.len() > 0) {
                self.waiting.push_front(delivery);
                self.cx.request_urgent_checkpoint();
                break;
            }
            if delivery.attempt == last {
                self.is_alone = true;
                self.cx.request_urgent_checkpoint();
            }
            self.ledger.push(delivery.sequence, &mut self.cx);
            result = self.send(&delivery, last);
        }
        self.fetch();
        result
    }

    fn send(&mut self, delivery: &Delivery, last: u64) -> StageResult {
        let Delivery { message, sequence, attempt, .. } = delivery;
        let fault = if *attempt > last {
            format!("was delivered {last} times and never committed")
        } else {
            match self.options.codec.decode(&message.payload) {
                Ok(item) => {
                    self.out.emit(item);
                    return Ok(());
                }
                Err(error) => format!("does not decode: {error}"),
            }
        };
        let (stream, subject) = (&self.options.stream, &message.subject);
        let why = format!("message {sequence} of the stream `{stream}`, on `{subject}`, {fault}");
        bury(&mut self.dead_letters, &message.payload, why, last.min(*attempt))
    }

    fn note(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        self.clearing = self.clearing.map(|awaited| awaited.or(Some(checkpoint.id())));
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        let receipts = self.ledger.commit(id, &mut self.cx);
        self.is_alone &= self.ledger.len() > 0;
        self.clearing.take_if(|awaited| awaited.is_some_and(|awaited| awaited <= id));
        self.settle(&receipts, Verdict::Ack).await;
        if let Some(loss) = self.loss.take_if(|_| self.ledger.len() == 0) {
            return Err(StageError::fatal(loss));
        }
        if !self.is_fetching {
            self.fetch();
        }
        Ok(())
    }

    async fn rewind(&mut self) -> StageResult {
        self.give_back().await;
        self.clearing = Some(None);
        self.cx.request_urgent_checkpoint();
        self.fetch();
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        self.give_back().await;
        self.consumer = None;
        Ok(())
    }

    async fn give_back(&mut self) {
        self.fetched = Feed::default();
        self.chores.done().await;
        let sent = self.ledger.rewind();
        self.settle(&sent, Verdict::Retry).await;
        (self.waiting, self.is_alone) = (VecDeque::new(), false);
        let unseen = self.consumer.as_ref().map(|consumer| consumer.held()).unwrap_or_default();
        self.settle(&unseen, Verdict::Release).await;
    }

    async fn settle(&mut self, receipts: &[u64], verdict: Verdict) {
        let Some(consumer) = self.consumer.as_ref().filter(|_| !receipts.is_empty()) else {
            return;
        };
        if let Err(error) = consumer.settle(receipts, verdict).await {
            tracing::warn!(%error, "messages will come again after the consumer's `ack_wait`");
        }
    }
}

async fn next_batch(
    consumer: &Arc<Consumer>,
    most: usize,
    attempts: Option<u32>,
) -> Result<Vec<Delivery>, Trouble> {
    let Consumer { link, stream, name, .. } = &**consumer;
    let mut backoff = link.backoff();
    loop {
        match consumer.fetch(most, WAIT, attempts).await {
            Ok(batch) if batch.is_empty() => backoff.reset(),
            Ok(batch) => return Ok(batch),
            Err(trouble) => {
                let what = format!("read the stream `{stream}` through the consumer `{name}`");
                backoff.after(&what, trouble).await?;
            }
        }
    }
}

impl Pipeline {
    /// Reads the messages of a JetStream stream, and acknowledges each once it has passed a
    /// checkpoint. Needs the feature `nats`.
    ///
    /// Emits as messages come, up to 256 at a time. Backpressures by fetching no more, also while
    /// [too many](Source::max_unacknowledged) wait for a checkpoint. Finishes only at a
    /// shutdown or when its output closes, and then gives back what is uncommitted. After a crash
    /// that comes again once the consumer's `ack_wait` has run out, behind newer messages.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::nats::Source;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let context = async_nats::jetstream::new(async_nats::connect("127.0.0.1:4222").await?);
    /// let p = Pipeline::new();
    /// let orders = Source::<String>::new(&context, "ORDERS", "billing");
    /// p.read_jetstream(orders).for_each(|order| println!("{order}"));
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn read_jetstream<T: Send + 'static>(&self, mut source: Source<T>) -> Flow<T> {
        let checks = [
            check_name("a stream", &source.stream),
            check_name("a consumer", &source.consumer),
            at_least_one("max_unacknowledged", source.max_unacknowledged),
            at_least_one("max_attempts", source.attempts.unwrap_or(1) as usize),
            source.link.retry.validate().map_err(Into::into),
        ];
        let target = source.dead_letters.take();
        let stage = Read {
            fetched: Feed::default(),
            out: Output::default(),
            dead_letters: Output::default(),
            cx: StageContext::default(),
            options: source,
            consumer: None,
            chores: Arc::default(),
            ledger: Ledger::new(1),
            limit: 1,
            batch: 1,
            waiting: VecDeque::new(),
            is_fetching: false,
            is_alone: false,
            clearing: None,
            retention: None,
            loss: None,
        };
        let ports = self.add_unnamed("read_jetstream", stage);
        Configure::__stage(&ports).check(checks);
        if let Some(target) = target {
            ports.dead_letters.to(target);
        }
        ports.out
    }
}
