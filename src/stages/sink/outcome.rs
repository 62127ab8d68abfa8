//! The result of a sink.

use std::fmt;
use std::sync::Arc;

use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{Configure, Ending, StageRef};
use crate::sync::Mutex;

/// The result of a sink, to be read once the run has succeeded.
pub struct Outcome<T> {
    value: Arc<Mutex<Option<T>>>,
    /// Where a sink that is cut short leaves what it has.
    part: Option<Arc<Mutex<Option<T>>>>,
    ending: Arc<Ending>,
    stage: StageRef,
}

impl<T> Outcome<T> {
    pub(crate) fn new(value: Arc<Mutex<Option<T>>>, stage: &StageRef) -> Self {
        let ending = stage.draft.lock().ending.clone();
        Self { value, part: None, ending, stage: stage.clone() }
    }

    pub(crate) fn with_part(self, part: Arc<Mutex<Option<T>>>) -> Self {
        Self { part: Some(part), ..self }
    }

    /// Moves the result out.
    ///
    /// # Errors
    ///
    /// The run's own error if it failed, so a partial result is never taken for a whole one.
    /// [`ErrorKind::Unavailable`] before the run has ended, and once the result has been taken.
    pub fn get(&self) -> Result<T, Error> {
        self.ending.get().ok_or_else(not_ended)??;
        let gone = "the result has already been taken, or an edit dropped or aborted its stage";
        self.value.lock().take().ok_or_else(|| Error::new(ErrorKind::Unavailable, gone))
    }

    /// Moves out what `collect`, `fold` or one of their kin had taken when the run ended, even if
    /// that failed or was aborted. After a success it is the whole result.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new().capacity(1);
    /// let numbers = p.iter(["1", "2", "x"]).try_map(str::parse::<u8>).collect::<Vec<_>>();
    /// assert!(p.run().await.is_err() && numbers.get().is_err());
    /// assert_eq!(numbers.partial()?, [1, 2]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] before the run has ended, once the value has been taken, and if
    /// the sink has none, as after a panic in the function of a `fold`.
    pub fn partial(&self) -> Result<T, Error> {
        let _however_it_ended = self.ending.get().ok_or_else(not_ended)?;
        let gone = "the result has already been taken, or its stage has left none";
        let value = self.value.lock().take().or_else(|| self.part.as_ref()?.lock().take());
        value.ok_or_else(|| Error::new(ErrorKind::Unavailable, gone))
    }
}

fn not_ended() -> Error {
    Error::new(ErrorKind::Unavailable, "there is no result until the run has ended")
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
