use teejoin::stages::Windows;
use teejoin::{Restart, Retry};
use tokio::time::sleep;

use super::*;

fn sums<T: Send + 'static>(windows: Windows<T>, value: fn(T) -> u64) -> Flow<u64> {
    let sums = windows.saved().fold(0, move |sum, item| sum + value(item)).named("sums");
    sums.map(|window| window.into_value())
}

fn pairs(numbers: Flow<u64>) -> Flow<u64> {
    sums(numbers.tumbling_window(2), |n| n)
}

on_a_paused_clock! {
    async fn every_shape_resumes_as_if_it_had_not_stopped() {
        let shapes: [fn(Flow<Event>) -> Windows<Event>; 6] = [
            |events| events.tumbling_window(3),
            |events| events.sliding_window(4, 2).max_open(5),
            |events| events.session_window(2),
            |events| events.tumbling_window(5 * SECOND).event_time(time),
            |events| events.sliding_window(6 * SECOND, 2 * SECOND).event_time(time),
            |events| events.session_window(3 * SECOND).event_time(time),
        ];
        for shape in shapes {
            // Some events are late.
            let windows = |events| shape(events).by_key(|e| e.0).saved().collect();
            assert_resumes(|events| windows(events).named("w").on_error(OnError::Skip)).await;
        }
    }

    async fn windows_by_the_clock_keep_their_bounds_and_close_without_input() {
        let store = Store::memory();
        let minutes = |n: Flow<u64>| n.tumbling_window(60 * SECOND).saved().collect().named("w");
        let p = Pipeline::new().checkpoints(&store, "test");
        let (sender, numbers) = p.sender();
        let mut closed = minutes(numbers).receiver();
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        let first = closed.recv().await.unwrap();
        sleep(40 * SECOND).await;
        sender.send(2).await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(closed.recv().await, None);
        assert_eq!(run_on_store(&store, [3], minutes).await.unwrap(), []);

        let p = Pipeline::new().checkpoints(&store, "test");
        let (_sender, numbers) = p.sender();
        let mut closed = minutes(numbers).receiver();
        let (_running, resumed) = (p.start().await.unwrap(), tokio::time::Instant::now());
        let second = closed.recv().await.unwrap();
        assert_eq!((second.start(), second.is_early()), (first.end(), false));
        assert_eq!(second.into_value(), [2, 3]);
        assert!(resumed.elapsed() <= 20 * SECOND);
    }

    async fn a_crash_goes_back_to_the_last_commit() {
        let store = Store::memory();
        let p = Pipeline::new().checkpoints(&store, "test");
        let (sender, numbers) = p.sender();
        sums(numbers.tumbling_window(3), |n| n).count();
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        sleep(1500 * MILLI).await;
        sender.send(10).await.unwrap();
        sleep(MILLI).await;
        running.abort();
        running.wait().await.unwrap_err();
        let resumed = run_on_store(&store, [100, 1000], |n| sums(n.tumbling_window(3), |n| n));
        assert_eq!(resumed.await.unwrap(), [1101]);
    }

    async fn other_settings_or_types_are_an_error_that_keeps_the_state() {
        let store = Store::memory();
        run_on_store(&store, [1], pairs).await.unwrap();
        let resized = run_on_store(&store, [], |n| sums(n.tumbling_window(3), |n| n)).await;
        assert_mentions(
            resized.unwrap_err(),
            &["`sums`", "no longer fits", "of 2 items", "of 3 items"],
        );
        let texts = |n: Flow<String>| n.tumbling_window(2).saved().collect().named("sums");
        assert_mentions(run_on_store(&store, [], texts).await.unwrap_err(), &["no longer fits"]);
        let unsaved = |n: Flow<u64>| n.tumbling_window(2).collect().named("sums");
        assert_mentions(run_on_store(&store, [], unsaved).await.unwrap_err(), &["no stage would"]);
        assert_eq!(run_on_store(&store, [2], pairs).await.unwrap(), [3]);
    }

    async fn a_shutdown_still_emits_windows_that_are_not_saved() {
        let unsaved = |n: Flow<u64>| n.tumbling_window(2).collect().map(|w| w.into_value());
        assert_eq!(run_on_store(&Store::memory(), [1], unsaved).await.unwrap(), [[1]]);
    }

    async fn an_edit_hands_the_windows_to_a_stage_of_the_same_kind() {
        let p = Pipeline::new().checkpoints(&Store::memory(), "test");
        let (sender, numbers) = p.sender();
        let results = pairs(numbers).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        sleep(MILLI).await;
        let edit = running.edit().await;
        edit.replace_with("sums", |numbers: Flow<u64>| {
            numbers.tumbling_window(2).saved().fold(0, |sum, n| sum + 10 * n).named("sums")
        });
        edit.apply(HOUR).await.unwrap();
        sender.send(2).await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(results.get().unwrap(), [21]);
    }

    async fn the_input_that_stops_first_at_a_shutdown_does_not_move_the_watermark() {
        let store = Store::memory();
        let minutes = |events: Flow<Event>| {
            sums(events.tumbling_window(60 * SECOND).event_time(time), |e| e.1)
        };
        let p = Pipeline::new().checkpoints(&store, "test");
        let ((behind, slow), (ahead, fast)) = (p.sender(), p.sender());
        let fast = fast.delay(SECOND, 9).watermarks(time, Duration::ZERO);
        let early = minutes(slow.watermarks(time, Duration::ZERO).merge(fast)).count();
        let running = p.start().await.unwrap();
        behind.send((0, 1)).await.unwrap();
        ahead.send((0, 500)).await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(early.get().unwrap(), 0);
        let resumed = |events: Flow<Event>| minutes(events.watermarks(time, Duration::ZERO));
        assert_eq!(run_on_store(&store, [(0, 2), (0, 60)], resumed).await.unwrap(), [3]);
    }

    async fn a_window_that_is_lost_below_fails_the_run_and_stays_in_the_store() {
        let store = Store::memory();
        run_on_store(&store, [1], pairs).await.unwrap();
        let p = Pipeline::new().checkpoints(&store, "test");
        let (sender, numbers) = p.sender();
        let failing = Restart::new(Retry::attempts(9), || Then::new(async |_| Err("down".into())));
        pairs(numbers).through("failing", failing).count();
        let running = p.start().await.unwrap();
        sender.send(2).await.unwrap();
        sleep(5 * SECOND).await;
        assert_mentions(running.shutdown(HOUR).await.unwrap_err(), &["`sums`", "lost items"]);
        assert_eq!(run_on_store(&store, [2], pairs).await.unwrap(), [3]);
    }

    async fn a_window_that_an_edit_aborts_below_stays_in_the_store() {
        let store = Store::memory();
        run_on_store(&store, [1], pairs).await.unwrap();
        let p = Pipeline::new().checkpoints(&store, "test");
        let (sender, numbers) = p.sender();
        pairs(numbers).through("stuck", Then::stuck()).count();
        let running = p.start().await.unwrap();
        sender.send(2).await.unwrap();
        sleep(MILLI).await;
        let edit = running.edit().await;
        edit.replace("stuck", Then::slow());
        // The run can fail before or after the edit returns.
        let _ = edit.apply(SECOND).await;
        assert_mentions(running.shutdown(HOUR).await.unwrap_err(), &["`sums`", "lost items"]);
        assert_eq!(run_on_store(&store, [2], pairs).await.unwrap(), [3]);
    }
}
