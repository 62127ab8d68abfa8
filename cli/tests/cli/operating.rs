//! A run under a supervisor, and its queues and variables.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::kit::*;

const FOLLOWER: &str = "version: 1
checkpoints: { name: it }
variables:
  least: { initial: 0, mutable: true, eternal: true }
  fixed: { initial: 1 }
stages:
  lines: { type: read_lines, path: in.jsonl, follow: true }
  read: { type: parse_json, inputs: [lines], field: line, merge: true, on_error: skip }
  keep: { type: filter, inputs: [read], when: r.n > variable(\"least\") }
  slim: { type: select, inputs: [keep], fields: [n] }
  write: { type: write_jsonl, inputs: [slim], path: '-' }
";

fn get(address: &str, path: &str, token: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n")
        .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_run_serves_its_health_and_metrics_and_logs_only_json() {
    let place = Place::with(FOLLOWER);
    place.write("in.jsonl", "oops \u{1b}[2J\u{9b}\n{\"n\":1}\n");
    let mut command =
        place.command(&["run", "p.yaml", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    let run = Process::of(command.env("TEEJOIN_LISTEN_TOKEN", "sesame"));
    let address = run.address("serving metrics");
    run.out.next();
    until(|| get(&address, "/readyz", "").starts_with("HTTP/1.1 200"));
    assert!(get(&address, "/healthz", "").starts_with("HTTP/1.1 200"));
    assert!(get(&address, "/metrics", "wrong").starts_with("HTTP/1.1 401"));
    for line in [
        r#"teejoin_records_in_total{stage="write",type="write_jsonl"} 1"#,
        r#"teejoin_errors_total{stage="read",type="parse_json"} 1"#,
        r#"teejoin_source_lag_bytes{stage="lines",type="read_lines"} 0"#,
        r#"teejoin_queue_depth{stage="keep",type="filter"} 0"#,
        "# TYPE teejoin_checkpoint_age_seconds gauge",
    ] {
        until(|| get(&address, "/metrics", "sesame").lines().any(|it| it == line));
    }
    let top = place.call(&["top", "--json", "--once"]).exits(0).records();
    assert_eq!(top[0]["stages"][0]["lag"], json!({ "bytes": 0 }));
    run.signal(Signal::TERM);
    let log = run.finish().exits(0).err;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["time"].as_str().unwrap().ends_with('Z')));
    assert!(lines.iter().any(|line| line["level"] == "warn" && line["stage"] == "read"), "{log}");
    assert!(lines.iter().any(|line| line["stages"][4]["in"] == 1), "{log}");

    place.write("p.yaml", "version: 1\nstages: { a: { type: nope } }");
    let refused = place.call(&["run", "p.yaml", "--log-format", "json"]).exits(2);
    assert_eq!(serde_json::from_str::<Value>(&refused.err).unwrap()["level"], "error");
    place.call(&["run", "p.yaml", "--listen", "0.0.0.0:0"]).exits(2).says("TEEJOIN_LISTEN_TOKEN");
}

#[test]
fn a_hangup_applies_the_file_again_and_a_bad_one_changes_nothing() {
    let place = Place::with(ECHO);
    let mut run = place.echoing(&["p.yaml"]);
    place.write("p.yaml", &ECHO.replace("r.n > 0", "r.n >"));
    run.signal(Signal::HUP);
    run.err.until("the old graph stays");
    place.write("p.yaml", &ECHO.replace("r.n > 0", "r.n > 5"));
    run.signal(Signal::HUP);
    run.err.until("applied `p.yaml`");
    run.send("{\"n\":2}\n{\"n\":6}\n");
    assert_eq!(run.finish().exits(0).out, "{\"n\":6}\n");
}

#[test]
fn a_variable_is_set_in_a_run_or_in_its_store_and_scripts_see_it() {
    let place = Place::with(FOLLOWER);
    place.call(&["var", "get", "p.yaml", "least"]).exits(2).says("does not exist");
    assert!(!place.path("teejoin.sqlite").exists());
    place.write("in.jsonl", "{\"n\":1}\n");
    let run = place.start(&["run", "p.yaml"]);
    run.out.next();
    place.call(&["var", "set", "p.yaml", "least", "5"]).exits(0);
    place.call(&["var", "set", "p.yaml", "fixed", "5"]).exits(2).says("is constant");
    assert_eq!(place.call(&["var", "get", "p.yaml"]).out, "{\"least\":5,\"fixed\":1}\n");
    place.append("in.jsonl", "{\"n\":5}\n{\"n\":6}\n");
    assert_eq!(run.out.next(), r#"{"n":6}"#);
    run.signal(Signal::TERM);
    run.finish().exits(0);

    assert_eq!(place.call(&["var", "get", "p.yaml", "least"]).out, "5\n");
    place.call(&["var", "set", "p.yaml", "least", "1,5"]).exits(2).says("no JSON");
    place.call(&["var", "set", "p.yaml", "least", "-9"]).exits(0);
    place.append("in.jsonl", "{\"n\":-9}\n{\"n\":-8}\n");
    assert_eq!(place.start(&["run", "p.yaml"]).out.next(), r#"{"n":-8}"#);
}

#[test]
fn queues_are_looked_into_replayed_and_purged() {
    crate::queues::are_looked_into_replayed_and_purged(&Place::with(""), "{ sqlite: q.sqlite }");
}

#[test]
fn a_reader_does_not_make_the_store_that_it_is_to_empty() {
    let place = Place::with(&crate::queues::reader("{ sqlite: q.sqlite }"));
    place.call(&["run", "p.yaml"]).exits(1).says("`q.sqlite` does not exist");
    place.call(&["queue", "list", "p.yaml"]).exits(2).says("`q.sqlite` does not exist");
    place.write("p.yaml", &crate::queues::reader("{ sqlite: q.sqlite }").replace("queue", "topic"));
    place.call(&["run", "p.yaml"]).exits(1).says("`q.sqlite` does not exist");
    assert!(!place.path("q.sqlite").exists());
}
