//! The bodies and rounds of `write_http`, and `enrich_http`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::kit::*;
use crate::support::*;

fn numbers(count: usize) -> Vec<String> {
    let mut all: Vec<_> = (0..count).map(|n| format!("{{\"n\":{n}}}")).collect();
    all.sort();
    all
}

#[test]
fn lines_go_in_one_request_and_objects_several_at_a_time() {
    let place = Place::with("");
    place.write("in.jsonl", &(numbers(40).join("\n") + "\n"));
    let site = Site::new(|_| (200, String::new()));
    place.does(&format!(
        "read_jsonl in.jsonl | write_http {} body=lines batch_timeout=1m",
        site.url
    ));
    assert_eq!(site.bodies(), [numbers(40).join("\n") + "\n"]);
    assert_eq!(site.answered(200)[0].header("content-type"), "application/x-ndjson");

    static NOW: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let site = Site::new(|request| {
        MOST.fetch_max(NOW.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(100 * MILLI);
        NOW.fetch_sub(1, SeqCst);
        (if request.body == r#"{"n":9}"# { 422 } else { 200 }, String::new())
    });
    place.does(&format!(
        "read_jsonl in.jsonl | write_http {} body=object concurrency=4 on_error=skip",
        site.url
    ));
    assert_eq!(site.bodies(), numbers(40)[..39]);
    assert!((2..=4).contains(&MOST.load(SeqCst)));
}

#[test]
fn rounds_with_refused_batches_deliver_each_record_once_through_kills() {
    let site = Site::new(|request| {
        std::thread::sleep(15 * MILLI);
        (if request.body.contains("77}") { 422 } else { 200 }, String::new())
    });
    let place = Place::with(&format!(
        "version: 1
checkpoints: {{ name: it }}
stages:
  lines: {{ type: read_lines, path: in.jsonl, follow: true }}
  parse: {{ type: parse_json, inputs: [lines], field: line, merge: true }}
  read: {{ type: select, inputs: [parse], fields: [n] }}
  send: {{ type: write_http, inputs: [read], url: '{}', body: lines, batch_size: 3, concurrency: 4, on_error: skip }}",
        site.url
    ));
    let mut all = numbers(600);
    place.write("in.jsonl", &(all.join("\n") + "\n"));
    all.retain(|it| !it.ends_with("77}"));
    let taken = || {
        let mut lines: Vec<_> = site.bodies().concat().lines().map(String::from).collect();
        lines.sort();
        lines
    };
    for kill in 1..=4 {
        let _killed = place.start(&["run", "p.yaml"]);
        until(|| taken().len() >= kill * 110);
    }
    let _run = place.start(&["run", "p.yaml"]);
    until(|| taken().len() >= all.len() && taken().last() == all.last());
    assert_eq!(taken(), all);
}

#[test]
fn enriching_keeps_the_order_and_retries_and_asks_once_for_what_is_cached() {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let site = Site::new(|request| match request.path() {
        "/u/slow" if !HAS_FAILED.swap(true, SeqCst) => (503, String::new()),
        "/u/absent" => (404, String::new()),
        "/u/html" => (200, "<p>".into()),
        "/echo" => (200, request.body.clone()),
        path => (200, format!("{path:?}")),
    });
    let enrich = |ids: &[&str], path: &str, more: &str| {
        let input: String = ids.iter().map(|id| format!("{{\"id\":{id:?}}}\n")).collect();
        let line = format!("read_jsonl - | enrich_http {}{path} into=it {more}", site.url);
        Place::with("").call_with(&["do", &line], &input)
    };
    let answers = |ended: Ended| {
        Vec::from_iter(ended.exits(0).records().iter().map(|it| it["it"].to_string()))
    };
    let ids = ["slow", "a/../b?c#é", "slow", "absent"];
    let expected = [r#""/u/slow""#, r#""/u/a%2F..%2Fb%3Fc%23%C3%A9""#, r#""/u/slow""#, "null"];
    assert_eq!(answers(enrich(&ids, "/u/{id}", "cache={} allow_missing=true")), expected);
    assert_eq!(site.answered(200).len(), 2);
    assert_eq!(answers(enrich(&["x"], "/echo", "body_from=id")), [r#""x""#]);
    for (id, why) in [
        ("absent", "404"),
        ("html", "no JSON"),
        ("", "is empty"),
        ("..", "cannot stand in the path"),
    ] {
        enrich(&[id], "/u/{id}", "").exits(1).says(why);
    }
    enrich(&["x"], "/u/{id}", "max_bytes=3").exits(1).says("`max_bytes`");
    enrich(&[], "{id}", "").exits(2).says("no field before its path");
}
