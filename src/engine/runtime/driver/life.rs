//! A stage's life from start to close.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures::future::{Either, select};

use super::Driver;
use super::restart::{Stop, caught};
use super::slot::StageSlot;
use super::succession::{Succession, lend_and_close};
use crate::engine::error::Error;
use crate::engine::runtime::checkpoints::too_late;
use crate::engine::runtime::control::Control;
use crate::engine::runtime::run::CLOSE_GRACE;
use crate::engine::seam::timeout;
use crate::engine::stage::{Activity, Hook, InboxReader, Occasion, StageCell};
use crate::sync::Ordering;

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
        let mut stop = worked.err().and_then(|error| self.stop_or_fail(error));
        self.refuse_messages(stop.as_ref().map(Stop::cause).or_else(|| run.ending.failure()));
        if control.is_aborted() && !control.drained.initialized() {
            run.checkpoints.go_back(self.id).unwrap_or_else(|error| run.fail(error));
        }
        if !run.is_aborted() && !run.checkpoints.finished(self.id) {
            run.fail(too_late(&cell.name));
        }
        self.flush();
        drop(outputs);
        self.let_go();
        let successor =
            control.successor.lock().take().filter(|_| self.lifecycle.open && !run.is_aborted());
        if let Some(successor) = successor {
            let closed = within_grace(
                &control,
                lend_and_close(Box::new(self.into_stage()), successor, &cell),
            )
            .await;
            closed.unwrap_or_else(|error| run.fail(error));
        } else {
            match within_grace(&control, self.close()).await {
                Err(error) if stop.is_some() => {
                    tracing::warn!(%error, "the failed stage did not close cleanly")
                }
                closed => closed.unwrap_or_else(|error| run.fail(error)),
            }
            // Dropping the stage cancels its tasks.
            drop(self);
        }
        stop.take().into_iter().for_each(|stop| stop.give_notice(&control));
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

    pub(super) async fn work(&mut self) -> Result<(), Error> {
        self.cell.set_activity(Activity::Waiting);
        // The first stage was opened before its graph was accepted.
        if self.cell.restarts.load(Ordering::Relaxed) > 0 {
            self.hook(Hook::Open).await?;
        }
        if self.cell.keeping.get().is_some() {
            Box::pin(self.begin_with_state()).await?;
        }
        self.lifecycle.inherited = false;
        (self.lifecycle.open, self.checkpoint_status.dirty) = (true, true);
        self.messages.inbox.iter().for_each(InboxReader::open);
        self.conclude(Ok(()), Occasion::Reset)?;
        self.hook(Hook::Start).await?;
        self.run.stage_started(self.id);
        let _ = self.control.started.set(());
        tracing::debug!("stage started");
        self.serve().await?;
        // What looked like the end of its input may have been a neighbour's failure.
        if self.run.is_aborted() {
            return Ok(());
        }
        self.let_checkpoints_leave().await?;
        self.await_tasks(false).await?;
        self.answer_last_messages().await?;
        self.await_tasks(true).await?;
        self.lifecycle.may_restart = false;
        if self.cell.passes_checkpoints.load(Ordering::Relaxed)
            && self.run.checkpoints.must_go_back(self.id)
        {
            return Err(too_late(&self.cell.name));
        }
        self.cell.lost_its_reader.store(self.has_lost_its_reader(), Ordering::Relaxed);
        let is_quitting = self.is_quitting();
        self.close_pushed_inputs();
        if is_quitting {
            self.run.checkpoints.quit(self.id);
        }
        // A shutdown stops the sources first, so their end can come before this stage is told.
        if self.run.state.lock().shutting_down {
            self.cell.stop();
            self.finish_as_if_undisturbed();
        }
        if !self.has_successor() {
            self.hook(Hook::Finish).await?;
            self.await_tasks(true).await?;
        }
        self.send_parting();
        // What `on_finish` sent may have found no reader.
        if self.cell.outputs_are_closed() && !is_quitting {
            self.run.checkpoints.quit(self.id);
        }
        if self.cell.keeping.get().is_some() || self.cell.passes_checkpoints.load(Ordering::Relaxed)
        {
            Box::pin(self.last_checkpoint()).await?;
        }
        tracing::debug!("stage finished");
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.lifecycle.open) {
            self.hook(Hook::Close).await?;
            tracing::debug!("stage closed");
        }
        Ok(())
    }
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
