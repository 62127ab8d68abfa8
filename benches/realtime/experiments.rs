//! The experiments. Items arrive from core 0, and are processed on core 1 unless two are given.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::join_all;
use rustix::process::{Resource, Rlimit, setrlimit};
use teejoin::prelude::*;
use teejoin::realtime::{Batching, Pool, Schedule, Server};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::load::{Competitors, Item, burn, cpu_time, generate, ms, place};
use crate::plot::distributions;
use crate::support::{Target, header, percentile, row, two_workers, wanted};

#[derive(Clone, Copy)]
struct Case {
    gaps: (u64, u64),
    burst: usize,
    bursts: usize,
    cost: u64,
    deadline: u64,
    size: usize,
    timeout: u64,
    cores: &'static [usize],
    competitors: fn() -> Competitors,
    server: Option<Server>,
}

/// Sorted latencies in milliseconds, and the deadlines that the competitors missed.
type Measured = (Vec<f64>, u32);

impl Case {
    /// Takes each item with the time at which it was done.
    fn measured(&self, done: Vec<(Item, Instant)>, competitors: Competitors) -> Measured {
        assert!(
            done.iter().map(|(item, _)| item.0).eq(0..self.burst * self.bursts),
            "wrong result"
        );
        let mut latencies: Vec<_> =
            done.iter().map(|((_, came), at)| (*at - *came).as_secs_f64() * 1e3).collect();
        latencies.sort_by(f64::total_cmp);
        (latencies, competitors.misses.load(Relaxed))
    }

    fn ours(self) -> Measured {
        let (runtime, competitors, p) = (two_workers(), (self.competitors)(), Pipeline::new());
        let pool = Pool::new(self.cores.len())
            .schedule(Schedule::new().priority(26).cores(self.cores.to_vec()));
        let pool = self.server.into_iter().fold(pool, Pool::server);
        let batching =
            Batching::new(self.size, ms(self.timeout)).on(&pool).arrival(|item: &Item| item.1);
        let (sender, items) = p.sender::<Item>();
        let work = move |item| (burn(ms(self.cost)), (item, Instant::now())).1;
        let done = items.map_realtime(batching, work).collect();
        let running = runtime.block_on(p.start()).unwrap();
        generate(self.gaps, self.burst, self.bursts, move |item| sender.try_send(item).unwrap());
        runtime.block_on(running.wait()).unwrap();
        self.measured(done.get().unwrap(), competitors)
    }

    /// A runtime on the same cores, whose blocking threads do the work, one for each core.
    fn peer(self, priority: Option<u8>) -> Measured {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(self.cores.len()).max_blocking_threads(self.cores.len());
        let runtime = builder
            .on_thread_start(move || place(self.cores, priority))
            .enable_all()
            .build()
            .unwrap();
        let ((sender, items), competitors) =
            (tokio::sync::mpsc::unbounded_channel(), (self.competitors)());
        generate(self.gaps, self.burst, self.bursts, move |item| sender.send(item).unwrap());
        let work = move |item| {
            tokio::task::spawn_blocking(move || (burn(ms(self.cost)), (item, Instant::now())).1)
        };
        let done = runtime.spawn(async move {
            let batches =
                UnboundedReceiverStream::new(items).chunks_timeout(self.size, ms(self.timeout));
            let (mut batches, mut calls) = (pin!(batches), Vec::new());
            while let Some(batch) = batches.next().await {
                calls.extend(batch.into_iter().map(work));
            }
            join_all(calls).await.into_iter().map(Result::unwrap).collect()
        });
        self.measured(runtime.block_on(done).unwrap(), competitors)
    }

    fn report(self, name: &str, must_not_miss: bool) -> [(String, Vec<f64>); 2] {
        let ((mut ours, starved), (mut peer, _)) = (self.ours(), self.peer(None));
        let [missed, peer_missed] =
            [&ours, &peer].map(|all| all.iter().filter(|&&l| l > self.deadline as f64).count());
        row(
            &format!("{name}, p50"),
            "ms",
            percentile(&mut ours, 50),
            percentile(&mut peer, 50),
            Target::None,
        );
        row(
            &format!("{name}, max"),
            "ms",
            percentile(&mut ours, 100),
            percentile(&mut peer, 100),
            Target::None,
        );
        let (target, verdict) = match (must_not_miss, missed) {
            (false, _) => ("none", ""),
            (true, 0) => ("no miss", "ok"),
            (true, _) => ("no miss", "MISS"),
        };
        let case = format!("{name}, misses of {} (periodic: {starved})", ours.len());
        println!("{case:<46} {missed:>12} {peer_missed:>12} {:>8}  {target:<18} {verdict}", "-");
        [(format!("teejoin, {name}"), ours), (format!("chunks_timeout, {name}"), peer)]
    }
}

