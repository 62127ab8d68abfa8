//! Releasing, ordering, figures and shedding.

use std::sync::{Arc, Barrier, mpsc};

use rayon::prelude::*;
use teejoin::realtime::*;
use tokio::time::{Instant, advance};

use crate::ms;
use crate::support::*;

on_a_paused_clock! {
    async fn a_batch_leaves_when_it_is_full_or_a_timeout_after_its_first_item() {
        let (p, (timings, timed)) = (Pipeline::new(), mpsc::channel());
        let (sender, items) = p.sender::<u32>();
        let batching = Batching::new(3, ms(100)).deadline(ms(101));
        let batching = batching.observe(move |timing| timings.send(timing).unwrap());
        let mut batches = items.map_realtime_batches(batching, |batch| batch).named("rt").receiver();
        let running = p.start().await.unwrap();
        let began = Instant::now();
        for (wait, item) in [(1000, 1), (30, 2)] {
            tokio::time::sleep(ms(wait)).await;
            sender.send(item).await.unwrap();
        }
        assert_eq!(batches.recv().await.unwrap(), [1, 2]);
        let before = running.summary();
        (3..=5).for_each(|item| sender.try_send(item).unwrap());
        assert_eq!(batches.recv().await.unwrap(), [3, 4, 5]);

        let times: Vec<_> = timed.try_iter().map(|t| (t.arrival() - began, t.latency())).collect();
        let expected = [(1000, 100), (1030, 70), (1100, 0), (1100, 0), (1100, 0)];
        assert_eq!(times, expected.map(|(arrival, latency)| (ms(arrival), ms(latency))));
        let (all, since) = (running.summary(), running.summary().since(&before));
        let latency = all.stage("rt").unwrap().latency().unwrap();
        assert_eq!((latency.count(), latency.misses(), latency.timer_lateness(1.0)), (5, 0, ms(0)));
        assert!((ms(100)..=ms(101)).contains(&latency.quantile(1.0)));
        assert_eq!(since.stage("rt").unwrap().latency().unwrap().quantile(1.0), ms(0));
    }

    async fn a_late_item_is_kept_as_a_miss_or_shed() {
        for (overload, kept, misses, shed) in
            [(Overload::Keep, vec![60, 45, 10], 1, 0), (Overload::Shed, vec![10], 0, 2)]
        {
            advance(SECOND).await;
            let p = Pipeline::new();
            let batching = Batching::new(1, ms(0)).deadline(ms(50)).cost(ms(10)).overload(overload);
            let batching = batching.arrival(|&age: &u64| Instant::now() - ms(age));
            let out = p.iter([60, 45, 10]).map_realtime(batching, |age| age).named("rt").collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            let (stage, latency) = summary.stage("rt").map(|s| (s, s.latency().unwrap())).unwrap();
            assert_eq!((out.get().unwrap(), latency.misses()), (kept, misses));
            assert_eq!((latency.shed(), stage.dropped()), (shed, shed));
        }
    }

    async fn a_batch_sheds_its_oldest_until_the_rest_can_make_it() {
        advance(SECOND).await;
        let p = Pipeline::new();
        let batching = Batching::new(3, ms(49)).deadline(ms(50)).cost(ms(10)).overload(Overload::Shed);
        let batching = batching.arrival(|&age: &u64| Instant::now() - ms(age));
        let out = p.iter([25, 24, 0]).map_realtime_batches(batching, |ages| ages).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(out.get().unwrap(), [[24, 0]]);
    }
}

#[derive(Debug)]
struct Cut;

impl Signal for Cut {}

