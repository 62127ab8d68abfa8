//! The result of a sink.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, ErrorKind};
use crate::graph::{Configure, Ending, StageRef};
use crate::sync::Mutex;

/// The result of a sink, to be read once the run has succeeded.
pub struct Outcome<T> {
    value: Arc<Mutex<Option<T>>>,
    ending: Arc<Ending>,
    stage: StageRef,
}

impl<T> Outcome<T> {
    pub(crate) fn new(value: Arc<Mutex<Option<T>>>, stage: &StageRef) -> Self {
        let ending = stage.draft.lock().ending.clone();
        Self { value, ending, stage: stage.clone() }
    }

    /// Moves the result out.
    ///
    /// # Errors
    ///
    /// The run's own error if it failed, so a partial result is never taken for a whole one.
    /// [`ErrorKind::Unavailable`] before the run has ended, and once the result has been taken.
    pub fn get(&self) -> Result<T, Error> {
        let unavailable = |why| Error::new(ErrorKind::Unavailable, why);
        self.ending
            .get()
            .ok_or_else(|| unavailable("there is no result until the run has ended"))??;
        let gone = "the result has already been taken, or an edit dropped or aborted its stage";
        self.value.lock().take().ok_or_else(|| unavailable(gone))
    }
}

impl Outcome<()> {
    /// For a sink that has no result but the run's.
    pub(crate) fn of_run(sink: &impl Configure) -> Self {
        Self::new(Arc::new(Mutex::new(Some(()))), sink.__stage())
    }
}

impl<T> Configure for Outcome<T> {
    fn __stage(&self) -> &StageRef {
        &self.stage
    }
}

impl<T> fmt::Debug for Outcome<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome").field("run", &self.ending.get()).finish_non_exhaustive()
    }
}