/// With no work, and batches of one, an item's latency is the timeout and the timer's lateness.
fn timer_lateness(base: Case) {
    let competitors = Competitors::busy;
    let case = Case {
        gaps: (30, 35),
        bursts: 400,
        cost: 0,
        timeout: 10,
        cores: &[0, 1],
        competitors,
        ..base
    };
    let [ours, peer] =
        [case.ours(), case.peer(None)].map(|(mut all, _)| percentile(&mut all, 99) - 10.0);
    row("timer lateness beside 4 busy threads, p99", "ms", ours, peer, Target::AtMost(0.2));
}

/// The CPU time of an endless backlog, over the time between two calls that are far apart.
fn saturated(name: &str, server: Server, cost: u64, threads: usize) {
    let p = Pipeline::new();
    let pool =
        Pool::new(threads).schedule(Schedule::new().priority(26).cores([1, 0])).server(server);
    let work =
        move |_| (burn(ms(cost)), (std::thread::current().id(), cpu_time(), Instant::now())).1;
    let calls = p
        .iter(0..3000 / cost)
        .map_realtime(Batching::new(8, ms(10)).on(&pool), work)
        .collect::<Vec<_>>();
    two_workers().block_on(p.run()).unwrap();
    let calls = calls.get().unwrap();
    let used_by = |calls: &[(_, Duration, Instant)]| {
        let latest: std::collections::HashMap<_, _> =
            calls.iter().map(|call| (call.0, call.1)).collect();
        (latest.values().sum::<Duration>(), calls[calls.len() - 1].2)
    };
    let ((before, from), (after, to)) = (used_by(&calls[..calls.len() / 10]), used_by(&calls));
    let share = 100.0 * (after - before).div_duration_f64(to - from);
    let (case, ratio) = (format!("saturated {name}, {threads} x {cost} ms, CPU"), share / 30.0);
    let verdict = if (ratio - 1.0).abs() <= 0.05 { "ok" } else { "MISS" };
    println!(
        "{case:<46} {share:>10.2} % {:>12} {ratio:>7.2}x  {:<18} {verdict}",
        "30 %", "within 5%"
    );
}

pub fn run_all() {
    // The kernel ends a real-time thread that runs this long without a sleep.
    let limit = Some(30_000_000);
    setrlimit(Resource::Rttime, Rlimit { current: limit, maximum: limit }).unwrap();
    header();
    let (cores, competitors) = (&[1][..], Competitors::periodic as fn() -> Competitors);
    let base = Case {
        gaps: (0, 0),
        burst: 1,
        bursts: 100,
        cost: 28,
        deadline: 150,
        size: 1024,
        timeout: 90,
        cores,
        competitors,
        server: None,
    };
    let overload = Case { gaps: (20, 40), bursts: 300, ..base };
    let bursts = Case { gaps: (200, 400), burst: 4, bursts: 40, ..base };
    let experiments = [
        (
            "latency",
            vec![(
                "beside three threads",
                Case { gaps: (200, 400), bursts: 60, cost: 34, deadline: 60, timeout: 10, ..base },
                false,
            )],
        ),
        (
            "rates",
            vec![
                ("medium rate", Case { gaps: (100, 200), ..base }, true),
                ("high rate", Case { gaps: (50, 100), bursts: 200, ..base }, true),
                ("overload", overload, false),
            ],
        ),
        (
            "bursts",
            vec![("bursts, 1,024", bursts, false), ("bursts, 4", Case { size: 4, ..bursts }, true)],
        ),
        ("parallel", vec![("overload, two cores", Case { cores: &[0, 1], ..overload }, false)]),
    ];
    for (figure, cases) in experiments.into_iter().filter(|(figure, _)| wanted(figure)) {
        let series: Vec<_> =
            cases.iter().flat_map(|(name, case, must)| case.report(name, *must)).collect();
        distributions(figure, cases[0].1.deadline as f64, &series).unwrap();
    }
    if wanted("priority") {
        let case = Case { gaps: (50, 100), ..base };
        let [ours, peer] =
            [case.ours(), case.peer(Some(26))].map(|(mut all, _)| percentile(&mut all, 100));
        row("high rate, max, peer at the same priority", "ms", ours, peer, Target::None);
        let server = Some(Server::sporadic(ms(20), ms(100)));
        let case = Case { gaps: (5, 10), cost: 7, server, ..overload };
        let [ours, peer] = [case.ours(), case.peer(Some(26))].map(|(_, starved)| starved);
        let (case, verdict) =
            ("periodic misses beside an overload", if ours == 0 { "ok" } else { "MISS" });
        println!("{case:<46} {ours:>12} {peer:>12} {:>8}  {:<18} {verdict}", "-", "no miss");
    }
    if wanted("timer") {
        timer_lateness(base);
    }
    if wanted("server") {
        for (cost, threads) in [(1, 1), (28, 1), (7, 2)] {
            saturated("deferrable", Server::deferrable(ms(30), ms(100)), cost, threads);
            saturated("sporadic", Server::sporadic(ms(30), ms(100)), cost, threads);
        }
    }
}
