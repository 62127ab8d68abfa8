//! Making a run follow a validated draft, wholly or not at all.

mod changes;
mod loops;
mod origins;
mod spawn;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::control::Controls;
use super::control::{Command, Control};
use super::driver::Succession;
use super::handover::StateTransfer;
use super::plan::{Plan, mark_entangled, stale_routes};
use super::run::{Run, Source, State};
use crate::engine::channel::{Envelope, Origin, PipeRef};
use crate::engine::error::{Error, ErrorKind, Fault};
use crate::engine::graph::{
    Body, Draft, Node, NodeKind, PortId, Settings, StageId, Topology, pair_outputs,
};
use crate::engine::stage::{Activity, StageCell};
use crate::engine::state::{Lifetime, Storage};
use crate::sync::Ordering;
use changes::Changes;
pub(super) use changes::{Receipt, address};
pub(super) use origins::follow_removed;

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
    pub receipts: Vec<Receipt>,
}

pub(super) struct RemovedStage {
    pub node: Node,
    pub control: Arc<Control>,
    /// The pipes that it has yet to drain.
    pub backlog: Vec<PipeRef>,
}

impl RemovedStage {
    pub fn release_later_edits(&self) {
        let _ = self.control.given_up.set(());
    }
}

/// Its edit has settled.
impl Drop for RemovedStage {
    fn drop(&mut self) {
        self.release_later_edits();
    }
}

/// The controls of a draft's new nodes.
pub(super) struct Prepared(Controls);

