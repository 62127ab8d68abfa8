//! A mock broker with one topic, and plain clients to fill it and to look at it.

use std::ops::Range;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Message as _, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use teejoin::Receiver;
use teejoin::connect::kafka::{Message, Source};

use crate::support::*;

pub const TOPIC: &str = "numbers";
const PARTITIONS: i32 = 4;

pub struct Cluster {
    pub mock: MockCluster<'static, DefaultProducerContext>,
}

impl Cluster {
    pub fn new() -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic(TOPIC, PARTITIONS, 1).unwrap();
        Self { mock }
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.mock.bootstrap_servers());
        config.set("reconnect.backoff.max.ms", "200");
        config
    }

    /// The mock's rebalances last about as long as a session, so sessions are short.
    pub fn group(&self) -> ClientConfig {
        let mut config = self.config();
        config.set("group.id", "readers").set("fetch.wait.max.ms", "20");
        config.set("session.timeout.ms", "3000").set("heartbeat.interval.ms", "200");
        config
    }

    pub fn source(&self) -> Source<u64> {
        Source::new(&self.group(), [TOPIC])
    }

    pub async fn send(&self, records: impl IntoIterator<Item = FutureRecord<'_, str, str>>) {
        let producer: FutureProducer = self.config().create().unwrap();
        let sent = records.into_iter().map(|record| producer.send_result(record).unwrap());
        for delivery in sent.collect::<Vec<_>>() {
            delivery.await.unwrap().unwrap();
        }
    }

    /// Deals the numbers out to the first `partitions`.
    pub async fn fill(&self, numbers: Range<u64>, partitions: i32) {
        let texts: Vec<_> = numbers.map(|n| n.to_string()).collect();
        let places = texts.iter().zip((0..partitions).cycle());
        self.send(places.map(|(text, at)| FutureRecord::to(TOPIC).partition(at).payload(&**text)))
            .await;
    }

    /// The sum of the group's offsets.
    pub async fn committed(&self) -> i64 {
        let config = self.group();
        let ask = move || {
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_range(TOPIC, 0, PARTITIONS - 1);
            let client: BaseConsumer = config.create().unwrap();
            let offsets = client.committed_offsets(partitions, 30 * SECOND).unwrap();
            let count = |offset| if let Offset::Offset(count) = offset { count } else { 0 };
            offsets.elements().iter().map(|partition| count(partition.offset())).sum()
        };
        tokio::task::spawn_blocking(ask).await.unwrap()
    }

    /// What is in a topic, partition by partition.
    pub async fn messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let (mut config, topic) = (self.group(), topic.to_owned());
        let read = move || {
            config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
            let client: BaseConsumer = config.create().unwrap();
            let mut messages = Vec::new();
            for partition in 0..PARTITIONS {
                let mut list = TopicPartitionList::new();
                list.add_partition_offset(&topic, partition, Offset::Beginning).unwrap();
                client.assign(&list).unwrap();
                let all =
                    client.iter().take_while(|it| !matches!(it, Err(KafkaError::PartitionEOF(_))));
                messages.extend(all.map(|message| message.unwrap().detach()));
            }
            messages
        };
        tokio::task::spawn_blocking(read).await.unwrap()
    }

    /// Their payloads.
    pub async fn contents(&self, topic: &str) -> Vec<String> {
        let text = |it: &OwnedMessage| it.payload().unwrap_or_default().escape_ascii().to_string();
        self.messages(topic).await.iter().map(text).collect()
    }

    pub async fn until_committed(&self, sum: i64) {
        while self.committed().await != sum {}
    }
}

pub fn pipeline() -> Pipeline {
    Pipeline::new().checkpoint_interval(20 * MILLI)
}

pub fn numbers(p: &Pipeline, source: Source<u64>) -> Flow<u64> {
    p.read_kafka(source).map(Message::into_value)
}

/// Ends a flow in a log, which several pipelines may share.
pub fn note(numbers: Flow<u64>, log: &Log) {
    let log = log.clone();
    numbers.for_each(move |n| log.note(n).unwrap());
}

pub fn sorted(log: &Log) -> Vec<u64> {
    let mut numbers: Vec<_> = log.entries().iter().map(|n| n.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

pub async fn take<T: Send + 'static>(items: &mut Receiver<T>, count: usize) -> Vec<T> {
    items.take(count).collect().await
}

pub fn range(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

pub fn texts(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|n| n.to_string()).collect()
}
