//! The options of a real-time stage.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::Pool;
use crate::StageResult;
use crate::stages::HeldBytes;
use crate::stages::{all_of, at_least_one};

/// What happens to an item that can no longer meet its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overload {
    /// It is processed, and counted as a miss.
    #[default]
    Keep,
    /// It is let go when its turn comes, and counted as shed and as dropped.
    Shed,
}

/// How one item fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub(crate) arrival: Instant,
    pub(crate) latency: Duration,
    pub(crate) missed: bool,
    pub(crate) shed: bool,
}

impl Timing {
    /// When it arrived.
    pub fn arrival(&self) -> Instant {
        self.arrival
    }

    /// From then until its result was sent, or it was let go.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// Its result was later than the deadline.
    pub fn is_missed(&self) -> bool {
        self.missed
    }

    /// It was let go.
    pub fn is_shed(&self) -> bool {
        self.shed
    }
}

type Arrival<T> = Box<dyn FnMut(&T) -> Instant + Send>;

/// When a real-time stage releases a batch, where that is processed, and by when it should be.
#[must_use]
pub struct Batching<T> {
    pub(super) size: usize,
    pub(super) timeout: Duration,
    pub(super) deadline: Option<Duration>,
    pub(super) cost: Duration,
    pub(super) overload: Overload,
    pub(super) backlog: usize,
    /// Of the backlog.
    pub(crate) bytes: HeldBytes<T>,
    pub(super) pool: Pool,
    pub(super) arrival: Option<Arrival<T>>,
    pub(super) observer: Option<Box<dyn FnMut(Timing) + Send>>,
}

impl<T> Batching<T> {
    /// Releases a batch when it has `size` items, or `timeout` after the first arrived.
    pub fn new(size: usize, timeout: Duration) -> Self {
        Self {
            size,
            timeout,
            deadline: None,
            cost: Duration::ZERO,
            overload: Overload::default(),
            backlog: size.saturating_mul(2).max(1024),
            bytes: HeldBytes::default(),
            pool: Pool::default(),
            arrival: None,
            observer: None,
        }
    }

    /// Processes the batches on `pool`. The default is an ordinary thread for each core.
    pub fn on(self, pool: &Pool) -> Self {
        Self { pool: pool.clone(), ..self }
    }

    /// The longest that an item should take from its arrival.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Sets what happens to an item that can no longer meet the deadline.
    pub fn overload(self, overload: Overload) -> Self {
        Self { overload, ..self }
    }

    /// How long an item takes, so that one is shed when less than this is left. The default is zero.
    pub fn cost(self, cost: Duration) -> Self {
        Self { cost, ..self }
    }

    /// How many items it holds before it backpressures. The default is two batches, or 1,024 if that
    /// is more.
    pub fn max_backlog(self, items: usize) -> Self {
        Self { backlog: items, ..self }
    }

    /// Reads an item's arrival from the item, so that its time upstream counts too. Otherwise it
    /// arrives when this stage takes it.
    pub fn arrival<I: Into<Instant>>(self, mut of: impl FnMut(&T) -> I + Send + 'static) -> Self {
        Self { arrival: Some(Box::new(move |item| of(item).into())), ..self }
    }

    /// Is told how each item fared, in order. It runs on the receiver's thread, and must be quick.
    pub fn observe(self, observer: impl FnMut(Timing) + Send + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    pub(super) fn validate(&self) -> StageResult {
        let Self { size, backlog, timeout, .. } = *self;
        let refuse_if = |is_wrong, why: &str| if is_wrong { Err(why.into()) } else { Ok(()) };
        all_of([
            at_least_one("size", size),
            refuse_if(backlog < size, "the `max_backlog` must hold a whole batch"),
            refuse_if(
                size > 1 && self.deadline.is_some_and(|deadline| timeout >= deadline),
                "the `timeout` must be shorter than the `deadline`",
            ),
            refuse_if(
                self.overload == Overload::Shed && self.deadline.is_none(),
                "`Overload::Shed` needs a `deadline`",
            ),
        ])
    }
}

impl<T> fmt::Debug for Batching<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Batching");
        fields.field("size", &self.size).field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
