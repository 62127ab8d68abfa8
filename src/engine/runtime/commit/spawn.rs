//! Giving new stages a task: their own, or that of a neighbour they are fused with.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;

use super::loops::join_loops;
use crate::engine::channel::{AnyInlet, PipeRef};
use crate::engine::error::Error;
use crate::engine::graph::{Body, PortId, StageId};
use crate::engine::runtime::control::Control;
use crate::engine::runtime::control::Controls;
use crate::engine::runtime::driver::{Driver, Succession, Wiring};
use crate::engine::runtime::member::{Member, NewMembers};
use crate::engine::runtime::plan::Plan;
use crate::engine::runtime::run::Run;
use crate::engine::runtime::task::StageTask;
use crate::engine::runtime::thread;
use crate::engine::stage::Activity;
use crate::engine::stage::Placement;

pub(super) fn start_stages(
    run: &Arc<Run>,
    plan: &Plan<'_>,
    bodies: &mut BTreeMap<StageId, Body>,
    controls: &Controls,
    successions: &mut BTreeMap<StageId, Succession>,
) {
    let topology = plan.topology;
    let loose = topology.outputs().filter(|(_, output)| output.to.is_none() && !output.live);
    loose.for_each(|(_, output)| output.pipe.close());
    let mut memberships = join_loops(plan);
    let mut member = |&id: &StageId| {
        let control = &controls[&id];
        let future = match bodies.remove(&id)? {
            Body::Stage(stage, lasting) => {
                let wiring = Wiring::of(plan, id, memberships.remove(&id));
                let driver = Driver::new(id, stage, lasting, wiring, control, run);
                let life = driver.live(successions.remove(&id).unwrap_or_default()).boxed();
                thread::set_up_before(life, &topology.nodes[&id], control, run)
            }
            Body::Sender(inlet) => {
                let out = PortId { stage: id, port: 0 };
                let pipe = (topology.output(out).pipe.clone(), topology.pipe_name(out));
                watch_sender(inlet, pipe, Arc::clone(control), Arc::clone(run)).boxed()
            }
        };
        Some(Member::new(id, Arc::clone(control), topology.nodes[&id].placement, future))
    };
    let is_live = |id: &StageId| topology.nodes[id].live;
    for fused in plan.fused_runs(run.settings.fusion) {
        let stretches: Vec<_> = fused.chunk_by(|a, b| is_live(a) == is_live(b)).collect();
        for (at, new) in stretches.iter().enumerate().filter(|(_, ids)| !is_live(&ids[0])) {
            let members = new.iter().filter_map(&mut member).collect();
            let producer = at.checked_sub(1).and_then(|before| stretches[before].last());
            let consumer = stretches.get(at + 1).and_then(|after| after.first());
            let added = NewMembers { members, upstream: producer.is_none() };
            let left_over = match producer.or(consumer).map(|id| &controls[id]) {
                Some(neighbour) => {
                    neighbour.new_members.post(added).map(|()| neighbour.cell.waker.notify())
                }
                None => Err(added),
            };
            if let Err(NewMembers { members, .. }) = left_over {
                let task = StageTask::new(Arc::clone(run), members);
                match topology.nodes[&new[0]].placement {
                    Placement::Runtime => task.spawn(),
                    other => thread::spawn(run, task, other == Placement::SpinningThread),
                }
            }
        }
    }
}

/// Senders write to their pipe themselves. This future only tells the run when they are done.
async fn watch_sender(
    inlet: Arc<dyn AnyInlet>,
    (pipe, pipe_name): (PipeRef, String),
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
        run.fail(Error::overflowed(&control.cell.name, &pipe_name));
    }
}
