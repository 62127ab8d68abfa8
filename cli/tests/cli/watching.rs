//! `run --watch`.

use std::fs;
use std::io::Write;

use crate::kit::*;

fn over(limit: u32) -> String {
    ECHO.replace("> 0", &format!("> {limit}"))
}

#[track_caller]
fn assert_limit(run: &mut Process, limit: u32) {
    run.send(&format!("{{\"n\":{limit}}}\n{{\"n\":{}}}\n", limit + 1));
    assert_eq!(run.out.next(), format!("{{\"n\":{}}}", limit + 1));
}

#[test]
fn a_file_is_applied_however_an_editor_saves_it() {
    let place = Place::with(ECHO);
    let path = place.path("p.yaml");
    let mut run = place.echoing(&["--watch", "p.yaml"]);
    let saves: [&dyn Fn(&str); 4] = [
        &|text| place.write("p.yaml", text),
        &|text| {
            place.write("new", text);
            fs::rename(place.path("new"), &path).unwrap();
        },
        &|text| {
            fs::rename(&path, place.path("backup")).unwrap();
            place.write("p.yaml", text);
        },
        &|text| {
            let mut file = fs::File::create(&path).unwrap();
            text.split_inclusive('\n').for_each(|line| file.write_all(line.as_bytes()).unwrap());
        },
    ];
    for (limit, save) in (10..).step_by(10).zip(saves) {
        save(&over(limit));
        run.err.until("applied `p.yaml` in ");
        assert_limit(&mut run, limit);
    }
    // The stages on either side of the edits have kept their counts.
    let summary = run.finish().exits(0).err;
    assert_eq!((row(&summary, "read")[3], row(&summary, "write")[2]), ("9", "5"));
}

#[test]
fn an_invalid_file_is_reported_and_the_old_graph_stays() {
    let place = Place::with(ECHO);
    let mut run = place.echoing(&["--watch", "p.yaml"]);
    for (broken, line) in [(ECHO.replace("> 0", ">"), "p.yaml:9"), ("a: [".into(), "p.yaml:")] {
        place.write("p.yaml", &broken);
        assert!(run.err.until("the old graph stays").contains(line));
        assert_limit(&mut run, 0);
    }
    place.write("p.yaml", &over(7));
    run.err.until("applied `p.yaml` in ");
    assert_limit(&mut run, 7);
    run.finish().exits(0);
}

#[test]
fn the_target_of_a_link_is_watched_and_variables_keep_their_values() {
    let place = Place::with(&ECHO.replace("'-'", "${STREAM}"));
    fs::create_dir(place.path("links")).unwrap();
    std::os::unix::fs::symlink("../p.yaml", place.path("links/link.yaml")).unwrap();
    let mut run = place.echoing(&["--watch", "links/link.yaml", "--set", "STREAM=-"]);
    place.write("p.yaml", &over(5).replace("'-'", "${STREAM}"));
    run.err.until("applied `links/link.yaml` in ");
    assert_limit(&mut run, 5);
}

#[test]
fn a_stage_that_cannot_start_is_refused_and_the_old_graph_runs_on() {
    let saving = |path| {
        format!(
            "{ECHO}  save: {{ type: write_csv, inputs: [read], path: {path}, append: true, columns: [n] }}\n"
        )
    };
    let reading =
        "  more: { type: read_csv, path: nowhere.csv }\n  end: { type: discard, inputs: [more] }";
    let place = Place::with(&saving("out.csv"));
    place.write("other.csv", "a,b\n");
    let made = std::process::Command::new("mkfifo").arg(place.path("pipe")).status();
    assert!(made.unwrap().success());
    let mut run = place.echoing(&["--watch", "p.yaml"]);
    for (broken, why) in [
        (saving("nowhere/out.csv"), "cannot write nowhere/out.csv"),
        (saving("."), "directory"),
        (saving("pipe"), "nothing reads that pipe"),
        (saving("other.csv"), "its header is"),
        (saving("out.csv") + reading, "cannot read nowhere.csv"),
    ] {
        place.write("p.yaml", &broken);
        assert!(run.err.until("the old graph stays").contains(why), "{why}");
        assert_limit(&mut run, 0);
    }
    // The new writer has the file open while the old one still does.
    place.write("p.yaml", &saving("out.csv, escape_formulas: false"));
    run.err.until("applied `p.yaml` in ");
    assert_limit(&mut run, 0);
    run.finish().exits(0);
    let written = fs::read_to_string(place.path("out.csv")).unwrap();
    assert_eq!(written, format!("n\n1\n{}", "0\n1\n".repeat(6)));
}

#[test]
fn no_edit_leaves_a_job_with_a_part_of_its_output() {
    let job = "version: 1
stages:
  read: { type: read_jsonl, path: in.jsonl }
  slow: { type: throttle, inputs: [read], rate: 1 }
  show: { type: write_jsonl, inputs: [slow], path: '-' }
  save: { type: write_jsonl, inputs: [slow], path: a.jsonl }
";
    let place = Place::with(job);
    for name in ["in.jsonl", "other.jsonl"] {
        place.write(name, &"{\"n\":1}\n".repeat(1000));
    }
    let run = place.start(&["run", "--watch", "p.yaml"]);
    run.out.next();
    for (old, new) in [("a.jsonl", "b.jsonl"), ("in.jsonl", "other.jsonl")] {
        place.write("p.yaml", &job.replace(old, new));
        assert!(run.err.until("the old graph stays").contains("only a part"));
    }
}

#[test]
fn a_run_fails_at_its_end_once_an_edit_has_lost_records() {
    let waiting = |duration: &str| {
        format!(
            "{ECHO}  late: {{ type: delay, inputs: [read], duration: {duration} }}
  end: {{ type: discard, inputs: [late] }}"
        )
    };
    let place = Place::with(&waiting("1h"));
    let run = place.echoing(&["--watch", "--grace", "100ms", "p.yaml"]);
    place.write("p.yaml", &waiting("1ms"));
    run.err.until("records lost: 1");
    run.finish().exits(1).says("its records were lost");
}
