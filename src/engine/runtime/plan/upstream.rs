//! Passing down what sort of sources are above each stage.

use std::collections::BTreeSet;

use crate::engine::graph::{Checkpointing, InPort, Node, StageId, Topology, Upstream};
use crate::engine::stage::Extent;

/// Goes by rank, so each stage is looked at once, and only if something above it has changed.
pub(super) fn spread(old: &Topology, new: &mut Topology, has_store: bool) {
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
            upstream = upstream | own(node, has_primary, has_store);
            let entries = node.inputs.iter().filter(is_entry);
            upstream = entries.fold(upstream, |all, input| all | input.upstream);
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
    let Checkpointing { acknowledges, saves, takes_part, .. } = node.checkpointing;
    let Node { extent, auxiliary, keeps_open, .. } = *node;
    let is_source = node.is_source();
    Upstream {
        // An auxiliary source ends with the others, if there are any.
        is_endless: is_source && extent != Extent::Finite && !(auxiliary && has_primary),
        lingers: keeps_open || (is_source && (auxiliary || extent == Extent::Endless)),
        has_checkpoints: acknowledges || takes_part || (saves && has_store),
    }
}
