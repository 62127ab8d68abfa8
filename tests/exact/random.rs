//! Random files are crashed, stopped, edited and resized, and must give what an undisturbed run does.

use std::cell::Cell;
use std::time::Duration;

use teejoin::messaging::Store;
use teejoin::record::Value;
use teejoin::testing::simulation::{
    crash_within, cut_power, disk_path, fail_disk, fail_stores, random, simulate, steps_taken,
};
use tokio::time::sleep;

use super::{GRACE, file, lines, seeds, start};

/// Each takes and gives records with `k`, `n` and `t`, and needs only each key's in order.
const BY_KEY: &[&str] = &[
    "type: scan, by: [k], state: { sum: 0 }, script: 'state.sum += r.n; r.n = state.sum % 97;'",
    "type: unique, by: [k, n]",
    "type: window, size: 2, by: [k], fields: { n: sum(n), t: last(t) }",
    "type: window, size: 3, step: 1, by: [k], fields: { n: max(n), t: last(t) }",
    "type: low_pass, field: n, cutoff: 0.1, into: smooth, by: [k]",
    "type: anomaly_score, field: n, window: 10, by: [k]",
];
/// These need all in order.
const IN_ORDER: &[&str] = &[
    "type: enumerate, into: n",
    "type: skip, count: 7",
    "type: step_by, step: 2",
    "type: sample, probability: 0.7",
    "type: dedup, by: [k]",
    "type: unique, by: [n], max_keys: 5",
];
const AT_THE_END: &[&str] =
    &["type: aggregate, by: [k], fields: { n: sum(n), t: count() }", "type: sort, by: [n, t, k]"];

fn one_of<T: Copy>(all: &[T]) -> T {
    all[random(0..all.len() as u64) as usize]
}

