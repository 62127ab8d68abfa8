//! What becomes of output files when a run is stopped, fails, is killed or meets another.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use crate::kit::*;

const RUN: &[&str] = &["run", "p.yaml"];

/// Takes minutes over `in.jsonl`, and prints its first record at once. `head.jsonl` is done by then.
const SLOW: &str = "version: 1
stages:
  read: { type: read_jsonl, path: '${INPUT:-in.jsonl}' }
  head: { type: take, inputs: [read], count: 1 }
  first: { type: write_jsonl, inputs: [head], path: sub/head.jsonl }
  slow: { type: throttle, inputs: [read], rate: '${RATE:-2000}', capacity: 1 }
  show: { type: write_jsonl, inputs: [slow], path: '-' }
  sum: { type: aggregate, inputs: [slow], fields: { rows: count() } }
  save: { type: write_jsonl, inputs: [sum], path: sum.jsonl }
";
const ROWS: usize = 400_000;

fn slow_job() -> Place {
    let place = Place::with(SLOW);
    fs::create_dir(place.path("sub")).unwrap();
    // Long rows, so that a block of them drains soon.
    place.write("in.jsonl", &format!("{{\"n\":1{}}}\n", " ".repeat(100)).repeat(ROWS));
    ["sum.jsonl", "sub/head.jsonl"].into_iter().for_each(|name| place.write(name, "old"));
    place
}

fn read(place: &Place, name: &str) -> String {
    fs::read_to_string(place.path(name)).unwrap()
}

fn leftovers(place: &Place) -> usize {
    let entries = ["", "sub"].into_iter().flat_map(|name| fs::read_dir(place.path(name)).unwrap());
    entries
        .filter(|entry| entry.as_ref().unwrap().file_name().as_encoded_bytes()[0] == b'.')
        .count()
}

#[track_caller]
fn assert_untouched(place: &Place) {
    assert_eq!([read(place, "sum.jsonl"), read(place, "sub/head.jsonl")], ["old", "old"]);
    assert_eq!(leftovers(place), 0);
}

#[test]
fn a_stop_that_cuts_a_file_short_replaces_nothing_and_fails() {
    let place = slow_job();
    for signal in [Signal::TERM, Signal::INT] {
        let run = place.start(RUN);
        run.out.next();
        run.signal(signal);
        run.wait().exits(1).says("stopped before `read` had ended").says("`sum.jsonl`");
        assert_untouched(&place);
    }
}

#[test]
fn a_stop_that_cuts_a_file_short_fails_with_no_file_to_replace_too() {
    let place = slow_job();
    place.write("p.yaml", &SLOW.replace(".jsonl }", ".jsonl, append: true }"));
    let run = place.start(RUN);
    run.out.next();
    run.signal(Signal::TERM);
    run.wait().exits(1).says("only a part");
}

#[test]
fn standard_input_is_cut_short_if_it_is_a_file_or_a_pipe_that_flows() {
    let place = slow_job();
    let call = [RUN, &["--set", "INPUT=-"]].concat();
    let file = || fs::File::open(place.path("in.jsonl")).unwrap();
    let run = Process::of(place.command(&call).stdin(file()));
    run.out.next();
    run.signal(Signal::TERM);
    run.wait().exits(1).says("stopped before");
    assert_untouched(&place);

    for name in ["sum.jsonl", "sub/head.jsonl"] {
        fs::remove_file(place.path(name)).unwrap();
    }
    let (mut run, mut file) = (place.start(&call), file());
    let mut pipe = run.child.stdin.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut file, &mut pipe));
    run.out.next();
    run.signal(Signal::TERM);
    run.wait().exits(1).says("`endless`");
    assert!(!place.path("sum.jsonl").exists());
}

#[test]
fn a_silent_pipe_costs_an_old_file_only_if_it_is_marked_endless() {
    let saving = format!("{ECHO}  save: {{ type: write_jsonl, inputs: [read], path: out.jsonl }}");
    let endless = saving.replacen("path: '-'", "path: '-'\n    endless: true", 1);
    for (pipeline, code, left) in [(saving, 1, "old"), (endless, 0, "{\"n\":1}\n")] {
        let place = Place::with(&pipeline);
        place.write("out.jsonl", "old");
        let run = place.echoing(&["p.yaml"]);
        run.signal(Signal::TERM);
        run.wait().exits(code);
        assert_eq!(read(&place, "out.jsonl"), left);
    }
}

