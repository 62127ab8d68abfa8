//! The difference between two topologies, as pipes to move and messages to send.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::engine::channel::{Message, Move, Moved, PipeRef, Splice};
use crate::engine::graph::{Node, NodeKind, PortId, StageId, Topology};
use crate::engine::runtime::control::Controls;
use crate::engine::runtime::control::{Command, Mail};
use crate::engine::runtime::driver::{Succession, Wiring};
use crate::engine::runtime::handover::{Handover, StateTransfer};
use crate::engine::runtime::plan::{Plan, reach};

pub(super) struct Changes<'a> {
    old: &'a Topology,
    plan: &'a Plan<'a>,
    controls: &'a Controls,
    /// A part that cannot be carried out names its stage, or its input as `stage.port`.
    pub splice: Splice<Mail, String>,
    pub receipts: Vec<(String, oneshot::Receiver<()>)>,
    pub addressees: BTreeSet<StageId>,
    pub successions: BTreeMap<StageId, Succession>,
}

pub(super) fn address(pipe: &PipeRef) -> usize {
    Arc::as_ptr(pipe).addr()
}

impl<'a> Changes<'a> {
    pub fn between(old: &'a Topology, plan: &'a Plan<'a>, controls: &'a Controls) -> Self {
        let (splice, receipts, addressees, successions) = Default::default();
        let mut changes = Self { old, plan, controls, splice, receipts, addressees, successions };
        let handed_over = changes.move_pipes();
        changes.rewire_stages(&handed_over);
        changes.line_up_successors(&handed_over);
        changes.pass_lanes_on(&handed_over);
        changes
    }

    /// Returns the old and the new consumer of each pipe that changes hands.
    fn move_pipes(&mut self) -> Vec<(PortId, PortId)> {
        let (old, new) = (self.old, self.plan.topology);
        let links = old.links().map(|(from, to)| (address(&old.output(from).pipe), to));
        let old_readers: BTreeMap<_, PortId> = links.collect();
        let mut handed_over = Vec::new();
        for (from, to) in new.links() {
            let (pipe, queue) = (&new.output(from).pipe, &new.input(to).queue);
            let reader = old_readers.get(&address(pipe)).copied();
            if reader.is_some_and(|reader| Arc::ptr_eq(&old.input(reader).queue, queue)) {
                continue;
            }
            handed_over.extend(reader.map(|reader| (reader, to)));
            let what = match reader.filter(|_| !pipe.credit().is_closed()) {
                Some(reader) => Moved::Contents(
                    Arc::clone(&old.input(reader).queue),
                    old.nodes[&reader.stage].name.clone(),
                ),
                None => Moved::Pipe(Arc::clone(pipe)),
            };
            let consumer = &new.nodes[&to.stage];
            let required = consumer.live.then(|| {
                // The other inputs of a join may be running.
                match consumer.inputs.len() {
                    1 => consumer.name.clone(),
                    _ => format!("{}.{}", consumer.name, new.input(to).name),
                }
            });
            self.splice.moves.push(Move { what, to: Arc::clone(queue), required });
        }
        handed_over
    }

    fn rewire_stages(&mut self, handed_over: &[(PortId, PortId)]) {
        let new = self.plan.topology;
        for (&id, node) in new.nodes.iter().filter(|(_, node)| node.live) {
            if !matches!(node.kind, NodeKind::Stage { .. }) {
                continue;
            }
            let before = &self.old.nodes[&id];
            let ports_changed = !has_same_ports(before, node);
            let must_let_go = handed_over.iter().any(|(from, _)| from.stage == id);
            // A join's signal routes and the names of pipes may have changed too.
            let is_join = self.plan.is_join(id);
            if ports_changed || must_let_go || is_join || !before.successors().eq(node.successors())
            {
                let wiring = Box::new(Wiring::of(self.plan, id, None));
                // A port that is only taken away is no loss to a stage that has ended.
                let required = has_new_ports(before, node);
                self.post(id, Command::Rewire(wiring), required, ports_changed || must_let_go);
            }
        }
    }

