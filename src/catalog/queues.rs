//! The queues and topics of a file's `stores`.

use std::sync::OnceLock;

use futures::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::wire::{self, Message};
use crate::catalog::common::emit_each;
use crate::config::reach::in_time;
use crate::config::{Build, Problem, QueueUse, Recovery, Registry, Rejected, Resources, StageType};
use crate::messaging::traced::Traced;
use crate::messaging::{Consumer, DeadMessage, Error, Options, Queue, Store, Subscription, Topic};
use crate::record::json::JsonParser;
use crate::record::{Record, Text, Value};
use crate::sync::Mutex;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Queues and topics";
    registry
        .register::<ReadQueue>(FAMILY, "read_queue")
        .register::<WriteQueue>(FAMILY, "write_queue");
    registry
        .register::<ReadTopic>(FAMILY, "read_topic")
        .register::<WriteTopic>(FAMILY, "write_topic");
}

/// Emits the records of a queue, and acknowledges each once it has passed every stage.
#[derive(Deserialize, JsonSchema)]
struct ReadQueue {
    /// One of `stores`.
    store: String,
    /// The queue's name. With `until_empty` it must exist, unless the file also writes it.
    queue: String,
    /// Takes only messages whose subject fits this pattern, such as `order.*`.
    subject: Option<String>,
    /// Finishes when no message is waiting.
    #[serde(default)]
    until_empty: bool,
    /// How often a message may make the run fail or crash before it is a dead letter. The default
    /// is 5. Setting it also says that dead letters are no failure of a run with `until_empty`.
    max_attempts: Option<u32>,
    /// Reads the dead letters instead, as `{error, record, attempts, subject}`.
    #[serde(default)]
    dead_letters: bool,
    #[serde(skip)]
    is_in_a_file: OnceLock<bool>,
    #[serde(skip)]
    opened: Option<Opened<Reading>>,
}

/// Sends each record to a queue, where it waits for one reader.
#[derive(Deserialize, JsonSchema)]
struct WriteQueue {
    /// One of `stores`.
    store: String,
    /// The queue's name.
    queue: String,
    /// The field that has each message's subject.
    subject_from: Option<Text>,
    /// How many messages may be unacknowledged before it waits. The default is 100,000.
    max_messages: Option<u64>,
    /// How many bytes those messages may add up to. The default is 67,108,864.
    max_bytes: Option<u64>,
    #[serde(skip)]
    is_in_a_file: OnceLock<bool>,
    #[serde(skip)]
    opened: Option<Opened<Queue<Message>>>,
}

/// Emits the records that are published to a topic, from the time when the file is loaded.
#[derive(Deserialize, JsonSchema)]
struct ReadTopic {
    /// One of `stores`.
    store: String,
    /// The topic's name.
    topic: String,
    /// Takes only messages whose subject fits this pattern, such as `order.*`.
    subject: Option<String>,
    /// Has messages kept under this name between runs.
    durable: Option<String>,
    /// Never holds the topic back, and loses all but the latest so many of the waiting messages.
    keep_latest: Option<u64>,
    /// Finishes when no message is waiting.
    #[serde(default)]
    until_empty: bool,
    /// How often a message may make the run fail or crash before it is a dead letter. The default
    /// is 5. Setting it also says that dead letters are no failure of a run with `until_empty`.
    max_attempts: Option<u32>,
    /// Reads the dead letters instead, as `{error, record, attempts, subject}`.
    #[serde(default)]
    dead_letters: bool,
    #[serde(skip)]
    is_in_a_file: OnceLock<bool>,
    #[serde(skip)]
    opened: Option<Opened<Reading>>,
}

/// Publishes each record to all the subscribers of a topic.
#[derive(Deserialize, JsonSchema)]
struct WriteTopic {
    /// One of `stores`.
    store: String,
    /// The topic's name.
    topic: String,
    /// The field that has each message's subject.
    subject_from: Option<Text>,
    /// How many messages a subscriber may be behind before it waits. The default is 100,000.
    max_messages: Option<u64>,
    /// How many bytes those messages may add up to. The default is 67,108,864.
    max_bytes: Option<u64>,
    #[serde(skip)]
    is_in_a_file: OnceLock<bool>,
    #[serde(skip)]
    opened: Option<Opened<Topic<Message>>>,
}

