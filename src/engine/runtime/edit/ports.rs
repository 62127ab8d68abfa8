//! The steps of an edit that concern ports and pipes.

use super::Edit;
use crate::engine::error::Fault;
use crate::engine::graph::{
    Configure, Draft, Flow, ItemType, PortId, StageId, StageRef, Target, split_scope,
};

/// The port of a handle that stands in for one that was not found.
const NOWHERE: PortId = PortId { stage: StageId::MAX, port: 0 };

/// Ports are named as for [`Pipeline::connect`](crate::Pipeline::connect): `stage.port`, or `stage`
/// if it has only one on that side.
impl Edit {
    /// Disconnects an output and gives its flow. The items queued in its pipe go to its next consumer.
    pub fn output<T: Send + 'static>(&self, output: &str) -> Flow<T> {
        self.flow(self.step(|draft| {
            let from = draft.topology.find_output(output)?;
            ItemType::of::<T>().check(output, "sends", draft.topology.output(from).item)?;
            draft.unlink_output(from);
            Ok(from)
        }))
    }

    /// Disconnects an input and gives its target.
    pub fn input<T: Send + 'static>(&self, input: &str) -> Target<T> {
        self.target(self.step(|draft| {
            let to = draft.topology.find_input(input)?;
            ItemType::of::<T>().check(input, "takes", draft.topology.input(to).item)?;
            draft.unlink_input(to);
            Ok(to)
        }))
    }

    /// Disconnects an output from its input. If it is optional and stays loose, the consumer still
    /// gets what is queued.
    pub fn disconnect(&self, output: &str) {
        self.step(|draft| draft.topology.find_output(output).map(|from| draft.unlink_output(from)));
    }

    /// Puts the stages of `build` between an output and its consumer. They get what is queued.
    pub fn insert<T: Send + 'static>(&self, after: &str, build: impl FnOnce(Flow<T>) -> Flow<T>) {
        let mut scope = String::new();
        let old = self.step(|draft| {
            let from = draft.topology.find_output(after)?;
            let old = draft.topology.output(from).clone();
            ItemType::of::<T>().check(after, "sends", old.item)?;
            // They join the innermost composite that holds both ends.
            let scope_of = |port: PortId| &draft.topology.nodes[&port.stage].scope;
            scope.clone_from(scope_of(from));
            while old.to.is_some_and(|to| !scope_of(to).starts_with(&scope)) {
                scope.truncate(split_scope(&scope[..scope.len() - 1]).0.len());
            }
            Ok(old)
        });
        let Some(old) = old else { return };
        let end = self.in_scope(&scope, || build(self.output(after)));
        if self.owns(&end) {
            old.to.inspect(|&to| self.draft.lock().link(end.port, to));
        }
    }

    /// Sets the capacity of an output's pipe. Items beyond a smaller one stay in it.
    pub fn set_capacity(&self, output: &str, items: usize) {
        let port = self.step(|draft| draft.topology.find_output(output));
        drop(self.flow::<()>(port).capacity(items));
    }

    /// Adds a port to a distributor, or to another stage's [group](crate::Group) of outputs. Name
    /// the field too, as `stage.field`, if the stage has several.
    pub fn add_output<T: Send + 'static>(&self, stage: &str) -> Flow<T> {
        self.flow(self.step(|draft| add_port::<T>(draft, stage, true)))
    }

    /// Adds a port to a merger, or to another stage's [group](crate::Group) of inputs.
    ///
    /// It comes last, except in a [fair](crate::stages::Merge::fair) merger or another stage that
    /// [reuses its inputs](crate::extend::StageRef::reuse_inputs).
    pub fn add_input<T: Send + 'static>(&self, stage: &str) -> Target<T> {
        self.target(self.step(|draft| add_port::<T>(draft, stage, false)))
    }

    /// Removes a port from a group of outputs. Its consumer still gets what is queued. When the
    /// edit is applied, the later ports of the group move down by one.
    pub fn remove_output(&self, output: &str) {
        self.step(|draft| {
            let from = draft.topology.find_output(output)?;
            check_member(draft, from.stage, draft.topology.output(from).slot.field, output)?;
            draft.remove_output(from);
            Ok(())
        });
    }

    /// Removes a port from a group of inputs. To its stage it is an input that has ended, so the
    /// other ports keep their numbers.
    pub fn remove_input(&self, input: &str) {
        self.step(|draft| {
            let to = draft.topology.find_input(input)?;
            check_member(draft, to.stage, draft.topology.input(to).slot.field, input)?;
            draft.remove_input(to);
            Ok(())
        });
    }

    /// [Removes](Self::remove) a stage or composite, and with it the ports of distributors and
    /// mergers that it is connected to. Other ports are left loose.
    pub fn remove_branch(&self, name: &str) {
        self.step(|draft| {
            let Some(gap) = draft.remove(name) else { return Ok(()) };
            for from in gap.inputs.iter().filter_map(|input| input.from) {
                if is_member(draft, from.stage, draft.topology.output(from).slot.field)? {
                    draft.remove_output(from);
                }
            }
            for to in gap.outputs.iter().filter_map(|output| output.to) {
                if is_member(draft, to.stage, draft.topology.input(to).slot.field)? {
                    draft.remove_input(to);
                }
            }
            Ok(())
        });
    }

    pub(super) fn flow<T>(&self, port: Option<PortId>) -> Flow<T> {
        let port = port.unwrap_or(NOWHERE);
        Flow::new(StageRef { draft: self.draft.clone(), id: port.stage }, port)
    }

    fn target<T>(&self, port: Option<PortId>) -> Target<T> {
        let port = port.unwrap_or(NOWHERE);
        Target::new(StageRef { draft: self.draft.clone(), id: port.stage }, port)
    }

    /// Notes a fault if `flow` belongs to another pipeline.
    pub(super) fn owns<T>(&self, flow: &Flow<T>) -> bool {
        let owns = std::sync::Arc::ptr_eq(&flow.__stage().draft, &self.draft);
        let foreign = Fault::of_pipeline("an edit's closure returned a flow of another pipeline");
        self.draft.lock().faults.extend((!owns).then_some(foreign));
        owns
    }
}

