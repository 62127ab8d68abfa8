//! The whole graph, run on the sample, on damaged copies of it and on real logs.

use std::fs;

use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::lines::LONGEST_LINE;
use crate::rebuild::LINGERING;

const FILES: [&str; 3] = ["kieker.map", "ferry-001.dat", "ferry-002.dat"];
const EXPECTED: &str = "\
class 1: 3 traces
  ferry.Desk.book() @ quay
    ferry.Timetable.nextSailing() @ quay
      ferry.Deck.findSpace(int) @ north
    ferry.Till.charge(long) @ quay

class 2: 2 traces
  ferry.Gate.admit() @ gangway
    ferry.Scanner.read() @ gangway

class 3: 1 trace
  ferry.Desk.book() @ quay
    ferry.Timetable.nextSailing() @ quay
      ferry.Deck.findSpace(int) @ south
    ferry.Till.charge(long) @ quay

class 4: 1 incomplete trace
  ferry.Gate.admit() @ gangway
    ferry.Scanner.read() @ gangway

records=30 traces=7 incomplete=1 classes=4";

/// Standard output and standard error.
async fn outputs(folder: impl AsRef<Path>) -> (String, String) {
    let [out, err] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let totals = analyse(folder.as_ref(), out.reopen().unwrap(), err.reopen().unwrap()).await;
    (fs::read_to_string(out).unwrap() + &*totals.unwrap(), fs::read_to_string(err).unwrap())
}

async fn failure(folder: &Path) -> String {
    analyse(folder, io::sink(), io::sink()).await.unwrap_err().to_string()
}

fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(SAMPLE).join(name)).unwrap()
}

fn edited_sample(edit: impl Fn(String) -> String) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in FILES {
        fs::write(folder.path().join(name), edit(sample(name))).unwrap();
    }
    folder
}

/// A log of these lines, with the sample's map.
fn log_of(lines: impl IntoIterator<Item = String>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("kieker.map"), sample("kieker.map")).unwrap();
    fs::write(folder.path().join("log.dat"), Vec::from_iter(lines).join("\n")).unwrap();
    folder
}

fn execution(trace: usize, eoi: usize, ess: usize) -> String {
    format!("$4;0;f();s;{trace};0;0;h;{eoi};{ess}")
}

#[tokio::test]
async fn the_sample_gives_its_classes_most_frequent_first() {
    assert_eq!(outputs(SAMPLE).await, (EXPECTED.into(), String::new()));
}

#[tokio::test]
async fn boms_crlf_blank_lines_and_a_missing_last_newline_change_nothing() {
    let edit = |text: String| format!("\u{feff}{}", Vec::from_iter(text.lines()).join("\r\n\r\n"));
    assert_eq!(outputs(edited_sample(edit)).await, (EXPECTED.into(), String::new()));
}

#[tokio::test]
async fn records_may_come_in_any_order() {
    let text = sample(FILES[1]) + &*sample(FILES[2]);
    for seed in 0..20 {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut lines);
        assert_eq!(outputs(log_of(lines)).await, (EXPECTED.into(), String::new()));
    }
}

#[tokio::test]
async fn a_damaged_line_is_reported_with_its_place_and_skipped() {
    let long = vec![b'x'; 3 * LONGEST_LINE];
    let cases: [(&[u8], &str); 13] = [
        (b"$4;0;\xff", "not UTF-8"),
        (&long, "longer than 65536 bytes"),
        (b"$0;0\r$0;0", "holds the control character '\\r'"),
        (b"$4;0;f();s;1;0;0;h;0", "too few fields: no ess"),
        (b"$4;0;f();s;1e3;0;0;h;0;0", "traceId `1e3` is not a 64-bit integer"),
        (b"$9;0", "`$9` is not in kieker.map"),
        (b"$4;0;f();s;1;0;0;h;4000000000;1", "eoi 4000000000 is out of range"),
        (b"$4;0;f();s;1;0;0;h;1;2", "eoi 1 cannot have ess 2"),
        (b"$4;0;f();s;1;0;0;h;1;0", "eoi 1 cannot have ess 0"),
        (b"$2;0;0;1;-1;f();C", "orderIndex -1 is out of range"),
        (b"$4;0;f();s;9100000000000000001;0;0;h;0;0", "duplicate eoi 0 in trace"),
        (b"$2;0;0;9100000000000000003;1;f();C", "duplicate orderIndex 1 in trace"),
        (b"$1;0;9100000000000000003;1;s;h;0;0", "duplicate metadata in trace"),
    ];
    for (line, problem) in cases {
        let folder = edited_sample(|text| text);
        let file = folder.path().join(FILES[2]);
        fs::write(&file, [b"\n", line, b"\n", sample(FILES[2]).as_bytes()].concat()).unwrap();
        let (out, err) = outputs(&folder).await;
        assert_eq!((out.as_str(), err.lines().count()), (EXPECTED, 1), "{problem}");
        assert!(err.starts_with(&format!("{}:2: skipped: {problem}", file.display())), "{err}");
    }
}

