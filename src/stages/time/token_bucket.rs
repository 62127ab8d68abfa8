//! A rate, and the arithmetic of keeping to it.

use std::time::Duration;

use tokio::time::Instant;

use crate::StageResult;
use crate::stages::{all_of, at_least_one, not_zero};

/// How late tokio's timers fire on an idle runtime. A wait earns this much past a full bucket, or
/// no rate above one item per tick of the timer could be reached.
pub(super) const TIMER_SLACK: Duration = Duration::from_millis(2);

/// A rate limit, for [`Flow::throttle`](crate::Flow::throttle) and [`RateLimit`](super::RateLimit).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Throttle {
    items: usize,
    period: Duration,
    burst: usize,
    pub(super) dropping: bool,
}

impl Throttle {
    /// At most `items` per `period`, evenly spaced. An item that comes too soon waits.
    pub fn new(items: usize, period: Duration) -> Self {
        Self { items, period, burst: 1, dropping: false }
    }

    /// Lets up to `items` pass at once, at the start and after a lull. The default is 1.
    pub fn burst(self, items: usize) -> Self {
        Self { burst: items, ..self }
    }

    /// Drops, and counts, an item that comes too soon.
    pub fn dropping(self) -> Self {
        Self { dropping: true, ..self }
    }

    pub(super) fn validate(&self) -> StageResult {
        all_of([
            at_least_one("items", self.items),
            not_zero("period", self.period),
            at_least_one("burst", self.burst),
        ])
    }

    /// Credit is counted in items times nanoseconds, so that nothing is rounded.
    fn earned_in(&self, time: Duration) -> u128 {
        time.as_nanos().saturating_mul(self.items as u128)
    }

    fn cost_of(&self, items: usize) -> u128 {
        self.period.as_nanos().saturating_mul(items as u128)
    }

    fn full(&self) -> u128 {
        self.cost_of(self.burst)
    }
}

/// It starts full.
pub(super) struct TokenBucket {
    limit: Throttle,
    credit: u128,
    refilled: Option<Instant>,
}

impl TokenBucket {
    pub fn new(limit: Throttle) -> Self {
        Self { limit, credit: limit.full(), refilled: None }
    }

    pub fn limit(&self) -> Throttle {
        self.limit
    }

    /// Takes a token, or says how long it is until there is one. After that wait, `slack` is
    /// [`TIMER_SLACK`].
    pub fn take(&mut self, slack: Duration) -> Result<(), Duration> {
        self.refill(slack);
        let cost = self.limit.cost_of(1);
        if self.credit >= cost {
            self.credit -= cost;
            return Ok(());
        }
        let nanos = (cost - self.credit).div_ceil(self.limit.items as u128);
        Err(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    }

    /// Keeps the tokens earned so far, up to the new burst. A full bucket stays full.
    pub fn set_limit(&mut self, limit: Throttle) {
        self.refill(Duration::ZERO);
        let (old, new) = (self.limit.cost_of(1), limit.cost_of(1));
        let (tokens, part) = (self.credit / old, self.credit % old);
        let part = part.checked_mul(new).map_or(0, |part| part / old);
        let kept = tokens.saturating_mul(new).saturating_add(part).min(limit.full());
        self.credit = if self.credit >= self.limit.full() { limit.full() } else { kept };
        self.limit = limit;
    }

    /// Whether a new bucket would do as well. One in use may hold its slack, and a new one has none.
    pub fn is_idle(&self, now: Instant) -> bool {
        let unused = self.refilled.map_or(Duration::MAX, |refilled| now - refilled);
        let credit = self.credit.saturating_add(self.limit.earned_in(unused));
        unused >= TIMER_SLACK && credit >= self.limit.full()
    }

    fn refill(&mut self, slack: Duration) {
        let now = Instant::now();
        let elapsed = now - self.refilled.replace(now).unwrap_or(now);
        let full = self.limit.full().saturating_add(self.limit.earned_in(slack));
        self.credit += self.limit.earned_in(elapsed).min(full.saturating_sub(self.credit));
    }
}
