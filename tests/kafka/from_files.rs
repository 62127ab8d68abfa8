//! The stage types of pipeline files.

use rdkafka::producer::FutureRecord;

use crate::cluster::{TOPIC, take};
use crate::kit::*;
use crate::values::{Generator, assert_come_back};

on_a_cluster! {
    async fn records_come_back_from_a_topic_and_what_is_no_record_goes_to_errors(cluster, _) {
        cluster.fill(7..8, 1).await;
        let file = file("
            source: { type: values, records: [{ k: a, n: 1 }, { k: a, n: 2 }] }
            put: { type: write_kafka, inputs: [source], brokers: '${AT}', topic: numbers, key_from: k }
            take: { type: read_kafka, brokers: '${AT}', topics: numbers, group: g, properties: { fetch.wait.max.ms: 20 } }
            out: { type: output, inputs: [take] }
            bad: { type: output, inputs: [take.errors] }");
        let file = file.with_var("AT", cluster.mock.bootstrap_servers());
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let [mut out, mut bad] = ["out", "bad"].map(|name| loaded.receiver(name).unwrap());
        let _live = loaded.start().await.unwrap();
        assert_eq!(take(&mut out, 2).await, [r#"{"k":"a","n":1}"#, r#"{"k":"a","n":2}"#].map(record));
        assert_mentions(&take(&mut bad, 1).await[0], &["offset 0 of partition 0", r#""record":"7""#]);
    }

    async fn every_value_survives_a_topic(cluster, _) {
        let at = cluster.mock.bootstrap_servers();
        assert_come_back(&Generator::new().records(), "", &format!("
        put: {{ type: write_kafka, inputs: [source], brokers: '{at}', topic: numbers, key_from: id }}
        back: {{ type: read_kafka, brokers: '{at}', topics: numbers, group: g, properties: {{ fetch.wait.max.ms: 20 }} }}")).await;
    }

    async fn a_window_goes_by_the_slowest_partition_and_idle_leaves_the_silent_ones_out(cluster, _) {
        let send = async |partition, times: std::ops::Range<u64>| {
            let texts = Vec::from_iter(times.map(|t| format!(r#"{{"t":{t}}}"#)));
            cluster.send(texts.iter().map(|it| FutureRecord::to(TOPIC).partition(partition).payload(&**it))).await;
        };
        for partition in 0..3 {
            send(partition, 0..300).await;
        }
        let file = file("
            take: { type: read_kafka, brokers: '${AT}', topics: numbers, group: g, properties: { fetch.wait.max.ms: 20 } }
            w: { type: window, inputs: [take], time: { field: t, format: epoch_seconds }, size: 100s, idle: 3s, fields: { n: count() } }
            out: { type: output, inputs: [w] }");
        let file = PipelineFile::parse("p.yaml", &format!("{file}stores: {{ m: memory }}\ncheckpoints: {{ name: p, store: m }}")).unwrap().with_var("AT", cluster.mock.bootstrap_servers());
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let mut out = loaded.receiver("out").unwrap();
        let _live = loaded.start().await.unwrap();
        for window in take(&mut out, 3).await {
            assert_eq!(window.get("n"), Some(&300.into()));
        }
    }

    async fn a_tombstone_goes_to_errors_with_its_key(cluster, _) {
        cluster.send([FutureRecord::to(TOPIC).key("gone")]).await;
        let file = file("
            take: { type: read_kafka, brokers: '${AT}', topics: numbers, group: g }
            out: { type: discard, inputs: [take] }
            bad: { type: output, inputs: [take.errors] }");
        let file = file.with_var("AT", cluster.mock.bootstrap_servers());
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let mut bad = loaded.receiver("bad").unwrap();
        let _live = loaded.start().await.unwrap();
        assert_mentions(&take(&mut bad, 1).await[0], &["tombstone", r#""record":{"key":"gone"}"#]);
    }

    async fn a_record_that_cannot_be_written_goes_to_errors_and_the_others_are_written(cluster, _) {
        let file = file("
            source: { type: values, records: [{ k: a }, { k: a, x: '${LARGE}' }, { k: [] }, { k: b }] }
            put: { type: write_kafka, inputs: [source], brokers: '${AT}', topic: numbers, key_from: k, properties: { message.max.bytes: 1000 } }
            bad: { type: output, inputs: [put.errors] }");
        let file = file.with_var("AT", cluster.mock.bootstrap_servers()).with_var("LARGE", "x".repeat(2000));
        let (_, mut bad) = run(&file).await.unwrap();
        bad.sort_by_key(String::len);
        assert_mentions(&bad[0], &[r#""record":{"k":[]}"#]);
        assert_mentions(&bad[1], &[r#""stage":"put""#, "size limit", r#""record":{"k":"a","x":"xx"#]);
        assert_eq!((bad.len(), cluster.contents(TOPIC).await.len()), (2, 2));
    }
}
