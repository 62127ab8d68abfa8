//! Keyed state: timers, expiry and the cap on keys.

use teejoin::stages::{KeyContext, KeyHandler, KeyedState, Removal};

use super::*;

/// A key, its count since the last report, and the removal that caused this one, if any.
type Report = (u64, u64, Option<Removal>);
type Cx<'a> = KeyContext<'a, u64, Report>;

const FAILS: u64 = u64::MAX;
const CANCELS: u64 = 502;
const REMOVES: u64 = 503;

/// Counts items, and reports `delay` after the first that it has not reported.
struct Tally {
    count: u64,
    delay: Duration,
}

impl KeyHandler<u64, u64> for Tally {
    type Output = Report;

    fn on_item(&mut self, item: u64, cx: &mut Cx<'_>) -> StageResult {
        match item {
            FAILS => return Err("a bad item".into()),
            CANCELS => cx.cancel_timer(),
            REMOVES => cx.remove(),
            _ if cx.has_timer() => {}
            _ => cx.set_timer(self.delay),
        }
        self.count += 1;
        Ok(())
    }

    fn on_timer(&mut self, cx: &mut Cx<'_>) -> StageResult {
        cx.emit((*cx.key(), std::mem::take(&mut self.count), None));
        Ok(())
    }

    fn on_remove(self, why: Removal, cx: &mut Cx<'_>) -> StageResult {
        cx.emit((*cx.key(), self.count, Some(why)));
        Ok(())
    }
}

/// Emits the event time every millisecond, for ever.
struct Metronome;

impl KeyHandler<u64, u64> for Metronome {
    type Output = u64;

    fn on_item(&mut self, _: u64, cx: &mut KeyContext<'_, u64, u64>) -> StageResult {
        self.on_timer(cx)
    }

    fn on_timer(&mut self, cx: &mut KeyContext<'_, u64, u64>) -> StageResult {
        cx.emit(millis(cx.now()));
        cx.set_timer(MILLI);
        Ok(())
    }

    fn on_remove(self, _: Removal, _: &mut KeyContext<'_, u64, u64>) -> StageResult {
        Ok(())
    }
}

fn tally(keyed: KeyedState<u64, u64>, delay: Duration) -> Flow<Report> {
    keyed.process(move |_| Tally { count: 0, delay })
}

fn by_last_digit(items: Flow<u64>) -> KeyedState<u64, u64> {
    items.keyed_state(|n| n % 10)
}

/// [`Tally`] by event time with no lateness, over a list of keys with the idlest first.
fn model(items: &[u64], delay: u64, lifetime: u64, max_keys: usize) -> Vec<Report> {
    struct Key {
        key: u64,
        count: u64,
        timer: Option<u64>,
        expiry: u64,
    }
    let (mut keys, mut reports, mut watermark) = (Vec::<Key>::new(), Vec::new(), 0);
    for &item in items {
        let known = keys.iter().position(|k| k.key == item % 10).map(|at| keys.remove(at));
        if keys.len() == max_keys {
            let idlest = keys.remove(0);
            reports.push((idlest.key, idlest.count, Some(Removal::Evicted)));
        }
        let mut k = known.unwrap_or(Key { key: item % 10, count: 0, timer: None, expiry: 0 });
        (k.count, k.expiry) = (k.count + 1, k.expiry.max(item + lifetime));
        k.timer.get_or_insert(item + delay);
        keys.push(k);
        if item > watermark {
            watermark = item;
            keys.retain_mut(|k| {
                if k.timer.take_if(|due| *due <= watermark.min(k.expiry)).is_some() {
                    reports.push((k.key, std::mem::take(&mut k.count), None));
                }
                if k.expiry <= watermark {
                    reports.push((k.key, k.count, Some(Removal::Expired)));
                }
                k.expiry > watermark
            });
        }
    }
    reports.extend(keys.iter().map(|k| (k.key, k.count, Some(Removal::Finished))));
    reports
}

