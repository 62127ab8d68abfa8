//! What follows from a graph's shape: order, loops, signal routes and fused runs.
//!
//! It is a pure function of the topology, and nothing in it recurses, so depth is no limit.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use crate::engine::graph::{Fusion, Node, NodeKind, PortId, StageId, Topology};
use crate::engine::stage::{Extent, Placement};

pub(super) struct Plan<'a> {
    pub topology: &'a Topology,
    /// Producers come before their consumers, the pipes that close loops aside.
    pub order: Vec<StageId>,
    /// The outputs whose pipes close a loop.
    pub closing: BTreeSet<PortId>,
    /// For each stage in a loop, the first stage of that loop. Loops that share a stage are one.
    pub loop_of: BTreeMap<StageId, StageId>,
}

impl<'a> Plan<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let (order, closing) = search_in_depth(topology);
        let mut plan = Self { topology, order, closing, loop_of: BTreeMap::new() };
        plan.find_loops();
        plan
    }

    /// The second pass of Kosaraju's algorithm.
    fn find_loops(&mut self) {
        let nodes = &self.topology.nodes;
        let mut assigned = BTreeSet::new();
        for &first in &self.order {
            let members = reach(first, &mut assigned, |id| nodes[&id].predecessors());
            if members.len() > 1
                || (members.len() == 1 && nodes[&first].successors().any(|id| id == first))
            {
                self.loop_of.extend(members.into_iter().map(|id| (id, first)));
            }
        }
    }

    pub fn is_within_loop(&self, a: StageId, b: StageId) -> bool {
        self.loop_of.get(&a).is_some_and(|first| self.loop_of.get(&b) == Some(first))
    }

    pub fn carries_signals(&self, from: PortId) -> bool {
        let pushed = |to| !self.topology.input(to).pulled;
        self.topology.output(from).to.is_some_and(pushed) && !self.closing.contains(&from)
    }

    /// The stages that can pass signals straight to `id`.
    pub fn signal_senders(&self, id: StageId) -> impl Iterator<Item = StageId> {
        let pipes = self.topology.nodes[&id].inputs.iter().filter_map(|input| input.from);
        pipes.filter(|&from| self.carries_signals(from)).map(|from| from.stage)
    }

    /// Whether signals reach it on several lanes. One that an edit has removed may still be draining.
    pub fn is_join(&self, id: StageId) -> bool {
        let inputs = self.topology.nodes[&id].inputs.iter().filter(|input| !input.pulled);
        inputs.filter(|input| input.from.is_none_or(|from| self.carries_signals(from))).count() > 1
    }

    /// Whether injected signals enter here, and a shutdown stops its feeds.
    pub fn is_source(&self, id: StageId) -> bool {
        self.topology.nodes[&id].kind != NodeKind::Receiver
            && self.signal_senders(id).next().is_none()
    }

    /// The stages, present or removed, whose raised signals all reach an input.
    pub fn signal_origins(&self, input: PortId) -> BTreeSet<StageId> {
        let mut origins = BTreeSet::new();
        if let Some(from) = self.topology.input(input).from {
            reach(from.stage, &mut origins, |id| self.signal_senders(id));
        }
        let is_on_the_way = |(to, _): &(PortId, _)| *to == input || origins.contains(&to.stage);
        let removed = self.topology.removed.iter();
        let removed = removed.filter(|(_, origin)| origin.drains_into.iter().any(is_on_the_way));
        let removed: Vec<_> = removed.map(|(&id, _)| id).collect();
        origins.extend(removed);
        origins
    }

    /// Of the `origins` of a join, those whose signals keep their place among its items. Within a
    /// replica they are the ones that come through its first stage, and so in one order on all lanes.
    pub fn aligned_origins(&self, join: StageId, origins: BTreeSet<StageId>) -> BTreeSet<StageId> {
        let (nodes, mut aligned) = (&self.topology.nodes, BTreeSet::new());
        if nodes[&join].aligns_raised {
            return origins;
        }
        for node in origins.iter().filter_map(|id| nodes.get(id)) {
            let set = node.name.strip_suffix("/split");
            if set.is_some_and(|set| {
                self.topology.replicas.contains_key(set) && nodes[&join].is_part_of(set)
            }) {
                let firsts = node.outputs.iter().filter_map(|output| output.to);
                for first in firsts.filter(|to| origins.contains(&to.stage) || to.stage == join) {
                    aligned.extend(self.signal_origins(first).into_iter().chain([first.stage]));
                }
            }
        }
        aligned
    }

    /// The sources that may run until a shutdown, and all below them.
    pub fn fed_endlessly(&self) -> BTreeSet<StageId> {
        let nodes = &self.topology.nodes;
        let sources = nodes.iter().filter(|(id, _)| self.is_source(**id));
        // An auxiliary source ends with the others, if there are any.
        let has_primary = sources.clone().any(|(_, node)| !node.auxiliary);
        let mut below = BTreeSet::new();
        for (&id, node) in sources {
            if node.extent != Extent::Finite && !(node.auxiliary && has_primary) {
                reach(id, &mut below, |id| nodes[&id].successors());
            }
        }
        below
    }

    /// The stages that wait for a shutdown or for the other sources' end, and all below them.
    pub fn lingering(&self) -> BTreeSet<StageId> {
        let (nodes, mut below) = (&self.topology.nodes, BTreeSet::new());
        for (&id, node) in nodes {
            let lingers = node.auxiliary || node.extent == Extent::Endless;
            if node.keeps_open || (lingers && self.is_source(id)) {
                reach(id, &mut below, |id| nodes[&id].successors());
            }
        }
        below
    }

    /// The stages that can be part of a deadlock: those on or between cycles, whichever way their
    /// pipes point. In a tree, whoever is waited for can always make progress.
    pub fn entangled(&self) -> BTreeSet<StageId> {
        let neighbours = |id: StageId| {
            let node = &self.topology.nodes[&id];
            node.predecessors().chain(node.successors())
        };
        let mut degrees: BTreeMap<_, _> =
            self.order.iter().map(|&id| (id, neighbours(id).count())).collect();
        let mut leaves = self.order.clone();
        while let Some(id) = leaves.pop() {
            if degrees.get(&id).is_some_and(|&degree| degree < 2) {
                degrees.remove(&id);
                for neighbour in neighbours(id) {
                    degrees.entry(neighbour).and_modify(|degree| *degree -= 1);
                    leaves.push(neighbour);
                }
            }
        }
        degrees.into_keys().collect()
    }

    /// The stages of each task, in order. A receiver needs no task.
    pub fn fused_runs(&self, fusion: Fusion) -> Vec<Vec<StageId>> {
        let nodes = &self.topology.nodes;
        let can_fuse = |id: StageId| {
            let Node { kind, placement, .. } = &nodes[&id];
            matches!(kind, NodeKind::Stage { sync: true, .. } | NodeKind::Sender)
                && *placement == Placement::Runtime
        };
        let mut partners = BTreeMap::<_, Vec<_>>::new();
        for (from, to) in self.topology.links().filter(|_| fusion != Fusion::Off) {
            if self.topology.output(from).fuses && can_fuse(from.stage) && can_fuse(to.stage) {
                partners.entry(from.stage).or_default().push(to.stage);
                partners.entry(to.stage).or_default().push(from.stage);
            }
        }
        let mut seen = BTreeSet::new();
        let mut run_of = BTreeMap::new();
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for (position, &id) in self.order.iter().enumerate() {
            let members =
                reach(id, &mut seen, |id| partners.get(&id).into_iter().flatten().copied());
            run_of.extend(members.into_iter().map(|member| (member, position)));
            if nodes[&id].kind != NodeKind::Receiver {
                runs.entry(run_of[&id]).or_default().push(id);
            }
        }
        runs.into_values().collect()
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

/// Returns the stages in reverse postorder, and the outputs that lead back to a stage on the path.
fn search_in_depth(topology: &Topology) -> (Vec<StageId>, BTreeSet<PortId>) {
    // A loop with no entry is entered where its items come from.
    let mut roots: Vec<_> = topology.nodes.iter().collect();
    roots.sort_by_key(|(_, node)| {
        (!node.inputs.is_empty(), !matches!(node.kind, NodeKind::Stage { has_feed: true, .. }))
    });
    let (mut order, mut closing) = (Vec::new(), BTreeSet::new());
    let mut on_path = BTreeMap::new();
    for (&root, _) in roots {
        let mut path = Vec::new();
        if let Entry::Vacant(unvisited) = on_path.entry(root) {
            unvisited.insert(true);
            path.push(PortId { stage: root, port: 0 });
        }
        while let Some(from) = path.pop() {
            let Some(output) = topology.nodes[&from.stage].outputs.get(from.port) else {
                on_path.insert(from.stage, false);
                order.push(from.stage);
                continue;
            };
            path.push(PortId { port: from.port + 1, ..from });
            let Some(PortId { stage, .. }) = output.to else { continue };
            match on_path.get(&stage) {
                Some(true) => drop(closing.insert(from)),
                Some(false) => {}
                None => {
                    on_path.insert(stage, true);
                    path.push(PortId { stage, port: 0 });
                }
            }
        }
    }
    order.reverse();
    (order, closing)
}
