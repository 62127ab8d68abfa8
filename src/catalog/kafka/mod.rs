//! Kafka's topics.

mod metadata;

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::wire::{self, Message};
use crate::catalog::common::{emit_each, read_each};
use crate::config::reach::DEADLINE;
use crate::config::{
    Build, ClientTls, Footprint, Ordered, Problem, Recovery, Registry, Rejected, Resources,
    StageType,
};
use crate::connect::kafka::{self, Extras, Sink, Source};
use crate::extend::{ItemOrigin, spawn_blocking};
use crate::messaging::Codec;
use crate::record::json::JsonParser;
use crate::record::{Field, Record, Text};
use crate::stages::needs_network;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Kafka";
    registry
        .register::<ReadKafka>(FAMILY, "read_kafka")
        .register::<WriteKafka>(FAMILY, "write_kafka");
}

/// Who the client is to the brokers.
#[derive(Deserialize, JsonSchema)]
struct Sasl {
    /// How it shows that.
    mechanism: Mechanism,
    /// The user's name.
    user: String,
    /// The user's password.
    password: String,
}

#[derive(Deserialize, JsonSchema)]
enum Mechanism {
    /// Sends the password as it is, so it should have `tls`.
    #[serde(rename = "plain")]
    Plain,
    /// SCRAM with SHA-256.
    #[serde(rename = "scram-sha-256")]
    Scram256,
    /// SCRAM with SHA-512.
    #[serde(rename = "scram-sha-512")]
    Scram512,
}

fn client_config(
    brokers: &[String],
    (tls, sasl): (&Option<ClientTls>, &Option<Sasl>),
    properties: &Ordered<String>,
) -> Result<ClientConfig, Problem> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers.join(","));
    if let Some(tls) = tls {
        config.set("security.protocol", "ssl");
        let (cert, key) = tls.identity()?.unzip();
        for (what, path) in [("ca", tls.ca.as_deref()), ("certificate", cert), ("key", key)] {
            path.inspect(|path| {
                _ = config.set(format!("ssl.{what}.location"), path.to_string_lossy())
            });
        }
    }
    if let Some(Sasl { mechanism, user, password }) = sasl {
        let mechanism = match mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram256 => "SCRAM-SHA-256",
            Mechanism::Scram512 => "SCRAM-SHA-512",
        };
        config.set("security.protocol", if tls.is_some() { "sasl_ssl" } else { "sasl_plaintext" });
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", user)
            .set("sasl.password", password);
    }
    config.extend(properties.0.iter().map(|(key, value)| (key.to_string(), value.clone())));
    Ok(config)
}

/// The stages themselves would wait for the brokers without end.
async fn probe(brokers: &[String], mut config: ClientConfig) -> Result<(), Problem> {
    needs_network().map_err(Problem::new)?;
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
    /// A field that gets each message's `topic`, `partition`, `offset`, `key`, `headers`, `time` and
    /// `tombstone`. A tombstone is then a record with only that field, and no error.
    metadata: Option<Text>,
    /// Has it use TLS. `{}` trusts the system's authorities.
    tls: Option<ClientTls>,
    /// Has it log in.
    sasl: Option<Sasl>,
    /// Further properties of librdkafka.
    #[serde(default)]
    properties: Ordered<String>,
}

impl StageType for ReadKafka {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        probe(
            &self.brokers,
            client_config(&self.brokers, (&self.tls, &self.sasl), &self.properties)?,
        )
        .await
    }

    fn recovery(&self) -> Recovery {
        Recovery::Exact
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut config = client_config(&self.brokers, (&self.tls, &self.sasl), &self.properties)?;
        let source =
            Source::with_codec(config.set("group.id", &self.group), &self.topics, Message::codec());
        let source = if self.allow_gaps { source.allow_gaps() } else { source };
        let source = self.max_attempts.into_iter().fold(source, Source::max_attempts);
        let source = self.dead_letter_topic.iter().fold(source, Source::dead_letter_topic);
        cx.has_parts(source.parts.clone());
        let (messages, refusals) =
            cx.pipeline().read_kafka_with_refusals(source, Some(|it, origin| it.origin = origin));
        let mut json = JsonParser::default();
        let mut field = self.metadata.clone().map(Field::new);
        emit_each(cx, messages, move |message| record_in(&mut json, message, field.as_mut()))?;
        wire::reject_all(cx, refusals)
    }
}

