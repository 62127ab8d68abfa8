//! The stage types and the store, from pipeline files.

use crate::kit::{PipelineFile, Registry, file, record, run};
use crate::*;

#[tokio::test]
async fn records_cross_a_stream_a_remote_pipe_and_a_queue() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        publish(&context, "s", "junk").await;
        let text = "
version: 1
stores: { far: { jetstream: { url: '${URL}', name: files } } }
stages:
  source: { type: values, records: [{ id: 1 }, { id: 1 }, { id: 2 }] }
  publish: { type: write_jetstream, inputs: [source], url: '${URL}', subject: s, id_from: id }
  read: { type: read_jetstream, url: '${URL}', stream: S, consumer: c, max_attempts: 3 }
  send: { type: write_remote, inputs: [read], url: '${URL}', pipe: p, by: id }
  receive: { type: read_remote, url: '${URL}', pipe: p }
  put: { type: write_queue, inputs: [receive], store: far, queue: q }
  take: { type: read_queue, store: far, queue: q }
  out: { type: output, inputs: [take] }
  bad: { type: output, inputs: [read.errors] }";
        let file = PipelineFile::parse("test.yaml", text).unwrap().with_var("URL", server.url());
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let [mut out, mut bad] = ["out", "bad"].map(|name| loaded.receiver(name).unwrap());
        let _live = loaded.start().await.unwrap();
        assert_eq!(next(&mut out, 2).await, [record(r#"{"id":1}"#), record(r#"{"id":2}"#)]);
        assert_mentions(&next(&mut bad, 1).await[0], &[r#""stage":"read""#, r#""record":"junk""#]);
    })
    .await;
}

#[tokio::test]
async fn the_password_in_a_url_is_used_and_never_shown() {
    let server = Server::with_settings("authorization { user: me, password: 'hush@' }").await;
    let writing = |password: &str| {
        let url = format!("nats://me:{password}@{}", server.url());
        file(&format!(
            "
            source: {{ type: values, records: [] }}
            it: {{ type: write_jetstream, inputs: [source], url: '{url}', subject: s }}"
        ))
    };
    run(&writing("hush%40")).await.unwrap();
    let error = run(&writing("hush")).await.unwrap_err();
    assert_mentions(&error, &["stage `it`: cannot connect to NATS", "test.yaml:4:"]);
    assert!(!error.contains("hush"), "{error}");
}