#[test]
fn a_stop_that_also_ends_the_pipes_writer_costs_no_old_file() {
    let place =
        Place::with(&format!("{ECHO}  save: {{ type: write_jsonl, inputs: [read], path: out }}"));
    place.write("out", "old");
    for _ in 0..10 {
        let mut run = place.echoing(&["p.yaml"]);
        run.signal(Signal::INT);
        run.child.stdin = None;
        run.wait().exits(1);
        assert_eq!(read(&place, "out"), "old");
    }
}

#[test]
fn signals_that_come_together_are_one_stop_of_an_endless_source() {
    let place = slow_job();
    let endless = "values, records: [{ n: 1 }], cycle: true, capacity: 8";
    place.write("p.yaml", &SLOW.replace("read_jsonl, path: '${INPUT:-in.jsonl}'", endless));
    let run = place.start(RUN);
    run.out.next();
    [Signal::TERM, Signal::INT, Signal::TERM].into_iter().for_each(|signal| run.signal(signal));
    let rows = run.wait().exits(0).out.lines().count() + 1;
    assert_eq!(read(&place, "sum.jsonl"), format!("{{\"rows\":{rows}}}\n"));
}

#[test]
fn a_hangup_does_not_stop_a_run_under_nohup() {
    let place = Place::with(ECHO);
    let (mut command, plain) = (Command::new("nohup"), place.command(RUN));
    command.arg(plain.get_program()).args(RUN).current_dir(place.path(""));
    command.env("XDG_RUNTIME_DIR", place.path(""));
    let piped = std::process::Stdio::piped;
    let mut run = Process::of(command.stdin(piped()).stdout(piped()).stderr(piped()));
    for n in 1..=3 {
        run.send(&format!("{{\"n\":{n}}}\n"));
        assert_eq!(run.out.next(), format!("{{\"n\":{n}}}"));
        run.signal(Signal::HUP);
    }
    run.finish().exits(0);
}

#[test]
fn a_failure_after_one_writer_has_finished_replaces_nothing() {
    let place = slow_job();
    place.write("in.jsonl", &("{\"n\":1}\n".repeat(20_000) + "oops\n"));
    place.call(&[RUN, &["--set", "RATE=1000000"]].concat()).exits(1).says("20001");
    assert_untouched(&place);
}

#[test]
fn a_second_run_is_refused_a_live_output_and_clears_up_after_a_killed_one() {
    let appending = SLOW.replace("sum.jsonl }", "sum.jsonl, append: true }");
    let other = |pipeline: &str| pipeline.replace("sub/head", "sub/other");
    for (first, second) in
        [(SLOW, SLOW), (SLOW, &appending), (&appending, SLOW), (&appending, &appending)]
    {
        let place = slow_job();
        place.write("p.yaml", first);
        place.write("q.yaml", &other(second));
        place.write("few.jsonl", "{\"n\":1}\n");
        let run = place.start(RUN);
        run.out.next();
        let call = ["run", "q.yaml", "--set", "INPUT=few.jsonl"];
        place.call(&call).exits(1).says("sum.jsonl: another run is writing it");
        drop(run);
        assert!(leftovers(&place) > 0);
        place.call(&call).exits(0);
        assert!(read(&place, "sum.jsonl").ends_with("{\"rows\":1}\n"));
        assert_eq!((read(&place, "sub/head.jsonl"), leftovers(&place)), ("old".into(), 0));
    }
}

