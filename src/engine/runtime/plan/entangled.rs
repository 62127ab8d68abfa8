//! Which pipes can be part of a deadlock: those on or between cycles, whichever way they point. In
//! a tree, whoever is waited for can always make progress.
//!
//! Every pipe that may have become entangled is marked, and then loose ends are unmarked until none
//! is left.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::graph::{Diff, Link, Node, PortId, StageId, Topology};

pub(in crate::engine::runtime) fn mark_entangled(old: &Topology, new: &mut Topology, diff: &Diff) {
    // So a port that is left loose has no mark.
    diff.cut.iter().for_each(|&link| mark(new, link, false));
    diff.made.iter().for_each(|&link| mark(new, link, true));
    if may_entangle_others(new.first_new, diff) {
        let mut due: Vec<_> =
            diff.made.iter().flat_map(|(from, to)| [from.stage, to.stage]).collect();
        while let Some(id) = due.pop() {
            // What hangs from a stage that was entangled stays loose, unless it is reached otherwise.
            if old.nodes.get(&id).is_some_and(|node| !node.is_entangled()) {
                for (from, to) in links(id, &new.nodes[&id], false).collect::<Vec<_>>() {
                    mark(new, (from, to), true);
                    due.push(if from.stage == id { to.stage } else { from.stage });
                }
            }
        }
    }
    // In rounds, so that a wide stage is not looked at again for each of its pipes.
    let mut round: Vec<_> = new.nodes.changed().map(|(&id, _)| id).collect();
    let mut next = Vec::new();
    while !round.is_empty() {
        for id in round.drain(..) {
            let mut marked = links(id, &new.nodes[&id], true);
            if let (Some((from, to)), None) = (marked.next(), marked.next()) {
                drop(marked);
                mark(new, (from, to), false);
                next.push(if from.stage == id { to.stage } else { from.stage });
            }
        }
        next.sort_unstable();
        next.dedup();
        std::mem::swap(&mut round, &mut next);
    }
}

/// Whether a pipe that stays may become entangled. None does if the new links have no cycle, and
/// connect only running stages that the cut ones had connected.
fn may_entangle_others(first_new: StageId, diff: &Diff) -> bool {
    let ends = diff.made.iter().flat_map(|(from, to)| [from.stage, to.stage]);
    let running: BTreeSet<_> = ends.filter(|&id| id < first_new).collect();
    if running.is_empty() {
        return false;
    }
    let (mut before, mut after) = (Groups::default(), Groups::default());
    diff.cut.iter().for_each(|&link| _ = before.join(link));
    let mut former_groups = BTreeMap::new();
    !diff.made.iter().all(|&link| after.join(link))
        || running.into_iter().any(|id| {
            let former = before.leader(id);
            *former_groups.entry(after.leader(id)).or_insert(former) != former
        })
}

/// The links of a stage that are marked, or those that are not.
fn links(stage: StageId, node: &Node, marked: bool) -> impl Iterator<Item = Link> {
    let inputs = node.inputs.iter().enumerate().filter(move |(_, it)| it.is_entangled == marked);
    let outputs = node.outputs.iter().filter(move |it| it.is_entangled == marked);
    let inputs = inputs.filter_map(move |(port, it)| Some((it.from?, PortId { stage, port })));
    inputs.chain(outputs.filter_map(move |it| Some((PortId { stage, port: it.number }, it.to?))))
}

fn mark(topology: &mut Topology, (from, to): Link, is_entangled: bool) {
    topology.output_mut(from).into_iter().for_each(|output| output.is_entangled = is_entangled);
    topology.input_mut(to).into_iter().for_each(|input| input.is_entangled = is_entangled);
}

/// The stages that some links connect, as a forest. Each points towards its group's leader.
#[derive(Default)]
struct Groups(BTreeMap<StageId, StageId>);

impl Groups {
    fn leader(&mut self, mut id: StageId) -> StageId {
        while let Some(&parent) = self.0.get(&id) {
            let next = self.0.get(&parent).copied().unwrap_or(parent);
            self.0.insert(id, next);
            id = next;
        }
        id
    }

    /// Returns false if the ends were connected already.
    fn join(&mut self, (from, to): Link) -> bool {
        let (one, other) = (self.leader(from.stage), self.leader(to.stage));
        one != other && self.0.insert(other, one).is_none()
    }
}
