//! A queue or a topic as a stream. A queue's drops a message when its consumer acknowledges it, and
//! a topic's when all of them have.
//!
//! A message's subject in the stream is `<prefix>.<priority>.m`, and then its own.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_trait::async_trait;
use futures::future::join_all;
use serde_json::{Value, json};

use super::super::consumer::Chores;
use super::super::link::{BrokerError, Link, unique_token};
use super::super::publish::Outgoing;
use super::latest::Latest;
use super::reader::{StreamReader, overlap};
use super::{FORMAT, JetStream, Result, check_format, escape};
use crate::messaging::backend::{
    Channel, ChannelSpec, DEFAULT_MAX_BYTES, DEFAULT_MAX_MESSAGES, Message, Progress, Reader,
    ReaderSpec, Status, UNLIMITED,
};
use crate::messaging::{Error, ErrorKind};
use crate::sync::Ordering;

const IN_FLIGHT: usize = 256;
/// The size of the header that holds a message's id, and of the record around it in the stream.
const ID_HEADER: usize = 59;
const RECORD: usize = 34;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct StreamChannel(Arc<Stream>);

#[derive(Clone)]
pub(super) struct Stream {
    pub link: Link,
    pub name: String,
    pub prefix: String,
    pub is_topic: bool,
    pub chores: Arc<Chores>,
    pub replicas: usize,
    /// The name and the prefix of the stream that counts [trials](super::trials).
    pub attempts: (String, String),
    max_bytes: u64,
    /// Its name and when it was made, since two servers may have streams of one name.
    id: String,
}

impl Deref for StreamChannel {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

/// What a stream holds, and may hold.
pub(super) struct Level {
    pub messages: u64,
    pub max_messages: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    pub consumers: u64,
    pub by_priority: bool,
}

fn limit_in(config: &Value, name: &str) -> u64 {
    config[name].as_u64().filter(|&limit| limit > 0).unwrap_or(UNLIMITED)
}

fn as_setting(limit: u64) -> Value {
    if limit >= UNLIMITED { json!(-1) } else { json!(limit) }
}

impl StreamChannel {
    pub async fn open(store: &JetStream, spec: &ChannelSpec) -> Result<Self> {
        let ((name, prefix), link) = (store.names("store", &spec.key), store.link.clone());
        let fresh = json!({
            "name": name,
            "subjects": [format!("{prefix}.>")],
            "retention": if spec.is_topic { "interest" } else { "workqueue" },
            "discard": "new",
            "max_msgs": as_setting(spec.max_messages.unwrap_or(DEFAULT_MAX_MESSAGES)),
            "max_bytes": as_setting(spec.max_bytes.unwrap_or(DEFAULT_MAX_BYTES)),
            "storage": "file",
            "num_replicas": store.replicas,
            "metadata": { "teejoin_store": FORMAT },
        });
        let stored = link.open_stream(&name, &fresh).await?;
        check_format(&name, &stored)?;
        let (chores, max_bytes) = (store.chores_of(&name), limit_in(&stored, "max_bytes"));
        let max_bytes = spec.max_bytes.unwrap_or(max_bytes);
        let (is_topic, replicas) = (spec.is_topic, store.replicas);
        let attempts = store.names("attempts", &spec.key);
        let look_up = format!("STREAM.INFO.{name}");
        let info: Value = link.insist("look at its stream", &look_up, &json!({})).await?;
        let id = format!("{name} {}", info["created"]);
        let stream =
            Stream { link, name, prefix, is_topic, chores, replicas, attempts, max_bytes, id };
        stream.adjust(stored, spec).await?;
        Ok(Self(Arc::new(stream)))
    }
}

impl Stream {
    async fn adjust(&self, stored: Value, spec: &ChannelSpec) -> Result<()> {
        let mut config = stored.clone();
        if spec.by_priority {
            config["metadata"]["teejoin_priorities"] = json!("yes");
        }
        for (setting, limit) in [("max_msgs", spec.max_messages), ("max_bytes", spec.max_bytes)] {
            let Some(limit) = limit.filter(|&limit| limit != limit_in(&stored, setting)) else {
                continue;
            };
            // The server would drop the oldest messages to meet a lower limit.
            if spec.is_for_edit && limit < limit_in(&stored, setting) {
                let why = "cannot be lowered while the pipeline runs. Start the run again";
                return Err(Error::invalid(format!("on JetStream its limit {why}")));
            }
            let level = self.level().await?;
            let held = if setting == "max_msgs" { level.messages } else { level.bytes };
            if held > limit {
                let why =
                    format!("it holds {held}, so its `{setting}` cannot be lowered to {limit} yet");
                return Err(Error::invalid(why));
            }
            config[setting] = as_setting(limit);
        }
        if config != stored {
            let api = format!("STREAM.UPDATE.{}", self.name);
            self.link.insist::<Value>("change its settings", &api, &config).await?;
        }
        Ok(())
    }

