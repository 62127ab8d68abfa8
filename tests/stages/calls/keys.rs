//! Calls by key: what one key's backlog, hang or failure does to the others.

use futures::FutureExt;
use teejoin::Retry;
use teejoin::stages::Calls;
use teejoin::testing::{drive_flow, simulate};
use tokio::time::{Instant, sleep};

use super::with_letters;
use crate::connectors::Warnings;
use crate::support::*;
use crate::time::timed;

/// An item's key is its thousands.
fn key(n: &u64) -> u64 {
    n / 1000
}

/// Key 0 takes an hour, and the others a second.
async fn slow_for_key_0(n: u64) -> u64 {
    sleep(if key(&n) == 0 { HOUR } else { SECOND }).await;
    n
}

/// When the item after `backlog` that wait for a slow key comes out, in milliseconds.
async fn time_behind(backlog: u64) -> u64 {
    let p = Pipeline::new();
    let items = p.iter((0..=backlog).chain([1000])).capacity(100);
    let out = timed(items.map_async_by_key(2, key, slow_for_key_0));
    p.run().await.unwrap();
    out.get().unwrap().into_iter().find(|(_, n)| *n == 1000).unwrap().0
}

on_a_paused_clock!(
    async fn a_pipe_of_items_may_wait_for_one_key_and_hold_up_no_other() {
        let warnings = Warnings::capture();
        assert_eq!(time_behind(100).await, 1000);
        assert_eq!(warnings.that_say("all keys wait"), [""; 0]);
    }

    async fn more_waiting_items_backpressure_all_keys_with_a_warning() {
        let warnings = Warnings::capture();
        assert_eq!(time_behind(101).await, 3_601_000);
        assert_mentions(
            &warnings.that_say("all keys wait")[0],
            &["stage=map_async_by_key#1", "most_of_one_key=102"],
        );
    }

    async fn the_warning_comes_once_a_minute_and_not_while_every_slot_is_in_use() {
        for (keys, expected) in [(1, 3), (2, 0)] {
            let (p, warnings) = (Pipeline::new().capacity(10), Warnings::capture());
            let call = |_| sleep(SECOND);
            p.iter(0..170).map_async_by_key(2, move |n| n % keys, call).for_each(drop);
            p.run().await.unwrap();
            assert_eq!(warnings.that_say("all keys wait").len(), expected);
        }
    }

    async fn keys_take_turns_at_the_slots_however_many_items_each_has() {
        let p = Pipeline::new();
        let items = p.iter((1000..1003).chain(2000..2003).chain([3000]));
        let all = items.map_async_by_key(1, key, slow_for_key_0).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [1000, 2000, 3000, 1001, 2001, 1002, 2002]);
    }

    async fn a_call_is_made_only_when_it_has_a_slot_and_its_timeout_begins_then() {
        let (p, log, started) = (Pipeline::new(), Log::default(), Instant::now());
        let (calls, made) = (Calls::new(1).by_key(key).timeout(2 * SECOND), log.clone());
        let results = p.iter([1000, 2000, 3000]).try_map_async(calls, move |n| {
            log.note(started.elapsed().as_secs()).unwrap();
            slow_for_key_0(n).map(StageResult::Ok)
        });
        results.for_each(drop);
        p.run().await.unwrap();
        assert_eq!(made.entries(), ["0", "1", "2"]);
    }

    async fn only_by_key_does_a_retry_give_up_its_slot_for_the_pause() {
        let retry = Retry::attempts(2).backoff(HOUR, HOUR).jitter(0.0);
        for (calls, millis) in
            [(Calls::new(1).by_key(key), 0), (Calls::new(1).unordered(), 3_600_000)]
        {
            let p = Pipeline::new();
            let (calls, letters) = with_letters(&p, calls.retry(retry));
            let call = async |n| if n == 0 { Err("down") } else { Ok(n) };
            let out = timed(p.iter([0, 1000, 1]).try_map_async(calls, call));
            p.run().await.unwrap();
            assert_eq!(out.get().unwrap(), [(millis, 1000), (3_600_000, 1)]);
            assert_eq!(letters.get().unwrap().len(), 1);
        }
    }

    async fn a_stalled_reader_stops_the_calls_of_many_keys() {
        let made = Log::default();
        let log = made.clone();
        let call = move |n: u64| log.note(n).map(|()| sleep(SECOND)).unwrap();
        let (input, mut output, run) =
            drive_flow(|flow| flow.capacity(10).map_async_by_key(2, |n| *n, call).capacity(1))
                .await;
        input.send_all(0..100);
        sleep(HOUR).await;
        // The limit and the input's capacity, and at most one more for the result that has left.
        assert!((2 + 10..=2 + 10 + 1).contains(&made.entries().len()));
        input.close();
        assert_eq!(output.read_to_end().await.len(), 100);
        run.expect_success().await;
    }
);

#[test]
fn a_hung_a_failing_and_a_panicking_key_delay_no_healthy_one() {
    simulate(0..30, async || {
        let p = Pipeline::new();
        let calls = Calls::new(2).by_key(key).timeout(60 * SECOND);
        let retry = Retry::attempts(2).backoff(60 * SECOND, 60 * SECOND);
        let (calls, letters) = with_letters(&p, calls.retry(retry));
        let items = p.iter((0..5).flat_map(|n| [n, 1000 + n, 2000 + n, 3000 + n]));
        let out = timed(items.try_map_async(calls, async |n| match key(&n) {
            1 => Err("down"),
            2 => std::panic::resume_unwind(Box::new("bad tenant")),
            _ => Ok(slow_for_key_0(n).await),
        }));
        p.run().await.unwrap();
        let (times, healthy): (Vec<_>, Vec<_>) = out.get().unwrap().into_iter().unzip();
        assert_eq!((healthy, letters.get().unwrap().len()), (Vec::from_iter(3000..3005), 15));
        assert!(times[4] < 6000, "{times:?}");
    });
}
