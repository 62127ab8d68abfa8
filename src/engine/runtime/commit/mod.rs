//! Making a run follow a validated draft, wholly or not at all.

mod changes;
mod loops;
mod origins;
mod spawn;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::control::Controls;
use super::control::{Command, Control};
use super::handover::StateTransfer;
use super::plan::Plan;
use super::run::{Run, Source, State};
use crate::engine::channel::{Envelope, Origin, PipeRef};
use crate::engine::error::{Error, ErrorKind, Fault};
use crate::engine::graph::{Body, Draft, Node, NodeKind, Settings, StageId, Topology};
use crate::engine::stage::{Activity, StageCell};
use crate::sync::Ordering;
use changes::Changes;
pub(super) use loops::check_loops;
pub(super) use origins::{check_order, follow_removed};

/// What an edit asks for beyond the shape of the graph.
#[derive(Default)]
pub(super) struct Commands {
    pub messages: Vec<(StageId, Command)>,
    /// The old stage, the new one, and what moves the state.
    pub transfers: Vec<(StageId, StageId, StateTransfer)>,
}

/// What must happen before a committed edit has taken full effect.
pub(super) struct Unsettled {
    pub removed: Vec<RemovedStage>,
    pub added: Vec<Arc<Control>>,
    /// Each is dropped when the stage of that name has carried out a command.
    pub receipts: Vec<(String, oneshot::Receiver<()>)>,
}

pub(super) struct RemovedStage {
    pub node: Node,
    pub control: Arc<Control>,
    /// The pipes that it has yet to drain.
    pub backlog: Vec<PipeRef>,
}

/// The controls of a draft's new nodes.
pub(super) struct Prepared(Controls);

impl Prepared {
    /// Gives each new stage its context and bindings, and adds what its `on_validate` finds to `faults`.
    async fn validate(draft: &mut Draft, faults: &mut Vec<Fault>) -> Self {
        let mut controls = Controls::new();
        let mut bindings = draft.bind_fields(faults).await;
        for (&id, node) in draft.topology.nodes.iter().filter(|(_, node)| !node.live) {
            let (bindings, scope) = (bindings.remove(&id).unwrap_or_default(), &draft.ending.scope);
            let (name, label) = (node.name.clone(), draft.topology.label(&node.name).to_owned());
            let (scope, raised) = (Arc::clone(scope), Arc::clone(&node.raised));
            let cell = StageCell::new(name, label, node.on_error, bindings, scope, raised);
            let pipes =
                node.outputs.iter().map(|out| (out.pipe.clone(), out.to.is_some() && !out.aside));
            cell.outputs.lock().pipes = pipes.collect();
            if let Some(Body::Stage(stage, _)) = draft.bodies.get_mut(&id) {
                stage.attach_cell(&cell);
            }
            let pulled = node.inputs.iter().filter(|input| input.pulled);
            let pulled = pulled.map(|input| Arc::clone(&input.queue)).collect();
            let inputs = node.inputs.iter().map(|input| Arc::clone(&input.queue)).collect();
            controls.insert(id, Arc::new(Control { cell, pulled, inputs, ..Control::default() }));
        }
        faults.extend(draft.ask_stages().await);
        Self(controls)
    }

    /// The same after any `earlier` validation of the draft, whose stages are not asked again.
    pub async fn validate_after(
        earlier: Option<Self>,
        draft: &mut Draft,
        faults: &mut Vec<Fault>,
    ) -> Self {
        let mut known = earlier.map(|it| it.0).unwrap_or_default();
        known.retain(|id, _| draft.topology.nodes.contains_key(id));
        let bodies = std::mem::take(&mut draft.bodies).into_iter();
        let (asked, new) = bodies.partition(|(id, _)| known.contains_key(id));
        draft.bodies = new;
        let mut all = Self::validate(draft, faults).await;
        draft.bodies.extend::<BTreeMap<_, _>>(asked);
        all.0.extend(known);
        all
    }

