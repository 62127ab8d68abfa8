//! Random graphs under random trouble, and a long run.
//! docs/contributing/model-checking.md says how to run them.

mod case;
mod director;
mod joins;
mod ledger;
mod model;
mod shapes;
mod signals;
mod soak;
mod stages;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use case::Outcome;
use model::Order;
use teejoin::testing::simulation::chosen_seed;

const QUICK_CASES: u64 = 2000;
const THREADED_CASES: u64 = 25;
const REPEATED_CASES: u64 = 40;
/// On the system's clock, and in a thread of its own, so it also catches a runtime that spins.
const WATCHDOG: Duration = Duration::from_secs(90);

fn setting(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// Runs a test of this file in a process of its own, where `TEEJOIN_ALONE` is set. Returns what it
/// has printed, or `None` in that process.
fn in_another_process(test: &str) -> Option<String> {
    const IS_ALONE: &str = "TEEJOIN_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return None;
    }
    let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
    let output = alone.args(["--exact", test, "--nocapture"]).env(IS_ALONE, "1").output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(report.contains("ok. 1 passed"), "{report}{errors}");
    Some(report.into_owned())
}

/// How many cases got each strength of check: whether the items were exact, and which order was.
type Strengths = BTreeMap<(bool, Order), u64>;

/// Runs all the `seeds`, or the chosen one, and fails with a list of those that do.
fn run_all(seeds: Range<u64>, case: fn(u64) -> Outcome) -> Strengths {
    let seeds = chosen_seed().map_or(seeds.start..=seeds.end - 1, |seed| seed..=seed);
    let ((report, outcomes), mut to_run) = (sync_channel(64), seeds.clone());
    let run = move |seed| {
        std::panic::catch_unwind(|| case(seed)).inspect_err(|_| eprintln!("that was seed {seed}"))
    };
    std::thread::spawn(move || to_run.try_for_each(|seed| report.send(run(seed)).ok()));
    let (mut endings, mut strengths) = (BTreeMap::<_, u64>::new(), Strengths::new());
    let mut failed = Vec::new();
    for seed in seeds {
        match outcomes.recv_timeout(WATCHDOG) {
            Ok(Ok(outcome)) => {
                *endings.entry(outcome.ending).or_default() += 1;
                *strengths.entry((outcome.is_exact, outcome.order)).or_default() += 1;
            }
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                failed.push(format!(
                    "TEEJOIN_SEED={seed} {:.150}",
                    text.lines().next().unwrap_or("")
                ));
            }
            Err(_) => {
                failed
                    .push(format!("TEEJOIN_SEED={seed} spins or blocks, so no later one has run"));
                break;
            }
        }
    }
    println!("how the runs ended: {endings:?}");
    for ((is_exact, order), cases) in &strengths {
        let items =
            if *is_exact { "exactly the model's items" } else { "none but the model's items" };
        println!("{cases:>8} cases: {items}, order {order:?}");
    }
    assert!(failed.is_empty(), "{} cases fail:\n{}", failed.len(), failed.join("\n"));
    strengths
}

#[test]
fn every_simulated_run_ends_leaves_no_task_and_agrees_with_the_model() {
    let first = setting("TEEJOIN_FIRST_SEED").unwrap_or(0);
    let cases = setting("TEEJOIN_CASES").unwrap_or(QUICK_CASES).max(1);
    let strengths = run_all(first..first + cases, case::simulated);
    if chosen_seed().is_none() && cases >= QUICK_CASES {
        for (order, percent) in [(Order::Lost, 10), (Order::WithinKey, 2), (Order::Kept, 10)] {
            let exact = strengths.get(&(true, order)).copied().unwrap_or(0);
            assert!(exact * 100 >= cases * percent, "only {exact} are exact with order {order:?}");
        }
    }
}

#[test]
fn so_does_every_run_on_real_threads() {
    run_all(0..THREADED_CASES, case::on_threads);
}

#[test]
fn a_seed_gives_the_same_story_and_results_again_and_in_another_process() {
    let elsewhere =
        in_another_process("a_seed_gives_the_same_story_and_results_again_and_in_another_process");
    for seed in 0..REPEATED_CASES {
        let outcome = case::simulated(seed);
        let line = format!("seed {seed}: {outcome:?}\n");
        let Some(elsewhere) = &elsewhere else {
            print!("{line}");
            continue;
        };
        assert_eq!(outcome, case::simulated(seed), "seed {seed}");
        assert!(elsewhere.contains(&line), "another process does not get {line}");
    }
}
