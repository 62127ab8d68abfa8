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
use crate::engine::error::{Error, ErrorKind};
use crate::engine::seam;
use crate::engine::stage::StageCell;
use crate::sync::Ordering;

impl Driver {
    pub(super) async fn work_and_restart(&mut self, succession: Succession) -> Result<(), Error> {
        let cell = Arc::clone(&self.cell);
        caught(&cell, self.succeed(succession)).await?;
        if self.lifecycle.has_stood_down {
            return Ok(());
        }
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
            let curable = self.lifecycle.may_restart
                && matches!(error.kind(), ErrorKind::Stage | ErrorKind::Panic);
            let restarter = self.lifecycle.restarter.as_ref().filter(|_| curable);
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
            seam::pause(pause).await;
            caught(&cell, async { self.renew() }).await?;
            cell.restarts.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Dropping the old stage puts the items that it had fetched back into its pipes.
    fn renew(&mut self) -> Result<(), Error> {
        if let Some(restarter) = &mut self.lifecycle.restarter {
            self.stage = StageSlot::new((restarter.factory)(), &self.control, &self.run);
        }
        self.lifecycle.finish_requested = false;
        self.control.item_in_hand.store(false, Ordering::Relaxed);
        if self.attach_ports() {
            return Ok(());
        }
        Err(Error::failed(&self.cell.name, "its factory made a stage with fewer ports".into()))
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
