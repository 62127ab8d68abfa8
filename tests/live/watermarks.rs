//! Event time through edits.

use std::time::{SystemTime, UNIX_EPOCH};

use teejoin::stages::Replicas;

use super::*;

fn time(second: &u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(*second)
}

/// The sizes of the windows of ten seconds.
fn windows(seconds: Flow<u64>) -> Flow<u64> {
    let windows = seconds.tumbling_window(10 * SECOND).event_time(time);
    windows.fold(0, |count, _| count + 1).named("windows").map(|window| window.into_value())
}

on_a_paused_clock! {
    async fn a_replica_added_behind_a_watermark_does_not_hold_it_back() {
        let p = Pipeline::new();
        let (sender, seconds) = p.sender::<u64>();
        let call = |n| async move { (tokio::time::sleep(SECOND).await, Ok(n)).1 };
        let work = move |flow: Flow<u64>| flow.through("work", Then::new(call));
        let seconds = seconds.watermarks(time, Duration::ZERO);
        let mut sizes = windows(seconds.replicate("set", Replicas::unordered(2), work)).receiver();
        let running = p.start().await.unwrap();
        [1, 2, 11].into_iter().for_each(|second| sender.try_send(second).unwrap());
        settle().await;
        edit(&running, |e| e.set_replicas("set", 3)).await;
        assert_eq!(tokio::time::timeout(HOUR, sizes.recv()).await, Ok(Some(2)));
    }

    async fn a_window_that_has_closed_is_not_opened_again_by_the_stage_s_successor() {
        let p = Pipeline::new();
        let (sender, seconds) = p.sender::<u64>();
        let sizes = windows(seconds.watermarks(time, Duration::ZERO)).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        [1, 2, 11].into_iter().for_each(|second| sender.try_send(second).unwrap());
        settle().await;
        edit(&running, |e| {
            e.replace_with("windows", |seconds: Flow<u64>| {
                seconds.tumbling_window(10 * SECOND).event_time(time).fold(0_u64, |count, _| count + 1).on_error(OnError::Skip)
            });
        })
        .await;
        sender.send(3).await.unwrap();
        let summary = running.shutdown(SECOND).await.unwrap();
        assert_eq!(sizes.get().unwrap(), [2, 1]);
        assert_eq!(summary.stage("windows").unwrap().errors(), 1);
    }
}
