//! What a stage is shown of a checkpoint, and of the state that it saved at one.

use std::fmt;

use crate::engine::error::StageError;

/// A point in the flow of items, given to `on_checkpoint` once the stage has been handed every item
/// before it. `docs/checkpoints.md` explains the life cycle.
#[derive(Debug)]
pub struct Checkpoint {
    pub(in crate::engine) id: u64,
    pub(in crate::engine) urgent: bool,
    pub(in crate::engine) wants_state: bool,
    pub(in crate::engine) state: Option<Vec<u8>>,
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

    /// Whether a state would be kept: the run has a store, and the stage has done something since
    /// it last saved.
    pub fn wants_state(&self) -> bool {
        self.wants_state
    }

    /// Saves a state in an encoding of your own, if one is [wanted](Self::wants_state).
    pub fn save_bytes(&mut self, state: Vec<u8>) {
        self.state = self.wants_state.then_some(state);
    }
}

/// What a stage of this name last [saved](Checkpoint), given to `on_restore` before `on_start`.
pub struct SavedState {
    pub(in crate::engine) bytes: Vec<u8>,
}

impl SavedState {
    /// The state as it was saved.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The fatal error for a state that cannot be resumed from, with advice.
    pub fn misfit(why: impl fmt::Display) -> StageError {
        let advice = "Go back to the old stage, or begin anew under another checkpoint name";
        StageError::fatal(format!("its saved state no longer fits: {why}. {advice}"))
    }
}

impl fmt::Debug for SavedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedState").field("bytes", &self.bytes.len()).finish()
    }
}
