//! Batches by count, bytes, time and key.

use super::*;

async fn one_hot_key_among(one_offs: u32) {
    const HOT: u32 = u32::MAX;
    // Every 300 ms, a hundredth of the one-off keys, with the hot key 20 times among them.
    let (per_round, gap) = (one_offs / 100, one_offs / 2_000);
    let round = move |round: u32| {
        let keys = round * per_round..(round + 1) * per_round;
        keys.flat_map(move |key| [key, HOT].into_iter().take(1 + usize::from((key + 1) % gap == 0)))
    };
    let p = Pipeline::new();
    let rounds = arrivals(&p, &Vec::from_iter((0..100).map(|n| n * 300)), 45_000);
    let keys = rounds.flat_map(move |at| round(at as u32 / 300));
    let limits = BatchLimits::new(usize::MAX, 10 * SECOND);
    let batches = keys.batch_by_key(limits, 1_000, |key| *key).named("batch").capacity(1_024);
    let hot = timed(batches.filter_map(|(key, batch)| {
        assert!(key == HOT || batch == [key]);
        (key == HOT).then_some(batch.len())
    }));
    let summary = p.run().await.unwrap();
    assert_eq!(hot.get().unwrap(), [(10_000, 680), (20_200, 680), (30_400, 640)]);
    assert_eq!(counts(&summary, "batch"), (u64::from(one_offs) + 2_000, u64::from(one_offs) + 3));
}

on_a_paused_clock! {
    async fn a_batch_leaves_a_second_after_its_first_item_and_never_while_idle() {
        let times = [10_000, 10_300, 10_600, 10_900, 11_200, 11_500];
        let expected = [(11_000, times[..4].to_vec()), (12_200, times[4..].to_vec())];
        assert_timed(|p| arrivals(p, &times, 20_000).batch(100, SECOND), &expected, 0).await;
    }

    async fn a_full_batch_leaves_at_once_and_the_next_gets_its_whole_timeout() {
        let expected = [(100, vec![0, 100]), (1_900, vec![900])];
        assert_timed(|p| arrivals(p, &[0, 100, 900], 5_000).batch(2, SECOND), &expected, 0).await;
    }

    async fn only_a_single_item_can_exceed_the_limit_in_bytes() {
        let limits = || BatchLimits::new(3, SECOND).max_bytes(10, |n| *n);
        let expected = [vec![4, 6], vec![7], vec![4], vec![25], vec![1, 0, 1], vec![2]];
        let build = |p: &Pipeline| p.iter([4, 6, 7, 4, 25, 1, 0, 1, 2]).batch_with(limits());
        assert_timed(build, &expected.map(|batch| (0, batch)), 0).await;
    }

    async fn each_key_has_its_own_deadline() {
        let build = |p: &Pipeline| {
            let items = arrivals(p, &[0, 101, 202, 303, 400, 500], 5_000);
            items.batch_by_key(BatchLimits::new(3, SECOND), 10, |n| n % 2)
        };
        let expected =
            [(400, (0, vec![0, 202, 400])), (1_101, (1, vec![101, 303])), (1_500, (0, vec![500]))];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_hot_key_keeps_its_rhythm_while_one_off_keys_are_evicted() {
        one_hot_key_among(100_000).await;
    }
}

#[test]
#[ignore = "takes over ten seconds in a debug build"]
fn a_hot_key_keeps_its_rhythm_among_a_million_one_off_keys() {
    run_on(Runtime::PausedClock, async || one_hot_key_among(1_000_000).await);
}
