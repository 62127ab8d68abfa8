//! The lookup join, and the join within a time. An item is its own time, in milliseconds.

use std::collections::HashMap;

use teejoin::Watermark;
use teejoin::stages::{JoinWithin, Throttle};
use teejoin::testing::{Feeder, Probe, TestRun};

use crate::support::*;
use crate::time::{arrivals, assert_timed};
use crate::transform::assert_refused;
use crate::window::{at, ms, rows};

fn by_parity(left: Flow<u64>, right: Flow<u64>, within: Duration) -> JoinWithin<u64, u64, u64> {
    left.join_within(right, within, |n| n % 2, |n| n % 2)
}

on_a_paused_clock! {
    async fn settings_of_zero_fail_validation_by_stage_and_name() {
        fn join(items: Flow<u64>, within: Duration, max_items: usize) -> Flow<u64> {
            let [left, right] = items.broadcast();
            by_parity(left, right, within).max_items(max_items).inner().map(|pair| pair.0)
        }
        assert_refused(&[
            (|f| join(f, Duration::ZERO, 1), "join_within#1", "within"),
            (|f| join(f, SECOND, 0), "join_within#1", "max_items"),
        ])
        .await;
    }

    async fn a_lookup_waits_for_the_whole_table() {
        let build = |p: &Pipeline| {
            let table = arrivals(p, &[101, 202, 301], 500).map(|n| (n % 10, n));
            p.iter([1, 3, 2]).lookup_join(table, |n| *n).inner()
        };
        assert_timed(build, &[(500, (1, 301)), (500, (2, 202))], 2).await;
    }

    async fn a_table_that_a_shutdown_cuts_short_is_not_used() {
        for p in pipelines() {
            let table = p.iter(0..20_000_u64).named("rows").throttle(Throttle::new(1, SECOND));
            let (sender, items) = p.sender::<u64>();
            let mut pairs = items.lookup_join(table.map(|n| (n, n)), |n| *n).left().receiver();
            let running = p.start().await.unwrap();
            sender.send(19_999).await.unwrap();
            let error = running.shutdown(10 * HOUR).await.unwrap_err();
            assert_mentions(error, &["`rows` was stopped before the whole table"]);
            assert_eq!(pairs.recv().await, None);
        }
    }

    async fn a_lookup_can_give_every_row_of_a_key() {
        let build = |p: &Pipeline| {
            let table = p.iter([(1, 'a'), (2, 'b'), (1, 'c')]);
            p.iter([1, 3]).lookup_join(table, |n| *n).every_match().left()
        };
        assert_timed(build, &[(0, (1, Some('a'))), (0, (1, Some('c'))), (0, (3, None))], 0).await;
    }

    async fn an_item_with_no_partner_leaves_when_its_time_is_up() {
        let build = |p: &Pipeline| {
            let (left, right) = (arrivals(p, &[0, 1], 9_000), arrivals(p, &[10, 8_500], 9_000));
            let (join, left, right) = by_parity(left, right, SECOND).with_unmatched();
            join.inner().for_each(drop);
            left.merge(right)
        };
        assert_timed(build, &[(1_002, 1), (9_000, 8_500)], 0).await;
    }

    async fn a_live_lookup_sees_the_rows_so_far_and_ends_with_its_items() {
        let build = |p: &Pipeline| {
            let table = arrivals(p, &[100, 300], u64::from(u32::MAX)).map(|n| ((), n));
            arrivals(p, &[0, 200, 400], 500).lookup_join(table, |_| ()).live().left()
        };
        let expected = [(0, (0, None)), (200, (200, Some(100))), (400, (400, Some(300)))];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_lookup_agrees_with_a_map() {
        for (seed, p) in (0..).zip((0..8).flat_map(|_| pipelines())) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let table = Vec::from_iter((0..rng.u32(0..30)).map(|n| (rng.u8(0..20), n)));
            let items = Vec::from_iter((0..rng.u32(0..60)).map(|_| rng.u8(0..20)));
            let map: HashMap<_, _> = table.iter().copied().collect();
            let expected = Vec::from_iter(items.iter().map(|n| (*n, map.get(n).copied())));
            let found = p.iter(items).lookup_join(p.iter(table), |n| *n).left().collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(found.get().unwrap(), expected, "seed {seed}");
        }
    }

    async fn watermarks_pass_a_lookup_once_its_table_has_ended() {
        let p = Pipeline::new();
        let (input, items) = Feeder::new(&p);
        let mut output = Probe::new(items.lookup_join(p.iter([(1, 'a')]), |n| *n).inner());
        let run = TestRun::start(p).await;
        input.send(1);
        input.raise(Watermark::new(at(&5)));
        output.expect([(1, 'a')]).await;
        assert_eq!(output.expect_signal::<Watermark>().await.time(), at(&5));
        input.close();
        run.expect_success().await;
    }

    async fn a_lookup_whose_table_waits_behind_its_items_is_reported_as_a_deadlock() {
        let p = Pipeline::new().capacity(2);
        let [items, table] = p.iter(0..100).broadcast();
        items.lookup_join(table.map(|n| (n, n)), |n| *n).inner().for_each(drop);
        let error = p.run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Deadlock);
        assert_mentions(error, &["lookup_join#1"]);
    }

    async fn by_the_clock_items_pair_up_to_the_limit_and_the_rest_are_counted() {
        let build = |p: &Pipeline| {
            let left = arrivals(p, &[0, 1, 1_500], 9_000);
            by_parity(left, arrivals(p, &[1_000, 1_003, 2_502], 9_000), SECOND).inner()
        };
        assert_timed(build, &[(1_000, (0, 1_000)), (1_500, (1_500, 1_000))], 3).await;
    }

    async fn the_limit_on_items_drops_the_oldest() {
        let build = |p: &Pipeline| {
            let left = arrivals(p, &[0, 2, 4], 20);
            by_parity(left, arrivals(p, &[10], 20), Duration::MAX).max_items(2).inner()
        };
        assert_timed(build, &[(10, (2, 10)), (10, (4, 10))], 2).await;
    }

    async fn the_earlier_watermark_decides_what_is_late_and_what_is_let_go() {
        let p = Pipeline::new();
        let ((left, lefts), (right, rights)) = (Feeder::new(&p), Feeder::new(&p));
        let (join, late_lefts, late_rights) =
            by_parity(lefts, rights, ms(10)).event_time(at, at).with_late();
        let mut pairs = Probe::new(join.inner().named("join"));
        let mut late = [late_lefts, late_rights].map(Probe::new);
        let run = TestRun::start(p).await;
        left.send_all([88, 90]);
        left.raise(Watermark::new(at(&500)));
        right.raise(Watermark::new(at(&100)));
        assert_eq!(pairs.expect_signal::<Watermark>().await.time(), at(&100));
        assert_eq!(run.summary().stage("join").unwrap().dropped(), 1);
        left.send(99);
        right.send_all([98, 100]);
        pairs.expect([(90, 100)]).await;
        left.close();
        right.close();
        assert_eq!(pairs.read_to_end().await, []);
        assert_eq!([late[0].read_to_end().await, late[1].read_to_end().await], [[99], [98]]);
        run.expect_success().await;
    }

    async fn a_join_by_event_time_agrees_with_nested_loops() {
        for (seed, p) in (0..).zip((0..10).flat_map(|_| pipelines())) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let within = rng.u64(1..12);
            let [left, right] = [3, 5].map(|pace| {
                Vec::from_iter((0..rng.u64(0..60)).map(|n| pace * n + rng.u64(0..=15)))
            });
            let near = |a: &u64, b: &u64| a % 2 == b % 2 && a.abs_diff(*b) <= within;
            let all = left.iter().flat_map(|l| right.iter().map(move |r| (*l, *r)));
            let mut expected = Vec::from_iter(all.filter(|(l, r)| near(l, r)));
            let lonely = |these: &[u64], those: &[u64]| {
                these.iter().filter(|a| !those.iter().any(|b| near(a, b))).count() as u64
            };
            let dropped = lonely(&left, &right) + lonely(&right, &left);

            let [left, right] = [left, right].map(|items| p.iter(items).watermarks(at, ms(15)));
            let found = by_parity(left, right, ms(within)).event_time(at, at).inner();
            let found = found.named("join").collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            let mut found = found.get().unwrap();
            found.sort();
            expected.sort();
            assert_eq!(found, expected, "seed {seed}");
            assert_eq!(summary.stage("join").unwrap().dropped(), dropped, "seed {seed}");
        }
    }
}

