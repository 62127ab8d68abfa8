//! The source's stage: it fetches and emits, and tells the consumer what has passed a checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};

use super::consumer::{Consumer, Settlements};
use super::dead::DeadLetters;
use super::link::{BrokerError, Link};
use super::order::{self, Order};
use super::position::Position;
use super::pull::{Delivery, WAIT};
use super::retention::Retention;
use super::source::ALLOW_GAPS;
use super::store::{PartStream, Trial};
use super::{Letter, Source};
use crate::connect::refusal::{GiveOrigin, MOST_HELD_BYTES, Refusal, give_fate};
use crate::messaging::backend::Verdict;
use crate::prelude::*;
use crate::stages::DeadLetter;
use crate::stages::delivery::{
    AttemptLedger, Blame, DEFAULT_MAX_ATTEMPTS, Fate, GROUP, first_trial,
};
use crate::{Checkpoint, Retry, SavedState};

const BATCH: usize = 256;
/// How soon it notices that a message on trial waits for a destination.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

type Fetched = Result<(Vec<Delivery>, Order), BrokerError>;

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_checkpoint = mark, on_commit = commit)]
#[stage(on_restore = restore, on_reset = reset, on_rewind = rewind, on_close = close)]
pub(super) struct Read<T> {
    /// Holds one fetch at a time, for as many messages as the ledger has room.
    #[feed(on_fetched, inner)]
    fetched: Feed<Fetched>,
    #[timer(look_for_excuse)]
    look: Timer,
    #[output(essential)]
    pub out: Output<T>,
    #[output(optional)]
    pub dead_letters: Output<Letter>,
    #[output(optional)]
    pub refusals: Output<Refusal>,
    #[context]
    cx: StageContext,
    options: Source<T>,
    give_origin: Option<GiveOrigin<T>>,
    consumer: Option<Arc<Consumer>>,
    settlements: Arc<Settlements>,
    /// A message keeps its payload here only if it may become a dead letter.
    ledger: AttemptLedger<Delivery>,
    held_bytes: usize,
    batch: usize,
    /// Leased, and not yet admitted.
    waiting: VecDeque<Delivery>,
    is_fetching: bool,
    /// Only while it is kept does the position advance.
    order: Order,
    position: Position,
    /// Where attempts are counted, unless the server does not allow that.
    counts: Option<PartStream>,
    trial: Option<Trial>,
    dead: DeadLetters,
    retention: Option<Retention>,
    /// Why it must fail, once the messages under way have passed. The stream may have lost those too.
    loss: Option<String>,
}

impl<T> Read<T> {
    pub fn new(options: Source<T>, give_origin: Option<GiveOrigin<T>>) -> Self {
        Self {
            fetched: Feed::default(),
            look: Timer::default(),
            out: Output::default(),
            dead_letters: Output::default(),
            refusals: Output::default(),
            cx: StageContext::default(),
            dead: DeadLetters::of(&options.stream, 1),
            order: Order::Unknown,
            position: Position::new(&options.stream, &options.consumer),
            options,
            give_origin,
            consumer: None,
            settlements: Arc::default(),
            ledger: AttemptLedger::new(1, 1),
            held_bytes: 0,
            batch: 1,
            waiting: VecDeque::new(),
            is_fetching: false,
            counts: None,
            trial: None,
            retention: None,
            loss: None,
        }
    }

    async fn open(&mut self) -> StageResult {
        let opened = self.options.link.unless_down(self.options.open()).await;
        let what = self.options.opening();
        opened.map(drop).map_err(|error| StageError::fatal(format!("cannot {what}: {error}")))
    }

