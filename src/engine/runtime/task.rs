//! The task that polls one stage, or a fused run of them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::control::Control;
use super::driver::SLICE;
use super::member::{Member, NewMembers};
use super::plan::LONGEST_RUN;
use super::requeue::{Requeue, yield_quietly};
use super::run::{Counted, Run};
use super::split::{Effort, Splitter, Trial};
use super::stopwatch::Phase;
use crate::engine::graph::Fusion;
use crate::engine::seam::{self, Choice, Point, TaskKind};
use crate::sync::Ordering;

/// With fewer members, arming their pipes takes less time than giving way does.
const LEAST_MEMBERS_TO_DEFER: usize = 4;

pub(super) struct StageTask {
    run: Arc<Run>,
    number: usize,
    /// Producers first.
    members: Vec<Member>,
    /// Where the round goes on.
    next: usize,
    wakers_armed: bool,
    /// Its last poll ended with members that have yet to arm their pipes.
    has_deferred: bool,
    requeue: Requeue,
    /// `None` if the run must stay whole.
    splitter: Option<Splitter>,
    /// After a split: the members on its two sides, and its trial, which a simulation does without.
    parted: Option<([Arc<Control>; 2], Option<Trial>)>,
    /// Last, so that the stages have been dropped when the run ends.
    _counted: Counted,
}

impl StageTask {
    pub fn new(run: Arc<Run>, members: Vec<Member>) -> Self {
        let may_split = run.settings.fusion == Fusion::Auto
            && (run.runtime.has_many_workers() || seam::is_substituted());
        let splitter = may_split.then(Splitter::default);
        let number = run.tasks_made.fetch_add(1, Ordering::Relaxed);
        members.iter().for_each(|member| member.control.task.store(number, Ordering::Relaxed));
        Self {
            _counted: run.count(),
            run,
            number,
            members,
            next: 0,
            wakers_armed: false,
            has_deferred: false,
            requeue: Requeue::new(),
            splitter,
            parted: None,
        }
    }

    pub fn spawn(mut self) {
        self.shorten();
        if seam::is_substituted() {
            self.split_if_chosen(false);
        }
        Arc::clone(&self.run).runtime.spawn(TaskKind::Work, self);
    }

    /// The name of its first stage.
    pub fn name(&self) -> &str {
        self.members.first().map_or("", |member| &member.control.cell.name)
    }

    #[inline]
    fn shorten(&mut self) {
        while self.members.len() > LONGEST_RUN
            && self.run.settings.fusion == Fusion::Auto
            && !self.run.is_aborted()
        {
            self.split(self.members.len() - LONGEST_RUN / 2);
        }
    }

    #[cold]
    fn split_if_chosen(&mut self, has_begun: bool) {
        let stages = self.members.len();
        if self.splitter.is_some()
            && stages > 1
            && let Some(stay) = seam::choose(Choice::Split { stages, has_begun })
        {
            self.split_on_trial(stay, None);
        }
    }

    fn split_if_it_pays(&mut self, now: u64) {
        let now = Duration::from_nanos(now);
        if let Some(([last, _], trial)) = &self.parted {
            let has_paid = match trial {
                Some(trial) => trial.has_paid(now, last.cell.items_sent()),
                None => seam::choose(Choice::Split { stages: 2, has_begun: true }).map(|_| false),
            };
            match has_paid {
                Some(true) => self.parted = None,
                Some(false) => return self.rejoin(now),
                None if trial.is_some() => return,
                None => {}
            }
        }
        if seam::is_substituted() {
            return self.split_if_chosen(true);
        }
        let Some(splitter) = self.splitter.as_mut().filter(|_| self.members.len() > 1) else {
            return;
        };
        let totals = self.members.iter().map(|member| &member.control).map(|control| Effort {
            busy_nanos: control.cell.busy_nanos.load(Ordering::Relaxed),
            items_in: control.inputs.iter().map(|queue| queue.taken()).sum(),
            items_out: control.cell.items_sent(),
        });
        if let Some((stay, trial)) = splitter.observe(now, totals)
            && self.members.iter().all(|member| member.backoff.until <= now)
        {
            self.split_on_trial(stay, Some(trial));
        }
    }

    fn split_on_trial(&mut self, stay: usize, trial: Option<Trial>) {
        self.parted =
            Some(([stay - 1, stay].map(|at| Arc::clone(&self.members[at].control)), trial));
        self.split(stay);
    }

    /// Gives its members to the task that has the rest of their run.
    #[cold]
    fn rejoin(&mut self, now: Duration) {
        let Some(([_, next], _)) = self.parted.take() else { return };
        if self.run.is_aborted() || self.members.iter().any(|it| Arc::ptr_eq(&it.control, &next)) {
            return;
        }
        self.members.iter_mut().for_each(|member| member.backoff.prolong(now));
        tracing::debug!(before = next.cell.name, "fused run joined again");
        let members = std::mem::take(&mut self.members);
        match next.new_members.post(NewMembers { members, upstream: true }) {
            Ok(()) => next.cell.waker.notify(),
            Err(refused) => self.members = refused.members,
        }
    }

