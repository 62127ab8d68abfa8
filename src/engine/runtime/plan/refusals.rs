//! The shapes that stages cannot work in, and the changes that running ones cannot follow.
//!
//! Loops are started and removed whole, because their stages agree among themselves when they end.

use std::collections::BTreeSet;

use super::reach;
use crate::engine::error::Fault;
use crate::engine::graph::{Node, OutPort, StageId, Topology, has_same_ports, pair_outputs};

const IN_A_LOOP: &str = "is part of a running loop, whose stages and inner pipes cannot change, \
                         because they agree on when it ends. Remove the whole loop and add another";

/// Refuses a change to the inside of a running loop.
pub(super) fn check_running_loops(old: &Topology, new: &Topology) -> Result<(), Fault> {
    for (id, node) in new.nodes.changed().filter(|(_, node)| node.live && node.cycle.is_some()) {
        let before = &old.nodes[id];
        let is_inner = |id| old.nodes.get(&id).is_some_and(|other| other.shares_a_loop_with(node));
        let inner = |output: Option<&OutPort>| output?.to.filter(|to| is_inner(to.stage));
        let mut outputs = pair_outputs(Some(before), Some(node));
        if !has_same_ports(before, node) || outputs.any(|(was, is)| inner(was) != inner(is)) {
            return Err(Fault::of_stage(&node.name, IN_A_LOOP));
        }
    }
    Ok(())
}

/// Refuses a loop of `members` that is new to a running stage.
pub(super) fn check_loop(new: &Topology, members: &[StageId]) -> Result<(), Fault> {
    let size = |node: &Node| node.cycle.as_ref().map(|cycle| cycle.len());
    let is_new_to =
        |id: &&StageId| new.nodes[id].live && size(&new.nodes[id]) != Some(members.len());
    let Some(node) = members.iter().filter(is_new_to).min().map(|id| &new.nodes[id]) else {
        return Ok(());
    };
    let closes = "the edit would close a loop through this running stage. A loop must be made of \
                  new stages, because they agree from the start on when it ends";
    Err(Fault::of_stage(&node.name, if node.cycle.is_some() { IN_A_LOOP } else { closes }))
}

/// Refuses to put a running stage below one that it has been sending to.
pub(super) fn check_order(old: &Topology, new: &Topology) -> Result<(), Fault> {
    let above = |topology: &Topology, id| {
        let mut seen = BTreeSet::new();
        reach(id, &mut seen, |id| topology.nodes[&id].predecessors());
        seen
    };
    let is_rewired = |(id, node): &(&StageId, &Node)| {
        old.nodes.get(id).is_some_and(|before| !before.predecessors().eq(node.predecessors()))
    };
    for (&id, node) in new.nodes.changed().filter(is_rewired) {
        let (is_above, was_above) = (above(new, id), above(old, id));
        let was_below = reach(id, &mut BTreeSet::new(), |id| old.nodes[&id].successors());
        if let Some(other) =
            was_below.iter().find(|it| is_above.contains(it) && !was_above.contains(it))
        {
            let why = format!(
                "it would trade places with `{}`, and the items between them would skip one or \
                 pass one twice. Replace both",
                new.nodes[other].name
            );
            return Err(Fault::of_stage(&node.name, why));
        }
    }
    Ok(())
}

/// Refuses the new stages that cannot work where they are.
pub(super) fn check_places(new: &Topology, faults: &mut Vec<Fault>) {
    for (_, node) in new.added() {
        if let Some(why) = node.loop_objection.filter(|_| node.cycle.is_some()) {
            faults.push(Fault::of_stage(&node.name, format!("it is in a loop, but {why}")));
        }
        let shared_by = node.checkpointing.shared_by;
        if shared_by > 0 && shared_by < new.sets_around(node).count() {
            let why =
                "its state is shared by key, so all the sets of replicas around it must share";
            faults.push(Fault::of_stage(&node.name, why));
        }
    }
}
