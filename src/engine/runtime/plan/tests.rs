//! Random edits of small graphs, against what the whole graph says after each.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Plan, mark_entangled, reach, stale_routes};
use crate::engine::graph::{Draft, InPort, ItemType, Link, NodeKind, PortId, StageId, Topology};
use crate::engine::stage::{Extent, Role, Slot};

fn add_stage(draft: &mut Draft, rng: &mut Rng) {
    let name = draft.unused_name("stage");
    let id = draft.add_node(&name, NodeKind::Sender);
    let pushed = Role::Pushed { plain: true, priority: false, untimed: false };
    for _ in 0..rng.u8(..4) {
        draft
            .add_input(id, InPort::new("in".into(), Slot::default(), ItemType::of::<u8>(), pushed));
    }
    let role = Role::Output { optional: true, any: false, essential: false };
    for _ in 0..rng.u8(1..4) {
        draft.add_output::<u8>(id, "out".into(), Slot::default(), role);
    }
    let node = draft.node(id);
    node.extent = if rng.bool() { Extent::Finite } else { Extent::Endless };
    (node.auxiliary, node.keeps_open) = (rng.bool(), rng.u8(..8) == 0);
}

fn inputs(graph: &Topology) -> impl Iterator<Item = PortId> {
    let nodes = graph.nodes.iter();
    nodes.flat_map(|(&stage, it)| (0..it.inputs.len()).map(move |port| PortId { stage, port }))
}

fn change(draft: &mut Draft, rng: &mut Rng) {
    let graph = &draft.topology;
    let name = rng.choice(graph.nodes.values().map(|it| it.name.clone()).collect::<Vec<_>>());
    let from = rng.choice(graph.outputs().map(|(from, _)| from).collect::<Vec<_>>());
    let to = rng.choice(inputs(graph).collect::<Vec<_>>());
    match (rng.u8(..10), name, from.zip(to)) {
        (0..2, ..) if graph.nodes.keys().count() < 12 => add_stage(draft, rng),
        (2, Some(name), _) => drop(draft.remove(&name)),
        (3, _, Some((from, _))) => draft.unlink_output(from),
        (4, _, Some((from, _))) => {
            let consumer = graph.output(from).to;
            draft.unlink_output(from);
            let middle = PortId { stage: draft.topology.next_id, port: 0 };
            add_stage(draft, rng);
            draft.link(from, middle);
            consumer.inspect(|&to| draft.link(middle, to));
        }
        (_, _, Some((from, to))) => {
            draft.unlink_output(from);
            draft.unlink_input(to);
            draft.link(from, to);
        }
        _ => add_stage(draft, rng),
    }
}

fn below(graph: &Topology, id: StageId) -> BTreeSet<StageId> {
    let mut seen = BTreeSet::new();
    for next in graph.nodes[&id].successors() {
        reach(next, &mut seen, |id| graph.nodes[&id].successors());
    }
    seen
}

fn check_order_and_loops(old: &Topology, new: &Topology) {
    for (from, to) in new.links() {
        let (producer, consumer) = (&new.nodes[&from.stage], &new.nodes[&to.stage]);
        let is_in_a_loop = below(new, to.stage).contains(&from.stage);
        assert_eq!(producer.shares_a_loop_with(consumer), is_in_a_loop);
        assert_eq!(producer.rank < consumer.rank, !is_in_a_loop);
    }
    for (&id, _) in new.nodes.iter().filter(|(_, node)| node.live) {
        for other in below(new, id).into_iter().filter(|other| old.nodes.contains_key(other)) {
            assert!(!below(old, other).contains(&id) || below(old, id).contains(&other));
        }
    }
}

fn check_upstream(graph: &Topology) {
    let has_primary = graph.nodes.values().any(|it| it.is_source() && !it.auxiliary);
    for (&id, node) in graph.nodes.iter() {
        let above = reach(id, &mut BTreeSet::new(), |id| graph.nodes[&id].predecessors());
        let above = || above.iter().map(|id| &graph.nodes[id]);
        let sources = || above().filter(|it| it.is_source());
        let is_endless =
            sources().any(|it| it.extent == Extent::Endless && !(it.auxiliary && has_primary));
        let lingers = above().any(|it| it.keeps_open)
            || sources().any(|it| it.auxiliary || it.extent == Extent::Endless);
        assert_eq!((node.upstream.is_endless, node.upstream.lingers), (is_endless, lingers));
    }
}

fn check_entangled(graph: &Topology) {
    let mut links: Vec<_> = graph.links().collect();
    let ends = |&(from, to): &Link| [from.stage, to.stage];
    while let Some(loose) = links.iter().position(|link| {
        let degree = |id| links.iter().flat_map(ends).filter(|&end| end == id).count();
        ends(link).into_iter().any(|id| degree(id) == 1)
    }) {
        links.remove(loose);
    }
    for (id, node) in graph.nodes.iter() {
        assert_eq!(node.is_entangled(), links.iter().flat_map(ends).any(|end| end == *id));
    }
}

fn check_routes(old: &Topology, new: &Topology, stale: &BTreeSet<PortId>) {
    let is_kept = |input: &PortId| new.nodes[&input.stage].live && !stale.contains(input);
    for input in inputs(new).filter(is_kept).filter(|it| new.nodes[&it.stage].is_join()) {
        assert_eq!(old.signal_origins(input), new.signal_origins(input));
    }
}

#[test]
fn a_plan_of_each_change_agrees_with_a_look_at_the_whole_graph() {
    let mut accepted = 0;
    for seed in 0..300 {
        let (mut rng, mut graph) = (Rng::with_seed(seed), Topology::default());
        for edit in 0..30 {
            let mut draft = Draft { topology: graph.clone(), ..Draft::default() };
            (0..if edit == 0 { 20 } else { rng.u8(1..5) })
                .for_each(|_| change(&mut draft, &mut rng));
            let mut faults = Vec::new();
            let Plan { diff, .. } = Plan::of(&graph, &mut draft, false, &mut faults);
            if !faults.is_empty() {
                continue;
            }
            let mut new = draft.topology;
            mark_entangled(&graph, &mut new, &diff);
            let stale = stale_routes(&mut new, &diff);
            check_order_and_loops(&graph, &new);
            check_upstream(&new);
            check_entangled(&new);
            check_routes(&graph, &new, &stale);
            drop(new.settle([&mut graph, &mut Topology::default()]));
            (graph, accepted) = (new, accepted + 1);
        }
    }
    assert!(accepted > 3000, "only {accepted} edits were accepted");
}
