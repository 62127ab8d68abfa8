//! The options of pipes and stages: overflow, byte budgets, placement and restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use teejoin::{Restart, Retry};
use tokio::time::Instant;

use crate::support::*;

/// Fails on 13 and panics on 14.
fn unlucky() -> Then {
    Then::new(async |n| match n {
        13 => Err("thirteen".into()),
        14 => panic!("fourteen"),
        66 => Err(StageError::fatal("no cure")),
        n => Ok(n),
    })
}

fn steady(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(SECOND, 10 * SECOND).jitter(0.0)
}

on_both_runtimes!(
    async fn a_full_pipe_drops_the_newest_or_the_oldest_and_counts_them() {
        for (overflow, kept) in [(Overflow::DropNewest, 0..4), (Overflow::DropOldest, 96..100)] {
            let p = Pipeline::new();
            let unread = p.iter(0..100).capacity(4).overflow(overflow).receiver();
            let summary = p.run().await.unwrap();
            assert_eq!(unread.collect::<Vec<_>>().await, Vec::from_iter(kept));
            assert_eq!(summary.stage("iter#1").unwrap().dropped(), 96);
        }
    }

    async fn what_a_lossy_pipe_delivers_and_drops_adds_up() {
        for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
            let p = Pipeline::new();
            let items = p.iter(0..20_000).capacity(8).overflow(overflow);
            let all = items.through("slow", Then::slow()).collect::<Vec<_>>();
            let dropped = p.run().await.unwrap().stage("iter#1").unwrap().dropped();
            let all = all.get().unwrap();
            assert!(all.is_sorted_by(|a, b| a < b));
            assert_eq!(all.len() as u64 + dropped, 20_000);
        }
    }

    async fn a_full_pipe_can_fail_the_run_by_name() {
        let p = Pipeline::new();
        let _unread = p.iter(0..100).capacity(4).overflow(Overflow::Fail).receiver();
        let error = p.run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Overflow);
        assert_mentions(error, &["iter#1.out -> receiver#1.input"]);
    }

    async fn a_stage_on_its_own_thread_runs_there_and_keeps_order() {
        for placement in [Placement::Thread, Placement::SpinningThread] {
            let p = Pipeline::new();
            let here = |n| (n, std::thread::current().name().map(str::to_owned));
            let all = p.iter(0..3000).map(here).named("own").placed(placement).collect::<Vec<_>>();
            p.run().await.unwrap();
            let expected = (0..3000).map(|n| (n, Some("teejoin own".to_owned())));
            assert_eq!(all.get().unwrap(), Vec::from_iter(expected));
        }
    }

    async fn a_failure_ends_a_stage_on_its_own_thread() {
        for placement in [Placement::Thread, Placement::SpinningThread] {
            let (p, hooks) = (Pipeline::new(), Log::default());
            let own = p.iter(0..).through("own", Spy::on_hooks(&hooks)).placed(placement);
            own.through("unlucky", unlucky()).for_each(drop);
            assert_eq!(p.run().await.unwrap_err().stage(), Some("unlucky"));
            assert_eq!(hooks.entries(), ["close"]);
        }
    }
);

on_a_paused_clock!(
    async fn a_source_of_large_items_pauses_within_its_byte_budget() {
        const MB: usize = 1 << 20;
        let (p, made) = (Pipeline::new(), Arc::new(AtomicUsize::new(0)));
        let counter = made.clone();
        let items = p.iter(0..).map(move |_| (counter.fetch_add(1, SeqCst), vec![0_u8; MB]).1);
        let mut blocked = items.byte_budget(8 * MB, Vec::len).receiver();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(made.load(SeqCst), 8);
        blocked.recv().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(made.load(SeqCst), 9);
    }

    async fn a_byte_budget_keeps_to_its_bytes_when_small_items_turn_large() {
        let p = Pipeline::new();
        let items = p.iter(0..).map(|n| vec![0_u8; if n < 500 { 1 } else { 1000 }]).named("make");
        let mut out = items.byte_budget(5000, Vec::len).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "make").1, 505);
        out.by_ref().take(502).count().await;
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "make").1, 507);
    }

    async fn a_pipe_that_is_full_of_bytes_drops_the_newest_or_the_oldest() {
        for (overflow, kept) in [(Overflow::DropNewest, 0..3), (Overflow::DropOldest, 97..100)] {
            let p = Pipeline::new();
            let unread = p.iter(0..100).byte_budget(30, |_| 10).overflow(overflow).receiver();
            p.run().await.unwrap();
            assert_eq!(unread.collect::<Vec<_>>().await, Vec::from_iter(kept));
        }
    }

    async fn a_deadlock_on_a_byte_budget_names_it() {
        let p = Pipeline::new();
        let [direct, late] = p.iter(0..100).broadcast();
        direct.byte_budget(30, |_| 10).zip(late.skip(50)).count();
        assert_mentions(p.run().await.unwrap_err(), &["deadlock", "is full (byte budget 30)"]);
    }

    async fn a_failed_stage_restarts_after_a_growing_pause_with_its_queue() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let restarted = p.iter(10..17).through("s", Restart::new(steady(3), unlucky));
        let all = restarted.collect::<Vec<_>>();
        assert_eq!(p.run().await.unwrap().stage("s").unwrap().restarts(), 2);
        assert_eq!(all.get().unwrap(), [10, 11, 12, 15, 16]);
        assert_eq!(started.elapsed(), 3 * SECOND);
    }

    async fn restarts_end_at_their_limit_and_at_a_fatal_error() {
        for (items, cause) in [(vec![13, 13, 14, 1], "fourteen"), (vec![66, 1], "no cure")] {
            let p = Pipeline::new();
            p.iter(items).through("s", Restart::new(steady(3), unlucky)).for_each(drop);
            assert_mentions(p.run().await.unwrap_err(), &["`s`", cause]);
        }
    }

    async fn options_out_of_range_fail_validation_by_stage_and_name() {
        let p = Pipeline::new();
        let items = p.iter(0..1).byte_budget(0, |_| 8);
        items.through("s", Restart::new(Retry::attempts(0), unlucky)).for_each(drop);
        let error = p.run().await.unwrap_err();
        assert_mentions(error, &["`iter#1`: `byte_budget`", "`s`: `attempts`"]);
    }
);
