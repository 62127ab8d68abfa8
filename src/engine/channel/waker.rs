//! The waker of one stage, which may share its task with others.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::Waiter;
use crate::sync::{AtomicU64, Ordering};

/// Counts wake-ups, and passes them on only while the stage's task sleeps.
#[derive(Default)]
pub struct StageWaker {
    wakeups: AtomicU64,
    task: Waiter,
}

impl StageWaker {
    pub fn notify(&self) {
        self.wakeups.fetch_add(1, Ordering::Release);
        self.task.wake();
    }

    /// The stage must be polled whenever this differs from its value before the last poll.
    #[inline]
    pub fn wakeups(&self) -> u64 {
        self.wakeups.load(Ordering::Acquire)
    }

    /// Returns false if it has been woken since `seen`, and so the task must not sleep.
    pub fn sleep(&self, seen: u64, task: &Waker) -> bool {
        self.task.arm(task);
        self.wakeups() == seen
    }

    #[inline]
    pub fn awaken(&self) {
        self.task.disarm();
    }
}

impl Wake for StageWaker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify();
    }
}
