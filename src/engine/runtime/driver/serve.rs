//! The loop of one stage: wait for an event, call one handler, let the neighbours run.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use super::Driver;
use super::event::Event;
use super::pending_marks::Marks;
use super::trace::Reason;
use crate::engine::channel::Envelope;
use crate::engine::error::Error;
use crate::engine::stage::{
    Call, Occasion, Role, Slice, Slot, StageCell, StageContext, Waits, Watermark,
};
use crate::sync::{AtomicBool, Ordering};
use std::any::TypeId;

impl Driver {
    /// Handles events until the stage should finish.
    pub(super) async fn serve(&mut self) -> Result<(), Error> {
        let mut went_straight_on = false;
        loop {
            let mut slice = None;
            let event = poll_fn(|cx| {
                let polled = self.poll_event(cx.waker());
                went_straight_on &= polled.is_ready();
                polled
            });
            match event.await {
                Event::Items { slot, lane, available } => {
                    self.checkpoint_status.is_fresh = false;
                    slice = Some(self.slice(slot, lane, available).await?);
                }
                Event::Messages => slice = Some((self.answer_messages().await?, usize::MAX)),
                Event::Task(field) => self.call(Call::Task(field)).await?,
                // To a stage that hands over its state, the end of an input means nothing.
                Event::End(_) if self.has_successor() => {}
                Event::End(slot) => {
                    self.call(Call::End(slot)).await?;
                    // Going straight on lets an end cross a fused run in one round, and not in one
                    // for each stage. A feed may be set again without end, so it gives way.
                    if matches!(self.layout.fields[slot.field].role, Role::Pushed { .. }) {
                        continue;
                    }
                }
                Event::Timer(field) => self.call(Call::Timer(field)).await?,
                Event::Signal(envelope) => self.signal(envelope).await?,
                Event::Silence { all, new } => self.fall_silent(all, new).await?,
                Event::Watermark(time) => self.watermark(time).await?,
                Event::CheckpointAction(action) => Box::pin(self.do_action(action)).await?,
                Event::HoldsReleased => Box::pin(self.pass_waiting()).await?,
                Event::Mail => self.read_mail().await?,
                Event::Finish if self.control.mail.close_if_empty() => return Ok(()),
                Event::Finish | Event::Progress => {}
            }
            if slice.is_some() && !self.cell.bindings.is_empty() {
                relieve_bindings(&self.cell).await?;
            }
            // After a lone item there is most likely only the wait to prepare, which needs no poll of its
            // own. Never twice running, or the neighbours would have no turn.
            went_straight_on = !went_straight_on
                && matches!(slice, Some((1, _)))
                && self.has_run_dry()
                && !self.control.defers_arming.load(Ordering::Relaxed);
            if went_straight_on {
                continue;
            }
            self.give_way().await;
            if let Some((items, capacity)) = slice {
                let sizer = if self.messages.went_last {
                    &mut self.messages.sizer
                } else {
                    &mut self.batch_sizer
                };
                sizer.learn(items, capacity, self.cell.busy_nanos.load(Ordering::Relaxed));
            }
        }
    }

