//! Signals keep their order and their place through edits at joins, under every schedule.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use teejoin::stages::{Merge, Replicas};
use teejoin::testing::simulate;
use teejoin::{Edit, RunHandle};

use crate::support::*;

const SEEDS: std::ops::Range<u64> = 0..100;

async fn edit<R>(run: &RunHandle, describe: impl FnOnce(&Edit) -> R) {
    let edit = run.edit().await;
    describe(&edit);
    assert!(edit.apply(HOUR).await.unwrap().is_clean());
}

async fn settle() {
    tokio::time::sleep(SECOND).await;
}

struct Numbered(u64);
impl Signal for Numbered {}

/// Raises a signal behind each item, with its number.
#[derive(Stage, Default)]
struct Announce {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Announce {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.cx.raise(Numbered(n));
        Ok(())
    }
}

/// Notes its items and signals, and reads its second input only after the first unless `reads_both`.
#[derive(Stage)]
#[stage(on_start = start)]
#[signal(Numbered, on_numbered)]
struct Join {
    #[input(on_item, on_end = resume)]
    first: Input<u64>,
    #[input(on_item)]
    second: Input<u64>,
    #[output]
    out: Output<u64>,
    reads_both: bool,
    log: Log,
}

impl Join {
    fn new(reads_both: bool, log: &Log) -> Self {
        let (first, second, out) = Default::default();
        Self { first, second, out, reads_both, log: log.clone() }
    }

    fn start(&mut self) -> StageResult {
        if !self.reads_both {
            self.second.pause();
        }
        Ok(())
    }

    fn resume(&mut self) -> StageResult {
        self.second.resume();
        Ok(())
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.log.note(n)
    }

    fn on_numbered(&mut self, Numbered(n): &Numbered) -> StageResult {
        self.log.note(format!("signal {n}"))
    }
}

/// Ends a flow with a log of its items and signals.
fn log_of(p: &Pipeline, flow: Flow<u64>) -> Log {
    let log = Log::default();
    let join = p.add("log", Join::new(true, &log));
    flow.to(join.first);
    p.iter([]).to(join.second);
    join.out.count();
    log
}

fn diamond(flow: Flow<u64>) -> Flow<u64> {
    let [kept, dropped] = flow.broadcast();
    kept.merge(dropped.filter(|_| false).named("slow"))
}

#[test]
fn the_replacement_of_a_join_does_not_repeat_a_signal_from_a_paused_input() {
    simulate(SEEDS, async || {
        let (p, log) = (Pipeline::new(), Log::default());
        let (sender, numbers) = p.sender::<u64>();
        let [first, second] = numbers.through("announce", Announce::default()).broadcast();
        let join = p.add("join", Join::new(false, &log));
        first.filter(|_| false).to(join.first);
        second.to(join.second);
        join.out.count();
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        settle().await;
        edit(&running, |e| e.replace("join", Join::new(true, &log))).await;
        sender.send(2).await.unwrap();
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(log.entries(), ["signal 1", "1", "2", "signal 2"]);
    });
}

#[test]
fn the_replacement_of_a_join_goes_on_waiting_for_a_signal() {
    simulate(SEEDS, async || {
        let (p, log) = (Pipeline::new(), Log::default());
        let [(fast, first), (slow, second)] = [(); 2].map(|()| p.sender::<u64>());
        let join = p.add("join", Join::new(true, &log));
        first.to(join.first);
        second.map(|n| n).named("slow").to(join.second);
        let below = log_of(&p, join.out);
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("slow")).await;
        slow.send(1).await.unwrap();
        running.inject(Numbered(7)).await.unwrap();
        fast.send(2).await.unwrap();
        for _ in 0..2 {
            edit(&running, |e| e.replace("join", Join::new(true, &log))).await;
        }
        edit(&running, |e| e.resume("slow")).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!([log.entries(), below.entries()], [["1", "signal 7", "2"]; 2]);
    });
}

#[test]
fn an_added_lane_does_not_overtake_the_signals_in_a_paused_one() {
    simulate(SEEDS, async || {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let announced = numbers.through("announce", Announce::default());
        let lane = announced.distribute(1, teejoin::stages::Distribute::broadcast()).remove(0);
        // A sorted merge pauses a lane after one item, until the other lanes have one too.
        let (other, others) = p.sender::<u64>();
        let log = log_of(&p, p.merge([lane.named("fork"), others], Merge::sorted()).named("join"));
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        settle().await;
        edit(&running, |e| e.add_output::<u64>("fork").filter(|_| false).to(e.add_input("join")))
            .await;
        sender.send(2).await.unwrap();
        settle().await;
        drop((sender, other));
        running.wait().await.unwrap();
        let signals = log.entries().into_iter().filter(|entry| entry.starts_with("signal"));
        assert_eq!(signals.collect::<Vec<_>>(), ["signal 1", "signal 2"]);
    });
}

