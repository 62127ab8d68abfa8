//! The sink. One that is saved keeps its messages in an [`Outbox`] until their checkpoint commits.
//! In any other, each has a hold until the broker has confirmed it, so checkpoints trail behind the
//! confirmations and the stage never has to stop for one.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Sink;
use super::bisection::Bisection;
use super::client::{check_topics, shown};
use super::outbox::Outbox;
use super::producer::{Outgoing, Producer, Report, Reporter};
use crate::connect::refusal::{OriginOf, Refusal};
use crate::extend::ItemOrigin;
use crate::extend::ResultSlot;
use crate::prelude::*;
use crate::stages::delivery::outage::Outage;
use crate::{Checkpoint, Hold, Outcome, Retry, SavedState};

const MOST_IN_FLIGHT: usize = 10_000;
/// A message that waits this long for a broker counts as a failed attempt.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// With [`ATTEMPT_TIMEOUT`], five minutes.
const ATTEMPTS: u32 = 100;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = checkpoint, on_commit = commit, on_restore = restore, on_reset = reset)]
struct WriteKafka<T> {
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_report, inner)]
    reports: Feed<(usize, Report)>,
    #[timer(look_for_outage)]
    look: Timer,
    #[output(optional)]
    refusals: Output<Refusal>,
    #[context]
    cx: StageContext,
    sink: Sink<T>,
    origin_of: OriginOf<T>,
    producer: Option<Producer>,
    outbox: Option<Outbox>,
    /// Its outputs have ended.
    has_finished: bool,
    received: usize,
    /// By their number in the input.
    unconfirmed: BTreeMap<usize, (Hold, ItemOrigin)>,
    /// How many the client has yet to report on.
    in_flight: usize,
    bisection: Bisection,
    outage: Option<Outage>,
    /// The oldest unconfirmed item, and when it will have waited too long.
    oldest: Option<(usize, Instant)>,
    confirmed: ResultSlot<u64>,
}

impl<T> WriteKafka<T> {
    async fn open(&mut self) -> StageResult {
        let (reports, mut received) = mpsc::unbounded_channel();
        let (config, topic) = (self.sink.config.clone(), self.sink.topic.clone());
        let is_saved = self.cx.is_saved();
        let opening = tokio::task::spawn_blocking(move || {
            let mut plain = config.clone();
            plain.remove("transactional.id");
            let producer: Producer =
                plain.create_with_context(Reporter::new(reports)).map_err(shown)?;
            check_topics(producer.client(), [&topic], true)?;
            match is_saved {
                true => Outbox::open(&config, topic).map(|outbox| (None, Some(outbox))),
                false => Ok((Some(producer), None)),
            }
        });
        (self.producer, self.outbox) = opening.await?.map_err(StageError::fatal)?;
        self.reports = Feed::stream(futures::stream::poll_fn(move |cx| received.poll_recv(cx)));
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        // The client keeps a limit of the user's own.
        let chosen = self.sink.has_timeout.then(|| Retry::attempts(u32::MAX));
        self.outage = Some(Outage::new(&self.cx, chosen, Retry::attempts(ATTEMPTS)));
        self.write_due(None).await
    }

    fn checkpoint(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.outbox.as_mut().map_or(Ok(()), |outbox| outbox.prepare(checkpoint))
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.outbox.as_mut().map_or(Ok(()), |outbox| outbox.prepared.restore(saved))
    }

    fn reset(&mut self) -> StageResult {
        self.outbox.iter_mut().for_each(Outbox::reset);
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.write_due(Some(id)).await
    }

    async fn write_due(&mut self, committed: Option<u64>) -> StageResult {
        let Some(outbox) = &mut self.outbox else { return Ok(()) };
        while let Some(transaction) = outbox.prepared.next_due(committed) {
            let mut outage = Outage::new(&self.cx, None, Retry::attempts(ATTEMPTS / 4));
            let writing = outbox.write(transaction, &mut outage);
            let (written, refused) = self.cx.noting_stalls(writing).await?;
            self.confirmed.update(|total| *total += written);
            for (message, error) in refused {
                let why =
                    format!("cannot write to {:?}: {}", self.sink.topic, explain(&message, &error));
                if !self.cx.skips_errors() && (self.refusals.is_closed() || self.has_finished) {
                    return Err(StageError::fatal(format!(
                        "{why}. It has been committed, so the next run tries again. Let the topic \
                         take it, or skip errors"
                    )));
                }
                let refusal =
                    Refusal { why, payload: message.payload, origin: ItemOrigin::default() };
                refusal.report(&mut self.refusals, &self.cx)?;
            }
            // Only a stage that has been busy saves anew, and the store should forget these messages.
            self.look.after(Duration::ZERO);
        }
        Ok(())
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        self.received = self.received.wrapping_add(1);
        let number = self.received;
        self.unconfirmed.insert(number, (self.cx.hold(), (self.origin_of)(&item)));
        let (key, extras) = (self.sink.label)(&item);
        let payload = match self.sink.codec.encode(&item) {
            Ok(payload) => payload,
            Err(why) => {
                return self.refuse(number, format!("cannot encode item {number}: {why}"), vec![]);
            }
        };
        if let Some(outbox) = &mut self.outbox {
            match outbox.push(Outgoing { key, payload, extras }) {
                Ok(true) => self.cx.request_checkpoint(),
                Ok(false) => {}
                Err(message) => {
                    let error = KafkaError::MessageProduction(Code::MessageSizeTooLarge);
                    return self.blame(number, message, &error);
                }
            }
            self.unconfirmed.remove(&number);
            return Ok(());
        }
        if self.in_flight >= MOST_IN_FLIGHT {
            self.await_report().await?;
        }
        self.isolate().await?;
        self.send(number, Outgoing { key, payload, extras }).await
    }

