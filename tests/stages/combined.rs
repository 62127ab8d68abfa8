//! Stages of different families in one graph.

use std::time::{SystemTime, UNIX_EPOCH};

use teejoin::stages::{BatchLimits, Calls, Distribute, Follow, LineOptions, Replicas, Throttle};

use crate::support::*;

fn time_of(second: &u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(*second)
}

/// The size of the first window of 10 s, from a source that gives 15 and then stays open.
async fn first_window(build: impl FnOnce(&Pipeline, Flow<u64>) -> Flow<u64>) -> u64 {
    let p = Pipeline::new();
    let seconds = build(&p, p.stream(stream::iter(0..15).chain(stream::pending())));
    let windows = seconds.tumbling_window(10 * SECOND).event_time(time_of).collect();
    let count = windows.take(1).fold(0, |_, window| window.count());
    tokio::time::timeout(HOUR, p.run()).await.expect("the window never closed").unwrap();
    count.get().unwrap()
}

fn by_key(flow: Flow<u64>, ways: usize) -> Vec<Flow<u64>> {
    flow.distribute(ways, Distribute::by_key(|key: &u64| *key))
}

on_a_paused_clock! {
    async fn watermarks_stay_behind_items_that_are_batched_delayed_and_reordered() {
        let count = first_window(|_, seconds| {
            let batched = seconds.watermarks(time_of, Duration::ZERO).batch(4, SECOND).flatten();
            let paced = batched.throttle(Throttle::new(5, SECOND)).delay(SECOND, 3);
            let reordered = paced.map_async_unordered(4, |n| async move {
                tokio::time::sleep(Duration::from_secs(20 - n)).await;
                n
            });
            let called = reordered.try_map_async(Calls::new(2), async |n| Ok::<_, String>(n));
            called.replicate("copies", Replicas::unordered(2), |share| share.map(|n| n))
        });
        assert_eq!(count.await, 10);
    }

    async fn watermarks_raised_after_a_triggered_stage_close_windows() {
        let count = first_window(|p, seconds| {
            let (metered, readings) = seconds.throughput_on(p.clock(SECOND));
            readings.for_each(drop);
            metered.delay_until(p.clock(SECOND), 100).watermarks(time_of, Duration::ZERO)
        });
        assert_eq!(count.await, 10);
    }

    async fn a_share_of_the_keys_can_be_split_again_by_the_same_key() {
        let p = Pipeline::new();
        let mut halves = by_key(p.iter(0..1_000), 2);
        let mut counts: Vec<_> = by_key(halves.remove(0), 4).into_iter().map(Flow::count).collect();
        let copies = halves.remove(0).replicate("copies", Replicas::by_key(2, |n: &u64| *n), |f| {
            f.tumbling_window(usize::MAX).collect()
        });
        counts.push(copies.count());
        p.run().await.unwrap();

        let counts: Vec<_> = counts.iter().map(|count| count.get().unwrap()).collect();
        assert!(counts[..4].iter().all(|&items| items > 60), "{counts:?}");
        assert_eq!(counts[4], 2, "each copy gets items, and so gives a window");
    }

    async fn all_bad_settings_of_a_stage_are_listed_at_once() {
        const ZERO: Duration = Duration::ZERO;
        let p = Pipeline::new();
        let paced = p.iter([1]).delay(ZERO, 0).throttle(Throttle::new(0, ZERO).burst(0));
        let batches = paced.batch_by_key(BatchLimits::new(0, SECOND).max_bytes(0, |_| 1), 0, |n| *n);
        let windows = batches.tumbling_window(0).max_open(0).collect();
        let follow = Follow::new("").interval(ZERO).lines(LineOptions::new().max_bytes(0));
        let join = windows.join_within(p.follow_lines(follow), ZERO, |_| (), |_| ());
        join.max_items(0).inner().for_each(drop);

        let error = p.run().await.unwrap_err();
        let expected: [(_, &[_]); 6] = [
            ("delay#1", &["`duration`", "`limit`"]),
            ("throttle#1", &["`items`", "`period`", "`burst`"]),
            ("batch_by_key#1", &["`size`", "`max_bytes`", "`max_keys`"]),
            ("tumbling_window#1", &["`size`", "`max_open`"]),
            ("follow_lines#1", &["`path`", "`interval`", "`max_bytes`"]),
            ("join_within#1", &["`within`", "`max_items`"]),
        ];
        for (stage, settings) in expected {
            let fault = error.faults().iter().find(|fault| fault.stage() == Some(stage));
            assert_mentions(fault.expect(stage).message(), settings);
        }
    }
}
