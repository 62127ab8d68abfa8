//! Replicas.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Barrier};

use teejoin::stages::Replicas;

use crate::support::*;

fn all_kinds(count: usize) -> [Replicas<u64>; 3] {
    [Replicas::unordered(count), Replicas::ordered(count), Replicas::by_key(count, |n| n % 7)]
}

/// Raises a [`Mark`] after every tenth number.
#[derive(Stage, Default)]
struct MarkTens {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl MarkTens {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        if n % 10 == 9 {
            self.cx.raise(Mark);
        }
        Ok(())
    }
}

/// Sends its count of numbers at each [`Mark`], and nothing else.
#[derive(Stage, Default)]
#[signal(Mark, report)]
struct Tally {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    seen: u64,
}

impl Tally {
    fn on_item(&mut self, _: u64) -> StageResult {
        self.seen += 1;
        Ok(())
    }

    fn report(&mut self, _: &Mark) -> StageResult {
        self.out.emit(std::mem::take(&mut self.seen));
        Ok(())
    }
}

/// The numbers before each mark, sorted.
fn between_marks(log: &Log) -> Vec<Vec<u64>> {
    let entries = log.entries();
    let parts = entries.split(|entry| entry == "mark");
    let mut parts =
        Vec::from_iter(parts.map(|p| Vec::from_iter(p.iter().map(|n| n.parse().unwrap()))));
    parts.iter_mut().for_each(|part: &mut Vec<u64>| part.sort());
    assert_eq!(parts.pop(), Some(vec![]));
    parts
}

on_both_runtimes!(
    async fn ordered_replicas_keep_the_order_of_any_number_of_results() {
        let expand = |n: u64| (0..n % 4).map(move |i| n * 10 + i);
        for (p, count) in pipelines().zip([1, 2, 3, 5, 2, 3]) {
            let copy = move |f: Flow<u64>| f.through("slow", Then::slow()).flat_map(expand);
            let all = p.iter(0..2000).replicate("r", Replicas::ordered(count), copy);
            let all = all.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), Vec::from_iter((0..2000).flat_map(expand)));
        }
    }

    async fn ordered_replicas_nest_and_may_hold_items() {
        for p in pipelines() {
            let inner =
                |f: Flow<u64>| f.map_async(4, async |n| n + 1).batch(3, HOUR).flat_map(|b| b);
            let outer = move |f: Flow<u64>| f.replicate("inner", Replicas::ordered(2), inner);
            let all = p.iter(0..500).replicate("outer", Replicas::ordered(3), outer);
            let all = all.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), Vec::from_iter(1..=500));
        }
    }

    async fn an_ordered_replica_that_finishes_early_does_not_stop_the_others() {
        let p = Pipeline::new().capacity(4);
        let mut limits = [3, usize::MAX].into_iter();
        let copy = move |f: Flow<u64>| f.take(limits.next().unwrap());
        let all = p.iter(0..500).replicate("r", Replicas::ordered(2), copy).collect::<Vec<_>>();
        p.run().await.unwrap();
        let all = all.get().unwrap();
        assert!(all.is_sorted() && all.last() == Some(&499), "{all:?}");
    }

    async fn a_key_stays_with_one_replica_and_keeps_its_order() {
        let p = Pipeline::new();
        let mut copies = 0..;
        let copy = move |f: Flow<u64>| {
            let id = copies.next();
            f.map(move |n| (id, n))
        };
        let all = p.iter(0..3000).replicate("r", Replicas::by_key(3, |n| n % 30), copy);
        let all = all.collect::<Vec<_>>();
        p.run().await.unwrap();
        let mut by_key = HashMap::<_, (HashSet<_>, Vec<_>)>::new();
        for (id, n) in all.get().unwrap() {
            let (ids, items) = by_key.entry(n % 30).or_default();
            ids.insert(id);
            items.push(n);
        }
        assert!(by_key.values().all(|(ids, items)| ids.len() == 1 && items.len() == 100));
        assert!(by_key.values().all(|(_, items)| items.is_sorted()));
        assert_eq!(HashSet::<&Option<i32>>::from_iter(by_key.values().flat_map(|v| &v.0)).len(), 3);
    }

    async fn a_raised_signal_passes_once_and_in_its_place() {
        for kind in 0..3 {
            for p in pipelines() {
                let replicas = all_kinds(3).into_iter().nth(kind).unwrap();
                let marked = p.iter(0..100).through("marks", MarkTens::default());
                let copies = marked.replicate("r", replicas, |f| f.through("slow", Then::slow()));
                let log = watch(copies, "end");
                p.run().await.unwrap();
                let tens = (0..10).map(|ten| Vec::from_iter(ten * 10..ten * 10 + 10));
                assert_eq!(between_marks(&log), Vec::from_iter(tens), "kind {kind}");
            }
        }
    }

    async fn every_replica_answers_an_injected_signal_before_it_leaves() {
        for replicas in all_kinds(3) {
            let p = Pipeline::new();
            let (sender, items) = p.sender();
            let log =
                watch(items.replicate("r", replicas, |f| f.through("t", Tally::default())), "end");
            let running = p.start().await.unwrap();
            for round in 1..=20 {
                for n in 0..round {
                    sender.send(n).await.unwrap();
                }
                running.inject(Mark).await.unwrap();
            }
            running.shutdown(HOUR).await.unwrap();
            let answers =
                between_marks(&log).into_iter().map(|part| (part.len(), part.iter().sum()));
            assert_eq!(Vec::from_iter(answers), Vec::from_iter((1..=20_u64).map(|n| (3, n))));
        }
    }

    async fn a_stuck_unordered_replica_does_not_stop_the_others() {
        let p = Pipeline::new().capacity(2);
        let mut stages = [Then::stuck(), Then::slow()].into_iter();
        let copy = move |f: Flow<u64>| f.through("work", stages.next().unwrap());
        let results = p.iter(0..100).replicate("r", Replicas::unordered(2), copy).receiver();
        let _running = p.start().await.unwrap();
        assert_eq!(results.take(97).count().await, 97);
    }

    async fn zero_replicas_fail_validation() {
        for replicas in all_kinds(0) {
            let p = Pipeline::new();
            p.iter(0..1).replicate("workers", replicas, |f| f).for_each(drop);
            assert_mentions(p.run().await.unwrap_err(), &["workers/split", "`replicas`"]);
        }
    }
);

