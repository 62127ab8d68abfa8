//! Windows and watermarks. An item is its own time, in milliseconds.

mod event_time;
mod keyed;
mod models;

use std::time::{SystemTime, UNIX_EPOCH};

use teejoin::Watermark;
use teejoin::stages::{Window, Windows};
use teejoin::testing::drive_flow;

use crate::support::*;
use crate::time::{arrivals, assert_timed};
use crate::transform::assert_refused;

const ZERO: Duration = Duration::ZERO;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn at(millis: &u64) -> SystemTime {
    UNIX_EPOCH + ms(*millis)
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn sums(windows: Windows<u64>) -> Flow<u64> {
    windows.fold(0, |sum, n| sum + n).map(Window::into_value)
}

/// Each window's items, and whether it is early.
fn contents<K>(windows: Windows<u64, K>) -> Flow<(Vec<u64>, bool)>
where
    K: std::hash::Hash + Eq + Clone + Send + 'static,
{
    windows.collect().map(|window| (window.value().clone(), window.is_early()))
}

on_a_paused_clock! {
    async fn bad_settings_fail_validation_by_stage_and_name() {
        assert_refused(&[
            (|f| sums(f.tumbling_window(0)), "tumbling_window#1", "size"),
            (|f| sums(f.tumbling_window(ZERO)), "tumbling_window#1", "size"),
            (|f| sums(f.tumbling_window(1).max_open(0)), "tumbling_window#1", "max_open"),
            (|f| sums(f.tumbling_window(1).event_time(at)), "tumbling_window#1", "event_time"),
            (|f| sums(f.sliding_window(2, 0)), "sliding_window#1", "step"),
            (|f| sums(f.sliding_window(2, 3)), "sliding_window#1", "step"),
            (|f| sums(f.sliding_window(HOUR, MILLI)), "sliding_window#1", "size"),
            (|f| sums(f.session_window(ZERO)), "session_window#1", "gap"),
            (|f| sums(f.session_window(HOUR).event_time(at)), "session_window#1", "fold_and_merge"),
        ])
        .await;
    }

    async fn clock_windows_close_on_time_and_none_is_empty() {
        let build = |p: &Pipeline| {
            contents(arrivals(p, &[0, 999, 1_000, 5_500], 5_700).tumbling_window(SECOND))
        };
        let expected = [
            (1_000, (vec![0, 999], false)),
            (2_000, (vec![1_000], false)),
            (5_700, (vec![5_500], true)),
        ];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_sliding_clock_window_closes_at_every_step() {
        let build = |p: &Pipeline| {
            sums(arrivals(p, &[100, 1_200], 9_000).sliding_window(2 * SECOND, SECOND))
        };
        assert_timed(build, &[(1_000, 100), (2_000, 1_300), (3_000, 1_200)], 0).await;
    }

    async fn each_key_has_its_own_clock_session() {
        let build = |p: &Pipeline| {
            let items = arrivals(p, &[0, 101, 900, 1_800, 3_000], 9_000);
            items.session_window(SECOND).by_key(|n| n % 2).collect().map(Window::into_parts)
        };
        let expected =
            [(1_101, (1, vec![101])), (2_800, (0, vec![0, 900, 1_800])), (4_000, (0, vec![3_000]))];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_session_by_count_ends_after_that_many_items_of_other_keys() {
        let build = |p: &Pipeline| {
            contents(p.iter([0, 1, 2, 3, 5, 4]).session_window(2).by_key(|n| n % 2))
        };
        let expected = [(vec![0, 2], false), (vec![1, 3, 5], true), (vec![4], true)];
        assert_timed(build, &expected.map(|window| (0, window)), 0).await;
    }

    async fn only_a_watermark_closes_an_event_time_window_and_it_follows_the_window() {
        let build = |f: Flow<u64>| {
            let windows = f.tumbling_window(SECOND).event_time(at).fold(0, |sum, n| sum + n);
            windows.on_error(OnError::Skip).map(|window| window.into_value())
        };
        let (input, mut output, run) = drive_flow(build).await;
        input.send_all([1, 1_500, 2]);
        input.raise(Mark);
        output.expect_signal::<Mark>().await;
        input.raise(Watermark::new(at(&999)));
        output.expect_signal::<Watermark>().await;
        output.expect_nothing(HOUR).await;
        input.raise(Watermark::new(at(&1_000)));
        output.expect([3]).await;
        assert_eq!(output.expect_signal::<Watermark>().await.time(), at(&1_000));
        input.send(3);
        input.close();
        assert_eq!(output.read_to_end().await, [1_500]);
        assert_eq!(run.expect_success().await.stage("tumbling_window#1").unwrap().errors(), 1);
    }

    async fn an_item_out_of_order_merges_two_sessions() {
        let build = |p: &Pipeline| {
            let sessions = p.iter([0, 18, 9, 28]).session_window(ms(10)).event_time(at);
            let text = |text, n| format!("{text} {n}");
            let merged = sessions.fold_and_merge(String::new(), text, |a, b| a + " &" + &*b);
            merged.map(|w| (millis(w.end().unwrap()), w.count(), w.into_value()))
        };
        let expected = [(0, (28, 3, " 0 & 18 9".into())), (0, (38, 1, " 28".into()))];
        assert_timed(build, &expected, 0).await;
    }

    async fn the_limit_on_open_windows_emits_early_only_those_that_are_not_due() {
        let build = |p: &Pipeline| {
            let items = p.iter([0, 10, 20, 30, 31, 32, 33]).watermarks(at, ZERO);
            let windows = items.tumbling_window(ms(10)).event_time(at);
            contents(windows.by_key(|n| n % 10).max_open(2))
        };
        let expected =
            [(0, false), (10, false), (20, false), (30, true), (31, true), (32, true), (33, true)];
        assert_timed(build, &expected.map(|(n, early)| (0, (vec![n], early))), 0).await;
    }

    async fn windows_before_1970_are_aligned_too() {
        let time = |before: &u64| UNIX_EPOCH - ms(*before);
        let build = |p: &Pipeline| {
            let windows = p.iter([1_001, 1_000, 1, 0]).tumbling_window(SECOND).event_time(time);
            windows.collect().map(|window| (window.start().unwrap(), window.count()))
        };
        let expected = [(time(&2_000), 1), (time(&1_000), 2), (UNIX_EPOCH, 1)];
        assert_timed(build, &expected.map(|window| (0, window)), 0).await;
    }

    async fn the_largest_settings_do_not_overflow() {
        const MAX: Duration = Duration::MAX;
        let p = Pipeline::new();
        let items = sums(p.iter([1, u64::MAX - 1]).tumbling_window(usize::MAX));
        let items = sums(sums(items.session_window(MAX)).tumbling_window(MAX));
        let items = items.watermarks_with(at, teejoin::stages::Watermarks::new(MAX).max_ahead(MAX));
        let items = sums(items.tumbling_window(MAX).event_time(at)).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(items.get().unwrap(), [u64::MAX]);
    }

    async fn a_shutdown_delivers_the_open_windows() {
        for p in pipelines() {
            let endless = p.stream(stream::iter([1, 2]).chain(stream::pending()));
            let out = contents(endless.tumbling_window(HOUR)).collect::<Vec<_>>();
            p.run_until(tokio::time::sleep(MILLI), SECOND).await.unwrap();
            assert_eq!(out.get().unwrap(), [(vec![1, 2], true)]);
        }
    }

    async fn a_window_that_nothing_reads_holds_its_source_back() {
        let p = Pipeline::new().capacity(2);
        let items = p.iter(0..).named("source").watermarks(at, ZERO);
        let _unread = items.tumbling_window(ms(2)).event_time(at).collect().receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert!(counts(&running.summary(), "source").1 < 20);
    }
}

/// Reads a time such as `2013-12-02 21:15:00` as UTC.
fn parse_time(text: &str) -> SystemTime {
    let fields: Vec<u64> = text.split(['-', ' ', ':']).map(|n| n.parse().unwrap()).collect();
    let [year, month, day, hour, minute, second] = fields[..] else { panic!("no time: {text}") };
    let leap = |year: u64| u64::from(year.is_multiple_of(4));
    let months = [31, 28 + leap(year), 31, 30, 31, 30, 31, 31, 30, 31, 30];
    let days =
        (1970..year).map(|year| 365 + leap(year)).chain(months[..month as usize - 1].to_vec());
    let days = days.sum::<u64>() + day - 1;
    UNIX_EPOCH + Duration::from_secs(((days * 24 + hour) * 60 + minute) * 60 + second)
}

/// The rows of a CSV file in the data folder.
pub fn rows(file: &str) -> impl Iterator<Item = csv::StringRecord> + use<> {
    let data = std::path::PathBuf::from(std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA"));
    csv::Reader::from_path(data.join(file)).unwrap().into_records().map(Result::unwrap)
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_daily_windows_hold_every_sensor_reading() {
    run_on(Runtime::TwoWorkers, async || {
        let p = Pipeline::new();
        let rows = p.iter(rows("sensor/machine_temperature_system_failure.csv"));
        let readings = rows.map(|row| (parse_time(&row[0]), row[1].parse::<f64>().unwrap()));
        let days = readings.watermarks(|r| r.0, HOUR).tumbling_window(24 * HOUR);
        let days = days.event_time(|r| r.0).fold(f64::MIN, |top, r| top.max(r.1));
        let days = days.collect::<Vec<_>>();
        p.run().await.unwrap();

        let days = days.get().unwrap();
        assert_eq!((days.len(), days.iter().map(Window::count).sum()), (80, 22_695_u64));
        assert!(
            days.windows(2).all(|pair| pair[0].end() == pair[1].start() && !pair[0].is_early())
        );
        let start = Some(parse_time("2014-01-07 00:00:00"));
        let day = days.iter().find(|day| day.start() == start).unwrap();
        assert_eq!((day.count(), *day.value()), (300, 95.85817817));
    });
}