/// The number of routes and of flights in each group, the most flights first.
fn rank(routes: impl Iterator<Item = (String, u64)>) -> Vec<(String, u64, u64)> {
    let mut groups = HashMap::<_, (u64, u64)>::new();
    for (group, flights) in routes {
        let totals = groups.entry(group).or_default();
        *totals = (totals.0 + 1, totals.1 + flights);
    }
    let mut ranks = Vec::from_iter(groups.into_iter().map(|(name, (r, f))| (name, r, f)));
    ranks.sort_by_key(|rank| std::cmp::Reverse(rank.2));
    ranks
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_routes_joined_with_airports_give_the_departures_by_state() {
    run_on(Runtime::TwoWorkers, async || {
        let p = Pipeline::new();
        let states = rows("airports/airports.csv").map(|a| (a[0].to_owned(), a[3].to_owned()));
        let routes = rows("airports/flights-airport.csv");
        let routes = routes.map(|route| (route[0].to_owned(), route[2].parse::<u64>().unwrap()));
        let joined = p.iter(routes).lookup_join(p.iter(states), |route| route.0.clone()).inner();
        let joined = joined.named("join").collect::<Vec<_>>();
        let summary = p.run().await.unwrap();
        assert_eq!(counts(&summary, "join"), (3_376 + 5_366, 5_366));

        let joined = joined.get().unwrap();
        let states = rank(joined.iter().map(|(route, state)| (state.clone(), route.1)));
        assert_eq!(states.iter().map(|state| state.2).sum::<u64>(), 7_009_728);
        let top = Vec::from_iter(states[..3].iter().map(|state| (&*state.0, state.2)));
        assert_eq!(top, [("CA", 824_597), ("TX", 747_650), ("FL", 466_998)]);
        let busy = rank(joined.into_iter().map(|(route, _)| route).filter(|r| r.1 >= 1_000));
        assert_eq!((busy.len(), busy.iter().map(|origin| origin.1).sum()), (230, 2_308_u64));
        assert_eq!(busy[0], ("ATL".to_owned(), 115, 388_051));
    });
}