    async fn send(&mut self, number: usize, message: Outgoing) -> StageResult {
        while let Err(error) = message.enqueue(self.producer()?, &self.sink.topic, number) {
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if self.in_flight > 0 => self.await_report().await?,
                // Either is this message's own fault: it does not fit even an empty queue.
                Some(Code::QueueFull | Code::MessageSizeTooLarge) => {
                    return self.blame(number, message, &error);
                }
                _ => return Err(self.give_up(number, error)),
            }
        }
        self.in_flight += 1;
        if !self.look.is_set() {
            self.look.every(POLL_INTERVAL);
        }
        Ok(())
    }

    async fn on_report(&mut self, report: (usize, Report)) -> StageResult {
        self.note(report)?;
        self.isolate().await
    }

    fn note(&mut self, (number, report): (usize, Report)) -> StageResult {
        self.in_flight -= 1;
        match report {
            Report::Stored(copy) => {
                if self.unconfirmed.remove(&number).is_some() {
                    self.confirmed.update(|total| *total += 1);
                }
                copy.into_iter().for_each(|copy| self.bisection.stored(number, copy));
            }
            Report::Refused(message, error) => self.bisection.refused(number, message, error),
            Report::Failed(error) if error.rdkafka_error_code() == Some(Code::MessageTimedOut) => {
                let why = "no broker confirmed it within `message.timeout.ms`";
                return Err(self.give_up(number, why));
            }
            Report::Failed(error) => return Err(self.give_up(number, error)),
        }
        Ok(())
    }

    /// Stores the sound messages of the batches that were refused, and reports the others.
    async fn isolate(&mut self) -> StageResult {
        if self.bisection.is_empty() {
            return Ok(());
        }
        self.await_all().await?;
        while !self.bisection.is_empty() {
            for (number, message) in self.bisection.next_trial() {
                self.send(number, message).await?;
            }
            self.await_all().await?;
            if let Some((number, message, error)) = self.bisection.culprit() {
                self.blame(number, message, &error)?;
            }
        }
        self.bisection = Bisection::default();
        self.producer()?.context().keeps_copies.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn await_report(&mut self) -> StageResult {
        loop {
            match tokio::time::timeout(POLL_INTERVAL, self.reports.recv()).await {
                Ok(report) => return self.note(report.ok_or_else(stopped)?),
                Err(_) => self.look_for_outage()?,
            }
        }
    }

    async fn await_all(&mut self) -> StageResult {
        while self.in_flight > 0 {
            self.await_report().await?;
        }
        Ok(())
    }

    /// The client retries by itself, which keeps the order. This reports that, and may end it.
    fn look_for_outage(&mut self) -> StageResult {
        let (Some(outage), Some(producer)) = (&mut self.outage, &self.producer) else {
            return Ok(());
        };
        let (last_error, now) = (&producer.context().last_error, Instant::now());
        let oldest = self.unconfirmed.keys().next().copied();
        match &mut self.oldest {
            Some((number, due)) if Some(*number) == oldest => {
                if now < *due {
                    return Ok(());
                }
                let (number, topic) = (*number, &self.sink.topic);
                *due += ATTEMPT_TIMEOUT;
                let clause = last_error.clause();
                let cause = format_args!("cannot write to Kafka's topic {topic:?}{clause}");
                if outage.failed(cause).is_none() {
                    return Err(self.give_up(number, "no broker confirmed it within 5 minutes"));
                }
            }
            _ => {
                if outage.failures() > 0 {
                    last_error.forget();
                }
                outage.ended();
                self.oldest =
                    oldest.map(|number| (number, now + ATTEMPT_TIMEOUT + self.sink.linger));
                if oldest.is_none() {
                    self.look.cancel();
                }
            }
        }
        Ok(())
    }

    fn blame(&mut self, number: usize, message: Outgoing, error: &KafkaError) -> StageResult {
        let (topic, why) = (&self.sink.topic, explain(&message, error));
        let why = format!("cannot write item {number} to {topic:?}: {why}");
        self.refuse(number, why, message.payload)
    }

    fn refuse(&mut self, number: usize, why: String, payload: Vec<u8>) -> StageResult {
        let Some((_hold, origin)) = self.unconfirmed.remove(&number) else { return Ok(()) };
        Refusal { why, payload, origin }.report(&mut self.refusals, &self.cx)
    }

    /// Fatal, since skipping what is no fault of an item would lose them all.
    fn give_up(&self, number: usize, why: impl std::fmt::Display) -> StageError {
        let clause = self.producer().map(|it| it.context().last_error.clause()).unwrap_or_default();
        let topic = &self.sink.topic;
        StageError::fatal(format!("cannot write item {number} to {topic:?}: {why}{clause}"))
    }

    fn producer(&self) -> StageResult<&Producer> {
        self.producer.as_ref().ok_or_else(stopped)
    }

    async fn finish(&mut self) -> StageResult {
        self.has_finished = true;
        self.await_all().await?;
        self.isolate().await?;
        self.look_for_outage()
    }

    /// Dropping the client blocks until its threads have ended.
    async fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.unconfirmed.len() as u64);
        let clients = (self.producer.take(), self.outbox.take());
        Ok(tokio::task::spawn_blocking(move || drop(clients)).await?)
    }
}