#[tokio::test]
async fn a_damaged_line_of_the_map_is_reported_and_skipped() {
    let folder = edited_sample(|text| text);
    fs::write(folder.path().join(FILES[0]), sample(FILES[0]) + "oops\n$4=Other\n").unwrap();
    let (out, err) = outputs(folder).await;
    assert_eq!(out, EXPECTED);
    assert!(err.contains("kieker.map:6: skipped: expected `$N="), "{err}");
    assert!(err.contains("kieker.map:7: skipped: duplicate $4"), "{err}");
}

#[tokio::test]
async fn gaps_and_impossible_nesting_make_a_trace_incomplete() {
    let logs = [
        vec![execution(1, 1, 1)],
        vec![execution(1, 0, 0), execution(1, 2, 1)],
        vec![execution(1, 0, 0), execution(1, 1, 1), execution(1, 2, 1), execution(1, 3, 3)],
        vec!["$2;0;0;1;0;f();C".into(), "$3;0;0;1;3;f();C".into()],
        vec!["$2;0;0;1;0;f();C".into(), "$3;0;0;1;1;g();C".into()],
        vec!["$3;0;0;1;0;f();C".into(), "$2;0;0;1;1;f();C".into()],
    ];
    for lines in logs {
        let (out, _) = outputs(log_of(lines)).await;
        assert!(out.ends_with("traces=1 incomplete=1 classes=1"), "{out}");
    }
}

#[tokio::test]
async fn a_very_deep_trace_needs_neither_a_deep_stack_nor_wide_lines() {
    let (out, _) = outputs(log_of((0..50_000).map(|n| execution(1, n, n)))).await;
    assert!(out.ends_with("records=50000 traces=1 incomplete=0 classes=1"));
    assert!(out.lines().all(|line| line.len() < 100));
}

#[tokio::test]
async fn a_whole_trace_is_let_go_after_lingering_but_one_with_a_gap_is_kept() {
    for (newer, first, last, totals) in [
        (LINGERING - 1, 0, 1, "incomplete=0 classes=2"),
        (LINGERING, 0, 1, "incomplete=1 classes=2"),
        (LINGERING + 1, 1, 0, "incomplete=0 classes=2"),
    ] {
        let between = (1..=newer).map(|trace| execution(trace, 0, 0));
        let lines = [execution(0, first, first)].into_iter().chain(between);
        let (out, _) = outputs(log_of(lines.chain([execution(0, last, last)]))).await;
        assert!(out.ends_with(totals), "{out}");
    }
}

#[tokio::test]
async fn a_missing_folder_or_map_is_named() {
    let folder = TempDir::new().unwrap();
    let [absent, map] = ["absent", "kieker.map"].map(|name| folder.path().join(name));
    assert!(failure(&absent).await.contains(absent.to_str().unwrap()));
    assert!(failure(folder.path()).await.contains(map.to_str().unwrap()));
}

#[tokio::test]
async fn a_reader_that_has_left_is_told_from_a_failure() {
    let (_, writer) = io::pipe().unwrap();
    assert!(is_broken_pipe(&analyse(SAMPLE.as_ref(), writer, io::sink()).await.unwrap_err()));
}

/// The number of traces and of calls in each class of a real log, and the last line.
async fn real_log(name: &str) -> (Vec<(u64, usize)>, String) {
    let data = std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA must name the data folder");
    let (out, err) = outputs(Path::new(&data).join("kieker").join(name)).await;
    assert_eq!(err, "");
    let (classes, totals) = out.rsplit_once("\n\n").unwrap();
    let count = |class: &str| class.split(' ').nth(2).unwrap().parse().unwrap();
    let sizes = classes.split("\n\n").map(|class| (count(class), class.lines().count() - 1));
    (sizes.collect(), totals.to_owned())
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_the_bookstore_has_the_four_classes_that_kieker_finds() {
    let (classes, totals) = real_log("bookstore").await;
    assert_eq!(classes, [(706, 4), (386, 4), (356, 4), (187, 4)]);
    assert_eq!(totals, "records=6541 traces=1635 incomplete=0 classes=4");
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_events_give_two_traces_which_are_incomplete_if_the_log_is_cut() {
    for (name, expected) in [
        ("events-small", "records=13 traces=2 incomplete=0 classes=2"),
        ("events-damaged", "records=10 traces=2 incomplete=2 classes=2"),
    ] {
        assert_eq!(real_log(name).await, (vec![(1, 3), (1, 2)], expected.to_owned()));
    }
}
