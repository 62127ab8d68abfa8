//! What the stock stages share in treating checkpoints.

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::extend::Saving;
use crate::{Checkpoint, Configure, SavedState, StageResult};

/// Fails validation if checkpoints must pass the stage. `why` follows a "but".
pub(super) fn refuse<S: Configure>(stage: S, why: &'static str) -> S {
    stage.stage_ref().refuse_checkpoints(why);
    stage
}

/// For a stage that has the hooks to save and to acknowledge, and has not been asked to.
pub(super) fn unsaved<S: Configure>(stage: S, why: &'static str) -> S {
    stage.stage_ref().set_saving(Saving::Nothing);
    refuse(stage, why)
}

/// For a stage that pauses one input to wait for another. A checkpoint on the paused one would wait
/// for items that the other's source sends only once that checkpoint has committed.
pub(super) fn on_one_input_only(stage: &impl Configure) {
    const WHY: &str = "they come on several of its inputs, and it keeps one waiting for another, \
                       so the sources could wait for ever";
    stage.stage_ref().refuse_checkpoints_if(|carrying| {
        (carrying.iter().filter(|&&carries| carries).count() > 1).then_some(WHY)
    });
}

/// Saves and restores a state `S`. As a trait object it keeps serde's bounds off the stage.
pub(super) trait StateCodec<S>: Send {
    fn save(&self, state: &mut S, checkpoint: &mut Checkpoint) -> StageResult;

    /// `state` is as new, but for what other replicas have given it.
    fn restore(&self, state: &mut S, saved: &SavedState) -> StageResult;
}

/// A state beside the settings that give it its meaning. Stores hold these field names, and the
/// text of the settings, so neither may change.
#[cfg(feature = "serde")]
#[derive(Serialize, Deserialize)]
struct Stored<S> {
    settings: String,
    state: S,
}

#[cfg(feature = "serde")]
pub(super) fn save(settings: &str, state: impl Serialize, to: &mut Checkpoint) -> StageResult {
    to.save(&Stored { settings: settings.to_owned(), state })
}

#[cfg(feature = "serde")]
pub(super) fn read<S: DeserializeOwned>(settings: &str, saved: &SavedState) -> StageResult<S> {
    read_if(settings, saved, |old| old == settings)
}

#[cfg(feature = "serde")]
pub(super) fn read_if<S: DeserializeOwned>(
    settings: &str,
    saved: &SavedState,
    fits: impl FnOnce(&str) -> bool,
) -> StageResult<S> {
    let Stored { settings: old, state } = saved.read()?;
    if fits(&old) {
        return Ok(state);
    }
    Err(SavedState::misfit(format!("it was saved for {old}, and the stage is now for {settings}")))
}