    /// `old` is the run's topology. On success the draft is left empty.
    pub fn commit(
        self,
        run: &Arc<Run>,
        old: &Topology,
        draft: &mut Draft,
        Commands { messages, transfers }: Commands,
    ) -> Result<Unsettled, Error> {
        let mut controls = run.state.lock().controls.clone();
        controls.extend(self.0.iter().map(|(&id, control)| (id, Arc::clone(control))));
        let plan = Plan::of(&draft.topology);
        let mut changes = Changes::between(old, &plan, &controls);
        messages.into_iter().for_each(|(id, command)| changes.command(id, command));
        let successors = changes.hand_over(transfers);
        let Changes { splice, receipts, addressees, mut successions, .. } = changes;

        watch_outlets(run, plan.topology);
        let mut state = run.state.lock();
        let is_launch = !std::mem::replace(&mut state.launched, true);
        let unavailable = |why| Error::new(ErrorKind::Unavailable, why);
        if state.shutting_down || state.error.is_some() || (state.alive == 0 && !is_launch) {
            drop(state);
            return Err(unavailable("the run has ended, or is about to".to_owned()));
        }
        let gone = || old.nodes.iter().filter(|(id, _)| !plan.topology.nodes.contains_key(id));
        let mut progress = run.checkpoints.progress.lock();
        let spliced = splice.apply(|| {
            prepare_pipes(&plan, &run.settings);
            tell_of_sources(&plan, &controls);
            for (id, node) in gone() {
                controls[id].cell.retiring.store(true, Ordering::Relaxed);
                let resumes = run.checkpoints.has_store() && is_resumed(old, node, plan.topology);
                controls[id].cell.suspending.store(resumes, Ordering::Relaxed);
            }
            successors
                .into_iter()
                .for_each(|(id, successor)| *controls[&id].successor.lock() = Some(successor));
        });
        if let Err(ended) = spliced {
            drop((progress, state));
            let why = format!("`{ended}` has ended, so the edit was not applied");
            let stage = ended.split_once('.').map_or(&*ended, |(stage, _)| stage);
            return Err(unavailable(why).at(stage));
        }
        run.checkpoints.enrol(&mut progress, &plan, &controls, run.settings.commits);
        drop(progress);
        let of_stages = self.0.values().flat_map(|control| &control.cell.bindings);
        let opened = plan.topology.binder.iter().flat_map(|binder| binder.bindings());
        run.checkpoints.add_bindings(opened.chain(of_stages.map(|(_, it)| Arc::clone(it))));
        let now = run.now();
        self.0.values().for_each(|control| control.born.store(now, Ordering::Relaxed));
        enrol(&mut state, &plan, &draft.bodies, &self.0);
        let retire = |(&id, node)| retire(run, &mut state, &plan, id, node, &controls[&id]);
        let removed: Vec<_> = gone().map(retire).collect();
        watch_for_deadlocks(run, &plan, &controls);
        let replaced = std::mem::replace(&mut state.topology, draft.topology.as_started());
        let _spawning = run.count();
        drop(state);

        addressees.iter().for_each(|id| controls[id].cell.waker.notify());
        let outlets = old.nodes.values().filter_map(|node| node.outlet.as_ref()?.upgrade());
        outlets.for_each(|outlet| outlet.follow());
        spawn::start_stages(run, &plan, &mut draft.bodies, &controls, &mut successions);
        run.edited.notify_waiters();
        let has_task = |(id, _): &(StageId, _)| plan.topology.nodes[id].kind != NodeKind::Receiver;
        let added = self.0.into_iter().filter(has_task).map(|(_, control)| control).collect();
        drop((replaced, draft.take()));
        Ok(Unsettled { removed, added, receipts })
    }
}

/// Has the new receivers say how far they have been read.
fn watch_outlets(run: &Run, topology: &Topology) {
    for (&id, node) in topology.nodes.iter().filter(|(_, node)| !node.live) {
        let Some(outlet) = node.outlet.as_ref().and_then(|outlet| outlet.upgrade()) else {
            continue;
        };
        let checkpoints = Arc::clone(&run.checkpoints);
        outlet.set_observer(Box::new(move |event| checkpoints.observe(id, event)));
    }
}

/// Whether a new stage will resume from the state of the `removed` one.
fn is_resumed(old: &Topology, removed: &Node, new: &Topology) -> bool {
    let mut successors = new.nodes.values().filter(|node| node.checkpointing.saves);
    successors
        .any(|node| node.kind == removed.kind && new.state_key(node) == old.state_key(removed))
}

