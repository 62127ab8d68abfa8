//! What a stage is shown of a checkpoint, and of the state that it saved at one.

use std::fmt;

#[cfg(feature = "serde")]
use crate::engine::error::{StageError, StageResult};

/// A point in the flow of items, given to `on_checkpoint` once the stage has been handed every item
/// before it. `docs/checkpoints.md` explains the life cycle.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) id: u64,
    pub(crate) urgent: bool,
    /// The run has a store, and the stage has done something since it last saved.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    pub(crate) wants_state: bool,
    pub(crate) state: Option<Vec<u8>>,
}

impl Checkpoint {
    /// Ids grow within a run, with gaps. A commit covers its own id and all lower ones.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether a source waits for it, so that a stage should let go of what it holds.
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Saves the stage's state, for its `on_restore` in a later run. It is stored together with
    /// every other stage's, when the checkpoint commits. A stage that was idle is not encoded again.
    #[cfg(feature = "serde")]
    pub fn save<S: serde::Serialize + ?Sized>(&mut self, state: &S) -> StageResult {
        if self.wants_state {
            let mut bytes = vec![STATE_FORMAT];
            ciborium::into_writer(state, &mut bytes)
                .map_err(|error| StageError::fatal(format!("cannot save its state: {error}")))?;
            self.state = Some(bytes);
        }
        Ok(())
    }
}

/// The first byte of a saved state. The rest is CBOR, which names its fields and types, so that a
/// state of another shape is an error and not garbage.
#[cfg(feature = "serde")]
const STATE_FORMAT: u8 = 1;

/// What a stage of this name last [saved](Checkpoint), given to `on_restore` before `on_start`.
pub struct SavedState {
    pub(crate) bytes: Vec<u8>,
}

impl SavedState {
    /// Decodes the state. If it does not fit `S` the error is fatal, and the store keeps the state.
    #[cfg(feature = "serde")]
    pub fn read<S: serde::de::DeserializeOwned>(&self) -> StageResult<S> {
        let why = match self.bytes.split_first() {
            Some((&STATE_FORMAT, state)) => match ciborium::from_reader(state) {
                Ok(state) => return Ok(state),
                Err(ciborium::de::Error::Semantic(_, why)) => why,
                Err(error) => format!("it is damaged ({error})"),
            },
            other => format!("its format, {}, is unknown", other.map_or(0, |(format, _)| *format)),
        };
        Err(Self::misfit(format!("it cannot be read: {why}")))
    }

    #[cfg(feature = "serde")]
    pub(crate) fn misfit(why: impl fmt::Display) -> StageError {
        let advice = "Go back to the old stage, or begin anew under another checkpoint name";
        StageError::fatal(format!("its saved state no longer fits: {why}. {advice}"))
    }
}

impl fmt::Debug for SavedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedState").field("bytes", &self.bytes.len()).finish()
    }
}
