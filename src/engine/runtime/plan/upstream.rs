//! Passing down what sort of sources are above each stage, and up whether state is saved below it.

use std::collections::BTreeSet;

use crate::engine::graph::{InPort, Node, StageId, Topology, Upstream};
use crate::engine::stage::Extent;

/// Goes by rank, so each stage is looked at once, and only if something above it has changed.
pub(super) fn spread(old: &Topology, new: &mut Topology, has_store: bool, commits: bool) {
    let had_primary = new.primaries > 0;
    new.primaries = count_primaries(old, new);
    let has_primary = new.primaries > 0;
    let by_rank = |(&id, node): (&StageId, &Node)| (node.rank, id);
    let mut due: BTreeSet<_> = new.nodes.changed().map(by_rank).collect();
    if has_primary != had_primary {
        due.extend(new.nodes.iter().filter(|(_, node)| node.auxiliary).map(by_rank));
    }
    let mut consumers = Vec::new();
    while let Some((rank, id)) = due.pop_first() {
        // The stages of a loop are all above each other.
        let (cycle, alone) = (new.nodes[&id].cycle.clone(), [id]);
        let members = cycle.as_deref().unwrap_or(&alone);
        let mut upstream = Upstream::default();
        for node in members.iter().map(|id| &new.nodes[id]) {
            let is_entry = |input: &&InPort| match input.from {
                Some(from) if cycle.is_some() => !new.nodes[&from.stage].shares_a_loop_with(node),
                from => from.is_some(),
            };
            for InPort { upstream: its, untimed, .. } in node.inputs.iter().filter(is_entry) {
                let is_not_replayed = its.is_not_replayed && !untimed;
                upstream = upstream | Upstream { is_not_replayed, ..*its };
            }
        }
        for &id in members {
            if !new.nodes[&id].live {
                let node = new.node_mut(id);
                let is_replayed = match node.is_source() {
                    true => node.checkpointing.acknowledges,
                    false => upstream.has_checkpoints && !upstream.is_not_replayed,
                };
                node.checkpointing.settle(has_store, is_replayed && commits);
            }
            upstream = upstream | own(&new.nodes[&id], has_primary, has_store);
        }
        for &id in members {
            if new.nodes[&id].upstream != upstream {
                let node = new.node_mut(id);
                (node.upstream, node.checkpointing.takes_part) =
                    (upstream, upstream.has_checkpoints);
                consumers.extend(node.outputs.iter().filter_map(|output| output.to));
            }
        }
        for to in consumers.drain(..) {
            let consumer = new.node_mut(to.stage);
            consumer.inputs[to.port].upstream = upstream;
            due.extend((consumer.rank > rank).then_some((consumer.rank, to.stage)));
        }
        cycle.iter().flat_map(|it| it.iter()).for_each(|&id| _ = due.remove(&(rank, id)));
    }
    mark_exact(new);
}

/// Marks the stages that save, and those above them that checkpoints pass.
fn mark_exact(new: &mut Topology) {
    let is_due = |(_, node): &(&StageId, &Node)| {
        node.checkpointing.takes_part
            && !node.checkpointing.is_exact
            && (node.checkpointing.saves
                || node.successors().any(|id| new.nodes[&id].checkpointing.is_exact))
    };
    let mut due: Vec<_> = new.nodes.changed().filter(is_due).map(|(&id, _)| id).collect();
    while let Some(id) = due.pop() {
        let it = &new.nodes[&id].checkpointing;
        if it.takes_part && !it.is_exact {
            let node = new.node_mut(id);
            node.checkpointing.is_exact = true;
            due.extend(node.predecessors());
        }
    }
}

fn count_primaries(old: &Topology, new: &Topology) -> usize {
    let is_primary = |node: &&Node| !node.auxiliary && node.is_source();
    let changed = new.nodes.changed().filter_map(|(id, _)| old.nodes.get(id));
    let before = changed.chain(new.nodes.removed().map(|(_, node)| node)).filter(is_primary);
    let after = new.nodes.changed().map(|(_, node)| node).filter(is_primary);
    old.primaries + after.count() - before.count()
}

/// What holds of the stage itself.
fn own(node: &Node, has_primary: bool, has_store: bool) -> Upstream {
    let it = &node.checkpointing;
    let Node { extent, auxiliary, keeps_open, .. } = *node;
    let is_source = node.is_source();
    Upstream {
        // An auxiliary source ends with the others, if there are any.
        is_endless: is_source && extent != Extent::Finite && !(auxiliary && has_primary),
        lingers: keeps_open || (is_source && (auxiliary || extent == Extent::Endless)),
        has_checkpoints: it.acknowledges || it.takes_part || (it.saves && has_store),
        is_not_replayed: is_source && !it.acknowledges && !it.saves,
    }
}
