//! Watching and editing running pipelines, through the public API.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod deadlines;
mod ends;
mod figures;
mod growth;
mod opening;
mod overlaps;
mod ports;
mod random;
mod refusals;
mod replicas;
mod signals;
mod stages;
mod succession;
mod taps;
mod watermarks;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use support::*;
use teejoin::{Edit, EditReport, RunHandle};

/// Applies an edit that must go through cleanly.
async fn edit<R>(run: &RunHandle, describe: impl FnOnce(&Edit) -> R) -> R {
    let edit = run.edit().await;
    let made = describe(&edit);
    let report = edit.apply(HOUR).await.unwrap();
    assert!(report.is_clean(), "{report:?}");
    made
}

async fn edit_by(run: &RunHandle, deadline: Duration, describe: impl FnOnce(&Edit)) -> EditReport {
    let edit = run.edit().await;
    describe(&edit);
    edit.apply(deadline).await.unwrap()
}

/// A count that several sources or sinks take turns at.
#[derive(Clone, Default)]
struct Numbers(Arc<AtomicU64>);

impl Numbers {
    fn count(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    fn next(&self) -> u64 {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    fn source(&self, p: &Pipeline, name: &str) -> Flow<u64> {
        let numbers = self.clone();
        p.iter(std::iter::repeat_with(move || numbers.next())).named(name)
    }

    /// Fails the run at a gap, a duplicate or a number out of order.
    fn sink(&self, flow: Flow<u64>, name: &str) {
        let numbers = self.clone();
        flow.for_each(move |n| assert_eq!(n, numbers.next())).named(name);
    }
}

/// Lets every stage run until it waits. For a paused clock.
async fn settle() {
    tokio::time::sleep(MILLI).await;
}
