//! Adding ports to the groups of a draft's stages, and removing them.

use super::topology::PortName;
use super::{Draft, GroupInfo, InPort, PortId, StageId, split_port};
use crate::engine::error::Fault;
use crate::engine::stage::{Role, Slot};

impl Draft {
    /// The group at `stage.field`, or at `stage` if it has just one on that side.
    pub fn find_group(&self, path: &str, of_outputs: bool) -> Result<(StageId, GroupInfo), Fault> {
        let (name, wanted) = split_port(path);
        let stage = self.topology.find(name)?;
        let side = if of_outputs { "outputs" } else { "inputs" };
        let mut groups = self.topology.nodes[&stage].groups.clone();
        groups.retain(|group| matches!(group.role, Role::Output { .. }) == of_outputs);
        let names: Vec<_> = groups.iter().map(|group| group.name).collect();
        groups.retain(|group| wanted.is_none_or(|wanted| group.name == wanted));
        let why = match (groups.as_slice(), names.as_slice()) {
            ([group], _) => return Ok((stage, *group)),
            (_, []) => format!("has no group of {side}, as a distributor or a merger has"),
            _ => format!("name one of its groups of {side}: `{}`", names.join("`, `")),
        };
        Err(Fault::of_stage(name, why))
    }

    /// Adds a port at the end of a group.
    pub fn add_member(&mut self, stage: StageId, group: GroupInfo) -> PortId {
        let GroupInfo { name, field, role, item } = group;
        let capacity = self.settings.capacity;
        let node = self.node(stage);
        node.resized.insert(field);
        let slots = node.inputs.iter().map(|i| i.slot).chain(node.outputs.iter().map(|o| o.slot));
        let slot = Slot { field, member: slots.filter(|slot| slot.field == field).count() };
        let name = PortName { field: name, member: Some(slot.member) };
        if let Role::Output { .. } = role {
            let port = node.add_output(name, slot, item, role, (item.new_pipe)(capacity));
            return PortId { stage, port };
        }
        self.add_input(stage, InPort::new(name, slot, item, role))
    }

    /// Puts a removed input that has been read to its end to use again. Only for a stage that
    /// keeps nothing about its inputs.
    pub fn revive_input(&mut self, stage: StageId, field: usize) -> Option<PortId> {
        let inputs = &mut self.node(stage).inputs;
        let is_spent = |input: &InPort| {
            input.removed && input.slot.field == field && input.queue.pipes().is_empty()
        };
        let port = inputs.iter().position(is_spent)?;
        let input = &mut inputs[port];
        (input.queue, input.removed) = (input.queue.successor().into(), false);
        Some(PortId { stage, port })
    }

    pub fn remove_output(&mut self, from: PortId) {
        self.unlink_output(from);
        let Some(output) = self.topology.output_mut(from) else { return };
        output.removed = true;
        let field = output.slot.field;
        self.node(from.stage).resized.insert(field);
    }

    pub fn remove_input(&mut self, to: PortId) {
        self.unlink_input(to);
        let input = &mut self.node(to.stage).inputs[to.port];
        input.removed = true;
        // One that this edit has added gets no pipe whose end it could see.
        if !input.queue.is_in_use() {
            input.queue.end();
        }
    }

    /// Takes out the removed outputs, and names the rest of their groups without gaps.
    pub fn close_gaps(&mut self) {
        for (_, node) in self.topology.nodes.changed_mut() {
            let before = node.outputs.len();
            node.outputs.retain(|output| !output.removed);
            if node.outputs.len() == before {
                continue;
            }
            for group in &node.groups {
                let members = node.outputs.iter_mut().filter(|o| o.slot.field == group.field);
                for (member, output) in members.enumerate() {
                    (output.slot.member, output.name.member) = (member, Some(member));
                }
            }
        }
    }
}
