//! A queue's consumer or a topic's subscriber, as one JetStream consumer for each priority.
//!
//! Readers of a queue that have the same filter share their consumers. The server lets no two
//! consumers of a queue overlap, so one that is in the way is deleted if it is idle; a reader that
//! finds its own gone makes it again.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_trait::async_trait;
use futures::future::{BoxFuture, try_join, try_join_all};
use serde_json::json;
use tokio::sync::OnceCell;

use super::super::consumer::Consumer;
use super::super::link::{BrokerError, unique_token};
use super::super::pull::{Delivery, WAIT};
use super::namespace::escape;
use super::stream::Stream;
use super::trials::Trial;
use crate::messaging::backend::{Lease, Reader, ReaderSpec, TOP_PRIORITY, Verdict};
use crate::messaging::{Error, Result};
use crate::sync::{AtomicBool, Mutex, Ordering};

/// How long the messages of a process that has died stay leased.
const ACK_WAIT: Duration = Duration::from_secs(10);
/// How long a subscriber whose process has died, or is cut off, holds its topic back.
const ABSENCE: Duration = Duration::from_secs(60);
/// How soon a waiting reader notices a message above the lowest priority.
const ROUND: Duration = Duration::from_millis(50);
/// A receipt is a message's place in the stream, and below that its priority.
const PRIORITY_BITS: u32 = 4;

pub(super) struct StreamReader {
    pub stream: Arc<Stream>,
    spec: ReaderSpec,
    pub lowest: Arc<Consumer>,
    /// From priority 1 up, once the queue is known to have priorities.
    higher: OnceCell<Vec<Arc<Consumer>>>,
    /// With its message's receipt.
    trial: Mutex<Option<(u64, Trial)>>,
    /// It has made its durable consumer, for an edit that may be refused.
    is_provisional: AtomicBool,
}

impl StreamReader {
    pub async fn attach(stream: Arc<Stream>, spec: &ReaderSpec) -> Result<Self> {
        let lowest = consumer_for(&stream, spec, 0);
        let (higher, trial, is_provisional) = Default::default();
        let reader = Self { stream, spec: spec.clone(), lowest, higher, trial, is_provisional };
        reader.create(&reader.lowest, 0).await?;
        Ok(reader)
    }

    fn is_temporary(&self) -> bool {
        self.stream.is_topic && self.spec.durable.is_none()
    }

    async fn create(&self, consumer: &Consumer, priority: u8) -> Result<()> {
        let (Stream { link, name: stream, is_topic, prefix, .. }, name) =
            (&*self.stream, &consumer.name);
        let filter = match &self.spec.filter {
            Some(pattern) => self.stream.subject(priority, pattern),
            None => format!("{prefix}.{priority}.>"),
        };
        if let Some(durable) = &self.spec.durable {
            let look_up = format!("CONSUMER.INFO.{stream}.{name}");
            match link.call("look for its consumer", &look_up, &json!({})).await {
                Ok(info) if info["config"]["filter_subject"] == filter => return Ok(()),
                Ok(_) => {
                    let why = "has another subject. Unsubscribe it first, or choose another name";
                    return Err(Error::invalid(format!("the subscriber `{durable}` {why}")));
                }
                Err(error) if error.is(ErrorCode::CONSUMER_NOT_FOUND) => {
                    self.is_provisional.store(self.spec.is_provisional, Ordering::Relaxed);
                }
                Err(error) => return Err(error.into()),
            }
        }
        let mut config = json!({
            "durable_name": name,
            "filter_subject": filter,
            "deliver_policy": if *is_topic { "new" } else { "all" },
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos() as u64,
            "max_ack_pending": -1,
        });
        if self.is_temporary() {
            config["inactive_threshold"] = json!(ABSENCE.as_nanos() as u64);
        }
        let api = format!("CONSUMER.CREATE.{stream}.{name}");
        let body = json!({ "stream_name": stream, "config": config });
        let create = || link.call("make a consumer", &api, &body);
        let overlaps = |error: &BrokerError| error.is(ErrorCode::CONSUMER_WQ_CONSUMER_NOT_UNIQUE);
        let mut made = create().await;
        if made.as_ref().is_err_and(overlaps) {
            self.clear_the_way(&filter).await?;
            made = create().await;
        }
        match made {
            Err(error) if overlaps(&error) => Err(Error::invalid(
                "another consumer is at work on some of the same subjects. On JetStream, the \
                 filters in use on a queue at one time must be equal or have no subject in common",
            )),
            made => Ok(made.map(drop)?),
        }
    }

