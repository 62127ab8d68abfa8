//! What one running stage shares with its ports and with the runtime.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use super::AnyMetrics;
use super::{BindingRef, DropNotices, OnError, RunScope};
use crate::engine::channel::{Envelope, PipeRef, SignalLog, StageWaker, Waiter};
use crate::engine::state::Keeping;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering};

/// Where a stage is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Unstarted,
    Waiting,
    Handling,
    Done,
}

#[derive(Default)]
pub struct StageCell {
    pub(crate) name: String,
    /// What messages call it.
    pub(crate) label: String,
    pub(crate) waker: Arc<StageWaker>,
    pub(crate) outputs: Mutex<Outlets>,
    /// By field.
    pub(crate) bindings: Vec<(usize, BindingRef)>,
    pub(crate) scope: Arc<RunScope>,
    pub(crate) raised: Arc<SignalLog>,
    pub(crate) on_error: OnError,
    /// It is a source that only a shutdown may end, or one such is above it.
    pub(crate) is_fed_endlessly: AtomicBool,
    pub(crate) valve: OnceLock<super::Valve>,
    /// It passes on none of those that it gets.
    pub(crate) assigns_watermarks: AtomicBool,
    pub(crate) has_sent_a_watermark: AtomicBool,
    pub(crate) passes_checkpoints: AtomicBool,
    /// No item may pass a checkpoint in it.
    pub(crate) is_exact: AtomicBool,
    /// It is set, before `on_open`, if the stage has a state to keep.
    pub(crate) keeping: OnceLock<Keeping>,
    /// It may not finish before the sources that would end by themselves have all ended.
    pub(crate) may_outlast_the_sources: AtomicBool,
    /// It is a source, and was stopped while it may have had more.
    pub(crate) was_stopped_early: AtomicBool,
    /// More was indeed on its way. Only a source of [unknown](super::Extent::Unknown) extent says so.
    pub(crate) left_input: AtomicBool,
    /// It is a sink, and has finished early because its reader went away.
    pub(crate) was_hung_up_on: AtomicBool,
    /// It would finish again at once, if it were restored.
    pub(crate) is_done_for_good: AtomicBool,
    /// Its last commit leaves something for a later run to do.
    pub(crate) keeps_state: AtomicBool,
    /// It has finished early because nothing read it any more.
    pub(crate) lost_its_reader: AtomicBool,
    /// The error that it is about to fail with is an item's fault, and not its destination's.
    pub(crate) item_has_failed: AtomicBool,
    /// It is a source, and one of its uncommitted items may have made a stage fail in this way.
    pub(crate) blame: Mutex<Option<String>>,
    /// Names the stages that checkpoints pass together with it. It is 0 if none pass.
    pub(crate) part: AtomicUsize,
    /// The stages that can send again, and whose items may reach it.
    pub(crate) senders_above: Mutex<Vec<String>>,
    /// Items that it had taken in and not passed on when it ended, if it has said.
    pub(crate) undelivered: Mutex<Option<u64>>,
    pub(crate) errors: AtomicU64,
    /// What the stage itself let go; its pipes count the rest.
    pub(crate) dropped: AtomicU64,
    pub(crate) restarts: AtomicU64,
    /// Time spent polling it. Only its task writes this.
    pub(crate) busy_nanos: AtomicU64,
    /// Time that other threads have spent on its work.
    pub(crate) nanos_elsewhere: AtomicU64,
    /// It returned `Pending` only to let its neighbours run.
    pub(crate) yielded: AtomicBool,
    /// By an edit.
    pub(crate) paused: AtomicBool,
    /// It should take nothing more from outside.
    pub(crate) stopping: AtomicBool,
    /// A later run, or a successor, will resume from the state that it saves.
    pub(crate) suspending: AtomicBool,
    /// An edit has removed it, and it is draining.
    pub(crate) retiring: AtomicBool,
    pub(crate) holds: AtomicUsize,
    pub(crate) released: Waiter,
    /// Its task is in a poll of it.
    pub(crate) polled: AtomicBool,
    /// Its spawned tasks that have not gone.
    pub(crate) tasks: AtomicUsize,
    pub(crate) tasks_gone: Waiter,
    pub(crate) custom_metrics: Mutex<Option<Box<dyn AnyMetrics>>>,
    /// What its threads asked for and run without.
    pub(crate) fallback: OnceLock<String>,
    has_panic: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    /// Of the requests that its tasks dropped as they panicked.
    panic_notices: Mutex<Vec<DropNotices>>,
    activity: AtomicUsize,
    injected: Mutex<Injected>,
    has_injected: AtomicBool,
}

/// The pipes that a stage writes to.
#[derive(Default)]
pub(crate) struct Outlets {
    /// Each with whether it is connected.
    pub pipes: Vec<(PipeRef, bool)>,
    /// The counts of the pipes that edits have taken away.
    pub offered_earlier: u64,
    pub lost_earlier: u64,
}

