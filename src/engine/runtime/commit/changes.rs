//! The difference between two topologies, as pipes to move and messages to send.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::engine::channel::{Message, Move, Moved, PipeRef, Splice};
use crate::engine::graph::{
    Diff, Link, Node, NodeKind, PortId, StageId, Topology, has_new_ports, has_same_ports,
};
use crate::engine::runtime::control::{Command, Control, Controls, Mail};
use crate::engine::runtime::driver::{Succession, Wiring};
use crate::engine::runtime::handover::{Handover, StateTransfer};
use crate::engine::runtime::plan::reach;
use crate::engine::runtime::run::State;

/// It is dropped when the stage has carried out a command.
pub(in crate::engine::runtime) type Receipt = (Arc<Control>, oneshot::Receiver<()>);

pub(super) struct Changes<'a> {
    old: &'a Topology,
    new: &'a Topology,
    controls: &'a Controls,
    /// A part that cannot be carried out names its stage, or its input as `stage.port`.
    pub splice: Splice<Mail, String>,
    pub receipts: Vec<Receipt>,
    pub addressees: BTreeSet<StageId>,
    pub successions: BTreeMap<StageId, Succession>,
}

pub(in crate::engine::runtime) fn address(pipe: &PipeRef) -> usize {
    Arc::as_ptr(pipe).addr()
}

impl<'a> Changes<'a> {
    /// `stale_routes` are the inputs of joins that other signals reach than before.
    pub fn between(
        [old, new]: [&'a Topology; 2],
        diff: &Diff,
        stale_routes: &BTreeSet<PortId>,
        controls: &'a Controls,
    ) -> Self {
        let (splice, receipts, addressees, successions) = Default::default();
        let mut changes = Self { old, new, controls, splice, receipts, addressees, successions };
        let handed_over = changes.move_pipes(&diff.made);
        changes.rewire_stages(&handed_over, stale_routes);
        changes.line_up_successors(&handed_over);
        changes.pass_lanes_on(&handed_over);
        changes
    }

    /// Returns the old and the new consumer of each pipe that changes hands.
    fn move_pipes(&mut self, made: &[Link]) -> Vec<(PortId, PortId)> {
        let (old, new) = (self.old, self.new);
        let mut handed_over = Vec::new();
        for &(from, to) in made {
            let (pipe, queue) = (&new.output(from).pipe, &new.input(to).queue);
            let before = old.nodes.get(&from.stage).and_then(|node| node.output(from.port));
            let reader = before.filter(|it| Arc::ptr_eq(&it.pipe, pipe)).and_then(|it| it.to);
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

    fn rewire_stages(&mut self, handed_over: &[(PortId, PortId)], stale: &BTreeSet<PortId>) {
        let givers: BTreeSet<_> = handed_over.iter().map(|(from, _)| from.stage).collect();
        let joins: BTreeSet<_> = stale.iter().map(|input| input.stage).collect();
        let changed = self.new.nodes.changed().filter(|(_, node)| node.live).map(|(&id, _)| id);
        for id in changed.chain(joins.iter().copied()).collect::<BTreeSet<_>>() {
            let (before, node) = (&self.old.nodes[&id], &self.new.nodes[&id]);
            let is_awaited = givers.contains(&id) || !has_same_ports(before, node);
            if matches!(node.kind, NodeKind::Stage { .. }) && (is_awaited || joins.contains(&id)) {
                let stale =
                    stale.range(PortId { stage: id, port: 0 }..PortId { stage: id + 1, port: 0 });
                let stale: Vec<_> = stale.map(|input| input.port).collect();
                let routes = before.is_join().then_some(&stale[..]);
                let wiring = Box::new(Wiring::of(self.new, id, routes));
                // A port that is only taken away is no loss to a stage that has ended.
                self.post(id, Command::Rewire(wiring), has_new_ports(before, node), is_awaited);
            }
        }
    }

    /// A new stage starts when the removed ones that it follows are gone: the one of its name,
    /// those whose pipes it takes, and the removed stages connected to them.
    fn line_up_successors(&mut self, handed_over: &[(PortId, PortId)]) {
        let (old, new) = (self.old, self.new);
        let is_retired = |id: &StageId| !new.nodes.contains_key(id);
        let namesakes = new.added().filter_map(|(&id, it)| Some((id, old.find_running(&it.name)?)));
        let givers = handed_over.iter().map(|(from, to)| (to.stage, from.stage));
        let mut followed = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, start) in givers.chain(namesakes) {
            if id >= new.first_new && is_retired(&start) {
                reach(start, followed.entry(id).or_default(), |id| {
                    let node = &old.nodes[&id];
                    node.predecessors().chain(node.successors()).filter(is_retired)
                });
            }
        }
        for (id, followed) in followed {
            let stages = followed.iter().filter(|id| old.nodes[id].kind != NodeKind::Receiver);
            let predecessors = stages.map(|id| Arc::clone(&self.controls[id])).collect();
            self.successions.insert(id, Succession { predecessors, ..Succession::default() });
        }
    }

    /// The same for a namesake that an earlier edit is still draining.
    pub fn line_up_after_drains(&mut self, State { retiring, controls, .. }: &State) {
        let is_awaited = |id: &StageId| retiring.contains_key(id) && controls[id].is_awaited();
        let added = self.new.added().filter(|_| !retiring.is_empty());
        let names: BTreeMap<_, _> = added.map(|(&id, node)| (&node.name, id)).collect();
        for (&start, namesake) in retiring {
            let Some(&id) = names.get(&namesake.name).filter(|_| is_awaited(&start)) else {
                continue;
            };
            let followed = reach(start, &mut BTreeSet::new(), |id| {
                retiring[&id].predecessors().chain(retiring[&id].successors()).filter(is_awaited)
            });
            let predecessors = followed.iter().map(|id| Arc::clone(&controls[id]));
            self.successions.entry(id).or_default().predecessors.extend(predecessors);
        }
    }

    /// Has the new stages go on with the signals that the removed ones were aligning.
    fn pass_lanes_on(&mut self, handed_over: &[(PortId, PortId)]) {
        let (old, new) = (self.old, self.new);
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

    /// Has new stages wait for the removed ones whose state they take over.
    pub fn inherit(&mut self, inheritances: &BTreeMap<StageId, Vec<StageId>>) {
        for (&heir, givers) in inheritances {
            let succession = self.successions.entry(heir).or_default();
            succession.givers = givers.iter().map(|id| Arc::clone(&self.controls[id])).collect();
            succession.predecessors.extend(succession.givers.iter().cloned());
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
        self.receipts.extend(receipt.map(|receipt| (Arc::clone(control), receipt)));
        self.addressees.insert(id);
        let content = Mail { command, _receipt: sender };
        let to = Arc::clone(&control.mail);
        self.splice.messages.push(Message { to, content, required: required.then(name) });
    }
}