    async fn clear_the_way(&self, filter: &str) -> Result<()> {
        let api = format!("CONSUMER.LIST.{}", self.stream.name);
        let list = self.stream.link.call("list its consumers", &api, &json!({})).await?;
        for other in list["consumers"].as_array().into_iter().flatten() {
            let is_idle = other["num_ack_pending"] == 0 && other["num_waiting"] == 0;
            let theirs = other["config"]["filter_subject"].as_str().unwrap_or(">");
            if is_idle
                && overlap(filter, theirs)
                && let Some(name) = other["name"].as_str()
            {
                self.stream.delete_consumer(name).await?;
            }
        }
        Ok(())
    }

    async fn higher(&self) -> Result<&[Arc<Consumer>]> {
        if self.stream.is_topic
            || (!self.higher.initialized() && !self.stream.level().await?.by_priority)
        {
            return Ok(&[]);
        }
        let make = |priority| async move {
            let consumer = consumer_for(&self.stream, &self.spec, priority);
            self.create(&consumer, priority).await.map(|()| consumer)
        };
        Ok(self.higher.get_or_try_init(|| try_join_all((1..=TOP_PRIORITY).map(make))).await?)
    }

    async fn fetch(
        &self,
        consumer: &Arc<Consumer>,
        priority: u8,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<Lease>> {
        let mut backoff = self.stream.link.backoff();
        loop {
            match consumer.fetch(most, wait).await {
                Ok(batch) => {
                    return Ok(batch.into_iter().map(|d| self.lease(d, priority)).collect());
                }
                Err(error) if !error.is(ErrorCode::CONSUMER_NOT_FOUND) => {
                    backoff.after("fetch messages", error).await?;
                }
                Err(_) if self.stream.is_topic => {
                    let why = "the subscription is gone, with its messages: it was deleted, or \
                               was out of the server's reach for a minute";
                    return Err(BrokerError::lasting(why).into());
                }
                Err(_) => self.create(consumer, priority).await?,
            }
        }
    }

    fn lease(&self, delivery: Delivery, priority: u8) -> Lease {
        Lease {
            receipt: delivery.sequence << PRIORITY_BITS | u64::from(priority),
            subject: self.stream.own_subject(&delivery.message.subject).to_owned(),
            body: delivery.message.payload.into(),
            attempt: delivery.attempt.try_into().unwrap_or(u32::MAX),
            damaged: false,
        }
    }
}

fn consumer_for(stream: &Stream, spec: &ReaderSpec, priority: u8) -> Arc<Consumer> {
    let name = match (&spec.durable, stream.is_topic) {
        (Some(name), _) => Stream::durable_name(name),
        (None, true) => unique_token(),
        (None, false) => {
            format!("queue_{priority}_{}", escape(spec.filter.as_deref().unwrap_or("")))
        }
    };
    Consumer::new(&stream.link, (&stream.name, &name), ACK_WAIT, &stream.settlements)
}

/// Whether some subject matches both patterns.
pub(super) fn overlap(ours: &str, theirs: &str) -> bool {
    let (mut ours, mut theirs) = (ours.split('.'), theirs.split('.'));
    loop {
        match (ours.next(), theirs.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

#[async_trait]
impl Reader for StreamReader {
    async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Vec<Lease>> {
        loop {
            let higher = self.higher().await?;
            for (consumer, priority) in higher.iter().zip(1..TOP_PRIORITY + 1).rev() {
                let leases = self.fetch(consumer, priority, most, Duration::ZERO).await?;
                if !leases.is_empty() {
                    return Ok(leases);
                }
            }
            let limit = if higher.is_empty() { WAIT } else { ROUND };
            let limit = if wait { limit } else { Duration::ZERO };
            let leases = self.fetch(&self.lowest, 0, most, limit).await?;
            if !leases.is_empty() || !wait {
                return Ok(leases);
            }
        }
    }

    fn settle(&self, receipts: Vec<u64>, verdict: Verdict) -> BoxFuture<'static, Result<()>> {
        let consumers = [&self.lowest].into_iter().chain(self.higher.get().into_iter().flatten());
        let settlements = consumers.zip(0..).filter_map(|(consumer, priority)| {
            let its = receipts.iter().filter(|receipt| *receipt % (1 << PRIORITY_BITS) == priority);
            let its: Vec<_> = its.map(|receipt| receipt >> PRIORITY_BITS).collect();
            (!its.is_empty()).then(|| consumer.settle(&its, verdict))
        });
        let settled = try_join_all(settlements.collect::<Vec<_>>());
        let trial = self.trial.lock().take_if(|(receipt, _)| receipts.contains(receipt));
        let Some((_, trial)) = trial else {
            return Box::pin(async { Ok(settled.await.map(drop)?) });
        };
        let counted = self.lowest.spawn_settlement(async move {
            match verdict {
                Verdict::Ack => trial.forget().await,
                _ => trial.count(verdict == Verdict::Retry).await,
            }
        });
        Box::pin(async { Ok(try_join(settled, counted).await.map(drop)?) })
    }

    async fn begin_trial(&self, lease: &Lease, first: u32) -> Result<u32> {
        let key = format!("{}.{}", self.lowest.name, lease.receipt);
        let trial = Trial::begin(self.stream.attempts.clone(), &key, first, lease.attempt).await?;
        Ok(self.trial.lock().insert((lease.receipt, trial)).1.attempt)
    }

    async fn excuse(&self, _: u64) -> Result<()> {
        let Some((_, trial)) = self.trial.lock().clone() else { return Ok(()) };
        Ok(trial.count(false).await?)
    }

    async fn pressure(&self) -> Result<Option<u64>> {
        // The size of a waiting sender's message is unknown, so it may be the largest there is.
        let largest = self.stream.link.context.client().max_payload() as u64;
        let level = self.stream.level().await?;
        let is_full =
            level.messages >= level.max_messages || level.bytes + largest >= level.max_bytes;
        Ok(is_full.then_some(level.messages))
    }

    async fn backlog(&self) -> Result<u64> {
        let (Stream { link, name, settlements, .. }, mut backlog) = (&*self.stream, 0);
        settlements.done().await;
        for consumer in [&self.lowest].into_iter().chain(self.higher().await?) {
            let api = format!("CONSUMER.INFO.{name}.{}", consumer.name);
            let info = link.call("count its messages", &api, &json!({})).await?;
            // One that has been given back counts as delivered until it is acknowledged.
            let count = |name| info[name].as_u64().unwrap_or(0);
            let held = consumer.held().len() as u64;
            backlog += count("num_pending") + count("num_ack_pending").saturating_sub(held);
        }
        Ok(backlog)
    }

    fn keep(&self) {
        self.is_provisional.store(false, Ordering::Relaxed);
    }

    async fn lost(&self) -> Result<u64> {
        Ok(0)
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        if self.is_temporary() || self.is_provisional.load(Ordering::Relaxed) {
            self.lowest.forget();
            let (stream, name) = (Arc::clone(&self.stream), self.lowest.name.clone());
            drop(
                self.lowest
                    .spawn_settlement(async move { stream.delete_consumer(&name).await.map(drop) }),
            );
        }
    }
}