/// Whether the follower's committed position is behind the last line.
async fn has_read_all(name: &str) -> bool {
    let states = async { Store::sqlite("store").await?.states(name).await }.await;
    let position = states.unwrap_or_default().remove("s0/follow_lines#1").unwrap_or_default();
    position.read::<Value>().is_ok_and(|it| it.to_string().contains(r#""lines":60"#))
}

struct Case {
    is_a_job: bool,
    is_ordered: bool,
    /// With `PREVIOUS` for the last one's name, and `OPTIONS` where they may be added.
    stages: Vec<String>,
    output: &'static str,
    appends: bool,
}

impl Case {
    fn draw() -> Self {
        let is_a_job = random(0..2) == 0;
        let (output, appends) =
            (one_of(&["jsonl", "csv", "jsonl.gz"]), !is_a_job || random(0..2) == 0);
        let mut case = Self { is_a_job, is_ordered: true, stages: Vec::new(), output, appends };
        if is_a_job {
            case.add("type: read_jsonl, path: '@/in.jsonl' OPTIONS");
        } else {
            case.add("type: read_lines, path: '@/in.jsonl', follow: true OPTIONS");
            case.then("type: parse_json, merge: true");
        }
        case.then("type: select, fields: [k, n, t]");
        case.then("type: throttle, rate: 1000");
        for _ in 0..random(1..5) {
            case.grow();
        }
        if is_a_job && random(0..3) == 0 {
            case.then(&format!("{} OPTIONS", one_of(AT_THE_END)));
        }
        case
    }

    fn add(&mut self, stage: &str) -> usize {
        self.stages.push(stage.to_owned());
        self.stages.len() - 1
    }

    fn then(&mut self, stage: &str) -> usize {
        self.add(&format!("inputs: [s{}], {stage}", self.stages.len() - 1))
    }

    fn grow(&mut self) {
        let last = self.stages.len() - 1;
        match random(0..9) {
            0 | 1 => {
                let even = self.then("type: filter, when: r.k % 2 == 0");
                self.add(&format!("inputs: [s{last}], type: filter, when: r.k % 2 == 1"));
                let odd = self.then(&format!("type: delay, duration: {}ms OPTIONS", random(1..20)));
                self.add(&format!("inputs: [s{even}, s{odd}], type: relay"));
                self.is_ordered = false;
            }
            2 if self.is_ordered => _ = self.then(&format!("{} OPTIONS", one_of(IN_ORDER))),
            3 if self.is_ordered => {
                self.then("type: map, script: 'r.n += 1;', replicas: { count: 2 }");
            }
            4 => {
                let table = self.add("type: values, records: [{ k: 1, one: 1 }, { k: 2, one: 2 }]");
                let inputs = format!("inputs: {{ in: [s{last}], table: [s{table}] }}");
                self.add(&format!("{inputs}, type: lookup_join, by: [k], unmatched: keep OPTIONS"));
                self.then("type: map, script: 'r.n += r.one ?? 0;'");
                self.then("type: select, fields: [k, n, t]");
            }
            5 if self.is_ordered && last == usize::from(!self.is_a_job) + 2 => {
                let time = "time: { field: t, format: epoch_seconds }, within: 4s";
                let inputs = format!("inputs: {{ left: [s{last}], right: [s{last}] }}");
                self.add(&format!(
                    "{inputs}, type: join_within, by: [k], {time}, prefix: r_ OPTIONS"
                ));
                // The order of the pairs depends on the race between the sides.
                self.then("type: map, script: 'r.t = r.t * 1000 + r.r_t; r.k = r.t;'");
                self.then("type: select, fields: [k, n, t]");
                self.is_ordered = false;
            }
            6 => {
                self.then(&format!("{} REPLICAS", one_of(BY_KEY)));
                self.is_ordered = false;
            }
            _ => _ = self.then(&format!("{} OPTIONS", one_of(BY_KEY))),
        }
    }

    /// Each call may differ in what must not matter.
    fn text(&self, name: &str, varies_options: bool) -> String {
        let kind = if self.output == "csv" { "write_csv" } else { "write_jsonl" };
        let (last, Self { output, appends, .. }) = (self.stages.len() - 1, self);
        let options = if *appends { " OPTIONS" } else { "" };
        let sink = format!(
            "inputs: [s{last}], type: {kind}, path: '@/{name}.{output}', append: {appends}{options}"
        );
        let line = |(at, stage): (usize, &String)| {
            let options = if varies_options && random(0..3) == 0 { ", on_error: fail" } else { "" };
            let replicas = match random(0..4) {
                0 => String::new(),
                count => format!(", replicas: {{ count: {count}, by: [k] }}"),
            };
            let stage = stage.replace(" OPTIONS", options).replace(" REPLICAS", &replicas);
            format!("  s{at}: {{ {stage} }}\n")
        };
        self.stages.iter().chain([&sink]).enumerate().map(line).collect()
    }

    async fn run(&self, name: &str, is_disturbed: bool) -> Result<(), String> {
        let live = start(&file(name, &self.text(name, is_disturbed))).await?;
        for _ in 0..if is_disturbed { random(0..3) } else { 0 } {
            sleep(Duration::from_millis(random(0..30))).await;
            if let Err(error) = live.apply(&file(name, &self.text(name, is_disturbed)), GRACE).await
            {
                let error = error.to_string();
                let is_expected =
                    ["ended", "stage `", "store", "cannot"].iter().any(|it| error.contains(it));
                assert!(is_expected && !error.contains("state cannot follow"), "{error}");
            }
        }
        let stops = is_disturbed && random(0..3) == 0;
        if stops || !self.is_a_job {
            sleep(Duration::from_millis(if stops { random(0..60) } else { 100 })).await;
            while !(stops || live.has_ended() || has_read_all(name).await) {
                sleep(Duration::from_millis(50)).await;
            }
            let is_abrupt = stops && random(0..3) == 0;
            let grace = if is_abrupt { Duration::from_millis(random(0..4)) } else { GRACE };
            let stopped = |error| format!("{}{error}", if is_abrupt { "stopped: " } else { "" });
            let summary = live.shutdown(grace).await.map_err(stopped)?;
            return if summary.cut_short().is_empty() { Ok(()) } else { Err("stopped".into()) };
        }
        live.wait().await.map(drop).map_err(|error| error.to_string())
    }

    fn result(&self, name: &str) -> Vec<String> {
        let mut lines = lines(&format!("{name}.{}", self.output));
        if !self.is_ordered {
            lines.sort();
        }
        lines
    }
}

#[test]
fn a_random_file_gives_what_an_undisturbed_run_does() {
    let (resumed, rows) = (Cell::new(0), Cell::new(0));
    simulate(seeds(24), async || {
        let record = |t| format!("{{\"k\":{},\"n\":{},\"t\":{t}}}\n", random(0..4), random(0..12));
        std::fs::write(disk_path().join("in.jsonl"), String::from_iter((0..60).map(record)))
            .unwrap();
        let case = Case::draw();
        let described = case.text("out", false);
        case.run("plain", false).await.unwrap_or_else(|error| panic!("{error}\n{described}"));
        let (expected, steps) = (case.result("plain"), steps_taken().min(3000));
        let mut is_done = false;
        for _ in 0..random(1..6) {
            let chance = one_of(&[0.0, 0.0, 0.0, 0.01]);
            fail_disk(chance);
            fail_stores(chance);
            let ended = crash_within(steps, case.run("out", true)).await;
            fail_disk(0.0);
            fail_stores(0.0);
            if let (Some(Err(error)), 0.0) = (&ended, chance) {
                assert!(error.contains("stopped"), "{error}\n{described}");
            }
            if random(0..2) == 0 {
                cut_power();
            }
            let states = Store::sqlite("store").await.unwrap().states("out").await.unwrap();
            resumed
                .set(resumed.get() + u32::from(states.values().any(|it| it.entries().count() > 0)));
            // A job that was killed after its last commit has finished.
            is_done = case.is_a_job && states.is_empty() && case.result("out") == expected;
            if is_done {
                break;
            }
            assert!(
                !(case.is_a_job && ended == Some(Ok(()))),
                "{:?}\n{expected:?}\n{described}",
                case.result("out")
            );
        }
        if !is_done {
            case.run("out", false).await.unwrap_or_else(|error| panic!("{error}\n{described}"));
        }
        assert_eq!(case.result("out"), expected, "\n{described}");
        rows.set(rows.get() + expected.len());
    });
    let is_alone = teejoin::testing::simulation::chosen_seed().is_some();
    assert!(is_alone || (resumed.get() > 5 && rows.get() > 300), "{resumed:?} {rows:?}");
}
