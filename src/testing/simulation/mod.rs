//! Running a test under many schedules, each of which a seed repeats. Needs the feature `simulation`.
//!
//! `docs/verifying.md` says what a simulation varies, and what it cannot find.

#[cfg(unix)]
mod disk;
mod process;
mod scheduler;
mod stores;
mod temperament;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::engine::seam::panic_text;
#[cfg(unix)]
pub use disk::{cut_power, disk_path, fail_disk, limit_disk};
pub use process::{crash_during, crash_within, steps_taken};
pub use scheduler::Hang;
use scheduler::{Scheduler, number_in};
pub use stores::{fail_stores, limit_stores};

const SEED_VARIABLE: &str = "TEEJOIN_SEED";

/// Runs `test` once for each seed, on one thread and a virtual clock. Needs the feature `simulation`.
///
/// The seed decides the order of tasks, the size of slices, where fused runs split, jitter, and how
/// far a run has got when a send, a signal, an edit or a shutdown reaches it. With `TEEJOIN_SEED` set,
/// only that seed runs, and prints a trace.
///
/// ```
/// use teejoin::prelude::*;
///
/// teejoin::testing::simulate(0..100, async || {
///     let p = Pipeline::new();
///     let sum = p.iter(1..=3).merge(p.iter(4..=6)).fold(0, |sum, n| sum + n);
///     p.run().await.unwrap();
///     assert_eq!(sum.get().unwrap(), 21);
/// });
/// ```
///
/// # Panics
///
/// At the first seed under which `test` panics or [hangs](Hang), with that seed. Also if there is no
/// seed, or it is called within a tokio runtime.
#[track_caller]
pub fn simulate(seeds: impl IntoIterator<Item = u64>, test: impl AsyncFn()) {
    let chosen = chosen_seed();
    let others = seeds.into_iter().take_while(|_| chosen.is_none());
    let mut seeds = chosen.into_iter().chain(others).peekable();
    assert!(seeds.peek().is_some(), "a simulation needs at least one seed");
    assert_outside_a_runtime();
    for seed in seeds {
        let why = match catch_unwind(AssertUnwindSafe(|| run_seed(seed, async { test().await }))) {
            Ok(Ok(())) => continue,
            Ok(Err(hang)) => hang.to_string(),
            Err(panic) => panic_text(&*panic).to_owned(),
        };
        panic!("{why}\n{SEED_VARIABLE}={seed} repeats this run, and traces it");
    }
}

/// One run of [`simulate`], for a test runner of your own. It is traced if it has the [`chosen_seed`].
///
/// # Panics
///
/// If `test` does, or within a tokio runtime.
#[track_caller]
pub fn run_seed<T>(seed: u64, test: impl Future<Output = T>) -> Result<T, Hang> {
    assert_outside_a_runtime();
    Scheduler::run(seed, chosen_seed() == Some(seed), test)
}

#[track_caller]
fn assert_outside_a_runtime() {
    let why = "a simulation makes its own runtime, so it needs `#[test]`, not `#[tokio::test]`";
    assert!(tokio::runtime::Handle::try_current().is_err(), "{why}");
}

/// The value of `TEEJOIN_SEED`.
///
/// # Panics
///
/// If that is set to anything but a number.
pub fn chosen_seed() -> Option<u64> {
    number_in(SEED_VARIABLE)
}

/// A number that the seed decides, for a test's own inputs and pauses.
///
/// # Panics
///
/// If the range is empty, or outside a simulation.
#[track_caller]
pub fn random(range: Range<u64>) -> u64 {
    Scheduler::current().rng().u64(range)
}

/// How many tasks of teejoin's have not ended. `tokio::spawn` makes none of them.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn live_tasks() -> usize {
    Scheduler::current().live_tasks()
}
