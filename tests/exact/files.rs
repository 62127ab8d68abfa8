//! What a pipeline file saves, what it refuses, and what it tells its sinks.

use std::io::Write;
use std::time::Duration;

use teejoin::config::PipelineFile;
use teejoin::messaging::Store;
use teejoin::record::Record;
use teejoin::testing::simulation::{disk_path, random, simulate};
use tokio::time::sleep;

use super::{GRACE, file, lines, registry, seeds, start};

const FOLLOW: &str = "  log: { type: read_lines, path: \"@/in\", follow: true }
  read: { type: parse_json, inputs: [log], merge: true }\n";
const JOB: &str = "  file: { type: read_jsonl, path: \"@/in\" }
  read: { type: throttle, inputs: [file], rate: 1000 }\n";

fn with(source: &str, stage: &str) -> PipelineFile {
    let sink =
        "  out: { type: write_lines, inputs: [it], field: n, path: \"@/out\", append: true }";
    file("p", &format!("{source}  it: {{ inputs: [read], {stage} }}\n{sink}"))
}

fn append(name: &str, text: &str) {
    let mut options = std::fs::File::options();
    let mut file = options.append(true).create(true).open(disk_path().join(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn log(numbers: impl IntoIterator<Item = u32>) {
    append("in", &String::from_iter(numbers.into_iter().map(|n| format!("{{\"n\":{n}}}\n"))));
}

async fn run_for(millis: u64, file: &PipelineFile) -> Result<(), String> {
    let live = start(file).await?;
    sleep(Duration::from_millis(millis)).await;
    live.shutdown(GRACE).await.map(drop).map_err(|error| error.to_string())
}

async fn saved() -> Vec<String> {
    Store::sqlite("store").await.unwrap().states("p").await.unwrap().into_keys().collect()
}

const SUM: &str = "type: scan, state: { n: 0 }, script: 'state.n += r.n; r.n = state.n;'";

#[test]
fn state_is_saved_unless_that_is_declined_or_reset() {
    for (second, expected) in [("", "3"), (", reset: again", "2"), (", saved: true", "3")] {
        simulate(seeds(3), async || {
            log([1]);
            run_for(900, &with(FOLLOW, SUM)).await.unwrap();
            log([2]);
            run_for(900, &with(FOLLOW, &format!("{SUM}{second}"))).await.unwrap();
            assert_eq!(lines("out"), ["1", expected]);
        });
    }
    simulate(seeds(3), async || {
        for n in [1, 2] {
            log([n]);
            run_for(900, &with(FOLLOW, &format!("{SUM}, saved: false"))).await.unwrap();
        }
        assert_eq!(
            (lines("out"), saved().await),
            (vec!["1".into(), "2".into()], vec!["log/follow_lines#1".into()])
        );
    });
}

#[test]
fn a_change_that_the_state_cannot_follow_is_refused_live_and_between_runs() {
    simulate(seeds(10), async || {
        let window = |more| with(FOLLOW, &format!("type: window, size: 3, fields: {{ n: {more}"));
        log([1, 2]);
        let live = start(&window("sum(n) }")).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let error = live.apply(&window("max(n) }"), GRACE).await.unwrap_err().to_string();
        assert!(
            error.contains("cannot follow: it was saved for sum(n)") && error.contains("`reset`"),
            "{error}"
        );
        live.apply(&window("sum(n) }, on_error: skip"), GRACE).await.unwrap();
        log([3, 4]);
        sleep(Duration::from_secs(1)).await;
        live.shutdown(GRACE).await.unwrap();
        let error = run_for(0, &window("max(n) }")).await.unwrap_err();
        assert!(error.contains("no longer fits: it was saved for sum(n)"), "{error}");
        let live = start(&window("sum(n) }")).await.unwrap();
        // The open window leaves early.
        live.apply(&window("max(n) }, reset: 2"), GRACE).await.unwrap();
        log([5, 7, 6]);
        sleep(Duration::from_secs(1)).await;
        live.shutdown(GRACE).await.unwrap();
        assert_eq!(lines("out"), ["6", "4", "7"]);
    });
}

#[test]
fn a_job_is_resumed_unless_its_input_has_changed_and_starts_afresh_once_it_has_finished() {
    simulate(seeds(10), async || {
        let job = with(JOB, "type: enumerate, into: n");
        let numbers = |count| Vec::from_iter((0..count).map(|n: u32| n.to_string()));
        long_rows(100);
        run_for(20, &job).await.unwrap();
        let part = lines("out");
        assert!(
            part.len() < 100 && part == numbers(part.len() as u32) && !saved().await.is_empty()
        );
        let live = start(&job).await.unwrap();
        live.wait().await.unwrap();
        assert_eq!(live.stage_metrics(&live.summary())[0].sent() as usize, 100 - part.len());
        assert_eq!((lines("out"), saved().await), (numbers(100), vec![]));

        run_for(20, &job).await.unwrap();
        long_rows(1);
        start(&job).await.unwrap().wait().await.unwrap();
        assert_eq!(lines("out"), [numbers(100), numbers(101)].concat());
    });
}

#[test]
fn a_job_that_fails_leaves_no_trace_in_what_outlasts_it() {
    simulate(seeds(10), async || {
        let job = with(JOB, &format!("{SUM}, saved: true"));
        let run = async || start(&job).await.unwrap().wait().await.is_ok();
        log([1; 30]);
        append("in", "{\"n\":[]}\n");
        assert!(!run().await);
        std::fs::remove_file(disk_path().join("in")).unwrap();
        log([1, 2]);
        assert!(run().await && run().await);
        assert_eq!(lines("out"), ["1", "3", "4", "6"]);
    });
}

#[test]
fn only_bytes_that_a_run_has_noted_are_cut_off() {
    simulate(seeds(10), async || {
        let text = with(FOLLOW, SUM).to_string().replace("7ms", "1h");
        let copy = PipelineFile::parse("p.yaml", &text).unwrap();
        let abort_after = async |n| {
            let live = start(&copy).await.unwrap();
            sleep(Duration::from_secs(1)).await;
            log([n]);
            sleep(Duration::from_secs(1)).await;
            live.abort();
            live.wait().await.unwrap_err();
        };
        log([]);
        append("out", "theirs\n");
        abort_after(1).await;
        assert_eq!(lines("out"), ["theirs", "1"]);
        append("out", "more of theirs\n");
        let error = run_for(900, &copy).await.unwrap_err();
        assert!(error.contains("another program has added 15 behind them"), "{error}");
        assert_eq!(lines("out"), ["theirs", "1", "more of theirs"]);

        std::fs::write(disk_path().join("out"), "theirs\n1\n").unwrap();
        std::fs::rename(disk_path().join("out"), disk_path().join("out.1")).unwrap();
        run_for(900, &copy).await.unwrap();
        append("out", "theirs\n");
        log([2]);
        run_for(900, &copy).await.unwrap();
        assert_eq!(
            (lines("out.1"), lines("out").join(" ")),
            (vec!["theirs".into()], "1 theirs 3".into())
        );
    });
}

#[test]
fn a_respelled_path_keeps_its_position() {
    simulate(seeds(3), async || {
        log([1]);
        run_for(900, &with(FOLLOW, SUM)).await.unwrap();
        log([2]);
        run_for(900, &with(&FOLLOW.replace("@/in", "@/./in"), SUM)).await.unwrap();
        assert_eq!(lines("out"), ["1", "3"]);
    });
}

#[test]
fn a_check_gives_each_sink_its_guarantee_and_refuses_what_a_run_would() {
    const QUEUE: &str = "  read: { type: read_queue, store: disk, queue: q }\n";
    let unsaved = FOLLOW.replace("true", "true, saved: false").replacen(
        "merge: true, saved: false",
        "merge: true",
        1,
    );
    let cases = [
        (FOLLOW, SUM, true, "exactly once"),
        (JOB, "type: batch, size: 2", true, "exactly once"),
        (FOLLOW, SUM, false, "at least once: the file has no `checkpoints`"),
        (FOLLOW, "type: unique, saved: false", true, "at least once: `it` starts afresh"),
        (&unsaved, SUM, true, "at least once: `log` is read from the start"),
        (&unsaved, "type: unique, saved: true", true, "would count the records of `log` twice"),
        ("  read: { type: clock, period: 1s }\n", SUM, true, "a crash loses the records under way"),
        (QUEUE, SUM, false, "each run would begin its `state` again"),
        (QUEUE, "type: sort, by: [n], saved: false", true, "a crash would lose the records"),
        (FOLLOW, "type: relay, saved: true", true, "has no state to save"),
    ];
    simulate(0..1, async || {
        log([]);
        for (source, stage, has_checkpoints, expected) in cases {
            let text = with(source, stage).to_string();
            let text = text
                .replace("\ncheckpoints:", if has_checkpoints { "\ncheckpoints:" } else { "\n#" });
            let file = PipelineFile::parse("p.yaml", &text).unwrap();
            let said = match registry().check(&file).await {
                Ok(outline) => outline.stages().last().unwrap().guarantee().unwrap().to_string(),
                Err(error) => {
                    assert_eq!(start(&file).await.unwrap_err(), error.to_string());
                    error.to_string()
                }
            };
            assert!(said.contains(expected), "{stage}: {said}");
        }
    });
}

#[test]
fn a_finished_take_passes_nothing_more_in_a_later_run() {
    for branch in ["", "  rest: { type: discard, inputs: [read] }\n"] {
        simulate(seeds(10), async || {
            let text = with(&format!("{FOLLOW}{branch}"), "type: take, count: 3");
            for numbers in [1..3, 3..6, 6..9] {
                log(numbers);
                run_for(900, &text).await.unwrap();
            }
            assert_eq!(lines("out"), ["1", "2", "3"]);
        });
    }
}

fn with_output(stages: &PipelineFile, path_and_more: &str) -> PipelineFile {
    PipelineFile::parse("p.yaml", &stages.to_string().replace("/out\"", path_and_more)).unwrap()
}

#[test]
fn an_edit_of_an_appending_writer_loses_no_committed_row() {
    simulate(seeds(10), async || {
        let (first, second) = (with(FOLLOW, SUM), with_output(&with(FOLLOW, SUM), "/other\""));
        log([1]);
        let live = start(&first).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let reset = with_output(&first, "/out\", reset: 2");
        let error = live.apply(&reset, GRACE).await.unwrap_err().to_string();
        assert!(error.contains("give it another name"), "{error}");
        live.apply(&second, GRACE).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        live.abort();
        live.wait().await.unwrap_err();
        log([2]);
        let live = start(&second).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        live.abort();
        live.wait().await.unwrap_err();
        log([3]);
        run_for(900, &with_output(&first, "/other\", reset: 2")).await.unwrap();
        assert_eq!([lines("out").join(" "), lines("other").join(" ")], ["1", "3 6"]);
    });
}

#[test]
fn a_job_whose_output_is_in_another_folder_starts_over() {
    simulate(seeds(3), async || {
        let job = with(JOB, "type: enumerate, into: n");
        long_rows(100);
        run_for(20, &job).await.unwrap();
        assert!((1..100).contains(&lines("out").len()));
        std::fs::create_dir(disk_path().join("new")).unwrap();
        start(&with_output(&job, "/new/out\"")).await.unwrap().wait().await.unwrap();
        assert_eq!(lines("new/out"), Vec::from_iter((0..100).map(|n: u32| n.to_string())));
    });
}

/// Short rows come in one block, so its pipe would hold them all.
fn long_rows(count: usize) {
    append("in", &format!("{{\"pad\":\"{}\"}}\n", "x".repeat(30_000)).repeat(count));
}

#[test]
fn the_replaced_files_of_one_folder_are_resumed_side_by_side() {
    simulate(seeds(30), async || {
        let sink =
            |it| format!("  {it}: {{ type: write_jsonl, inputs: [read], path: \"@/{it}\" }}\n");
        log([1]);
        let job = file("p", &format!("{JOB}{}", ["a", "b", "c"].map(sink).concat()));
        start(&job).await.unwrap().wait().await.unwrap();
        assert_eq!(["a", "b", "c"].map(lines).concat(), [r#"{"n":1}"#; 3]);
    });
}

#[test]
fn a_reader_whose_options_change_goes_on_from_its_position() {
    for has_checkpoints in [true, false] {
        simulate(seeds(10), async || {
            let job = |options: &str| {
                let text = with(
                    &JOB.replace("in\" }", &format!("in\"{options} }}")),
                    "type: enumerate, into: n",
                );
                let key = if has_checkpoints { "\ncheckpoints:" } else { "\n#" };
                PipelineFile::parse("p.yaml", &text.to_string().replace("\ncheckpoints:", key))
                    .unwrap()
            };
            long_rows(100);
            let live = start(&job("")).await.unwrap();
            sleep(Duration::from_millis(20)).await;
            let error = live.apply(&job(", keep: [n]"), GRACE).await.unwrap_err().to_string();
            assert!(error.contains("would read its file again"), "{error}");
            live.apply(&job(", on_error: skip"), GRACE).await.unwrap();
            live.wait().await.unwrap();
            assert_eq!(lines("out"), Vec::from_iter((0..100).map(|n: u32| n.to_string())));
        });
    }
}

#[test]
fn a_source_that_has_ended_is_not_sent_again_by_an_edit() {
    simulate(seeds(10), async || {
        let both = |options: &str| {
            let stages = format!(
                "  few: {{ type: values, records: [{{ n: 1 }}, {{ n: 2 }}]{options} }}
  slow: {{ type: throttle, inputs: [few], rate: 1 }}
  out: {{ type: write_lines, inputs: [slow], field: n, path: \"@/out\", append: true }}"
            );
            let text = file("p", &stages).to_string().replace("\ncheckpoints:", "\n#");
            PipelineFile::parse("p.yaml", &text).unwrap()
        };
        let live = start(&both("")).await.unwrap();
        sleep(Duration::from_millis(random(0..3))).await;
        if let Err(error) = live.apply(&both(", on_error: skip"), GRACE).await {
            assert!(error.to_string().contains("has ended"), "{error}");
        }
        live.wait().await.unwrap();
        assert_eq!(lines("out"), ["1", "2"]);
    });
}

#[test]
fn a_job_that_was_edited_is_resumed_by_the_edited_file() {
    simulate(seeds(10), async || {
        let job = |n| with(JOB, &format!("type: map, script: 'r.n = {n};'"));
        long_rows(200);
        let live = start(&job(1)).await.unwrap();
        sleep(Duration::from_millis(30)).await;
        live.apply(&job(2), GRACE).await.unwrap();
        sleep(Duration::from_millis(60)).await;
        live.abort();
        live.wait().await.unwrap_err();
        start(&job(2)).await.unwrap().wait().await.unwrap();
        let rows = lines("out");
        assert!(rows.len() == 200 && rows.is_sorted() && rows[0] == "1", "{rows:?}");
    });
}

#[test]
fn a_check_refuses_a_follower_of_another_file() {
    simulate(seeds(1), async || {
        log([1]);
        // A check looks for the store's file, which a simulation does not make.
        append("store", "");
        let following = |name: &str| {
            let text = with(&FOLLOW.replace("@/in", name), SUM).to_string();
            let store = format!("sqlite: {:?}", disk_path().join("store"));
            PipelineFile::parse("p.yaml", &text.replace("sqlite: store", &store)).unwrap()
        };
        run_for(900, &following("@/in")).await.unwrap();
        let moved = following("@/other");
        let checked = registry().prepare(&moved).await.unwrap();
        let error = checked.check_state().await.unwrap_err().to_string();
        assert!(error.contains("no longer fits") && error.contains("/other"), "{error}");
    });
}

#[test]
fn a_saved_unique_keeps_its_committed_keys_when_an_edit_aborts_a_stage_below() {
    simulate(seeds(10), async || {
        let stages = |rate| {
            let stages = format!(
                "  in: {{ type: input }}
  it: {{ type: unique, inputs: [in], saved: true }}
  slow: {{ type: delay, inputs: [it], duration: {rate} }}
  out: {{ type: write_lines, inputs: [slow], field: n, path: \"@/out\", append: true }}"
            );
            file("p", &stages)
        };
        let mut loaded = registry().load(&stages("10s")).await.unwrap();
        let sender = loaded.sender("in").unwrap();
        let live = loaded.start().await.unwrap();
        let send = async |n: u32| sender.send(Record::from_iter([("n", n)])).await.unwrap();
        send(1).await;
        sleep(Duration::from_secs(11)).await;
        send(2).await;
        sleep(Duration::from_secs(1)).await;
        assert!(!live.apply(&stages("1ms"), Duration::ZERO).await.unwrap().is_clean());
        sleep(Duration::from_secs(1)).await;
        send(1).await;
        send(2).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(lines("out"), ["1", "2"]);
    });
}

#[test]
fn a_lookup_keeps_its_whole_table_over_each_edit() {
    simulate(0..4, async || {
        let version = |unmatched: &str| {
            let stages = format!(
                "{FOLLOW}  rows: {{ type: values, records: [{{ n: 1, m: 10 }}, {{ n: 2, m: 20 }}] }}
  it: {{ type: lookup_join, inputs: {{ in: [read], table: [rows] }}, by: [n], unmatched: {unmatched} }}
  out: {{ type: write_lines, inputs: [it], field: m, path: '@/out', append: true }}"
            );
            file("p", &stages)
        };
        log([1]);
        let live = start(&version("error")).await.unwrap();
        for unmatched in ["drop", "keep"] {
            sleep(Duration::from_secs(1)).await;
            live.apply(&version(unmatched), GRACE).await.unwrap();
            log([2]);
        }
        sleep(Duration::from_secs(1)).await;
        live.shutdown(GRACE).await.unwrap();
        assert_eq!(lines("out"), ["10", "20", "20"]);
    });
}

#[test]
fn a_lookup_that_is_replaced_while_its_table_comes_looks_nothing_up_in_a_part() {
    simulate(0..4, async || {
        let job = |options: &str| {
            let stages = format!(
                "
  in: {{ type: values, records: [{{ k: 1 }}, {{ k: 2 }}] }}
  before: {{ type: select, inputs: [in], fields: [k]{options} }}
  rows: {{ type: values, records: [{{ k: 1, n: 10 }}, {{ k: 2, n: 20 }}] }}
  slow: {{ type: delay, inputs: [rows], duration: 5s }}
  it: {{ type: lookup_join, inputs: {{ in: [before], table: [slow] }}, by: [k], unmatched: keep{options} }}
  out: {{ type: write_jsonl, inputs: [it], path: '@/out', append: true }}"
            );
            file("job", &stages)
        };
        let live = start(&job("")).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let edited = live.apply(&job(", on_error: fail"), GRACE).await;
        if let Err(error) = live.wait().await {
            assert!(error.to_string().contains("before the whole table"), "{error} {edited:?}");
            start(&job("")).await.unwrap().wait().await.unwrap();
        }
        assert_eq!(lines("out"), [r#"{"k":1,"n":10}"#, r#"{"k":2,"n":20}"#]);
    });
}
