//! Tasks that belong to a stage: the run waits for them, and their panic is the stage's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::{DropNotices, StageCell, StageHandle};
use crate::engine::seam::{self, JoinHandle, TaskKind};
use crate::sync::Ordering;

/// The result of a stage's task. Dropping it cancels the task. If the task panics it stays
/// pending, and the stage fails at once.
pub struct Task<T>(Option<JoinHandle<Option<T>>>);

/// Tasks that belong to the stage: the run waits for them, and their panic is the stage's.
impl StageHandle {
    /// Counts work on a thread or a pool of your own among the stage's tasks.
    pub fn track_task(&self) -> TaskGuard {
        self.0.tasks.fetch_add(1, Ordering::Relaxed);
        TaskGuard(Arc::clone(&self.0))
    }

    /// Runs a future as a task of its own.
    pub fn spawn<F>(&self, call: F) -> Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        Task(Some(seam::spawn_as(TaskKind::Work, Watched { call, owner: self.track_task() })))
    }

    /// Runs `call` on tokio's blocking pool. Once it has begun it cannot be cancelled, and the run
    /// names the stage if it lingers.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let owner = self.track_task();
        let spawn = || seam::spawn_blocking(move || owner.catching(call));
        // A thread that tokio started from here would inherit the schedule, and serve others with it.
        if super::thread_timers::is_scheduled() {
            return Task(Some(seam::spawn(async { spawn().await.ok().flatten() })));
        }
        Task(Some(spawn()))
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(handle) = &mut self.0 else { return Poll::Pending };
        let result = ready!(Pin::new(handle).poll(cx));
        self.0 = None;
        result.ok().flatten().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

/// Counts a task among its stage's, until it is dropped.
pub struct TaskGuard(Arc<StageCell>);

impl TaskGuard {
    /// Runs `work`. If that panics it gives `None`, and the stage fails.
    pub fn catching<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let mut notices = DropNotices::default();
        let worked = notices.gather(|| catch_unwind(AssertUnwindSafe(work)));
        worked.map_err(|panic| self.0.task_panicked(panic, notices)).ok()
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if self.0.tasks.fetch_sub(1, Ordering::Release) == 1 {
            self.0.tasks_gone.wake();
        }
    }
}

#[pin_project]
struct Watched<F> {
    #[pin]
    call: F,
    /// Last, so that the call is dropped before the task stops counting.
    owner: TaskGuard,
}

impl<F: Future> Future for Watched<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = this.owner.catching(|| this.call.poll(cx));
        polled.map_or(Poll::Ready(None), |polled| polled.map(Some))
    }
}