/// Injected signals that wait to enter a source.
#[derive(Default)]
struct Injected {
    queue: VecDeque<Arc<Envelope>>,
    closed: bool,
}

impl StageCell {
    pub(crate) fn new(
        name: String,
        label: String,
        on_error: OnError,
        bindings: Vec<(usize, BindingRef)>,
        scope: Arc<RunScope>,
        raised: Arc<SignalLog>,
    ) -> Arc<Self> {
        Arc::new(Self { name, label, on_error, bindings, scope, raised, ..Self::default() })
    }

    pub(crate) fn outputs_are_closed(&self) -> bool {
        let outputs = self.outputs.lock();
        let mut connected = outputs.pipes.iter().filter(|(_, connected)| *connected).peekable();
        connected.peek().is_some() && connected.all(|(pipe, _)| pipe.credit().is_closed())
    }

    pub(crate) fn items_sent(&self) -> u64 {
        self.outputs.lock().pipes.iter().map(|(pipe, _)| pipe.credit().sent()).sum()
    }

    /// Whether it waits for room in an output.
    pub(crate) fn is_blocked(&self) -> bool {
        let outputs = self.outputs.lock();
        let mut credits = outputs.pipes.iter().map(|(pipe, _)| pipe.credit());
        credits.any(|credit| credit.writer.is_armed() && credit.room() == 0)
    }

    pub(crate) fn activity(&self) -> Activity {
        use Activity::{Done, Handling, Unstarted, Waiting};
        [Unstarted, Waiting, Handling, Done][self.activity.load(Ordering::Acquire)]
    }

    #[inline]
    pub(crate) fn set_activity(&self, activity: Activity) {
        self.activity.store(activity as usize, Ordering::Release);
    }

    pub(crate) fn holds_work(&self) -> bool {
        self.holds.load(Ordering::Acquire) > 0
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// A shutdown resumes it, and so does its removal.
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Relaxed) && !self.is_stopping()
    }

    /// What is done with its state, if that goes into a store.
    pub(crate) fn stored(&self) -> Option<&Keeping> {
        self.keeping.get().filter(|keeping| keeping.is_stored())
    }

    pub(crate) fn is_suspending(&self) -> bool {
        self.suspending.load(Ordering::Relaxed)
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.waker.notify();
    }

    /// Whether the stage, or a task of it, may be keeping a thread.
    pub(crate) fn is_running_code(&self) -> bool {
        self.polled.load(Ordering::Relaxed) || self.tasks.load(Ordering::Acquire) > 0
    }

    pub(crate) fn has_work_in_hand(&self) -> bool {
        self.activity() == Activity::Handling
            || self.holds_work()
            || self.polled.load(Ordering::Relaxed)
    }

    pub(crate) fn task_panicked(&self, panic: Box<dyn Any + Send>, notices: DropNotices) {
        self.panic_notices.lock().push(notices);
        self.panic.lock().get_or_insert(panic);
        self.has_panic.store(true, Ordering::Release);
        self.waker.notify();
    }

    #[inline]
    pub(crate) fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        let has_panic =
            self.has_panic.load(Ordering::Relaxed) && self.has_panic.swap(false, Ordering::Acquire);
        if !has_panic {
            return None;
        }
        self.panic_notices.lock().clear();
        self.panic.lock().take()
    }

    /// It, or the stage of one of its keys, has stopped alone.
    pub(crate) fn note_stop(&self) {
        if !self.is_fed_endlessly.load(Ordering::Relaxed) {
            self.scope.stopped_in_a_job.get_or_init(|| self.name.clone());
        }
    }

    pub(crate) fn fall_back(&self, why: &str) {
        if self.fallback.set(why.to_owned()).is_ok() {
            tracing::warn!(stage = self.label, "runs without its schedule: {why}");
        }
    }

    /// Returns false if the source has finished.
    pub(crate) fn inject(&self, envelope: &Arc<Envelope>) -> bool {
        let mut injected = self.injected.lock();
        if !injected.closed {
            injected.queue.push_back(Arc::clone(envelope));
            self.has_injected.store(true, Ordering::Relaxed);
            self.waker.notify();
        }
        !injected.closed
    }

    /// With `last`, an empty queue is closed in the same step, so no accepted signal is missed.
    #[inline]
    pub(crate) fn next_injected(&self, last: bool) -> Option<Arc<Envelope>> {
        if !last && !self.has_injected.load(Ordering::Relaxed) {
            return None;
        }
        let mut injected = self.injected.lock();
        self.has_injected.store(injected.queue.len() > 1, Ordering::Relaxed);
        injected.closed |= last && injected.queue.is_empty();
        injected.queue.pop_front()
    }
}