    async fn start(&mut self) -> StageResult {
        let what = self.options.opening();
        let opened = self.options.link.retrying(&what, || self.options.open()).await;
        let (info, contents) = opened.map_err(BrokerError::fatal)?;
        let replicas = contents["config"]["num_replicas"].as_u64().unwrap_or(1) as usize;
        self.position.created = contents["created"].as_str().map(str::to_owned);
        self.position.resume(&self.cx);
        let setting = |name: &str| info["config"][name].as_u64().filter(|&value| value > 0);
        let ack_wait = setting("ack_wait").map_or(Duration::from_secs(30), Duration::from_nanos);
        let most = |name| setting(name).map_or(usize::MAX, |most| most as usize);
        let Source { link, stream, consumer, max_unacknowledged, attempts, .. } = &self.options;
        let limit = most("max_ack_pending").min(*max_unacknowledged);
        self.ledger = AttemptLedger::new(limit, attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS));
        self.batch = BATCH.min(most("max_batch"));
        self.retention = Retention::of(&info);
        self.dead = DeadLetters::of(stream, replicas);
        self.counts = Some(PartStream {
            link: Link { retry: Retry::attempts(3), ..link.clone() },
            replicas,
            stream: format!("teejoin_trials_{stream}"),
            prefix: format!("teejoin.trials.{stream}"),
        });
        let consumer = Consumer::new(link, (stream, consumer), ack_wait, &self.settlements);
        consumer.max_bytes.store(most("max_bytes"), Ordering::Relaxed);
        let asked = Arc::downgrade(&consumer);
        crate::stages::Lag::report(&self.cx, "messages", move || {
            let consumer = asked.upgrade();
            async { consumer?.info().await.ok()?["num_pending"].as_u64() }
        });
        self.consumer = Some(consumer);
        if self.cx.is_saved() && !self.options.is_shared {
            self.order = Order::Kept;
        }
        self.fetch();
        Ok(())
    }

    fn fetch(&mut self) {
        let Some(consumer) = self.consumer.clone() else { return };
        let (room, has_waiting) = (self.ledger.room().min(self.batch), !self.waiting.is_empty());
        self.is_fetching = room > 0 && self.loss.is_none();
        let (order, batch) = (self.order, self.batch);
        let fetching = self.is_fetching.then_some(async move {
            if has_waiting {
                Ok((Vec::new(), order))
            } else {
                next_batch(&consumer, (room, batch), order).await
            }
        });
        self.fetched = Feed::stream(stream::iter(fetching).then(|f| f).chain(stream::pending()));
    }

    async fn on_fetched(&mut self, fetched: Fetched) -> StageResult {
        let (batch, order) = fetched.map_err(BrokerError::fatal)?;
        if std::mem::replace(&mut self.order, order) != order {
            tracing::warn!(
                "other sources seem to read the consumer `{}`, so a crash may repeat messages or \
                 change their order. If they should, set `shared`",
                self.options.consumer
            );
        }
        self.queue(batch).await.map_err(BrokerError::fatal)?;
        while let Some(next) = self.waiting.front()
            && self.ledger.admit(attempt_of(next), &mut self.cx)
            && let Some(mut delivery) = self.waiting.pop_front()
        {
            if self.ledger.is_on_trial() {
                delivery.attempt = self.begin_trial(&delivery).await.into();
            }
            self.send(delivery)?;
        }
        if self.held_bytes >= MOST_HELD_BYTES {
            self.ledger.drain(&mut self.cx);
        }
        self.fetch();
        Ok(())
    }

    /// Acknowledges the messages that have been committed before, and has the others wait.
    async fn queue(&mut self, batch: Vec<Delivery>) -> Result<(), BrokerError> {
        let Some(consumer) = self.consumer.clone() else { return Ok(()) };
        let mut done = Vec::new();
        for mut delivery in batch {
            self.look_for_loss(&delivery).await?;
            if self.position.covers(&delivery) {
                if let Some(cause) = self.position.owed.remove(&delivery.sequence) {
                    // This delivery reaches nobody.
                    delivery.attempt = delivery.attempt.max(2) - 1;
                    self.dead.store(&consumer, &delivery, &cause).await?;
                }
                done.push(delivery.sequence);
                continue;
            }
            // After a failure only the first group is sent, though all have been taken back.
            if self.order == Order::Kept && self.waiting.len() >= GROUP {
                delivery.attempt = delivery.attempt.min(2);
            }
            self.waiting.push_back(delivery);
        }
        if self.order == Order::Kept {
            self.position.owed.clear();
        }
        consumer.acknowledge(&done).await
    }

    /// Finds out whether the stream has lost messages before `delivery`.
    async fn look_for_loss(&mut self, delivery: &Delivery) -> Result<(), BrokerError> {
        let Some(gap) = self.retention.as_mut().and_then(|it| it.note(delivery)) else {
            return Ok(());
        };
        let Source { link, stream, consumer, allows_gaps, .. } = &self.options;
        let info = link.info(&format!("look at the stream `{stream}`"), stream).await?;
        if let Some(loss) = gap.loss(&info, consumer) {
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

    /// Counts an attempt of a message that goes alone, and gives its number.
    async fn begin_trial(&mut self, delivery: &Delivery) -> u32 {
        let (delivered, chosen) = (attempt_of(delivery), self.options.attempts);
        let first = first_trial(chosen.unwrap_or(DEFAULT_MAX_ATTEMPTS));
        let (Some(counts), Some(consumer)) = (self.counts.clone(), &self.consumer) else {
            // The server also counts the deliveries that a stop or an outage has ended.
            return if chosen.is_some() { delivered } else { first };
        };
        let key = format!("{}.{}", consumer.name, delivery.sequence);
        match Trial::begin(counts, &key, first, delivered).await {
            Ok(trial) => {
                self.look.every(POLL_INTERVAL);
                return self.trial.insert(trial).attempt;
            }
            Err(error) if consumer.info().await.is_ok() => {
                tracing::warn!(%error, "cannot count attempts; a message may fail every run");
                self.counts = None;
            }
            Err(_) => {}
        }
        first
    }

    async fn look_for_excuse(&mut self) -> StageResult {
        match self.trial.clone() {
            Some(trial) if self.ledger.excuse().is_some() => count(&trial, false).await,
            Some(_) => {}
            None => self.look.cancel(),
        }
        Ok(())
    }

    fn send(&mut self, mut delivery: Delivery) -> StageResult {
        let attempt = attempt_of(&delivery);
        let item = match self.ledger.exhaustion(attempt) {
            Some(why) => {
                // This delivery reaches nobody.
                delivery.attempt -= 1;
                Err(self.trial.as_mut().and_then(|trial| trial.cause.take()).unwrap_or(why))
            }
            None => (self.options.codec.decode(&delivery.message.payload))
                .map_err(|error| format!("it does not decode: {error}")),
        };
        let fate = match item {
            Ok(mut item) => {
                let fate = self.give_origin.map(|give| give_fate(&mut item, give));
                self.out.emit(item);
                fate
            }
            Err(why) => self.give_up_on(&delivery, &why)?,
        };
        if fate.is_none() {
            delivery.message.payload = Bytes::new();
        }
        if self.order == Order::Kept {
            self.position.note_sent(&delivery, fate.as_ref());
        }
        self.held_bytes += delivery.message.payload.len();
        self.ledger.push(delivery, attempt, fate, &mut self.cx);
        Ok(())
    }

    fn give_up_on(&mut self, delivery: &Delivery, why: &str) -> StageResult<Option<Fate>> {
        let Delivery { message, sequence, .. } = delivery;
        let (stream, subject) = (&self.options.stream, &message.subject);
        let why = format!("message {sequence} of the stream `{stream}`, on `{subject}`: {why}");
        let payload = message.payload.to_vec();
        if self.dead_letters.is_closed() {
            return Refusal::of_message(why, payload, &mut self.refusals, &self.cx).map(Some);
        }
        self.dead_letters.emit(DeadLetter::new(payload, why.into(), attempt_of(delivery)));
        Ok(None)
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        self.position.save(checkpoint);
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.position.restore(saved, &self.cx)
    }

    fn reset(&mut self) -> StageResult {
        self.position.reset();
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        let Some(consumer) = self.consumer.clone() else { return Ok(()) };
        let (mut done, mut result) = (Vec::new(), Ok(()));
        for (delivery, cause) in self.ledger.commit(id, &mut self.cx) {
            self.held_bytes -= delivery.message.payload.len();
            self.position.note_committed(&delivery);
            if let Some(cause) = &cause
                && result.is_ok()
            {
                result = self.dead.store(&consumer, &delivery, cause).await;
            }
            done.extend((cause.is_none() || result.is_ok()).then_some(delivery.sequence));
        }
        self.position.leave_for_heir(&self.cx);
        if self.order == Order::Kept {
            // The position is deleted at the run's end, so no acknowledgement may be given up.
            result = result.and(consumer.acknowledge(&done).await);
        } else {
            settle(&consumer, &done, Verdict::Ack).await;
        }
        let trial = self.trial.take_if(|_| self.ledger.len() == 0);
        result.map_err(BrokerError::fatal)?;
        if let Some(trial) = trial {
            // A count that is left behind does no harm.
            trial.forget().await.ok();
        }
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
        self.position.resume(&self.cx);
        self.ledger.drain(&mut self.cx);
        self.fetch();
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        self.give_back().await;
        self.consumer = None;
        Ok(())
    }

    async fn give_back(&mut self) {
        let Some(consumer) = self.consumer.clone() else { return };
        (self.fetched, self.waiting, self.held_bytes) = Default::default();
        let (sent, blame) = self.ledger.give_back(&self.cx);
        let is_charged = blame != Blame::Innocent;
        if let Some(mut trial) = self.trial.take() {
            // Its next delivery makes it a dead letter.
            if let Blame::Exhausted(cause) = blame {
                trial.cause = Some(cause);
            }
            count(&trial, is_charged).await;
        }
        self.settlements.done().await;
        let charged: Vec<_> = sent.iter().filter(|_| is_charged).map(|it| it.sequence).collect();
        settle(&consumer, &charged, Verdict::Retry).await;
        settle(&consumer, &consumer.held(), Verdict::Release).await;
        consumer.turns.lock().lose_track();
    }
}

fn attempt_of(delivery: &Delivery) -> u32 {
    delivery.attempt.try_into().unwrap_or(u32::MAX)
}

async fn count(trial: &Trial, is_charged: bool) {
    if let Err(error) = trial.count(is_charged).await {
        tracing::warn!(%error, "cannot correct the count of a message's attempts");
    }
}

async fn settle(consumer: &Consumer, receipts: &[u64], verdict: Verdict) {
    if !receipts.is_empty()
        && let Err(error) = consumer.settle(receipts, verdict).await
    {
        tracing::warn!(%error, "messages will come again after the consumer's `ack_wait`");
    }
}

/// Fetches up to `room` messages. To keep the order it may take back more, `most` at a time.
async fn next_batch(
    consumer: &Arc<Consumer>,
    (room, most): (usize, usize),
    order: Order,
) -> Fetched {
    let Consumer { link, stream, name, .. } = &**consumer;
    let (mut backoff, mut batch, mut must_take_back) = (link.backoff(), Vec::new(), false);
    loop {
        must_take_back |= order == Order::Kept && order::is_disturbed(consumer);
        let fetched = if must_take_back {
            match order::take_back(consumer, most, &mut batch).await {
                Ok(order) => return Ok((batch, order)),
                Err(error) => Err(error),
            }
        } else if batch.is_empty() {
            consumer.fetch(room, WAIT).await.map(|fetched| batch = fetched)
        } else {
            return Ok((batch, order));
        };
        match fetched {
            Ok(()) => backoff.reset(),
            Err(error) => {
                let what = format!("read the stream `{stream}` through the consumer `{name}`");
                backoff.after(&what, error).await?;
            }
        }
    }
}
