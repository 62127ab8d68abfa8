//! Saving the state of a stage with serde.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Checkpoint, SavedState, StageError, StageResult};

/// The first byte of a saved state. The rest is CBOR, which names its fields and types, so that a
/// state of another shape is an error and not garbage. An entry is CBOR alone.
const STATE_FORMAT: u8 = 1;

fn write<S: Serialize + ?Sized>(state: &S, bytes: &mut Vec<u8>) -> StageResult {
    ciborium::into_writer(state, bytes)
        .map_err(|error| StageError::fatal(format!("cannot save its state: {error}")))
}

pub(super) fn encode<S: Serialize + ?Sized>(state: &S) -> StageResult<Vec<u8>> {
    let mut bytes = vec![STATE_FORMAT];
    write(state, &mut bytes).map(|()| bytes)
}

fn unreadable(why: impl std::fmt::Display) -> StageError {
    SavedState::misfit(format!("it cannot be read: {why}"))
}

fn read<S: DeserializeOwned>(bytes: &[u8], scratch: &mut [u8]) -> StageResult<S> {
    ciborium::de::from_reader_with_buffer(bytes, scratch).map_err(|error| match error {
        ciborium::de::Error::Semantic(_, why) => unreadable(why),
        error => unreadable(format_args!("it is damaged ({error})")),
    })
}

impl Checkpoint {
    /// Saves the stage's state, for its `on_restore` in a later run. It is stored together with
    /// every other stage's, when the checkpoint commits. A stage that was idle is not encoded again.
    pub fn save<S: Serialize + ?Sized>(&mut self, state: &S) -> StageResult {
        if self.wants_state() {
            self.save_bytes(encode(state)?);
        }
        Ok(())
    }

    /// [`put_entry`](Self::put_entry) with serde.
    pub fn save_entry<S: Serialize + ?Sized>(&mut self, number: u64, entry: &S) -> StageResult {
        let mut written = Ok(());
        self.put_entry(number, |bytes| written = write(entry, bytes)).and(written)
    }
}

impl SavedState {
    /// Decodes the state. If it does not fit `S` the error is fatal, and the store keeps the state.
    pub fn read<S: DeserializeOwned>(&self) -> StageResult<S> {
        match self.as_bytes().split_first() {
            Some((&STATE_FORMAT, state)) => read(state, &mut [0; 4096]),
            other => {
                let format = other.map_or(0, |(format, _)| *format);
                Err(unreadable(format_args!("its format, {format}, is unknown")))
            }
        }
    }

    /// Decodes the [entries](Self::entries).
    pub fn read_entries<S: DeserializeOwned>(&self) -> impl Iterator<Item = StageResult<(u64, S)>> {
        let mut scratch = vec![0; 4096];
        self.entries().map(move |(number, bytes)| Ok((number, read(bytes, &mut scratch)?)))
    }
}