on_both_runtimes! {
    async fn results_keep_their_order_at_any_backlog() {
        for (p, backlog) in pipelines().zip([7, 8, 1024].into_iter().cycle()) {
            let batching = Batching::new(7, MILLI).on(&Pool::new(3)).max_backlog(backlog);
            let out = p.iter(0..500).map_realtime(batching, |n| n * 2).collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(out.get().unwrap(), (0..500).map(|n| n * 2).collect::<Vec<_>>());
        }
    }

    async fn the_items_of_a_batch_run_in_parallel_and_rayon_stays_on_the_pool() {
        let (p, pool, both) = (Pipeline::new(), Pool::new(2), Barrier::new(2));
        let met = p.iter(0..2).map_realtime(Batching::new(2, HOUR).on(&pool), move |_| both.wait().is_leader());
        let threads = met.map_realtime_batches(Batching::new(2, HOUR).on(&pool), |batch| {
            batch.par_iter().all(|_| std::thread::current().name().unwrap().starts_with("teejoin pool"))
        });
        let on_pool = threads.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(on_pool.get().unwrap(), [true]);
    }

    async fn a_signal_releases_the_open_batch() {
        let p = Pipeline::new();
        let (sender, items) = p.sender::<u32>();
        let mut out = items.map_realtime(Batching::new(9, HOUR), |n| n).receiver();
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        running.inject(Cut).await.unwrap();
        assert_eq!(out.recv().await, Some(1));
    }

    async fn a_panic_fails_the_run_by_name_and_an_early_end_stops_an_endless_source() {
        let p = Pipeline::new();
        let _ = p.iter(0..).map_realtime(Batching::new(4, HOUR), |n| assert!(n != 9, "nine")).named("rt").count();
        assert_mentions(p.run().await.unwrap_err(), &["`rt` panicked", "nine"]);
        let p = Pipeline::new();
        let taken = p.iter(0..).map_realtime(Batching::new(4, HOUR), |n| n).take(5).count();
        p.run().await.unwrap();
        assert_eq!(taken.get().unwrap(), 5);
    }

    async fn a_spent_budget_holds_every_stage_of_its_pool_and_an_abort_ends_the_wait() {
        let pool = Pool::new(1).server(Server::sporadic(Duration::from_nanos(1), HOUR));
        let (p, calls) = (Pipeline::new(), Arc::new(()));
        let call = { let calls = Arc::clone(&calls); move |n: u32| { let _held = &calls; n } };
        let [first, second] = p.iter(0..10).map_realtime(Batching::new(1, HOUR).on(&pool), call).broadcast();
        let mut second = second.map_realtime(Batching::new(1, HOUR).on(&pool), |n| n).receiver();
        let mut first = first.receiver();
        let running = p.start().await.unwrap();
        assert_eq!(first.recv().await, Some(0));
        let error = running.shutdown(ms(50)).await.unwrap_err();
        assert_eq!((error.kind(), first.recv().await, second.recv().await), (ErrorKind::Timeout, None, None));
        until(|| Arc::strong_count(&calls) == 1).await;
    }

    async fn bad_settings_fail_validation_by_name() {
        let on = |pool: Pool| Batching::new(1, SECOND).on(&pool);
        let cases = [
            (Batching::new(0, SECOND), "`size` must be at least 1"),
            (Batching::new(8, SECOND).max_backlog(7), "`max_backlog`"),
            (Batching::new(8, SECOND).deadline(SECOND), "shorter than the `deadline`"),
            (Batching::new(8, SECOND).overload(Overload::Shed), "needs a `deadline`"),
            (on(Pool::new(0)), "`threads`"),
            (on(Pool::new(1).server(Server::deferrable(ms(2), ms(1)))), "`budget`, 2ms, is above its `period`, 1ms"),
            (on(Pool::new(1).server(Server::sporadic(ms(0), ms(0)))), "more than zero"),
            (on(Pool::new(1).server(Server::sporadic(ms(1), ms(2)).or_in_background())), "`priority`"),
            (on(Pool::new(1).schedule(Schedule::new().priority(99).or_fall_back())), "1 to 98"),
            (on(Pool::new(1).schedule(Schedule::new().cores([0, 999]).or_fall_back())), "core 999 does not exist"),
            (on(Pool::new(1).schedule(Schedule::new().cores([usize::MAX]))), "does not exist"),
            (on(Pool::new(1).schedule(Schedule::new().cores([]))), "at least one core"),
        ];
        for (batching, why) in cases {
            let p = Pipeline::new();
            let _ = p.iter(0..1).map_realtime(batching, |n| n).named("rt").count();
            let error = p.run().await.unwrap_err();
            assert_eq!(error.faults().len(), 1, "{error}");
            assert_mentions(error, &["`rt`", why]);
        }
    }
}
