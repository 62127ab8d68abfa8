//! Saving the state of a stage with serde.

use crate::{Checkpoint, SavedState, StageError, StageResult};

/// The first byte of a saved state. The rest is CBOR, which names its fields and types, so that a
/// state of another shape is an error and not garbage.
const STATE_FORMAT: u8 = 1;

impl Checkpoint {
    /// Saves the stage's state, for its `on_restore` in a later run. It is stored together with
    /// every other stage's, when the checkpoint commits. A stage that was idle is not encoded again.
    pub fn save<S: serde::Serialize + ?Sized>(&mut self, state: &S) -> StageResult {
        if self.wants_state() {
            let mut bytes = vec![STATE_FORMAT];
            ciborium::into_writer(state, &mut bytes)
                .map_err(|error| StageError::fatal(format!("cannot save its state: {error}")))?;
            self.save_bytes(bytes);
        }
        Ok(())
    }
}

impl SavedState {
    /// Decodes the state. If it does not fit `S` the error is fatal, and the store keeps the state.
    pub fn read<S: serde::de::DeserializeOwned>(&self) -> StageResult<S> {
        let why = match self.as_bytes().split_first() {
            Some((&STATE_FORMAT, state)) => match ciborium::from_reader(state) {
                Ok(state) => return Ok(state),
                Err(ciborium::de::Error::Semantic(_, why)) => why,
                Err(error) => format!("it is damaged ({error})"),
            },
            other => format!("its format, {}, is unknown", other.map_or(0, |(format, _)| *format)),
        };
        Err(Self::misfit(format!("it cannot be read: {why}")))
    }
}
