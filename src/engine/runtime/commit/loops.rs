//! Letting the stages of each new loop agree on when it ends.

use std::collections::BTreeMap;

use crate::engine::channel::{Cycle, Membership, PipeRef};
use crate::engine::graph::{StageId, Topology};

/// The memberships of the stages of the new loops.
pub(super) fn join_loops<'a>(
    topology: &Topology,
    added: impl Iterator<Item = &'a StageId>,
) -> BTreeMap<StageId, Membership> {
    let mut memberships = BTreeMap::new();
    for id in added {
        let node = &topology.nodes[id];
        let Some(members) = node.cycle.as_ref().filter(|members| members[0] == *id) else {
            continue;
        };
        let [mut inner, mut closing, mut exits]: [Vec<PipeRef>; 3] = Default::default();
        for output in members.iter().flat_map(|id| &topology.nodes[id].outputs) {
            let Some(to) = output.to else { continue };
            if !topology.nodes[&to.stage].shares_a_loop_with(node) {
                exits.push(output.pipe.clone());
            } else if !topology.input(to).pulled {
                inner.push(output.pipe.clone());
            }
            closing.extend(output.closes_loop.then(|| output.pipe.clone()));
        }
        let cycle = Cycle::new(inner, closing, exits);
        memberships.extend(members.iter().map(|&id| (id, cycle.join())));
    }
    memberships
}
