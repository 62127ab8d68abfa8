//! How long an edit takes under load, and what watching costs.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use support::{Target, best, percentile, row, step, timed};
use teejoin::prelude::*;
use tokio::runtime::Runtime;

const STAGES: usize = 8;

fn chain(source: Flow<u64>) -> Flow<u64> {
    (0..STAGES).fold(source, |flow, index| flow.map(step).named(format!("s{index}")))
}

fn through_chain(x: u64) -> u64 {
    (0..STAGES).fold(x, |x, _| step(x))
}

fn digest(sum: u64, x: u64) -> u64 {
    sum.rotate_left(1) ^ x
}

/// Microseconds from asking for an edit until the new stage has started, under an endless source.
async fn replacements(fusion: Fusion) -> Vec<f64> {
    let p = Pipeline::new().fusion(fusion);
    let sent = Arc::new(AtomicU64::new(0));
    let noted = Arc::clone(&sent);
    let numbers = (0..).inspect(move |n| noted.store(n + 1, Ordering::Relaxed));
    let sum = chain(p.iter(numbers)).fold(0, digest);
    let running = p.start().await.unwrap();
    let mut times = Vec::new();
    for round in 0..2000 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let began = Instant::now();
        let edit = running.edit().await;
        edit.replace_with(&format!("s{}", round % STAGES), |flow| flow.map(step));
        assert!(edit.apply(Duration::from_secs(10)).await.unwrap().is_clean());
        times.push(began.elapsed().as_secs_f64() * 1e6);
    }
    running.shutdown(Duration::from_secs(10)).await.unwrap();
    let expected = (0..sent.load(Ordering::Relaxed)).map(through_chain).fold(0, digest);
    assert_eq!(sum.get().unwrap(), expected, "an item was lost, repeated or reordered");
    times
}

fn editing(runtime: &Runtime) {
    for fusion in [Fusion::Auto, Fusion::Off] {
        let mut times = runtime.block_on(runtime.spawn(replacements(fusion))).unwrap();
        for (percent, limit) in [(50, 1000.0), (99, 10_000.0)] {
            let case = format!("replace 1 of 8, {fusion:?}, p{percent} / limit");
            row(&case, "us", percentile(&mut times, percent), limit, Target::AtMost(1.0));
        }
    }
}

/// With `watched`, a snapshot and a sample are taken every millisecond.
async fn run_chain(items: u64, watched: bool) -> u64 {
    let p = Pipeline::new();
    let sum = chain(p.iter(0..items)).fold(0, digest);
    let running = p.start().await.unwrap();
    if watched {
        let mut tap = running.tap("s3", Duration::from_millis(1), u64::clone).unwrap();
        while tap.recv().await.is_some() {
            std::hint::black_box(running.summary());
        }
    }
    running.wait().await.unwrap();
    sum.get().unwrap()
}

fn watching(runtime: &Runtime) {
    const ITEMS: u64 = 20_000_000;
    let expected = (0..ITEMS).map(through_chain).fold(0, digest);
    let time = |watched| timed(ITEMS, &expected, || runtime.block_on(run_chain(ITEMS, watched)));
    let [watched, alone] = best([&mut || time(true), &mut || time(false)]);
    row("8 maps, tapped and read each ms / alone", "ns", watched, alone, Target::AtMost(1.1));
}

fn main() {
    let runtime = support::two_workers();
    support::header();
    for (name, group) in [("editing", editing as fn(&Runtime)), ("watching", watching)] {
        if support::wanted(name) {
            group(&runtime);
        }
    }
}
