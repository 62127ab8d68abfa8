//! One stage within a task: its future, and the account of its time.
//!
//! Each member has a waker of its own, and one poll of it is at most one slice. The clock is read
//! after each, which is how stages learn their cost.

use super::control::Control;
use super::deadlock::Probe;
use super::run::Run;
use super::split::Backoff;
use super::stopwatch::Phase;
use crate::engine::error::Error;
use crate::engine::graph::StageId;
use crate::engine::stage::{Activity, DropNotices, Placement};
use crate::sync::Ordering;
use futures::future::BoxFuture;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

/// A poll that takes this long keeps other tasks from a worker, and is warned of.
const BLOCKING: Duration = Duration::from_millis(50);

pub(super) struct Member {
    id: StageId,
    /// `None` once it is done.
    pub future: Option<BoxFuture<'static, ()>>,
    pub control: Arc<Control>,
    waker: Waker,
    span: tracing::Span,
    /// The waker's count before the last poll.
    pub wakeups: u64,
    /// It wants another poll without being woken.
    pub eager: bool,
    /// As it was wired when it was added.
    pub has_outputs: bool,
    /// For splitting the run behind it.
    pub backoff: Backoff,
    /// Its last poll ended within a handler.
    in_handler: bool,
    /// The shortest poll to warn of. It grows, so that a slow stage does not flood the log.
    warn_at: Option<Duration>,
}

/// New stages that join the task of a neighbour.
pub(super) struct NewMembers {
    pub members: Vec<Member>,
    /// They come before the neighbour, and not after it.
    pub upstream: bool,
}

impl Member {
    pub fn new(
        id: StageId,
        control: Arc<Control>,
        placement: Placement,
        future: BoxFuture<'static, ()>,
    ) -> Self {
        let has_outputs = !control.cell.outputs.lock().pipes.is_empty();
        Self {
            id,
            has_outputs,
            future: Some(future),
            waker: Waker::from(Arc::clone(&control.cell.waker)),
            span: tracing::info_span!("stage", name = %control.cell.label),
            control,
            wakeups: 0,
            eager: true,
            backoff: Backoff::default(),
            in_handler: false,
            warn_at: (placement == Placement::Runtime).then_some(BLOCKING),
        }
    }

    pub fn is_due(&self) -> bool {
        self.future.is_some() && (self.eager || self.control.cell.waker.wakeups() != self.wakeups)
    }

    /// Polls it, and moves `clock` on to the end of that.
    pub fn take_turn(&mut self, run: &Run, clock: &mut u64) {
        self.control.stopwatch.enter(Phase::Busy, *clock);
        if !self.in_handler {
            self.control.stopwatch.begin_call();
        }
        DropNotices::default().gather(|| self.poll(run));
        let before = std::mem::replace(clock, run.now());
        let spent = clock.saturating_sub(before);
        let Control { cell, stopwatch, .. } = &*self.control;
        let busy = cell.busy_nanos.load(Ordering::Relaxed) + spent;
        cell.busy_nanos.store(busy, Ordering::Relaxed);
        self.in_handler = cell.activity() == Activity::Handling;
        let phase = match self.in_handler {
            _ if self.future.is_none() => Phase::Idle,
            false => stopwatch.foreseen(),
            true if cell.is_blocked() => Phase::Blocked,
            true if self.control.is_pulling() => Phase::Starved,
            true => Phase::Busy,
        };
        stopwatch.enter(phase, *clock);
        stopwatch.end_call();
        let spent = Duration::from_nanos(spent);
        if self.warn_at.is_some_and(|limit| spent >= limit) {
            self.warn_at = Some(spent * 2);
            let advice = "set its `placement` to a thread, or have it wait without blocking";
            tracing::warn!(parent: &self.span, ?spent, "a handler blocked a worker; {advice}");
        }
    }

    fn poll(&mut self, run: &Run) {
        let cell = &self.control.cell;
        let _in_span = self.span.enter();
        self.wakeups = cell.waker.wakeups();
        let probe = self.control.watched.load(Ordering::Relaxed).then(|| Probe::new(&cell.waker));
        let probing = probe.clone().map(Waker::from);
        let waker = probing.as_ref().unwrap_or(&self.waker);
        let future = &mut self.future;
        cell.polled.store(true, Ordering::Relaxed);
        // A handler's panic is caught further in. This is for the stage's and its items' `Drop`.
        let polled = catch_unwind(AssertUnwindSafe(|| {
            let mut cx = Context::from_waker(waker);
            future.take_if(|future| future.as_mut().poll(&mut cx).is_ready());
        }));
        cell.polled.store(false, Ordering::Relaxed);
        if let Err(panic) = polled {
            run.fail(Error::panicked(&cell.name, &*panic));
            self.future = None;
        }
        self.eager = cell.yielded.load(Ordering::Relaxed);
        cell.yielded.store(false, Ordering::Relaxed);
        if self.future.is_none() {
            cell.set_activity(Activity::Done);
            run.stage_done(self.id);
            self.control.mark_gone();
        } else if let Some(probe) = probe.filter(|_| !self.eager)
            && let Some(deadlock) = run.detector.park(self.id, self.wakeups, &probe, waker)
        {
            let state = run.state.lock();
            let label = |id| state.node(id).map(|node| state.topology.label(&node.name));
            let error = deadlock.report(label, |id, pipe| state.pipe_name(id, pipe));
            drop(state);
            run.fail(error);
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.control.new_members.close();
        self.control.mark_gone();
    }
}
