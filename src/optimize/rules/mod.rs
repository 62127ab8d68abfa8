//! The rewrites. Each reads the graph as it was when it began, and edits the plan.

mod merge;
mod place;
mod prune;
mod reorder;
mod spellings;
mod tune;

pub(super) use merge::merge;
pub(super) use place::{is_unplaced, place};
pub(super) use prune::prune;
pub(super) use reorder::reorder;
pub(super) use spellings::keep_spellings;
pub(super) use tune::{choose_capacities, choose_fusion, replicate};
