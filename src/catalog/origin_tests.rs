//! A failure below any stage type that makes records of one record finds that record's origin.

use crate::config::{PipelineFile, Registry};
use crate::prelude::*;
use crate::record::Record;
use crate::stages::delivery::Fate;

/// Makes a new record of each, and fails on one that has `bad`.
#[derive(Stage, Default)]
struct Renew {
    #[input(on_record)]
    records: Input<Record>,
    #[output]
    out: Output<Record>,
}

impl Renew {
    fn on_record(&mut self, record: Record) -> StageResult {
        record.get("bad").map_or(Ok(()), |_| Err("it is bad"))?;
        self.out.emit(Record::from_iter([("new", true)]));
        Ok(())
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

/// The failure that the origin of one record hears of.
async fn failure_below(stage: &str, record: &str) -> Option<String> {
    let inputs = if stage.contains("inputs") { "" } else { "inputs: [in], " };
    let text = format!(
        "version: 1
stages:
  in: {{ type: input }}
  table: {{ type: values, records: [{{ n: 1, more: 2 }}] }}
  end: {{ type: discard, inputs: [table, fail] }}
  it: {{ {inputs}type: {stage} }}
  fail: {{ type: map, inputs: [it], script: r.x = r.absent; }}"
    );
    let registry = Registry::new().with("renew", |_: &Nothing| Renew::default());
    let mut loaded = registry.load(&PipelineFile::parse("p.yaml", &text).unwrap()).await.unwrap();
    let (sender, fate) = (loaded.sender("in").unwrap(), Fate::default());
    let live = loaded.start().await.unwrap();
    let record: Record = serde_json::from_str(record).unwrap();
    sender.send(record.with_origin(fate.origin())).await.unwrap();
    drop(sender);
    live.wait().await.unwrap_or_else(|error| panic!("{stage}: {error}"));
    fate.settle()
}

#[tokio::test]
async fn a_record_made_of_one_record_inherits_its_origin() {
    for stage in [
        "relay",
        "select, fields: [n]",
        "rename, fields: { n: m }",
        "drop_fields, fields: [n]",
        "set, fields: { m: 1 }",
        "explode, field: list",
        "enumerate",
        "words, field: json",
        "parse_regex, field: json, pattern: '(?P<digit>[0-9])'",
        "parse_json, field: json",
        "parse_json, field: json, merge: true",
        "format_json",
        "convert, types: { n: text }",
        "filter, when: r.n > 0",
        "map, script: 'r = #{ m: 1 };'",
        "map, script: 'r = #{ m: [1].map(|x| x) };', replicas: { count: 2 }",
        "flat_map, script: '[#{ m: 1 }]'",
        "scan, script: 'r = #{ m: 1 };'",
        "sort, by: [n]",
        "unique, by: [n]",
        "lookup_join, by: [n], inputs: { in: [in], table: [table] }",
        "zip, prefix: in_, inputs: { left: [table], right: [in] }",
        "renew",
    ] {
        let failure = failure_below(stage, r#"{"n": 1, "list": [1], "json": "{\"a\": 1}"}"#).await;
        assert!(failure.is_some_and(|why| why.contains("`fail`")), "{stage}");
    }
}

#[tokio::test]
async fn the_error_of_a_users_own_stage_goes_to_the_origin() {
    assert!(failure_below("renew", r#"{"bad": 1}"#).await.unwrap().contains("it is bad"));
}

#[tokio::test]
async fn a_batch_of_one_origin_has_that_origin() {
    assert!(failure_below("batch, size: 5", "{}").await.is_some());
}
