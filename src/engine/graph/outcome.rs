//! The result of a sink.

use std::fmt;
use std::sync::Arc;

use super::{Configure, Ending, StageRef};
use crate::engine::error::{Error, ErrorKind};
use crate::sync::Mutex;

/// Where a sink leaves its result, for an [`Outcome`].
pub struct ResultSlot<T>(Arc<Mutex<Option<T>>>);

impl<T> ResultSlot<T> {
    /// Replaces the result.
    pub fn set(&self, result: Option<T>) {
        *self.0.lock() = result;
    }

    /// Changes the result, if there is one.
    pub fn update(&self, change: impl FnOnce(&mut T)) {
        self.0.lock().as_mut().map(change);
    }

    fn take(&self) -> Option<T> {
        self.0.lock().take()
    }
}

impl<T> From<T> for ResultSlot<T> {
    fn from(result: T) -> Self {
        Self(Arc::new(Mutex::new(Some(result))))
    }
}

impl<T> Default for ResultSlot<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for ResultSlot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The result of a sink, to be read once the run has succeeded.
pub struct Outcome<T> {
    value: ResultSlot<T>,
    /// Where a sink that is cut short leaves what it has.
    part: Option<ResultSlot<T>>,
    ending: Arc<Ending>,
    stage: StageRef,
}

impl<T> Outcome<T> {
    /// For the method that adds a sink: the result that `stage` leaves in `value`.
    pub fn new(value: ResultSlot<T>, stage: &StageRef) -> Self {
        let ending = stage.draft.lock().ending.clone();
        Self { value, part: None, ending, stage: stage.clone() }
    }

    /// Names where the sink leaves what it has if it is cut short, for [`partial`](Self::partial).
    pub fn with_part(self, part: ResultSlot<T>) -> Self {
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
        self.value.take().ok_or_else(|| Error::new(ErrorKind::Unavailable, gone))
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
        let value = self.value.take().or_else(|| self.part.as_ref()?.take());
        value.ok_or_else(|| Error::new(ErrorKind::Unavailable, gone))
    }
}

fn not_ended() -> Error {
    Error::new(ErrorKind::Unavailable, "there is no result until the run has ended")
}

impl Outcome<()> {
    /// For a sink that has no result but the run's.
    pub fn of_run(sink: &impl Configure) -> Self {
        Self::new(().into(), sink.__stage())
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
