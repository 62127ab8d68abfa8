//! One item at a time through 8 stages that have gone idle, sent and received by one task.

use std::time::{Duration, Instant};

use teejoin::prelude::*;
use tokio::runtime::Runtime;

use crate::chain::{ASYNC, AddStage, SYNC, eight};
use crate::peers::{self, STAGES};
use crate::support::{Target, percentile, row, step};

const SAMPLES: u64 = 3000;

/// The time of one round trip in microseconds, after a pause in which the stages go idle. Unless
/// `warm`, the workers park too, and the core's caches go cold.
async fn sample(x: u64, warm: bool, round_trip: impl Future<Output = Option<u64>>) -> f64 {
    if warm {
        tokio::task::yield_now().await;
        let paused = Instant::now();
        while paused.elapsed() < Duration::from_micros(200) {}
    } else {
        tokio::time::sleep(Duration::from_micros(1)).await;
    }
    let started = Instant::now();
    let result = round_trip.await;
    let elapsed = started.elapsed();
    assert_eq!(result, Some((0..STAGES).fold(x, |x, _| step(x))));
    elapsed.as_secs_f64() * 1e6
}

async fn compare(add: AddStage, warm: bool) -> [Vec<f64>; 2] {
    let p = Pipeline::new();
    let (sender, items) = p.sender();
    let mut receiver = eight(items, add).receiver();
    let _running = p.start().await.unwrap();
    let (first, mut last) = peers::mpsc_chain(STAGES, step);
    let (mut ours, mut mpsc) = (Vec::new(), Vec::new());
    for x in 0..SAMPLES {
        let round_trip = async {
            sender.send(x).await.unwrap();
            receiver.recv().await
        };
        ours.push(sample(x, warm, round_trip).await);
        let round_trip = async {
            first.send(x).await.unwrap();
            last.recv().await
        };
        mpsc.push(sample(x, warm, round_trip).await);
    }
    [ours, mpsc]
}

pub fn bench(runtime: &Runtime) {
    for (kind, add, warm, targets) in [
        ("sync", SYNC, false, [Target::AtMost(1.0), Target::AtMost(1.5)]),
        ("sync, warm", SYNC, true, [Target::None; 2]),
        ("async", ASYNC, false, [Target::AtMost(1.0), Target::None]),
    ] {
        let [mut ours, mut mpsc] = runtime.block_on(runtime.spawn(compare(add, warm))).unwrap();
        for (percent, target) in [50, 99].into_iter().zip(targets) {
            let case = format!("1 item, 8 idle {kind}, p{percent} / mpsc tasks");
            row(
                &case,
                "us",
                percentile(&mut ours, percent),
                percentile(&mut mpsc, percent),
                target,
            );
        }
    }
}
