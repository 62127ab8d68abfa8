//! A stage's life from start to close, with its failures and restarts.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures::FutureExt;

use super::{Driver, Signals};
use crate::error::{Error, ErrorKind};
use crate::stage::{Activity, Hook, StageCell};
use crate::sync::Ordering;

impl Driver {
    /// The whole life of the stage.
    pub async fn live(mut self) {
        let (run, cell) = (Arc::clone(&self.run), Arc::clone(&self.cell));
        let worked = {
            let mut work = pin!(self.work_and_restart());
            poll_fn(
                |cx| if run.is_aborted() { Poll::Ready(Ok(())) } else { work.as_mut().poll(cx) },
            )
            .await
        };
        worked.unwrap_or_else(|error| run.fail(error));
        self.let_go();
        caught(&cell, self.close()).await.unwrap_or_else(|error| run.fail(error));
        // Dropping the stage cancels its tasks.
        drop(self);
        let gone = || cell.tasks.load(Ordering::Acquire) == 0;
        poll_fn(|cx| {
            cell.tasks_gone.arm(cx.waker());
            if gone() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn work_and_restart(&mut self) -> Result<(), Error> {
        let cell = Arc::clone(&self.cell);
        let mut failures = 0_u32;
        while let Err(error) = caught(&cell, self.work()).await {
            failures = failures.saturating_add(1);
            let curable =
                self.may_restart && matches!(error.kind(), ErrorKind::Stage | ErrorKind::Panic);
            let restarter = self.restarter.as_ref().filter(|_| curable);
            let Some(pause) = restarter.and_then(|r| r.retry.pause_after(failures)) else {
                return Err(error);
            };
            tracing::warn!(%error, ?pause, "stage will restart");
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
        self.open = true;
        self.cell.set_activity(Activity::Waiting);
        self.hook(Hook::Start).await?;
        self.run.stage_started(self.id);
        tracing::debug!("stage started");
        self.serve().await?;
        // What looked like the end of its input may have been a neighbour's failure.
        if self.run.is_aborted() {
            return Ok(());
        }
        self.may_restart = false;
        self.close_pushed_inputs();
        self.hook(Hook::Finish).await?;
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
            self.stage = (restarter.factory)();
        }
        self.finish_requested = false;
        if self.attach_ports() {
            return Ok(());
        }
        Err(Error::failed(&self.cell.name, "its factory made a stage with fewer ports".into()))
    }

    /// Returns false if a port is missing.
    pub(super) fn attach_ports(&mut self) -> bool {
        self.stage.attach_context(&self.cell);
        let mut complete = true;
        let pushed = self.wiring.pushed.iter().map(|lane| (lane.slot, &lane.pipe));
        let pulled = self.wiring.pulled.iter().map(|(slot, pipe)| (*slot, pipe));
        for (slot, pipe) in pushed.chain(pulled) {
            complete &= self.stage.input(slot).map(|input| input.attach(pipe)).is_some();
        }
        let bell = Waker::from(Arc::clone(&self.cell.bell));
        for exit in &self.wiring.outputs {
            exit.pipe.credit().hangup.arm(&bell);
            let output = self.stage.output(exit.slot);
            complete &= output.map(|output| output.attach(&exit.pipe, &self.cell)).is_some();
        }
        complete
    }

    fn close_pushed_inputs(&mut self) {
        for lane in &self.wiring.pushed {
            self.stage.input(lane.slot).into_iter().for_each(|input| input.close());
            lane.pipe.close();
        }
    }

    /// Ends the outputs and closes the inputs. After a failure the run is already aborted.
    fn let_go(&mut self) {
        self.flush();
        self.wiring.outputs.iter().for_each(|exit| exit.pipe.end());
        self.close_pushed_inputs();
        for (slot, pipe) in &self.wiring.pulled {
            self.stage.input(*slot).into_iter().for_each(|input| input.close());
            pipe.close();
        }
        self.wiring.membership = None;
        self.signals = Signals::default();
        while self.cell.next_injected(true).is_some() {}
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
