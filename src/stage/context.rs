//! A stage's line to the framework.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{Field, Gate, Part, StageCell};
use crate::sync::Ordering;

/// A message that travels in band, in order with the items, to every stage downstream.
///
/// A stage declares a handler with `#[signal(Type, on_x)]`. It sees each signal once, however many
/// paths lead to it, and the signal goes on when the handler returns. Signals start from
/// [`RunHandle::inject`](crate::RunHandle::inject) or [`StageContext::raise`].
pub trait Signal: Any + Send + Sync {}

/// What a stage can ask of the framework. Declared as `#[context] cx: StageContext`.
#[derive(Default)]
pub struct StageContext {
    cell: Arc<StageCell>,
    /// The slice must end after this handler call.
    interrupted: bool,
    finished: bool,
    raised: Vec<Box<dyn Any + Send + Sync>>,
}

impl StageContext {
    /// The stage's full name. Empty outside a pipeline.
    pub fn name(&self) -> &str {
        &self.cell.name
    }

    /// Finishes the stage when this handler returns: its inputs close and `on_finish` runs.
    pub fn finish(&mut self) {
        self.finished = true;
        self.interrupted = true;
    }

    /// Sends a signal downstream when this handler returns, behind the items that it sent.
    pub fn raise(&mut self, signal: impl Signal) {
        self.raised.push(Box::new(signal));
        self.interrupted = true;
    }

    /// Whether a shutdown has begun. A handler that loops for long can check this and return.
    pub fn is_stopping(&self) -> bool {
        self.cell.is_stopping()
    }

    /// Says that the stage holds work that it will send later, until the [`Hold`] is dropped.
    pub fn hold(&mut self) -> Hold {
        self.cell.holds.fetch_add(1, Ordering::Relaxed);
        Hold { cell: Arc::clone(&self.cell) }
    }

    pub(crate) fn attach(&mut self, cell: &Arc<StageCell>) {
        self.cell = Arc::clone(cell);
    }

    /// What the last handler asked for, if anything: whether to finish, and the signals raised.
    #[inline]
    pub(crate) fn take_requests(&mut self) -> Option<(bool, Vec<Box<dyn Any + Send + Sync>>)> {
        std::mem::take(&mut self.interrupted)
            .then(|| (self.finished, std::mem::take(&mut self.raised)))
    }
}

impl Field for StageContext {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Context(self)
    }
}

impl Gate for StageContext {
    #[inline(always)]
    fn is_open(&self, _: bool) -> bool {
        !self.interrupted
    }
}

impl fmt::Debug for StageContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StageContext").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Marks work that a stage has taken in and not yet sent, such as a part batch.
///
/// A loop does not end while one of its stages has a hold. Outside a loop a hold does not delay
/// the end: send the work in `on_finish`.
#[must_use = "a hold lasts until it is dropped"]
pub struct Hold {
    cell: Arc<StageCell>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.cell.holds.fetch_sub(1, Ordering::Release) == 1 {
            self.cell.released.wake();
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("stage", &self.cell.name).finish()
    }
}