fn prepare_pipes(plan: &Plan<'_>, settings: &Settings) {
    for (from, output) in plan.topology.outputs() {
        let credit = output.pipe.credit();
        credit.set_carries_signals(plan.carries_signals(from));
        let takes_part = plan.topology.nodes[&from.stage].checkpointing.takes_part;
        credit.carries_checkpoints.store(takes_part, Ordering::Relaxed);
        output.pipe.keep_origins(&|origin| plan.topology.has(origin));
        let capacity = output.capacity.unwrap_or(settings.capacity);
        if credit.capacity() != capacity {
            credit.set_capacity(capacity);
        }
        if let Some(bound) = plan.topology.default_budgets.get(&output.item.id)
            && (!output.live || credit.byte_budget() != 0)
        {
            bound(&output.pipe, settings);
        }
        if plan.closing.contains(&from) && !output.live {
            credit.set_loop_limit(settings.loop_limit);
        }
    }
}

/// Tells each stage what sort of sources are above it.
fn tell_of_sources(plan: &Plan<'_>, controls: &Controls) {
    let (endless, lingering) = (plan.fed_endlessly(), plan.lingering());
    for (id, node) in &plan.topology.nodes {
        let cell = &controls[id].cell;
        cell.is_fed_endlessly.store(endless.contains(id), Ordering::Relaxed);
        cell.may_outlast_the_sources.store(lingering.contains(id), Ordering::Relaxed);
        cell.passes_checkpoints.store(node.checkpointing.takes_part, Ordering::Relaxed);
    }
}

/// Makes the new nodes known to the run.
fn enrol(state: &mut State, plan: &Plan<'_>, bodies: &BTreeMap<StageId, Body>, new: &Controls) {
    state.controls.extend(new.iter().map(|(&id, control)| (id, Arc::clone(control))));
    state.alive += bodies.len();
    for (&id, body) in bodies {
        let inlet = if let Body::Sender(inlet) = body { Some(Arc::clone(inlet)) } else { None };
        if inlet.is_none() {
            state.unstarted.insert(id);
        }
        if !plan.is_source(id) {
            continue;
        }
        let auxiliary = plan.topology.nodes[&id].auxiliary;
        let source = Source { cell: Arc::clone(&new[&id].cell), inlet, auxiliary };
        if let injected @ 1.. = state.injected.count() {
            source.inject(&Envelope::bypassed(Origin::Injected, injected));
        }
        state.primaries_ended &= auxiliary;
        state.sources.insert(id, source);
    }
    if state.primaries_ended {
        state.sources.values().for_each(Source::stop);
    }
}

/// Tells a removed node to drain.
fn retire(
    run: &Run,
    state: &mut State,
    plan: &Plan<'_>,
    id: StageId,
    node: &Node,
    control: &Arc<Control>,
) -> RemovedStage {
    state.sources.get(&id).inspect(|source| source.stop());
    control.cell.stop();
    // What it still holds must not wait for a slow consumer that stays.
    let stays = |id| plan.topology.nodes.contains_key(&id);
    for output in node.outputs.iter().filter(|out| out.to.is_some_and(|to| stays(to.stage))) {
        let credit = output.pipe.credit();
        credit.set_capacity(credit.capacity().max(run.settings.loop_limit));
        credit.orphan();
    }
    if node.kind == NodeKind::Receiver || control.cell.activity() == Activity::Done {
        state.controls.remove(&id);
    } else {
        state.retiring.insert(id, node.clone());
    }
    let backlog = node.inputs.iter().flat_map(|input| input.queue.pipes()).collect();
    RemovedStage { node: node.clone(), control: Arc::clone(control), backlog }
}

fn watch_for_deadlocks(run: &Run, plan: &Plan<'_>, controls: &Controls) {
    run.detector.clear();
    let entangled = plan.entangled();
    for (id, control) in controls {
        control.watched.store(entangled.contains(id), Ordering::Relaxed);
        if entangled.contains(id) {
            run.detector.watch(plan, *id, &control.cell.waker);
            // It may be waiting already, and must say so again.
            control.cell.waker.notify();
        }
    }
}
