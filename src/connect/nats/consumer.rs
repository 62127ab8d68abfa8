//! Leasing messages from a consumer that acknowledges, and settling them.
//!
//! The server takes a message back after the consumer's `ack_wait`. A lease is renewed for as long
//! as it is held, so that happens only when its process has died.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::link::{BrokerError, Link};
use super::order::Turns;
use super::pull::{Delivery, Pull};
use crate::Retry;
use crate::messaging::backend::Verdict;
use crate::sync::Mutex;

/// An acknowledgement that is given up costs a repeat and no loss.
const SETTLE_ATTEMPTS: u32 = 8;
/// How many releases are remembered, since another process may take those messages.
const MOST_RELEASES: usize = 10_000;

/// What this process's consumers of one stream have in common.
#[derive(Default)]
pub(super) struct Settlements {
    /// The numbers of the tasks that are settling messages, and the next number.
    running: watch::Sender<(BTreeSet<u64>, u64)>,
    /// The deliveries, by message and consumer, that nobody saw. They are no attempts.
    releases: Mutex<BTreeMap<(u64, String), u64>>,
}

impl Settlements {
    /// Waits for those that have begun, since destructors cannot. Later ones do not hold it up.
    pub async fn done(&self) {
        let next = self.running.borrow().1;
        let mut running = self.running.subscribe();
        running.wait_for(|(running, _)| running.range(..next).next().is_none()).await.ok();
    }

    fn begin(self: &Arc<Self>) -> Running {
        let mut number = 0;
        self.running.send_modify(|(running, next)| {
            number = std::mem::replace(next, *next + 1);
            running.insert(number);
        });
        Running(Arc::clone(self), number)
    }
}

struct Running(Arc<Settlements>, u64);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.send_if_modified(|(running, _)| running.remove(&self.1));
    }
}

pub(super) struct Consumer {
    pub link: Link,
    pub stream: String,
    pub name: String,
    /// The consumer's own limit on the bytes of a request.
    pub max_bytes: AtomicUsize,
    pub ack_wait: Duration,
    pub turns: Mutex<Turns>,
    pub settlements: Arc<Settlements>,
    runtime: Handle,
    /// By the message's place in the stream, which is its receipt.
    leases: Mutex<HashMap<u64, Subject>>,
}

impl Consumer {
    pub fn new(
        link: &Link,
        (stream, name): (&str, &str),
        ack_wait: Duration,
        settlements: &Arc<Settlements>,
    ) -> Arc<Self> {
        let consumer = Arc::new(Self {
            link: link.clone(),
            stream: stream.to_owned(),
            name: name.to_owned(),
            max_bytes: usize::MAX.into(),
            ack_wait,
            turns: Mutex::default(),
            settlements: Arc::clone(settlements),
            runtime: Handle::current(),
            leases: Mutex::default(),
        });
        tokio::spawn(renew_leases(Arc::downgrade(&consumer), ack_wait / 3));
        consumer
    }

    pub async fn info(&self) -> Result<Value, BrokerError> {
        self.link.ask(&format!("CONSUMER.INFO.{}.{}", self.stream, self.name), &json!({})).await
    }

