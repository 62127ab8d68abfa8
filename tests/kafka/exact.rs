//! With a store, a run that dies at a chosen point of a commit changes no result.

use rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Answer};
use teejoin::connect::kafka::Sink;
use teejoin::messaging::Store;

use crate::cluster::*;
use crate::kit::*;
use crate::support::*;

fn saved(store: &Store) -> Pipeline {
    pipeline().checkpoints(store, "one")
}

/// Writes `count` numbers with one key, as a job of a file.
fn job(cluster: &Cluster, folder: &std::path::Path, count: u64, options: &str) -> PipelineFile {
    let records = Vec::from_iter((0..count).map(|n| format!("{{ k: a, n: {n} }}"))).join(", ");
    let text = format!(
        "version: 1\nstores: {{ disk: {{ sqlite: {:?} }} }}\ncheckpoints: {{ name: one, store: disk }}
stages:
  given: {{ type: values, records: [{records}] }}
  put: {{ type: write_kafka, inputs: [given], brokers: '{}', topic: numbers, key_from: k{options} }}",
        folder.join("store"),
        cluster.mock.bootstrap_servers()
    );
    PipelineFile::parse("p.yaml", &text).unwrap()
}

async fn run_job(file: &PipelineFile) -> Result<(), String> {
    let started = Registry::new().load(file).await.unwrap().start().await;
    let live = started.map_err(|error| error.to_string())?;
    live.wait().await.map(drop).map_err(|error| error.to_string())
}

fn rows(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|n| format!(r#"{{\"k\":\"a\",\"n\":{n}}}"#)).collect()
}

on_a_cluster! {
    async fn a_source_skips_what_was_committed_before_its_group_knew(cluster, _) {
        let (store, log) = (Store::memory(), Log::default());
        cluster.fill(0..10, 1).await;
        let p = saved(&store);
        note(numbers(&p, cluster.source()), &log);
        let running = p.start().await.unwrap();
        cluster.until_committed(10).await;
        cluster.mock.request_errors(Request::OffsetCommit, &[Answer::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED]);
        cluster.fill(10..11, 1).await;
        assert_mentions(running.wait().await.unwrap_err(), &["cannot commit offsets"]);
        assert_eq!((sorted(&log), cluster.committed().await), (range(0..11), 10));

        // This run is stopped before it has joined the group.
        let p = saved(&store);
        note(numbers(&p, cluster.source()), &log);
        p.start().await.unwrap().shutdown(HOUR).await.unwrap();

        cluster.fill(11..15, 1).await;
        let p = saved(&store);
        note(numbers(&p, cluster.source()), &log);
        let running = p.start().await.unwrap();
        cluster.until_committed(15).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(sorted(&log), range(0..15));
        assert!(store.states("one").await.unwrap().is_empty());
    }

    async fn the_next_run_writes_what_was_committed_and_has_not_arrived(cluster, _) {
        let forbidden = [Answer::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED];
        for (round, request) in (1..).zip([Request::AddPartitionsToTxn, Request::EndTxn]) {
            let folder = tempfile::tempdir().unwrap();
            let file = job(cluster, folder.path(), 20, "");
            cluster.mock.request_errors(request, &[forbidden[0]; 50]);
            assert_mentions(run_job(&file).await.unwrap_err(), &["the next run tries again"]);
            cluster.mock.clear_request_errors(request);
            run_job(&file).await.unwrap();
            assert_eq!(cluster.contents(TOPIC).await, rows((0..20).cycle().take(20 * round)));
        }
    }

    async fn a_committed_message_that_the_broker_refuses_holds_up_no_other(cluster, _) {
        let folder = tempfile::tempdir().unwrap();
        // The batches of 4, 2 and 1 that have the first message.
        let refuse = |times| {
            let answers = vec![Answer::RD_KAFKA_RESP_ERR_INVALID_RECORD; times];
            cluster.mock.request_errors(Request::Produce, &answers);
        };
        let slow = ", properties: { linger.ms: 1000 }";
        refuse(3);
        let error = run_job(&job(cluster, folder.path(), 4, slow)).await.unwrap_err();
        assert_mentions(error, &["the next run tries again"]);
        assert_eq!(cluster.contents(TOPIC).await, rows(1..4));
        run_job(&job(cluster, folder.path(), 4, slow)).await.unwrap();
        assert_eq!(cluster.contents(TOPIC).await, rows([1, 2, 3, 0]));
    }

    async fn properties_that_rule_transactions_out_refuse_the_start(cluster, _) {
        let folder = tempfile::tempdir().unwrap();
        let error = run_job(&job(cluster, folder.path(), 1, ", properties: { acks: 1 }")).await;
        assert_mentions(error.unwrap_err(), &["needs transactions", "`saved: false`"]);
        run_job(&job(cluster, folder.path(), 1, ", properties: { acks: 1 }, saved: false")).await.unwrap();
        assert_eq!(cluster.contents(TOPIC).await, rows(0..1));
    }

    async fn a_sink_that_opts_out_needs_no_transactions(cluster, _) {
        cluster.mock.request_errors(Request::AddPartitionsToTxn, &[Answer::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED]);
        let folder = tempfile::tempdir().unwrap();
        run_job(&job(cluster, folder.path(), 2, ", saved: false")).await.unwrap();
        cluster.mock.create_topic("copy", 4, 1).unwrap();
        let p = saved(&Store::memory());
        let source = teejoin::connect::kafka::Source::<serde_json::Value>::new(&cluster.group(), [TOPIC]);
        p.read_kafka(source).map(|it| it.into_value()).write_kafka(Sink::new(&cluster.config(), "copy").at_least_once());
        let running = p.start().await.unwrap();
        cluster.until_committed(2).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(cluster.contents("copy").await.len(), 2);
    }
}
