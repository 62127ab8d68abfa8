//! Overlapping calls: order, timeouts, retries, dead letters and tower services.

mod keys;
mod models;
mod services;

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use teejoin::Retry;
use teejoin::stages::{Calls, DeadLetter};
use teejoin::testing::drive_flow;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::support::*;

fn steady(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(SECOND, 3 * SECOND).jitter(0.0)
}

/// `calls` with dead letters, and the sink that gathers them.
fn with_letters(
    p: &Pipeline,
    calls: Calls<u64>,
) -> (Calls<u64>, teejoin::Outcome<Vec<DeadLetter<u64>>>) {
    let (target, letters) = p.relay();
    (calls.dead_letters(target), letters.collect())
}

fn panics_on_1_and_2(n: u64) -> impl Future<Output = Result<u64, String>> {
    assert!(n != 1, "made");
    sleep(SECOND).map(move |()| if n == 2 { panic!("polled") } else { Ok(n) })
}

/// When each of the attempts on one item that always fails is made, in milliseconds.
async fn times_of_attempts(retry: Retry) -> Vec<u64> {
    let (p, log, started) = (Pipeline::new(), Log::default(), Instant::now());
    let times = log.clone();
    let results = p.iter([0]).try_map_async(Calls::new(1).retry(retry), move |_| {
        log.note(started.elapsed().as_millis()).unwrap();
        async { Err::<(), _>("down") }
    });
    results.named("fetch").for_each(drop);
    assert_mentions(p.run().await.unwrap_err(), &["`fetch`", "down"]);
    times.entries().iter().map(|time| time.parse().unwrap()).collect()
}

on_both_runtimes!(
    async fn skipped_failures_are_counted_and_the_rest_keep_their_order() {
        for p in pipelines() {
            let even = async |n| if n % 2 == 0 { Ok(n) } else { Err("odd") };
            let results = p.iter(0..20).try_map_async(Calls::new(2), even);
            let all = results.named("even").on_error(OnError::Skip).collect::<Vec<_>>();
            assert_eq!(p.run().await.unwrap().stage("even").unwrap().errors(), 10);
            assert_eq!(all.get().unwrap(), Vec::from_iter((0..20).step_by(2)));
        }
    }

    async fn blocking_calls_overlap_and_keep_their_order() {
        for p in pipelines() {
            let all_three = std::sync::Barrier::new(3);
            let results = p.iter(0..30).map_blocking(3, move |n| (all_three.wait(), n).1);
            let all = results.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), Vec::from_iter(0..30));
        }
    }

    async fn a_panic_in_a_blocking_call_fails_the_run_by_name() {
        let p = Pipeline::new();
        p.iter(0..).map_blocking(2, |n| assert!(n != 5, "five")).named("io").for_each(drop);
        let error = p.run().await.unwrap_err();
        assert_eq!((error.kind(), error.stage()), (ErrorKind::Panic, Some("io")));
    }
);

