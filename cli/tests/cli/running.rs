//! `run`: its streams, exit codes and signals.

use std::io::Read;

use crate::kit::*;

const RUN: &[&str] = &["run", "p.yaml"];

#[test]
fn data_goes_to_standard_output_and_the_summary_to_standard_error() {
    let ended = Place::with(ECHO).call_with(RUN, "{\"n\":0}\n{\"n\":2}\n").exits(0);
    assert_eq!(ended.out, "{\"n\":2}\n");
    assert_eq!(row(&ended.err, "read")[1..4], ["read_jsonl", "-", "2"]);
    assert_eq!(row(&ended.err, "keep")[1..6], ["filter", "2", "1", "0", "0"]);
    assert_eq!(row(&ended.err, "write")[2..4], ["1", "-"]);
    assert!(!ended.err.contains('\x1b'));
}

#[test]
fn the_summary_has_a_row_for_each_stage_of_the_file_and_no_other() {
    let pipeline = ECHO.replace("when:", "replicas: { count: 2 }\n    when:")
        + "  rest: { type: discard, inputs: [read, keep.errors] }\n";
    let ended = Place::with(&pipeline).call_with(RUN, "{\"n\":0}\n{\"n\":2}\n{\"m\":1}\n").exits(0);
    assert_eq!(row(&ended.err, "keep")[2..5], ["3", "1", "1"]);
    assert_eq!(row(&ended.err, "rest")[2], "4");
    assert_eq!(ended.err.lines().count(), 6, "{}", ended.err);
}

#[test]
fn a_quiet_run_says_nothing() {
    assert_eq!(
        Place::with(ECHO).call_with(&["run", "-q", "p.yaml"], "{\"n\":2}\n").exits(0).err,
        ""
    );
}

#[test]
fn a_bad_call_or_file_exits_with_2() {
    let place = Place::with(&ECHO.replace("filter", "fliter"));
    place.call(RUN).exits(2).says("p.yaml:7").says("did you mean `filter`?");
    place.call(&["run", "absent.yaml"]).exits(2).says("absent.yaml");
    place.call(&["run", "--watch", "absent.yaml"]).exits(2).says("absent.yaml");
    place.call(&["run", "p.yaml", "--set", "A"]).exits(2).says("NAME=VALUE");
    place.call(&["run", "p.yaml", "--grace", "5"]).exits(2).says("unit");
    place.call(&["runn"]).exits(2).says("'run'");
    place.call(&[]).exits(2).says("Usage");
}

#[test]
fn a_missing_input_fails_the_run() {
    Place::with(&ECHO.replacen("'-'", "absent.jsonl", 1)).call(RUN).exits(1).says("absent.jsonl");
}

#[test]
fn a_misspelt_field_or_a_mixed_comparison_names_stage_line_and_column() {
    for input in ["{\"m\":1}\n", "{\"n\":\"1\"}\n"] {
        let ended = Place::with(ECHO).call_with(RUN, input).exits(1);
        assert_eq!(ended.says("stage `keep`").says("p.yaml:9:").out, "");
    }
}

#[test]
fn a_variable_and_a_pattern_arrive_unchanged() {
    let place = Place::with(
        r#"version: 1
stages:
  source:
    type: values
    records:
      - text: ${TEXT}
        line: $1 ${TEXT}
  parse: { type: parse_regex, inputs: [source], field: line, pattern: '^(?P<price>[$1]{2}) ' }
  write: { type: write_jsonl, inputs: [parse], path: "-" }
"#,
    );
    let text = "a: #\"=${B}";
    let by_flag = place.call(&["run", "p.yaml", "--set", &format!("TEXT={text}")]);
    let by_environment = Process::of(place.command(RUN).env("TEXT", text)).finish();
    for ended in [by_flag, by_environment] {
        let record = &ended.exits(0).records()[0];
        assert_eq!((&record["text"], &record["price"]), (&text.into(), &"$1".into()));
    }
}

#[test]
fn a_signal_ends_a_run_whose_input_stays_open_and_silent() {
    for signal in [Signal::TERM, Signal::INT] {
        let place = Place::with(ECHO);
        let mut run = place.start(RUN);
        run.send("{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
        assert_eq!(run.out.until("3").lines().count(), 3);
        run.signal(signal);
        run.wait().exits(0).says("finished");
    }
}

#[test]
fn a_signal_lets_stages_send_what_they_hold() {
    let place = Place::with(&format!(
        "{ECHO}  sum: {{ type: aggregate, inputs: [read], fields: {{ total: sum(n) }} }}
  save: {{ type: write_jsonl, inputs: [sum], path: sum.jsonl }}"
    ));
    let run = place.echoing(&["p.yaml"]);
    run.signal(Signal::INT);
    run.wait().exits(0);
    assert_eq!(std::fs::read_to_string(place.path("sum.jsonl")).unwrap(), "{\"total\":1}\n");
}

/// A run that cannot drain, since one of its records is more than its output's pipe holds.
fn stuck(flags: &[&str]) -> (Place, Process, std::io::PipeReader) {
    let place = Place::with(&ENDLESS.replace("{ n: 1", &format!("{{ n: {}", "x".repeat(200_000))));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let run = Process::of(place.command(&[RUN, flags].concat()).stdout(writer));
    reader.read_exact(&mut [0]).unwrap();
    run.signal(Signal::INT);
    (place, run, reader)
}

#[test]
fn a_second_signal_aborts() {
    let (_place, run, _reader) = stuck(&["--grace", "1h"]);
    run.err.until("again to abort");
    run.signal(Signal::INT);
    run.wait().exits(1).says("aborted");
}

#[test]
fn the_end_of_the_grace_aborts_and_names_the_stuck_stage() {
    let (_place, run, _reader) = stuck(&["--grace", "50ms"]);
    run.wait().exits(1).says("`write");
}

#[test]
fn output_that_is_closed_early_is_a_quiet_exit() {
    let place = Place::with(ENDLESS);
    place.write("t.yaml", &format!("{ECHO}tests: [{{ name: empty }}]"));
    let calls: [&[&str]; 8] = [
        RUN,
        &["graph", "p.yaml"],
        &["test", "t.yaml"],
        &["schema"],
        &["stages"],
        &["stages", "filter"],
        &["completions", "bash"],
        &["--help"],
    ];
    for call in calls {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(Process::of(place.command(call).stdout(writer)).wait().exits(0).err, "");
    }
}

#[test]
fn repeated_warnings_are_counted_and_not_all_shown() {
    let place = Place::with(&ECHO.replace("when:", "on_error: skip\n    when:"));
    let ended = place.call_with(RUN, &"{\"m\":1}\n".repeat(100)).exits(0);
    assert_eq!(row(&ended.err, "keep")[4], "100");
    assert_eq!(ended.says("95 more").err.matches("warning: stage `keep`: item skipped").count(), 6);
}

#[test]
fn a_warning_names_the_files_stage_and_no_inner_one() {
    let place = Place::with(
        "version: 1
stages:
  a: { type: values, records: [{ n: 1 }] }
  b: { type: values, records: [{ n: 2 }] }
  both: { type: zip, inputs: { left: [a], right: [b] }, on_error: skip }
  end: { type: discard, inputs: [both] }",
    );
    place.call(&["run", "p.yaml"]).exits(0).says("warning: stage `both`: item skipped");
}
