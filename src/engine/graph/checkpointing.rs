//! How one stage treats checkpoints.

use std::sync::Arc;

use crate::engine::error::StageResult;
use crate::engine::stage::{Hook, Layout, Role};
use crate::engine::state::{About, Lifetime, OwnKeys, SavedState};

/// Given which of a node's inputs carry checkpoints, says why they must not.
pub type InputRule = fn(&[bool]) -> Option<&'static str>;

pub(crate) type StateCheck = Arc<dyn Fn(&SavedState) -> StageResult + Send + Sync>;

/// When the state of a stage that has `on_restore` goes into a store. See
/// [`set_saving`](super::StageRef::set_saving).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Saving {
    /// It has no state to save or to hand over, and acknowledges nothing, whatever hooks it has.
    #[default]
    Nothing,
    /// Never. It only goes to the stage's replacement in an edit.
    Never,
    /// Always, so the pipeline must have a store. This is what `on_restore` asks for.
    Always,
    /// If the pipeline has a store. A pipeline file also weighs what is above and below the stage.
    /// This is what `#[state]` asks for.
    ByDefault,
    /// If the pipeline has a store, and all the sources above go on from the last commit. It is
    /// deleted once the stage has acted on its last commit, so it suits the bookkeeping of a source
    /// or a sink.
    UntilCommitted,
    /// Only as the progress of a pipeline file's job, which its next run resumes.
    InJobs,
}

/// How a node treats checkpoints.
#[derive(Clone, Default)]
pub(crate) struct Checkpointing {
    /// It is a source that acts on commits.
    pub acknowledges: bool,
    pub has_on_commit: bool,
    /// It has an `on_rewind`.
    pub rewinds: bool,
    pub saving: Saving,
    /// What a loader has chosen in place of what `saving` would give, for the next two.
    pub chosen: Option<(Lifetime, bool)>,
    pub lifetime: Lifetime,
    /// Its state is stored at each checkpoint.
    pub saves: bool,
    pub about: About,
    pub starts_afresh: bool,
    pub own_keys: Option<OwnKeys>,
    /// How many sets of replicas have a say in those.
    pub shared_by: usize,
    pub state_check: Option<StateCheck>,
    /// What it sends may come of items that were committed long ago.
    pub sends_old_items: bool,
    /// Why checkpoints must not pass it.
    pub objection: Option<&'static str>,
    /// The same, unless it saves.
    pub objection_if_unsaved: Option<&'static str>,
    pub input_rule: Option<InputRule>,
    /// Checkpoints pass through it. Once true it stays so, whatever edits do upstream.
    pub takes_part: bool,
    /// It saves, or is above one that does, so no item may pass a checkpoint. That stays too.
    pub is_exact: bool,
    /// Its timers let go of what it holds in order, so it may take more behind a checkpoint.
    pub releases_in_order: bool,
}

impl Checkpointing {
    pub fn of(layout: &Layout) -> Self {
        let has = |hook| layout.hooks.contains(&hook);
        let has_field = |wanted: fn(Role) -> bool| layout.fields.iter().any(|f| wanted(f.role));
        let may_hold =
            has(Hook::Finish) || has_field(|role| matches!(role, Role::Feed { .. } | Role::Timer));
        let objection = if has(Hook::Checkpoint) || has(Hook::Fields) {
            None
        } else if has(Hook::Commit) || has(Hook::Restore) {
            Some("it has `on_commit` or `on_restore` but no `on_checkpoint`")
        } else if may_hold && !has(Hook::Holds) {
            Some(
                "it may hold items and does not say how it treats checkpoints. A stage of your \
                 own needs `#[state]`, `on_checkpoint = method` or `checkpoints = holds`",
            )
        } else {
            None
        };
        let is_source = !has_field(|role| matches!(role, Role::Pushed { .. }));
        let saving = match (has(Hook::Restore), has(Hook::Fields)) {
            (true, _) => Saving::Always,
            (_, true) => Saving::ByDefault,
            _ => Saving::Nothing,
        };
        Self {
            acknowledges: is_source && has(Hook::Commit),
            has_on_commit: has(Hook::Commit),
            rewinds: has(Hook::Rewind),
            saving,
            objection,
            objection_if_unsaved: has(Hook::Fields).then_some(
                "its state is not saved, so a later run would lack what has been acknowledged. \
                 Set up `checkpoints`",
            ),
            ..Self::default()
        }
    }

    /// Whether it must hear of its last commit before it closes.
    pub fn awaits_commits(&self) -> bool {
        let is_idle = matches!(self.saving, Saving::UntilCommitted | Saving::InJobs) && !self.saves;
        self.has_on_commit && (self.acknowledges || !is_idle)
    }

    /// Settles how long a new stage's state is kept. `is_replayed` if all its sources go on from
    /// the last commit, and the run does commit.
    pub fn settle(&mut self, has_store: bool, is_replayed: bool) {
        (self.lifetime, self.saves) = self.chosen.unwrap_or(match self.saving {
            Saving::Nothing | Saving::InJobs => (Lifetime::Stage, false),
            Saving::Always => (if has_store { Lifetime::Forever } else { Lifetime::Run }, true),
            Saving::ByDefault if has_store => (Lifetime::Forever, true),
            Saving::ByDefault | Saving::Never => (Lifetime::Run, false),
            Saving::UntilCommitted if has_store && is_replayed => (Lifetime::Commit, true),
            Saving::UntilCommitted => (Lifetime::Stage, false),
        });
    }
}
