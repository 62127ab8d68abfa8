//! The cost of more stages and of more input, beside tasks joined by tokio's channels. It needs Linux.
//!
//! Each figure comes from a process of its own, since an allocator keeps what it has once had.

mod support;

use std::process::Command;
use std::time::Instant;

use support::{Target, header, row, step, two_workers};
use teejoin::prelude::*;
use tokio::sync::mpsc;

const ROUNDS: usize = 5;
const CAPACITY: usize = 1024;

fn peak_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0
}

/// Builds the chain, starts it, and gives the sum of what comes through.
async fn ours(stages: usize, items: u64) -> u64 {
    let p = Pipeline::new();
    let sum =
        (0..stages).fold(p.iter(0..items), |flow, _| flow.map(step)).fold(0, u64::wrapping_add);
    p.run().await.unwrap();
    sum.get().unwrap()
}

async fn peer(stages: usize, items: u64) -> u64 {
    let (first, mut last) = mpsc::channel(CAPACITY);
    for _ in 0..stages {
        let (to, next) = mpsc::channel(CAPACITY);
        let mut from = std::mem::replace(&mut last, next);
        tokio::spawn(async move {
            while let Some(item) = from.recv().await {
                to.send(step(item)).await.unwrap();
            }
        });
    }
    tokio::spawn(async move {
        for item in 0..items {
            first.send(item).await.unwrap();
        }
    });
    let mut sum = 0_u64;
    while let Some(item) = last.recv().await {
        sum = sum.wrapping_add(item);
    }
    sum
}

/// Prints the microseconds, and the bytes by which the peak of memory has risen.
fn child(who: &str, stages: usize, items: u64) {
    let runtime = two_workers();
    let run = |stages, items| match who {
        "ours" => runtime.block_on(ours(stages, items)),
        _ => runtime.block_on(peer(stages, items)),
    };
    // So that the code is paged in.
    run(1, 1);
    let (before, began) = (peak_bytes(), Instant::now());
    let sum = run(stages, items);
    println!("{} {}", began.elapsed().as_secs_f64() * 1e6, peak_bytes() - before);
    assert_eq!(
        sum,
        (0..items).map(|item| (0..stages).fold(item, |x, _| step(x))).fold(0, u64::wrapping_add)
    );
}

/// The least of each figure.
fn measure(who: &str, stages: usize, items: u64) -> [f64; 2] {
    let once = |_| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output =
            child.args(["--child", who, &stages.to_string(), &items.to_string()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let (micros, bytes) = text.trim().split_once(' ').unwrap();
        [micros, bytes].map(|figure| figure.parse::<f64>().unwrap())
    };
    (0..ROUNDS).map(once).reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]).unwrap()
}

fn main() {
    if let [_, flag, who, stages, items] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        return child(who, stages.parse().unwrap(), items.parse().unwrap());
    }
    header();
    for stages in [10, 100, 1_000, 10_000] {
        let [ours, peer] =
            ["ours", "peer"].map(|who| measure(who, stages, 1).map(|all| all / stages as f64));
        row(&format!("{stages} stages, start to end, each"), "us", ours[0], peer[0], Target::None);
        row(
            &format!("{stages} stages, memory of each"),
            "kB",
            ours[1] / 1e3,
            peer[1] / 1e3,
            Target::None,
        );
    }
    for items in [1_000_000, 10_000_000] {
        let [ours, peer] = ["ours", "peer"].map(|who| measure(who, 8, items)[1] / 1e3);
        row(&format!("8 stages, {items} items, memory"), "kB", ours, peer, Target::None);
    }
}
