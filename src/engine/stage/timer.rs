//! Time as an event.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

/// tokio's timers are no finer than this.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
/// Stands for any delay that an `Instant` cannot hold.
const NEVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A one-shot or periodic timer on tokio's clock. Declared as `#[timer(on_x)] x: Timer`.
///
/// The handler is `fn on_x(&mut self) -> StageResult`. The default timer is not set. Setting or
/// cancelling it forgets a tick that was due, and it never keeps a stage alive. It fires even while
/// an output is full, so a periodic handler should `send`, or check
/// [`has_room`](crate::Output::has_room) before it emits.
#[derive(Debug, Default)]
pub struct Timer {
    due: Option<Instant>,
    period: Option<Duration>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Timer {
    /// Fires once, `delay` from now.
    pub fn after(&mut self, delay: Duration) {
        self.at(Instant::now() + delay.min(NEVER));
    }

    /// Fires once, at `deadline`.
    pub fn at(&mut self, deadline: Instant) {
        (self.due, self.period) = (Some(deadline), None);
    }

    /// Fires every `period` (at least 1 ms) from now. Ticks that are missed are skipped.
    pub fn every(&mut self, period: Duration) {
        let period = period.clamp(SHORTEST_PERIOD, NEVER);
        self.after(period);
        self.period = Some(period);
    }

    /// Stops it from firing.
    pub fn cancel(&mut self) {
        (self.due, self.period) = (None, None);
    }

    /// Whether it will fire.
    pub fn is_set(&self) -> bool {
        self.due.is_some()
    }

    /// Whether it will fire once, and no more.
    pub(in crate::engine) fn is_set_once(&self) -> bool {
        self.is_set() && self.period.is_none()
    }

    /// For a timer that is no field of a stage: ready once for each tick.
    pub fn poll_tick(&mut self, waker: &Waker) -> Poll<()> {
        let Some(due) = self.due else {
            self.sleep = None;
            return Poll::Pending;
        };
        ready!(self.poll_due(due, waker));
        self.due = self.period.map(|period| {
            let now = Instant::now();
            let into_period = now.saturating_duration_since(due).as_nanos() % period.as_nanos();
            now + period - Duration::from_nanos(into_period as u64)
        });
        Poll::Ready(())
    }

    fn poll_due(&mut self, due: Instant, waker: &Waker) -> Poll<()> {
        if let Some(has_come) = super::thread_timers::poll(due, waker) {
            return if has_come { Poll::Ready(()) } else { Poll::Pending };
        }
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(due)));
        if sleep.deadline() != due {
            sleep.as_mut().reset(due);
        }
        sleep.as_mut().poll(&mut Context::from_waker(waker))
    }
}
