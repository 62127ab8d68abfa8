//! A stage's life from start to close, with its failures and restarts.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures::FutureExt;
use futures::future::{Either, select};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Driver, Signals, StageSlot};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::runtime::control::Control;
use crate::engine::runtime::supervisor::CLOSE_GRACE;
use crate::engine::stage::{Activity, Call, Dispatch, Hook, StageCell};
use crate::sync::Ordering;

/// Moves state from an old stage to the one that replaces it.
pub(in crate::engine::runtime) type StateTransfer =
    Box<dyn FnOnce(&mut dyn Dispatch, &mut dyn Dispatch) + Send>;

/// An old stage on loan to its successor. It closes in its own task, where an edit's deadline reaches it.
pub(in crate::engine::runtime) struct Handover {
    stage: StageSlot,
    back: oneshot::Sender<StageSlot>,
}

/// What a stage that an edit has added waits for before it starts.
#[derive(Default)]
pub(in crate::engine::runtime) struct Succession {
    pub predecessors: Vec<Arc<Control>>,
    pub handover: Option<(oneshot::Receiver<Handover>, StateTransfer)>,
}

/// Ends a stage's outputs even if its task is cancelled.
struct EndsOutputs(Arc<StageCell>);

impl Drop for EndsOutputs {
    fn drop(&mut self) {
        let pipes = self.0.outputs.lock().pipes.clone();
        pipes.iter().for_each(|(pipe, _)| pipe.end());
    }
}