#[test]
fn a_file_that_cannot_be_put_in_place_takes_the_others_back() {
    let writers: String = ["a", "b", "c"]
        .map(|name| format!("  {name}: {{ type: write_jsonl, inputs: [read], path: {name} }}\n"))
        .concat();
    for blocked in ["a", "b", "c"] {
        let place = Place::with(&format!("{ECHO}{writers}"));
        let others: Vec<_> = ["a", "b", "c"].into_iter().filter(|name| *name != blocked).collect();
        place.write(others[0], "old");
        let run = place.echoing(&["p.yaml"]);
        fs::create_dir(place.path(blocked)).unwrap();
        run.finish().exits(1).says("cannot replace");
        assert_eq!(
            (read(&place, others[0]), place.path(others[1]).exists()),
            ("old".into(), false)
        );
    }
}

#[test]
fn a_descriptor_is_written_in_place_unless_it_is_the_input() {
    let place = Place::with(&ECHO.replacen("'-'", "${INPUT}", 1).replace("'-'", "${OUTPUT}"));
    place.write("in.jsonl", "{\"n\":1}\n");
    let run = |output: &str, file| {
        let file = fs::File::options().append(true).open(place.path(file)).unwrap();
        let call = [RUN, &["--set", "INPUT=in.jsonl", "--set", output]].concat();
        Process::of(place.command(&call).stdout(file)).finish()
    };
    for output in ["OUTPUT=-", "OUTPUT=/dev/stdout", "OUTPUT=/dev/fd/1"] {
        place.write("app.log", "old\n");
        run(output, "app.log").exits(0);
        assert_eq!(read(&place, "app.log"), "old\n{\"n\":1}\n");
        run(output, "in.jsonl").exits(1).says("this run reads it");
    }
}

#[test]
fn a_rotated_file_is_begun_again_with_its_header() {
    for name in ["out.csv", "out.csv.gz"] {
        let saving =
            format!("  save: {{ type: write_csv, inputs: [read], path: {name}, append: true }}");
        let place = Place::with(&format!("{ECHO}{saving}"));
        place.call_with(RUN, "{\"n\":7}\n").exits(0);
        let mut run = place.echoing(&["p.yaml"]);
        fs::rename(place.path(name), place.path("rotated")).unwrap();
        run.send("{\"n\":2}\n");
        run.finish().exits(0);
        let text = |name| {
            let mut command = Command::new("gzip");
            String::from_utf8(command.arg("-dcf").arg(place.path(name)).output().unwrap().stdout)
                .unwrap()
        };
        let both = text("rotated") + &text(name);
        assert!(["n\n7\n1\nn\n2\n", "n\n7\nn\n1\n2\n"].contains(&&*both), "{both:?}");
    }
}

#[test]
fn a_named_pipe_is_written_in_place() {
    let place =
        Place::with(&format!("{ECHO}  save: {{ type: write_jsonl, inputs: [read], path: pipe }}"));
    assert!(Command::new("mkfifo").arg(place.path("pipe")).status().unwrap().success());
    let mut run = place.start(RUN);
    run.child.stdin.take().unwrap().write_all(b"{\"n\":1}\n").unwrap();
    let mut got = String::new();
    fs::File::open(place.path("pipe")).unwrap().read_to_string(&mut got).unwrap();
    assert_eq!(got, "{\"n\":1}\n");
    run.wait().exits(0);
}

#[test]
fn closing_standard_output_replaces_only_files_that_are_whole() {
    for (from, code, lines) in [("add.errors", 1, 1), ("read", 0, ROWS)] {
        let place = Place::with(&format!(
            "version: 1
stages:
  read: {{ type: read_jsonl, path: in.jsonl }}
  add: {{ type: map, inputs: [read], script: 'r.n += 1;' }}
  show: {{ type: write_jsonl, inputs: [add], path: '-' }}
  save: {{ type: write_jsonl, inputs: [{from}], path: out.jsonl }}"
        ));
        place.write("in.jsonl", &"{\"n\":1}\n".repeat(ROWS));
        place.write("out.jsonl", "old");
        let mut child = place.command(RUN).spawn().unwrap();
        drop(child.stdout.take());
        let ended = child.wait_with_output().unwrap();
        let said = String::from_utf8(ended.stderr).unwrap();
        assert_eq!(said.contains("standard output was closed before `add"), code == 1, "{said}");
        assert_eq!(
            (ended.status.code(), read(&place, "out.jsonl").lines().count()),
            (Some(code), lines)
        );
    }
}
