//! The part of a saved sink that gathers messages, and has them written after their checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::client::shown;
use super::producer::Outgoing;
use super::properties::{TIMEOUT, given};
use super::transaction::{Progress, Transaction, Writer, is_lasting};
use crate::extend::{random, spawn_blocking};
use crate::stages::Transactions;
use crate::stages::delivery::outage::Outage;
use crate::sync::Mutex;
use crate::{Checkpoint, StageError, StageResult};

/// With more than these it does not wait for the next routine checkpoint.
const MOST_MESSAGES: usize = 50_000;
const MOST_BYTES: usize = 4 << 20;
/// What the client adds to a message's key and payload, with its id, at most.
const OVERHEAD: usize = 128;
const NEEDS: &str = "With checkpoints it needs transactions, and to read the topic";

pub(super) struct Outbox {
    topic: String,
    transactional_id: String,
    /// The client's `message.max.bytes`.
    largest: usize,
    /// Its `message.timeout.ms`.
    timeout: Duration,
    open: Vec<Outgoing>,
    bytes: usize,
    pub prepared: Transactions<Transaction>,
    /// An attempt that is cancelled goes on with it.
    writer: Arc<Mutex<Writer>>,
}

/// A message that the broker would not take.
pub(super) type Refused = (Outgoing, KafkaError);

fn token() -> String {
    format!("{:016x}{:016x}", random(), random())
}

impl Outbox {
    /// It blocks, as does dropping it.
    pub fn open(config: &ClientConfig, topic: String) -> Result<Self, String> {
        let prefix = config.get("transactional.id").unwrap_or("teejoin");
        let transactional_id = format!("{prefix}-{}", token());
        let writer = Writer::new(config, &topic, &transactional_id).map_err(|error| {
            let advice =
                "To write at least once, set `saved: false`, or in Rust `Sink::at_least_once`";
            format!("cannot write to Kafka's topic {topic:?}: {}. {NEEDS}. {advice}", shown(error))
        })?;
        let largest = config.create_native_config().and_then(|it| it.get("message.max.bytes"));
        let millis = given(config, TIMEOUT).and_then(|it| it.parse().ok()).filter(|&it| it > 0);
        Ok(Self {
            transactional_id,
            largest: largest.map_err(shown)?.parse().unwrap_or(usize::MAX),
            timeout: millis.map_or(Duration::MAX, Duration::from_millis),
            open: Vec::new(),
            bytes: 0,
            prepared: Transactions::default(),
            writer: Arc::new(Mutex::new(writer)),
            topic,
        })
    }

    /// Says whether it has enough for a checkpoint, or gives back a message that is too large.
    pub fn push(&mut self, message: Outgoing) -> Result<bool, Outgoing> {
        if message.size() + OVERHEAD > self.largest {
            return Err(message);
        }
        self.bytes += message.size();
        self.open.push(message);
        Ok(self.bytes >= MOST_BYTES || self.open.len() >= MOST_MESSAGES)
    }

    pub fn prepare(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        let new = (!self.open.is_empty()).then(|| Transaction {
            topic: self.topic.clone(),
            transactional_id: self.transactional_id.clone(),
            id: token(),
            start: self.writer.lock().ends_in(&self.topic),
            messages: std::mem::take(&mut self.open),
            is_new: true,
        });
        self.bytes = 0;
        self.prepared.prepare(checkpoint, new)
    }

    pub fn reset(&mut self) {
        (self.open, self.bytes, self.prepared) = Default::default();
    }

    /// Gives how many of its messages the topic now has, and the others.
    pub async fn write(
        &self,
        mut transaction: Transaction,
        outage: &mut Outage,
    ) -> StageResult<(u64, Vec<Refused>)> {
        let (mut progress, began) = (Progress::new(&transaction), Instant::now());
        loop {
            let writer = Arc::clone(&self.writer);
            let attempt = spawn_blocking(move || {
                (writer.lock().write(&transaction, &mut progress), transaction, progress)
            });
            let result;
            (result, transaction, progress) = attempt.await?;
            let Err(error) = result else { break };
            let is_lasting = is_lasting(&error);
            let why =
                format!("cannot write to Kafka's topic {:?}: {}", transaction.topic, shown(error));
            if is_lasting {
                let advice = "Its messages have been committed, so the next run tries again";
                return Err(StageError::fatal(format!("{why}. {NEEDS}. {advice}")));
            } else if began.elapsed() > self.timeout {
                return Err(StageError::fatal(format!(
                    "{why}, for longer than `message.timeout.ms`"
                )));
            }
            tokio::time::sleep(outage.failed(&why).ok_or_else(|| StageError::fatal(why))?).await;
        }
        outage.ended();
        let written = (transaction.messages.len() - progress.refused.len()) as u64;
        let refused = |(at, error): (usize, _)| (transaction.messages[at].clone(), error);
        Ok((written, progress.refused.into_iter().map(refused).collect()))
    }
}
