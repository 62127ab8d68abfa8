//! What makes it valid for checkpoints to pass through a stage.

use super::{Draft, InPort, NodeKind};
use crate::engine::error::Fault;

impl Draft {
    /// Finds the faults of the new and changed stages that checkpoints must pass.
    pub fn check_checkpoints(&self, has_store: bool, faults: &mut Vec<Fault>) {
        for (id, node) in self.topology.nodes.changed() {
            let checkpointing = &node.checkpointing;
            if !checkpointing.takes_part {
                continue;
            }
            let carries = |input: &InPort| input.from.is_some() && input.upstream.has_checkpoints;
            let pulls = node.kind != NodeKind::Receiver
                && node.inputs.iter().any(|input| input.pulled && carries(input));
            let carrying = || node.inputs.iter().map(carries).collect::<Vec<_>>();
            let objections = [
                checkpointing.objection,
                checkpointing.objection_if_unsaved.filter(|_| !checkpointing.saves),
                checkpointing
                    .input_rule
                    .filter(|_| !checkpointing.saves)
                    .and_then(|rule| rule(&carrying())),
                pulls.then_some("they do not travel on its pulled input"),
                (checkpointing.saves && !has_store).then_some(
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
}