fn record_in(
    json: &mut JsonParser,
    message: kafka::Message<Message>,
    field: Option<&mut Field>,
) -> Result<Record, Rejected> {
    let (offset, partition, topic) = (message.offset(), message.partition(), message.topic());
    let place = format!("offset {offset} of partition {partition} of `{topic}`");
    if !message.is_tombstone() || field.is_some() {
        let (metadata, is_tombstone) =
            (field.map(|it| (it, metadata::of(&message))), message.is_tombstone());
        let (mark, mut message) = (message.mark, message.into_value());
        message.origin.set_mark(mark);
        let mut record = match is_tombstone {
            true => Record::default().with_origin(message.origin),
            false => message.record(json, &place)?,
        };
        if let Some((field, metadata)) = metadata {
            if field.get(&record).is_some_and(|it| *it != crate::record::Value::Null) {
                let why = format!(
                    "{place} has a field `{}` already. Give `metadata` another",
                    field.name()
                );
                return Err(Rejected::new(why, record));
            }
            field.set(&mut record, metadata.into());
        }
        return Ok(record);
    }
    let key = message.key().map(wire::as_it_came).unwrap_or_default();
    let why = format!("{place} is a tombstone, which deletes its key. To read it, set `metadata`");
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
    /// A field with the message's `key`, `headers`, `time` and `tombstone`, or some of them, as
    /// `read_kafka` makes it. It is left out of the payload.
    metadata_from: Option<Text>,
    /// Has it use TLS. `{}` trusts the system's authorities.
    tls: Option<ClientTls>,
    /// Has it log in.
    sasl: Option<Sasl>,
    /// Further properties of librdkafka.
    #[serde(default)]
    properties: Ordered<String>,
}

impl StageType for WriteKafka {
    const OUTPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        probe(
            &self.brokers,
            client_config(&self.brokers, (&self.tls, &self.sasl), &self.properties)?,
        )
        .await
    }

    fn recovery(&self) -> Recovery {
        Recovery::Exact
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let config = client_config(&self.brokers, (&self.tls, &self.sasl), &self.properties)?;
        let codec = Codec::new(
            |it: &Outgoing| Ok(it.payload.clone()),
            |_| Err("a sink decodes nothing".into()),
        );
        let mut sink = Sink::with_codec(&config, &self.topic, codec);
        sink.label = Box::new(|it: &Outgoing| (it.key.clone(), it.extras.clone()));
        let [mut key, mut metadata] =
            [&self.key_from, &self.metadata_from].map(|it| it.clone().map(Field::new));
        let encode = move |record: &Record| Outgoing::of(record, key.as_mut(), metadata.as_mut());
        let messages = read_each(cx, "in", encode, |message, _| message);
        let (_, refusals) = messages.write_kafka_with_refusals(sink, |it| it.origin.clone());
        wire::reject_all(cx, refusals)
    }
}

struct Outgoing {
    key: Option<Vec<u8>>,
    payload: Vec<u8>,
    extras: Option<Box<Extras>>,
    origin: ItemOrigin,
}

impl Outgoing {
    fn of(
        record: &Record,
        key: Option<&mut Field>,
        field: Option<&mut Field>,
    ) -> Result<Self, String> {
        let mut key = key.map(|key| wire::key_of(key, record)).transpose()?.map(String::into_bytes);
        let (mut extras, mut rest) = (None, std::borrow::Cow::Borrowed(record));
        if let Some(field) = field {
            let (own_key, read) = metadata::read(field.require(record)?)?;
            (key, extras) = (key.or(own_key), Some(Box::new(read)));
            rest.to_mut().pluck(field.name());
        }
        if key.is_none() && extras.as_ref().is_some_and(|it| it.is_tombstone) {
            return Err("a tombstone needs a key".into());
        }
        let payload =
            serde_json::to_vec(&rest).map_err(|why| format!("cannot encode it: {why}"))?;
        Ok(Self { key, payload, extras, origin: record.origin.clone() })
    }
}

impl Footprint for Outgoing {
    fn footprint(&self) -> usize {
        self.payload.footprint() + self.key.footprint()
    }
}
