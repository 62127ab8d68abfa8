//! What the tasks and the handles of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::checkpoints::CheckpointCoordinator;
use super::control::Control;
use super::deadlock::Detector;
use crate::engine::channel::{
    AnyInlet, Envelope, Origin, PipeRef, SIGNAL_LIMIT, SignalLog, Waiter,
};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{Ending, Node, NodeKind, Settings, StageId, Topology};
use crate::engine::seam::{Epoch, Runtime};
use crate::engine::stage::{Signal, StageCell};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering};
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

/// How long `on_close` hooks may take after an abort.
pub(super) const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// How long a cancelled task may take to go before its thread counts as blocked.
pub(super) const CANCEL_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Run {
    pub settings: Settings,
    pub ending: Arc<Ending>,
    pub detector: Detector,
    pub checkpoints: Arc<CheckpointCoordinator>,
    pub state: Mutex<State>,
    /// Held from the start of an edit until it is committed.
    pub editing: Arc<tokio::sync::Mutex<()>>,
    /// Tells of each edit.
    pub edited: Notify,
    /// How many tasks have been made for stages.
    pub tasks_made: AtomicUsize,
    /// Items that stages held or had read ahead when the run was aborted.
    pub lost_in_stages: AtomicU64,
    began: Epoch,
    /// How many [`Counted`] there are.
    counted: AtomicUsize,
    all_gone: Waiter,
    /// Tells the supervisor of an error or a deadline.
    pub alarm: Notify,
    /// Tells waiters that the last stage has started.
    pub started: Notify,
    /// Bounds the injected signals under way.
    pub tickets: Arc<Semaphore>,
    pub runtime: Runtime,
    /// Set before any pipe is torn down, so no stage takes a failure for the end of its input.
    pub aborted: AtomicBool,
    /// Nobody may be waiting for its result.
    pub is_detached: AtomicBool,
    /// Even `on_close` has had its time.
    cancelled: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub topology: Topology,
    /// The nodes that edits have removed and that are still draining. Their links are stale.
    pub retiring: BTreeMap<StageId, Node>,
    /// Of the nodes in both of those.
    pub controls: BTreeMap<StageId, Arc<Control>>,
    /// Stages whose futures have not ended.
    pub alive: usize,
    /// When the last stage went.
    pub ended_at: Option<u64>,
    /// The sources that are still running.
    pub sources: BTreeMap<StageId, Source>,
    pub unstarted: BTreeSet<StageId>,
    /// The root cause.
    pub error: Option<Error>,
    /// The pipes between stages that were still open at the error, each with its reader and what it
    /// had [refused](crate::engine::channel::Credit::items_refused) by then.
    pub interrupted: Vec<(StageId, PipeRef, u64)>,
    pub deadline: Option<Instant>,
    /// A stage whose items an edit has lost, and whether they were of a job that has an end.
    pub lost_by_edit: Option<(String, bool)>,

    /// The living stages that have no ports, and only serve the others.
    servants: BTreeSet<StageId>,
    pub launched: bool,
    /// It has succeeded, and is publishing.
    pub is_decided: bool,
    pub shutting_down: bool,
    /// The sources that are not auxiliary have all ended.
    pub primaries_ended: bool,
    pub injected: SignalLog,
}

impl State {
    /// They end one by one, the newest first, since that is likely to have the others' addresses.
    fn servant_to_end(&self) -> Option<StageId> {
        self.servants.last().copied().filter(|_| self.alive <= self.servants.len())
    }

    fn wake_servant_to_end(&self) {
        self.servant_to_end()
            .and_then(|id| self.controls.get(&id))
            .inspect(|it| it.cell.waker.notify());
    }

    pub fn cells(&self) -> impl Iterator<Item = &StageCell> {
        self.controls.values().map(|control| &*control.cell)
    }

    /// The first of these signals that is still under way.
    pub fn find_signal(&self, origin: Origin, numbers: Range<u64>) -> Option<Arc<Envelope>> {
        match origin {
            Origin::Raised(stage) => self.topology.raised_by(stage)?.find(numbers),
            _ => self.injected.find(numbers),
        }
    }

    /// It may be draining.
    pub fn node(&self, id: StageId) -> Option<&Node> {
        self.topology.nodes.get(&id).or_else(|| self.retiring.get(&id))
    }

    /// For a message: the pipe that a stage writes to, as `stage.port -> stage.port`.
    pub fn pipe_name(&self, stage: StageId, pipe: &PipeRef) -> String {
        let Some(node) = self.node(stage) else { return String::new() };
        let output = node.outputs.iter().find(|output| Arc::ptr_eq(&output.pipe, pipe));
        output.map_or_else(|| node.name.clone(), |output| self.topology.name_pipe(node, output))
    }

    /// Every node with its control, those that are draining included.
    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &Control)> {
        let nodes = self.topology.nodes.iter().chain(&self.retiring);
        nodes.map(|(id, node)| (node, &*self.controls[id]))
    }
}

pub(super) struct Source {
    pub cell: Arc<StageCell>,
    pub inlet: Option<Arc<dyn AnyInlet>>,
    pub auxiliary: bool,
}

impl Source {
    /// Returns false if it has ended.
    pub fn inject(&self, envelope: &Arc<Envelope>) -> bool {
        match &self.inlet {
            Some(inlet) => inlet.signal(envelope),
            None => self.cell.inject(envelope),
        }
    }

    pub fn stop(&self) {
        self.inlet.iter().for_each(|inlet| inlet.close());
        self.cell.stop();
    }
}

/// Keeps the run from ending. Each task has one, and so has an edit until it has spawned its own.
pub(super) struct Counted(Arc<Run>);

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.counted.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.all_gone.wake();
        }
    }
}