impl Prepared {
    /// Gives each new stage its context and bindings, and adds what its `on_validate` finds to `faults`.
    async fn validate(draft: &mut Draft, faults: &mut Vec<Fault>) -> Self {
        let mut controls = Controls::new();
        let mut bindings = draft.bind_fields(faults).await;
        for (&id, node) in draft.topology.added() {
            let (bindings, scope) = (bindings.remove(&id).unwrap_or_default(), &draft.ending.scope);
            let (name, label) = (node.name.clone(), draft.topology.label(&node.name).to_owned());
            let (scope, raised) = (Arc::clone(scope), Arc::clone(&node.raised));
            let cell = StageCell::new(name, label, node.on_error, bindings, scope, raised);
            node.valve.iter().for_each(|valve| _ = cell.valve.set(valve.clone()));
            cell.assigns_watermarks.store(node.assigns_watermarks, Ordering::Relaxed);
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
        let Some(Self(mut known)) = earlier else { return Self::validate(draft, faults).await };
        known.retain(|id, _| draft.topology.nodes.contains_key(id));
        let bodies = std::mem::take(&mut draft.bodies).into_iter();
        let (asked, new) = bodies.partition(|(id, _)| known.contains_key(id));
        draft.bodies = new;
        let mut all = Self::validate(draft, faults).await;
        draft.bodies.extend::<BTreeMap<_, _>>(asked);
        all.0.extend(known);
        all
    }

    /// Tells the new stages what is done with their state, and calls their `on_open`.
    pub async fn open(&self, draft: &mut Draft, storage: &Storage) -> Result<(), Error> {
        let topology = &draft.topology;
        for (id, node) in
            topology.added().filter(|it| it.1.checkpointing.lifetime > Lifetime::Stage)
        {
            let _ = self.0[id].cell.keeping.set(topology.keeping(node));
        }
        draft.open_stages(storage).await
    }

    /// `old` is the run's topology. On success the draft is left empty.
    pub fn commit(
        self,
        run: &Arc<Run>,
        mut old: Topology,
        draft: &mut Draft,
        plan: Plan,
        Commands { messages, transfers }: Commands,
    ) -> Result<Unsettled, Error> {
        mark_entangled(&old, &mut draft.topology, &plan.diff);
        let stale_routes = stale_routes(&mut draft.topology, &plan.diff);
        let new = &draft.topology;
        let controls = self.with_those_touched(run, new, &stale_routes, &messages);
        let mut changes = Changes::between([&old, new], &plan.diff, &stale_routes, &controls);
        messages.into_iter().for_each(|(id, command)| changes.command(id, command));
        let successors = changes.hand_over(transfers);
        let inheritances = new.inheritances(&old);
        changes.inherit(&inheritances);
        let givers: BTreeSet<_> = inheritances.values().flatten().collect();
        let runs = plan.fused_runs(new, run.settings.fusion);
        watch_outlets(run, new);

        let mut state = run.state.lock();
        changes.line_up_after_drains(&state);
        let Changes { splice, receipts, addressees, mut successions, .. } = changes;
        let is_launch = !std::mem::replace(&mut state.launched, true);
        let unavailable = |why| Error::new(ErrorKind::Unavailable, why);
        if state.shutting_down || state.error.is_some() || (state.alive == 0 && !is_launch) {
            drop(state);
            return Err(unavailable("the run has ended, or is about to".to_owned()));
        }
        let mut progress = run.checkpoints.progress.lock();
        let spliced = splice.apply(|| {
            for (id, node) in new.nodes.changed() {
                prepare_pipes(new, old.nodes.get(id), node, &run.settings);
                tell_of_sources(node, &controls[id].cell);
            }
            for (id, _) in new.nodes.removed() {
                controls[id].cell.retiring.store(true, Ordering::Relaxed);
                controls[id].cell.suspending.store(givers.contains(id), Ordering::Relaxed);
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
        run.checkpoints.enrol(&mut progress, new, &plan.diff.made, &controls);
        new.job.iter().filter(|_| !is_launch).for_each(|job| run.checkpoints.storage.set_job(job));
        run.checkpoints.pass_keys_on(&mut progress, &inheritances, &controls);
        drop(progress);
        let fresh = || controls.range(new.first_new..).map(|(_, control)| control);
        let of_stages = fresh().flat_map(|control| &control.cell.bindings);
        let opened = new.binder.iter().flat_map(|binder| binder.bindings());
        run.checkpoints.add_bindings(opened.chain(of_stages.map(|(_, it)| Arc::clone(it))));
        let now = run.now();
        fresh().for_each(|control| control.born.store(now, Ordering::Relaxed));
        enrol(&mut state, new, &draft.bodies, &controls);
        let retire = |(&id, node)| retire(run, &mut state, new, id, node, &controls[&id]);
        let removed: Vec<_> = new.nodes.removed().map(retire).collect();
        watch_for_deadlocks(run, new, &controls);
        let touched = || new.nodes.changed().chain(new.nodes.removed()).map(|(_, node)| node);
        let outlets: Vec<_> =
            touched().filter(|it| it.live).flat_map(|it| it.outlet.clone()).collect();
        let outputs = new.nodes.changed().flat_map(|(_, node)| &node.outputs);
        let loose = outputs.filter(|output| output.to.is_none() && !output.live);
        let loose: Vec<_> = loose.map(|output| output.pipe.clone()).collect();
        let replaced = draft.topology.settle([&mut old, &mut state.topology]);
        state.topology = draft.topology.clone();
        let _spawning = run.count();
        drop(state);

        addressees.iter().for_each(|id| controls[id].cell.waker.notify());
        outlets.iter().filter_map(Weak::upgrade).for_each(|outlet| outlet.follow());
        loose.iter().for_each(|pipe| pipe.close());
        for (id, Succession { predecessors, .. }) in &successions {
            controls[id]
                .predecessors
                .get_or_init(|| predecessors.iter().map(Arc::downgrade).collect());
        }
        let added = draft.bodies.keys().map(|id| Arc::clone(&controls[id])).collect();
        spawn::start_stages(run, draft, runs, &controls, &mut successions);
        run.edited.notify_waiters();
        drop((replaced, draft.take()));
        Ok(Unsettled { removed, added, receipts })
    }

    /// Adds the controls of the running stages that an edit has to do with.
    fn with_those_touched(
        self,
        run: &Run,
        new: &Topology,
        stale_routes: &BTreeSet<PortId>,
        messages: &[(StageId, Command)],
    ) -> Controls {
        let (mut controls, state) = (self.0, run.state.lock());
        let touched = new.nodes.changed().chain(new.nodes.removed()).map(|(&id, _)| id);
        let joins = stale_routes.iter().map(|input| input.stage);
        let all = touched.chain(joins).chain(messages.iter().map(|(id, _)| *id));
        let running = all.filter(|&id| id < new.first_new);
        controls.extend(running.map(|id| (id, Arc::clone(&state.controls[&id]))));
        controls
    }
}

/// Has the new receivers say how far they have been read.
fn watch_outlets(run: &Run, topology: &Topology) {
    for (&id, node) in topology.added() {
        let Some(outlet) = node.outlet.as_ref().and_then(|outlet| outlet.upgrade()) else {
            continue;
        };
        let checkpoints = Arc::clone(&run.checkpoints);
        outlet.set_observer(Box::new(move |event| checkpoints.observe(id, event)));
    }
}

/// Sets up those of a node's pipes that are new, or that the edit has changed.
fn prepare_pipes(new: &Topology, before: Option<&Node>, node: &Node, settings: &Settings) {
    let takes_part = node.checkpointing.takes_part;
    let took_part = before.is_some_and(|it| it.checkpointing.takes_part);
    for (before, output) in pair_outputs(before, Some(node)) {
        let Some(output) = output else { continue };
        let is_kept = before.is_some_and(|it| (it.to, it.capacity) == (output.to, output.capacity));
        if is_kept && output.live && took_part == takes_part {
            continue;
        }
        let credit = output.pipe.credit();
        credit.set_carries_signals(output.to.is_some_and(|to| new.input(to).carries_signals()));
        credit.carries_checkpoints.store(takes_part, Ordering::Relaxed);
        if output.live {
            output.pipe.keep_origins(&|origin| new.has(origin));
        }
        let capacity = output.capacity.unwrap_or(settings.capacity);
        if credit.capacity() != capacity {
            credit.set_capacity(capacity);
        }
        if let Some(bound) = new.default_budgets.get(&output.item.id)
            && (!output.live || credit.byte_budget() != 0)
        {
            bound(&output.pipe, settings);
        }
        if output.closes_loop && !output.live {
            credit.set_loop_limit(settings.loop_limit);
        }
    }
}

/// Tells a stage what sort of sources are above it.
fn tell_of_sources(node: &Node, cell: &StageCell) {
    cell.is_fed_endlessly.store(node.upstream.is_endless, Ordering::Relaxed);
    cell.may_outlast_the_sources.store(node.upstream.lingers, Ordering::Relaxed);
    cell.passes_checkpoints.store(node.checkpointing.takes_part, Ordering::Relaxed);
    cell.is_exact.store(node.checkpointing.is_exact, Ordering::Relaxed);
}

/// Makes the new nodes known to the run.
fn enrol(state: &mut State, new: &Topology, bodies: &BTreeMap<StageId, Body>, controls: &Controls) {
    let added = controls.range(new.first_new..);
    state.controls.extend(added.map(|(&id, control)| (id, Arc::clone(control))));
    state.alive += bodies.len();
    for (&id, body) in bodies {
        let inlet = if let Body::Sender(inlet) = body { Some(Arc::clone(inlet)) } else { None };
        if inlet.is_none() {
            state.unstarted.insert(id);
        }
        let node @ &Node { auxiliary, .. } = &new.nodes[&id];
        if !node.is_source() {
            continue;
        }
        let source = Source { cell: Arc::clone(&controls[&id].cell), inlet, auxiliary };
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
    new: &Topology,
    id: StageId,
    node: &Node,
    control: &Arc<Control>,
) -> RemovedStage {
    state.sources.get(&id).inspect(|source| source.stop());
    control.cell.stop();
    // What it still holds must not wait for a slow consumer that stays.
    let stays = |id| new.nodes.contains_key(&id);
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

fn watch_for_deadlocks(run: &Run, new: &Topology, controls: &Controls) {
    // All at first, so that no stage is judged by pipes that it no longer has.
    for (&id, _) in new.nodes.changed().chain(new.nodes.removed()) {
        if controls[&id].watched.swap(false, Ordering::Relaxed) {
            run.detector.forget(id);
        }
    }
    for (&id, _) in new.nodes.changed().filter(|(_, node)| node.is_entangled()) {
        let Control { watched, cell, .. } = &*controls[&id];
        watched.store(true, Ordering::Relaxed);
        run.detector.watch(new, id, &cell.waker);
        // It may be waiting already, and must say so again.
        cell.waker.notify();
    }
}
