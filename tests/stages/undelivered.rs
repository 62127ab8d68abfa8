//! When a run is cut short, every item is delivered or counted, and sinks give what they had taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

use teejoin::Retry;
use teejoin::realtime::Batching;
use teejoin::stages::{BatchLimits, Calls, Merge, RateLimit, Replicas, Throttle};
use tokio::time::sleep;

use crate::support::*;

/// A stage under test, between a source and a sink that adds up the items that each result stands for.
type Case = (&'static str, fn(Flow<u64>, &Sources) -> Flow<u64>);

struct Sources {
    p: Pipeline,
    read: Arc<AtomicU64>,
}

impl Sources {
    fn another(&self) -> Flow<u64> {
        let read = Arc::clone(&self.read);
        let items = self.p.iter((0..).inspect(move |_| _ = read.fetch_add(1, SeqCst)));
        items.throttle(Throttle::new(1, 2 * MILLI))
    }
}

async fn after_a_while(n: u64) -> u64 {
    sleep(MILLI * (n % 7) as u32).await;
    1
}

async fn fails_on_some(n: u64) -> Result<u64, &'static str> {
    if n % 9 != 8 { Ok(after_a_while(n).await) } else { Err("not now") }
}

fn retrying() -> Calls<u64> {
    Calls::new(6).retry(Retry::attempts(u32::MAX))
}

/// Each result stands for one item, so the sink may fall behind.
const ONE_FOR_ONE: &[Case] = &[
    ("delay", |items, _| items.delay(9 * MILLI, 5).map(|_| 1)),
    ("throttle", |items, _| items.throttle(Throttle::new(1, 3 * MILLI)).map(|_| 1)),
    ("throttle_by_key", |items, _| {
        let limit = RateLimit::new(Throttle::new(1, 7 * MILLI)).unwrap();
        items.throttle_by_key(limit, |n| n % 2).map(|_| 1)
    }),
    ("delay_until_end", |items, _| items.delay_until_end().map(|_| 1)),
    ("map_async", |items, _| items.map_async(5, after_a_while)),
    ("map_async_unordered", |items, _| items.map_async_unordered(5, after_a_while)),
    ("map_async_by_key", |items, _| items.map_async_by_key(5, |n| n % 2, after_a_while)),
    ("map_blocking", |items, _| items.map_blocking(2, |_| 1)),
    ("retries", |items, _| items.try_map_async(retrying(), fails_on_some)),
    ("tower", |items, _| items.call_service(retrying(), tower::service_fn(fails_on_some))),
    ("map_realtime", |items, _| items.map_realtime(Batching::new(4, 5 * MILLI), |_| 1)),
    ("ordered replicas", |items, _| {
        items.replicate("r", Replicas::ordered(3), |items| items.map_async(2, after_a_while))
    }),
    ("concat", |items, more| items.concat(more.another()).map(|_| 1)),
    ("merge_sorted", |items, more| {
        more.p.merge([items, more.another()], Merge::sorted()).map(|_| 1)
    }),
];

/// A result stands for several, and counts as one once it is in a pipe. So the sink keeps up.
const MANY_FOR_ONE: &[Case] = &[
    ("batch", |items, _| items.batch(7, HOUR).map(|batch| batch.len() as u64)),
    ("batch_by_key", |items, _| {
        let batches = items.batch_by_key(BatchLimits::new(4, 20 * MILLI), 9, |n| n % 3);
        batches.map(|(_, batch)| batch.len() as u64)
    }),
    ("zip", |items, more| items.zip(more.another().delay(4 * MILLI, 2)).map(|_| 2)),
    ("windows by count", |items, _| {
        items.tumbling_window(5).by_key(|n| n % 3).fold((), |(), _| ()).map(|it| it.count())
    }),
    ("sessions", |items, _| items.session_window(HOUR).fold((), |(), _| ()).map(|it| it.count())),
    ("sliding windows", |items, _| {
        let at = |n: &u64| SystemTime::UNIX_EPOCH + SECOND * *n as u32;
        let windows = items.sliding_window(6 * SECOND, 2 * SECOND).event_time(at);
        windows.fold((), |(), _| ()).map(|it| it.count())
    }),
    ("join_within", |items, more| {
        items.join_within(more.another(), HOUR, |_| true, |_| false).inner().map(|_| 2)
    }),
];

