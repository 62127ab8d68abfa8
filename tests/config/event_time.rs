//! Input that is in order at each source gives no late record and no wrong window.
#![cfg(unix)]

use std::io::Write;
use std::time::UNIX_EPOCH;

use teejoin::extend::system_time;
use teejoin::testing::simulation::{disk_path, random, simulate};
use tokio::time::sleep;

use crate::connectors::Warnings;
use crate::kit::*;

const TIME: &str = "time: { field: t, format: epoch_seconds }";

/// `@` is the simulated disk, and `TIME` says where a record's time is.
fn on_disk(stages: &str) -> PipelineFile {
    file(&stages.replace('@', disk_path().to_str().unwrap()).replace("TIME", TIME))
}

fn append(name: &str, times: impl IntoIterator<Item = u64>) {
    let path = disk_path().join(name);
    let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
    let lines =
        String::from_iter(times.into_iter().map(|t| format!("{{\"t\":{t},\"k\":{}}}\n", t % 3)));
    file.write_all(lines.as_bytes()).unwrap();
}

fn written(name: &str) -> Vec<String> {
    std::fs::read_to_string(disk_path().join(name)).unwrap().lines().map(str::to_owned).collect()
}

const SUMS: &str = "
  w: { type: window, inputs: [in], TIME, size: 100s, fields: { n: count(), first: first(t), last: last(t) } }
  bare: { type: select, inputs: [w], fields: [n, first, last] }
  out: { type: output, inputs: [bare] }";

