//! Stages that depend on the clock, which is paused here. Times are in milliseconds.

mod batch;
mod models;
mod pacing;
mod rate_limit;
mod watching;

use teejoin::Outcome;
use teejoin::stages::{BatchLimits, RateLimit, Throttle};
use tokio::time::{Instant, sleep_until};

use crate::support::*;
use crate::transform::{
    Body, assert_loop_waits_for, assert_refused, assert_signal_keeps_its_place,
};

/// A source that sends each of `times` at that time, and finishes at `end`.
pub fn arrivals(p: &Pipeline, times: &[u64], end: u64) -> Flow<u64> {
    let start = Instant::now();
    let events: Vec<_> = times.iter().map(|at| (*at, Some(*at))).chain([(end, None)]).collect();
    p.stream(stream::iter(events).filter_map(move |(at, item)| async move {
        sleep_until(start + Duration::from_millis(at)).await;
        item
    }))
}

/// Collects each item with the time at which it came.
pub fn timed<T: Send + 'static>(flow: Flow<T>) -> Outcome<Vec<(u64, T)>> {
    let start = Instant::now();
    flow.map(move |item| (start.elapsed().as_millis() as u64, item)).collect()
}

/// Checks what comes out of `build` and when, under every fusion and capacity.
pub async fn assert_timed<T>(
    build: impl Fn(&Pipeline) -> Flow<T>,
    expected: &[(u64, T)],
    dropped: u64,
) where
    T: PartialEq + std::fmt::Debug + Send + 'static,
{
    for p in pipelines() {
        let out = timed(build(&p).named("tested"));
        let summary = p.run().await.unwrap();
        assert_eq!(out.get().unwrap(), expected);
        assert_eq!(summary.stage("tested").unwrap().dropped(), dropped);
    }
}

fn by_parity(items: Flow<u64>, max_keys: usize) -> Flow<u64> {
    let batches = items.batch_by_key(BatchLimits::new(100, SECOND), max_keys, |n| n % 2);
    batches.flat_map(|(_, batch)| batch)
}

fn metered(items: Flow<u64>, period: Duration) -> Flow<u64> {
    let (items, readings) = items.throughput(period);
    readings.for_each(drop);
    items
}

fn never_triggered(items: Flow<u64>) -> Flow<u64> {
    let [items, trigger] = items.broadcast();
    items.delay_until(trigger.filter(|_| false), 10)
}

/// Stages that keep items for a while and lose none.
const KEEPERS: [Body; 6] = [
    |f| f.delay(SECOND, 1),
    |f| f.delay(SECOND, 100),
    |f| f.throttle(Throttle::new(1, SECOND)),
    |f| f.throttle_by_key(RateLimit::new(Throttle::new(1, SECOND)).unwrap(), |_| ()),
    |f| f.batch(100, SECOND).flatten(),
    |f| by_parity(f, 2),
];

on_a_paused_clock! {
    async fn settings_of_zero_fail_validation_by_stage_and_name() {
        const ZERO: Duration = Duration::ZERO;
        fn no_bytes() -> BatchLimits<u64> {
            BatchLimits::new(1, SECOND).max_bytes(0, |_| 1)
        }
        assert_refused(&[
            (|f| f.delay(ZERO, 1), "delay#1", "duration"),
            (|f| f.delay(SECOND, 0), "delay#1", "limit"),
            (|f| { let [a, b] = f.broadcast(); a.delay_until(b, 0) }, "delay_until#1", "limit"),
            (|f| f.throttle(Throttle::new(0, SECOND)), "throttle#1", "items"),
            (|f| f.throttle(Throttle::new(1, ZERO)), "throttle#1", "period"),
            (|f| f.throttle(Throttle::new(1, SECOND).burst(0)), "throttle#1", "burst"),
            (|f| f.debounce(ZERO), "debounce#1", "quiet"),
            (|f| f.idle_timeout(ZERO), "idle_timeout#1", "timeout"),
            (|f| metered(f, ZERO), "throughput#1", "period"),
            (|f| f.batch(0, SECOND).flatten(), "batch#1", "size"),
            (|f| f.batch_with(no_bytes()).flatten(), "batch#1", "max_bytes"),
            (|f| by_parity(f, 0), "batch_by_key#1", "max_keys"),
        ])
        .await;
        let p = Pipeline::new();
        p.clock(ZERO).for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["clock#1", "`period`"]);
    }

    async fn the_largest_settings_do_not_overflow() {
        const MAX: Duration = Duration::MAX;
        let p = Pipeline::new();
        let items = metered(p.iter(0..3).delay_until(p.clock(MAX).auxiliary(), usize::MAX), MAX);
        let limit = Throttle::new(usize::MAX, MAX).burst(usize::MAX);
        let items = items.throttle(limit).idle_timeout(MAX);
        let limits = BatchLimits::new(usize::MAX, MAX).max_bytes(usize::MAX, |_| usize::MAX - 1);
        let batches = items.batch_with(limits).debounce(MAX).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(batches.get().unwrap(), [[2]]);
    }

    async fn a_signal_keeps_its_place_among_the_items_kept() {
        for body in KEEPERS {
            assert_signal_keeps_its_place(body, &[1, 2], &[3, 4]).await;
        }
        assert_signal_keeps_its_place(|f| f.debounce(SECOND), &[2], &[4]).await;
        assert_signal_keeps_its_place(never_triggered, &[1, 2], &[3, 4]).await;
    }

    async fn a_shutdown_delivers_the_items_kept() {
        for body in KEEPERS.into_iter().chain([never_triggered, Flow::delay_until_end]) {
            for p in pipelines() {
                let endless = p.stream(stream::iter([2, 4, 6]).chain(stream::pending()));
                let out = body(endless.capacity(3)).collect::<Vec<_>>();
                p.run_until(tokio::time::sleep(MILLI), 10 * SECOND).await.unwrap();
                assert_eq!(out.get().unwrap(), [2, 4, 6]);
            }
        }
    }

    async fn a_loop_waits_for_the_items_kept() {
        for body in KEEPERS {
            assert_loop_waits_for(body, &[3, 2, 3], 11).await;
        }
        assert_loop_waits_for(|f| f.debounce(SECOND), &[3], 4).await;
    }

    async fn a_meter_and_an_idle_timeout_do_not_keep_a_loop_alive() {
        assert_loop_waits_for(|f| metered(f, SECOND).idle_timeout(SECOND), &[3], 4).await;
    }
}
