//! Finds the bottleneck of a running pipeline, and removes it without a stop.
//!
//! ```text
//! cargo run --release --example live_edit
//! ```
//!
//! Readings are scored and stored. The store is slow, so the edit puts a filter in front of the
//! scorer and swaps the store for a fast one. Then the scorer sets the pace.

use std::time::Duration;

use teejoin::prelude::*;
use teejoin::{Error, RunHandle, Summary};

/// A sink that takes `delay` for each score, as a remote database would.
#[derive(Stage)]
struct Store {
    #[input(on_score)]
    input: Input<u64>,
    delay: Duration,
}

impl Store {
    fn new(delay: Duration) -> Self {
        Self { input: Input::default(), delay }
    }

    async fn on_score(&mut self, _score: u64) -> StageResult {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        Ok(())
    }
}

fn score(reading: u64) -> u64 {
    (0..20_000).fold(reading, |x, _| std::hint::black_box(x ^ (x >> 7)).wrapping_mul(31))
}

/// The figures of the next half second.
async fn watch(run: &RunHandle) -> Summary {
    let before = run.summary();
    tokio::time::sleep(Duration::from_millis(500)).await;
    run.summary().since(&before)
}

/// Returns the figures before and after the edit.
async fn demonstrate() -> Result<[Summary; 2], Error> {
    let p = Pipeline::new().capacity(16);
    let scores = p.iter(0_u64..).named("readings").map(score).named("score");
    scores.to(p.add("store", Store::new(Duration::from_millis(5))).input);
    let running = p.start().await?;
    let before = watch(&running).await;

    let edit = running.edit().await;
    edit.insert("readings", |all: Flow<u64>| all.filter(|reading| reading % 4 == 0).named("keep"));
    edit.replace("store", Store::new(Duration::ZERO));
    edit.apply(Duration::from_secs(5)).await?;

    let after = watch(&running).await;
    running.shutdown(Duration::from_secs(5)).await?;
    Ok([before, after])
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let [before, after] = demonstrate().await?;
    println!("Before the edit\n{before}\n\nAfter it\n{after}\n\n{}", after.to_mermaid());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_edit_moves_the_bottleneck_from_the_store_to_the_scorer() {
    let summaries = demonstrate().await.unwrap();
    let verdicts = summaries.each_ref().map(|summary| summary.bottleneck().unwrap().name());
    assert_eq!(verdicts, ["store", "score"]);
}