/// What `SUMS` gives for all the seconds below `end`.
fn sums(end: u64) -> Vec<String> {
    (0..end).step_by(100).map(|t| format!(r#"{{"n":100,"first":{t},"last":{}}}"#, t + 99)).collect()
}

#[test]
fn sorted_sources_give_whole_windows_through_any_stages() {
    const READERS: &str = "
  a: { type: read_lines, path: '@/p0', capacity: 16 }
  b: { type: read_lines, path: '@/p[12]', capacity: 16 }";
    let ways = [
        "in: { type: parse_json, inputs: [a, b], merge: true }",
        "in: { type: parse_json, inputs: [a, b], merge: true, replicas: { count: 3, unordered: true } }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  even: { type: filter, inputs: [p], when: r.t % 2 == 0 }
  odd: { type: filter, inputs: [p], when: r.t % 2 == 1 }
  slow: { type: delay, inputs: [odd], duration: 20ms }
  in: { type: flat_map, inputs: [even, slow], script: '[#{ t: r.t }]' }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  twice: { type: repeat, inputs: [p], times: 2 }
  in: { type: unique, inputs: [twice], by: [t], TIME, forget_after: 5s }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  in: { type: window, inputs: [p], TIME, size: 1s, by: [k], fields: { t: max(t) } }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  in: { type: unique, inputs: [p], by: [t], TIME, forget_after: 5s, keep: latest, replicas: { count: 2, by: [t] } }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  in: { type: aggregate, inputs: [p], by: [t] }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  many: { type: batch, inputs: [p], by: [k], size: 70 }
  one: { type: explode, inputs: [many], field: records }
  in: { type: map, inputs: [one], script: 'r.t = r.records.t;' }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  c: { type: read_lines, path: '@/p[012]', capacity: 16 }
  q: { type: parse_json, inputs: [c], merge: true }
  in: { type: join_within, inputs: { left: [p], right: [q] }, by: [t], prefix: r, within: 1s, TIME }",
        "p: { type: parse_json, inputs: [a, b], merge: true }
  some: { type: filter, inputs: [p], when: r.k == 0 }
  in: { type: join_within, inputs: { left: [p], right: [some] }, by: [t], prefix: r, within: 1s, TIME, unmatched: keep }",
    ];
    for way in ways {
        simulate(0..4, async || {
            let files = Vec::from_iter((0..500).map(|_| random(0..3)));
            for at in 0..3 {
                append(&format!("p{at}"), (0..500).filter(|&t| files[t as usize] == at));
            }
            let result = run(&on_disk(&format!("{READERS}\n  {way}{SUMS}"))).await;
            assert_eq!(result.map(|it| it.0), Ok(sums(500)), "{way}");
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_or_a_file_that_is_far_ahead_waits_so_few_windows_are_open() {
    let (folder, count) = (tempfile::tempdir().unwrap(), 150_000);
    for (name, first) in [("p0", 0), ("p1", 1)] {
        let lines = (0..count).map(|at| format!("{}\n", at * 2 + first));
        std::fs::write(folder.path().join(name), format!("t\n{}", String::from_iter(lines)))
            .unwrap();
    }
    let reader = |name, files| {
        format!(
            "\n  {name}: {{ type: read_csv, path: {:?}, types: {{ t: int }} }}",
            folder.path().join(files)
        )
    };
    let two = reader("a", "p0") + &reader("b", "p1");
    let slow = "\n  slow: { type: throttle, inputs: [b], rate: 40000 }\n  in: { type: relay, inputs: [a, slow] }";
    // Either would open 3,000 at once if a file were read to its end first.
    for (stages, limit) in [(two + slow, 2000), (reader("in", "p*"), 1500)] {
        let sums_up = SUMS.replace("TIME", &format!("{TIME}, limit: {limit}"));
        assert_eq!(run(&file(&(stages + &sums_up))).await.unwrap().0, sums(count * 2));
    }
}

#[tokio::test]
async fn more_files_than_can_be_open_are_merged_and_other_readers_get_them_in_turn() {
    let (folder, files, rows) = (tempfile::tempdir().unwrap(), 135, 20);
    for at in 0..files {
        let row =
            |row| format!("{{\"t\":{},\"pad\":\"{}\"}}\n", row * files + at, "x".repeat(15_000));
        std::fs::write(folder.path().join(format!("p{at}")), String::from_iter((0..rows).map(row)))
            .unwrap();
    }
    let reader = format!(
        "\n  in: {{ type: read_jsonl, path: {:?}, keep: [t] }}{}",
        folder.path().join("p*"),
        SUMS.replace("TIME", TIME)
    );
    assert_eq!(run(&file(&reader)).await.unwrap().0, sums(files * rows));
    let (windows, all) =
        run(&file(&format!("{reader}\n  bad: {{ type: output, inputs: [in] }}"))).await.unwrap();
    let in_turn = (0..files)
        .flat_map(|at| (0..rows).map(move |row| format!(r#"{{"t":{}}}"#, row * files + at)));
    assert_eq!((windows, all), (sums(files * rows), in_turn.collect()));
}

#[tokio::test]
async fn a_window_below_a_window_obeys_its_own_lateness() {
    // The second session ends later, and began earlier.
    let (out, bad) = run(&file(&"
  in: { type: values, records: [{ k: 1, t: 0 }, { k: 2, t: 11 }, { k: 1, t: 9 }, { k: 1, t: 18 }, { k: 1, t: 27 }, { k: 3, t: 90 }] }
  sessions: { type: window, inputs: [in], TIME, lateness: 2s, gap: 10s, by: [k] }
  w: { type: window, inputs: [sessions], time: { field: start }, size: 10s, lateness: 1m, fields: { n: count() } }
  bare: { type: select, inputs: [w], fields: [n] }
  out: { type: output, inputs: [bare] }".replace("TIME", TIME))).await.unwrap();
    assert_eq!((out, bad.len()), (vec![r#"{"n":1}"#.to_owned(); 3], 0));
}

fn following(settings: &str, sink: &str) -> PipelineFile {
    append("a", []);
    append("b", []);
    on_disk(&format!(
        "
  a: {{ type: read_lines, path: '@/a', follow: true }}
  b: {{ type: read_lines, path: '@/b', follow: true }}
  in: {{ type: parse_json, inputs: [a, b], merge: true }}
  w: {{ type: window, inputs: [in], TIME, size: 100s, fields: {{ n: count() }}{settings} }}
  out: {{ type: {sink}, inputs: [w], path: '@/out', append: true }}"
    ))
}

async fn start(file: &PipelineFile) -> Live {
    Registry::new().load(file).await.unwrap().start().await.unwrap()
}

#[test]
fn a_silent_source_is_reported_and_with_idle_holds_nothing_up() {
    simulate(0..3, async || {
        let (warnings, live) = (Warnings::capture(), start(&following("", "write_jsonl")).await);
        append("a", 0..250);
        sleep(20 * SECOND).await;
        assert_eq!(
            (written("out").len(), warnings.that_say("`b` has brought no later time").len()),
            (0, 1)
        );
        live.apply(&following(", idle: 10s", "write_jsonl"), HOUR).await.unwrap();
        for t in 250..265 {
            append("a", [t]);
            sleep(SECOND).await;
        }
        assert_eq!(written("out").len(), 2);
        sleep(20 * SECOND).await;
        assert!(written("out")[2].ends_with(r#""n":65}"#));
        append("b", [300]);
        sleep(20 * SECOND).await;
        assert_eq!(written("out").len(), 4);
        live.shutdown(HOUR).await.unwrap();
    });
}

#[test]
fn idle_closes_a_window_of_today_only_when_the_clock_has_passed_its_end() {
    simulate(0..3, async || {
        let live = start(&following(", idle: 1s", "write_jsonl")).await;
        let now = || system_time().duration_since(UNIX_EPOCH).unwrap().as_secs();
        sleep(SECOND * (100 - now() % 100) as u32).await;
        for name in ["a", "b"] {
            append(name, [now()]);
            sleep(40 * SECOND).await;
        }
        assert_eq!(written("out").len(), 0);
        sleep(25 * SECOND).await;
        assert!(written("out")[0].ends_with(r#""n":2}"#));
        live.shutdown(HOUR).await.unwrap();
    });
}

#[test]
fn a_window_that_a_stop_cuts_short_is_marked() {
    let start_and = "\"start\":\"1970-01-01T00:01:40Z\",\"end\":\"1970-01-01T00:03:20Z\"";
    let cases = [
        ("write_jsonl", format!(r#"{{{start_and},"n":4,"partial":true}}"#)),
        ("write_csv", "1970-01-01T00:01:40Z,,4".to_owned()),
    ];
    for (sink, expected) in cases {
        simulate(0..2, async || {
            let live = start(&following("", sink)).await;
            append("a", 99..102);
            append("b", 99..102);
            sleep(5 * SECOND).await;
            live.shutdown(HOUR).await.unwrap();
            let lines = written("out");
            assert!(
                lines[lines.len() - 2].contains("00:01:40Z")
                    && !lines[lines.len() - 2].contains("partial")
            );
            assert_eq!(lines.last(), Some(&expected));
        });
    }
}

#[test]
fn the_mark_of_a_partial_window_outlives_reshaping_and_no_other_field_passes_for_it() {
    let cases = [
        ("select, fields: [n]", "jsonl", r#"{"n":1,"partial":true}"#),
        ("flat_map, script: '[#{ m: r.n }]'", "jsonl", r#"{"m":1,"partial":true}"#),
        ("select, fields: [n, start]", "csv", "1,"),
        ("map, script: 'r.m = 2;'", "csv", "1970-01-01T00:03:20Z,,1,2"),
    ];
    for (stage, format, expected) in cases {
        simulate(0..1, async || {
            append("a", [150, 201]);
            let live = start(&on_disk(&format!(
                "
  a: {{ type: read_lines, path: '@/a', follow: true }}
  in: {{ type: parse_json, inputs: [a], merge: true }}
  w: {{ type: window, inputs: [in], TIME, size: 100s, fields: {{ n: count() }} }}
  it: {{ inputs: [w], type: {stage} }}
  out: {{ type: write_{format}, inputs: [it], path: '@/out', append: true }}"
            )))
            .await;
            sleep(SECOND).await;
            live.shutdown(HOUR).await.unwrap();
            assert_eq!(written("out").last().unwrap(), expected);
        });
    }
    simulate(0..1, async || {
        let stages = "
  in: { type: values, records: [{ start: 1, end: 2 }, { start: 1, end: 2, partial: true }] }
  out: { type: write_csv, inputs: [in], path: '@/out' }";
        assert_mentions(run(&on_disk(stages)).await.unwrap_err(), &["has the field", "partial"]);
    });
}

#[test]
fn a_source_that_an_edit_adds_makes_no_record_of_the_others_late() {
    simulate(0..8, async || {
        append("a", 0..50);
        append("b", 1000..1300);
        let with = |inputs: &str| {
            on_disk(&format!(
                "
  a: {{ type: read_lines, path: '@/a', follow: true }}{}
  in: {{ type: parse_json, inputs: [{inputs}], merge: true }}
  w: {{ type: window, inputs: [in], TIME, size: 100s, fields: {{ n: count() }} }}
  out: {{ type: write_lines, inputs: [w], field: n, path: '@/out', append: true }}",
                if inputs == "a" {
                    ""
                } else {
                    "\n  b: { type: read_lines, path: '@/b', follow: true }"
                }
            ))
        };
        let live = start(&with("a")).await;
        sleep(SECOND).await;
        live.apply(&with("a, b"), HOUR).await.unwrap();
        sleep(SECOND).await;
        append("a", 50..101);
        sleep(5 * SECOND).await;
        assert_eq!(written("out"), ["100"]);
        live.shutdown(HOUR).await.unwrap();
    });
}

#[test]
fn a_stage_that_holds_records_is_not_idle_to_the_window_below() {
    let stages = [
        "window, inputs: [in], size: 1s, fields: { t: max(t) }",
        "join_within, inputs: { left: [in], right: [some] }, by: [t], prefix: r, within: 5s, unmatched: keep",
    ];
    for stage in stages {
        simulate(0..4, async || {
            append("a", 0..4);
            let live = start(&on_disk(&format!(
                "
  a: {{ type: read_lines, path: '@/a', follow: true }}
  in: {{ type: parse_json, inputs: [a], merge: true }}
  some: {{ type: filter, inputs: [in], when: r.t < 3 }}
  all: {{ type: discard, inputs: [some] }}
  up: {{ type: {stage}, TIME, idle: 10s }}
  w: {{ type: window, inputs: [up], TIME, size: 100s, idle: 2s, fields: {{ n: count() }} }}
  out: {{ type: write_lines, inputs: [w], field: n, path: '@/out', append: true }}"
            )))
            .await;
            sleep(30 * SECOND).await;
            assert_eq!(written("out"), ["4"]);
            live.shutdown(HOUR).await.unwrap();
        });
    }
}

#[test]
fn a_record_that_a_stop_leaves_without_a_partner_is_marked() {
    simulate(0..2, async || {
        append("a", [0, 100]);
        let live = start(&on_disk(
            "
  a: { type: read_lines, path: '@/a', follow: true }
  in: { type: parse_json, inputs: [a], merge: true }
  other: { type: map, inputs: [in], script: 'r.k += 5;' }
  j: { type: join_within, inputs: { left: [other], right: [in] }, by: [k], prefix: r, within: 5s, TIME, unmatched: keep_right }
  t: { type: select, inputs: [j], fields: [rt] }
  out: { type: write_jsonl, inputs: [t], path: '@/out', append: true }",
        ))
        .await;
        sleep(2 * SECOND).await;
        live.shutdown(HOUR).await.unwrap();
        assert_eq!(written("out"), [r#"{"rt":0}"#, r#"{"rt":100,"partial":true}"#]);
    });
}

#[test]
fn a_join_that_is_idle_from_its_start_takes_a_backlog() {
    simulate(0..2, async || {
        append("a", []);
        let live = start(&on_disk(
            "
  a: { type: read_lines, path: '@/a', follow: true }
  in: { type: parse_json, inputs: [a], merge: true }
  j: { type: join_within, inputs: { left: [in], right: [in] }, by: [t], prefix: r, within: 1s, TIME, idle: 10s }
  out: { type: write_lines, inputs: [j], field: t, path: '@/out', append: true }",
        ))
        .await;
        sleep(60 * SECOND).await;
        append("a", 0..3);
        sleep(2 * SECOND).await;
        live.shutdown(HOUR).await.unwrap();
        assert_eq!(written("out"), ["0", "1", "2"]);
    });
}

#[test]
fn unique_keeps_apart_the_periods_of_a_key_whichever_source_is_ahead() {
    for keep in ["first", "latest"] {
        simulate(0..6, async || {
            append("a", [99, 102]);
            append("b", [0, 3, 51]);
            let (mut out, _) = run(&on_disk(&format!(
                "
  a: {{ type: read_lines, path: '@/a' }}
  b: {{ type: read_lines, path: '@/b' }}
  slow: {{ type: delay, inputs: [b], duration: 1s }}
  in: {{ type: parse_json, inputs: [a, slow], merge: true }}
  it: {{ type: unique, inputs: [in], by: [k], TIME, forget_after: 10s, keep: {keep} }}
  t: {{ type: select, inputs: [it], fields: [t] }}
  out: {{ type: output, inputs: [t] }}"
            )))
            .await
            .unwrap();
            out.sort_by_key(|it| (it.len(), it.clone()));
            let times = if keep == "first" { [0, 51, 99] } else { [3, 51, 102] };
            assert_eq!(out, times.map(|t| format!(r#"{{"t":{t}}}"#)));
        });
    }
}

#[test]
fn a_partial_window_closes_none_below_it() {
    simulate(0..2, async || {
        append("a", [150, 201]);
        let live = start(&on_disk(
            "
  a: { type: read_lines, path: '@/a', follow: true }
  in: { type: parse_json, inputs: [a], merge: true }
  w: { type: window, inputs: [in], TIME, size: 100s, lateness: 10s, fields: { n: count() } }
  long: { type: window, inputs: [w], time: { field: start }, size: 200s, fields: { n: sum(n) } }
  out: { type: write_jsonl, inputs: [long], path: '@/out', append: true }",
        ))
        .await;
        sleep(SECOND).await;
        live.shutdown(HOUR).await.unwrap();
        assert_eq!(
            written("out").iter().filter(|it| it.ends_with(r#""n":1,"partial":true}"#)).count(),
            2
        );
    });
}

#[tokio::test]
async fn a_record_from_the_future_is_an_error_and_makes_no_other_late() {
    let records = "[{ t: 0 }, { t: 4070908800 }, { t: 1 }, { t: 1000000000 }]";
    let window = format!("type: window, {TIME}, size: 100s, fields: {{ n: count() }}");
    let (out, bad) = through(&window, records).await.unwrap();
    assert!(out.len() == 2 && out[0].ends_with(r#""n":2}"#) && bad.len() == 1, "{out:?} {bad:?}");
    assert_mentions(&bad[0], &["`max_ahead`", "4070908800"]);
    let (out, _) =
        through(&format!("{window}, max_ahead: 40000d"), "[{ t: 4070908800 }]").await.unwrap();
    assert_eq!(out.len(), 1);
}

#[tokio::test]
async fn days_weeks_and_months_are_those_of_the_zone() {
    let bounds = async |size: &str, zone: &str, times: &[&str]| {
        let records = Vec::from_iter(times.iter().map(|it| format!("{{ t: '{it}' }}"))).join(", ");
        let window = format!(
            "type: window, time: {{ field: t, zone: {zone} }}, {size}, fields: {{ n: count() }}"
        );
        let (out, bad) = through(&window, &format!("[{records}]")).await.unwrap();
        assert_eq!(bad, [""; 0]);
        let cells = |it: &String| {
            Vec::from_iter(
                record(it).values().iter().map(|it| it.to_string().replace(['"', 'Z'], "")),
            )
            .join(" ")
        };
        Vec::from_iter(out.iter().map(cells))
    };
    let spring = ["2024-03-10 00:30", "2024-03-10 23:30", "2024-03-11 00:00"];
    assert_eq!(
        bounds("size: 1d", "America/New_York", &spring).await,
        ["2024-03-10T05:00:00 2024-03-11T04:00:00 2", "2024-03-11T04:00:00 2024-03-12T04:00:00 1"]
    );
    assert_eq!(
        bounds("size: 1w", "Asia/Kolkata", &spring).await,
        ["2024-03-03T18:30:00 2024-03-10T18:30:00 2", "2024-03-10T18:30:00 2024-03-17T18:30:00 1"]
    );
    assert_eq!(
        bounds("size: 2mo, step: 1mo", "Europe/Oslo", &["2024-02-29 23:59"]).await,
        ["2023-12-31T23:00:00 2024-02-29T23:00:00 1", "2024-01-31T23:00:00 2024-03-31T22:00:00 1"]
    );
    assert_eq!(
        bounds("size: 1y", "UTC", &["1969-12-31 12:00"]).await,
        ["1969-01-01T00:00:00 1970-01-01T00:00:00 1"]
    );
    // This day had no midnight.
    assert_eq!(
        bounds("size: 1d", "America/Sao_Paulo", &["2018-11-04 01:00"]).await,
        ["2018-11-04T03:00:00 2018-11-05T02:00:00 1"]
    );
    assert_eq!(
        bounds("size: 24h", "America/New_York", &spring[..1]).await,
        ["2024-03-10T00:00:00 2024-03-11T00:00:00 1"]
    );
}

#[tokio::test]
async fn each_stage_that_keeps_keys_fails_past_its_limit() {
    let records = "[{ k: 1, t: 1 }, { k: 2, t: 1 }, { k: 3, t: 1 }]";
    let stages = [
        "type: aggregate, by: [k]",
        "type: window, size: 10, by: [k]",
        "type: unique, by: [k]",
        "type: unique, by: [k], keep: latest",
        "type: top, by: [k], order: [t], count: 1",
    ];
    for stage in stages {
        assert_eq!(through(&format!("{stage}, limit: 3"), records).await.unwrap().0.len(), 3);
        let error =
            through(&format!("{stage}, limit: 2, on_error: skip"), records).await.unwrap_err();
        assert_mentions(error, &["more than 2", "`limit`"]);
    }
    for join in [
        "lookup_join, inputs: { in: [in], table: [in2] }",
        "join_within, within: 1h, inputs: { left: [in], right: [in2] }",
    ] {
        let stages = format!(
            "\n  in: {{ type: values, records: {records} }}\n  in2: {{ type: values, records: {records} }}
  it: {{ type: {join}, by: [k], prefix: r, limit: 2 }}\n  out: {{ type: output, inputs: [it] }}"
        );
        assert_mentions(run(&file(&stages)).await.unwrap_err(), &["more than 2", "`limit`"]);
    }
    let (_, bad) =
        through("type: aggregate, fields: { all: collect(k) }, limit: 2", records).await.unwrap();
    assert_mentions(&bad[0], &["`collect(k)` would keep more than 2 values"]);
}

#[tokio::test]
async fn a_window_in_a_loop_is_refused() {
    let stages = "
  in: { type: values, records: [{ n: 1 }] }
  w: { type: window, inputs: [in, again], size: 2, fields: { n: sum(n) } }
  again: { type: filter, inputs: [w], when: r.n < 0 }";
    assert_mentions(refusal(&file(stages)).await, &["`w`", "in a loop"]);
}

/// The field `id` of each record that a stage gives.
async fn ids(stage: &str, records: &str) -> String {
    let (out, bad) = through(&stage.replace("TIME", TIME), records).await.unwrap();
    assert_eq!(bad, [""; 0]);
    out.iter().map(|it| record(it).get("id").unwrap().as_text().unwrap().to_owned()).collect()
}

const BIDS: &str = "[{ id: a, k: 1, p: 5, t: 2 }, { id: b, k: 1, p: 7, t: 1 }, { id: c, k: 2, p: 1, t: 3 }, \
    { id: d, k: 1, p: 7, t: 20 }, { id: e, k: 1, p: null, t: 19 }]";

#[tokio::test]
async fn top_and_unique_choose_among_the_records_of_a_key() {
    let cases = [
        ("type: top, order: [-p], count: 3", "bda"),
        ("type: top, order: [-p], count: 1, by: [k]", "bc"),
        ("type: top, order: [-p], count: 1, by: [k], ties: true", "bdc"),
        ("type: unique, by: [k], keep: greatest, field: p", "bc"),
        ("type: unique, by: [k], keep: least, field: p", "ac"),
        ("type: unique, by: [k], keep: latest", "ec"),
        ("type: unique, by: [k], keep: latest, TIME", "dc"),
        ("type: unique, by: [k], forget_after: 10s, TIME, lateness: 1s", "acd"),
        ("type: unique, by: [k], forget_after: 10s, TIME, lateness: 1s, keep: latest", "acd"),
    ];
    for (stage, expected) in cases {
        assert_eq!(ids(stage, BIDS).await, expected, "{stage}");
    }
    let error = through("type: top, order: [p], count: 1, by: [k], sorted: true", BIDS).await;
    assert_mentions(error.unwrap_err(), &["not `sorted`"]);
}

#[tokio::test]
async fn top_is_what_sort_and_take_give() {
    let mut random = fastrand::Rng::with_seed(5);
    for count in [1, 2, 7, 64, 300] {
        let row = |at| format!("{{ id: '{at} ', p: {} }}", random.u8(..40));
        let records = format!("[{}]", Vec::from_iter((0..200).map(row)).join(", "));
        let sorted = ids("type: sort, by: [-p]", &records).await;
        let top = ids(&format!("type: top, order: [-p], count: {count}"), &records).await;
        assert_eq!(top, String::from_iter(sorted.split_inclusive(' ').take(count)));
    }
}

#[test]
fn unique_forgets_a_key_by_the_clock() {
    simulate(0..2, async || {
        append("a", [0, 3]);
        let _live = start(&on_disk(
            "
  a: { type: read_lines, path: '@/a', follow: true }
  in: { type: parse_json, inputs: [a], merge: true }
  it: { type: unique, inputs: [in], by: [k], forget_after: 1m }
  last: { type: unique, inputs: [in], by: [k], forget_after: 1m, keep: latest }
  out: { type: write_lines, inputs: [it], field: t, path: '@/out', append: true }
  late: { type: write_lines, inputs: [last], field: t, path: '@/last', append: true }",
        ))
        .await;
        for t in [6, 9, 12] {
            sleep(25 * SECOND).await;
            append("a", [t]);
        }
        sleep(5 * SECOND).await;
        assert_eq!([written("out").join(" "), written("last").join(" ")], ["0 12", "9"]);
    });
}

#[tokio::test]
async fn quantiles_conditions_and_text_are_summed_up() {
    let fields = r#"m: median(p), q: 'quantile(p, 0.25)', big: count_if(p >= 5), is_a: 'count_if(r.id == "a")', least: min(id), most: max(id)"#;
    let (out, _) =
        through(&format!("type: aggregate, fields: {{ {fields} }}"), BIDS).await.unwrap();
    assert_eq!(out, [r#"{"m":6.0,"q":4.0,"big":3,"is_a":1,"least":"a","most":"e"}"#]);
    let digits = "[{ x: '9' }, { x: '10' }]";
    let (_, bad) = through("type: aggregate, fields: { m: max(x) }", digits).await.unwrap();
    assert_mentions(&bad[0], &["numbers as text", "`types`"]);
    let (out, _) = through("type: aggregate, fields: { m: 'max(x, text)' }", digits).await.unwrap();
    assert_eq!(out, [r#"{"m":"9"}"#]);
    let (_, bad) =
        through("type: aggregate, fields: { n: count_if(x > 3) }", digits).await.unwrap();
    assert_mentions(&bad[0], &["is text", "`types`"]);
}

#[tokio::test]
async fn the_quantiles_of_a_large_group_are_within_half_a_percent() {
    let (out, _) = run(&file("
  in: { type: values, records: [{}], cycle: true }
  some: { type: take, inputs: [in], count: 30001 }
  n: { type: enumerate, inputs: [some], into: n }
  x: { type: map, inputs: [n], script: 'r.n -= 1000;' }
  it: { type: aggregate, inputs: [x], fields: { a: 'quantile(n, 0.01)', b: median(n), c: 'quantile(n, 1)' } }
  out: { type: output, inputs: [it] }")).await.unwrap();
    for (found, exact) in record(&out[0]).values().iter().zip([-700.0, 14_000.0, 29_000.0]) {
        assert!((found.as_float().unwrap() / exact - 1.0).abs() <= 0.005, "{out:?}");
    }
}
