//! The task that polls one stage, or a fused run of them.
//!
//! Each member is a future of its own with its own bell, and one poll of it is at most one slice.
//! The host reads the clock after each, which is how stages learn their cost.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;

use super::deadlock::Probe;
use super::run::Run;
use super::split::{Effort, Splitter};
use crate::error::Error;
use crate::graph::{Fusion, StageId};
use crate::stage::{Activity, Placement, StageCell};
use crate::sync::Ordering;

/// What a slice aims at, and how long a host runs before it lets other tasks have the worker.
pub(super) const SLICE: Duration = Duration::from_micros(100);

pub(super) struct Member {
    id: StageId,
    /// `None` once it is done.
    future: Option<BoxFuture<'static, ()>>,
    cell: Arc<StageCell>,
    waker: Waker,
    span: tracing::Span,
    /// The bell's count before the last poll.
    rings: u64,
    /// It wants another poll without being woken.
    eager: bool,
    /// It may be part of a deadlock.
    watched: bool,
}

impl Member {
    pub fn new(
        id: StageId,
        cell: Arc<StageCell>,
        watched: bool,
        future: BoxFuture<'static, ()>,
    ) -> Self {
        let waker = Waker::from(Arc::clone(&cell.bell));
        let span = tracing::info_span!("stage", name = %cell.name);
        Self { id, future: Some(future), cell, waker, span, rings: 0, eager: true, watched }
    }

    fn is_due(&self) -> bool {
        self.future.is_some() && (self.eager || self.cell.bell.rings() != self.rings)
    }

    fn poll(&mut self, run: &Run) {
        let _in_span = self.span.enter();
        self.rings = self.cell.bell.rings();
        let probe = self.watched.then(|| Probe::new(&self.cell.bell));
        let probing = probe.clone().map(Waker::from);
        let waker = probing.as_ref().unwrap_or(&self.waker);
        let future = &mut self.future;
        self.cell.polled.store(true, Ordering::Relaxed);
        // A handler's panic is caught further in. This is for the stage's and its items' `Drop`.
        let polled = catch_unwind(AssertUnwindSafe(|| {
            let mut cx = Context::from_waker(waker);
            future.take_if(|future| future.as_mut().poll(&mut cx).is_ready());
        }));
        self.cell.polled.store(false, Ordering::Relaxed);
        if let Err(panic) = polled {
            run.fail(Error::panicked(&self.cell.name, &*panic));
            self.future = None;
        }
        self.eager = self.cell.yielded.load(Ordering::Relaxed);
        self.cell.yielded.store(false, Ordering::Relaxed);
        if self.future.is_none() {
            self.cell.set_activity(Activity::Done);
            run.stage_done(self.id);
        } else if let Some(probe) = probe.filter(|_| !self.eager)
            && let Some(deadlock) = run.detector.park(self.id, self.rings, &probe, waker)
        {
            run.fail(deadlock);
        }
    }
}

pub(super) struct Host {
    run: Arc<Run>,
    /// Producers first.
    members: Vec<Member>,
    /// Where the round goes on.
    next: usize,
    bells_armed: bool,
    /// `None` if the run must stay whole.
    splitter: Option<Splitter>,
}

impl Host {
    pub fn new(run: Arc<Run>, members: Vec<Member>) -> Self {
        let may_split =
            run.settings.fusion == Fusion::Auto && run.runtime.metrics().num_workers() > 1;
        let splitter = may_split.then(Splitter::default);
        Self { run, members, next: 0, bells_armed: false, splitter }
    }

    /// The name of its first stage.
    pub fn name(&self) -> &str {
        self.members.first().map_or("", |member| &member.cell.name)
    }

    fn split_if_it_pays(&mut self, now: Instant) {
        let Some(splitter) = self.splitter.as_mut().filter(|_| self.members.len() > 1) else {
            return;
        };
        let totals = self.members.iter().map(|Member { cell, .. }| Effort {
            busy_nanos: cell.busy_nanos.load(Ordering::Relaxed),
            items_out: cell.items_sent(),
        });
        if let Some(stay) = splitter.observe(now, totals).filter(|_| !self.run.is_aborted()) {
            let rest = Self::new(Arc::clone(&self.run), self.members.split_off(stay));
            tracing::debug!(before = rest.name(), "fused run split");
            self.run.spawn(rest, Placement::Runtime);
        }
    }

    /// Polls each member that is due. Returns false if the host's time ran out first.
    fn round(&mut self, started: Instant, clock: &mut Instant) -> bool {
        while let Some(member) = self.members.get_mut(self.next) {
            self.next += 1;
            if member.is_due() {
                member.poll(&self.run);
                let before = std::mem::replace(clock, Instant::now());
                let busy = &member.cell.busy_nanos;
                let spent = (*clock - before).as_nanos() as u64;
                busy.store(busy.load(Ordering::Relaxed) + spent, Ordering::Relaxed);
                if *clock - started >= SLICE {
                    return false;
                }
            }
        }
        self.next = 0;
        self.members.retain(|member| member.future.is_some());
        // Only between rounds, when every member has had its turn.
        self.split_if_it_pays(*clock);
        true
    }

    /// Returns false if a member became due meanwhile.
    fn sleep(&mut self, task: &Waker) -> bool {
        self.bells_armed = !self.members.iter().any(Member::is_due);
        self.bells_armed
            && self.members.iter().all(|member| member.cell.bell.sleep(member.rings, task))
    }
}

impl Future for Host {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let started = Instant::now();
        let mut clock = started;
        loop {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            if std::mem::take(&mut self.bells_armed) {
                self.members.iter().for_each(|member| member.cell.bell.awaken());
            }
            if !self.round(started, &mut clock) {
                // Not `yield_now`: only a task that is woken while it runs goes to the back of the
                // queue and alerts another worker, so that two heavy stages use two cores.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if self.members.is_empty() {
                return Poll::Ready(());
            }
            if self.sleep(cx.waker()) {
                return Poll::Pending;
            }
        }
    }
}
