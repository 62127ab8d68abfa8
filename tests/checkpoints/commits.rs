//! What commits, and when.

use std::sync::atomic::{AtomicBool, Ordering};

use teejoin::stages::{Distribute, Merge, Replicas};
use teejoin::{Restart, Retry};

use super::*;

on_both_runtimes! {
    async fn only_what_has_passed_every_stage_commits_through_splits_batches_and_replicas() {
        for p in pipelines() {
            let (p, world) = (p.checkpoint_interval(MILLI), World::default());
            let excused = world.clone();
            let kept = world.source(&p, 600, true, 50).filter(move |&n| n % 7 != 0 || (excused.excuse(n), false).1);
            let [a, b, c] = kept.distribute(3, Distribute::round_robin()).try_into().unwrap();
            let [a, copy] = a.batch(20, HOUR).flatten().broadcast();
            copy.count();
            let b = b.replicate("set", Replicas::ordered(2), |flow| flow.through("slow", Then::slow()));
            let c = c.map_async_unordered(8, async |n| (tokio::task::yield_now().await, n).1);
            world.sink(p.merge([a, b, c], Merge::fair()));
            p.run().await.unwrap();
            assert_eq!((world.committed(), world.done().len()), (600, 514));
        }
    }

    async fn a_clean_stop_halfway_repeats_nothing() {
        let world = World::default();
        for stop_at in [5000, 10_000] {
            let p = Pipeline::new();
            world.sink(world.source(&p, 10_000, false, 300).batch(64, 5 * MILLI).flatten());
            let running = p.start().await.unwrap();
            until(|| world.done().len() >= stop_at).await;
            running.shutdown(HOUR).await.unwrap();
        }
        assert_eq!((world.committed(), world.done()), (10_000, Vec::from_iter(0..10_000)));
    }
}

on_a_paused_clock! {
    async fn the_commit_never_passes_an_item_that_is_unfinished() {
        let world = World::default();
        for hangs in [true, false] {
            let p = Pipeline::new();
            let call = move |n| async move {
                if hangs && n == 4 { std::future::pending().await } else { n }
            };
            world.sink(world.source(&p, 10, false, NO_LIMIT).map_async_unordered(10, call));
            let running = p.start().await.unwrap();
            tokio::time::sleep(10 * SECOND).await;
            running.abort();
            assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Aborted);
            assert_eq!((world.committed() <= 4, world.done().contains(&4)), (hangs, !hangs));
        }
        assert_eq!(world.committed(), 10);
    }

    async fn a_batch_is_cut_short_by_the_source_s_limit_and_not_by_a_routine_checkpoint() {
        for (limit, sizes, waited) in [(10, vec![10, 10, 5], HOUR), (NO_LIMIT, vec![25], HOUR)] {
            let (p, world) = (Pipeline::new(), World::default());
            let (log, began) = (Log::default(), tokio::time::Instant::now());
            let noted = log.clone();
            let batches = world.source(&p, 25, false, limit).batch(100, HOUR);
            world.sink(batches.inspect(move |batch| noted.note(batch.len()).unwrap()).flatten());
            let running = p.checkpoint_interval(60 * SECOND).start().await.unwrap();
            while world.committed() < 25 {
                tokio::time::sleep(60 * SECOND).await;
            }
            assert_eq!(log.entries(), sizes.iter().map(u8::to_string).collect::<Vec<_>>());
            assert!(began.elapsed() >= waited);
            running.shutdown(SECOND).await.unwrap();
        }
    }

    async fn a_part_that_is_stuck_holds_up_no_other_part_of_the_graph() {
        let (p, stuck, free) = (Pipeline::new(), World::default(), World::default());
        stuck.source(&p, 5, false, NO_LIMIT).named("other").through("stuck", Then::stuck()).count();
        free.sink(free.source(&p, 100, false, 10));
        let _running = p.start().await.unwrap();
        tokio::time::sleep(5 * SECOND).await;
        assert_eq!((stuck.committed(), free.committed()), (0, 100));
    }

    async fn a_receiver_passes_a_checkpoint_when_it_is_read_that_far() {
        let (p, world) = (Pipeline::new(), World::default());
        let mut out = world.source(&p, 2, false, NO_LIMIT).receiver();
        let running = p.start().await.unwrap();
        for offset in 0..2 {
            assert_eq!(out.recv().await, Some(offset));
            tokio::time::sleep(5 * SECOND).await;
            assert_eq!(world.committed(), 0);
            world.excuse(offset);
        }
        assert!(tokio::time::timeout(SECOND, out.recv()).await.is_err());
        assert_eq!(world.committed(), 2);
        let (ended, rest) = tokio::join!(running.shutdown(SECOND), out.count());
        assert_eq!((ended.is_ok(), rest), (true, 0));
    }

    async fn a_dropped_receiver_lets_the_last_commit_through_only_if_it_took_everything() {
        for (taken, committed) in [(3, 3), (2, 0)] {
            let (p, world) = (Pipeline::new(), World::default());
            let out = world.source(&p, 3, true, NO_LIMIT).receiver();
            let running = p.start().await.unwrap();
            tokio::time::sleep(MILLI).await;
            out.take(taken).for_each(async |offset| world.excuse(offset)).await;
            running.wait().await.unwrap();
            assert_eq!(world.committed(), committed);
        }
    }

    async fn what_a_stage_that_stops_early_leaves_unread_does_not_commit() {
        for (p, finite) in pipelines().zip([true, false].into_iter().cycle()).chain(pipelines().map(|p| (p, true))) {
            let world = World::default();
            world.sink(world.source(&p, 100, finite, NO_LIMIT).map(|n| n).take(5));
            p.run().await.unwrap();
            assert!(world.committed() <= 5);
        }
    }

    async fn a_closed_branch_or_an_idle_input_without_checkpoints_holds_nothing_up() {
        let (p, world) = (Pipeline::new(), World::default());
        let (_idle, others) = p.sender::<u64>();
        let [main, side] = world.source(&p, 100, false, 10).broadcast();
        side.take(3).count();
        world.sink(main.merge(others));
        let running = p.start().await.unwrap();
        until(|| world.committed() == 100).await;
        running.shutdown(SECOND).await.unwrap();
    }

    async fn a_restart_below_the_source_has_it_deliver_again_even_past_a_filter_of_repeats() {
        let (p, world) = (Pipeline::new(), World::default());
        let crashed = Arc::new(AtomicBool::new(false));
        let flaky = move || {
            let crashed = Arc::clone(&crashed);
            Then::new(move |n| {
                let crashes = n == 14 && !crashed.swap(true, Ordering::Relaxed);
                async move { if crashes { Err("crash".into()) } else { Ok(n) } }
            })
        };
        world.sink(world.source(&p, 30, false, 10).unique_by_key(100, |n| *n).through("flaky", Restart::new(Retry::attempts(2), flaky)));
        let running = p.start().await.unwrap();
        until(|| world.committed() == 30 || running.has_ended()).await;
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(BTreeSet::from_iter(world.done()), BTreeSet::from_iter(0..30));
    }
}
