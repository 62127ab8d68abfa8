//! Fusion changes which task a stage runs on, and nothing that a user can count.

use std::collections::HashSet;

use fastrand::Rng;

use crate::support::*;

/// A flow, and the items it must carry in some order.
type Branch = (Flow<u64>, Vec<u64>);

/// Adds a random stage to one of the branches. None of them can deadlock.
fn grow(p: &Pipeline, branches: &mut Vec<Branch>, rng: &mut Rng, name: &str) {
    let (flow, mut items) = branches.swap_remove(rng.usize(..branches.len()));
    let flow = match rng.u8(..9) {
        0 => {
            items.iter_mut().for_each(|n| *n += 1);
            flow.map(|n| n + 1)
        }
        1 => {
            items.retain(|n| n % 3 != 0);
            flow.filter(|n| n % 3 != 0)
        }
        2 => {
            items = items.into_iter().flat_map(|n| n..n + n % 3).collect();
            flow.flat_map(|n| n..n + n % 3)
        }
        3 => flow.through(name, Then::slow()),
        4 => flow.map_async(rng.usize(1..4), |n| async move { n }),
        5 => flow.batch(rng.usize(1..6), MILLI).flat_map(|batch| batch),
        6 => {
            let [left, right] = flow.broadcast();
            branches.push((left, items.clone()));
            right
        }
        7 if !branches.is_empty() => {
            let (other, more) = branches.swap_remove(rng.usize(..branches.len()));
            items.extend(more);
            flow.merge(other)
        }
        _ => {
            items = items.into_iter().flat_map(|n| n - n % 2..=n).collect();
            let (back, again) = p.relay();
            let [out, round] = flow.merge(again).broadcast();
            round.filter(|n| n % 2 == 1).map(|n| n - 1).to(back);
            out
        }
    };
    branches.push((flow.capacity(rng.usize(1..5)), items));
}

/// The most tasks that ever run two adjacent maps that each do `work` for an item.
async fn tasks_of_two_maps(fusion: Fusion, work: fn()) -> usize {
    let p = Pipeline::new().fusion(fusion);
    let task = move || {
        work();
        tokio::task::id()
    };
    let pairs = p.iter(0..100).map(move |_| task()).map(move |first| [first, task()]);
    let most = pairs.fold(0, |most, pair| HashSet::from(pair).len().max(most));
    p.run().await.unwrap();
    most.get().unwrap()
}

async fn long_chain_runs(fusion: Fusion) {
    let p = Pipeline::new().fusion(fusion);
    let all = (0..10_000).fold(p.iter([0]), |flow, _| flow.map(|n| n + 1)).collect::<Vec<_>>();
    p.run().await.unwrap();
    assert_eq!(all.get().unwrap(), [10_000]);
}

on_both_runtimes!(
    async fn every_fusion_and_capacity_gives_the_same_items_and_counts() {
        let expected =
            Vec::from_iter((0..500).filter(|n| n % 3 == 0).flat_map(|n| [n, n + 1]).zip(0..));
        for p in pipelines() {
            let flow = p.iter(0..500).filter(|n| n % 3 == 0).flat_map(|n| [n, n + 1]);
            let all = flow.through("slow", Then::slow()).zip(p.iter(0..)).collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), expected);
            let figures = ["iter#1", "filter#1", "flat_map#1", "slow"].map(|s| counts(&summary, s));
            assert_eq!(figures, [(0, 500), (500, 167), (167, 334), (334, 334)]);
        }
    }

    async fn every_fusion_and_capacity_gives_the_same_error() {
        for p in pipelines() {
            p.iter(0..)
                .map(|n| n * 2)
                .try_map(|n| if n < 300 { Ok(n) } else { Err(n.to_string()) })
                .for_each(drop);
            assert_eq!(p.run().await.unwrap_err().to_string(), "stage `try_map#1` failed: 300");
        }
    }

    async fn fusion_can_be_forced_on_and_off() {
        assert_eq!(tasks_of_two_maps(Fusion::Always, || ()).await, 1);
        assert_eq!(tasks_of_two_maps(Fusion::Off, || ()).await, 2);
    }

    async fn random_graphs_deliver_every_item_and_each_signal_once() {
        for case in 0..60 {
            let mut rng = Rng::with_seed(case);
            let p = Pipeline::new().fusion(FUSIONS[rng.usize(..3)]).capacity(rng.usize(1..4));
            let (sender, flow) = p.sender();
            let mut branches = vec![(flow, Vec::from_iter(0..20))];
            for step in 0..rng.usize(3..12) {
                grow(&p, &mut branches, &mut rng, &format!("step{step}"));
            }
            let ends = branches.into_iter().enumerate();
            let ends = Vec::from_iter(
                ends.map(|(i, (flow, items))| (watch(flow, &format!("end{i}")), items)),
            );
            let running = p.start().await.unwrap();
            for n in 0..20 {
                sender.send(n).await.unwrap();
                if n % 7 == 0 {
                    running.inject(Mark).await.unwrap();
                }
            }
            drop(sender);
            running.wait().await.unwrap_or_else(|error| panic!("case {case}: {error}"));
            for (log, items) in ends {
                let mut expected = Vec::from_iter(items.iter().map(u64::to_string));
                expected.extend(["mark"; 3].map(String::from));
                let mut seen = log.entries();
                seen.sort();
                expected.sort();
                assert_eq!(seen, expected, "case {case}");
            }
        }
    }

    async fn auto_leaves_no_more_than_128_stages_in_a_task() {
        let p = Pipeline::new();
        (0..300).fold(p.iter([0]), |flow, _| flow.map(|n| n + 1)).count();
        let summary = p.run().await.unwrap();
        let mut tasks = summary.stages().chunk_by(|a, b| a.task() == b.task());
        assert!(tasks.all(|stages| stages.len() <= 128));
    }

    async fn a_chain_of_10_000_tasks_runs() {
        long_chain_runs(Fusion::Off).await;
    }
);

on_two_workers!(
    async fn a_fused_chain_of_10_000_stages_runs() {
        long_chain_runs(Fusion::Always).await;
    }

    async fn auto_splits_a_run_of_heavy_stages() {
        assert_eq!(tasks_of_two_maps(Fusion::Auto, || std::thread::sleep(MILLI)).await, 2);
    }
);
