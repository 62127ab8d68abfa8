//! What edits, metrics and a stage's own task share about that stage.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use tokio::sync::{SetOnce, oneshot};

use super::alignment::Alignment;
use super::driver::Wiring;
use super::handover::Handover;
use super::member::NewMembers;
use super::stopwatch::Stopwatch;
use crate::engine::channel::{Envelope, InputQueue, Mailbox};
use crate::engine::graph::StageId;
use crate::engine::stage::StageCell;
use crate::engine::state::SavedState;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering};

pub(super) type Controls = BTreeMap<StageId, Arc<Control>>;

#[derive(Default)]
pub(super) struct Control {
    pub cell: Arc<StageCell>,
    pub mail: Arc<Mailbox<Mail>>,
    /// New stages that are to share its task.
    pub new_members: Mailbox<NewMembers>,
    /// The number of the task that polls it.
    pub task: AtomicUsize,
    /// When it was added, in nanoseconds since the run started.
    pub born: AtomicU64,
    /// It may be part of a deadlock.
    pub watched: AtomicBool,

    /// Its task has so many stages that they arm their pipes only after all have had their turn.
    pub defers_arming: AtomicBool,
    /// It did not drain in time.
    pub aborted: AtomicBool,
    /// An async handler has an item.
    pub item_in_hand: AtomicBool,
    /// Items that it held or had read ahead when it was aborted.
    pub lost_inside: AtomicU64,
    /// How far its signals had come when it was removed.
    pub alignment: Mutex<Option<Alignment<Arc<Envelope>>>>,
    /// The state that it has left for the stages that replace it.
    pub left: Mutex<Option<SavedState>>,
    /// Where the stage goes instead of finishing.
    pub successor: Mutex<Option<oneshot::Sender<Handover>>>,
    pub started: SetOnce<()>,
    /// It is gone, or only waits for its last commit.
    pub drained: SetOnce<()>,
    pub gone: SetOnce<()>,
    /// The edit that removed it waits for it no longer, so later ones do not either.
    pub given_up: SetOnce<()>,
    /// The removed stages that it starts after.
    pub predecessors: OnceLock<Vec<Weak<Control>>>,
    pub stopwatch: Stopwatch,
    pub pulled: Vec<Arc<InputQueue>>,
    /// All those that it was added with.
    pub inputs: Vec<Arc<InputQueue>>,
}

pub(super) struct Mail {
    pub command: Command,
    /// Dropped when the command has been carried out.
    pub _receipt: Option<oneshot::Sender<()>>,
}

pub(super) enum Command {
    Rewire(Box<Wiring>),
    Pause(bool),
    Message(Box<dyn Any + Send + Sync>),
    /// The stage has a successor, and had not finished when it got it.
    HandOver,
    /// The stage is removed, and new ones will read on in these lanes.
    PassOn(Vec<usize>),
}

impl Control {
    pub fn mark_gone(&self) {
        let _ = (self.drained.set(()), self.gone.set(()));
    }

    /// For a removed stage: whether its edit still waits for it.
    pub fn is_awaited(&self) -> bool {
        !self.gone.initialized() && !self.given_up.initialized()
    }

    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Release);
        self.cell.waker.notify();
    }

    #[inline]
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Ordering::Acquire)
    }

    /// Whether a handler waits for a pulled item.
    pub fn is_pulling(&self) -> bool {
        self.pulled.iter().any(|queue| queue.is_awaited())
    }

    /// Whether it holds the others up by its own work, and not because it waits for a pipe.
    pub fn is_stuck_in_work(&self) -> bool {
        self.cell.has_work_in_hand() && !self.cell.is_blocked() && !self.is_pulling()
    }
}
