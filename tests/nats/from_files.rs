//! The stage types and the store, from pipeline files.

use crate::kit::{PipelineFile, Registry, file, record, run};
use crate::values::{Generator, assert_come_back};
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
async fn every_value_survives_a_stream_a_remote_pipe_and_a_queue() {
    watched(async {
        let server = Server::start().await;
        make_stream(&server.connect().await, Config::default()).await;
        let url = format!("url: '{}'", server.url());
        let stores = format!("stores: {{ far: {{ jetstream: {{ {url}, name: files }} }} }}");
        let stages = format!(
            "
        publish: {{ type: write_jetstream, inputs: [source], {url}, subject: s }}
        read: {{ type: read_jetstream, {url}, stream: S, consumer: c }}
        send: {{ type: write_remote, inputs: [read], {url}, pipe: p }}
        receive: {{ type: read_remote, {url}, pipe: p }}
        put: {{ type: write_queue, inputs: [receive], store: far, queue: q }}
        back: {{ type: read_queue, store: far, queue: q }}"
        );
        assert_come_back(&Generator::new().records(), &stores, &stages).await;
    })
    .await;
}

#[tokio::test]
async fn the_password_in_a_url_is_used_and_never_shown() {
    let server = Server::with_settings("authorization { user: me, password: 'hush@' }").await;
    let options = async_nats::ConnectOptions::with_user_and_password("me".into(), "hush@".into());
    let client = options.connect(server.url()).await.unwrap();
    make_stream(&async_nats::jetstream::new(client), Config::default()).await;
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

#[tokio::test]
async fn a_record_that_cannot_be_stored_goes_to_errors_and_the_others_are_stored() {
    watched(async {
        let server = Server::with_settings("max_payload: 8192").await;
        let context = server.connect().await;
        let stream = |name: &str| Config {
            name: name.into(),
            subjects: vec![format!("s.{name}")],
            ..Config::default()
        };
        let discard = async_nats::jetstream::stream::DiscardPolicy::New;
        context.create_stream(Config { max_message_size: 1000, ..stream("a") }).await.unwrap();
        context.create_stream(Config { max_bytes: 1000, discard, ..stream("b") }).await.unwrap();
        let (large, huge) = ("x".repeat(2000), "x".repeat(9000));
        let file = file(&format!(
            "
            source:
              type: values
              records: [{{ n: 0, to: a }}, {{ n: 1, to: a, x: {large} }}, {{ n: 2, to: a, x: {huge} }},
                {{ n: 3, to: b, x: {large} }}, {{ n: 4, to: c }}, {{ n: 5, to: 'a b' }}, {{ n: 6 }},
                {{ n: '', to: a }}, {{ n: 8, to: b }}]
            it: {{ type: write_jetstream, inputs: [source], url: '{}', subject: s, subject_from: to, id_from: n }}
            bad: {{ type: output, inputs: [it.errors] }}",
            server.url()
        ));
        let (_, bad) = run(&file).await.unwrap();
        let causes = ["stream's size", "server's size", "whole stream", "no stream", "no subject", "`to`"];
        for (n, cause) in (1..).map(|n| n.to_string()).zip(causes).chain([(r#""""#.into(), "id is empty")]) {
            let error = bad.iter().find(|it| it.contains(&format!(r#""record":{{"n":{n}"#)));
            assert_mentions(error.expect(cause), &[r#""stage":"it""#, cause]);
        }
        assert_eq!((bad.len(), stored(&context, "a").await, stored(&context, "b").await), (7, 1, 1));
    })
    .await;
}

#[tokio::test]
async fn an_edit_that_names_a_missing_stream_is_refused() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        let copying = |stream: &str, subject: &str| {
            let text = format!(
                "
                read: {{ type: read_jetstream, url: '${{URL}}', stream: {stream}, consumer: c }}
                none: {{ type: filter, inputs: [read], when: 'false' }}
                write: {{ type: write_jetstream, inputs: [none], url: '${{URL}}', subject: {subject} }}
                out: {{ type: output, inputs: [read] }}"
            );
            file(&text).with_var("URL", server.url())
        };
        let mut loaded = Registry::new().load(&copying("S", "s")).await.unwrap();
        let mut out = loaded.receiver("out").unwrap();
        let live = loaded.start().await.unwrap();
        let refusal = async |file| live.apply(&file, MINUTE).await.unwrap_err();
        assert_mentions(refusal(copying("T", "s")).await, &["stream `T`", "not found"]);
        assert_mentions(refusal(copying("S", "t")).await, &["`t`", "no stream takes"]);
        publish(&context, "s", r#"{"n":1}"#).await;
        assert_eq!(next(&mut out, 1).await, [record(r#"{"n":1}"#)]);
    })
    .await;
}

#[tokio::test]
async fn a_record_that_is_too_large_for_a_remote_pipe_goes_to_errors() {
    let server = Server::with_settings("max_payload: 4096").await;
    let (url, long) = (server.url(), "x".repeat(3000));
    let (out, bad) = run(&file(&format!(
        "
        source: {{ type: values, records: [{{ text: {long} }}, {{ text: short }}] }}
        send: {{ type: write_remote, inputs: [source], url: '{url}', pipe: p }}
        receive: {{ type: read_remote, url: '{url}', pipe: p }}
        out: {{ type: output, inputs: [receive] }}
        bad: {{ type: output, inputs: [send.errors] }}"
    )))
    .await
    .unwrap();
    assert_eq!(out, [r#"{"text":"short"}"#]);
    assert_mentions(&bad[0], &["size limit", &long]);
}

#[tokio::test]
async fn a_window_goes_by_the_slowest_writer_of_a_remote_pipe() {
    watched(async {
        let server = Server::start().await;
        let pipe = format!("url: '{}', pipe: p, writers: 2", server.url());
        let records = Vec::from_iter((0..30).map(|t| format!("{{ t: {t} }}"))).join(", ");
        for place in 0..2 {
            let writing = format!(
                "\n  given: {{ type: values, records: [{records}] }}
  send: {{ type: write_remote, inputs: [given], {pipe}, place: {place} }}"
            );
            run(&file(&writing)).await.unwrap();
        }
        let reading = file(&format!(
            "\n  receive: {{ type: read_remote, {pipe} }}
  w: {{ type: window, inputs: [receive], time: {{ field: t, format: epoch_seconds }}, size: 10s, fields: {{ n: count() }} }}
  bare: {{ type: select, inputs: [w], fields: [n] }}
  out: {{ type: output, inputs: [bare] }}"
        ));
        let text = format!("{reading}stores: {{ m: memory }}\ncheckpoints: {{ name: p, store: m }}");
        let (out, _) = run(&PipelineFile::parse("p.yaml", &text).unwrap()).await.unwrap();
        assert_eq!(out, [r#"{"n":20}"#; 3]);
    })
    .await;
}
