//! Rate limits by key, as a handle and as a stage.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use teejoin::testing::simulate;
use tokio::time::{sleep, timeout};

use super::*;
use crate::connectors::Warnings;

fn one_per(seconds: u32) -> Throttle {
    Throttle::new(1, seconds * SECOND)
}

fn limit_of(rate: Throttle) -> RateLimit<u64> {
    RateLimit::new(rate).unwrap()
}

/// When each of so many callers, who come at once, is let through for key 0.
async fn times(limit: &RateLimit<u64>, callers: usize) -> Vec<u128> {
    let start = Instant::now();
    join_all((0..callers).map(|_| limit.acquire(&0).map(|()| start.elapsed().as_millis()))).await
}

/// The same, with a change after 5 s.
async fn times_with(limit: &RateLimit<u64>, callers: usize, change: impl FnOnce()) -> Vec<u128> {
    tokio::join!(times(limit, callers), sleep(5 * SECOND).map(|()| change())).0
}

on_a_paused_clock! {
    async fn callers_of_one_key_are_served_in_order_and_other_keys_at_once() {
        let limit = limit_of(one_per(2).burst(2));
        assert_eq!(times(&limit, 4).await, [0, 0, 2_000, 4_000]);
        assert_eq!([0, 1, 1, 1].map(|key| limit.try_acquire(&key)), [false, true, true, false]);
    }

    async fn a_new_rate_holds_at_once_for_those_who_wait_and_they_keep_what_they_have_earned() {
        for (seconds, expected) in [(2, [0, 6_000, 8_000]), (20, [0, 15_000, 35_000])] {
            let limit = limit_of(one_per(10));
            let set = || limit.set(0, one_per(seconds)).unwrap();
            assert_eq!(times_with(&limit, 3, set).await, expected);
            let limit = limit_of(one_per(10));
            let set_default = || limit.set_default(one_per(seconds)).unwrap();
            assert_eq!(times_with(&limit, 3, set_default).await, expected);
        }
    }

    async fn a_keys_own_rate_outlasts_a_new_default_until_it_is_reset() {
        let limit = limit_of(one_per(100));
        limit.set(0, one_per(10)).unwrap();
        let set_default = || limit.set_default(one_per(2)).unwrap();
        assert_eq!(times_with(&limit, 2, set_default).await, [0, 10_000]);
        assert_eq!(times_with(&limit, 2, || limit.reset(&0)).await, [6_000, 8_000]);
    }

    async fn setting_a_rate_again_gives_no_new_burst_and_a_smaller_burst_cuts_the_savings() {
        let limit = limit_of(one_per(1).burst(10));
        assert!(limit.try_acquire(&0));
        limit.set(0, one_per(1).burst(2)).unwrap();
        assert_eq!(times(&limit, 3).await, [0, 0, 1_000]);
        limit.set(0, one_per(1).burst(2)).unwrap();
        assert!(!limit.try_acquire(&0));
    }

    async fn a_cancelled_wait_costs_nothing_and_nobody_passes_those_who_wait() {
        let limit = limit_of(one_per(10));
        limit.acquire(&0).await;
        let (cancelled, next) = tokio::join!(timeout(SECOND, limit.acquire(&0)), times(&limit, 1));
        assert!(cancelled.is_err());
        assert_eq!(next, [10_000]);
        let mut waiting = Box::pin(limit.acquire(&0));
        assert!(waiting.as_mut().now_or_never().is_none());
        sleep(HOUR).await;
        assert!(!limit.try_acquire(&0));
        drop(waiting);
        assert!(limit.try_acquire(&0));
    }

    async fn idle_keys_are_forgotten_but_not_their_own_rates_or_those_in_debt() {
        let limit = RateLimit::new(one_per(1)).unwrap();
        let (alive, own) = (Arc::new(()), (0, Arc::new(())));
        limit.set(own.clone(), one_per(100_000)).unwrap();
        assert!(limit.try_acquire(&own));
        for key in 1..10_000 {
            limit.acquire(&(key, alive.clone())).await;
            sleep(100 * MILLI).await;
            assert!(Arc::strong_count(&alive) < 100);
        }
        assert!(!limit.try_acquire(&own));
    }

    async fn bad_settings_are_refused_by_name_and_change_nothing() {
        let zeros = Throttle::new(0, Duration::ZERO).burst(0);
        assert_mentions(RateLimit::<u64>::new(zeros).unwrap_err(), &["`items`", "`period`", "`burst`"]);
        let limit = limit_of(one_per(1));
        assert_mentions(limit.set(0, one_per(5).dropping()).unwrap_err(), &["`dropping`"]);
        assert_mentions(limit.set_default(one_per(0)).unwrap_err(), &["`period`"]);
        assert_eq!(times(&limit, 2).await, [0, 1_000]);
    }

    async fn the_largest_rates_do_not_overflow() {
        let limit = limit_of(Throttle::new(1, Duration::MAX));
        let largest = || limit.set(0, Throttle::new(usize::MAX, Duration::MAX).burst(usize::MAX));
        assert_eq!(times_with(&limit, 2, || largest().unwrap()).await[0], 0);
        limit.set(0, Throttle::new(usize::MAX, Duration::from_nanos(1))).unwrap();
        assert!(timeout(SECOND, limit.acquire(&0)).await.is_ok());
    }

    async fn a_key_reaches_a_rate_finer_than_the_timer_and_does_not_exceed_it() {
        for rate in [300, 20_000] {
            let (p, limit) = (Pipeline::new(), limit_of(Throttle::new(rate, SECOND)));
            let out = timed(p.iter(0..=rate).throttle_by_key(limit, |_| 0));
            p.run().await.unwrap();
            assert_eq!(out.get().unwrap().last(), Some(&(1_000, rate)));
        }
    }

    async fn a_key_that_waits_holds_up_no_other_until_more_than_a_pipe_of_items_wait() {
        for (waiting, millis) in [(10, 0), (11, 1_000)] {
            let (p, warnings) = (Pipeline::new(), Warnings::capture());
            let items = p.iter((0..=waiting).chain([100])).capacity(10);
            let out = timed(items.throttle_by_key(limit_of(one_per(1)), |n| n / 100));
            p.run().await.unwrap();
            assert!(out.get().unwrap().contains(&(millis, 100)));
            assert_eq!(warnings.that_say("all keys wait").len(), usize::from(millis > 0));
        }
    }

    async fn items_within_their_rates_cause_no_warning() {
        let (p, warnings) = (Pipeline::new().capacity(10), Warnings::capture());
        let paced = p.iter(0..100).throttle_by_key(limit_of(one_per(1).burst(100)), |n| n % 2);
        let count = paced.count();
        p.run().await.unwrap();
        assert_eq!((count.get().unwrap(), warnings.that_say("all keys wait").len()), (100, 0));
    }
}

#[test]
fn a_running_stage_keeps_each_keys_order_and_takes_a_new_rate() {
    simulate(0..30, async || {
        let (p, limit) = (Pipeline::new(), limit_of(one_per(10)));
        let out = timed(p.iter(0..6).throttle_by_key(limit.clone(), |n| n % 2));
        let running = p.start().await.unwrap();
        sleep(5 * SECOND).await;
        limit.set(1, one_per(2)).unwrap();
        running.wait().await.unwrap();
        let mut out: Vec<_> =
            out.get().unwrap().iter().map(|(at, n)| ((at + 500) / 1000, *n)).collect();
        out.sort();
        assert_eq!(out, [(0, 0), (0, 1), (6, 3), (8, 5), (10, 2), (20, 4)]);
    });
}
