//! Ranking the stages so that every pipe leads to a higher rank, and finding the loops.
//!
//! New stages take ranks between those of their running neighbours. If that works, the running
//! stages keep their order, so the edit has closed no loop through them. Otherwise all that is
//! below the edit is searched and ranked again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{reach, refusals};
use crate::engine::error::Fault;
use crate::engine::graph::{Diff, Link, Node, NodeKind, PortId, StageId, Topology};

/// The most by which a rank exceeds its producers'. Each stage put in between halves it.
const GAP: u128 = 1 << 80;

/// Returns the new stages in order.
pub(super) fn arrange(
    old: &Topology,
    new: &mut Topology,
    diff: &Diff,
) -> Result<Vec<StageId>, Fault> {
    refusals::check_running_loops(old, new)?;
    let mut region = Region::search(new, new.added().map(|(&id, _)| id).collect());
    region.mark_loops(new);
    region.rank(new);
    let order = region.parts().flatten().map(|member| member.id).collect();
    let goes_up = |(from, to): &&Link| {
        let (producer, consumer) = (&new.nodes[&from.stage], &new.nodes[&to.stage]);
        producer.rank >= consumer.rank && !producer.shares_a_loop_with(consumer)
    };
    let misfits: Vec<_> = diff.made.iter().filter(goes_up).map(|(_, to)| to.stage).collect();
    if !misfits.is_empty() {
        let mut below = BTreeSet::new();
        for &id in region.ids.iter().chain(&misfits) {
            reach(id, &mut below, |id| new.nodes[&id].successors());
        }
        region = Region::search(new, below.into_iter().collect());
        region.loops(new).try_for_each(|members| refusals::check_loop(new, &members))?;
        refusals::check_order(old, new)?;
        region.rank(new);
    }
    Ok(order)
}

/// The stages to be ranked.
struct Region {
    /// Sorted.
    ids: Vec<StageId>,
    /// Producers first, and the stages of a loop together.
    order: Vec<Member>,
    /// The links that lead back to a stage on the path of the search.
    closing: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Member {
    id: StageId,
    /// The place in the order of the first stage of its loop, or else its own.
    part: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Due,
    OnPath,
    Over,
}

impl Region {
    /// A search in depth. The order is the reverse of that in which it leaves the stages.
    fn search(topology: &Topology, ids: Vec<StageId>) -> Self {
        let mut region = Self { order: Vec::with_capacity(ids.len()), ids, closing: Vec::new() };
        let nodes: Vec<_> = region.ids.iter().map(|id| &topology.nodes[id]).collect();
        // A loop with no entry is entered where its items come from.
        let mut roots: Vec<_> = (0..nodes.len()).collect();
        roots.sort_by_cached_key(|&at| {
            let Node { inputs, kind, .. } = nodes[at];
            let is_entered = nodes[at].predecessors().any(|id| region.index(id).is_none());
            let has_feed = matches!(kind, NodeKind::Stage { has_feed: true, .. });
            (!inputs.is_empty(), !is_entered, !has_feed)
        });
        let (mut visits, mut path) = (vec![Visit::Due; nodes.len()], Vec::new());
        for root in roots {
            if visits[root] == Visit::Due {
                path.push((root, 0));
            }
            while let Some((at, next)) = path.pop() {
                let (stage, output) = (region.ids[at], nodes[at].outputs.get(next));
                let Some(output) = output else {
                    visits[at] = Visit::Over;
                    region
                        .order
                        .push(Member { id: stage, part: nodes.len() - 1 - region.order.len() });
                    continue;
                };
                visits[at] = Visit::OnPath;
                path.push((at, next + 1));
                let Some(to) = output.to else { continue };
                match region.index(to.stage).map(|at| (at, visits[at])) {
                    Some((at, Visit::Due)) => path.push((at, 0)),
                    Some((_, Visit::OnPath)) => {
                        region.closing.push((PortId { stage, port: output.number }, to));
                    }
                    _ => {}
                }
            }
        }
        region.order.reverse();
        if !region.closing.is_empty() {
            region.gather_loops(topology);
        }
        region
    }

