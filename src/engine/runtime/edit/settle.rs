//! Waiting for a committed edit to take effect, and keeping its deadline.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::oneshot::error::TryRecvError;

use super::{AbortedStage, EditReport};
use crate::engine::error::Error;
use crate::engine::graph::NodeKind;
use crate::engine::runtime::StageSummary;
use crate::engine::runtime::commit::{RemovedStage, Unsettled};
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
    let began = seam::now();
    let mut draining: Vec<_> = removed.iter().collect();
    draining.retain(|stage| stage.node.kind != NodeKind::Receiver);
    let mut aborted = Vec::new();
    while timeout(deadline, all_gone(&draining)).await.is_err() {
        draining.retain(|stage| !stage.control.gone.initialized());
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

    let in_effect = async {
        for control in &added {
            select(pin!(control.started.wait()), pin!(control.gone.wait())).await;
        }
        for (_, receipt) in &mut receipts {
            receipt.await.ok();
        }
    };
    let left = deadline.saturating_sub(seam::now() - began);
    let left = if aborted.is_empty() { left } else { left.max(CANCEL_GRACE) };
    timeout(left, in_effect).await.ok();

    let is_there = |control: &&Control| !control.gone.initialized();
    let unstarted = added.iter().map(|c| &**c).filter(|c| !c.started.initialized());
    let late = draining.iter().map(|stage| &*stage.control).chain(unstarted).filter(is_there);
    let mut unfinished: Vec<_> = late.map(|control| control.cell.name.clone()).collect();
    receipts.retain_mut(|(_, receipt)| receipt.try_recv() == Err(TryRecvError::Empty));
    unfinished.extend(receipts.into_iter().map(|(name, _)| name));
    unfinished.sort();
    unfinished.dedup();
    let now = run.now();
    let removed = removed.iter().map(|old| StageSummary::of(&old.node, &old.control, now));
    EditReport { removed: removed.collect(), aborted, unfinished }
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
    let mut sources =
        state.topology.nodes.values().filter(|it| it.inputs.is_empty() && !it.auxiliary);
    let is_repeated = control.cell.passes_checkpoints.load(Ordering::Relaxed)
        && sources.all(|it| it.checkpointing.acknowledges || it.checkpointing.saves);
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
