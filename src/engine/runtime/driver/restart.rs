//! What becomes of a stage that fails or panics.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;

use super::Driver;
use super::Succession;
use super::slot::StageSlot;
use crate::engine::channel::PipeRef;
use crate::engine::error::{Error, ErrorKind, Undelivered};
use crate::engine::graph::{Restarter, StageId};
use crate::engine::runtime::control::Control;
use crate::engine::seam;
use crate::engine::stage::{Background, StageCell};
use crate::sync::Ordering;

impl Driver {
    pub(super) async fn work_and_restart(&mut self, succession: Succession) -> Result<(), Error> {
        let cell = Arc::clone(&self.cell);
        caught(&cell, self.succeed(succession)).await?;
        if self.lifecycle.has_stood_down {
            return Ok(());
        }
        while let Err(error) = caught(&cell, self.work()).await {
            self.messages.inbox.iter_mut().for_each(|inbox| inbox.fail_in_hand(&error));
            let is_items_fault = cell.item_has_failed.swap(false, Ordering::Relaxed)
                || error.kind() == ErrorKind::Panic;
            if is_items_fault && self.control.started.initialized() && !self.run.is_aborted() {
                let label =
                    |it: &str| if it == self.cell.name { &*self.cell.label } else { it }.to_owned();
                self.run.checkpoints.blame_sources(self.id, &error.clone().relabelled(label));
            }
            let Some(pause) = self.restarter_for(&error).and_then(|it| it.budget.spend()) else {
                return Err(error);
            };
            if self.run.checkpoints.go_back(self.id).is_err() {
                self.lifecycle.may_restart = false;
                return Err(error);
            }
            tracing::warn!(%error, ?pause, "stage will restart");
            self.flush();
            self.pass_signal_in_hand();
            if let Err(error) = caught(&cell, self.close()).await {
                tracing::warn!(%error, "the failed stage did not close cleanly");
            }
            seam::pause(pause).await;
            caught(&cell, async { self.renew() }).await?;
            cell.restarts.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn restarter_for(&mut self, error: &Error) -> Option<&mut Restarter> {
        let is_curable = matches!(error.kind(), ErrorKind::Stage | ErrorKind::Panic);
        self.lifecycle.restarter.as_mut().filter(|_| self.lifecycle.may_restart && is_curable)
    }

    /// After the last failure: keeps it to this stage if that was asked for, or else fails the run.
    pub(super) fn stop_or_fail(&mut self, cause: Error) -> Option<Stop> {
        let notice = self.restarter_for(&cause).and_then(|it| it.notice.take());
        let Some(notice) = notice.filter(|_| !self.run.is_aborted()) else {
            self.run.fail(cause);
            return None;
        };
        tracing::warn!(error = %cause, "stage stopped");
        self.run.checkpoints.quit(self.id);
        self.cell.lost_its_reader.store(true, Ordering::Relaxed);
        self.cell.note_stop();
        let pipes: Vec<_> = self.wiring.inputs().flat_map(|(_, queue)| queue.pipes()).collect();
        pipes.iter().for_each(|pipe| pipe.credit().keeps_items.store(true, Ordering::Release));
        let items = Undelivered::default();
        self.stage.taker = Some(items.clone());
        self.flush();
        self.pass_signal_in_hand();
        self.send_parting();
        self.run.stage_started(self.id);
        Some(Stop { id: self.id, cause, notice, pipes, items })
    }

    /// Dropping the old stage puts the items that it had fetched back into its pipes.
    fn renew(&mut self) -> Result<(), Error> {
        if let Some(restarter) = &mut self.lifecycle.restarter {
            self.stage = StageSlot::new(self.id, (restarter.factory)(), &self.control, &self.run);
        }
        self.lifecycle.finish_requested = false;
        self.background = Background::new(&self.layout, &self.cell);
        self.control.item_in_hand.store(false, Ordering::Relaxed);
        if self.attach_ports() {
            return Ok(());
        }
        Err(Error::failed(&self.cell.name, "its factory made a stage with fewer ports".into()))
    }
}

/// A stage that stops alone.
pub(super) struct Stop {
    id: StageId,
    cause: Error,
    notice: Box<dyn FnOnce(Error) + Send>,
    pipes: Vec<PipeRef>,
    items: Undelivered,
}

impl Stop {
    pub fn cause(&self) -> Error {
        self.cause.clone()
    }

    /// For when the stage has been dropped.
    pub fn give_notice(self, control: &Control) {
        let mut count = control.lost_inside.load(Ordering::Relaxed);
        count += u64::from(control.item_in_hand.load(Ordering::Relaxed));
        for pipe in &self.pipes {
            let (items, queued) = pipe.take_items();
            self.items.add(self.id, true, items);
            count += queued;
        }
        (self.notice)(self.cause.with_undelivered(count).with_items(self.items));
    }
}

/// Turns a panic of `work`, or of one of the stage's tasks, into an error.
pub(super) async fn caught(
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