    /// The second pass of Kosaraju's algorithm.
    fn gather_loops(&mut self, topology: &Topology) {
        let (mut assigned, mut parts) = (BTreeSet::new(), vec![0; self.ids.len()]);
        for first in &self.order {
            let producers =
                |id| topology.nodes[&id].predecessors().filter(|&id| self.index(id).is_some());
            let members = reach(first.id, &mut assigned, producers);
            members
                .into_iter()
                .filter_map(|id| self.index(id))
                .for_each(|at| parts[at] = first.part);
        }
        for Member { id, part } in &mut self.order {
            *part = self.ids.binary_search(id).map_or(*part, |at| parts[at]);
        }
        self.order.sort_by_key(|member| member.part);
    }

    fn index(&self, id: StageId) -> Option<usize> {
        self.ids.binary_search(&id).ok()
    }

    /// Each loop, and each stage that is in none.
    fn parts(&self) -> impl DoubleEndedIterator<Item = &[Member]> {
        self.order.chunk_by(|a, b| a.part == b.part)
    }

    fn loops(&self, topology: &Topology) -> impl Iterator<Item = Arc<[StageId]>> {
        let feeds_itself = |id| topology.nodes[&id].successors().any(|next| next == id);
        let parts = self.parts().filter(|_| !self.closing.is_empty());
        let loops = parts.filter(move |part| part.len() > 1 || feeds_itself(part[0].id));
        loops.map(|part| part.iter().map(|member| member.id).collect())
    }

    /// For a region of new stages, which an earlier validation may have marked.
    fn mark_loops(&self, topology: &mut Topology) {
        for (_, node) in topology.nodes.changed_mut().filter(|(_, node)| !node.live) {
            node.cycle = None;
            node.inputs.iter_mut().for_each(|input| input.closes_loop = false);
            node.outputs.iter_mut().for_each(|output| output.closes_loop = false);
        }
        for members in self.loops(topology).collect::<Vec<_>>() {
            members.iter().for_each(|&id| topology.node_mut(id).cycle = Some(members.clone()));
        }
        for &(from, to) in &self.closing {
            topology.output_mut(from).into_iter().for_each(|output| output.closes_loop = true);
            topology.input_mut(to).into_iter().for_each(|input| input.closes_loop = true);
        }
    }

    /// Spreads the ranks evenly over the room that the stages around the region leave.
    fn rank(&self, topology: &mut Topology) {
        // For each stage, the lowest rank below it and outside, and the most steps to take until there.
        let mut rooms = vec![(u128::MAX, 0); self.ids.len()];
        for part in self.parts().rev() {
            let (mut ceiling, mut steps) = (u128::MAX, 0);
            for next in part.iter().flat_map(|member| topology.nodes[&member.id].successors()) {
                let outside = || (topology.nodes[&next].rank, 0);
                let (its_ceiling, its_steps) =
                    self.index(next).map_or_else(outside, |at| rooms[at]);
                (ceiling, steps) = (ceiling.min(its_ceiling), steps.max(its_steps + 1));
            }
            let members = part.iter().filter_map(|member| self.index(member.id));
            members.for_each(|at| rooms[at] = (ceiling, steps));
        }
        for part in self.parts() {
            let mut floor = 0;
            for node in part.iter().map(|member| &topology.nodes[&member.id]) {
                let producers = node.predecessors().map(|id| &topology.nodes[&id]);
                let outer = producers.filter(|producer| !producer.shares_a_loop_with(node));
                floor = outer.fold(floor, |floor, producer| producer.rank.max(floor));
            }
            let Some(at) = self.index(part[0].id) else { continue };
            let (ceiling, steps) = rooms[at];
            let rank = floor + GAP.min(ceiling.saturating_sub(floor) / (steps + 1));
            part.iter().for_each(|member| topology.node_mut(member.id).rank = rank);
        }
    }
}
