//! The sink.

use std::collections::HashMap;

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

        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
        cluster.mock.request_errors(RDKafkaApiKey::Produce, &[refusal]);
        assert_mentions(
            write([9; 3], OnError::Skip).await.unwrap_err(),
            &["9 bytes", "size limit"],
        );
    }
}
