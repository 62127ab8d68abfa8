//! Stages with one input and one output that need no clock.

mod apply;
mod flat_map;
mod map;
mod scan;
mod take;
mod thin;

use crate::prelude::*;

/// Fails validation of the stage behind `flow` unless `check` passed. It serves stages whose
/// settings live in a closure, where `on_validate` cannot see them.
pub(super) fn checked<T>(flow: Flow<T>, check: StageResult) -> Flow<T> {
    flow.stage_ref().check([check]);
    flow
}
