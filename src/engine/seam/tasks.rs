//! Tasks and blocking work.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable};
use tokio::runtime::{EnterGuard, Handle};
use tokio::sync::oneshot;

use super::executor::{
    Choice, Point, TaskKind, choose, hand_over, is_substituted, reach, with_executor,
};

/// A task's result. Dropping it lets the task run on.
#[derive(Debug)]
pub struct JoinHandle<T>(Joining<T>);

#[derive(Debug)]
enum Joining<T> {
    Tokio(tokio::task::JoinHandle<T>),
    Substitute(oneshot::Receiver<Result<T, JoinError>>, AbortHandle),
}

/// A task has panicked, or was cancelled.
#[derive(Debug)]
pub struct JoinError(Option<String>);

/// Runs a future as a task that belongs to no stage: as `tokio::spawn`, but a simulation schedules
/// it and a crash ends it.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    spawn_as(TaskKind::Housekeeping, task)
}

pub(crate) fn spawn_as<T: Send + 'static>(
    kind: TaskKind,
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    if is_substituted() {
        substitute(kind, Box::pin(task))
    } else {
        JoinHandle(Joining::Tokio(tokio::spawn(task)))
    }
}

/// As `tokio::task::spawn_blocking`. A simulation runs `call` in one step, on its own thread.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn spawn_blocking<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    if is_substituted() {
        substitute(TaskKind::Work, Box::pin(async { call() }))
    } else {
        JoinHandle(Joining::Tokio(tokio::task::spawn_blocking(call)))
    }
}

#[cold]
fn substitute<T: Send + 'static>(
    kind: TaskKind,
    task: futures::future::BoxFuture<'static, T>,
) -> JoinHandle<T> {
    let ((send, result), (abort, aborted)) = (oneshot::channel(), AbortHandle::new_pair());
    // The block drops the task, so that a panic of its destructor is caught too.
    let task = AssertUnwindSafe(async { Abortable::new(task, aborted).await }).catch_unwind();
    let task = Box::pin(task.map(|ended| {
        drop(send.send(match ended {
            Ok(result) => result.map_err(|_aborted| JoinError(None)),
            Err(panic) => {
                reach(Point::Panic(panic_text(&*panic)));
                Err(JoinError(Some(panic_text(&*panic).to_owned())))
            }
        }));
    }));
    with_executor(|executor| executor.spawn(kind, task));
    JoinHandle(Joining::Substitute(result, abort))
}

/// Ends this poll of a task, which is woken at once.
pub(crate) async fn give_way() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// How many threads run tasks. It is 1 outside a tokio runtime.
pub fn workers() -> usize {
    choose(Choice::Workers)
        .unwrap_or_else(|| Handle::try_current().map_or(1, |it| it.metrics().num_workers()))
}

/// How many cores the process may use. In a simulation the seed gives it.
pub fn cores() -> usize {
    choose(Choice::Workers)
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// The message of a panic that has been caught.
pub fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

// As for tokio's handle: a panic leaves nothing half changed behind it.
impl<T> std::panic::UnwindSafe for JoinHandle<T> {}
impl<T> std::panic::RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// Whether the task has ended.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Joining::Tokio(task) => task.is_finished(),
            Joining::Substitute(result, _) => !result.is_empty() || result.is_terminated(),
        }
    }

    /// Drops the task where it waits. Blocking work that has begun goes on.
    pub fn abort(&self) {
        match &self.0 {
            Joining::Tokio(task) => task.abort(),
            Joining::Substitute(_, task) => task.abort(),
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Joining::Tokio(task) => task.poll_unpin(cx).map_err(JoinError::of_tokio),
            Joining::Substitute(result, _) => {
                let result = ready!(result.poll_unpin(cx));
                hand_over();
                Poll::Ready(result.unwrap_or(Err(JoinError(None))))
            }
        }
    }
}

impl JoinError {
    fn of_tokio(error: tokio::task::JoinError) -> Self {
        Self(error.try_into_panic().ok().map(|panic| panic_text(&*panic).to_owned()))
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(text) => write!(f, "a task panicked: {text}"),
            None => f.write_str("a task was cancelled"),
        }
    }
}

impl std::error::Error for JoinError {}

/// Where a run's tasks go, whichever thread starts them.
pub(crate) struct Runtime(Option<Handle>);

impl Runtime {
    /// `None` outside a tokio runtime.
    pub fn current() -> Option<Self> {
        let handle = Handle::try_current().ok();
        (handle.is_some() || is_substituted()).then_some(Self(handle))
    }

    pub fn spawn(&self, kind: TaskKind, task: impl Future<Output = ()> + Send + 'static) {
        match &self.0 {
            Some(handle) if !is_substituted() => drop(handle.spawn(task)),
            _ => drop(substitute(kind, Box::pin(task))),
        }
    }

    /// Runs `work` on a new thread, where timers, sockets and spawning go on working.
    pub fn spawn_thread(
        &self,
        name: String,
        work: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        let handle = self.0.clone();
        let work = move || {
            let _in_runtime: Option<EnterGuard<'_>> = handle.as_ref().map(Handle::enter);
            work();
        };
        std::thread::Builder::new().name(name).spawn(work).map(drop)
    }

    /// Whether tokio has several threads for tasks.
    pub fn has_many_workers(&self) -> bool {
        self.0.as_ref().is_some_and(|handle| handle.metrics().num_workers() > 1)
    }
}
