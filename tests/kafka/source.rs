//! What the source emits, and how it meets bad messages, settings and brokers.

use rdkafka::ClientConfig;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use teejoin::connect::kafka::{Sink, Source};
use teejoin::messaging::Codec;

use crate::cluster::*;
use crate::support::*;

async fn send_a_bad_one(cluster: &Cluster) {
    let record = |text| FutureRecord::to(TOPIC).partition(2).payload(text);
    cluster.send(["1", "{oops", "3"].map(record)).await;
}

on_a_cluster! {
    async fn watermarks_go_by_the_slowest_partition(cluster, _) {
        use std::time::UNIX_EPOCH;
        cluster.fill(0..400, 4).await;
        let (p, time) = (pipeline(), |it: &teejoin::connect::kafka::Message<u64>| UNIX_EPOCH + SECOND * *it.value() as u32);
        let p = p.checkpoints(&teejoin::messaging::Store::memory(), "p");
        let options = teejoin::stages::Watermarks::new(Duration::ZERO);
        let windows = p.read_kafka_with_watermarks(cluster.source(), time, options).tumbling_window(100 * SECOND);
        let windows = windows.event_time(time).saved().fold(0, |count, _| count + 1).named("counts");
        let mut counts = windows.map(|window| window.into_value()).receiver();
        let _running = p.start().await.unwrap();
        assert_eq!(take(&mut counts, 3).await, [100; 3]);
    }

    async fn a_record_has_its_key_headers_and_place(cluster, _) {
        let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
        let record = || FutureRecord::to(TOPIC).partition(1).key("k").timestamp(7_000);
        cluster.send([record().payload("v").headers(headers), record()]).await;
        let p = pipeline();
        let records =
            p.read_kafka(Source::with_codec(&cluster.group(), [TOPIC], Codec::<Vec<u8>>::bytes())).take(2).collect::<Vec<_>>();
        p.run().await.unwrap();
        let [full, tombstone] = &records.get().unwrap()[..] else { panic!("two were taken") };
        assert_eq!((full.topic(), full.partition(), tombstone.offset()), (TOPIC, 1, 1));
        assert_eq!((full.key(), &full.value()[..]), (Some(&b"k"[..]), &b"v"[..]));
        assert_eq!(full.headers().unwrap().get(0).value, Some(&b"t1"[..]));
        assert_eq!(full.timestamp(), Some(std::time::UNIX_EPOCH + 7 * SECOND));
        assert_eq!((full.is_tombstone(), tombstone.is_tombstone()), (false, true));
    }

    async fn what_does_not_decode_is_a_dead_letter_with_its_bytes(cluster, _) {
        send_a_bad_one(cluster).await;
        let p = pipeline();
        let (target, letters) = p.relay();
        let good = numbers(&p, cluster.source().dead_letters(target)).collect::<Vec<_>>();
        let letters = letters.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        cluster.until_committed(3).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(good.get().unwrap(), [1, 3]);
        let [letter] = &letters.get().unwrap()[..] else { panic!("one was bad") };
        assert_eq!((&letter.input().value()[..], letter.input().offset()), (&b"{oops"[..], 1));
        assert_mentions(letter.cause(), &["line 1"]);
    }

    async fn without_a_target_it_is_kept_in_a_topic_unless_the_policy_skips_it(cluster, _) {
        for (policy, committed) in [(OnError::Fail, 3), (OnError::Skip, 6)] {
            send_a_bad_one(cluster).await;
            let p = pipeline();
            let count = p.read_kafka(cluster.source().dead_letter_topic("bad")).on_error(policy).count();
            let running = p.start().await.unwrap();
            cluster.until_committed(committed).await;
            running.shutdown(HOUR).await.unwrap();
            assert_eq!((count.get().unwrap(), cluster.contents("bad").await), (2, vec!["{oops".into()]));
        }
    }

    async fn a_broker_that_is_down_is_waited_for(cluster, warnings) {
        cluster.fill(0..10, 1).await;
        cluster.mock.broker_down(1).unwrap();
        let (p, log) = (pipeline(), Log::default());
        note(numbers(&p, cluster.source()), &log);
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot read from Kafka").await;
        cluster.mock.broker_up(1).unwrap();
        cluster.until_committed(10).await;

        cluster.mock.broker_down(1).unwrap();
        cluster.mock.broker_up(1).unwrap();
        cluster.fill(10..20, 1).await;
        cluster.until_committed(20).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(sorted(&log), range(0..20));
    }

    async fn a_stop_does_not_wait_for_a_broker_that_is_down(cluster, warnings) {
        cluster.mock.broker_down(1).unwrap();
        let p = pipeline();
        let count = numbers(&p, cluster.source()).count();
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot read from Kafka").await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(count.get().unwrap(), 0);
    }

    async fn a_topic_that_does_not_exist_refuses_the_start(cluster, _) {
        let p = pipeline();
        numbers(&p, Source::new(&cluster.group(), ["numbres"])).count();
        assert_mentions(p.run().await.unwrap_err(), &["numbres", "Unknown topic"]);
    }

    async fn a_message_too_large_to_fetch_fails_the_run(cluster, _) {
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
        cluster.mock.request_errors(RDKafkaApiKey::Fetch, &[refusal; 20]);
        let p = pipeline();
        numbers(&p, cluster.source()).count();
        assert_mentions(p.run().await.unwrap_err(), &[TOPIC, "over the size limit"]);
    }
}

on_a_paused_clock! {
    async fn validation_lists_every_bad_setting() {
        let config = |key, value| ClientConfig::new().set(key, value).clone();
        let p = Pipeline::new();
        let source = Source::new(&config("enable.auto.commit", "1"), ["a b"]).max_unacknowledged(0);
        numbers(&p, source)
            .write_kafka(Sink::new(&config("sasl.pasword", "hush"), ""));
        p.iter([1]).write_kafka(Sink::new(&config("delivery.report.only.error", "true"), "t"));
        let error = p.run().await.unwrap_err().to_string();
        assert_mentions(
            &error,
            &["`group.id`", "`enable.auto.commit`", "\"a b\"", "`max_unacknowledged`"],
        );
        assert_mentions(
            &error,
            &["`bootstrap.servers`", "sasl.pasword", "\"\"", "`delivery.report.only.error`"],
        );
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn debug_shows_no_credentials() {
    let mut config = ClientConfig::new();
    config.set("ssl.key.pem", "hush").set("sasl.oauthbearer.config", "hush");
    let shown =
        format!("{:?}", (Source::<u8>::new(&config, ["in"]), Sink::<u8>::new(&config, "out")));
    assert_mentions(&shown, &["\"in\"", "\"out\""]);
    assert!(!shown.contains("hush"), "{shown}");
}
