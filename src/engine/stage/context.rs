//! A stage's line to the framework.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use super::{Signal, StageCell};
use super::{SignalInHand, StageHandle};
use crate::engine::channel::Envelope;
use crate::engine::error::{Error, Items};
use crate::engine::state::SavedState;
use crate::sync::{Mutex, Ordering};

/// What a stage can ask of the framework. Declared as `#[context] cx: StageContext`.
///
/// It derefs to a [`StageHandle`], which has what few stages need.
#[derive(Default)]
pub struct StageContext {
    handle: StageHandle,
    /// The slice must end after this handler call.
    pub(super) interrupted: bool,
    finished: bool,
    raised: Vec<Box<dyn Any + Send + Sync>>,
    holds: Holds,
    absorbed: bool,
    /// The signal that `before_signal` is called for, if it is a user's.
    pub(in crate::engine) signal: Option<Arc<Envelope>>,
    /// For `on_open` to take: the committed state, which may decide whether the stage can start.
    pub(in crate::engine) saved_state: Option<SavedState>,
    /// A checkpoint has been asked for, and whether an urgent one.
    checkpoint: Option<bool>,
    pub(in crate::engine) loss: Option<Error>,
    pub(in crate::engine) leftovers: Mutex<Leftovers>,
}

/// What a stage will never pass on.
#[derive(Default)]
pub(crate) struct Leftovers {
    pub items: VecDeque<Items>,
    /// These and others.
    pub count: u64,
}

impl Leftovers {
    pub fn append(&mut self, mut other: Self) {
        self.items.append(&mut other.items);
        self.count += other.count;
    }

    pub fn put_ahead(&mut self, other: Self) {
        other.items.into_iter().rev().for_each(|items| self.items.push_front(items));
        self.count += other.count;
    }

    /// Adds messages, one in each.
    pub fn add_told(&mut self, told: Option<Vec<Items>>) {
        let items = told.unwrap_or_default();
        self.append(Self { count: items.len() as u64, items: items.into() });
    }
}

impl StageContext {
    /// The stage's full name. Empty outside a pipeline.
    pub fn name(&self) -> &str {
        &self.handle.0.name
    }

    /// Finishes the stage when this handler returns: its inputs close and `on_finish` runs.
    pub fn finish(&mut self) {
        self.finished = true;
        self.interrupted = true;
    }

    /// The same, for a saved stage whose state tells it in `on_start` to finish again. That state is
    /// then committed, even if its sources commit nothing more, so no later run repeats its items.
    pub fn finish_for_good(&mut self) {
        self.handle.0.is_done_for_good.store(true, crate::sync::Ordering::Relaxed);
        self.finish();
    }

    /// Sends a signal downstream when this handler returns, behind the items that it sent.
    pub fn raise(&mut self, signal: impl Signal) {
        self.raise_boxed(Box::new(signal));
    }

    /// Has the sources send again what is not committed, before any mark goes on.
    pub(in crate::engine) fn report_loss(&mut self, cause: Error) {
        (self.loss, self.interrupted) = (Some(cause), true);
    }

    pub(in crate::engine) fn raise_boxed(&mut self, signal: Box<dyn Any + Send + Sync>) {
        self.raised.push(signal);
        self.interrupted = true;
    }

    /// Gives a signal for the stages that outlive their way from this one: a stage between has
    /// finished early, and they go on with other input. It comes behind all that did get through.
    /// Only the first call counts. Make it in `on_open`: the other stage may finish before this starts.
    pub fn set_farewell(&self, signal: impl Signal) {
        let _ = self.handle.0.raised.farewell.set(Box::new(signal));
    }

    /// Whether a shutdown has begun. A handler that loops for long can check this and return.
    ///
    /// In the `on_finish` of a stage that saves or has `on_checkpoint`, it is false if all the sources above
    /// had reached their end before that.
    pub fn is_stopping(&self) -> bool {
        self.handle.0.is_stopping()
    }

    /// Whether the stage is finishing only to resume from its [saved](crate::Checkpoint) state: a
    /// store keeps that and the run is shutting down, or an edit replaces the stage by one of its type.
    /// `on_finish` should then keep what the stage saves, and not send it.
    pub fn is_suspending(&self) -> bool {
        self.handle.0.is_suspending()
    }

    /// Asks for a checkpoint as soon as the open one has committed, and not at the next interval.
    pub fn request_checkpoint(&mut self) {
        self.checkpoint.get_or_insert(false);
    }

    /// Asks for a checkpoint that makes stages send what they hold. It is for a source that cannot
    /// read on until it has acknowledged.
    pub fn request_urgent_checkpoint(&mut self) {
        self.checkpoint = Some(true);
    }

    #[inline]
    pub(in crate::engine) fn take_checkpoint_request(&mut self) -> Option<bool> {
        self.checkpoint.take()
    }

    /// Adds items that the stage has let go on purpose to its
    /// [`dropped`](crate::StageSummary::dropped).
    pub fn count_dropped(&self, items: u64) {
        self.handle.0.dropped.fetch_add(items, Ordering::Relaxed);
    }

