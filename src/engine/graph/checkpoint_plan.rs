//! Which stages checkpoints pass through, and what makes that valid.

use super::{Checkpointing, States};
use super::{Draft, Node, NodeKind, Topology};
use crate::engine::error::Fault;

impl Topology {
    /// A stage's name, and the count of each set of replicas around it, on which its keys depend.
    pub fn state_key(&self, node: &Node) -> String {
        let sets = self.replicas.iter().filter(|(name, _)| node.is_part_of(name));
        sets.fold(node.name.clone(), |key, (_, set)| format!("{key}.of{}", set.count))
    }
}

impl Draft {
    /// Marks the stages at and below those that acknowledge or save, and finds their faults.
    pub fn plan_checkpoints(&mut self, has_store: bool, faults: &mut Vec<Fault>) {
        let nodes = &mut self.topology.nodes;
        let is_root = |Checkpointing { acknowledges, saves, takes_part, .. }| {
            acknowledges || takes_part || (saves && has_store)
        };
        let roots = nodes.iter().filter(|(_, node)| is_root(node.checkpointing));
        let mut stack: Vec<_> = roots.map(|(&id, _)| (id, true)).collect();
        while let Some((id, is_root)) = stack.pop() {
            let Some(node) = nodes.get_mut(&id) else { continue };
            if !std::mem::replace(&mut node.checkpointing.takes_part, true) || is_root {
                stack.extend(node.successors().map(|id| (id, false)));
            }
        }
        for node in nodes.values().filter(|node| node.checkpointing.takes_part) {
            let mut pulled = node.inputs.iter().filter(|input| input.pulled);
            let pulls = node.kind != NodeKind::Receiver
                && pulled.any(|i| i.from.is_some_and(|o| nodes[&o.stage].checkpointing.takes_part));
            let sources = node.inputs.iter().map(|input| input.from.map(|o| &nodes[&o.stage]));
            let carrying: Vec<_> =
                sources.map(|from| from.is_some_and(|n| n.checkpointing.takes_part)).collect();
            let objections = [
                node.checkpointing.objection,
                node.checkpointing.input_rule.and_then(|rule| rule(&carrying)),
                pulls.then_some("they do not travel on its pulled input"),
                (node.checkpointing.saves && !has_store).then_some(
                    "it saves state, and the pipeline has no store. Set up `checkpoints`",
                ),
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
            let is_inner = |inner: &str| inner.contains('#') && !self.topology.opaque.is_empty();
            let key = key.rsplit_once('/').filter(|it| is_inner(it.1)).map_or(&**key, |it| it.0);
            Fault::of_pipeline(format!(
                "the store has state for `{key}`, which no stage would resume. Give the stage its \
                 old name and count of replicas, or begin anew under another checkpoint name"
            ))
        }));
    }
}