/// Building takes it, which happens once since these types have no replicas.
type Opened<T> = Mutex<Option<T>>;

fn options(resources: &Resources) -> Options<Message> {
    resources.queue_options(Options::with_codec(Message::codec()))
}

/// A message's first attempt is in company, so 1 would send every message through alone.
fn reading(options: Options<Message>, max_attempts: Option<u32>) -> Options<Message> {
    let most = max_attempts.map(|most| if most == 1 { 2 } else { most });
    most.into_iter().fold(options, Options::max_attempts)
}

enum Reading {
    Messages(Consumer<Message>),
    DeadLetters(Consumer<DeadMessage>),
}

impl Reading {
    /// `has_others` is whether a setting is there that only live messages have a use for.
    async fn dead_letters(of: Queue<DeadMessage>, has_others: bool) -> Result<Self, Error> {
        if has_others {
            let why = "`dead_letters` reads them all, and of the settings for reading it goes only \
                       with `until_empty`";
            return Err(Error::invalid(why));
        }
        of.consumer().await.map(Self::DeadLetters)
    }

    fn add(self, cx: &mut Build<'_>, until_empty: bool) -> Result<(), Problem> {
        let p = cx.pipeline();
        let (messages, record_of): (_, fn(&mut JsonParser, _) -> _) = match self {
            Self::Messages(of) => (p.consume_traced(of, until_empty), message_as_record),
            Self::DeadLetters(of) => (p.consume_traced(of, until_empty), letter_as_record),
        };
        let mut json = JsonParser::default();
        emit_each(cx, messages, move |message: Traced| {
            let origin = message.origin.clone();
            let record = match message.is_damaged {
                true => Err(Rejected::new(DAMAGED, wire::as_it_came(&message.body))),
                false => record_of(&mut json, message),
            };
            wire::of_origin(record, origin)
        })
    }
}

const DAMAGED: &str = "the message was damaged in the store";

fn message_as_record(json: &mut JsonParser, message: Traced) -> Result<Record, Rejected> {
    wire::record_of(json, &message.body, "the message")
}

fn letter_as_record(json: &mut JsonParser, message: Traced) -> Result<Record, Rejected> {
    let (letter, mut record) = (message.dead_letter(), Record::new());
    let original = wire::record_of(json, letter.bytes(), "the message");
    record.set("error", letter.cause());
    record.set("record", original.map_or_else(|_| wire::as_it_came(letter.bytes()), Value::from));
    record.set("attempts", i64::from(letter.attempts()));
    record.set("subject", letter.subject());
    letter.subscriber().into_iter().for_each(|name| record.set("durable", name));
    Ok(record)
}

impl ReadQueue {
    async fn open(&self, store: &Store, options: Options<Message>) -> Result<Reading, Error> {
        let queue = store.queue_with(&self.queue, reading(options, self.max_attempts)).await?;
        if self.dead_letters {
            let has_others = self.subject.is_some() || self.max_attempts.is_some();
            return Reading::dead_letters(queue.dead_letters().await?, has_others).await;
        }
        let consumer = match &self.subject {
            Some(pattern) => queue.consumer_matching(pattern).await,
            None => queue.consumer().await,
        };
        consumer.map(Reading::Messages)
    }

    fn add(&self, cx: &mut Build<'_>, reading: Reading) -> Result<(), Problem> {
        reading.add(cx, self.until_empty)
    }
}

impl ReadTopic {
    async fn open(&self, store: &Store, options: Options<Message>) -> Result<Reading, Error> {
        let topic = store.topic_with(&self.topic, reading(options, self.max_attempts)).await?;
        if self.dead_letters {
            let has_others = (self.subject.is_some() || self.max_attempts.is_some())
                || (self.durable.is_some() || self.keep_latest.is_some());
            return Reading::dead_letters(topic.dead_letters().await?, has_others).await;
        }
        let wanted = self.subject.iter().fold(Subscription::new(), Subscription::subject);
        let wanted = self.durable.iter().fold(wanted, Subscription::durable);
        let wanted = self.keep_latest.into_iter().fold(wanted, Subscription::keep_latest);
        topic.subscribe_with(wanted).await.map(Reading::Messages)
    }

