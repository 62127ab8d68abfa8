//! Random graphs under random trouble, and a long run.
//! docs/contributing/model-checking.md says how to run them.

mod case;
mod director;
mod ledger;
mod shapes;
mod soak;
mod stages;

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const QUICK_CASES: u64 = 200;
/// On the system's clock, and in a thread of its own, so it also catches a runtime that spins.
const WATCHDOG: Duration = Duration::from_secs(90);

fn setting(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

#[test]
fn every_random_run_ends_leaves_no_task_and_accounts_for_its_items() {
    let seed = setting("TEEJOIN_SEED");
    let cases = setting("TEEJOIN_CASES").unwrap_or(if seed.is_some() { 1 } else { QUICK_CASES });
    let (mut endings, mut failed) = (std::collections::BTreeMap::new(), Vec::new());
    for seed in (seed.unwrap_or(0)..).take(cases as usize) {
        let (report, outcome) = channel();
        let thread = std::thread::Builder::new().name(format!("TEEJOIN_SEED={seed}"));
        thread.spawn(move || report.send(case::run(seed))).unwrap();
        match outcome.recv_timeout(WATCHDOG) {
            Ok(ending) => *endings.entry(ending).or_insert(0) += 1,
            Err(RecvTimeoutError::Disconnected) => failed.push(seed),
            Err(RecvTimeoutError::Timeout) => panic!("TEEJOIN_SEED={seed} spins or blocks"),
        }
    }
    println!("how the runs ended: {endings:?}");
    assert!(failed.is_empty(), "these fail, each as TEEJOIN_SEED: {failed:?}");
}