    fn split(&mut self, stay: usize) {
        if !self.run.is_aborted() {
            let rest = Self::new(Arc::clone(&self.run), self.members.split_off(stay));
            tracing::debug!(before = rest.name(), "fused run split");
            seam::reach(Point::Event(format_args!("a fused run splits before {}", rest.name())));
            rest.spawn();
        }
    }

    /// Polls each member that is due. Returns false if the task's time ran out first.
    fn round(&mut self, until: u64, clock: &mut u64) -> bool {
        while self.next < self.members.len() {
            if self.serve_next(clock)
                && (*clock >= until || seam::choose(Choice::GiveWay).is_some())
            {
                return false;
            }
        }
        self.next = 0;
        self.members.retain(|member| member.future.is_some());
        // Only between rounds, when every member has had its turn.
        self.shorten();
        self.split_if_it_pays(*clock);
        true
    }

    /// Returns whether the member was due.
    #[inline]
    fn serve_next(&mut self, clock: &mut u64) -> bool {
        let defers_arming = self.members.len() >= LEAST_MEMBERS_TO_DEFER;
        let member = &mut self.members[self.next];
        self.next += 1;
        if !member.is_due() || seam::choose(Choice::Skip).is_some() {
            return false;
        }
        member.control.defers_arming.store(defers_arming, Ordering::Relaxed);
        member.take_turn(&self.run, clock);
        if member.control.new_members.has_mail() || member.future.is_none() {
            self.admit_new_members();
        }
        true
    }

    /// Takes in the stages that were sent to the member just polled. One that is done takes no more.
    #[cold]
    fn admit_new_members(&mut self) {
        let mut at = self.next - 1;
        let Member { control, future, .. } = &self.members[at];
        let new_members: Vec<_> = match future {
            Some(_) => std::iter::from_fn(|| control.new_members.take()).collect(),
            None => control.new_members.close().into(),
        };
        for NewMembers { members, upstream } in new_members {
            members
                .iter()
                .for_each(|added| added.control.task.store(self.number, Ordering::Relaxed));
            let (seat, count) = (if upstream { at } else { at + 1 }, members.len());
            self.members.splice(seat..seat, members);
            at += if upstream { count } else { 0 };
        }
        self.next = at + 1;
    }

    /// After a round that has passed on all there was, the members have only their pipes left to
    /// arm. The task that their output has woken should not wait for that, so all but the first do
    /// it after that task's turn. Returns whether the task is to give way.
    fn defer_arming(&mut self, cx: &mut Context<'_>, clock: &mut u64) -> bool {
        let is_spent = |member: &Member| {
            member.control.stopwatch.foreseen() == Phase::Starved
                && member.control.cell.waker.wakeups() == member.wakeups
        };
        if self.members.len() < LEAST_MEMBERS_TO_DEFER
            || !self.members.last().is_some_and(|last| last.eager && last.has_outputs)
            || !self.members.iter().all(is_spent)
        {
            return false;
        }
        self.serve_next(clock);
        self.next = 0;
        let first = &self.members[0];
        self.wakers_armed = !first.is_due();
        self.has_deferred =
            self.wakers_armed && first.control.cell.waker.sleep(first.wakeups, cx.waker());
        if self.has_deferred {
            yield_quietly(cx);
        }
        self.has_deferred
    }

    /// Returns false if a member became due meanwhile.
    fn sleep(&mut self, task: &Waker) -> bool {
        self.wakers_armed = !self.members.iter().any(Member::is_due);
        self.wakers_armed
            && self
                .members
                .iter()
                .all(|member| member.control.cell.waker.sleep(member.wakeups, task))
    }
}

impl Future for StageTask {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut clock = self.run.now();
        let until = clock + SLICE.as_nanos() as u64;
        self.requeue.come_back(clock);
        while !self.run.is_cancelled() {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            let has_slept = std::mem::take(&mut self.wakers_armed);
            // Never twice in a row, or a run whose feed has work would do one round a turn.
            let may_defer = !std::mem::take(&mut self.has_deferred) && has_slept;
            if has_slept {
                self.members.iter().for_each(|member| member.control.cell.waker.awaken());
            }
            if !self.round(until, &mut clock) {
                self.requeue.give_way(cx, clock);
                return Poll::Pending;
            }
            if self.members.is_empty() {
                break;
            }
            if (may_defer && self.defer_arming(cx, &mut clock)) || self.sleep(cx.waker()) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}
