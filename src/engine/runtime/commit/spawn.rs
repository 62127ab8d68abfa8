//! Giving new stages a task: their own, or that of a neighbour they are fused with.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;

use super::loops::join_loops;
use crate::engine::channel::{AnyInlet, PipeRef};
use crate::engine::error::Error;
use crate::engine::graph::{Body, Draft, StageId};
use crate::engine::runtime::control::Control;
use crate::engine::runtime::control::Controls;
use crate::engine::runtime::driver::{Driver, Succession, Wiring};
use crate::engine::runtime::member::{Member, NewMembers};
use crate::engine::runtime::plan::FusedRun;
use crate::engine::runtime::run::Run;
use crate::engine::runtime::task::StageTask;
use crate::engine::runtime::thread;
use crate::engine::stage::Activity;
use crate::engine::stage::Placement;

pub(super) fn start_stages(
    run: &Arc<Run>,
    Draft { topology, bodies, .. }: &mut Draft,
    runs: Vec<FusedRun>,
    controls: &Controls,
    successions: &mut BTreeMap<StageId, Succession>,
) {
    let mut memberships = join_loops(topology, runs.iter().flat_map(|fused| &fused.stages));
    let mut member = |&id: &StageId| {
        let (node, control) = (&topology.nodes[&id], &controls[&id]);
        let future = match bodies.remove(&id)? {
            Body::Stage(stage, lasting) => {
                let wiring = Wiring::of(topology, id, None).in_loop(memberships.remove(&id));
                let driver = Driver::new(id, stage, *lasting, wiring, control, run);
                let life = driver.live(successions.remove(&id).unwrap_or_default()).boxed();
                thread::set_up_before(life, node, control, run)
            }
            Body::Sender(inlet) => {
                let pipe = node.outputs[0].pipe.clone();
                watch_sender(id, inlet, pipe, Arc::clone(control), Arc::clone(run)).boxed()
            }
        };
        Some(Member::new(id, Arc::clone(control), node.placement, future))
    };
    for FusedRun { stages, producer, consumer } in runs {
        let members = stages.iter().filter_map(&mut member).collect();
        let added = NewMembers { members, upstream: producer.is_none() };
        let left_over = match producer.or(consumer).map(|id| &controls[&id]) {
            Some(neighbour) => {
                neighbour.new_members.post(added).map(|()| neighbour.cell.waker.notify())
            }
            None => Err(added),
        };
        if let Err(NewMembers { members, .. }) = left_over {
            let task = StageTask::new(Arc::clone(run), members);
            match topology.nodes[&stages[0]].placement {
                Placement::Runtime => task.spawn(),
                other => thread::spawn(run, task, other == Placement::SpinningThread),
            }
        }
    }
}

/// Senders write to their pipe themselves. This future only tells the run when they are done.
async fn watch_sender(
    id: StageId,
    inlet: Arc<dyn AnyInlet>,
    pipe: PipeRef,
    control: Arc<Control>,
    run: Arc<Run>,
) {
    control.cell.set_activity(Activity::Waiting);
    let _ = control.started.set(());
    let is_aborted = || run.is_aborted() || control.is_aborted();
    poll_fn(|cx| if is_aborted() { Poll::Ready(()) } else { inlet.poll_done(cx.waker()) }).await;
    if control.is_aborted() {
        // A permit that is still out would keep the consumer from its next pipe.
        pipe.end();
    }
    if pipe.credit().has_overflowed() {
        let pipe_name = run.state.lock().pipe_name(id, &pipe);
        run.fail(Error::overflowed(&control.cell.name, &pipe_name));
    }
}