    fn add(&self, cx: &mut Build<'_>, reading: Reading) -> Result<(), Problem> {
        reading.add(cx, self.until_empty)
    }
}

/// A queue and a topic are written alike, but have no trait in common.
macro_rules! writers {
    ($($settings:ident.$name:ident: $channel:ident by $open:ident, $write:ident;)+) => {$(
        impl $settings {
            async fn open(&self, store: &Store, options: Options<Message>) -> Result<$channel<Message>, Error> {
                let options = self.max_messages.into_iter().fold(options, Options::max_messages);
                let mut options = self.max_bytes.into_iter().fold(options, Options::max_bytes);
                if self.subject_from.is_some() {
                    options = options.subject_by(|message| message.labels.concat());
                }
                store.$open(&self.$name, options).await
            }

            fn add(&self, cx: &mut Build<'_>, channel: $channel<Message>) -> Result<(), Problem> {
                let judge = channel.clone();
                let fits = move |Message { labels, body, .. }: &Message| {
                    let subject = labels.first().map_or("", String::as_str);
                    judge.check(subject, body.len()).map_err(|why| why.to_string())
                };
                let _ = wire::encoded_if(cx, &self.subject_from, fits).$write(&channel);
                Ok(())
            }
        }
    )+};
}

writers! {
    WriteQueue.queue: Queue by queue_with, send_to;
    WriteTopic.topic: Topic by topic_with, publish_to;
}

macro_rules! stage_types {
    ($($settings:ident has no $ports:ident and lasts if $lasts:expr, uses $how:expr);+) => {$(
        impl StageType for $settings {
            const $ports: &[&str] = &[];
            const CONNECTS: bool = true;

            fn recovery(&self) -> Recovery {
                let outlasts_a_run: fn(&Self) -> bool = $lasts;
                if self.is_in_a_file.get() == Some(&true) && outlasts_a_run(self) {
                    Recovery::Exact
                } else if Self::INPUTS.is_empty() {
                    Recovery::Redelivers
                } else {
                    Recovery::Unaffected
                }
            }

            /// A store in memory refuses the names and limits that any other would.
            fn check(&self, resources: &Resources) -> Result<(), Problem> {
                resources.store(&self.store)?;
                let uses: fn(&Self) -> (Option<&str>, QueueUse) = $how;
                resources.stores.note_use(&self.store, uses(self));
                self.is_in_a_file.get_or_init(|| resources.store_is_a_file(&self.store));
                let trial = self.open(&Store::memory(), options(resources)).now_or_never();
                trial.transpose().map(drop).map_err(Problem::new)
            }

            async fn connect(&mut self, resources: &Resources) -> Result<(), Problem> {
                let what = format!("use the store `{}`", self.store);
                let store = resources.store(&self.store)?;
                let opened = in_time(&what, self.open(store, options(resources))).await?;
                self.opened = Some(Mutex::new(Some(opened)));
                Ok(())
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                let opened = self.opened.as_ref().and_then(|opened| opened.lock().take());
                self.add(cx, opened.ok_or_else(|| Problem::new("it is not connected"))?)
            }
        }
    )+};
}

stage_types! {
    ReadQueue has no INPUTS and lasts if |_| true,
        uses |it| (Some(&it.queue), QueueUse::of_reader(it.until_empty));
    WriteQueue has no OUTPUTS and lasts if |_| true,
        uses |it| (Some(&it.queue), QueueUse::Written);
    // A durable subscriber is made before there is anything to read.
    ReadTopic has no INPUTS and lasts if |it| it.durable.is_some() || it.dead_letters,
        uses |it| (None, QueueUse::of_reader(it.until_empty && it.durable.is_none()));
    WriteTopic has no OUTPUTS and lasts if |_| true, uses |_| (None, QueueUse::Written)
}
