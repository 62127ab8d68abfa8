//! Every kind of value, through the formats, and through what needs no server.

use tempfile::TempDir;

use crate::connectors::port_for_a_stage;
use crate::kit::*;
use crate::values::{Generator, TYPES, assert_come_back, send};

on_two_workers! {
    async fn every_value_survives_json_lines() {
        let (folder, records) = (TempDir::new().unwrap(), Generator::new().records());
        for name in ["a.jsonl", "a.jsonl.gz"] {
            let path = folder.path().join(name);
            send(&records, &format!("
        write: {{ type: write_jsonl, inputs: [source], path: {path:?} }}")).await;
            assert_come_back(&records, "", &format!("
        back: {{ type: read_jsonl, path: {path:?} }}")).await;
        }
    }

    async fn every_value_that_has_a_type_survives_csv() {
        let (folder, mut records) = (TempDir::new().unwrap(), Generator::new().records());
        for record in &mut records {
            record.remove("number");
            record.remove("nested");
        }
        for name in ["a.csv", "a.tsv", "a.csv.gz"] {
            let path = folder.path().join(name);
            send(&records, &format!("
        write: {{ type: write_csv, inputs: [source], path: {path:?}, escape_formulas: false }}")).await;
            let types = format!("id: int, bool: bool, int: int, float: float, {TYPES}");
            assert_come_back(&records, "", &format!("
        back: {{ type: read_csv, path: {path:?}, types: {{ {types} }} }}")).await;
        }
    }

    async fn every_value_survives_a_queue_a_topic_and_a_variable_in_memory_and_in_sqlite() {
        let (folder, records) = (TempDir::new().unwrap(), Generator::new().records());
        for store in ["memory".to_owned(), format!("{{ sqlite: {:?} }}", folder.path().join("store"))] {
            let head = format!("stores: {{ it: {store} }}
variables: {{ kept: {{ type: map, mutable: true, eternal: true, store: it }} }}");
            assert_come_back(&records, &head, "
        keep: { type: update_variable, inputs: [source], variable: kept, key_from: id, value_from: nested }
        fetch: { type: get_variable, inputs: [keep], variable: kept, key_from: id, into: nested }
        put: { type: write_queue, inputs: [fetch], store: it, queue: q }
        take: { type: read_queue, store: it, queue: q }
        publish: { type: write_topic, inputs: [take], store: it, topic: t }
        back: { type: read_topic, store: it, topic: t }").await;
        }
    }

    async fn every_value_survives_tcp() {
        let (_port, address) = port_for_a_stage();
        assert_come_back(&Generator::new().records(), "", &format!("
        put: {{ type: write_tcp, inputs: [source], format: jsonl, address: '{address}', attempts: 20 }}
        back: {{ type: accept_tcp, format: jsonl, port: {} }}", address.port())).await;
    }

    async fn decimals_and_dates_are_keys_and_equal_decimals_are_one() {
        let text = "version: 1
variables: { names: { type: map, initial: { '1.5': a, '20': b, 2020-04-03: c } } }
stages:
  source: { type: values, records: [{ x: '1.50', d: 2020-04-03 }, { x: '20.00', d: 2020-04-04 }] }
  typed: { type: convert, inputs: [source], types: { x: decimal, d: date } }
  by_x: { type: get_variable, inputs: [typed], variable: names, key_from: x, into: x }
  by_d: { type: get_variable, inputs: [by_x], variable: names, key_from: d, into: d }
  out: { type: output, inputs: [by_d] }";
        let (out, _) = run(&PipelineFile::parse("test.yaml", text).unwrap()).await.unwrap();
        assert_eq!(out, [r#"{"x":"a","d":"c"}"#, r#"{"x":"b","d":null}"#]);
    }

    async fn a_set_in_groups_takes_equal_numbers_for_one_member() {
        let folder = TempDir::new().unwrap();
        let with = async |settings: &str| {
            let text = format!("version: 1
stores: {{ it: {{ sqlite: {:?} }} }}
variables: {{ seen: {{ type: set, mutable: true, eternal: true, store: it, groups: 8 }} }}
stages:
  source: {{ type: values, records: [{{ a: 1, b: 1.0 }}, {{ a: 2.50, b: 2.5 }}, {{ a: 3.0, b: 3 }}] }}
  it: {{ inputs: [source], variable: seen, {settings} }}
  out: {{ type: output, inputs: [it] }}", folder.path().join("store"));
            run(&PipelineFile::parse("test.yaml", &text).unwrap()).await.unwrap().0.concat()
        };
        with("type: update_variable, value_from: a").await;
        assert!(!with("type: get_variable, key_from: b").await.contains("false"));
        with("type: update_variable, value_from: b, op: remove").await;
        assert!(!with("type: get_variable, key_from: a").await.contains("true"));
    }
}
