//! Delays, rate limits and debouncing.

use super::*;

fn one_per_4_s() -> Throttle {
    Throttle::new(1, 4 * SECOND)
}

on_a_paused_clock! {
    async fn a_throttle_makes_an_early_item_wait() {
        let build = |p: &Pipeline| {
            arrivals(p, &[2_000, 5_000, 17_000], 17_000).throttle(one_per_4_s())
        };
        assert_timed(build, &[(2_000, 2_000), (6_000, 5_000), (17_000, 17_000)], 0).await;
    }

    async fn a_dropping_throttle_counts_an_early_item() {
        let limit = one_per_4_s().dropping();
        let build = |p: &Pipeline| arrivals(p, &[2_000, 5_000, 17_000], 17_000).throttle(limit);
        assert_timed(build, &[(2_000, 2_000), (17_000, 17_000)], 1).await;
    }

    async fn a_long_lull_earns_one_burst_and_no_more() {
        let limit = one_per_4_s().burst(2);
        let build = |p: &Pipeline| {
            arrivals(p, &[0, 1, 60_000, 60_001, 60_002], 60_002).throttle(limit)
        };
        let expected = [(0, 0), (1, 1), (60_000, 60_000), (60_001, 60_001), (64_000, 60_002)];
        assert_timed(build, &expected, 0).await;
    }

    async fn rates_finer_than_the_timer_are_reached_and_not_exceeded() {
        for rate in [300, 700, 20_000] {
            let p = Pipeline::new();
            let out = timed(p.iter(0..=rate).throttle(Throttle::new(rate, SECOND)));
            p.run().await.unwrap();
            assert_eq!(out.get().unwrap().last(), Some(&(1_000, rate)));
        }
    }

    async fn a_throttle_that_nothing_reads_counts_the_item_that_waits() {
        let (p, start) = (Pipeline::new(), Instant::now());
        let paced = arrivals(&p, &[0, 100], 100).throttle(one_per_4_s()).named("throttle");
        paced.delay(SECOND, 10).take(1).for_each(drop);
        assert_eq!(p.run().await.unwrap().stage("throttle").unwrap().dropped(), 1);
        assert_eq!(start.elapsed(), SECOND);
    }

    async fn a_delay_shifts_each_item_even_past_the_end_of_its_input() {
        let build = |p: &Pipeline| arrivals(p, &[0, 100, 1_500], 1_500).delay(SECOND, 10);
        assert_timed(build, &[(1_000, 0), (1_100, 100), (2_500, 1_500)], 0).await;
    }

    async fn a_delay_takes_no_more_than_its_limit() {
        let expected = [(1_000, 0), (1_000, 1), (2_000, 2), (2_000, 3), (3_000, 4)];
        assert_timed(|p| p.iter(0..5).delay(SECOND, 2), &expected, 0).await;
    }

    async fn a_delay_that_nothing_reads_counts_its_items_and_does_not_wait_for_them() {
        let (p, start) = (Pipeline::new(), Instant::now());
        arrivals(&p, &[0, 500, 600], 600).delay(SECOND, 10).named("delay").take(1).for_each(drop);
        assert_eq!(p.run().await.unwrap().stage("delay").unwrap().dropped(), 2);
        assert_eq!(start.elapsed(), SECOND);
    }

    async fn each_trigger_releases_what_waits_even_after_the_input_has_ended() {
        let build = |p: &Pipeline| {
            arrivals(p, &[100, 200, 2_500], 2_600).delay_until(p.clock(SECOND), 10)
        };
        assert_timed(build, &[(1_000, 100), (1_000, 200), (3_000, 2_500)], 0).await;
    }

    async fn once_the_trigger_has_ended_nothing_is_kept_back() {
        let build = |p: &Pipeline| {
            arrivals(p, &[100, 200, 900], 2_000).delay_until(arrivals(p, &[], 500), 1)
        };
        assert_timed(build, &[(500, 100), (500, 200), (900, 900)], 0).await;
    }

    async fn debouncing_keeps_the_last_of_each_flurry_and_counts_the_rest() {
        let build = |p: &Pipeline| {
            arrivals(p, &[0, 900, 1_800, 5_000, 5_100], 5_200).debounce(SECOND)
        };
        assert_timed(build, &[(2_800, 1_800), (5_200, 5_100)], 3).await;
    }
}
