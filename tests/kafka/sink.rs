//! The sink.

use std::collections::{BTreeSet, HashMap};

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use teejoin::connect::kafka::Sink;
use teejoin::messaging::Codec;

use crate::cluster::*;
use crate::connectors::acknowledging;
use crate::support::*;

on_a_cluster! {
    async fn each_key_keeps_its_order_through_retries_and_a_full_queue(cluster, _) {
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
        cluster.mock.request_errors(RDKafkaApiKey::Produce, &[refusal; 3]);
        let mut config = cluster.config();
        config.set("queue.buffering.max.messages", "100");
        let p = pipeline();
        let sink = Sink::new(&config, TOPIC).key_by(|n: &u64| (n % 7).to_string());
        let written = p.iter(0..2_000).write_kafka(sink);
        let read =
            p.read_kafka(cluster.source()).take(2_000).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(written.get().unwrap(), 2_000);
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for record in read.get().unwrap() {
            by_key.entry(record.key().unwrap()[0] - b'0').or_default().push(record.into_value());
        }
        for key in 0..7 {
            assert_eq!(by_key[&key], Vec::from_iter((u64::from(key)..2_000).step_by(7)));
        }
    }

    async fn a_checkpoint_waits_for_a_broker_that_is_down(cluster, warnings) {
        cluster.mock.broker_down(1).unwrap();
        let (p, commits) = (Pipeline::new().checkpoint_interval(MILLI), Log::default());
        let numbers = acknowledging::numbers(&p, 100, &commits);
        let written = numbers.write_kafka(Sink::new(&cluster.config(), TOPIC));
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot write to Kafka").await;
        assert_eq!(commits.entries(), [""; 0]);
        cluster.mock.broker_up(1).unwrap();
        until(|| commits.entries().contains(&"100".into())).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(written.get().unwrap(), 100);
    }

    async fn a_broker_that_stays_down_fails_the_run_and_nothing_commits(cluster, _) {
        cluster.mock.broker_down(1).unwrap();
        let mut config = cluster.config();
        config.set("message.timeout.ms", "300");
        let (p, commits) = (Pipeline::new().checkpoint_interval(MILLI), Log::default());
        let numbers = acknowledging::numbers(&p, 10, &commits);
        numbers.write_kafka(Sink::new(&config, TOPIC)).on_error(OnError::Skip);
        assert_mentions(p.run().await.unwrap_err(), &[TOPIC, "`message.timeout.ms`", "refused"]);
        assert_eq!(commits.entries(), [""; 0]);
    }

    async fn a_message_over_a_size_limit_is_an_error_that_says_so(cluster, _) {
        let write = async |sizes: [usize; 3], policy| {
            let (p, sink) = (pipeline(), Sink::with_codec(&cluster.config(), TOPIC, Codec::bytes()));
            let written =
                p.iter(sizes.map(|size| vec![0_u8; size])).write_kafka(sink);
            let written = written.on_error(policy);
            p.run().await.and_then(|_| written.get())
        };
        let error = write([1, 2_000_000, 1], OnError::default()).await.unwrap_err();
        assert_mentions(error, &["item 2", "2000000 bytes", "size limit", "`message.max.bytes`"]);
        assert_eq!(write([1, 2_000_000, 1], OnError::Skip).await.unwrap(), 2);
    }

    async fn a_refused_batch_is_split_until_the_bad_message_is_found(cluster, warnings) {
        use RDKafkaRespErr::{RD_KAFKA_RESP_ERR_INVALID_RECORD as BAD, RD_KAFKA_RESP_ERR_NO_ERROR as GOOD};
        // The answers to 0..4, 0..2, 2..4, 2 and 3.
        cluster.mock.request_errors(RDKafkaApiKey::Produce, &[BAD, GOOD, BAD, BAD, GOOD]);
        let p = pipeline();
        let written = p.iter(0..4).write_kafka(in_batches(cluster)).on_error(OnError::Skip);
        p.run().await.unwrap();
        assert_eq!((written.get().unwrap(), cluster.contents(TOPIC).await), (3, texts([0, 1, 3])));
        warnings.until_one_says("cannot write item 3").await;
    }

    async fn a_keys_newest_message_stays_its_last_when_a_batch_is_sent_again(cluster, _) {
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
        cluster.mock.request_errors(RDKafkaApiKey::Produce, &[refusal]);
        let p = pipeline();
        let written = p.iter(0..8).write_kafka(in_batches(cluster));
        p.run().await.unwrap();
        let contents = cluster.contents(TOPIC).await;
        assert_eq!((written.get().unwrap(), contents.last().unwrap().as_str()), (8, "7"));
        assert_eq!(BTreeSet::from_iter(contents), BTreeSet::from_iter(texts(0..8)));
    }

    async fn a_forbidden_topic_is_never_skipped(cluster, _) {
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
        cluster.mock.request_errors(RDKafkaApiKey::Produce, &[refusal]);
        let p = pipeline();
        p.iter(0..4).write_kafka(in_batches(cluster)).on_error(OnError::Skip);
        let error = p.run().await.unwrap_err();
        assert_eq!(error.undelivered(), 4);
        assert_mentions(error, &[TOPIC, "authorization failed"]);
    }

    async fn a_missing_topic_refuses_the_start(cluster, _) {
        let missing = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        cluster.mock.topic_error(TOPIC, missing).unwrap();
        let p = pipeline();
        p.iter(0..4).write_kafka(in_batches(cluster));
        assert_mentions(p.run().await.unwrap_err(), &[TOPIC, "Unknown topic"]);
    }

    async fn keys_go_where_a_java_producer_puts_them_and_an_empty_one_has_one_place(cluster, _) {
        let keys = ["", "a", "b", "c", "d", "e", "f", "g"];
        let mut config = cluster.config();
        config.set("sticky.partitioning.linger.ms", "0");
        let mut java = config.clone();
        java.set("partitioner", "murmur2");
        let p = pipeline();
        for config in [config, java] {
            let sink = Sink::new(&config, TOPIC).key_by(move |n: &u64| keys[*n as usize % 8]);
            p.iter(0..80).write_kafka(sink);
        }
        let read = p.read_kafka(cluster.source()).take(160);
        let places = read.map(|it| (it.value() % 8, it.partition())).collect::<BTreeSet<_>>();
        p.run().await.unwrap();
        assert_eq!(places.get().unwrap().len(), keys.len());
    }

    async fn idempotence_is_off_only_where_a_property_rules_it_out(cluster, _) {
        // Only an idempotent producer asks for an id.
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
        cluster.mock.request_errors(RDKafkaApiKey::InitProducerId, &[refusal; 20]);
        let on = [("acks", "all"), ("retries", "9"), ("max.in.flight", "5")];
        let off = [("request.required.acks", "1"), ("retries", "0"), ("max.in.flight", "6")];
        for (key, value) in on.into_iter().chain(off) {
            let p = pipeline();
            p.iter([1]).write_kafka(Sink::new(cluster.config().set(key, value), TOPIC));
            assert_eq!(p.run().await.is_err(), on.contains(&(key, value)), "{key}={value}");
        }
    }
}

/// Writes batches of four, all to one partition.
fn in_batches(cluster: &Cluster) -> Sink<u64> {
    let mut config = cluster.config();
    config.set("batch.num.messages", "4").set("linger.ms", "500");
    Sink::new(&config, TOPIC).key_by(|_| "k")
}
