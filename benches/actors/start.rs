//! Building, running and ending a pipeline of three stages, for one item.

use teejoin::prelude::*;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::in_a_task;
use crate::support::{Target, best, row};

const RUNS: u64 = 3000;

async fn ours() -> u64 {
    let p = Pipeline::new();
    let sum = p.iter([0]).map(|number| number + 1).fold(0, u64::wrapping_add);
    p.run().await.and(sum.get()).unwrap()
}

async fn by_hand() -> u64 {
    let ((first, mut numbers), (second, mut results)) = (mpsc::channel(1024), mpsc::channel(1024));
    let source = tokio::spawn(async move { first.send(0_u64).await.unwrap() });
    let map = tokio::spawn(async move {
        while let Some(number) = numbers.recv().await {
            second.send(number + 1).await.unwrap();
        }
    });
    let sum = tokio::spawn(async move {
        let mut sum = 0;
        while let Some(number) = results.recv().await {
            sum += number;
        }
        sum
    });
    source.await.and(map.await).and(sum.await).unwrap()
}

async fn repeat<F: Future<Output = u64>>(run: fn() -> F) -> u64 {
    let mut sum = 0;
    for _ in 0..RUNS {
        sum += run().await;
    }
    sum
}

pub fn bench(runtime: &Runtime) {
    let [ours, peer] =
        best([&mut || in_a_task(runtime, RUNS, RUNS, repeat(ours)) / 1e3, &mut || {
            in_a_task(runtime, RUNS, RUNS, repeat(by_hand)) / 1e3
        }]);
    row("build, run and end 3 stages / 3 tasks", "us", ours, peer, Target::AtMost(3.0));
}
