//! Replicas, automatic splitting and overlapping calls, beside their peers.

#[path = "support/mod.rs"]
mod support;

use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use rayon::prelude::*;
use support::{Target, Work, best, row, step, timed};
use teejoin::prelude::*;
use teejoin::stages::Replicas;
use tokio::runtime::Runtime;

/// Depends on the order of the items.
fn digest(sum: u64, x: u64) -> u64 {
    sum.wrapping_mul(31).wrapping_add(x)
}

async fn run(items: u64, stages: impl FnOnce(Flow<u64>) -> Flow<u64>) -> u64 {
    let p = Pipeline::new();
    let sum = stages(p.iter(0..items)).fold(0, digest);
    p.run().await.unwrap();
    sum.get().unwrap()
}

fn replicas(runtime: &Runtime) {
    const ITEMS: u64 = 10_000;
    let work = Work::lasting(Duration::from_micros(50));
    let stage = move |x| work.on(x);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let serial = || (0..ITEMS).map(stage).fold(0, digest);
    let rayon = || {
        let all: Vec<_> = pool.install(|| (0..ITEMS).into_par_iter().map(stage).collect());
        all.into_iter().fold(0, digest)
    };
    let copies = |f: Flow<_>| f.replicate("work", Replicas::ordered(2), move |f| f.map(stage));
    let expected = serial();
    let [ours, serial, rayon] = best([
        &mut || timed(ITEMS, &expected, || runtime.block_on(run(ITEMS, copies))) / 1e3,
        &mut || timed(ITEMS, &expected, serial) / 1e3,
        &mut || timed(ITEMS, &expected, rayon) / 1e3,
    ]);
    row("50 us, 2 ordered replicas / serial loop", "us", ours, serial, Target::TimesAsFast(1.8));
    row("50 us, 2 ordered replicas / rayon", "us", ours, rayon, Target::AtMost(1.1));
}

fn auto(runtime: &Runtime) {
    const ITEMS: u64 = 500;
    let work = Work::lasting(Duration::from_micros(280));
    let stage = move |x| work.on(x);
    let serial = || (0..ITEMS).map(stage).map(stage).fold(0, digest);
    let expected = serial();
    let ours = || runtime.block_on(run(ITEMS, |f| f.map(stage).map(stage)));
    let [ours, serial] = best([&mut || timed(ITEMS, &expected, ours) / 1e3, &mut || {
        timed(ITEMS, &expected, serial) / 1e3
    }]);
    row("2 heavy, Fusion::Auto / serial loop", "us", ours, serial, Target::TimesAsFast(1.7));
}

async fn yielding(x: u64) -> u64 {
    let mut yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(step(x));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

fn calls(runtime: &Runtime) {
    const ITEMS: u64 = 200_000;
    const LIMIT: usize = 64;
    let expected = (0..ITEMS).map(step).fold(0, digest);
    let pumps = || async {
        let calls = pumps::Concurrency::concurrent_ordered(LIMIT);
        let (mut results, _task) =
            pumps::Pipeline::from_iter(0..ITEMS).map(yielding, calls).build();
        let mut sum = 0;
        while let Some(x) = results.recv().await {
            sum = digest(sum, x);
        }
        sum
    };
    let buffered = || {
        let results = futures::stream::iter(0..ITEMS).map(yielding).buffered(LIMIT);
        results.fold(0, async |sum, x| digest(sum, x))
    };
    let ours = || run(ITEMS, |f| f.map_async(LIMIT, yielding));
    let [ours, pumps, buffered] = best([
        &mut || timed(ITEMS, &expected, || runtime.block_on(ours())),
        &mut || timed(ITEMS, &expected, || runtime.block_on(runtime.spawn(pumps())).unwrap()),
        &mut || timed(ITEMS, &expected, || runtime.block_on(buffered())),
    ]);
    row("map_async(64) / pumps", "ns", ours, pumps, Target::TimesAsFast(1.0));
    row("map_async(64) / StreamExt::buffered", "ns", ours, buffered, Target::None);
}

fn main() {
    let runtime = support::two_workers();
    support::header();
    for (name, group) in [("replicas", replicas as fn(&Runtime)), ("auto", auto), ("calls", calls)]
    {
        if support::wanted(name) {
            group(&runtime);
        }
    }
}