    /// A new stage starts when the removed ones that it follows are gone: the one of its name,
    /// those whose pipes it takes, and the removed stages connected to them.
    fn line_up_successors(&mut self, handed_over: &[(PortId, PortId)]) {
        let (old, new) = (self.old, self.plan.topology);
        let is_retired = |id: &StageId| !new.nodes.contains_key(id);
        let retired = old.nodes.iter().filter(|(id, _)| is_retired(id));
        let retired: BTreeMap<_, _> = retired.map(|(&id, node)| (&node.name, id)).collect();
        for (&id, node) in new.nodes.iter().filter(|(_, node)| !node.live) {
            let givers =
                handed_over.iter().filter(|(_, to)| to.stage == id).map(|(from, _)| from.stage);
            let mut followed = BTreeSet::new();
            for start in givers.filter(is_retired).chain(retired.get(&node.name).copied()) {
                reach(start, &mut followed, |id| {
                    let node = &old.nodes[&id];
                    node.predecessors().chain(node.successors()).filter(is_retired)
                });
            }
            followed.retain(|id| old.nodes[id].kind != NodeKind::Receiver);
            let predecessors = followed.iter().map(|id| Arc::clone(&self.controls[id])).collect();
            self.successions.insert(id, Succession { predecessors, ..Succession::default() });
        }
    }

    /// Has the new stages go on with the signals that the removed ones were aligning.
    fn pass_lanes_on(&mut self, handed_over: &[(PortId, PortId)]) {
        let (old, new) = (self.old, self.plan.topology);
        let lane = |topology: &Topology, PortId { stage, port }| {
            let Node { kind, inputs, .. } = &topology.nodes[&stage];
            let is_a_lane = matches!(kind, NodeKind::Stage { .. }) && !inputs[port].pulled;
            is_a_lane.then(|| inputs[..port].iter().filter(|input| !input.pulled).count())
        };
        let mut passed_on = BTreeMap::<_, Vec<_>>::new();
        for &(from, to) in handed_over.iter().filter(|(it, _)| !new.nodes.contains_key(&it.stage)) {
            if let Some(succession) = self.successions.get_mut(&to.stage)
                && let (Some(theirs), Some(ours)) = (lane(old, from), lane(new, to))
            {
                succession.lanes.push((ours, Arc::clone(&self.controls[&from.stage]), theirs));
                passed_on.entry(from.stage).or_default().push(theirs);
            }
        }
        for (id, lanes) in passed_on {
            self.post(id, Command::PassOn(lanes), false, false);
        }
    }

    pub fn command(&mut self, id: StageId, command: Command) {
        self.post(id, command, true, true);
    }

    /// Returns where each old stage is to send itself.
    pub fn hand_over(
        &mut self,
        transfers: Vec<(StageId, StageId, StateTransfer)>,
    ) -> Vec<(StageId, oneshot::Sender<Handover>)> {
        let mut successors = Vec::new();
        for (old, new, transfer) in transfers {
            let (successor, handover) = oneshot::channel();
            self.successions.entry(new).or_default().handover = Some((handover, transfer));
            self.post(old, Command::HandOver, true, false);
            successors.push((old, successor));
        }
        successors
    }

    fn post(&mut self, id: StageId, command: Command, required: bool, awaited: bool) {
        let control = &self.controls[&id];
        let name = || control.cell.name.clone();
        let (sender, receipt) = awaited.then(oneshot::channel).unzip();
        self.receipts.extend(receipt.map(|receipt| (name(), receipt)));
        self.addressees.insert(id);
        let content = Mail { command, _receipt: sender };
        let to = Arc::clone(&control.mail);
        self.splice.messages.push(Message { to, content, required: required.then(name) });
    }
}

fn has_new_ports(before: &Node, after: &Node) -> bool {
    let is_new = |(port, input): (usize, &crate::engine::graph::InPort)| {
        before.inputs.get(port).is_none_or(|old| !Arc::ptr_eq(&old.queue, &input.queue))
    };
    after.inputs.iter().enumerate().any(is_new)
        || after.outputs.iter().any(|output| !output.live && output.to.is_some())
}

pub(super) fn has_same_ports(before: &Node, after: &Node) -> bool {
    let pipes = |node: &Node| node.outputs.iter().map(|out| address(&out.pipe)).collect::<Vec<_>>();
    pipes(before) == pipes(after) && !has_new_ports(before, after)
}
