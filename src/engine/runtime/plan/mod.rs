//! What follows from a graph's shape: order, loops, signal routes and fused runs.
//!
//! The results are kept in the nodes. A plan begins at those that an edit has changed, and goes on
//! only as far as it changes something. Nothing in it recurses, so depth is no limit.

mod entangled;
mod fusion;
mod order;
mod refusals;
mod routes;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::BTreeSet;

use crate::engine::error::Fault;
use crate::engine::graph::{Diff, Draft, StageId, Topology};
pub(super) use entangled::mark_entangled;
pub(super) use fusion::{FusedRun, LONGEST_RUN};
pub(super) use routes::stale_routes;

#[derive(Default)]
pub(super) struct Plan {
    pub diff: Diff,
    /// The new stages. Producers come before their consumers, the pipes that close loops aside.
    pub order: Vec<StageId>,
}

impl Plan {
    /// Plans what `draft` has added to `old` or changed in it, and finds what is wrong with that.
    pub fn of(old: &Topology, draft: &mut Draft, has_store: bool, faults: &mut Vec<Fault>) -> Self {
        let diff = Diff::between(old, &draft.topology);
        match order::arrange(old, &mut draft.topology, &diff) {
            Ok(order) => {
                upstream::spread(old, &mut draft.topology, has_store, draft.settings.commits);
                draft.check_checkpoints(has_store, faults);
                refusals::check_places(&draft.topology, faults);
                Self { diff, order }
            }
            Err(fault) => {
                faults.push(fault);
                Self::default()
            }
        }
    }
}

/// Adds to `seen` all that is reached from `start` without passing through it. Returns what it added.
pub(super) fn reach<I: Iterator<Item = StageId>>(
    start: StageId,
    seen: &mut BTreeSet<StageId>,
    next: impl Fn(StageId) -> I,
) -> Vec<StageId> {
    let mut found = Vec::new();
    let mut stack = vec![start];
    while let Some(id) = stack.pop() {
        if seen.insert(id) {
            found.push(id);
            stack.extend(next(id));
        }
    }
    found
}