on_two_workers!(
    async fn replicas_work_at_the_same_time() {
        for replicas in [Replicas::unordered(2), Replicas::ordered(2)] {
            let p = Pipeline::new().fusion(Fusion::Always);
            let both = Arc::new(Barrier::new(2));
            let copy = move |f: Flow<u64>| {
                let both = both.clone();
                f.map(move |_| both.wait().is_leader()).placed(Placement::Thread)
            };
            let leaders = p.iter(0..2).replicate("r", replicas, copy).filter(|l| *l);
            let leaders = leaders.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(leaders.get().unwrap(), [true]);
        }
    }
);

on_a_paused_clock! {
    async fn keyed_replicas_within_keyed_replicas_all_get_items() {
        let (p, by_key) = (Pipeline::new(), || Replicas::by_key(2, |n: &u64| *n));
        let inner = move |flow: Flow<u64>| flow.replicate("inner", by_key(), |flow| flow.map(|n| n));
        p.iter(0..100).replicate("outer", by_key(), inner).count();
        let summary = p.run().await.unwrap();
        assert!(summary.pipes().iter().all(|pipe| pipe.items() > 0), "{summary}");
    }
}

on_a_paused_clock! {
    // Users' saved states are laid out by this, so the expected values must never be changed.
    async fn keys_go_to_the_same_replicas_and_outputs_in_every_release() {
        let (p, mut copies) = (Pipeline::new(), 0..);
        let [a, b] = p.iter(0_u64..12).broadcast();
        let tag = move |flow: Flow<u64>| {
            let copy = copies.next().unwrap();
            flow.map(move |n| (n, copy))
        };
        let replicas = a.replicate("set", Replicas::by_key(3, |n: &u64| *n), tag);
        let replicas = replicas.collect::<std::collections::BTreeMap<u64, u8>>();
        let outputs = b.distribute(3, teejoin::stages::Distribute::by_key(|n: &u64| *n));
        let outputs: Vec<_> = outputs.into_iter().map(Flow::collect::<Vec<_>>).collect();
        p.run().await.unwrap();
        let replicas: Vec<_> = replicas.get().unwrap().into_values().collect();
        let outputs: Vec<_> = outputs.iter().map(|output| output.get().unwrap()).collect();
        assert_eq!(format!("{replicas:?} {outputs:?}"), "[1, 1, 2, 0, 1, 2, 2, 0, 2, 0, 0, 1] [[2, 4, 11], [5, 6, 9], [0, 1, 3, 7, 8, 10]]");
    }
}

on_both_runtimes!(
    async fn the_figures_of_ordered_replicas_count_only_items() {
        for p in pipelines() {
            let twice = |f: Flow<u64>| f.repeat(2).named("twice");
            p.iter(0..500).replicate("r", Replicas::ordered(1), twice).count();
            let summary = p.run().await.unwrap();
            let stages = ["r/split", "r/0/enter#1", "r/0/leave#1", "r/join"];
            let expected = [(500, 500), (500, 500), (1000, 1000), (1000, 1000)];
            assert_eq!(stages.map(|stage| counts(&summary, stage)), expected);
            assert!(summary.pipes().iter().all(|pipe| [500, 1000].contains(&pipe.items())));
        }
    }
);

on_a_paused_clock!(
    async fn what_ordered_replicas_lose_is_counted_in_items() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let results = numbers.replicate("r", Replicas::ordered(1), |f| f);
        results.capacity(1).through("stuck", Then::stuck()).count();
        let running = p.start().await.unwrap();
        (0..50).for_each(|n| sender.try_send(n).unwrap());
        tokio::time::sleep(SECOND).await;
        assert_eq!(running.summary().pipes().iter().map(|pipe| pipe.depth()).sum::<usize>(), 49);
        assert_eq!(running.shutdown(SECOND).await.unwrap_err().undelivered(), 50);
        assert_eq!(running.summary().stages().iter().map(|stage| stage.dropped()).sum::<u64>(), 49);
    }
);