#[test]
fn an_added_replica_stays_behind_older_signals() {
    for (has_a_join, removes_the_origin) in [(true, false), (false, true), (true, true)] {
        simulate(SEEDS, async || {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let numbers = numbers.through("announce", Announce::default());
            let copy = move |flow: Flow<u64>| {
                let flow = flow.map(|n| n).named("work");
                if has_a_join { diamond(flow) } else { flow }
            };
            let log = log_of(&p, numbers.replicate("set", Replicas::unordered(1), copy));
            let running = p.start().await.unwrap();
            edit(&running, |e| e.pause("set/0/work")).await;
            sender.send(1).await.unwrap();
            settle().await;
            if removes_the_origin {
                edit(&running, |e| e.replace("announce", Announce::default())).await;
            }
            edit(&running, |e| e.set_replicas("set", 2)).await;
            sender.send(2).await.unwrap();
            settle().await;
            edit(&running, |e| e.resume("set/0/work")).await;
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(log.entries(), ["1", "signal 1", "2", "signal 2"]);
        });
    }
}

#[test]
fn ordered_replicas_keep_their_order_though_each_has_a_join() {
    simulate(SEEDS, async || {
        let p = Pipeline::new();
        let results = p.iter(0..20).replicate("set", Replicas::ordered(2), |flow| {
            let (even, odd) = flow.partition(|n: &u64| n % 4 < 2);
            even.map(|n| n).merge(odd)
        });
        let results = results.collect::<Vec<_>>();
        p.run().await.unwrap();
        let results = results.get().unwrap();
        // Within a turn, the merge may take its two sides in any order.
        assert!(results.iter().zip(0..).all(|(n, place)| n.abs_diff(place) < 3), "{results:?}");
    });
}

#[test]
fn a_take_in_one_replica_does_not_stall_the_others() {
    for is_ordered in [true, false] {
        simulate(SEEDS, async || {
            let (p, is_first) = (Pipeline::new(), Arc::new(AtomicBool::new(true)));
            let (sender, numbers) = p.sender::<u64>();
            let copy = move |flow: Flow<u64>| {
                if !is_first.swap(false, Ordering::Relaxed) {
                    return flow.map(|n| n);
                }
                let silent = flow.pipeline().stream(stream::pending());
                flow.take(1).merge(silent).map_async(2, async |n| n)
            };
            let replicas = if is_ordered { Replicas::ordered(2) } else { Replicas::unordered(2) };
            let numbers = numbers.through("announce", Announce::default());
            let log = log_of(&p, numbers.replicate("set", replicas, copy));
            let running = p.start().await.unwrap();
            let mut expected = Vec::new();
            for n in 0..6 {
                sender.send(n).await.unwrap();
                expected.extend([n.to_string(), format!("signal {n}")]);
                settle().await;
                assert_eq!(log.entries(), expected);
            }
            running.shutdown(HOUR).await.unwrap();
        });
    }
}

#[test]
fn a_replica_that_is_cut_in_two_before_it_starts_does_not_stall_the_others() {
    simulate(0..3000, async || {
        let (p, is_first) = (Pipeline::new().fusion(Fusion::Off), AtomicBool::new(true));
        let copy = move |flow: Flow<u64>| match is_first.swap(false, Ordering::Relaxed) {
            true => flow.pipeline().stream(stream::pending()).merge(flow.take(0)),
            false => flow.map(|n| n),
        };
        let (sender, numbers) = p.sender::<u64>();
        let mut results = numbers.replicate("set", Replicas::ordered(2), copy).receiver();
        let _running = p.start().await.unwrap();
        settle().await;
        sender.send(1).await.unwrap();
        assert_eq!(results.recv().await, Some(1));
    });
}

#[test]
fn running_stages_may_not_trade_places() {
    simulate(0..5, async || {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let results =
            numbers.named("in").map(|n| n + 1).named("add").map(|n| n * 2).named("double");
        let mut results = results.receiver().named("out");
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        edit.output::<u64>("in").map(|n| n).to(edit.input("double"));
        edit.output::<u64>("double").map(|n| n).to(edit.input("add"));
        edit.output::<u64>("add").to(edit.input("out"));
        let error = edit.apply(HOUR).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_mentions(error, &["`add`", "trade places with `double`", "Replace both"]);
        sender.send(1).await.unwrap();
        assert_eq!(results.recv().await, Some(4));
    });
}
