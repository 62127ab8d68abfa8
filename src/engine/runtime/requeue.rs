//! How a task that has used up its time gives way.
//!
//! A task that wakes itself goes to the back of tokio's queue and alerts another worker. Without
//! that, two heavy stages share one core. But if no other task wants to run, the alert is a system
//! call for nothing, which takes a fifth of a cheap chain's time on a virtual machine. So a task
//! tries `yield_now`, which alerts nobody, and keeps to it while it gets its worker straight back.

use std::pin::pin;
use std::task::Context;
use std::time::Duration;

/// A longer absence shows that another task had the worker.
const BRIEF: Duration = Duration::from_micros(20);
/// The same after an alert, which takes time itself.
const BRIEF_AFTER_ALERT: Duration = Duration::from_micros(100);
const FEWEST_ALERTS: u32 = 4;
const MOST_ALERTS: u32 = 512;

/// Has the task polled again after the others that are ready, and alerts no worker.
pub(super) fn yield_quietly(cx: &mut Context<'_>) {
    if pin!(tokio::task::yield_now()).poll(cx).is_ready() {
        cx.waker().wake_by_ref();
    }
}

pub(super) struct Requeue {
    /// When it last gave way, in nanoseconds since the run started, and whether without an alert.
    left: Option<(u64, bool)>,
    alerts_due: u32,
    /// The alerts that the next long absence calls for.
    penalty: u32,
}

impl Requeue {
    pub fn new() -> Self {
        Self { left: None, alerts_due: FEWEST_ALERTS, penalty: FEWEST_ALERTS }
    }

    /// Arranges for the task to be polled again.
    pub fn give_way(&mut self, cx: &mut Context<'_>, now: u64) {
        let quietly = self.alerts_due == 0;
        self.left = Some((now, quietly));
        self.alerts_due = self.alerts_due.saturating_sub(1);
        if quietly { yield_quietly(cx) } else { cx.waker().wake_by_ref() }
    }

    #[inline]
    pub fn come_back(&mut self, now: u64) {
        let Some((left, quietly)) = self.left.take() else { return };
        let absence = Duration::from_nanos(now.saturating_sub(left));
        if !quietly {
            // On a crowded worker, `yield_now` would wait for many other tasks.
            self.alerts_due = self.alerts_due.max(u32::from(absence > BRIEF_AFTER_ALERT));
        } else if absence > BRIEF {
            self.alerts_due = self.penalty;
            self.penalty = (self.penalty * 4).min(MOST_ALERTS);
        } else {
            self.penalty = (self.penalty - 1).max(FEWEST_ALERTS);
        }
    }
}
