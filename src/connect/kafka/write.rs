//! The sink. Each message has a hold until the broker has confirmed it, so checkpoints trail behind
//! the confirmations and the stage never has to stop for one.

use std::collections::HashMap;
use std::sync::Arc;

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use tokio::sync::mpsc;
use tracing::{Dispatch, Span};

use super::Sink;
use crate::prelude::*;
use crate::sync::Mutex;
use crate::{Hold, Outcome};

const MOST_IN_FLIGHT: usize = 10_000;

struct Report {
    number: usize,
    /// The error, and the size of the payload.
    failure: Option<(KafkaError, usize)>,
}

/// Runs on the client's thread.
struct Reporter {
    reports: mpsc::UnboundedSender<Report>,
    /// The client's last complaint, which says why a message has timed out.
    trouble: Arc<Mutex<String>>,
    span: Span,
    subscriber: Dispatch,
}

impl ClientContext for Reporter {
    fn error(&self, error: KafkaError, reason: &str) {
        // This one only counts the brokers, and follows the errors that have a cause.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.trouble.lock() = format!("; the client last reported: {reason}");
        }
        tracing::dispatcher::with_default(&self.subscriber, || {
            let _stage = self.span.enter();
            tracing::warn!(%error, reason, "cannot write to Kafka; will try again");
        });
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let failure =
            result.as_ref().err().map(|(error, sent)| (error.clone(), sent.payload_len()));
        // The stage is gone only if the run has failed.
        let _ = self.reports.send(Report { number, failure });
    }
}

#[derive(Stage)]
#[stage(on_start = start, on_finish = finish, on_close = close, checkpoints = holds)]
struct WriteKafka<T> {
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_report, __inner)]
    reports: Feed<Report>,
    #[context]
    cx: StageContext,
    sink: Sink<T>,
    producer: Option<ThreadedProducer<Reporter>>,
    received: usize,
    in_flight: HashMap<usize, Hold>,
    trouble: Arc<Mutex<String>>,
    confirmed: Arc<Mutex<Option<u64>>>,
}

impl<T> WriteKafka<T> {
    fn start(&mut self) -> StageResult {
        let (reports, mut received) = mpsc::unbounded_channel();
        let (span, subscriber) = (Span::current(), tracing::dispatcher::get_default(Clone::clone));
        let reporter = Reporter { reports, trouble: Arc::clone(&self.trouble), span, subscriber };
        self.producer = Some(self.sink.config.create_with_context(reporter)?);
        self.reports = Feed::stream(futures::stream::poll_fn(move |cx| received.poll_recv(cx)));
        Ok(())
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        self.received = self.received.wrapping_add(1);
        let number = self.received;
        let key = self.sink.key.as_mut().map(|key| key(&item));
        let payload = self.sink.codec.encode(&item);
        let payload = payload.map_err(|cause| format!("cannot encode item {number}: {cause}"))?;
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            self.await_report().await?;
        }
        while let Err(error) = self.enqueue(number, key.as_deref(), &payload) {
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if !self.in_flight.is_empty() => self.await_report().await?,
                // Either is this message's own fault: it does not fit even an empty queue.
                Some(Code::QueueFull | Code::MessageSizeTooLarge) => {
                    return Err(self.explain(number, &error, payload.len()).into());
                }
                _ => return Err(StageError::fatal(self.explain(number, &error, payload.len()))),
            }
        }
        self.in_flight.insert(number, self.cx.hold());
        Ok(())
    }

    fn enqueue(&self, number: usize, key: Option<&[u8]>, payload: &[u8]) -> Result<(), KafkaError> {
        let mut record = BaseRecord::with_opaque_to(&self.sink.topic, number).payload(payload);
        record.key = key;
        let producer = self.producer.as_ref().ok_or(KafkaError::Canceled)?;
        producer.send(record).map_err(|(error, _)| error)
    }

    /// A failure is fatal: the client has done its retries, and skipping would lose whole batches.
    fn on_report(&mut self, Report { number, failure }: Report) -> StageResult {
        if let Some((error, bytes)) = failure {
            return Err(StageError::fatal(self.explain(number, &error, bytes)));
        }
        self.in_flight.remove(&number);
        *self.confirmed.lock().get_or_insert_default() += 1;
        Ok(())
    }

    async fn await_report(&mut self) -> StageResult {
        let report = self.reports.recv().await;
        self.on_report(report.ok_or_else(|| StageError::fatal("the Kafka client has stopped"))?)
    }

    fn explain(&self, number: usize, error: &KafkaError, bytes: usize) -> String {
        let over = |limit| format!("its {bytes} bytes are over the size limit, {limit}");
        let why = match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                over("the client's `message.max.bytes` or, with its batch, the topic's")
            }
            Some(Code::QueueFull) => over("`queue.buffering.max.kbytes`"),
            Some(Code::MessageTimedOut) => {
                format!("no broker confirmed it within `message.timeout.ms`{}", self.trouble.lock())
            }
            _ => format!("{error}{}", self.trouble.lock()),
        };
        format!("cannot write item {number} to {:?}: {why}", self.sink.topic)
    }

    async fn finish(&mut self) -> StageResult {
        while !self.in_flight.is_empty() {
            self.await_report().await?;
        }
        Ok(())
    }

    /// Dropping the client blocks until its threads have ended.
    async fn close(&mut self) -> StageResult {
        let producer = self.producer.take();
        Ok(tokio::task::spawn_blocking(move || drop(producer)).await?)
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Writes each item to Kafka, and counts those that the broker has confirmed. Needs the feature
    /// `kafka`.
    ///
    /// No checkpoint passes an unconfirmed item. Backpressures while 10,000 are unconfirmed, or the
    /// client's queue is full. Finishes when its input has ended and all are confirmed.
    ///
    /// An item that cannot be encoded, or is over the client's `message.max.bytes`, is an error
    /// under the stage's policy. One that the broker refuses, or has not confirmed within
    /// `message.timeout.ms`, fails the run.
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
        let (input, reports, cx, producer, received, in_flight, trouble) = Default::default();
        let (faults, count) = (sink.faults(), Arc::new(Mutex::new(Some(0))));
        let confirmed = Arc::clone(&count);
        let stage = WriteKafka {
            input,
            reports,
            cx,
            sink,
            producer,
            received,
            in_flight,
            trouble,
            confirmed,
        };
        let ports = self.pipeline().add_unnamed("write_kafka", stage);
        faults.into_iter().for_each(|fault| Configure::__stage(&ports).fault(fault));
        let outcome = Outcome::new(count, Configure::__stage(&ports));
        self.to(ports.input);
        outcome
    }
}
