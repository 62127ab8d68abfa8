//! Stages that let a checkpoint pass: never before its items, and without waiting for more.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::SinkExt;
use teejoin::stages::{Destination, Merge, Replicas, Throttle};
use tokio::time::sleep;

use super::*;

/// `build` gets the numbers, and returns what counts those that have reached their end.
async fn assert_passes<F>(build: impl Fn(&Pipeline, Flow<u64>) -> F)
where
    F: FnMut() -> u64 + Send + 'static,
{
    for p in pipelines() {
        let p = p.checkpoint_interval(3 * MILLI);
        let (late, commits) = (Arc::new(Mutex::new(None::<F>)), Log::default());
        let (count, log) = (Arc::clone(&late), commits.clone());
        let numbers = acknowledging(&p, "source", move |committed| {
            let done = count.lock().unwrap().as_mut().unwrap()();
            log.note(format!("{done} of {committed}")).unwrap();
        });
        *late.lock().unwrap() = Some(build(&p, numbers));
        p.run().await.unwrap();
        assert_eq!(commits.entries(), ["4 of 4", "8 of 8", "12 of 12"]);
    }
}

/// Each item that comes out says how many numbers it stands for.
async fn assert_flow_passes(build: impl Fn(&Pipeline, Flow<u64>) -> Flow<u64>) {
    assert_passes(|p, numbers| {
        let done = Arc::new(AtomicU64::new(0));
        let total = Arc::clone(&done);
        build(p, numbers).for_each(move |count| _ = done.fetch_add(count, Relaxed));
        move || total.load(Relaxed)
    })
    .await;
}

fn ones<T: Send + 'static>(flow: Flow<T>) -> Flow<u64> {
    flow.map(|_| 1)
}

on_a_paused_clock! {
    async fn stages_that_wait_for_time() {
        assert_flow_passes(|_, n| ones(n.batch(100, HOUR).flatten())).await;
        assert_flow_passes(|_, n| ones(n.delay(10 * MILLI, 3))).await;
        assert_flow_passes(|_, n| ones(n.throttle(Throttle::new(1, 10 * MILLI)))).await;
        assert_flow_passes(|_, n| n.debounce(HOUR).map(|_| 4)).await;
        assert_flow_passes(|_, n| ones(n.idle_timeout(HOUR))).await;
        assert_flow_passes(|p, n| {
            let (items, readings) = n.throughput_on(p.clock(5 * MILLI));
            readings.count();
            ones(items)
        })
        .await;
    }

    async fn calls_and_expansions() {
        let slow = |n: u64| sleep(MILLI * (20 - n as u32));
        assert_flow_passes(|_, n| ones(n.map_async(3, slow))).await;
        assert_flow_passes(|_, n| ones(n.map_async_unordered(8, slow))).await;
        assert_flow_passes(|_, n| n.flat_map(|_| [0, 0, 0, 1])).await;
        assert_flow_passes(|_, n| ones(n.flat_map_stream(move |n| stream::once(slow(n))))).await;
    }

    async fn ordered_replicas() {
        let replica = |flow: Flow<u64>| flow.delay(10 * MILLI, 2);
        assert_flow_passes(|_, n| ones(n.replicate("copies", Replicas::ordered(3), replica))).await;
    }

    async fn joins_with_an_input_that_carries_no_checkpoints() {
        assert_flow_passes(|p, n| ones(n.zip(p.iter(0..)))).await;
        let slow = |p: &Pipeline| p.iter(0..).throttle(Throttle::new(1, 10 * MILLI));
        assert_flow_passes(|p, n| ones(slow(p).zip(n))).await;
        assert_flow_passes(|p, n| {
            p.merge([n, p.iter([100, 101])], Merge::sorted()).map(|n| u64::from(n < 100))
        })
        .await;
        assert_flow_passes(|p, n| p.iter([0]).delay(10 * MILLI, 1).concat(ones(n))).await;
        assert_flow_passes(|p, n| ones(n.lookup_join(p.iter([(1, 1)]), |n| *n).left())).await;
    }

    async fn sinks_that_hand_items_over() {
        assert_passes(|_, numbers| {
            let (sender, receiver) = tokio::sync::mpsc::channel(100);
            numbers.to_channel(sender);
            move || receiver.len() as u64
        })
        .await;
        assert_passes(|_, numbers| {
            let log = Log::default();
            let slow = futures::sink::unfold(log.clone(), async |log, n: u64| {
                sleep(10 * MILLI).await;
                log.note(n).map(|()| log).map_err(StageError::into_inner)
            });
            numbers.forward(slow.buffer(100));
            move || log.entries().len() as u64
        })
        .await;
    }

    async fn a_digest_passes_what_it_has_taken() {
        let (p, commits) = (Pipeline::new(), Log::default());
        let log = commits.clone();
        acknowledging(&p, "source", move |n| log.note(n).unwrap()).map(u64::to_be_bytes).sha256();
        p.run().await.unwrap();
        assert_eq!(commits.entries(), ["4", "8", "12"]);
    }
}

on_two_workers! {
    async fn files_are_read_and_appended_to_before_a_checkpoint_passes() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        assert_passes(|_, numbers| {
            let path = path.clone();
            std::fs::write(&path, "").unwrap();
            numbers.write_lines(Destination::append(&path));
            move || std::fs::read_to_string(&path).unwrap().lines().count() as u64
        })
        .await;
        assert_flow_passes(|_, numbers| {
            let path = path.clone();
            let lines = numbers.map(move |_| path.clone()).read_lines();
            lines.map(|line| u64::from(line.number() == NUMBERS))
        })
        .await;
    }
}