    pub async fn level(&self) -> Result<Level> {
        let api = format!("STREAM.INFO.{}", self.name);
        let info: Value = self.link.insist("look at its stream", &api, &json!({})).await?;
        let (config, count) = (&info["config"], |name| info["state"][name].as_u64().unwrap_or(0));
        Ok(Level {
            messages: count("messages"),
            max_messages: limit_in(config, "max_msgs"),
            bytes: count("bytes"),
            max_bytes: limit_in(config, "max_bytes"),
            consumers: count("consumer_count"),
            by_priority: config["metadata"]["teejoin_priorities"].is_string(),
        })
    }

    /// The subject in the stream, or with a pattern the filter, for messages of one priority.
    pub fn subject(&self, priority: u8, own: &str) -> String {
        let dot = if own.is_empty() { "" } else { "." };
        format!("{}.{priority}.m{dot}{own}", self.prefix)
    }

    pub fn own_subject<'a>(&self, subject: &'a str) -> &'a str {
        subject.get(self.prefix.len() + ".0.m.".len()..).unwrap_or("")
    }

    pub fn durable_name(name: &str) -> String {
        format!("durable_{}", escape(name))
    }

    pub async fn delete_consumer(&self, name: &str) -> Result<bool, BrokerError> {
        let api = format!("CONSUMER.DELETE.{}.{name}", self.name);
        match self.link.insist::<Value>("delete a consumer", &api, &json!({})).await {
            Err(error) if error.is(ErrorCode::CONSUMER_NOT_FOUND) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// What the message counts against the limit on bytes.
    fn cost(&self, subject: &str, size: usize) -> u64 {
        (RECORD + self.subject(0, subject).len() + ID_HEADER + size) as u64
    }

    /// The filters of a topic's subscribers.
    async fn filters(&self) -> Result<Vec<String>> {
        let (api, mut filters) = (format!("CONSUMER.LIST.{}", self.name), Vec::new());
        loop {
            let body = json!({ "offset": filters.len() });
            let page: Value = self.link.insist("list its subscribers", &api, &body).await?;
            let listed = page["consumers"].as_array().map_or(&[][..], Vec::as_slice);
            let filter = |it: &Value| it["config"]["filter_subject"].as_str().unwrap_or(">").into();
            filters.extend(listed.iter().map(filter));
            if listed.is_empty() || page["total"].as_u64() <= Some(filters.len() as u64) {
                return Ok(filters);
            }
        }
    }

    /// Whether so much room is left that no other sender is likely to fill it meanwhile.
    async fn has_ample_room(&self, messages: &[Message]) -> Result<bool> {
        let (level, bytes) = (
            self.level().await?,
            messages.iter().map(|m| self.cost(&m.subject, m.body.len())).sum::<u64>(),
        );
        Ok(level.messages + 4 * messages.len() as u64 <= level.max_messages
            && level.bytes + 4 * bytes <= level.max_bytes)
    }

    fn outgoing(&self, message: Message) -> Outgoing {
        let subject = self.subject(message.priority, &message.subject);
        Outgoing::new(subject, &unique_token(), message.body)
    }

    async fn put_one(&self, mut message: Outgoing, wait: bool, progress: &Progress) -> Result<()> {
        let (mut backoff, mut pause) = (self.link.backoff(), Duration::from_millis(1));
        loop {
            let Err(error) = self.link.send(&message).await.confirmed().await else {
                progress.is_full.store(false, Ordering::Relaxed);
                progress.done.fetch_add(1, Ordering::Relaxed);
                return Ok(());
            };
            progress.is_full.store(error.is_full(), Ordering::Relaxed);
            if !error.is_full() {
                backoff.after("store a message", self.link.explain(&message, error).await).await?;
                continue;
            }
            if !wait {
                return Err(Error::new(ErrorKind::Full, "it is full"));
            }
            // A cluster may remember the id of a message that it has refused.
            message = message.header("Nats-Msg-Id", unique_token());
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            backoff.reset();
        }
    }

    async fn put_together(
        &self,
        messages: Vec<Outgoing>,
        wait: bool,
        progress: &Progress,
    ) -> Result<()> {
        let mut answers = Vec::new();
        for message in &messages {
            let sent = self.link.send(message).await;
            let is_stuck = sent.error().is_some();
            answers.push(sent.confirmed());
            if is_stuck {
                break;
            }
        }
        let mut answers = join_all(answers).await.into_iter();
        for message in messages {
            match answers.next() {
                Some(Ok(_)) => _ = progress.done.fetch_add(1, Ordering::Relaxed),
                Some(Err(error)) if error.is_full() => {
                    self.put_one(message.header("Nats-Msg-Id", unique_token()), wait, progress)
                        .await?;
                }
                _ => self.put_one(message, wait, progress).await?,
            }
        }
        Ok(())
    }

    async fn put_in_order(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: &Progress,
    ) -> Result<()> {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let run: Vec<_> = messages.by_ref().take(IN_FLIGHT).collect();
            // Near the limit one could be refused and the next stored, out of order.
            if run.len() > 1 && self.has_ample_room(&run).await? {
                let run = run.into_iter().map(|message| self.outgoing(message)).collect();
                self.put_together(run, wait, progress).await?;
                continue;
            }
            for message in run {
                self.put_one(self.outgoing(message), wait, progress).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Channel for StreamChannel {
    fn id(&self) -> &str {
        &self.id
    }

    fn check(&self, subject: &str, size: usize) -> Result<()> {
        let limit = self.link.context.client().max_payload();
        let why = if size + ID_HEADER > limit {
            format!("the server's size limit, `max_payload`, of {limit} bytes with headers")
        } else if self.cost(subject, size) >= self.max_bytes {
            format!("the limit of {} bytes with the stream's own record of it", self.max_bytes)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::TooLarge, format!("a message of {size} bytes is over {why}")))
    }

    async fn put(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: Option<&Progress>,
    ) -> Result<()> {
        self.chores.done().await;
        let Some(progress) = progress else {
            return self.put_in_order(messages, wait, &Progress::default()).await;
        };
        // The attempts go on in here, where they carry the same ids and so are stored once.
        let link =
            if progress.waits_out { Link::new(&self.link.context) } else { self.link.clone() };
        let stream = Stream { link, ..Stream::clone(self) };
        if self.is_topic {
            // The server confirms a message that it discards like any other.
            let filters = stream.filters().await?;
            let subjects = messages.iter().map(|message| self.subject(0, &message.subject));
            let unwanted = subjects.filter(|it| !filters.iter().any(|filter| overlap(it, filter)));
            progress.discarded.store(unwanted.count() as u64, Ordering::Relaxed);
        }
        stream.put_in_order(messages, wait, progress).await
    }

    async fn attach(&self, spec: &ReaderSpec) -> Result<Arc<dyn Reader>> {
        self.chores.done().await;
        let reader = Arc::new(StreamReader::attach(Arc::clone(&self.0), spec).await?);
        Ok(match spec.keep_latest {
            Some(most) => Arc::new(Latest::new(reader, most)),
            None => reader,
        })
    }

    async fn unsubscribe(&self, name: &str) -> Result<bool> {
        Ok(self.delete_consumer(&Stream::durable_name(name)).await?)
    }

    async fn status(&self) -> Result<Status> {
        self.chores.done().await;
        let Level { messages, max_messages, max_bytes, consumers, .. } = self.level().await?;
        Ok(Status {
            messages,
            max_messages,
            max_bytes,
            subscribers: if self.is_topic { consumers } else { 0 },
        })
    }
}
