//! What every store must do.
//!
//! A test binary that includes this has `crate::support`, and first defines `on_each_store!`. That
//! takes functions of the form `async fn name(store: Store) { .. }`, and runs each on empty stores.

mod circles;
mod poison;
mod queues;
mod stages;
pub mod states;
mod topics;

use teejoin::messaging::{Consumer, DeadMessage, Error, Queue};
pub use teejoin::messaging::{ErrorKind as Kind, Options, Store, Subscription};

pub use crate::support::*;

/// Long enough for a call that should wait to show that it does not.
pub const MOMENT: Duration = Duration::from_millis(50);

/// Receives and acknowledges `count` messages.
pub async fn receive<T>(consumer: &Consumer<T>, count: usize) -> Vec<T> {
    let mut items = Vec::new();
    for _ in 0..count {
        items.push(consumer.recv().await.unwrap().ack().await.unwrap());
    }
    items
}

pub async fn is_empty<T>(consumer: &Consumer<T>) -> bool {
    consumer.try_recv().await.unwrap().is_none()
}

pub async fn waits(call: impl Future) -> bool {
    tokio::time::timeout(MOMENT, call).await.is_err()
}

/// The one dead letter that there must be.
pub async fn only(dead_letters: Result<Queue<DeadMessage>, Error>) -> DeadMessage {
    let consumer = dead_letters.unwrap().consumer().await.unwrap();
    let letter = receive(&consumer, 1).await.remove(0);
    assert!(is_empty(&consumer).await, "there is a second dead letter");
    letter
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, kind: Kind, parts: &[&str]) {
    let error = result.err().expect("it was not refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert_mentions(error, parts);
}

pub fn numbers(range: std::ops::Range<u64>) -> Vec<u64> {
    range.collect()
}

pub fn sorted(items: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable();
    items
}

pub fn by_parity() -> Options<u64> {
    Options::new().subject_by(|n| if n % 2 == 0 { "number.even" } else { "number.odd" })
}

/// A queue named `jobs` that holds the numbers below `count`.
pub async fn jobs(store: &Store, options: Options<u64>, count: u64) -> Queue<u64> {
    let queue = store.queue_with("jobs", options).await.unwrap();
    queue.send_all(&numbers(0..count)).await.unwrap();
    queue
}
