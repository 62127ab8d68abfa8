//! From a draft to running tasks.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;

use super::driver::{Driver, Wiring};
use super::host::{Host, Member};
use super::plan::Plan;
use super::run::{Run, Source};
use super::supervisor::Supervisor;
use crate::channel::{AnyInlet, Cycle, Membership, PipeRef};
use crate::error::{Error, ErrorKind, Fault};
use crate::graph::{Body, Draft, Pipeline, PortId, Settings, StageId};
use crate::stage::{Activity, Placement, StageCell};

type Cells = BTreeMap<StageId, Arc<StageCell>>;

/// Concludes a draft that never gets to run, also when `start` is cancelled.
struct Unlaunched {
    draft: Draft,
    error: Option<Error>,
}

impl Drop for Unlaunched {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.draft.ending.conclude(&self.draft.topology, Err(error));
        }
    }
}

pub(super) async fn launch(mut pipeline: Pipeline) -> Result<Arc<Run>, Error> {
    pipeline.disown();
    let cancelled = Error::new(ErrorKind::Aborted, "the pipeline was dropped while it started");
    let mut guard = Unlaunched { draft: pipeline.draft.lock().take(), error: Some(cancelled) };
    let draft = &mut guard.draft;
    let mut faults = draft.check();
    let cells = make_cells(draft);
    faults.extend(draft.ask_stages().await);
    let runtime = tokio::runtime::Handle::try_current();
    faults.extend(runtime.is_err().then(|| Fault::of_pipeline("it must start in a tokio runtime")));
    let (Ok(runtime), true) = (runtime, faults.is_empty()) else {
        return Err(guard.error.insert(Error::invalid(faults)).clone());
    };
    guard.error = None;

    let draft = guard.draft.take();
    let run = Arc::new(Run::new(draft.settings, draft.ending.clone(), runtime));
    make_hosts(&run, draft, cells)
        .into_iter()
        .for_each(|(host, placement)| run.spawn(host, placement));
    tokio::spawn(Supervisor::new(Arc::clone(&run)).supervise());
    Ok(run)
}

/// Makes each node's cell, and gives it to the stage's context, for `on_validate`.
fn make_cells(draft: &mut Draft) -> Cells {
    let mut cells = Cells::new();
    for (id, node) in &draft.topology.nodes {
        let connected = node.outputs.iter().filter(|output| output.to.is_some());
        let cell = StageCell::new(node.name.clone(), connected.map(|o| o.pipe.clone()).collect());
        if let Some(Body::Stage(stage, _)) = draft.bodies.get_mut(id) {
            stage.attach_context(&cell);
        }
        cells.insert(*id, cell);
    }
    cells
}

fn make_hosts(run: &Arc<Run>, draft: Draft, cells: Cells) -> Vec<(Host, Placement)> {
    let Draft { topology, mut bodies, .. } = draft;
    let plan = Plan::of(&topology);
    prepare_pipes(&plan, &run.settings);
    let mut memberships = join_loops(&plan);
    let entangled = plan.entangled();
    let mut state = run.state.lock();

    let mut member = |id: StageId| {
        let cell = Arc::clone(&cells[&id]);
        let (future, inlet) = match bodies.remove(&id)? {
            Body::Stage(stage, restarter) => {
                state.unstarted.insert(id);
                let wiring = Wiring::of(&plan, id, memberships.remove(&id));
                (Driver::new(id, stage, restarter, wiring, &cell, run).live().boxed(), None)
            }
            Body::Sender(inlet) => {
                let out = PortId { stage: id, port: 0 };
                let pipe = (topology.output(out).pipe.clone(), topology.pipe_name(out));
                (
                    attend(Arc::clone(&inlet), pipe, Arc::clone(&cell), Arc::clone(run)).boxed(),
                    Some(inlet),
                )
            }
        };
        if plan.is_source(id) {
            let auxiliary = topology.nodes[&id].auxiliary;
            state.sources.insert(id, Source { cell: Arc::clone(&cell), inlet, auxiliary });
        }
        if entangled.contains(&id) {
            run.detector.watch(&plan, id, &cell.bell);
        }
        Some(Member::new(id, cell, entangled.contains(&id), future))
    };
    let runs = plan.fused_runs(run.settings.fusion).into_iter();
    let hosts = runs.map(|ids| {
        let placement = topology.nodes[&ids[0]].placement;
        (Host::new(Arc::clone(run), ids.into_iter().filter_map(&mut member).collect()), placement)
    });
    let hosts = hosts.collect();
    (state.topology, state.cells) = (topology, cells);
    hosts
}

fn prepare_pipes(plan: &Plan<'_>, settings: &Settings) {
    for (from, output) in plan.topology.outputs() {
        let credit = output.pipe.credit();
        credit.set_carries_signals(plan.carries_signals(from));
        if plan.closing.contains(&from) {
            credit.set_loop_limit(settings.loop_limit);
        }
        if output.to.is_none() {
            output.pipe.close();
        }
    }
}

fn join_loops(plan: &Plan<'_>) -> HashMap<StageId, Membership> {
    let mut pipes = HashMap::<StageId, [Vec<PipeRef>; 3]>::new();
    for (from, to) in plan.topology.links() {
        let Some(&first) = plan.loop_of.get(&from.stage) else { continue };
        let [inner, closing, exits] = pipes.entry(first).or_default();
        let pipe = &plan.topology.output(from).pipe;
        if !plan.is_within_loop(from.stage, to.stage) {
            exits.push(pipe.clone());
        } else if !plan.topology.input(to).pulled {
            inner.push(pipe.clone());
        }
        if plan.closing.contains(&from) {
            closing.push(pipe.clone());
        }
    }
    let cycle =
        |(first, [inner, closing, exits]): (_, [_; 3])| (first, Cycle::new(inner, closing, exits));
    let cycles: HashMap<_, _> = pipes.into_iter().map(cycle).collect();
    plan.loop_of.iter().map(|(&id, first)| (id, cycles[first].join())).collect()
}

/// Senders write to their pipe themselves. This future only tells the run when they are done.
async fn attend(
    inlet: Arc<dyn AnyInlet>,
    (pipe, pipe_name): (PipeRef, String),
    cell: Arc<StageCell>,
    run: Arc<Run>,
) {
    cell.set_activity(Activity::Waiting);
    poll_fn(|cx| if run.is_aborted() { Poll::Ready(()) } else { inlet.poll_done(cx.waker()) })
        .await;
    if pipe.credit().has_overflowed() {
        run.fail(Error::overflowed(&cell.name, &pipe_name));
    }
}
