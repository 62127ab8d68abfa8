//! What an edit does to the ways of items and signals that are already under way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::channel::InputQueue;
use crate::engine::graph::{PortId, RemovedOrigin, StageId, Topology};
use crate::engine::runtime::plan::reach;

/// Notes in `new` where the signals of the removed stages go, so that joins still wait for them.
pub(in crate::engine::runtime) fn follow_removed(
    old: &Topology,
    new: &mut Topology,
    is_draining: impl Fn(StageId) -> bool,
) {
    let Topology { nodes, removed, .. } = new;
    removed.retain(|&id, origin| is_draining(id) || origin.raised.has_any_under_way());
    let is_gone = |id: &StageId| !nodes.contains_key(id);
    let carries_signals = |from: &PortId| old.output(*from).pipe.credit().carries_signals();
    let mut drains = BTreeMap::<StageId, Vec<_>>::new();
    let outputs = nodes.removed().flat_map(|(&stage, node)| {
        node.outputs.iter().filter_map(move |it| Some((PortId { stage, port: it.number }, it.to?)))
    });
    for (from, to) in outputs.filter(|(from, _)| carries_signals(from)) {
        let senders = |id| old.nodes[&id].inputs.iter().filter_map(|input| input.from);
        let removed_senders =
            |id| senders(id).filter(carries_signals).map(|it| it.stage).filter(is_gone);
        let above =
            (!is_gone(&to.stage)).then(|| reach(from.stage, &mut BTreeSet::new(), removed_senders));
        for id in above.into_iter().flatten() {
            drains.entry(id).or_default().push((to, Arc::clone(&old.input(to).queue)));
        }
    }
    for (&id, node) in nodes.removed() {
        let drains_into = drains.remove(&id).unwrap_or_default();
        removed.insert(id, RemovedOrigin { raised: Arc::clone(&node.raised), drains_into });
    }
    let keeps = |(to, queue): &(PortId, Arc<InputQueue>)| {
        nodes.get(&to.stage).is_some_and(|node| Arc::ptr_eq(&node.inputs[to.port].queue, queue))
    };
    removed.values_mut().for_each(|origin| origin.drains_into.retain(keeps));
}
