//! Running a test under loom, with each of the engine's tasks as a loom thread.

mod failure;
mod threads;

use std::panic::resume_unwind;
use std::sync::Arc;

use crate::sync::{AtomicUsize, Ordering};
use threads::{Pass, execute};

/// Nearly every race shows with two, and each more takes about ten times as long.
const PREEMPTIONS: usize = 2;
/// loom's own 1,000 are too few for a whole run.
const MOST_BRANCHES: usize = 5_000;

/// Runs `test` under every schedule that loom finds, up to two preemptions. Needs the feature `loom`.
///
/// Stages race with each other and with threads of `loom::thread`, on loom's atomics, locks and cells.
/// loom sees nothing of std's. Under [`Fusion::Auto`](crate::Fusion::Auto), each place where a fused
/// run can split is tried in turn. `LOOM_MAX_PREEMPTIONS` sets another bound.
///
/// ```
/// use std::sync::Arc;
/// use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use teejoin::prelude::*;
///
/// teejoin::testing::model(async || {
///     let total = Arc::new(AtomicU32::new(0));
///     let (p, sum) = (Pipeline::new(), total.clone());
///     p.iter([2]).for_each(move |n| _ = sum.fetch_add(n, Relaxed));
///     let running = p.start().await.unwrap();
///     total.fetch_add(1, Relaxed);
///     running.wait().await.unwrap();
///     assert_eq!(total.load(Relaxed), 3);
/// });
/// ```
///
/// # Panics
///
/// If `test`, a stage or a task panics or hangs under any schedule. Also if the test needs what a model
/// lacks: more than four tasks and threads beside its own, timers, or I/O.
#[track_caller]
pub fn model(test: impl AsyncFn() + Send + Sync + 'static) {
    let test = Arc::new(test);
    let check = move || {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(PREEMPTIONS);
        if std::env::var_os("LOOM_MAX_BRANCHES").is_none() {
            builder.max_branches = MOST_BRANCHES;
        }
        let places = Arc::new(AtomicUsize::new(0));
        for split in (0..).take_while(|&split| split <= places.load(Ordering::Relaxed)) {
            let (test, pass) = (Arc::clone(&test), Pass { split, places: Arc::clone(&places) });
            builder.check(move || execute(pass.clone(), &*test));
        }
    };
    // A new thread is in no tokio runtime, and takes with it all that a failure leaves in disorder.
    #[allow(clippy::disallowed_methods, reason = "it is the thread of an executor")]
    let checked = std::thread::Builder::new().name("model".into()).spawn(check);
    if let Err(panic) = checked.expect("a model needs a thread").join() {
        match panic.downcast::<failure::Failure>() {
            Ok(failure) => panic!("{}", failure.0),
            Err(panic) => resume_unwind(panic),
        }
    }
}
