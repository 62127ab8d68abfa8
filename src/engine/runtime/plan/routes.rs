//! Whose raised signals reach each input of a join.

use std::collections::BTreeSet;

use super::reach;
use crate::engine::graph::{Diff, PortId, StageId, Topology};

/// The inputs of running joins that an edit's links lead to, or had led to.
pub(in crate::engine::runtime) fn stale_routes(
    new: &mut Topology,
    diff: &Diff,
) -> BTreeSet<PortId> {
    mark_ways_to_joins(new, diff);
    let (mut stale, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let links = diff.made.iter().chain(&diff.cut);
    // The way on from a new stage is a new link too.
    let mut due: Vec<_> = links.map(|&(_, to)| to).filter(|to| to.stage < new.first_new).collect();
    while let Some(to) = due.pop() {
        let Some(node) = new.nodes.get(&to.stage).filter(|node| node.live) else { continue };
        if node.leads_to_join && !node.inputs[to.port].pulled {
            stale.extend(node.is_join().then_some(to));
            if seen.insert(to.stage) {
                due.extend(node.outputs.iter().filter_map(|output| output.to));
            }
        }
    }
    stale
}

fn mark_ways_to_joins(new: &mut Topology, diff: &Diff) {
    let joins = new.nodes.changed().filter(|(_, node)| node.is_join()).map(|(&id, _)| id);
    let on_a_way = diff.made.iter().filter(|(_, to)| new.nodes[&to.stage].leads_to_join);
    let mut due: Vec<_> = joins.chain(on_a_way.map(|(from, _)| from.stage)).collect();
    while let Some(id) = due.pop() {
        if !new.nodes[&id].leads_to_join {
            let node = new.node_mut(id);
            node.leads_to_join = true;
            due.extend(node.predecessors());
        }
    }
}

impl Topology {
    /// The stages, present or removed, whose raised signals all reach an input.
    pub(in crate::engine::runtime) fn signal_origins(&self, input: PortId) -> BTreeSet<StageId> {
        let senders = |id| {
            let inputs = self.nodes[&id].inputs.iter().filter(|input| input.carries_signals());
            inputs.filter_map(|input| Some(input.from?.stage))
        };
        let mut origins = BTreeSet::new();
        if let Some(from) = self.input(input).from {
            reach(from.stage, &mut origins, senders);
        }
        let is_on_the_way = |(to, _): &(PortId, _)| *to == input || origins.contains(&to.stage);
        let removed = self.removed.iter();
        let removed = removed.filter(|(_, origin)| origin.drains_into.iter().any(is_on_the_way));
        let removed: Vec<_> = removed.map(|(&id, _)| id).collect();
        origins.extend(removed);
        origins
    }

    /// Whether a join may have [aligned origins](Self::aligned_origins).
    pub(in crate::engine::runtime) fn may_align(&self, join: StageId) -> bool {
        let node = &self.nodes[&join];
        node.aligns_raised || self.sets_around(node).next().is_some()
    }

    /// Of the `origins` of a join, those whose signals keep their place among its items. Within a
    /// replica they are the ones that come through its first stage, and so in one order on all lanes.
    pub(in crate::engine::runtime) fn aligned_origins(
        &self,
        join: StageId,
        origins: BTreeSet<StageId>,
    ) -> BTreeSet<StageId> {
        let (nodes, mut aligned) = (&self.nodes, BTreeSet::new());
        if nodes[&join].aligns_raised {
            return origins;
        }
        for node in origins.iter().filter_map(|id| nodes.get(id)) {
            let set = node.name.strip_suffix("/split");
            if set
                .is_some_and(|set| self.replicas.contains_key(set) && nodes[&join].is_part_of(set))
            {
                let firsts = node.outputs.iter().filter_map(|output| output.to);
                for first in firsts.filter(|to| origins.contains(&to.stage) || to.stage == join) {
                    aligned.extend(self.signal_origins(first).into_iter().chain([first.stage]));
                }
            }
        }
        aligned
    }
}
