//! The SQLite stores of a simulation, and the faults that a test asks of them.

#[cfg(feature = "sqlite")]
pub(super) mod transactions;

use super::scheduler::Scheduler;

/// From now on each transaction of a SQLite store fails with this chance, from 0 to 1. By default
/// none does.
///
/// A failed write may have been made all the same. Some failures are outages: the store is locked for
/// 30 s.
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// use teejoin::messaging::Store;
/// use teejoin::testing::simulation::{fail_stores, simulate};
///
/// simulate(0..20, async || {
///     let store = Store::sqlite("shop.sqlite").await.unwrap();
///     let orders = store.queue::<u32>("orders").await.unwrap();
///     fail_stores(0.5);
///     while orders.send(&7).await.is_err() {}
///     fail_stores(0.0);
///     assert!(orders.backlog().await.unwrap() >= 1);
/// });
/// # }
/// ```
///
/// # Panics
///
/// If the chance is not from 0 to 1, or outside a simulation.
#[track_caller]
pub fn fail_stores(chance: f64) {
    assert!((0.0..=1.0).contains(&chance), "a chance is from 0 to 1, not {chance}");
    Scheduler::current().store_failure_rate.set(chance);
}

/// From now on each SQLite store is full at so many bytes of messages, saved states and variables. A
/// write that would make it grow beyond that fails. The default is `None`.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn limit_stores(bytes: impl Into<Option<u64>>) {
    Scheduler::current().store_capacity.set(bytes.into());
}
