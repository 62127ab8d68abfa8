//! The work that a reader's threads do ahead for the stages below it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use teejoin::config::{Build, Effects, Problem, StageType};

use crate::kit::*;

const ROWS: i64 = 20_000;

fn numbers() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let rows = (0..ROWS).map(|n| format!("{n},{},unread\n", n % 7));
    std::fs::write(dir.path().join("in.csv"), format!("n,key,other\n{}", String::from_iter(rows)))
        .unwrap();
    dir
}

fn below_a_reader(dir: &tempfile::TempDir, stages: &str) -> PipelineFile {
    let read = "read: { type: read_csv, path: '${DIR}/in.csv', types: { n: int } }";
    file(&format!("\n        {read}{stages}")).with_var("DIR", dir.path().to_str().unwrap())
}

/// How many records it has seen with every field, and with fewer.
static SEEN: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Keeps the even numbers.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Even {}

impl StageType for Even {
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        cx.step(Effects::reading(["n"]).replicable(true), |record: &mut Record| {
            SEEN[usize::from(record.get("other").is_none())].fetch_add(1, Relaxed);
            Ok(record.get("n").and_then(Value::as_int).is_some_and(|n| n % 2 == 0))
        });
        Ok(())
    }
}

#[tokio::test]
async fn a_step_of_a_users_type_runs_ahead_on_the_fields_that_are_read() {
    let (dir, mut registry) = (numbers(), Registry::new());
    registry.register::<Even>("Mine", "even");
    let stages = "
        even: { type: even, inputs: [read] }
        sum: { type: aggregate, inputs: [even], fields: { sum: sum(n) } }
        out: { type: output, inputs: [sum] }";
    let (out, _) = run_with(&registry, &below_a_reader(&dir, stages)).await.unwrap();
    assert_eq!(out, [r#"{"sum":99990000}"#]);
    let [whole, narrow] = SEEN.each_ref().map(|count| count.load(Relaxed));
    assert!(whole < 100 && whole + narrow == ROWS as usize, "{whole} and {narrow}");
}

#[tokio::test]
async fn a_failure_shows_the_whole_record_though_only_some_fields_were_read() {
    let (dir, stages) = (
        numbers(),
        "
        spoil: { type: map, inputs: [read], script: 'if r.n == 12345 { r.n = \"x\" }' }
        sum: { type: aggregate, inputs: [spoil], fields: { sum: sum(n) } }
        out: { type: output, inputs: [sum] }",
    );
    let error = run(&below_a_reader(&dir, stages)).await.unwrap_err();
    assert!(error.contains(r#"in {"n":"x","key":"4","other":"unread"}"#), "{error}");
}

#[tokio::test]
async fn a_tap_sees_whole_records_as_they_are_at_its_place() {
    let (dir, stages) = (
        numbers(),
        "
        late: { type: filter, inputs: [read], when: r.n >= 10000 }
        doubled: { type: map, inputs: [late], script: r.n *= 2 }
        sum: { type: aggregate, inputs: [doubled], fields: { sum: sum(n) } }
        out: { type: output, inputs: [sum] }",
    );
    let mut loaded = Registry::new().load(&below_a_reader(&dir, stages)).await.unwrap();
    let mut out = loaded.receiver("out").unwrap();
    let live = loaded.start().await.unwrap();
    let mut tap = live.tap("late.out", SECOND, Record::to_string).unwrap();
    assert_eq!(tap.recv().await.unwrap(), r#"{"n":10000,"key":"4","other":"unread"}"#);
    assert_eq!(out.recv().await.unwrap().to_string(), r#"{"sum":299990000}"#);
}

#[tokio::test]
async fn work_that_was_done_ahead_for_a_replaced_stage_is_not_used() {
    let dir = numbers();
    let version = |script: &str| {
        let stages = format!(
            "
        odd: {{ type: filter, inputs: [read], when: r.n % 2 == 1 }}
        mark: {{ type: map, inputs: [odd], script: '{script}' }}
        few: {{ type: select, inputs: [mark], fields: [n, by] }}
        out: {{ type: output, inputs: [few] }}"
        );
        below_a_reader(&dir, &stages)
    };
    let mut loaded = Registry::new().load(&version("r.by = \"old\"")).await.unwrap();
    let mut out = loaded.receiver("out").unwrap();
    let live = loaded.start().await.unwrap();
    let mut records = vec![out.recv().await.unwrap()];
    // Its second record comes of a block.
    records.extend((&mut out).take(100).collect::<Vec<_>>().await);
    // The new script reads a field that was left out.
    live.apply(&version("r.by = r.other"), Duration::from_secs(60)).await.unwrap();
    records.extend(out.collect::<Vec<_>>().await);
    let numbers = records.iter().map(|record| record.get("n").and_then(Value::as_int).unwrap());
    assert!(numbers.eq((1..ROWS).step_by(2)));
    let by: Vec<_> =
        records.iter().map(|record| record.get("by").unwrap().as_text().unwrap()).collect();
    let old = by.iter().take_while(|by| **by == "old").count();
    assert!(old < 101 + 4 * 1024, "{old} are more than the pipes below the old script hold");
    assert!(by[old..].iter().all(|by| *by == "unread"));
}

#[tokio::test]
async fn a_ledger_that_nets_to_zero_loses_its_totals_wherever_its_blocks_end() {
    let dir = tempfile::tempdir().unwrap();
    let amounts =
        ["19.99", "0.1", "1234.56", "-0.1", "-19.99", "-1234.56"].iter().cycle().take(6000);
    let rows = String::from_iter(amounts.map(|amount| format!("cash,1,{amount}\n")));
    std::fs::write(dir.path().join("in.csv"), format!("account,n,amount\n{rows}Total,6000,0.00\n"))
        .unwrap();
    let stages = "
        sum: { type: aggregate, inputs: [read], fields: { n: sum(n) } }
        out: { type: output, inputs: [sum] }";
    assert_eq!(run(&below_a_reader(&dir, stages)).await.unwrap().0, [r#"{"n":6000}"#]);
}
