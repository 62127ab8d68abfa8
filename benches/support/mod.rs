//! Measuring and reporting, shared by the benches.
#![allow(dead_code, reason = "each bench uses a part")]

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

/// Every contender runs this many times, in turns, so that a noisy moment hits all alike.
pub const ROUNDS: usize = 9;

pub fn two_workers() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Whether the command line asks for `group`. With no filter it asks for all.
pub fn wanted(group: &str) -> bool {
    let mut filters = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).peekable();
    filters.peek().is_none() || filters.any(|filter| group.contains(&filter))
}

/// Runs `work` once, checks its result, and returns nanoseconds per item.
pub fn timed<R: PartialEq + Debug>(items: u64, expected: &R, work: impl FnOnce() -> R) -> f64 {
    let started = Instant::now();
    let result = work();
    let elapsed = started.elapsed();
    assert!(&result == expected, "wrong result");
    elapsed.as_nanos() as f64 / items as f64
}

/// The lowest figure of each contender: on a shared machine, noise only ever adds time.
pub fn best<const N: usize>(mut contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..ROUNDS {
        for (contender, best) in contenders.iter_mut().zip(&mut best) {
            *best = best.min(contender());
        }
    }
    best
}

pub fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

/// A fixed amount of CPU work, calibrated once to take about a given time.
#[derive(Clone, Copy)]
pub struct Work(u64);

impl Work {
    pub fn lasting(time: Duration) -> Self {
        let trial = Self(1_000_000);
        let once = || {
            let started = Instant::now();
            std::hint::black_box(trial.on(std::hint::black_box(1)));
            started.elapsed()
        };
        let fastest = (0..9).map(|_| once()).min().unwrap();
        Self((trial.0 as f64 * time.as_secs_f64() / fastest.as_secs_f64()) as u64)
    }

    #[inline(never)]
    pub fn on(self, x: u64) -> u64 {
        (0..self.0).fold(x, |x, _| step(x))
    }
}

/// What a cheap stage computes.
#[inline(always)]
pub fn step(x: u64) -> u64 {
    (x ^ (x >> 7)).wrapping_mul(31).wrapping_add(7)
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The peer's figure is at least this many times ours.
    TimesAsFast(f64),
    /// Our figure is at most this many times the peer's.
    AtMost(f64),
    /// Shown for comparison.
    None,
}

pub fn header() {
    println!("{:<46} {:>12} {:>12} {:>8}  target", "case", "ours", "peer", "ratio");
}

/// Prints one row. Lower figures are better.
pub fn row(case: &str, unit: &str, ours: f64, peer: f64, target: Target) {
    let (ratio, target, met) = match target {
        Target::TimesAsFast(n) => (peer / ours, format!(">= {n}x as fast"), Some(peer / ours >= n)),
        Target::AtMost(n) => (ours / peer, format!("<= {n}x the time"), Some(ours / peer <= n)),
        Target::None => (peer / ours, "none (x as fast)".to_owned(), None),
    };
    let verdict = met.map_or("", |met| if met { "ok" } else { "MISS" });
    let (ours, peer) = (format!("{ours:.2} {unit}"), format!("{peer:.2} {unit}"));
    println!("{case:<46} {ours:>12} {peer:>12} {ratio:>7.2}x  {target:<18} {verdict}");
}