    /// Leases up to `most` messages that are there now, or else the first that comes within `wait`.
    /// Cancelling it gives back what had come.
    pub async fn fetch(
        self: &Arc<Self>,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<Delivery>, BrokerError> {
        self.settlements.done().await;
        let mut fetching = Fetching { consumer: self, pull: None, arrived: Vec::new() };
        let mut pulled = fetching.pull(most, Duration::ZERO).await;
        if pulled.is_ok() && fetching.arrived.is_empty() && !wait.is_zero() {
            pulled = fetching.pull(1, wait).await;
        }
        {
            let mut turns = self.turns.lock();
            if pulled.is_err() {
                turns.note_failure();
            }
            fetching.arrived.iter().for_each(|delivery| turns.note(delivery));
        }
        match pulled {
            // The server says nothing to a request for a consumer that is gone.
            Err(error) if fetching.arrived.is_empty() => {
                Err(self.info().await.err().unwrap_or(error))
            }
            _ => Ok(self.lease(std::mem::take(&mut fetching.arrived))),
        }
    }

    fn lease(&self, mut deliveries: Vec<Delivery>) -> Vec<Delivery> {
        let (mut leases, releases) = (self.leases.lock(), self.settlements.releases.lock());
        // One that is held already came again because a renewal was lost.
        deliveries.retain(|new| leases.insert(new.sequence, new.reply.clone()).is_none());
        for delivery in deliveries.iter_mut().filter(|delivery| delivery.attempt > 1) {
            let unseen = releases.get(&(delivery.sequence, self.name.clone())).unwrap_or(&0);
            delivery.attempt = delivery.attempt.saturating_sub(*unseen).max(1);
        }
        deliveries
    }

    /// Lets go of the leases of a consumer that is being deleted.
    pub fn forget(&self) {
        self.leases.lock().clear();
    }

    pub fn holds(&self, receipt: u64) -> bool {
        self.leases.lock().contains_key(&receipt)
    }

    pub fn held(&self) -> Vec<u64> {
        self.leases.lock().keys().copied().collect()
    }

    /// Takes effect even if the future is dropped.
    pub fn settle(&self, receipts: &[u64], verdict: Verdict) -> Settlement {
        let replies = self.let_go(receipts).into_values().collect();
        if verdict == Verdict::Release {
            let mut releases = self.settlements.releases.lock();
            for &receipt in receipts {
                *releases.entry((receipt, self.name.clone())).or_default() += 1;
            }
            while releases.len() > MOST_RELEASES {
                releases.pop_first();
            }
        }
        let kind = if verdict == Verdict::Ack { AckKind::Ack } else { AckKind::Nak(None) };
        let link = Link { retry: Retry::attempts(SETTLE_ATTEMPTS), ..self.link.clone() };
        self.spawn_settlement(answer_all(link, replies, kind.into()))
    }

    /// Acknowledges, and waits out an outage for as long as the link does.
    pub async fn acknowledge(&self, receipts: &[u64]) -> Result<(), BrokerError> {
        let (mut left, mut backoff) = (self.let_go(receipts), self.link.backoff());
        let once = Link { retry: Retry::attempts(1), ..self.link.clone() };
        loop {
            let replies = left.values().cloned().collect();
            let Err(error) = answer_all(once.clone(), replies, AckKind::Ack.into()).await else {
                return Ok(());
            };
            // A consumer that is gone is as silent as a server that is away. So is one that has
            // forgotten a delivery, and will make it again.
            let error = match self.info().await {
                Ok(info) => {
                    let last = info["delivered"]["stream_seq"].as_u64().unwrap_or(u64::MAX);
                    left.retain(|&receipt, _| receipt <= last);
                    BrokerError::passing(error)
                }
                Err(error) => error,
            };
            backoff.after(&format!("acknowledge to the consumer `{}`", self.name), error).await?;
        }
    }

    fn let_go(&self, receipts: &[u64]) -> HashMap<u64, Subject> {
        let mut leases = self.leases.lock();
        receipts.iter().filter_map(|receipt| leases.remove_entry(receipt)).collect()
    }

    /// Runs `work` to its end, whatever becomes of the caller.
    pub fn spawn_settlement(
        &self,
        work: impl Future<Output = Result<(), BrokerError>> + Send + 'static,
    ) -> Settlement {
        let running = self.settlements.begin();
        let task = self.runtime.spawn(async move {
            let result = work.await;
            drop(running);
            result
        });
        Box::pin(async { task.await.map_err(BrokerError::lasting)? })
    }
}

pub(super) type Settlement = BoxFuture<'static, Result<(), BrokerError>>;

impl Drop for Consumer {
    fn drop(&mut self) {
        let held = self.held();
        if !held.is_empty() {
            drop(self.settle(&held, Verdict::Retry));
        }
    }
}

/// A request under way, which is withdrawn if it is dropped.
struct Fetching<'a> {
    consumer: &'a Arc<Consumer>,
    pull: Option<Pull>,
    arrived: Vec<Delivery>,
}

impl Fetching<'_> {
    async fn pull(&mut self, most: usize, wait: Duration) -> Result<(), BrokerError> {
        let Consumer { link, stream, name, max_bytes, .. } = &**self.consumer;
        let limits = (most, max_bytes.load(Ordering::Relaxed));
        let pull = self.pull.insert(link.pull((stream, name), limits, wait).await?);
        let result = loop {
            match pull.next().await {
                Ok(Some(delivery)) => self.arrived.push(delivery),
                end => break end.map(drop),
            }
        };
        self.pull = None;
        result
    }
}

impl Drop for Fetching<'_> {
    fn drop(&mut self) {
        let (pull, mut arrived) = (self.pull.take(), std::mem::take(&mut self.arrived));
        if pull.is_none() && arrived.is_empty() {
            return;
        }
        let consumer = Arc::clone(self.consumer);
        drop(self.consumer.spawn_settlement(async move {
            if let Some(pull) = pull {
                arrived.extend(pull.withdraw(&consumer.link).await);
            }
            let receipts: Vec<_> = consumer.lease(arrived).iter().map(|d| d.sequence).collect();
            consumer.settle(&receipts, Verdict::Release).await
        }));
    }
}

/// Sends `verdict` to each of `replies`, until the server has confirmed them all.
async fn answer_all(
    link: Link,
    mut replies: Vec<Subject>,
    verdict: Bytes,
) -> Result<(), BrokerError> {
    let client = link.context.client();
    let mut backoff = link.backoff();
    loop {
        let answer = async |reply: Subject| {
            let answered = link.bounded(client.request(reply.clone(), verdict.clone())).await;
            answered
                .and_then(|answer| answer.map_err(BrokerError::passing))
                .err()
                .map(|e| (reply, e))
        };
        let failures = join_all(replies.into_iter().map(answer)).await.into_iter().flatten();
        let mut errors: Vec<_>;
        (replies, errors) = failures.unzip();
        let Some(error) = errors.pop() else { return Ok(()) };
        backoff.after(&format!("settle {} messages", replies.len()), error).await?;
    }
}

async fn renew_leases(consumer: Weak<Consumer>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(consumer) = consumer.upgrade() else { return };
        let mut replies: Vec<_> = consumer.leases.lock().values().cloned().collect();
        // Word of no message at all still shows that the consumer is in use.
        replies.push(format!("$JS.ACK.{}.{}.1.0.0.0.0", consumer.stream, consumer.name).into());
        let client = consumer.link.context.client();
        drop(consumer);
        for reply in replies {
            if client.publish(reply, AckKind::Progress.into()).await.is_err() {
                return;
            }
        }
    }
}