async fn one_hot_key_among(one_offs: u64) {
    const HOT: u64 = 0;
    // Every 300 ms, a hundredth of the one-off keys, with the hot key 20 times among them.
    let (per_round, gap) = (one_offs / 100, one_offs / 2_000);
    let p = Pipeline::new();
    let rounds = arrivals(&p, &Vec::from_iter((0..100).map(|n| n * 300)), 35_000);
    let keys =
        rounds.flat_map(move |at| (0..per_round).map(move |n| 1_000 + at / 300 * per_round + n));
    let keys =
        keys.flat_map(move |key| [key, HOT].into_iter().take(1 + usize::from(key % gap == 0)));
    let reports = tally(keys.keyed_state(|key| *key).max_keys(1_000), 10 * SECOND);
    let reports = crate::time::timed(reports);
    p.run().await.unwrap();

    let reports = reports.get().unwrap();
    let hot = reports.iter().filter(|(_, r)| r.0 == HOT && r.1 > 0).map(|(at, r)| (*at, r.1));
    assert_eq!(Vec::from_iter(hot), [(10_000, 680), (20_200, 680), (30_400, 640)]);
    let evicted = reports.iter().filter(|(_, r)| r.2 == Some(Removal::Evicted)).count();
    assert_eq!(evicted as u64, one_offs - 999);
    assert_eq!(reports.iter().map(|(_, r)| r.1).sum::<u64>(), one_offs + 2_000);
}

on_a_paused_clock! {
    async fn settings_of_zero_fail_validation_by_stage_and_name() {
        fn keys(keyed: KeyedState<u64, u64>) -> Flow<u64> {
            tally(keyed, SECOND).map(|report| report.0)
        }
        assert_refused(&[
            (|f| keys(by_last_digit(f).max_keys(0)), "keyed_state#1", "max_keys"),
            (|f| keys(by_last_digit(f).expire_after(ZERO)), "keyed_state#1", "expire_after"),
        ])
        .await;
    }

    async fn each_key_has_its_own_timer_and_an_item_puts_off_its_expiry() {
        let build = |p: &Pipeline| {
            let items = arrivals(p, &[0, 101, 700], 9_000);
            tally(by_last_digit(items).expire_after(2 * SECOND), SECOND)
        };
        let expired = Some(Removal::Expired);
        let expected = [
            (1_000, (0, 2, None)),
            (1_101, (1, 1, None)),
            (2_101, (1, 0, expired)),
            (2_700, (0, 0, expired)),
        ];
        assert_timed(build, &expected, 0).await;
    }

    async fn the_timer_of_a_key_that_cancels_it_or_is_removed_does_not_fire() {
        let build = |p: &Pipeline| {
            tally(by_last_digit(arrivals(p, &[2, 3, CANCELS, REMOVES, 603], 5_000)), SECOND)
        };
        let expected = [
            (503, (3, 2, Some(Removal::Requested))),
            (1_603, (3, 1, None)),
            (5_000, (2, 2, Some(Removal::Finished))),
            (5_000, (3, 0, Some(Removal::Finished))),
        ];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_timer_that_sets_itself_waits_for_room_and_stops_when_nothing_reads() {
        for p in pipelines() {
            let any_time = teejoin::stages::Watermarks::new(ZERO).max_ahead(Duration::MAX);
            let items = p.iter([0, u64::MAX]).watermarks_with(at, any_time).filter(|n| *n == 0);
            let ticks = by_last_digit(items).event_time(at).process(|_| Metronome);
            let ticks = ticks.named("keyed").take(3).collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            assert_eq!(ticks.get().unwrap(), [0, 1, 2]);
            assert!(counts(&summary, "keyed").1 < 2_048);
        }
    }

    async fn an_error_of_an_item_follows_the_policy_and_keeps_the_state() {
        let build = |p: &Pipeline| tally(by_last_digit(p.iter([5, FAILS, 15])), SECOND);
        let expected = [(0, (5, 2, Some(Removal::Finished)))];
        assert_timed(|p| build(p).on_error(OnError::Skip), &expected, 0).await;
        let p = Pipeline::new();
        build(&p).for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["keyed_state#1", "a bad item"]);
    }

    async fn keyed_state_by_event_time_follows_its_model_under_all_settings() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let items = Vec::from_iter((1..rng.u64(1..100)).map(|n| 3 * n + rng.u64(0..15)));
            let (delay, lifetime, max_keys) = (rng.u64(1..40), rng.u64(1..60), rng.usize(1..11));
            let reports = teejoin::testing::same_under_all_settings(|p| {
                let keyed = by_last_digit(p.iter(items.clone()).watermarks(at, ZERO));
                let keyed = keyed.event_time(at).expire_after(ms(lifetime)).max_keys(max_keys);
                tally(keyed, ms(delay)).collect::<Vec<_>>()
            });
            let mut both = [reports.await, model(&items, delay, lifetime, max_keys)];
            both.iter_mut().for_each(|reports| reports.sort_by_key(|report| report.0));
            assert_eq!(both[0], both[1], "seed {seed}");
        }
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