/// Counts a stage among those that only serve the others.
pub(super) struct Servant(Arc<Run>, StageId);

impl Servant {
    /// Whether no stage is left that may need it.
    pub fn is_next_to_end(&self) -> bool {
        self.0.state.lock().servant_to_end() == Some(self.1)
    }
}

impl Drop for Servant {
    fn drop(&mut self) {
        self.0.state.lock().servants.remove(&self.1);
    }
}

impl Run {
    pub fn new(
        settings: Settings,
        ending: Arc<Ending>,
        checkpoints: CheckpointCoordinator,
        runtime: Runtime,
    ) -> Self {
        Self {
            settings,
            ending,
            checkpoints: Arc::new(checkpoints),
            detector: Detector::default(),
            state: Mutex::default(),
            editing: Arc::default(),
            edited: Notify::new(),
            tasks_made: AtomicUsize::new(1),
            lost_in_stages: AtomicU64::new(0),
            began: Epoch::now(),
            counted: AtomicUsize::new(0),
            all_gone: Waiter::default(),
            alarm: Notify::new(),
            started: Notify::new(),
            tickets: Arc::new(Semaphore::new(SIGNAL_LIMIT)),
            runtime,
            aborted: AtomicBool::new(false),
            is_detached: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
        }
    }

    pub fn count_servant(self: &Arc<Self>, id: StageId) -> Servant {
        let mut state = self.state.lock();
        state.servants.insert(id);
        state.wake_servant_to_end();
        Servant(Arc::clone(self), id)
    }

    pub fn count(self: &Arc<Self>) -> Counted {
        self.counted.fetch_add(1, Ordering::Relaxed);
        Counted(Arc::clone(self))
    }

    /// Waits until nothing is counted. Only the supervisor may.
    pub async fn join(&self) {
        poll_fn(|cx| {
            self.all_gone.arm(cx.waker());
            if self.counted.load(Ordering::Acquire) == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Drops the stages' futures wherever they wait.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Release);
        self.state.lock().cells().for_each(|cell| cell.waker.notify());
    }

    /// Nanoseconds since it began.
    #[inline]
    pub fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Ordering::Acquire)
    }

    /// Aborts the run with `error`, unless it has an earlier one.
    pub fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        if state.error.is_some() || state.is_decided {
            return;
        }
        let stages = state.topology.nodes.iter().chain(&state.retiring);
        let pipes =
            stages.filter(|(_, node)| node.kind != NodeKind::Receiver).flat_map(|(&id, node)| {
                node.inputs.iter().flat_map(|input| input.queue.pipes()).map(move |pipe| (id, pipe))
            });
        let is_wanted = self.ending.scope.undelivered.get().is_some();
        let interrupted = pipes.filter(|(_, pipe)| !pipe.credit().is_closed()).map(|(id, pipe)| {
            pipe.credit().keeps_items.fetch_or(is_wanted, Ordering::Release);
            let refused = pipe.credit().items_refused();
            (id, pipe, refused)
        });
        state.interrupted = interrupted.collect();
        self.ending.announce_failure(&error);
        state.error = Some(error);
        self.aborted.store(true, Ordering::Release);
        state.sources.values().for_each(Source::stop);
        state.cells().for_each(|cell| cell.waker.notify());
        self.alarm.notify_one();
    }

    pub fn abort(&self) {
        if self.ending.get().is_none() {
            self.fail(Error::new(ErrorKind::Aborted, "the run was aborted"));
        }
    }

    /// Stops the sources. Of several deadlines the earliest holds.
    pub fn shut_down(&self, deadline: Option<Instant>) {
        let mut state = self.state.lock();
        state.shutting_down = true;
        // A stage that is being removed has no later run to resume in.
        let staying = state.topology.nodes.keys().filter(|_| self.checkpoints.has_store());
        for cell in staying.map(|id| &state.controls[id].cell) {
            let resumes = cell.keeping.get().is_none_or(|keeping| keeping.is_stored());
            cell.suspending.store(resumes, Ordering::Relaxed);
        }
        state.deadline = state.deadline.into_iter().chain(deadline).min();
        state.sources.values().for_each(Source::stop);
        state.cells().for_each(|cell| cell.stop());
        self.alarm.notify_one();
    }

    /// Returns false if no source took the signal.
    pub fn inject(&self, signal: impl Signal, ticket: OwnedSemaphorePermit) -> bool {
        let state = self.state.lock();
        let envelope =
            state.injected.add(Origin::Injected, Box::new(signal), Some(Box::new(ticket)));
        let takers = state.sources.values().filter(|source| source.inject(&envelope));
        let taken = takers.count() > 0 && !self.is_aborted();
        // The signal's `Drop` is the user's code.
        drop(state);
        taken
    }

    pub fn stage_started(&self, id: StageId) {
        let mut state = self.state.lock();
        if state.unstarted.remove(&id) && state.unstarted.is_empty() {
            self.started.notify_waiters();
        }
    }

    pub fn stage_done(&self, id: StageId) {
        self.checkpoints.gone(id);
        let mut state = self.state.lock();
        state.alive -= 1;
        state.wake_servant_to_end();
        state.ended_at = (state.alive == 0).then(|| self.now());
        if state.retiring.remove(&id).is_some() {
            state.controls.remove(&id);
        }
        // An edit may remove a stage that never started.
        if !self.is_aborted() && state.unstarted.remove(&id) && state.unstarted.is_empty() {
            self.started.notify_waiters();
        }
        let was_primary = state.sources.remove(&id).is_some_and(|source| !source.auxiliary);
        if was_primary && state.sources.values().all(|source| source.auxiliary) {
            state.primaries_ended = true;
            state.sources.values().for_each(Source::stop);
        }
    }
}
