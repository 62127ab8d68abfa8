//! Waiting for a committed edit to take effect, and keeping its deadline.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::oneshot::error::TryRecvError;

use super::{AbortedStage, EditReport};
use crate::engine::error::Error;
use crate::engine::graph::NodeKind;
use crate::engine::runtime::StageSummary;
use crate::engine::runtime::commit::{Receipt, RemovedStage, Unsettled, address};
use crate::engine::runtime::control::Control;
use crate::engine::runtime::run::Run;
use crate::engine::runtime::run::{CANCEL_GRACE, CLOSE_GRACE};
use crate::engine::seam::{self, timeout};
use crate::sync::Ordering;

pub(super) async fn settle(
    run: &Run,
    unsettled: Unsettled,
    deadline: Duration,
) -> Result<EditReport, Error> {
    let settled = pin!(wait_and_abort(run, unsettled, deadline));
    match select(settled, pin!(run.ending.wait_for_failure())).await {
        Either::Left((report, _)) => run.ending.failure().map_or(Ok(report), Err),
        Either::Right((failure, _)) => Err(failure),
    }
}

async fn wait_and_abort(run: &Run, unsettled: Unsettled, deadline: Duration) -> EditReport {
    let Unsettled { removed, added, mut receipts } = unsettled;
    let mut began = seam::now();
    let mut draining: Vec<_> = removed.iter().collect();
    draining.retain(|stage| stage.node.kind != NodeKind::Receiver);
    let mut aborted = Vec::new();
    let hold_ups = |receipts: &[Receipt]| {
        let addressees = receipts.iter().map(|(control, _)| control);
        earlier_drains(run, &removed, added.iter().chain(addressees))
    };
    while timeout(deadline, all_gone(&draining)).await.is_err() {
        draining.retain(|stage| !stage.control.gone.initialized());
        if wait_for(hold_ups(&receipts)).await {
            began = seam::now();
            continue;
        }
        let culprits = culprits(&draining);
        let holds: Vec<_> = culprits.iter().map(|stage| abort(run, &stage.control)).collect();
        let went = timeout(CLOSE_GRACE + CANCEL_GRACE, all_gone(&culprits)).await.is_ok();
        aborted.extend(culprits.iter().zip(holds).map(|(stage, holds)| AbortedStage {
            name: stage.node.name.clone(),
            interrupted: stage.control.item_in_hand.load(Ordering::Relaxed).into(),
            holds,
            undelivered: undelivered(stage),
        }));
        if !went {
            // It blocks its thread, and nothing can take that away.
            break;
        }
    }

    let left = deadline.saturating_sub(seam::now() - began);
    let mut left = if aborted.is_empty() { left } else { left.max(CANCEL_GRACE) };
    while timeout(left, in_effect(&added, &mut receipts)).await.is_err()
        && wait_for(hold_ups(&receipts)).await
    {
        left = deadline;
    }

    let is_there = |control: &&Control| !control.gone.initialized();
    let unstarted = added.iter().map(|c| &**c).filter(|c| !c.started.initialized());
    let late = draining.iter().map(|stage| &*stage.control).chain(unstarted).filter(is_there);
    let mut unfinished: Vec<_> = late.map(|control| control.cell.name.clone()).collect();
    receipts.retain_mut(|(_, receipt)| receipt.try_recv() == Err(TryRecvError::Empty));
    unfinished.extend(receipts.into_iter().map(|(control, _)| control.cell.name.clone()));
    unfinished.sort();
    unfinished.dedup();
    let now = run.now();
    let removed = removed.iter().map(|old| StageSummary::of(&old.node, &old.control, now));
    EditReport { removed: removed.collect(), aborted, unfinished }
}

/// Takes out the receipts that have come.
async fn in_effect(added: &[Arc<Control>], receipts: &mut Vec<Receipt>) {
    for control in added {
        select(pin!(control.started.wait()), pin!(control.gone.wait())).await;
    }
    while let Some((_, receipt)) = receipts.last_mut() {
        receipt.await.ok();
        receipts.pop();
    }
}

/// The stages that earlier edits are draining, and that this one's `removed` stages read from, or
/// that those or the `others` wait for before they start.
fn earlier_drains<'a>(
    run: &Run,
    removed: &'a [RemovedStage],
    others: impl Iterator<Item = &'a Arc<Control>>,
) -> Vec<Arc<Control>> {
    let all = removed.iter().map(|stage| &stage.control).chain(others);
    let predecessors = all.filter_map(|control| control.predecessors.get()).flatten();
    let mut earlier: Vec<_> = predecessors.filter_map(Weak::upgrade).collect();
    let inputs = removed.iter().flat_map(|stage| &stage.node.inputs);
    let pipes: BTreeSet<_> =
        inputs.flat_map(|it| it.queue.pipes()).map(|it| address(&it)).collect();
    let state = run.state.lock();
    for (id, node) in &state.retiring {
        if node.outputs.iter().any(|output| pipes.contains(&address(&output.pipe))) {
            earlier.push(Arc::clone(&state.controls[id]));
        }
    }
    drop(state);
    let own: BTreeSet<_> = removed.iter().map(|stage| Arc::as_ptr(&stage.control)).collect();
    earlier.retain(|control| control.is_awaited() && !own.contains(&Arc::as_ptr(control)));
    earlier
}

/// Returns whether there were any.
async fn wait_for(drains: Vec<Arc<Control>>) -> bool {
    for control in &drains {
        select(pin!(control.gone.wait()), pin!(control.given_up.wait())).await;
    }
    !drains.is_empty()
}

fn undelivered(stage: &RemovedStage) -> u64 {
    let in_pipes: u64 = stage.backlog.iter().map(|pipe| pipe.credit().items_left()).sum();
    in_pipes + stage.control.lost_inside.load(Ordering::Relaxed)
}

async fn all_gone(removed: &[&RemovedStage]) {
    for stage in removed {
        stage.control.gone.wait().await;
    }
}

/// Those stuck in their own work; or else those that wait for room; or else all.
fn culprits<'a>(draining: &[&'a RemovedStage]) -> Vec<&'a RemovedStage> {
    let tests: [fn(&Control) -> bool; 3] =
        [Control::is_stuck_in_work, |control| control.cell.is_blocked(), |_| true];
    let mut groups = tests.into_iter().map(|is_culprit| {
        draining.iter().copied().filter(|stage| is_culprit(&stage.control)).collect::<Vec<_>>()
    });
    groups.find(|group| !group.is_empty()).unwrap_or_default()
}

/// Returns how many holds the stage had.
fn abort(run: &Run, control: &Control) -> u64 {
    let mut state = run.state.lock();
    let is_repeated = control.cell.passes_checkpoints.load(Ordering::Relaxed)
        && (state.topology.nodes.values().filter(|it| it.inputs.is_empty() && !it.auxiliary))
            .all(|it| it.checkpointing.acknowledges || it.checkpointing.saves);
    let is_in_a_job = !control.cell.is_fed_endlessly.load(Ordering::Relaxed);
    if !is_repeated && (is_in_a_job || state.lost_by_edit.is_none()) {
        state.lost_by_edit = Some((control.cell.name.clone(), is_in_a_job));
    }
    drop(state);
    let holds = control.cell.holds.load(Ordering::Acquire) as u64;
    tracing::warn!(stage = %control.cell.label, holds, "aborted, past the deadline of an edit");
    control.abort();
    holds
}
