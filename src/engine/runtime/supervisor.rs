//! The task that outlives the stages: it keeps the deadline, joins them, and publishes the result.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures::future::{Either, select};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::control::Control;
use super::run::{CANCEL_GRACE, CLOSE_GRACE, Run, State};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::graph::{Node, NodeKind};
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
        if !joined && timeout(CLOSE_GRACE, join(run)).await.is_err() {
            run.cancel();
            let running = || run.state.lock().names(|_, stage| stage.cell.is_running_code());
            let deadline = Instant::now() + CANCEL_GRACE;
            if timeout_at(deadline, join(run)).await.is_ok() && !running().is_empty() {
                sleep_until(deadline).await;
            }
            self.blocked = running();
        }
        super::verdict::conclude(&self.run).await;
        self.run.checkpoints.release().await;
        self.is_done = true;
    }
}

/// Waits for the stages, and then until their last writes and states are stored.
async fn join_and_store(run: &Run) {
    join(run).await;
    if run.is_aborted() {
        return;
    }
    match run.checkpoints.flush_bindings().await {
        Ok(()) => run.checkpoints.conclude().await,
        Err(error) => run.fail(error),
    }
}

async fn join(run: &Run) {
    poll_fn(|cx| {
        let mut tasks = run.tasks.lock();
        while ready!(tasks.poll_join_next(cx)).is_some() {}
        run.thread_gone.arm(cx.waker());
        if run.threads.load(Ordering::Acquire) == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// In `Drop`, so that waiters get a result even if the runtime shuts down under the run.
impl Drop for Supervisor {
    fn drop(&mut self) {
        if !self.is_done {
            let message = "the tokio runtime shut down, or was built without `enable_time`";
            self.run.fail(Error::new(ErrorKind::Aborted, message));
            self.run.cancel();
            drop(self.run.checkpoints.release());
        }
        let state = self.run.state.lock();
        // A slice that was under way may have sent to a pipe that the abort had closed.
        let in_pipes = state.interrupted.iter().map(|(pipe, refused_before)| {
            pipe.credit().items_left() + pipe.credit().items_refused() - refused_before
        });
        let in_stages = self.run.lost_in_stages.load(Ordering::Relaxed);
        let undelivered = in_pipes.fold(in_stages, u64::saturating_add);
        let result = state.error.clone().map_or(Ok(()), |error| {
            let blocked = std::mem::take(&mut self.blocked);
            let error = error.with_undelivered(undelivered);
            Err(state.topology.with_labels(error.with_stuck("still blocking a thread", blocked)))
        });
        let topology = state.topology.clone();
        drop(state);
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
