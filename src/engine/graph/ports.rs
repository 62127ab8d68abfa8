//! Adding ports to the groups of a draft's stages, and removing them.

use super::{Draft, GroupInfo, InPort, OutPort, PortId, StageId, split_port};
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
        let name = format!("{name}[{}]", slot.member);
        if let Role::Output { .. } = role {
            node.outputs.push(OutPort::new(name, slot, item, role, (item.new_pipe)(capacity)));
            return PortId { stage, port: node.outputs.len() - 1 };
        }
        self.add_input(stage, InPort::new(name, slot, item, role))
    }

    /// Puts a removed input that has been read to its end to use again. Only for a stage that
    /// keeps nothing about its inputs.
    pub fn revive_input(&mut self, stage: StageId) -> Option<PortId> {
        let inputs = &mut self.node(stage).inputs;
        let is_spent = |input: &InPort| input.removed && input.queue.pipes().is_empty();
        let port = inputs.iter().position(is_spent)?;
        let input = &mut inputs[port];
        (input.queue, input.removed) = (input.queue.successor().into(), false);
        Some(PortId { stage, port })
    }

    pub fn remove_output(&mut self, from: PortId) {
        self.unlink_output(from);
        let node = self.node(from.stage);
        node.outputs[from.port].removed = true;
        node.resized.insert(node.outputs[from.port].slot.field);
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

    /// Takes out the removed outputs, and numbers the rest of their groups without gaps. It comes
    /// last, because it makes the handles of the ports stale.
    pub fn close_gaps(&mut self) {
        let mut moved = Vec::new();
        for (&stage, node) in &mut self.topology.nodes {
            let before = node.outputs.len();
            node.outputs.retain(|output| !output.removed);
            let in_order = node.outputs.is_sorted_by_key(|output| output.slot.field);
            if node.outputs.len() == before && in_order {
                continue;
            }
            node.outputs.sort_by_key(|output| output.slot.field);
            for group in &node.groups {
                let members = node.outputs.iter_mut().filter(|o| o.slot.field == group.field);
                for (member, output) in members.enumerate() {
                    output.slot.member = member;
                    output.name = format!("{}[{member}]", group.name);
                }
            }
            let links = node.outputs.iter().enumerate();
            moved.extend(links.filter_map(|(port, o)| Some((PortId { stage, port }, o.to?))));
        }
        for (from, to) in moved {
            self.node(to.stage).inputs[to.port].from = Some(from);
        }
    }
}
