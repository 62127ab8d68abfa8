//! How long an edit takes under load and in a larger graph, and what watching costs.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use support::{Target, best, percentile, row, step, timed};
use teejoin::prelude::*;
use teejoin::stages::{Distribute, Merge};
use teejoin::{Edit, Sender};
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

#[derive(Clone, Copy)]
enum Shape {
    ChainsApart,
    OneChain,
    Merge,
    RouterAndMerge,
}

impl Shape {
    /// Adds about so many stages, which run as long as the senders are kept.
    fn build(self, p: &Pipeline, stages: usize) -> Vec<Sender<u64>> {
        let mut senders = Vec::new();
        let mut source = || {
            let (sender, numbers) = p.sender();
            senders.push(sender);
            numbers
        };
        let merge =
            |lanes: Vec<Flow<u64>>| drop(p.merge(lanes, Merge::fair()).named("merge").count());
        match self {
            Self::ChainsApart => (0..stages / 3).for_each(|_| drop(source().map(step).count())),
            Self::OneChain => {
                let maps = |flow: Flow<u64>| (0..stages / 2).fold(flow, |flow, _| flow.map(step));
                maps(maps(source()).named("middle").map(step).named("next")).count();
            }
            Self::Merge => merge((0..stages / 2).map(|_| source().map(step)).collect()),
            Self::RouterAndMerge => {
                let lanes = source().distribute(stages, Distribute::round_robin());
                merge(lanes.into_iter().map(|lane| lane.named("router").map(step)).collect());
            }
        }
        senders
    }

    fn add(self, edit: &Edit) {
        match self {
            Self::ChainsApart => edit.within("new", || drop(edit.iter([1]).map(step).count())),
            Self::OneChain => edit.insert("middle", |flow| flow.map(step).named("new")),
            Self::Merge => {
                edit.within("new", || edit.iter([1]).map(step)).to(edit.add_input("merge"))
            }
            Self::RouterAndMerge => {
                edit.add_output("router").map(step).named("new").to(edit.add_input("merge"))
            }
        }
    }

    fn remove(self, edit: &Edit) {
        edit.remove_branch("new");
        if let Self::OneChain = self {
            edit.connect("middle", "next");
        }
    }
}

/// The median of the microseconds that adding a part to an idle graph and removing it take.
async fn add_and_remove(shape: Shape, stages: usize) -> f64 {
    let p = Pipeline::new();
    let _senders = shape.build(&p, stages);
    let running = p.start().await.unwrap();
    running.ready().await.unwrap();
    let mut times = Vec::new();
    for _ in 0..200 {
        let began = Instant::now();
        for change in [Shape::add, Shape::remove] {
            let edit = running.edit().await;
            change(shape, &edit);
            assert!(edit.apply(Duration::from_secs(10)).await.unwrap().is_clean());
        }
        times.push(began.elapsed().as_secs_f64() * 1e6);
    }
    running.shutdown(Duration::from_secs(60)).await.unwrap();
    percentile(&mut times, 50)
}

/// A stage looks at all its ports for any event, so a wide one may take as much longer as it is wider.
fn growing(runtime: &Runtime) {
    for (name, shape, limit) in [
        ("a chain apart", Shape::ChainsApart, 2.0),
        ("a stage in a chain", Shape::OneChain, 2.0),
        ("a merge's branch", Shape::Merge, 10.0),
        ("a router's branch", Shape::RouterAndMerge, 10.0),
    ] {
        let time = |stages| runtime.block_on(runtime.spawn(add_and_remove(shape, stages))).unwrap();
        let [small, medium, large] = [100, 1000, 10_000].map(time);
        row(&format!("{name}, 1,000 stages / 100"), "us", medium, small, Target::AtMost(limit));
        row(&format!("{name}, 10,000 stages / 1,000"), "us", large, medium, Target::AtMost(limit));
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
    for (name, group) in
        [("editing", editing as fn(&Runtime)), ("growing", growing), ("watching", watching)]
    {
        if support::wanted(name) {
            group(&runtime);
        }
    }
}