on_a_paused_clock!(
    async fn a_slow_sink_causes_no_timeout_and_no_deadlock_over_a_shared_semaphore() {
        for permits in [Semaphore::MAX_PERMITS, 8] {
            for p in pipelines() {
                let pool = Arc::new(Semaphore::new(permits));
                let work = move |time, n| {
                    pool.clone().acquire_owned().then(move |permit| async move {
                        sleep(time).await;
                        permit.map(|_| n).map_err(StageError::from)
                    })
                };
                let (call, calls) = (work.clone(), Calls::new(8).timeout(100 * MILLI));
                let results = p.iter(0..40).try_map_async(calls, move |n| call(30 * MILLI, n));
                let sink = Then::new(move |n| work(SECOND, n));
                let all = results.through("sink", sink).collect::<Vec<_>>();
                p.run().await.unwrap();
                assert_eq!(all.get().unwrap(), Vec::from_iter(0..40));
            }
        }
    }

    async fn an_item_that_always_fails_is_tried_three_times_and_becomes_one_dead_letter() {
        for p in pipelines() {
            let (calls, letters) = with_letters(&p, Calls::new(2).retry(Retry::attempts(3)));
            let made = Log::default();
            let log = made.clone();
            let results = p.iter(0..5).try_map_async(calls, move |n| {
                log.note(n).unwrap();
                async move { if n == 2 { Err(io::Error::other("poison")) } else { Ok(n) } }
            });
            let all = results.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), [0, 1, 3, 4]);
            assert_eq!(made.entries().iter().filter(|n| *n == "2").count(), 3);
            let [letter] = letters.get().unwrap().try_into().unwrap();
            assert_eq!(letter.cause().downcast_ref::<io::Error>().unwrap().to_string(), "poison");
            assert_eq!((letter.attempts(), letter.into_input()), (3, 2));
        }
    }

    async fn the_pause_doubles_up_to_its_limit_and_jitter_only_shortens_it() {
        assert_eq!(times_of_attempts(steady(5)).await, [0, 1000, 3000, 6000, 9000]);
        fastrand::seed(1);
        let times = times_of_attempts(steady(40).backoff(SECOND, SECOND).jitter(0.5)).await;
        let pauses: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(pauses.iter().all(|pause| (500..=1000).contains(pause)), "{pauses:?}");
        assert!(pauses.iter().any(|&pause| pause < 700) && pauses.iter().any(|&pause| pause > 800));
    }

    async fn each_attempt_has_its_own_timeout_which_cancels_it() {
        let (p, started, held) = (Pipeline::new(), Instant::now(), Arc::new(Semaphore::new(1)));
        let (calls, letters) = with_letters(&p, Calls::new(1).timeout(5 * SECOND).retry(steady(2)));
        let results = p.iter([7]).try_map_async(calls, move |_| {
            let permit = held.clone().try_acquire_owned().unwrap();
            sleep(HOUR).map(|()| StageResult::Ok(permit))
        });
        results.for_each(drop);
        p.run().await.unwrap();
        assert_eq!(started.elapsed(), 11 * SECOND);
        let [letter] = letters.get().unwrap().try_into().unwrap();
        let cause = letter.cause().downcast_ref::<io::Error>().unwrap();
        assert_eq!((cause.kind(), letter.attempts()), (io::ErrorKind::TimedOut, 2));
    }

    async fn a_fatal_error_is_not_retried_skipped_or_made_a_dead_letter() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let (calls, _letters) = with_letters(&p, Calls::new(2).retry(steady(3)));
        let fatal = async |_| Err::<(), _>(StageError::fatal("no cure"));
        p.iter(0..3).try_map_async(calls, fatal).on_error(OnError::Skip).for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["`try_map_async#1`", "no cure"]);
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    async fn a_call_that_panics_as_it_is_made_or_polled_is_a_dead_letter_and_is_not_retried() {
        for calls in [Calls::new(2), Calls::new(2).unordered(), Calls::new(2).by_key(|n| n % 2)] {
            let p = Pipeline::new();
            let (calls, letters) = with_letters(&p, calls.retry(steady(3)));
            let all = p.iter(0..6).try_map_async(calls, panics_on_1_and_2).count();
            p.run().await.unwrap();
            let mut letters = letters.get().unwrap();
            letters.sort_by_key(|letter| *letter.input());
            let facts =
                letters.iter().map(|it| (*it.input(), it.attempts(), it.cause().to_string()));
            let cause = |text| format!("the call panicked: {text}");
            assert_eq!(Vec::from_iter(facts), [(1, 1, cause("made")), (2, 1, cause("polled"))]);
            assert_eq!(all.get().unwrap(), 4);
        }
    }

    async fn without_dead_letters_a_panic_of_a_call_fails_the_run() {
        for (item, text) in [(1, "made"), (2, "polled")] {
            for calls in [Calls::new(2), Calls::new(2).by_key(|n| n % 2)] {
                let p = Pipeline::new();
                let results =
                    p.iter([item]).try_map_async(calls.retry(steady(3)), panics_on_1_and_2);
                results.on_error(OnError::Skip).for_each(drop);
                let error = p.run().await.unwrap_err();
                assert_eq!((error.kind(), error.stage()), (ErrorKind::Panic, Some("calls#1")));
                assert_mentions(error, &[text]);
            }
        }
    }

    async fn items_need_not_be_clone_without_retries_or_dead_letters() {
        struct Unique(u8);
        let (p, calls) = (Pipeline::new(), Calls::new(1).timeout(SECOND));
        let results = p.iter([Unique(3)]).try_map_async(calls, async |n| StageResult::Ok(n.0));
        let all = results.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [3]);
    }

    async fn a_signal_keeps_its_place_among_unordered_and_keyed_calls() {
        for calls in [Calls::new(8).unordered(), Calls::new(8).by_key(|n| n % 2)] {
            let wait = |n: u32| sleep(n * SECOND).map(move |()| StageResult::Ok(n));
            let (input, mut output, run) = drive_flow(|flow| flow.try_map_async(calls, wait)).await;
            input.send_all([9, 4]);
            input.raise(Mark);
            input.send(1);
            input.close();
            output.expect([4, 9]).await;
            output.expect_signal::<Mark>().await;
            output.expect([1]).await;
            run.expect_success().await;
        }
    }

    async fn a_stalled_reader_stops_the_calls() {
        let (p, made) = (Pipeline::new().capacity(4), Log::default());
        let log = made.clone();
        let call = move |n: u64| std::future::ready(log.note(n));
        let _unread = p.iter(0..).try_map_async(Calls::new(8), call).receiver();
        let _running = p.start().await.unwrap();
        sleep(HOUR).await;
        // The output pipe, the pipe between the two stages, and the calls.
        assert!((4 + 8..=4 + 8 + 8).contains(&made.entries().len()));
    }

    async fn a_reader_that_leaves_cancels_the_calls_in_flight_and_they_are_counted() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let wait = |time| sleep(time).map(StageResult::Ok);
        let results = p.iter([SECOND, HOUR, HOUR]).try_map_async(Calls::new(3), wait);
        results.take(1).for_each(drop);
        assert_eq!(p.run().await.unwrap().stage("calls#1").unwrap().dropped(), 2);
        assert_eq!(started.elapsed(), SECOND);
        until_no_task_is_left().await;
    }

    async fn a_shutdown_waits_for_retries_until_its_deadline_and_leaves_no_task() {
        for (grace, stuck) in [(HOUR, None), (2 * SECOND, Some("calls#1"))] {
            let p = Pipeline::new();
            let (calls, letters) = with_letters(&p, Calls::new(2).retry(steady(3)));
            let (sender, items) = p.sender();
            items.try_map_async(calls, async |_| Err::<(), _>("down")).for_each(drop);
            sender.send(1).await.unwrap();
            let result = p.start().await.unwrap().shutdown(grace).await;
            assert_eq!(result.as_ref().err().and_then(teejoin::Error::stage), stuck);
            assert_eq!(letters.get().ok().map(|all| all.len()), stuck.is_none().then_some(1));
            until_no_task_is_left().await;
        }
    }

    async fn settings_out_of_range_fail_validation_by_stage_and_name() {
        let p = Pipeline::new();
        let fine = async |n: u64| StageResult::Ok(n);
        let zeros = Calls::new(0).timeout(Duration::ZERO).retry(Retry::attempts(0));
        p.iter(0..1)
            .try_map_async(zeros, fine)
            .named("a")
            .try_map_async(Calls::new(1).retry(steady(2).jitter(f64::NAN)), fine)
            .named("b")
            .try_map_async(Calls::new(1).retry(steady(2).backoff(HOUR, SECOND)), fine)
            .named("c")
            .map_async_unordered(0, async |n| n)
            .map_async_by_key(0, |n| *n, async |n| n)
            .map_blocking(0, |n| n)
            .for_each(drop);
        let error = p.run().await.unwrap_err();
        let faults = [
            "`a`: `limit`",
            "`a`: `timeout`",
            "`a`: `attempts`",
            "`b`: `jitter`",
            "`c`: the first pause of `backoff`",
            "`map_async_unordered#1`: `limit`",
            "`map_async_by_key#1`: `limit`",
            "`map_blocking#1`: `limit`",
        ];
        assert_eq!(error.faults().len(), faults.len());
        assert_mentions(error, &faults);
    }

    async fn the_largest_settings_mean_no_limit() {
        let (p, calls) = (Pipeline::new(), Calls::new(usize::MAX).timeout(Duration::MAX));
        let calls = calls.retry(Retry::attempts(u32::MAX).backoff(Duration::MAX, Duration::MAX));
        let wait = |n| sleep(SECOND).map(move |()| StageResult::Ok(n));
        let (started, all) = (Instant::now(), p.iter(0..2000).try_map_async(calls, wait));
        let all = all.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!((all.get().unwrap(), started.elapsed()), (Vec::from_iter(0..2000), SECOND));
    }
);