fn add_port<T: Send + 'static>(draft: &mut Draft, path: &str, out: bool) -> Result<PortId, Fault> {
    let (stage, group) = draft.find_group(path, out)?;
    ItemType::of::<T>().check(path, if out { "sends" } else { "takes" }, group.item)?;
    check_member(draft, stage, group.field, path)?;
    let node = &draft.topology.nodes[&stage];
    if !out && node.live && node.inputs.iter().all(|input| input.pulled) {
        return Err(Fault::of_stage(&node.name, "was started with no pushed input; replace it"));
    }
    let revived = (!out && node.reuses_inputs).then(|| draft.revive_input(stage, group.field));
    Ok(revived.flatten().unwrap_or_else(|| draft.add_member(stage, group)))
}

/// Refuses a port that is no member of a group.
fn check_member(draft: &Draft, stage: StageId, field: usize, path: &str) -> Result<(), Fault> {
    let (name, why) = (&draft.topology.nodes[&stage].name, "is not in a group, so it must stay");
    let refusal = || Fault::of_stage(name, format!("`{path}` {why}"));
    is_member(draft, stage, field)?.then_some(()).ok_or_else(refusal)
}

/// Whether a field is a group. Refuses one that belongs to a set of replicas.
fn is_member(draft: &Draft, stage: StageId, field: usize) -> Result<bool, Fault> {
    let node = &draft.topology.nodes[&stage];
    let is_group = node.groups.iter().any(|group| group.field == field);
    if is_group && draft.topology.replicas.contains_key(node.scope.trim_end_matches('/')) {
        return Err(Fault::of_stage(&node.name, "has one port per replica; use `set_replicas`"));
    }
    Ok(is_group)
}
