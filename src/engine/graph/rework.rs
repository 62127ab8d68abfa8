//! Taking stages out of a draft, and putting others in their place.

use super::topology::PortName;
use super::{Composite, Draft, InPort, OutPort, Pipeline, PortId, StageId, Topology};
use crate::engine::error::Fault;

/// What a removed stage or composite leaves loose.
#[derive(Default)]
pub(crate) struct Gap {
    /// Its inputs from outside, in order. Each still says where it came from.
    pub inputs: Vec<InPort>,
    /// Its outputs that did not lead to a part of it.
    pub outputs: Vec<OutPort>,
}

impl Draft {
    pub fn unlink_output(&mut self, from: PortId) {
        if let Some(to) = self.topology.output_mut(from).and_then(|output| output.to.take()) {
            self.topology.input_mut(to).into_iter().for_each(|input| input.from = None);
        }
    }

    pub fn unlink_input(&mut self, to: PortId) {
        if let Some(from) = self.topology.input_mut(to).and_then(|input| input.from.take()) {
            self.topology.output_mut(from).into_iter().for_each(|output| output.to = None);
        }
    }

    /// Notes the fault, if there is one.
    pub fn note<T>(&mut self, found: Result<T, Fault>) -> Option<T> {
        found.map_err(|fault| self.faults.push(fault)).ok()
    }

    /// Removes a stage, or a composite with all that is in it.
    pub fn remove(&mut self, name: &str) -> Option<Gap> {
        let ids = self.topology.parts_of(name);
        if ids.is_empty() {
            self.faults.push(Fault::of_stage(name, "there is no such stage"));
            return None;
        }
        let inside =
            |port: Option<PortId>| port.is_some_and(|it| ids.binary_search(&it.stage).is_ok());
        let mut gap = Gap::default();
        for mut node in ids.iter().filter_map(|id| self.topology.nodes.remove(id)) {
            node.outputs.sort_by_key(|output| output.slot.field);
            self.vacated.extend(node.inbox.clone().map(|inbox| (node.name.clone(), inbox)));
            // One that never ran would leave its senders and receivers waiting.
            if !node.live {
                node.inputs.iter().for_each(|input| input.queue.end());
                node.outputs.iter().for_each(|output| output.pipe.close());
            }
            gap.inputs.extend(node.inputs.into_iter().filter(|i| !i.removed && !inside(i.from)));
            gap.outputs.extend(node.outputs.into_iter().filter(|o| !o.removed && !inside(o.to)));
        }
        gap.inputs.iter().filter_map(|input| input.from).for_each(|from| self.unlink_output(from));
        gap.outputs.iter().filter_map(|output| output.to).for_each(|to| self.unlink_input(to));
        ids.iter().for_each(|id| drop(self.bodies.remove(id)));
        let Topology { composites, replicas, unnamed, .. } = &mut self.topology;
        composites.remove(&name.to_owned());
        composites.remove_within(name);
        replicas.remove(&name.to_owned());
        replicas.remove_within(name);
        // So that what takes its place names its own stages in the same way.
        unnamed.remove_within(name);
        Some(gap)
    }

    /// Connects the loose ports of the stages from `first` on as the gap's were: by name if the
    /// names are the same, or else in order.
    fn fill(&mut self, name: &str, gap: &Gap, first: StageId) {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (&stage, node) in self.topology.nodes.range(first..) {
            let at = |port| PortId { stage, port };
            let loose = node.inputs.iter().enumerate().filter(|(_, i)| i.from.is_none());
            inputs.extend(loose.map(|(port, input)| (input.name, at(port))));
            let loose = node.outputs.iter().filter(|o| o.to.is_none());
            outputs.extend(loose.map(|output| (output.name, at(output.number))));
        }
        let old_inputs: Vec<_> = gap.inputs.iter().map(|i| (i.name, i.from.is_some())).collect();
        let old_outputs: Vec<_> = gap.outputs.iter().map(|o| (o.name, o.to.is_some())).collect();
        let inputs = self.note(pair_up(name, "inputs", &old_inputs, &inputs));
        let outputs = self.note(pair_up(name, "outputs", &old_outputs, &outputs));
        for (old, to) in gap.inputs.iter().zip(inputs.unwrap_or_default()) {
            old.from.zip(to).inspect(|&(from, to)| self.link(from, to));
        }
        for (old, from) in gap.outputs.iter().zip(outputs.unwrap_or_default()) {
            from.inspect(|&from| self.succeed(old, from));
        }
    }

    /// Gives the output `from` the consumer of `old`, and each option that it lacks.
    pub fn succeed(&mut self, old: &OutPort, from: PortId) {
        if let Some(output) = self.topology.output_mut(from).filter(|output| !output.live) {
            old.pipe.pass_options_to(&output.pipe);
            output.capacity = output.capacity.or(old.capacity);
            output.fuses &= old.fuses;
        }
        old.to.inspect(|&to| self.link(from, to));
    }
}

/// For each `old` port, given by its name and whether it was connected, its `new` counterpart.
fn pair_up(
    stage: &str,
    side: &str,
    old: &[(PortName, bool)],
    new: &[(PortName, PortId)],
) -> Result<Vec<Option<PortId>>, Fault> {
    let namesake = |wanted: PortName| {
        let mut found = new.iter().filter(|(name, _)| *name == wanted);
        found.next().filter(|_| found.next().is_none()).map(|(_, port)| *port)
    };
    let is_unique = |wanted| old.iter().filter(|(name, _)| *name == wanted).count() == 1;
    let connected = || old.iter().filter(|(_, connected)| *connected);
    if connected().all(|&(name, _)| is_unique(name) && namesake(name).is_some()) {
        return Ok(old.iter().map(|&(name, _)| namesake(name)).collect());
    }
    let mut in_order = new.iter().map(|(_, port)| *port);
    if old.len() == new.len() || connected().count() == new.len() {
        let takes_one = |connected: bool| connected || old.len() == new.len();
        return Ok(old.iter().map(|old| takes_one(old.1).then(|| in_order.next())?).collect());
    }
    let (had, has) = (connected().count(), new.len());
    let why = format!(
        "it has {had} connected {side} and its replacement has {has}, by other names. \
         Remove it, add the other, and connect each port"
    );
    Err(Fault::of_stage(stage, why))
}

impl Pipeline {
    /// Adds the stages of `build` to the composite whose prefix is `scope`.
    pub(crate) fn in_scope<R>(&self, scope: &str, build: impl FnOnce() -> R) -> R {
        let outer = std::mem::replace(&mut self.draft.lock().scope, scope.to_owned());
        let built = build();
        self.draft.lock().scope = outer;
        built
    }

    /// [`Edit::replace`](crate::Edit::replace), for a set of replicas that is built again at a new size.
    pub fn replace_stage<C: Composite>(&self, name: &str, stage: C) -> C::Ports {
        let gap = self.draft.lock().remove(name);
        let first = self.draft.lock().topology.next_id;
        let (scope, own_name) = split_scope(name);
        let ports = self.in_scope(scope, || stage.__add(self, own_name));
        gap.inspect(|gap| self.draft.lock().fill(name, gap, first));
        ports
    }
}

/// The prefix of the composites around a stage, and the rest of its name.
pub(crate) fn split_scope(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}