impl Driver {
    /// The whole life of the stage.
    pub async fn live(mut self, succession: Succession) {
        let (run, control) = (Arc::clone(&self.run), Arc::clone(&self.control));
        let cell = Arc::clone(&self.cell);
        let outputs = EndsOutputs(Arc::clone(&cell));
        let worked = {
            let mut work = pin!(self.work_and_restart(succession));
            let is_aborted = || run.is_aborted() || control.is_aborted();
            poll_fn(|cx| if is_aborted() { Poll::Ready(Ok(())) } else { work.as_mut().poll(cx) })
                .await
        };
        worked.unwrap_or_else(|error| run.fail(error));
        if control.is_aborted() && !control.drained.initialized() {
            run.checkpoints.rewind(self.id);
        }
        if !run.is_aborted() {
            run.checkpoints.finished(self.id);
        }
        self.flush();
        drop(outputs);
        self.let_go();
        let successor = control.successor.lock().take().filter(|_| self.open && !run.is_aborted());
        if let Some(successor) = successor {
            let closed =
                within_grace(&control, lend_and_close(self.into_stage(), successor, &cell)).await;
            closed.unwrap_or_else(|error| run.fail(error));
        } else {
            let closed = within_grace(&control, self.close()).await;
            closed.unwrap_or_else(|error| run.fail(error));
            // Dropping the stage cancels its tasks.
            drop(self);
        }
        let gone = || cell.tasks.load(Ordering::Acquire) == 0;
        poll_fn(|cx| {
            cell.tasks_gone.arm(cx.waker());
            if gone() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn into_stage(self) -> StageSlot {
        self.stage
    }

    pub(super) fn has_successor(&self) -> bool {
        self.control.successor.lock().is_some()
    }

    async fn succeed(
        &mut self,
        Succession { predecessors, handover }: Succession,
    ) -> Result<(), Error> {
        if let Some((handover, transfer)) = handover
            && let Ok(Handover { mut stage, back }) = handover.await
        {
            self.inherited = true;
            transfer(&mut *stage, &mut *self.stage);
            // The closure may have moved ports along with the state.
            self.attach_ports();
            drop(back.send(stage));
        }
        for predecessor in predecessors {
            self.wait_for(&predecessor).await;
        }
        Ok(())
    }

    async fn work_and_restart(&mut self, succession: Succession) -> Result<(), Error> {
        let cell = Arc::clone(&self.cell);
        caught(&cell, self.succeed(succession)).await?;
        let mut failures = 0_u32;
        while let Err(error) = caught(&cell, self.work()).await {
            failures = failures.saturating_add(1);
            let is_items_fault = cell.item_has_failed.swap(false, Ordering::Relaxed)
                || error.kind() == ErrorKind::Panic;
            if is_items_fault && self.control.started.initialized() && !self.run.is_aborted() {
                let label =
                    |it: &str| if it == self.cell.name { &*self.cell.label } else { it }.to_owned();
                self.run.checkpoints.blame_sources(self.id, &error.clone().relabelled(label));
            }
            let curable =
                self.may_restart && matches!(error.kind(), ErrorKind::Stage | ErrorKind::Panic);
            let restarter = self.restarter.as_ref().filter(|_| curable);
            let Some(pause) = restarter.and_then(|r| r.retry.pause_after(failures)) else {
                return Err(error);
            };
            tracing::warn!(%error, ?pause, "stage will restart");
            self.run.checkpoints.rewind(self.id);
            self.flush();
            self.pass_signal_in_hand();
            if let Err(error) = caught(&cell, self.close()).await {
                tracing::warn!(%error, "the failed stage did not close cleanly");
            }
            tokio::time::sleep(pause).await;
            caught(&cell, async { self.renew() }).await?;
            cell.restarts.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn work(&mut self) -> Result<(), Error> {
        self.cell.set_activity(Activity::Waiting);
        // The first stage was opened before its graph was accepted.
        if self.cell.restarts.load(Ordering::Relaxed) > 0 {
            self.hook(Hook::Open).await?;
        }
        if !std::mem::take(&mut self.inherited) {
            self.restore().await?;
        }
        (self.open, self.checkpoint_status.dirty) = (true, true);
        self.hook(Hook::Start).await?;
        self.run.stage_started(self.id);
        let _ = self.control.started.set(());
        tracing::debug!("stage started");
        self.serve().await?;
        // What looked like the end of its input may have been a neighbour's failure.
        if self.run.is_aborted() {
            return Ok(());
        }
        self.may_restart = false;
        self.cell.lost_its_reader.store(self.has_lost_its_reader(), Ordering::Relaxed);
        let is_quitting = self.is_quitting();
        self.close_pushed_inputs();
        if is_quitting {
            self.run.checkpoints.quit(self.id);
        }
        // A shutdown stops the sources first, so their end can come before this stage is told.
        if self.run.state.lock().shutting_down {
            self.cell.stop();
        }
        if !self.has_successor() {
            self.hook(Hook::Finish).await?;
        }
        // What `on_finish` sent may have found no reader.
        if self.cell.outputs_are_closed() && !is_quitting {
            self.run.checkpoints.quit(self.id);
        }
        self.last_checkpoint().await?;
        tracing::debug!("stage finished");
        Ok(())
    }

    async fn close(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.open) {
            self.hook(Hook::Close).await?;
            tracing::debug!("stage closed");
        }
        Ok(())
    }

    /// Dropping the old stage puts the items that it had fetched back into its pipes.
    fn renew(&mut self) -> Result<(), Error> {
        if let Some(restarter) = &mut self.restarter {
            self.stage = StageSlot::new((restarter.factory)(), &self.control, &self.run);
        }
        self.finish_requested = false;
        self.control.item_in_hand.store(false, Ordering::Relaxed);
        if self.attach_ports() {
            return Ok(());
        }
        Err(Error::failed(&self.cell.name, "its factory made a stage with fewer ports".into()))
    }

    /// Returns false if a port is missing.
    pub(super) fn attach_ports(&mut self) -> bool {
        self.stage.attach_cell(&self.cell);
        let mut complete = self.attach_outputs();
        for (slot, queue) in self.wiring.inputs() {
            complete &= self.stage.input(slot).map(|input| input.attach(queue)).is_some();
        }
        complete
    }

    /// Also gives the groups the sizes that edits have set. Returns false if a port is missing.
    pub(super) fn attach_outputs(&mut self) -> bool {
        for &(field, size) in &self.wiring.group_sizes {
            self.stage.resize_group(field, size);
        }
        let mut complete = true;
        let waker = Waker::from(Arc::clone(&self.cell.waker));
        for link in &self.wiring.outputs {
            link.pipe.credit().hangup.arm(&waker);
            let output = self.stage.output(link.slot);
            complete &= output.map(|output| output.attach(&link.pipe, &self.cell)).is_some();
        }
        complete
    }

    fn close_pushed_inputs(&mut self) {
        for lane in &self.wiring.pushed {
            self.stage.input(lane.slot).into_iter().for_each(|input| input.close());
            lane.queue.close();
        }
    }

    /// Closes the inputs. After a failure the run is already aborted.
    fn let_go(&mut self) {
        self.control.mail.close();
        self.close_pushed_inputs();
        for (slot, queue) in &self.wiring.pulled {
            self.stage.input(*slot).into_iter().for_each(|input| input.close());
            queue.close();
        }
        self.wiring.membership = None;
        self.signals = Signals::default();
        while self.cell.next_injected(true).is_some() {}
    }
}

async fn lend_and_close(
    stage: StageSlot,
    successor: oneshot::Sender<Handover>,
    cell: &StageCell,
) -> Result<(), Error> {
    let (back, returned) = oneshot::channel();
    let stage = match successor.send(Handover { stage, back }) {
        Ok(()) => returned.await.ok(),
        Err(handover) => Some(handover.stage),
    };
    let Some(mut stage) = stage else { return Ok(()) };
    cell.set_activity(Activity::Handling);
    let closed = stage.run(Call::Hook(Hook::Close)).await;
    closed.map_err(|error| Error::failed(&cell.name, error.into_inner()))
}

/// Gives up on `closing` a while after an edit has aborted the stage, before or during it.
async fn within_grace(
    control: &Control,
    closing: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let closing = pin!(caught(&control.cell, closing));
    // An abort wakes the stage, so this needs no waker.
    let aborted = poll_fn(|_| if control.is_aborted() { Poll::Ready(()) } else { Poll::Pending });
    match select(closing, aborted).await {
        Either::Left((closed, _)) => closed,
        Either::Right(((), closing)) => timeout(CLOSE_GRACE, closing).await.unwrap_or(Ok(())),
    }
}

/// Turns a panic of `work`, or of one of the stage's tasks, into an error.
async fn caught(
    cell: &StageCell,
    work: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
    let result = poll_fn(|cx| match cell.take_panic() {
        Some(panic) => Poll::Ready(Err(panic)),
        None => work.as_mut().poll(cx),
    });
    result.await.unwrap_or_else(|panic| Err(Error::panicked(&cell.name, &*panic)))
}
