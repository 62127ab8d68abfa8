//! Checkpoints through live edits.

use teejoin::stages::Replicas;

use super::*;

fn neutral(flow: Flow<u64>, kind: u8) -> Flow<u64> {
    match kind {
        0 => flow.map(|n| n),
        1 => flow.through("middle", Then::slow()),
        2 => flow.map_async(4, async |n| (tokio::task::yield_now().await, n).1),
        3 => flow.replicate("middle", Replicas::ordered(2), |flow| flow.map(|n| n)),
        _ => flow.replicate("middle", Replicas::unordered(1), |flow| flow.batch(9, HOUR).flatten()),
    }
}

/// Passes numbers on, and logs each [`Mark`].
#[derive(Stage, Default)]
#[signal(Mark, on_mark)]
struct Noting {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    log: Log,
}

impl Noting {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }

    fn on_mark(&mut self, _: &Mark) -> StageResult {
        self.log.note("mark")
    }
}

on_both_runtimes! {
    async fn random_edits_never_make_a_commit_early_and_repeat_nothing() {
        for (seed, fusion) in (0..).zip(FUSIONS) {
            let (mut rng, world) = (fastrand::Rng::with_seed(seed), World::default());
            let p = Pipeline::new().fusion(fusion).capacity(8).checkpoint_interval(MILLI);
            let middle = world.source(&p, u64::MAX, false, 40).map(|n| n).named("first").map(|n| n);
            world.sink(middle.named("middle").map(|n| n).named("last"));
            let running = p.start().await.unwrap();
            let mut under_way = Vec::new();
            for _ in 0..150 {
                let edit = running.edit().await;
                match rng.u8(..5) {
                    0 => {
                        edit.remove("source");
                        world.source(&edit, u64::MAX, false, 40).to(edit.input("first"));
                    }
                    1 => (edit.remove("sink"), world.sink(edit.output("last"))).1,
                    _ => edit.replace_with("middle", |flow| neutral(flow, rng.u8(..5))),
                }
                under_way.push(tokio::spawn(edit.apply(HOUR)));
                if rng.u8(..3) == 0 {
                    continue;
                }
                for applying in under_way.drain(..) {
                    assert!(applying.await.unwrap().unwrap().is_clean());
                }
                let wanted = world.committed() + rng.u64(..2);
                while world.committed() < wanted && !running.has_ended() {
                    tokio::task::yield_now().await;
                }
            }
            futures::future::join_all(under_way).await;
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(world.done(), Vec::from_iter(0..world.committed()));
        }
    }
}

on_a_paused_clock! {
    async fn the_item_of_an_aborted_stage_is_delivered_again() {
        let (p, world) = (Pipeline::new(), World::default());
        world.sink(world.source(&p, 20, false, 10).through("stuck", Then::stuck()));
        let running = p.start().await.unwrap();
        tokio::time::sleep(5 * SECOND).await;
        let edit = running.edit().await;
        edit.replace("stuck", Then::slow());
        assert_eq!(edit.apply(SECOND).await.unwrap().aborted()[0].interrupted(), 1);
        until(|| world.committed() == 20 || running.has_ended()).await;
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(BTreeSet::from_iter(world.done()), BTreeSet::from_iter(0..20));
    }

    async fn a_source_that_has_come_to_a_stage_by_an_edit_sends_again_what_that_loses() {
        let (p, world) = (Pipeline::new(), World::default());
        let (_idle, others) = p.sender::<u64>();
        let merged = p.merge([others], teejoin::stages::Merge::fair()).named("merge").map(|n| n);
        world.sink(merged.through("stuck", Then::stuck()));
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        world.source(&edit, 20, false, 10).to(edit.add_input("merge"));
        edit.apply(SECOND).await.unwrap();
        tokio::time::sleep(5 * SECOND).await;
        let edit = running.edit().await;
        edit.replace("stuck", Then::slow());
        assert_eq!(edit.apply(SECOND).await.unwrap().aborted()[0].interrupted(), 1);
        until(|| world.committed() == 20 || running.has_ended()).await;
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(BTreeSet::from_iter(world.done()), BTreeSet::from_iter(0..20));
    }

    async fn a_source_that_waits_for_its_predecessors_commit_is_replaced_in_turn() {
        for hands_over in [false, true] {
            let (p, world, log) = (Pipeline::new(), World::default(), Log::default());
            let slow = Then::new(|n| async move { (tokio::time::sleep(SECOND).await, Ok(n)).1 });
            let offsets = world.source(&p, 20, false, 10).through("slow", slow);
            world.sink(offsets.through("noting", Noting { log: log.clone(), ..Noting::default() }));
            let running = p.start().await.unwrap();
            tokio::time::sleep(MILLI).await;
            let mut under_way = Vec::new();
            for is_second in [false, true] {
                let edit = running.edit().await;
                running.inject(Mark).await.unwrap();
                edit.remove("source");
                world.source(&edit, 20, false, 10).to(edit.input("slow"));
                if hands_over && is_second {
                    edit.hand_over("source", |_: &mut Source, _: &mut Source| {});
                }
                under_way.push(tokio::spawn(edit.apply(HOUR)));
            }
            for applying in under_way {
                assert!(applying.await.unwrap().unwrap().is_clean());
            }
            until(|| world.committed() == 20).await;
            running.shutdown(SECOND).await.unwrap();
            assert_eq!(world.done(), Vec::from_iter(0..20));
            assert_eq!(log.entries(), ["mark"; 2]);
        }
    }

    async fn an_acknowledging_source_joins_a_running_graph_and_leaves_it() {
        let (p, world) = (Pipeline::new(), World::default());
        let (_idle, others) = p.sender::<u64>();
        world.sink(p.merge([others], teejoin::stages::Merge::fair()).named("merge").batch(100, HOUR).flatten());
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        world.source(&edit, 25, false, 10).to(edit.add_input("merge"));
        edit.apply(SECOND).await.unwrap();
        until(|| world.committed() == 20).await;
        let edit = running.edit().await;
        edit.remove("source");
        edit.remove_input("merge.input[1]");
        assert!(edit.apply(SECOND).await.unwrap().is_clean());
        assert_eq!((world.committed(), world.done().len()), (25, 25));
    }
}