    /// Adds time that other threads have spent on the stage's work to its
    /// [`busy`](crate::StageSummary::busy).
    pub fn count_busy(&self, time: std::time::Duration) {
        self.handle.0.nanos_elsewhere.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// For `on_close`: hands back items that the stage has taken in and will never pass on. They count
    /// as for [`count_undelivered`](Self::count_undelivered), and come with the
    /// [error of a shutdown](crate::Error::take_undelivered).
    pub fn give_back<T: Send + 'static>(&self, items: impl IntoIterator<Item = T>) {
        let items: Vec<_> = items.into_iter().collect();
        if !items.is_empty() {
            let mut leftovers = self.leftovers.lock();
            leftovers.count += items.len() as u64;
            leftovers.items.push_back(Box::new(items));
        }
    }

    /// For `on_close`: says how many more items the stage has taken in and will never pass on. They count
    /// in its [`dropped`](crate::StageSummary::dropped), and after a failure or an abort in
    /// [`undelivered`](crate::Error::undelivered).
    ///
    /// A stage that calls it must include the item whose async handler was cancelled, which is
    /// otherwise counted for it.
    pub fn count_undelivered(&self, items: u64) {
        let counted = &mut *self.handle.0.undelivered.lock();
        *counted = Some(counted.unwrap_or(0).saturating_add(items));
    }

    /// Says that the stage holds work that it will send later, until the [`Hold`] is dropped.
    pub fn hold(&mut self) -> Hold {
        self.holds.add(&self.handle.0)
    }

    /// The holds taken since the last call.
    pub(in crate::engine) fn take_holds(&mut self) -> Holds {
        std::mem::take(&mut self.holds)
    }

    /// Keeps the signal being handled from going further. Only for a signal that was raised after
    /// the last fork: a join below would wait for ever for one that also goes another way.
    pub fn absorb_signal(&mut self) {
        self.absorbed = true;
    }

    /// In `before_signal`: the signal, of whatever type. `None` if it is called for another
    /// reason, such as an urgent checkpoint.
    pub fn signal(&self) -> Option<SignalInHand> {
        self.signal.clone().map(SignalInHand)
    }

    /// In `on_open`: the committed state, which may decide whether the stage can start.
    pub fn take_saved_state(&mut self) -> Option<SavedState> {
        self.saved_state.take()
    }

    /// A handle for a task or a feed of the stage to keep.
    pub fn handle(&self) -> StageHandle {
        self.handle.clone()
    }

    pub(in crate::engine) fn attach(&mut self, cell: &Arc<StageCell>) {
        self.handle = StageHandle(Arc::clone(cell));
    }

    pub(in crate::engine) fn take_absorbed(&mut self) -> bool {
        std::mem::take(&mut self.absorbed)
    }

    /// What the last handler asked for, if anything: whether to finish, and the signals raised.
    #[inline]
    pub(in crate::engine) fn take_requests(
        &mut self,
    ) -> Option<(bool, Vec<Box<dyn Any + Send + Sync>>)> {
        std::mem::take(&mut self.interrupted)
            .then(|| (self.finished, std::mem::take(&mut self.raised)))
    }
}

impl Deref for StageContext {
    type Target = StageHandle;

    fn deref(&self) -> &StageHandle {
        &self.handle
    }
}

impl fmt::Debug for StageContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StageContext").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Marks work that a stage has taken in and not yet sent, such as a part batch.
///
/// A loop does not end while one of its stages has a hold, and a [`Watermark`](crate::Watermark)
/// does not leave a stage ahead of the holds taken before it came. Outside a loop a hold does not
/// delay the end: send the work in `on_finish`.
#[must_use = "a hold lasts until it is dropped"]
pub struct Hold {
    epoch: Arc<Epoch>,
}

/// Shared by the holds taken between two watermarks.
struct Epoch {
    cell: Arc<StageCell>,
    /// The task of a key's stage, which shares its cell.
    key: OnceLock<Waker>,
}

impl Hold {
    /// Whether no checkpoint or watermark came between the taking of the two.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.epoch, &other.epoch)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.epoch.cell.holds.fetch_sub(1, Ordering::Release);
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        self.cell.released.wake();
        self.key.take().into_iter().for_each(Waker::wake);
    }
}

/// Watches the holds of one epoch.
#[derive(Default)]
pub(crate) struct Holds(Weak<Epoch>);

impl Holds {
    pub(super) fn add(&mut self, cell: &Arc<StageCell>) -> Hold {
        cell.holds.fetch_add(1, Ordering::Relaxed);
        let epoch = self.0.upgrade().unwrap_or_else(|| {
            let epoch = Arc::new(Epoch { cell: Arc::clone(cell), key: OnceLock::new() });
            self.0 = Arc::downgrade(&epoch);
            epoch
        });
        Hold { epoch }
    }

    pub fn wake_when_released(&self, waker: &Waker) {
        self.0.upgrade().inspect(|epoch| _ = epoch.key.get_or_init(|| waker.clone()));
    }

    pub fn are_released(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("stage", &self.epoch.cell.name).finish()
    }
}
