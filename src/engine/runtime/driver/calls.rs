//! Calling one handler, and acting on what it returned and asked for.

use super::Driver;
use super::trace::Reason;
use crate::engine::channel::Origin;
use crate::engine::error::{Error, StageResult};
use crate::engine::runtime::checkpoints::Urgency;
use crate::engine::seam;
use crate::engine::stage::{
    Activity, Call, Hook, Occasion, OnError, Part, StageContext, Waits, Watermark,
};
use crate::sync::Ordering;

impl Driver {
    #[inline]
    pub(super) fn context(&mut self) -> Option<&mut StageContext> {
        if let Part::Context(context) = self.stage.part(self.context?) {
            Some(context)
        } else {
            None
        }
    }

    pub(super) fn has(&self, hook: Hook) -> bool {
        self.layout.hooks.contains(&hook)
    }

    pub(super) async fn hook(&mut self, hook: Hook) -> Result<(), Error> {
        if self.has(hook) { self.call(Call::Hook(hook)).await } else { Ok(()) }
    }

    /// Calls `before_signal`, though there is no signal.
    pub(super) async fn send_what_it_holds(&mut self) -> Result<(), Error> {
        struct Flush;
        self.let_checkpoints_leave().await?;
        self.await_tasks(false).await?;
        self.call(Call::Signal { signal: &Flush, periodic: false }).await
    }

    pub(super) async fn call(&mut self, call: Call<'_, '_>) -> Result<(), Error> {
        self.begin_handler(Reason::Call(&call));
        let occasion = Occasion::of(&call);
        let result = Waits::during(self.messages.waits.as_ref(), self.stage.run(call)).await;
        self.conclude(result, occasion)
    }

    /// Acts on what a handler returned, and on what it asked of its context.
    pub(super) fn conclude(
        &mut self,
        result: StageResult,
        occasion: Occasion,
    ) -> Result<(), Error> {
        seam::hand_over();
        self.cell.set_activity(Activity::Waiting);
        self.checkpoint_status.dirty = true;
        self.check_overflow()?;
        match self.background.adopt(&mut *self.stage, &self.layout, occasion).and(result) {
            Ok(()) => {}
            Err(error) if error.is_closed() && self.cell.outputs_are_closed() => {
                self.lifecycle.finish_requested = true;
            }
            Err(error) => {
                self.cell.errors.fetch_add(1, Ordering::Relaxed);
                self.lifecycle.may_restart &= !error.is_fatal();
                if !occasion.is_an_item() || error.is_fatal() || self.cell.on_error != OnError::Skip
                {
                    self.cell.item_has_failed.fetch_or(!error.is_fatal(), Ordering::Relaxed);
                    return Err(Error::failed(&self.cell.name, error.into_inner()));
                }
                tracing::warn!(%error, "item skipped");
            }
        }
        let Some(context) = self.context() else { return Ok(()) };
        let (checkpoint, requests) = (context.take_checkpoint_request(), context.take_requests());
        if let Some(cause) = context.loss.take() {
            self.run.checkpoints.blame_sources(self.id, &cause);
            self.run.checkpoints.go_back(self.id)?;
        }
        if let Some(urgent) = checkpoint {
            self.run
                .checkpoints
                .request(self.id, if urgent { Urgency::Urgent } else { Urgency::Routine });
        }
        let Some((finish, raised)) = requests else { return Ok(()) };
        self.lifecycle.finish_requested |= finish;
        for signal in raised {
            if let Some(watermark) = signal.downcast_ref::<Watermark>() {
                self.pass_watermark(watermark.time());
                continue;
            }
            self.forward(&self.cell.raised.add(Origin::Raised(self.id), signal, None));
        }
        Ok(())
    }
}
