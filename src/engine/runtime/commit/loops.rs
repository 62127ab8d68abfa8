//! Loops are started and removed whole, because their stages agree among themselves when they end.

use std::collections::BTreeMap;

use super::changes::has_same_ports;
use crate::engine::channel::{Cycle, Membership, PipeRef};
use crate::engine::error::Fault;
use crate::engine::graph::{PortId, StageId, Topology};
use crate::engine::runtime::plan::Plan;

/// Refuses a change to the inside of a running loop, and a new loop through a running stage.
pub(in crate::engine::runtime) fn check_loops(old: &Topology, after: &Plan<'_>) -> Option<Fault> {
    let before = Plan::of(old);
    let mut kept = after.topology.nodes.iter().filter(|(_, node)| node.live);
    kept.find_map(|(&id, node)| {
        let why = match (before.loop_of.contains_key(&id), after.loop_of.contains_key(&id)) {
            (false, false) => return None,
            (false, true) => {
                "the edit would close a loop through this running stage. A loop must be made of \
                 new stages, because they agree from the start on when it ends"
            }
            _ if has_same_ports(&old.nodes[&id], node)
                && inner_links(&before, id) == inner_links(after, id) =>
            {
                return None;
            }
            _ => {
                "is part of a running loop, whose stages and inner pipes cannot change, because \
                 they agree on when it ends. Remove the whole loop and add another"
            }
        };
        Some(Fault::of_stage(&node.name, why))
    })
}

/// For each output, its consumer if that is in the same loop, and whether it closes the loop.
fn inner_links(plan: &Plan<'_>, stage: StageId) -> Vec<(Option<PortId>, bool)> {
    let outputs = plan.topology.nodes[&stage].outputs.iter().enumerate();
    let inner = |to: &PortId| plan.is_within_loop(stage, to.stage);
    let closes = |port| plan.closing.contains(&PortId { stage, port });
    outputs.map(|(port, output)| (output.to.filter(inner), closes(port))).collect()
}

/// The memberships of the stages of the new loops.
pub(super) fn join_loops(plan: &Plan<'_>) -> BTreeMap<StageId, Membership> {
    let mut pipes = BTreeMap::<StageId, [Vec<PipeRef>; 3]>::new();
    for (from, to) in plan.topology.links() {
        let Some(&first) = plan.loop_of.get(&from.stage) else { continue };
        let [inner, closing, links] = pipes.entry(first).or_default();
        let pipe = &plan.topology.output(from).pipe;
        if !plan.is_within_loop(from.stage, to.stage) {
            links.push(pipe.clone());
        } else if !plan.topology.input(to).pulled {
            inner.push(pipe.clone());
        }
        if plan.closing.contains(&from) {
            closing.push(pipe.clone());
        }
    }
    let cycle =
        |(first, [inner, closing, links]): (_, [_; 3])| (first, Cycle::new(inner, closing, links));
    let cycles: BTreeMap<_, _> = pipes.into_iter().map(cycle).collect();
    let new_members = plan.loop_of.iter().filter(|(id, _)| !plan.topology.nodes[id].live);
    new_members.map(|(&id, first)| (id, cycles[first].join())).collect()
}
