//! Kafka's topics.

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::wire::{self, Message};
use crate::catalog::common::emit_each;
use crate::config::reach::DEADLINE;
use crate::config::{Build, Ordered, Problem, Recovery, Registry, Rejected, Resources, StageType};
use crate::connect::kafka::{self, Sink, Source};
use crate::extend::spawn_blocking;
use crate::record::json::JsonParser;
use crate::record::{Record, Text};
use crate::stages::needs_network;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Kafka";
    registry
        .register::<ReadKafka>(FAMILY, "read_kafka")
        .register::<WriteKafka>(FAMILY, "write_kafka");
}

fn client_config(brokers: &[String], properties: &Ordered<String>) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers.join(","));
    config.extend(properties.0.iter().map(|(key, value)| (key.to_string(), value.clone())));
    config
}

/// The stages themselves would wait for the brokers without end.
async fn probe(brokers: &[String], properties: &Ordered<String>) -> Result<(), Problem> {
    needs_network().map_err(Problem::new)?;
    let mut config = client_config(brokers, properties);
    config.remove("group.id");
    let probing = spawn_blocking(move || kafka::probe(&config, DEADLINE));
    let Err(why) = probing.await.map_err(Problem::new)? else { return Ok(()) };
    let why = format!("cannot connect to Kafka at {}: {why}", brokers.join(", "));
    Err(Problem::of_setting("brokers", why))
}

/// Emits the records of Kafka topics, and commits each once it has passed every stage.
#[derive(Deserialize, JsonSchema)]
struct ReadKafka {
    /// The brokers, each as `host:port`.
    brokers: Vec<String>,
    /// The topics. One that begins with `^` is a pattern.
    topics: Vec<String>,
    /// The consumer group.
    group: String,
    /// How often a message may make the run fail or crash. The default is 5. It then goes to
    /// `errors`, or else to the dead letters, as does at once one whose record fails.
    max_attempts: Option<u32>,
    /// The topic that keeps the dead letters. The default is `teejoin.dead.<group>`.
    dead_letter_topic: Option<String>,
    /// Reads on when retention has removed unread messages. By default that fails the run.
    #[serde(default)]
    allow_gaps: bool,
    /// Further properties of librdkafka, such as `security.protocol`.
    #[serde(default)]
    properties: Ordered<String>,
}

impl StageType for ReadKafka {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        probe(&self.brokers, &self.properties).await
    }

    fn recovery(&self) -> Recovery {
        Recovery::Exact
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut config = client_config(&self.brokers, &self.properties);
        let source =
            Source::with_codec(config.set("group.id", &self.group), &self.topics, Message::codec());
        let source = if self.allow_gaps { source.allow_gaps() } else { source };
        let source = self.max_attempts.into_iter().fold(source, Source::max_attempts);
        let source = self.dead_letter_topic.iter().fold(source, Source::dead_letter_topic);
        cx.has_parts(source.parts.clone());
        let (messages, refusals) =
            cx.pipeline().read_kafka_with_refusals(source, Some(|it, origin| it.origin = origin));
        let mut json = JsonParser::default();
        emit_each(cx, messages, move |message| record_in(&mut json, message))?;
        wire::reject_all(cx, refusals)
    }
}

fn record_in(json: &mut JsonParser, message: kafka::Message<Message>) -> Result<Record, Rejected> {
    let (offset, partition, topic) = (message.offset(), message.partition(), message.topic());
    let place = format!("offset {offset} of partition {partition} of `{topic}`");
    if !message.is_tombstone() {
        let (mark, mut message) = (message.mark, message.into_value());
        message.origin.set_mark(mark);
        return message.record(json, place);
    }
    let key = message.key().map(wire::as_it_came).unwrap_or_default();
    let why = format!("{place} is a tombstone, which deletes its key");
    let record = Record::from_iter([("key", key)]);
    Err(Rejected::new(why, record).with_origin(message.into_value().origin))
}

/// Writes each record to a Kafka topic.
#[derive(Deserialize, JsonSchema)]
struct WriteKafka {
    /// The brokers, each as `host:port`.
    brokers: Vec<String>,
    /// The topic.
    topic: String,
    /// The field that has each message's key. Messages with the same key keep their order.
    key_from: Option<Text>,
    /// Further properties of librdkafka, such as `security.protocol`.
    #[serde(default)]
    properties: Ordered<String>,
}

impl StageType for WriteKafka {
    const OUTPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        probe(&self.brokers, &self.properties).await
    }

    fn recovery(&self) -> Recovery {
        Recovery::Exact
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut sink = Sink::with_codec(
            &client_config(&self.brokers, &self.properties),
            &self.topic,
            Message::codec(),
        );
        if self.key_from.is_some() {
            sink = sink.key_by(|message: &Message| message.labels.concat());
        }
        let messages = wire::encoded(cx, &self.key_from);
        let (_, refusals) = messages.write_kafka_with_refusals(sink, |it| it.origin.clone());
        wire::reject_all(cx, refusals)
    }
}
