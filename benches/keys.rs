//! What a key's stage costs, with an address and an idle timer, beside the limits that it must keep.

mod support;

use std::time::{Duration, Instant};

use peak_alloc::PeakAlloc;
use teejoin::PerKey;
use teejoin::prelude::*;

use support::{Target, row};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

struct Count;

#[derive(Stage, Default)]
#[message(Count -> u64, on_count)]
struct Counter {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    count: u64,
}

impl Counter {
    fn on_item(&mut self, _: u64) -> StageResult {
        self.count += 1;
        self.out.emit(self.count);
        Ok(())
    }

    fn on_count(&mut self, _: Count) -> StageResult<u64> {
        Ok(self.count)
    }
}

/// For each key: microseconds and bytes to start it, and nanoseconds for a later item.
async fn measure(keys: u64) -> [f64; 3] {
    let p = Pipeline::new();
    let (sender, items) = p.sender();
    let options = PerKey::new(|key| *key, Duration::from_secs(600), |_| Counter::default());
    let mut counts = items.per_key("count", options).receiver();
    let running = p.start().await.unwrap();
    let (before, mut seconds) = (HEAP.current_usage(), [0.0; 2]);
    for (round, seconds) in (1..).zip(&mut seconds) {
        let started = Instant::now();
        let sending = async {
            for key in 0..keys {
                sender.send(key).await.unwrap();
            }
        };
        tokio::join!(sending, async {
            for _ in 0..keys {
                assert_eq!(counts.recv().await, Some(round));
            }
        });
        *seconds = started.elapsed().as_secs_f64();
    }
    let bytes = HEAP.current_usage() - before;
    running.shutdown(Duration::from_secs(60)).await.unwrap();
    [seconds[0] * 1e6, bytes as f64, seconds[1] * 1e9].map(|total| total / keys as f64)
}

fn main() {
    let runtime = support::two_workers();
    support::header();
    for keys in [10_000, 100_000] {
        let rounds = (0..3).map(|_| runtime.block_on(runtime.spawn(measure(keys))).unwrap());
        let [start, bytes, item] =
            rounds.reduce(|a, b| std::array::from_fn(|at| a[at].min(b[at]))).unwrap();
        row(
            &format!("starting one of {keys} keys / limit"),
            "us",
            start,
            10.0,
            Target::AtMost(1.0),
        );
        row(
            &format!("heap for one of {keys} keys / limit"),
            "B",
            bytes,
            2000.0,
            Target::AtMost(1.0),
        );
        row(
            &format!("an item for one of {keys} keys / its start"),
            "ns",
            item,
            start * 1e3,
            Target::None,
        );
    }
}