fn explain(message: &Outgoing, error: &KafkaError) -> String {
    let over = |limit| format!("its {} bytes are over the size limit, {limit}", message.size());
    match error.rdkafka_error_code() {
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
            over("the client's `message.max.bytes` or the topic's")
        }
        Some(Code::QueueFull) => over("`queue.buffering.max.kbytes`"),
        _ => error.to_string(),
    }
}

fn stopped() -> StageError {
    StageError::fatal("the Kafka client has stopped")
}

impl<T: Send + 'static> Flow<T> {
    /// Writes each item to Kafka, and counts those that the broker has confirmed. Needs the feature
    /// `kafka`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, the items before a
    /// checkpoint are written when that has committed, in one transaction, exactly once. Otherwise
    /// they leave at once, and no checkpoint passes an unconfirmed item. Backpressures while 10,000 are unconfirmed, or the
    /// client's queue is full. Finishes when its input has ended and all are confirmed.
    ///
    /// An item that cannot be encoded, is too large or is refused for its content is an error
    /// under the stage's policy, and the others of its batch are written. An outage is reported
    /// and waited out: below an [endless](Configure::endless) source without limit, and otherwise
    /// for 5 minutes, unless `message.timeout.ms` is set. Any other fault fails the run.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::kafka::{Sink, rdkafka::ClientConfig};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let mut config = ClientConfig::new();
    /// config.set("bootstrap.servers", "localhost:9092");
    /// let p = Pipeline::new();
    /// let sink = Sink::new(&config, "numbers").key_by(|n: &u64| (n % 10).to_string());
    /// let written = p.iter(1..=100).write_kafka(sink);
    /// p.run().await?;
    /// assert_eq!(written.get()?, 100);
    /// # Ok(()) }
    /// ```
    pub fn write_kafka(self, sink: Sink<T>) -> Outcome<u64> {
        self.write_kafka_with_refusals(sink, |_| ItemOrigin::default()).0
    }

    pub(crate) fn write_kafka_with_refusals(
        self,
        sink: Sink<T>,
        origin_of: OriginOf<T>,
    ) -> (Outcome<u64>, Flow<Refusal>) {
        let (faults, count, saving) = (sink.faults(), ResultSlot::from(0), sink.saving);
        let stage = WriteKafka {
            input: Input::default(),
            reports: Feed::default(),
            look: Timer::default(),
            refusals: Output::default(),
            cx: StageContext::default(),
            sink,
            origin_of,
            producer: None,
            outbox: None,
            has_finished: false,
            received: 0,
            unconfirmed: BTreeMap::new(),
            in_flight: 0,
            bisection: Bisection::default(),
            outage: None,
            oldest: None,
            confirmed: count.clone(),
        };
        let ports = self.pipeline().add_unnamed("write_kafka", stage);
        faults.into_iter().for_each(|fault| ports.stage_ref().fault(fault));
        ports.stage_ref().set_saving(saving);
        let outcome = Outcome::new(count, ports.stage_ref());
        self.to(ports.input);
        (outcome, ports.refusals)
    }
}
