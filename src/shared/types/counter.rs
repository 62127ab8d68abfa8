//! A count.

use serde::{Deserialize, Serialize};

use crate::messaging::Error;
use crate::shared::{Data, SharedMut, Storable};

/// A count, which stops at the limits of `i64`. The reply to an operation is the count before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counter(pub i64);

/// A change to a [`Counter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CounterOp {
    /// Adds this, which may be negative.
    Add(i64),
    /// Sets the count.
    Set(i64),
    /// Sets it to the second if it equals the first.
    CompareAndSet(i64, i64),
}

impl Data for Counter {
    type Op = CounterOp;
    type Reply = i64;

    fn apply(&mut self, op: CounterOp) -> i64 {
        let new = match op {
            CounterOp::Add(amount) => self.0.saturating_add(amount),
            CounterOp::CompareAndSet(expected, _) if expected != self.0 => self.0,
            CounterOp::Set(count) | CounterOp::CompareAndSet(_, count) => count,
        };
        std::mem::replace(&mut self.0, new)
    }
}

impl Storable for Counter {}

impl SharedMut<Counter> {
    /// [Writes](Self::write) an addition.
    pub async fn add(&self, amount: i64) -> Result<(), Error> {
        self.write(CounterOp::Add(amount)).await
    }

    /// Sets it to `new` if it equals `expected`, and says whether it did.
    pub async fn compare_and_set(&self, expected: i64, new: i64) -> Result<bool, Error> {
        Ok(self.update(CounterOp::CompareAndSet(expected, new)).await? == expected)
    }
}
