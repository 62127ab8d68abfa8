//! The description of a CPU budget.

use std::time::Duration;

/// Longer times are mistakes, and would overflow the arithmetic.
pub(super) const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// A budget of CPU time for each period, shared by the threads of a [`Pool`](super::Pool).
///
/// It is charged from their CPU clocks, between calls, since a call is never interrupted. So the
/// worst overrun is one call for each thread, and is taken from the next refills. A call counts
/// for the period in which it began, so one period can also see the end of an earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Server {
    pub(super) budget: Duration,
    pub(super) period: Duration,
    pub(super) is_sporadic: bool,
    pub(super) has_background: bool,
}

impl Server {
    /// The budget is full again at the start of every period. It can be spent at the end of one
    /// period and again at the start of the next.
    pub fn deferrable(budget: Duration, period: Duration) -> Self {
        Self { budget, period, is_sporadic: false, has_background: false }
    }

    /// What is spent comes back one period after the work was ready for it. To lower priorities it
    /// looks like a periodic task.
    pub fn sporadic(budget: Duration, period: Duration) -> Self {
        Self { is_sporadic: true, ..Self::deferrable(budget, period) }
    }

    /// With the budget spent, calls run at the lowest ordinary priority, free of charge, and do not wait for
    /// the refill. A call that begins so stays so to its end.
    pub fn or_in_background(self) -> Self {
        Self { has_background: true, ..self }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let Self { budget, period, .. } = self;
        if budget.is_zero() {
            Err("the server's `budget` must be more than zero".into())
        } else if budget > period {
            Err(format!("the server's `budget`, {budget:?}, is above its `period`, {period:?}"))
        } else if *period > LONGEST {
            Err("the server's `period` is over a year".into())
        } else {
            Ok(())
        }
    }
}
