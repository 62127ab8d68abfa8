//! What makes it valid for checkpoints to pass through a stage.

use super::{Draft, InPort, Node, NodeKind, States, Topology};
use crate::engine::error::Fault;

impl Topology {
    /// A stage's name, and the count of each set of replicas around it, on which its keys depend.
    pub fn state_key(&self, node: &Node) -> String {
        let sets = self.sets_around(node);
        sets.fold(node.name.clone(), |key, (_, set)| format!("{key}.of{}", set.count))
    }
}

impl Draft {
    /// Finds the faults of the new and changed stages that checkpoints must pass.
    pub fn check_checkpoints(&self, has_store: bool, faults: &mut Vec<Fault>) {
        let changed = self.topology.nodes.changed();
        for (id, node) in changed.filter(|(_, node)| node.checkpointing.takes_part) {
            let carries = |input: &InPort| input.from.is_some() && input.upstream.has_checkpoints;
            let pulls = node.kind != NodeKind::Receiver
                && node.inputs.iter().any(|input| input.pulled && carries(input));
            let carrying = || node.inputs.iter().map(carries).collect::<Vec<_>>();
            let objections = [
                node.checkpointing.objection,
                node.checkpointing.input_rule.and_then(|rule| rule(&carrying())),
                pulls.then_some("they do not travel on its pulled input"),
                (node.checkpointing.saves && !has_store).then_some(
                    "it saves state, and the pipeline has no store. Set up `checkpoints`",
                ),
                // It would hold items that no checkpoint can follow.
                node.cycle.as_ref().filter(|it| it[0] == *id).map(|_| "it is part of a loop"),
            ];
            let fault =
                |why| Fault::of_stage(&node.name, format!("checkpoints must pass it, but {why}"));
            faults.extend(objections.into_iter().flatten().map(fault));
        }
    }

    /// Refuses saved state that no stage would take, since its stage would start from nothing.
    pub fn check_states(&self, states: &States, faults: &mut Vec<Fault>) {
        let saving = self.topology.nodes.values().filter(|node| node.checkpointing.saves);
        let keys: Vec<_> = saving.map(|node| self.topology.state_key(node)).collect();
        faults.extend(states.keys().filter(|key| !keys.contains(key)).map(|key| {
            // A file's stage that has gone is no longer among the opaque ones.
            let is_inner =
                |inner: &str| inner.contains('#') && self.topology.opaque.keys().next().is_some();
            let key = key.rsplit_once('/').filter(|it| is_inner(it.1)).map_or(&**key, |it| it.0);
            Fault::of_pipeline(format!(
                "the store has state for `{key}`, which no stage would resume. Give the stage its \
                 old name and count of replicas, or begin anew under another checkpoint name"
            ))
        }));
    }
}