    /// Ends this poll. The task polls again without a wake-up, after the stage's neighbours.
    pub(super) fn give_way(&self) -> impl Future<Output = ()> + use<> {
        self.foresee_turn();
        self.cell.yielded.store(true, Ordering::Relaxed);
        let mut has_yielded = false;
        poll_fn(move |_| {
            if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Hands items to their handler. Returns how many, and the most that a slice may ever hold.
    async fn slice(
        &mut self,
        slot: Slot,
        lane: Option<usize>,
        available: usize,
    ) -> Result<(usize, usize), Error> {
        let role = self.layout.fields[slot.field].role;
        let plain =
            matches!(role, Role::Pushed { plain: true, .. } | Role::Feed { plain: true, .. });
        let quota = self.batch_sizer.quota();
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.open(plain, available.min(quota));
            }
        }
        self.begin_handler(Reason::Items(slot, available.min(quota)));
        let waited = AtomicBool::new(false);
        let mut slice = Slice { slot, left: quota, read_ahead: self.read_ahead(), waited: &waited };
        let pipe = lane.and_then(|lane| self.wiring.pushed[lane].credit());
        let result = if plain {
            self.stage.run_plain(&mut slice)
        } else {
            let is_an_item = !matches!(role, Role::Feed { inner: true, .. });
            self.control.item_in_hand.store(is_an_item, Ordering::Relaxed);
            let handling = self.stage.run(Call::Items(&mut slice));
            let mut handling = pin!(Waits::during(self.messages.waits.as_ref(), handling));
            // Whenever a handler waits, its neighbours get the items and the room that it has made.
            poll_fn(|cx| {
                let polled = handling.as_mut().poll(cx);
                if polled.is_pending() {
                    waited.store(true, Ordering::Relaxed);
                    self.wiring.outputs.iter().for_each(|link| link.pipe.end_staging());
                    pipe.inspect(|credit| credit.writer.wake());
                }
                polled
            })
            .await
        };
        self.control.item_in_hand.store(false, Ordering::Relaxed);
        pipe.inspect(|credit| credit.writer.wake());
        let first_output = || self.wiring.outputs.first().map(|link| link.pipe.credit());
        let capacity = pipe.or_else(first_output).map_or(usize::MAX, |credit| credit.capacity());
        self.flush();
        self.conclude(
            result,
            if lane.is_some() { Occasion::Arrival } else { Occasion::OwnItem(slot.field) },
        )?;
        Ok((quota - slice.left, capacity))
    }

    async fn signal(&mut self, envelope: Arc<Envelope>) -> Result<(), Error> {
        if envelope.is_notice() {
            self.forward(&envelope);
            return Ok(());
        }
        self.outgoing.in_hand = Some(Arc::clone(&envelope));
        self.let_checkpoints_leave().await?;
        self.await_tasks(false).await?;
        self.begin_handler(Reason::Signal(&envelope));
        self.context().into_iter().for_each(|cx| cx.signal = Some(Arc::clone(&envelope)));
        let call = Call::Signal { signal: &*envelope.signal, periodic: false };
        let result = Waits::during(self.messages.waits.as_ref(), self.stage.run(call)).await;
        drop(envelope);
        self.context().into_iter().for_each(|cx| cx.signal = None);
        self.conclude(result, Occasion::Other)?;
        self.pass_signal_in_hand();
        Ok(())
    }

    pub(super) fn pass_signal_in_hand(&mut self) {
        let absorbed = self.context().is_some_and(StageContext::take_absorbed);
        if let Some(envelope) = self.outgoing.in_hand.take().filter(|_| !absorbed) {
            self.forward(&envelope);
        }
    }

    async fn watermark(&mut self, time: SystemTime) -> Result<(), Error> {
        if self.checkpoint_status.outlook.is_undone {
            return Ok(());
        }
        if self.layout.signals.contains(&TypeId::of::<Watermark>()) {
            self.await_tasks(false).await?;
        }
        self.call(Call::Signal { signal: &Watermark::new(time), periodic: true }).await?;
        if !self.cell.assigns_watermarks.load(Ordering::Relaxed) {
            self.pass_watermark(time);
        }
        Ok(())
    }

    pub(super) fn pass_watermark(&mut self, time: SystemTime) {
        let holds = self.background.take_holds(&mut *self.stage, self.context);
        self.pending_marks.push_watermark(time, holds);
        self.send_released();
    }

    pub(super) fn send_released(&mut self) {
        let Marks { watermark, checkpoint } = self.pending_marks.take_released();
        checkpoint.into_iter().for_each(|id| self.pass_checkpoint(id));
        let Some(time) = watermark else { return };
        if self.outgoing.watermark.replace(time).is_none() {
            self.cell.has_sent_a_watermark.store(true, Ordering::Relaxed);
        }
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.watermark(time);
            }
        }
    }
}

/// The backpressure for a stage that posts writes faster than the store takes them.
async fn relieve_bindings(cell: &StageCell) -> Result<(), Error> {
    for (_, binding) in cell.bindings.iter().filter(|(_, binding)| binding.is_congested()) {
        binding.flush().await.map_err(|cause| Error::failed(&cell.name, cause))?;
    }
    Ok(())
}