/// Aborts at a time that `seed` chooses, and checks that the counts add up.
async fn abort_and_add_up((name, stage): &Case, seed: u64, sink_falls_behind: bool) {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % limit
    };
    let p = Pipeline::new().fusion(FUSIONS[below(3) as usize]).capacity(1 + below(9) as usize);
    let sources = Sources { p, read: Arc::default() };
    let results = stage(sources.another(), &sources);
    let Sources { p, read } = sources;
    let pause = if sink_falls_behind { MILLI * below(6) as u32 } else { Duration::ZERO };
    let slow = move |n| async move {
        sleep(pause).await;
        Ok(n)
    };
    let results = if pause.is_zero() { results } else { results.through("slow", Then::new(slow)) };
    let delivered = results.fold(0, |sum, n| sum + n);
    let running = p.start().await.unwrap();
    sleep(MILLI * (1 + below(60) as u32)).await;
    // The other timers of this instant have their turn first.
    for _ in 0..50 {
        tokio::task::yield_now().await;
    }
    running.abort();
    let undelivered = running.wait().await.unwrap_err().undelivered();
    assert_eq!(
        delivered.partial().unwrap() + undelivered,
        read.load(SeqCst),
        "{name}, seed {seed}"
    );
}

/// Runs `stages` on so many items until nothing moves, and aborts.
async fn undelivered_of(items: u64, stages: impl FnOnce(Flow<u64>)) -> u64 {
    let p = Pipeline::new();
    let (sender, numbers) = p.sender();
    stages(numbers);
    let running = p.start().await.unwrap();
    (0..items).for_each(|n| sender.try_send(n).unwrap());
    sleep(SECOND).await;
    running.abort();
    running.wait().await.unwrap_err().undelivered()
}

on_a_paused_clock! {
    async fn at_an_abort_the_items_that_came_in_are_delivered_or_counted() {
        for seed in 0..20 {
            for case in ONE_FOR_ONE {
                abort_and_add_up(case, seed, true).await;
            }
            for case in MANY_FOR_ONE {
                abort_and_add_up(case, seed, false).await;
            }
        }
    }

    async fn what_a_sink_has_not_confirmed_counts_once() {
        let (channel, _unread) = tokio::sync::mpsc::channel(2);
        assert_eq!(undelivered_of(5, |items| drop(items.to_channel(channel))).await, 3);
        let stuck = futures::sink::unfold((), |(), _: u64| std::future::pending::<std::io::Result<()>>());
        assert_eq!(undelivered_of(5, |items| drop(items.forward(stuck))).await, 5);
    }

    async fn the_item_that_debounce_keeps_and_the_rest_of_a_flat_map_are_counted() {
        assert_eq!(undelivered_of(5, |items| drop(items.debounce(HOUR).count())).await, 1);
        let expand = |items: Flow<u64>| {
            items.flat_map(|_| 0..5000).capacity(8).through("stuck", Then::stuck()).count();
        };
        assert_eq!(undelivered_of(1, expand).await, 5000);
    }

    async fn a_failure_counts_what_a_stage_held_and_leaves_the_sinks_what_they_had() {
        let p = Pipeline::new();
        let (sender, texts) = p.sender::<&str>();
        let [all, to_batch] = texts.try_map(str::parse::<u8>).broadcast();
        let (all, batches) = (all.collect::<Vec<_>>(), to_batch.batch(9, HOUR).count());
        let running = p.start().await.unwrap();
        ["1", "2"].into_iter().for_each(|text| sender.try_send(text).unwrap());
        sleep(SECOND).await;
        assert_eq!(all.partial().unwrap_err().kind(), ErrorKind::Unavailable);
        sender.try_send("x").unwrap();
        assert_eq!(running.wait().await.unwrap_err().undelivered(), 2);
        assert_eq!(all.get().unwrap_err().kind(), ErrorKind::Stage);
        assert_eq!((all.partial().unwrap(), batches.partial().unwrap()), (vec![1, 2], 0));
        assert_eq!(all.partial().unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

on_two_workers! {
    async fn an_abort_amid_slices_loses_count_of_no_item() {
        for _ in 0..30 {
            let (p, read) = (Pipeline::new().fusion(Fusion::Off), Arc::new(AtomicU64::new(0)));
            let counter = Arc::clone(&read);
            let items = p.iter((0_u64..).inspect(move |_| _ = counter.fetch_add(1, SeqCst)));
            let delivered = items.map(|n| n).map_async(4, async |n| n).filter(|_| true).count();
            let running = p.start().await.unwrap();
            until(|| read.load(SeqCst) > 100).await;
            running.abort();
            let undelivered = running.wait().await.unwrap_err().undelivered();
            assert_eq!(delivered.partial().unwrap() + undelivered, read.load(SeqCst));
        }
    }
}
