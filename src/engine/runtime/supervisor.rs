//! The task that outlives the stages: it keeps the deadline, joins them, and publishes the result.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};

use super::control::Control;
use super::run::{CANCEL_GRACE, CLOSE_GRACE, Run, State};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{Node, NodeKind};
use crate::engine::seam::{Report, now, pause, timeout, timeout_at};
use crate::engine::stage::Activity;
use crate::sync::Ordering;

pub(super) struct Supervisor {
    run: Arc<Run>,
    is_done: bool,
    blocked: Vec<String>,
}

impl Supervisor {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, is_done: false, blocked: Vec::new() }
    }

    pub async fn supervise(mut self) {
        let run = &*self.run;
        let mut scaling = Box::pin(super::elastic::follow_load(Arc::clone(&self.run)));
        let mut checkpointing = Box::pin(async {
            run.fail(run.checkpoints.coordinate(run.settings.checkpoint_interval).await);
        });
        let mut joined = false;
        while !joined && !run.is_aborted() {
            let deadline = run.state.lock().deadline;
            let alarm = async {
                let Some(deadline) = deadline else { return run.alarm.notified().await };
                if timeout_at(deadline, run.alarm.notified()).await.is_err() {
                    let error = Error::new(ErrorKind::Timeout, "shutdown passed its deadline");
                    let stuck = run.state.lock().stuck_stages();
                    run.fail(error.with_stuck("stuck", stuck));
                }
            };
            let alarm = pin!(alarm);
            let others = select(alarm, select(scaling.as_mut(), checkpointing.as_mut()));
            joined = matches!(select(pin!(join_and_store(run)), others).await, Either::Left(_));
        }
        drop((scaling, checkpointing));
        if !joined && timeout(CLOSE_GRACE, run.join()).await.is_err() {
            run.cancel();
            let running = || run.state.lock().names(|_, stage| stage.cell.is_running_code());
            let deadline = now() + CANCEL_GRACE;
            if timeout_at(deadline, run.join()).await.is_ok() && !running().is_empty() {
                pause(deadline.saturating_duration_since(now())).await;
            }
            self.blocked = running();
        }
        super::verdict::conclude(&self.run).await;
        super::verdict::end_job(&self.run).await;
        self.run.checkpoints.storage.release().await;
        self.is_done = true;
    }
}

/// Waits for the stages, and then until their last writes and states are stored.
async fn join_and_store(run: &Run) {
    run.join().await;
    if run.is_aborted() {
        return;
    }
    match run.checkpoints.flush_bindings().await {
        Ok(()) => run.checkpoints.conclude().await,
        Err(error) => run.fail(error),
    }
}

/// In `Drop`, so that waiters get a result even if the runtime shuts down under the run.
impl Drop for Supervisor {
    fn drop(&mut self) {
        if !self.is_done {
            let message = "the tokio runtime shut down, or was built without `enable_time`";
            self.run.fail(Error::new(ErrorKind::Aborted, message));
            self.run.cancel();
            drop(self.run.checkpoints.storage.release());
        }
        let state = self.run.state.lock();
        // A slice that was under way may have sent to a pipe that the abort had closed.
        let in_pipes = state.interrupted.iter().map(|(_, pipe, refused_before)| {
            pipe.credit().items_left() + pipe.credit().items_refused() - refused_before
        });
        let in_stages = self.run.lost_in_stages.load(Ordering::Relaxed);
        let undelivered = in_pipes.fold(in_stages, u64::saturating_add);
        let result = state.error.clone().map_or(Ok(()), |error| {
            let blocked = std::mem::take(&mut self.blocked);
            let error =
                error.with_undelivered(undelivered).with_taker(&self.run.ending.scope.undelivered);
            Err(state.topology.with_labels(error.with_stuck("still blocking a thread", blocked)))
        });
        let topology = state.topology.clone();
        let interrupted = state.interrupted.clone();
        drop(state);
        let taker = self.run.ending.scope.undelivered.get();
        for (reader, pipe, _) in interrupted {
            pipe.close();
            let (items, _) = pipe.take_items();
            if let Some(taker) = &taker {
                taker.add(reader, true, items);
            }
        }
        if let Err(error) = &result
            && self.run.is_detached.load(Ordering::Relaxed)
            && error.kind() != ErrorKind::Aborted
        {
            tracing::error!(%error, "a detached run has failed");
        }
        self.run.tickets.close();
        self.run.ending.conclude(&topology, result);
    }
}

impl State {
    fn names(&self, wanted: impl Fn(&Node, &Control) -> bool) -> Vec<String> {
        let nodes = self.nodes().filter(|(node, control)| wanted(node, control));
        nodes.map(|(node, _)| node.name.clone()).collect()
    }

    /// The stages that hold the others up, or failing that all that have not finished.
    fn stuck_stages(&self) -> Vec<String> {
        let culprits = self.names(|node, control| {
            let mut pipes_in = node.inputs.iter().flat_map(|input| input.queue.pipes());
            match node.kind {
                NodeKind::Receiver if node.checkpointing.takes_part => {
                    pipes_in.any(|pipe| pipe.credit().depth() > 0)
                }
                NodeKind::Receiver => pipes_in.any(|pipe| pipe.credit().room() == 0),
                _ => control.is_stuck_in_work(),
            }
        });
        if culprits.is_empty() {
            self.names(|node, control| {
                node.kind != NodeKind::Receiver && control.cell.activity() != Activity::Done
            })
        } else {
            culprits
        }
    }
}

/// For a test that hangs.
pub(super) fn report(run: &Arc<Run>) -> Report {
    let run = Arc::downgrade(run);
    Box::new(move || {
        let Some(run) = run.upgrade() else { return Vec::new() };
        let state = run.state.lock();
        let waiting = state.nodes().filter(|_| run.ending.get().is_none());
        let line = |(node, control): (&Node, &Control)| {
            Some(format!("`{}` {}", node.name, what_it_waits_for(node, control)?))
        };
        waiting.filter_map(line).collect()
    })
}

fn what_it_waits_for(node: &Node, control: &Control) -> Option<String> {
    let cell = &control.cell;
    let pipes = node.inputs.iter().flat_map(|input| input.queue.pipes());
    let queued: usize = pipes.map(|pipe| pipe.credit().depth()).sum();
    let why = match (node.kind, cell.activity()) {
        (NodeKind::Receiver, _) if queued > 0 => "is not being read",
        (NodeKind::Receiver, _) | (_, Activity::Done) => return None,
        (NodeKind::Sender, _) => "is a sender that has not been dropped or closed",
        (_, Activity::Unstarted) => "has not started",
        _ if cell.paused.load(Ordering::Relaxed) => "has been paused by an edit",
        _ if cell.is_blocked() => "waits for room in an output",
        _ if control.is_pulling() => "waits for a pulled input",
        (_, Activity::Handling) => "is stuck in a handler",
        _ if cell.holds_work() => "holds work that it has not sent",
        _ if node.inputs.is_empty() => "is a source that has not ended",
        _ if queued > 0 => "takes no input",
        _ => "waits for input",
    };
    Some(if queued > 0 { format!("{why} (items queued for it: {queued})") } else { why.into() })
}
