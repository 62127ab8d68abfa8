//! What a model finds, what it leaves alone, and how it says what it cannot do.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use loom::sync::atomic::{AtomicU32, Ordering};
use teejoin::testing::model;

use crate::failure_of;
use crate::support::*;

fn add_one(total: &AtomicU32) {
    total.store(total.load(Relaxed) + 1, Relaxed);
}

async fn two_fused_stages_add(fusion: Fusion) {
    let total = Arc::new(AtomicU32::new(0));
    let (p, first, second) = (Pipeline::new().fusion(fusion), total.clone(), total.clone());
    p.iter([(), ()])
        .map(move |()| add_one(&first))
        .named("first")
        .for_each(move |()| add_one(&second));
    p.run().await.unwrap();
    assert_eq!(total.load(Relaxed), 4, "an update was lost");
}

#[test]
fn stages_that_may_be_split_race_and_those_that_stay_fused_do_not() {
    let failure = failure_of(|| model(async || two_fused_stages_add(Fusion::Auto).await));
    assert_mentions(failure, &["an update was lost", "first takes an item from `input`"]);
    model(async || two_fused_stages_add(Fusion::Always).await);
}

#[test]
#[should_panic(expected = "an update was lost")]
fn a_stage_races_with_a_thread_of_the_test() {
    model(async || {
        let total = Arc::new(AtomicU32::new(0));
        let (p, of_stage, of_thread) = (Pipeline::new(), total.clone(), total.clone());
        p.iter([()]).for_each(move |()| add_one(&of_stage));
        let thread = loom::thread::spawn(move || add_one(&of_thread));
        p.run().await.unwrap();
        thread.join().unwrap();
        assert_eq!(total.load(Relaxed), 2, "an update was lost");
    });
}

/// Runs each closure in a stage with a task of its own.
async fn side_by_side(one: impl Fn() + Send + 'static, other: impl Fn() + Send + 'static) {
    let p = Pipeline::new().fusion(Fusion::Always);
    p.iter([()]).map(move |()| one()).count();
    p.iter([()]).map(move |()| other()).count();
    p.run().await.unwrap();
}

async fn publish(store: Ordering, load: Ordering) {
    let written = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let read = written.clone();
    let write = move || {
        written[0].store(7, Relaxed);
        written[1].store(1, store);
    };
    side_by_side(write, move || {
        assert!(read[1].load(load) == 0 || read[0].load(Relaxed) == 7, "the data is stale");
    })
    .await;
}

#[test]
fn the_engine_does_not_hide_too_weak_an_ordering() {
    let failure = failure_of(|| model(async || publish(Relaxed, Relaxed).await));
    assert_mentions(failure, &["stage `map#2` panicked: the data is stale"]);
    model(async || publish(Release, Acquire).await);
}

#[test]
fn unordered_writes_to_a_cell_are_found() {
    let failure = failure_of(|| {
        model(async || {
            // std's lock only makes it `Sync`, since loom does not see it.
            let cell = Arc::new(std::sync::Mutex::new(UnsafeCell::new(0)));
            let write = move || cell.lock().unwrap().with_mut(|_| ());
            side_by_side(write.clone(), write).await;
        });
    });
    assert_mentions(failure, &["Causality violation"]);
}

#[test]
fn locks_taken_in_opposite_orders_hang_and_the_stages_are_named() {
    let failure = failure_of(|| {
        model(async || {
            let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
            let lock = |order: [usize; 2]| {
                let locks = locks.clone();
                move || drop(order.map(|at| locks[at].lock().unwrap()))
            };
            side_by_side(lock([0, 1]), lock([1, 0])).await;
        });
    });
    assert_mentions(failure, &["hangs", "`map#1` is stuck in a handler", "`map#2` is stuck"]);
}

#[test]
fn a_hang_names_the_stages_that_wait() {
    let failure = failure_of(|| {
        model(async || {
            let p = Pipeline::new();
            let (_sender, numbers) = p.sender::<u32>();
            numbers.named("numbers").count().named("count");
            p.run().await.unwrap();
        });
    });
    assert_mentions(failure, &["hangs", "`numbers` is a sender", "`count` waits for input"]);
}

#[test]
fn too_many_tasks_are_refused_in_plain_words() {
    let failure = failure_of(|| {
        model(async || {
            let p = Pipeline::new().fusion(Fusion::Off);
            p.iter([1]).map(|n| n).map(|n| n).map(|n| n).count();
            p.run().await.unwrap();
        });
    });
    assert_mentions(failure, &["more threads than loom has", "four tasks"]);
}

#[test]
fn timers_and_sockets_are_refused_even_if_the_test_ignores_the_result() {
    let in_a_stage = failure_of(|| {
        model(async || {
            let p = Pipeline::new().fusion(Fusion::Always);
            p.iter([1]).batch(2, SECOND).count();
            p.run().await.ok();
        });
    });
    let in_the_test = failure_of(|| model(async || tokio::time::sleep(MILLI).await));
    let socket =
        failure_of(|| model(async || drop(tokio::net::TcpListener::bind("127.0.0.1:0").await)));
    for failure in [in_a_stage, in_the_test, socket] {
        assert_mentions(failure, &["cannot use timers, I/O", "`simulate`"]);
    }
}

#[test]
fn an_endless_source_is_refused() {
    let failure = failure_of(|| {
        model(async || {
            let p = Pipeline::new().fusion(Fusion::Always);
            p.iter(0..).count();
            p.run().await.unwrap();
        });
    });
    assert_mentions(failure, &["does not end", "no endless source"]);
}

#[tokio::test]
async fn calls_and_blocking_work_run_in_a_model_within_a_tokio_test() {
    model(async || {
        let total = Arc::new(AtomicU32::new(0));
        let (p, sum) = (Pipeline::new().fusion(Fusion::Always), total.clone());
        let seen = total.clone();
        let added = p.iter([2]).map_blocking(1, move |n| sum.fetch_add(n, Relaxed));
        added.for_each(move |_| assert_eq!(seen.load(Relaxed), 2));
        p.run().await.unwrap();
    });
}
