//! What keeps event time right: late items, far times, silence, and watermarks that never come.

use std::time::{SystemTime, UNIX_EPOCH};

use teejoin::stages::{Watermarks, WindowSize};

use super::{ZERO, at, ms};
use crate::support::*;

fn counts(times: Flow<u64>, size: impl Into<WindowSize>) -> Flow<u64> {
    times
        .tumbling_window(size)
        .event_time(at)
        .fold(0, |count, _| count + 1)
        .map(|it| it.into_value())
}

on_a_paused_clock! {
    async fn a_late_item_fails_the_run_unless_something_takes_it() {
        let p = Pipeline::new();
        counts(p.iter([0, 20, 1]).watermarks(at, ZERO), ms(10)).count();
        assert_mentions(p.run().await.unwrap_err(), &["tumbling_window#1", "`with_late`"]);

        let p = Pipeline::new();
        let [left, right] = p.iter([0, 20, 1]).watermarks(at, ZERO).throttle(teejoin::stages::Throttle::new(1, SECOND)).broadcast();
        left.join_within(right, ms(1), |_| (), |_| ()).event_time(at, at).inner().count();
        assert_mentions(p.run().await.unwrap_err(), &["join_within#1", "`with_late`"]);
    }

    async fn an_item_from_the_future_is_an_error_that_moves_no_watermark() {
        let far = (SystemTime::now() + 2 * HOUR).duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let p = Pipeline::new();
        let marked = p.iter([0, far, 1]).watermarks(at, ZERO).on_error(teejoin::OnError::Skip);
        let kept = counts(marked, ms(10)).collect::<Vec<_>>();
        let options = Watermarks::new(ZERO).max_ahead(3 * HOUR);
        let all = counts(p.iter([0, 1, far]).watermarks_with(at, options), ms(10)).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!((kept.get().unwrap(), all.get().unwrap()), (vec![2], vec![2, 1]));
    }

    async fn new_watermarks_replace_those_from_above() {
        let p = Pipeline::new();
        let earlier = p.iter([1000, 2000, 3000]).watermarks(at, ZERO).map(|time| 4000 - time);
        let counts = counts(earlier.watermarks(at, 2 * SECOND), SECOND).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(counts.get().unwrap(), [1, 1, 1]);
    }

    async fn idle_closes_the_windows_of_a_silent_flow() {
        let p = Pipeline::new();
        let (sender, times) = p.sender();
        let mut counts = counts(times.watermarks_with(at, Watermarks::new(ZERO).idle(SECOND)), HOUR).receiver();
        let _running = p.start().await.unwrap();
        for time in 0..5 {
            sender.send(time).await.unwrap();
            tokio::time::sleep(SECOND / 2).await;
        }
        assert_eq!(counts.recv().await, Some(5));
    }

    async fn an_endless_input_without_watermarks_is_reported_by_name() {
        let (p, warnings) = (Pipeline::new(), crate::connectors::Warnings::capture());
        let endless = |name| p.stream(stream::iter([0, 20]).chain(stream::pending())).endless(true).named(name);
        counts(endless("marked").watermarks(at, ZERO).merge(endless("bare").map(|time| time)), ms(10)).count();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(HOUR).await;
        let said = warnings.that_say("no watermark");
        assert!(said.len() == 1 && said[0].contains("`bare` has") && !said[0].contains("marked"), "{said:?}");
    }

    async fn days_follow_the_zone() {
        let (p, hour) = (Pipeline::new(), 3_600_000);
        let days = p.iter([22 * hour, 23 * hour]).tumbling_window(WindowSize::days(1)).event_time(at);
        let starts = days.in_zone("Europe/Oslo").collect().map(|day| day.start().unwrap()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(starts.get().unwrap(), [UNIX_EPOCH - HOUR, UNIX_EPOCH + 23 * HOUR]);
    }

    async fn only_a_stop_makes_a_window_partial() {
        for is_endless in [false, true] {
            let p = Pipeline::new();
            let items = stream::iter([1]).chain(stream::pending().take(is_endless.into()));
            let windows = p.stream(items).tumbling_window(2).collect();
            let partial = windows.map(|it: teejoin::stages::Window<(), Vec<u64>>| it.is_partial()).collect::<Vec<_>>();
            let running = p.start().await.unwrap();
            tokio::time::sleep(SECOND).await;
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(partial.get().unwrap(), [is_endless]);
        }
    }
}
