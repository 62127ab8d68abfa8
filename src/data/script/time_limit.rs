//! The limit on a script's time. Steps alone bound nothing: one may walk a million items, and Rhai
//! does not count those of a closure that `map` or `sort` calls.
//!
//! It is time on a core, so a busy machine or a suspended process uses none of it. Rhai's hook for
//! progress is given nothing of the run that calls it, so the run leaves its clock with its thread.
#![allow(clippy::disallowed_methods, reason = "virtual time stands still while a script runs")]

use std::cell::Cell;
use std::time::{Duration, Instant};

pub(super) const MAX_TIME: Duration = Duration::from_secs(5);
/// Reading even the cheap clock costs about as much as a step.
const STEPS_BETWEEN_LOOKS: u32 = 16;
/// The thread's clock takes a system call, which most runs end without.
const UNMEASURED: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Clock {
    Unread {
        limit: Duration,
    },
    Unmeasured {
        limit: Duration,
        until: Instant,
    },
    /// The thread's time cannot reach `ends_at` before `next_look`.
    Measuring {
        ends_at: Duration,
        next_look: Instant,
    },
    Expired,
}

thread_local! {
    static STEPS: Cell<u32> = const { Cell::new(0) };
    static CLOCK: Cell<Clock> = const { Cell::new(Clock::Unread { limit: MAX_TIME }) };
}

/// `None` if `run` passed the limit, even if Rhai has hidden that error.
pub(super) fn within<T>(limit: Duration, run: impl FnOnce() -> T) -> Option<T> {
    STEPS.set(0);
    CLOCK.set(Clock::Unread { limit });
    let result = run();
    (!matches!(CLOCK.get(), Clock::Expired)).then_some(result)
}

/// For each step. Once it is true, it stays so.
#[inline]
pub(super) fn has_expired() -> bool {
    if STEPS.replace(STEPS.get() + 1) < STEPS_BETWEEN_LOOKS {
        return false;
    }
    let clock = CLOCK.get().look(Instant::now());
    CLOCK.set(clock);
    let has_expired = matches!(clock, Clock::Expired);
    STEPS.set(if has_expired { STEPS_BETWEEN_LOOKS } else { 0 });
    has_expired
}

pub(super) const ROUNDS_BETWEEN_LOOKS: usize = 16;

/// How long the lowered tree goes on with loops. Then it leaves the record to Rhai, which has the limits.
pub(super) struct Patience {
    rounds: usize,
    spent: usize,
    until: Option<Instant>,
}

impl Patience {
    #[inline]
    pub fn new(rounds: usize) -> Self {
        Self { rounds, spent: 0, until: None }
    }

    #[inline]
    pub fn spend_a_round(&mut self) -> Option<()> {
        self.spent += 1;
        if self.spent.is_multiple_of(ROUNDS_BETWEEN_LOOKS) {
            let now = Instant::now();
            (now < *self.until.get_or_insert(now + MAX_TIME / 50)).then_some(())?;
        }
        (self.spent < self.rounds).then_some(())
    }
}

impl Clock {
    fn look(self, now: Instant) -> Self {
        match self {
            Self::Unread { limit } => Self::Unmeasured { limit, until: now + UNMEASURED },
            Self::Unmeasured { limit, until } if now >= until => {
                let ends_at = thread_time().unwrap_or_default() + limit;
                Self::Measuring { ends_at, next_look: now + limit }
            }
            Self::Measuring { ends_at, next_look } if now >= next_look => {
                let left = thread_time().and_then(|used| ends_at.checked_sub(used));
                left.map_or(Self::Expired, |left| Self::Measuring {
                    ends_at,
                    next_look: now + left,
                })
            }
            unchanged => unchanged,
        }
    }
}

#[cfg(unix)]
fn thread_time() -> Option<Duration> {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().ok()
}

/// The time that has passed stands in for it.
#[cfg(not(unix))]
fn thread_time() -> Option<Duration> {
    None
}
