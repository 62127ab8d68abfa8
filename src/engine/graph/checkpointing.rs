//! How one stage treats checkpoints.

use crate::engine::stage::{Hook, Layout, Role};

/// Given which of a node's inputs carry checkpoints, says why they must not.
pub type InputRule = fn(&[bool]) -> Option<&'static str>;

/// How a node treats checkpoints.
#[derive(Clone, Copy, Default)]
pub(crate) struct Checkpointing {
    /// It is a source that acts on commits.
    pub acknowledges: bool,
    /// It resumes from saved state.
    pub saves: bool,
    /// It has an `on_rewind`.
    pub rewinds: bool,
    /// What it sends may come of items that were committed long ago.
    pub sends_old_items: bool,
    /// Why checkpoints must not pass it.
    pub objection: Option<&'static str>,
    pub input_rule: Option<InputRule>,
    /// Checkpoints pass through it. Once true it stays so, whatever edits do upstream.
    pub takes_part: bool,
}

impl Checkpointing {
    pub fn of(layout: &Layout) -> Self {
        let has = |hook| layout.hooks.contains(&hook);
        let has_field = |wanted: fn(Role) -> bool| layout.fields.iter().any(|f| wanted(f.role));
        let may_hold =
            has(Hook::Finish) || has_field(|role| matches!(role, Role::Feed { .. } | Role::Timer));
        let objection = if has(Hook::Checkpoint) {
            None
        } else if has(Hook::Commit) || has(Hook::Restore) {
            Some("it has `on_commit` or `on_restore` but no `on_checkpoint`")
        } else if may_hold && !has(Hook::Holds) {
            Some(
                "it may hold items and does not say how it treats checkpoints. A stage of your \
                 own needs `on_checkpoint = method` or `checkpoints = holds`",
            )
        } else {
            None
        };
        let is_source = !has_field(|role| matches!(role, Role::Pushed { .. }));
        let acknowledges = is_source && has(Hook::Commit);
        Self {
            acknowledges,
            saves: has(Hook::Restore),
            rewinds: has(Hook::Rewind),
            objection,
            ..Self::default()
        }
    }
}
