//! Killing the command, and looking at what it has saved.

use std::time::Duration;

use crate::kit::{Place, Signal, row};

const RUNNING_SUMS: &str = "version: 1
settings: { checkpoint_interval: 10ms }
checkpoints: { name: sums }
stages:
  read: { type: read_csv, path: in.csv, types: { k: int, n: int } }
  sums: { type: scan, inputs: [read], by: [k], state: { sum: 0 }, script: 'state.sum += r.n; r.n = state.sum;' }
  appended: { type: write_csv, inputs: [sums], path: appended.csv, append: true }
  zipped: { type: write_jsonl, inputs: [sums], path: appended.jsonl.gz, append: true }
  replaced: { type: write_csv, inputs: [sums], path: replaced.csv }
  totals: { type: aggregate, inputs: [sums], fields: { rows: count() } }
  total: { type: write_jsonl, inputs: [totals], path: total.jsonl }
";

/// `TEEJOIN_KILLS` asks for more.
#[test]
fn a_job_that_is_killed_again_and_again_gives_what_an_undisturbed_one_does() {
    let kills = std::env::var("TEEJOIN_KILLS").map_or(5, |it| it.parse().unwrap());
    let (rows, mut random) = (kills * 8_000, fastrand::Rng::with_seed(1));
    let place = Place::with(RUNNING_SUMS);
    let table =
        |row: &dyn Fn(u64) -> String| format!("k,n\n{}", String::from_iter((0..rows).map(row)));
    place.write("in.csv", &table(&|at| format!("{},1\n", at % 7)));
    let read = |name| std::fs::read_to_string(place.path(name)).unwrap_or_default();
    let size = || place.path("appended.csv").metadata().map_or(0, |found| found.len());
    let expected = table(&|at| format!("{},{}\n", at % 7, at / 7 + 1));
    for kill in 1..=kills {
        let process = place.start(&["run", "p.yaml"]);
        // A checkpoint is far behind the bytes, so this is reached again after the file is cut.
        let wanted = expected.len() as u64 * kill / (4 * kills);
        let (before, began) = (size(), std::time::Instant::now());
        while (size() < wanted || size() == before) && began.elapsed().as_secs() < 60 {
            std::thread::sleep(Duration::from_micros(random.u64(100..3000)));
        }
        process.signal(Signal::KILL);
        process.wait();
        assert_eq!(read("replaced.csv"), "");
    }
    place.call(&["run", "p.yaml"]).exits(0);
    assert!(read("appended.csv") == expected && read("replaced.csv") == expected);
    assert_eq!(read("total.jsonl"), format!("{{\"rows\":{rows}}}\n"));
    place.call(&["state", "list", "p.yaml"]).exits(0).says("no state is saved");
    let names = std::fs::read_dir(place.path("")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b".")).count(), 0);

    let unzip = "version: 1
stages:
  read: { type: read_jsonl, path: appended.jsonl.gz }
  write: { type: write_csv, inputs: [read], path: unzipped.csv }";
    place.write("p.yaml", unzip);
    place.call(&["run", "p.yaml"]).exits(0);
    assert!(read("unzipped.csv") == expected);
}

#[test]
fn state_is_listed_shown_compared_and_reset_by_stage() {
    let file = "version: 1
checkpoints: { name: counts }
stages:
  read: { type: values, records: [{ k: a }, { k: b }] }
  count:
    { type: scan, inputs: [read], by: [k], state: { n: 0 }, script: 'state.n += 1; r.n = state.n;',
      saved: true, replicas: { count: 2, by: [k] } }
  write: { type: write_jsonl, inputs: [count], path: '-' }";
    let place = Place::with(file);
    place.call(&["check", "p.yaml"]).exits(0).says("`write`: at least once: it cannot take back");
    place.call(&["state", "list", "p.yaml"]).exits(0).says("no state is saved");
    assert!(!place.path("teejoin.sqlite").exists());
    place.call(&["run", "p.yaml"]).exits(0);
    place.write("p.yaml", &file.replace("count: 2", "count: 3"));
    place.call(&["run", "p.yaml"]).exits(0).prints(r#"{"k":"b","n":2}"#);
    let listed = place.call(&["state", "list", "p.yaml"]).exits(0);
    assert_eq!(row(&listed.out, "count").iter().rev().nth(1), Some(&"2"), "{}", listed.out);
    place.call(&["state", "show", "p.yaml", "count"]).exits(0).prints(r#"[["a"],{"n":2}]"#);
    place.call(&["state", "reset", "p.yaml", "cuont"]).exits(2).says("`count`");

    place.write(
        "p.yaml",
        &file.replace(" by: [k],", "").replace(", replicas: { count: 2, by: [k] }", ""),
    );
    place.call(&["check", "p.yaml"]).exits(2).says("no longer fits");
    place.call(&["state", "reset", "p.yaml", "count"]).exits(0);
    place.call(&["check", "p.yaml"]).exits(0);
    place.call(&["run", "p.yaml"]).exits(0).prints(r#"{"k":"a","n":1}"#);
}

const SLOW_COPY: &str = "version: 1
settings: { checkpoint_interval: 10ms, capacity: 8 }
stores: { disk: { sqlite: store.sqlite } }
checkpoints: { name: load, store: disk }
stages:
  read: { type: read_csv, path: in.csv }
  slow: { type: throttle, inputs: [read], rate: 1000 }
  copy: { type: write_csv, inputs: [slow], path: copy.csv, append: true }
";

/// Stops the job long before its end, once it has written something.
fn cut_short(file: &str) -> Place {
    let place = Place::with(file);
    place.write("in.csv", &format!("pad\n{}", format!("{}\n", "x".repeat(1000)).repeat(9000)));
    let process = place.start(&["run", "p.yaml"]);
    let began = std::time::Instant::now();
    while place.path("copy.csv").metadata().map_or(0, |found| found.len()) == 0 {
        assert!(began.elapsed().as_secs() < 60, "nothing is written");
        std::thread::sleep(Duration::from_millis(1));
    }
    process.signal(Signal::TERM);
    process.wait();
    place
}

fn assert_starts_over_after_a_reset(place: &Place) {
    place.write("in.csv", "pad\nx\n");
    place.call(&["state", "reset", "p.yaml", "--all"]).exits(0);
    place.call(&["run", "p.yaml"]).exits(0);
    assert_eq!(std::fs::read_to_string(place.path("copy.csv")).unwrap(), "pad\nx\n");
}

#[test]
fn a_changed_job_that_has_filled_a_queue_is_refused_until_it_is_reset() {
    let queue = "  queue: { type: write_queue, inputs: [slow], store: disk, queue: rows }";
    let place = cut_short(&format!("{SLOW_COPY}{queue}"));
    place.call(&["check", "p.yaml"]).exits(0);
    place.write("in.csv", "pad\nx\n");
    for command in ["check", "run"] {
        place.call(&[command, "p.yaml"]).exits(2).says("have committed a part");
    }
    assert_starts_over_after_a_reset(&place);
}

#[test]
fn a_job_whose_appended_file_is_gone_is_not_resumed() {
    let place = cut_short(SLOW_COPY);
    std::fs::remove_file(place.path("copy.csv")).unwrap();
    place.call(&["run", "p.yaml"]).exits(1).says("is gone");
    assert_starts_over_after_a_reset(&place);
}
