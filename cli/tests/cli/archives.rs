//! Following a folder of logs, and writing many files.

use std::path::Path;

use crate::kit::*;

fn files(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => found.extend(files(&entry.path()).iter().map(|it| format!("{name}/{it}"))),
            false => found.push(name),
        }
    }
    found.sort();
    found
}

#[test]
fn a_fields_text_never_leaves_its_folder() {
    let place = Place::with("");
    let input = [r#""../../x""#, r#""..""#, r#""/etc""#, r#""a\\b\u0000""#, "null", "7"]
        .map(|k| format!("{{\"k\":{k}}}\n"));
    place
        .call_with(&["do", "read_jsonl - | write_jsonl out/{k}/p.jsonl"], &input.concat())
        .exits(0);
    let folders =
        ["%2E.%2F..%2Fx", "%2E.", "%2Fetc", "7", "__HIVE_DEFAULT_PARTITION__", "a%5Cb%00"];
    assert_eq!(files(&place.path("out")), folders.map(|it| format!("{it}/p.jsonl")));
    assert_eq!(place.does("read_jsonl out/7/p.jsonl"), input[5]);
}

#[test]
fn a_job_writes_more_files_than_may_be_open_and_a_failed_one_writes_none() {
    let place = Place::with(
        "version: 1
stages:
  read: { type: read_jsonl, path: in.jsonl }
  write: { type: write_csv, inputs: [read], path: 'out/{k}.csv' }",
    );
    let rows: String = (0..600).map(|n| format!("{{\"k\":{},\"n\":{n}}}\n", n % 300)).collect();
    place.write("in.jsonl", &(rows.clone() + "oops\n"));
    place.call(&["run", "p.yaml"]).exits(1);
    assert_eq!(files(&place.path("out")), [""; 0]);
    place.write("in.jsonl", &rows);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$0\" run p.yaml", env!("CARGO_BIN_EXE_teejoin")]);
    limited.current_dir(place.path("")).env("XDG_RUNTIME_DIR", place.path(""));
    Process::of(limited.stderr(std::process::Stdio::piped())).wait().exits(0);
    assert_eq!(files(&place.path("out")).len(), 300);
    assert_eq!(std::fs::read_to_string(place.path("out/7.csv")).unwrap(), "k,n\n7,7\n7,307\n");
}

#[test]
fn a_glob_is_followed_into_new_files_and_its_events_are_joined() {
    let place = Place::with("");
    place.write("logs/a.log", "1 first\n  at one\n  at two\n");
    let run = place.start(&["do", "read_lines logs/*.log follow=true multiline={start: '^[0-9]', timeout: 200ms} | select line"]);
    assert_eq!(run.out.next(), r#"{"line":"1 first\n  at one\n  at two"}"#);
    place.write("logs/b.txt", "9 not followed\n");
    place.write("logs/b.log", "2 later\n  at three\n");
    assert_eq!(run.out.next(), r#"{"line":"2 later\n  at three"}"#);
    place.append("logs/a.log", "3 rotated\n");
    std::fs::rename(place.path("logs/a.log"), place.path("logs/a.log.1")).unwrap();
    place.write("logs/a.log", "4 new\n");
    assert_eq!(
        [run.out.next(), run.out.next()],
        [r#"{"line":"3 rotated"}"#, r#"{"line":"4 new"}"#]
    );
    run.signal(Signal::TERM);
    assert_eq!(run.finish().exits(0).out, "");
}

#[test]
fn rolling_files_get_each_record_once_through_kills_and_a_program() {
    let place = Place::with(
        "version: 1
checkpoints: { name: it }
settings: { checkpoint_interval: 20ms }
stages:
  read: { type: read_lines, path: 'logs/*.log', follow: true }
  json: { type: run_command, inputs: [read], command: [tr, _, ' '], output_format: jsonl, stateless: true }
  write: { type: write_jsonl, inputs: [json], path: 'out/{k}/p.jsonl.gz', roll: { bytes: 2000, every: 100ms } }",
    );
    place.write("logs/0.log", "");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..10 {
        let _killed = place.start(&["run", "p.yaml"]);
        for part in 0..5 {
            let first = (round * 5 + part) * 100;
            let lines = (first..first + 100).map(|n| format!("{{\"k\":{},_\"n\":{n}}}\n", n % 3));
            place.append(
                &format!("logs/{}.log", ["a", "b", "c"][part % 3]),
                &lines.collect::<String>(),
            );
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..120)));
        }
    }
    let run = place.start(&["run", "p.yaml"]);
    let totals = || {
        place
            .call(&[
                "do",
                "read_jsonl out/*/*.gz | aggregate n=count() different=count_distinct(n)",
            ])
            .out
    };
    until(|| totals().contains("\"different\":5000"));
    until(|| place.call(&["top", "--once"]).code == Some(0));
    run.signal(Signal::TERM);
    run.finish().exits(0);
    assert_eq!(totals(), "{\"n\":5000,\"different\":5000}\n");
    let names = files(&place.path("out"));
    assert!(names.len() > 6 && names.iter().all(|name| name[1..].starts_with("/p-2")), "{names:?}");
}

const FOLLOWER: &str = "version: 1
stages:
  read: { type: read_lines, path: 'logs/*.log', follow: true, multiline: { start: '^E', timeout: 200ms } }
  write: { type: write_lines, inputs: [read], path: '-' }
";

#[test]
fn a_stop_sends_the_event_that_waits_unless_the_next_run_will() {
    for (checkpoints, expected) in [("", "E2\n at y\n"), ("checkpoints: { name: it }", "")] {
        let place = Place::with(&(FOLLOWER.replace("200ms", "1h") + checkpoints));
        place.write("logs/a.log", "E1\nE2\n at y\n");
        let run = place.start(&["run", "p.yaml"]);
        assert_eq!(run.out.next(), "E1");
        run.signal(Signal::TERM);
        assert_eq!(run.finish().exits(0).out, expected);
    }
}

#[test]
fn a_log_is_not_read_again_after_its_gzip_or_an_edit_of_the_glob_and_may_be_deleted() {
    let place = Place::with(&format!("{FOLLOWER}checkpoints: {{ name: it }}"));
    place.write("logs/a.log", "E1\n");
    let run = place.start(&["run", "p.yaml"]);
    assert_eq!(run.out.next(), "E1");
    let file = std::fs::read_to_string(place.path("p.yaml")).unwrap();
    place.write("p.yaml", &file.replace("*.log", "a*"));
    run.signal(Signal::HUP);
    run.err.until("would read its file again");
    place.write("p.yaml", &file);

    place.does("read_lines logs/a.log | write_lines logs/a.log.1.gz");
    std::fs::remove_file(place.path("logs/a.log")).unwrap();
    // For the follower to close a log that has no file.
    std::thread::sleep(std::time::Duration::from_secs(6));
    place.write("logs/a.log", "E2\n");
    assert_eq!(run.out.next(), "E2");
    run.signal(Signal::TERM);
    run.finish().exits(0);

    std::fs::remove_file(place.path("logs/a.log")).unwrap();
    place.write("logs/b.log", "E3\n");
    let run = place.start(&["run", "p.yaml"]);
    assert_eq!(run.out.next(), "E3");
    run.signal(Signal::TERM);
    run.finish().exits(0).says("deleted between runs");
}
