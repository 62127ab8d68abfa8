//! The loop of one stage: wait for an event, call one handler, let the neighbours run.

mod batch_sizer;
mod checkpoints;
mod commands;
mod events;
mod life;
mod notices;
mod pending_marks;
mod signals;
mod slot;
mod watermarks;
mod wiring;

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use batch_sizer::BatchSizer;
use checkpoints::CheckpointStatus;
use events::Event;
pub(super) use life::{Handover, StateTransfer, Succession};
use pending_marks::{Marks, PendingMarks};
use signals::Signals;
use slot::StageSlot;
use watermarks::Watermarks;
pub(super) use wiring::Wiring;

use super::checkpoints::Urgency;
use super::control::Control;
use super::run::Run;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::error::{Error, ErrorKind, StageResult};
use crate::engine::graph::{Restarter, StageId};
use crate::engine::stage::{
    Activity, Call, Dispatch, Hook, Layout, OnError, Part, Role, Slice, Slot, StageCell,
    StageContext, Watermark,
};
use crate::sync::{AtomicBool, Ordering};

pub(super) struct Driver {
    id: StageId,
    stage: StageSlot,
    restarter: Option<Restarter>,
    layout: Layout,
    cell: Arc<StageCell>,
    control: Arc<Control>,
    run: Arc<Run>,
    wiring: Wiring,
    feeds: Vec<FeedState>,
    timers: Vec<usize>,
    context: Option<Slot>,
    signals: Signals,
    /// The signal being handled, which goes on even if the stage must be restarted.
    signal_in_hand: Option<Arc<Envelope>>,
    /// For each origin, the number of the last signal sent on, for an output added later.
    forwarded: HashMap<Origin, u64>,
    watermarks: Watermarks,
    pending_marks: PendingMarks,
    checkpoint_status: CheckpointStatus,
    batch_sizer: BatchSizer,
    /// The lane, or past them the feed, to be asked first for items.
    turn: usize,
    raised: u64,
    timer_was_last: bool,
    /// A notice may be owed to the consumers.
    notices_due: bool,
    /// At a join that aligns all signals, a notice may have put one lane ahead of another.
    lanes_uneven: bool,
    finish_requested: bool,
    /// It has been started and not yet closed.
    open: bool,
    may_restart: bool,
    /// Its state came from the stage that it replaced.
    inherited: bool,
}

/// A feed as it was at the last look.
struct FeedState {
    slot: Slot,
    available: usize,
    ended: bool,
}

impl Driver {
    pub fn new(
        id: StageId,
        stage: Box<dyn Dispatch>,
        restarter: Option<Restarter>,
        wiring: Wiring,
        control: &Arc<Control>,
        run: &Arc<Run>,
    ) -> Self {
        let layout = stage.layout();
        let slots = |wanted: fn(Role) -> bool| {
            let fields = layout.fields.iter().enumerate().filter(move |(_, f)| wanted(f.role));
            fields.map(|(field, _)| Slot { field, member: 0 })
        };
        let feeds = slots(|role| matches!(role, Role::Feed { .. }));
        let feeds = feeds.map(|slot| FeedState { slot, available: 0, ended: false }).collect();
        let timers = slots(|role| role == Role::Timer).map(|slot| slot.field).collect();
        let context = slots(|role| role == Role::Context).next();
        let mut driver = Self {
            id,
            stage: StageSlot::new(stage, control, run),
            restarter,
            layout,
            cell: Arc::clone(&control.cell),
            control: Arc::clone(control),
            run: Arc::clone(run),
            wiring,
            feeds,
            timers,
            context,
            signals: Signals::default(),
            signal_in_hand: None,
            forwarded: HashMap::new(),
            watermarks: Watermarks::default(),
            pending_marks: PendingMarks::default(),
            checkpoint_status: CheckpointStatus::default(),
            batch_sizer: BatchSizer::new(),
            turn: 0,
            raised: 0,
            timer_was_last: false,
            notices_due: false,
            lanes_uneven: false,
            finish_requested: false,
            open: false,
            may_restart: true,
            inherited: false,
        };
        driver.attach_ports();
        driver
    }

    /// Handles events until the stage should finish.
    async fn serve(&mut self) -> Result<(), Error> {
        loop {
            let mut slice = None;
            match poll_fn(|cx| self.poll_event(cx.waker())).await {
                Event::Items { slot, lane, available } => {
                    slice = Some(self.slice(slot, lane, available).await?);
                    if !self.cell.variables.is_empty() {
                        relieve_variables(&self.cell).await?;
                    }
                }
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
                Event::Watermark(time) => self.watermark(time).await?,
                Event::CheckpointAction(action) => self.do_action(action).await?,
                Event::Mail => self.read_mail().await?,
                Event::Finish if self.control.mail.close_if_empty() => return Ok(()),
                Event::Finish | Event::Progress => {}
            }
            self.foresee_turn();
            yield_to_task(&self.cell).await;
            if let Some((items, capacity)) = slice {
                self.batch_sizer.learn(
                    items,
                    capacity,
                    self.cell.busy_nanos.load(Ordering::Relaxed),
                );
            }
        }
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
                output.open(plain.then_some(available.min(quota)));
            }
        }
        self.cell.set_activity(Activity::Handling);
        let waited = AtomicBool::new(false);
        let mut slice = Slice { slot, left: quota, read_ahead: self.read_ahead(), waited: &waited };
        let pipe = lane.and_then(|lane| self.wiring.pushed[lane].credit());
        let result = if plain {
            self.stage.run_plain(&mut slice)
        } else {
            let is_an_item = !matches!(role, Role::Feed { inner: true, .. });
            self.control.item_in_hand.store(is_an_item, Ordering::Relaxed);
            let mut handling = self.stage.run(Call::Items(&mut slice));
            // The producer learns of the room made so far whenever a handler waits.
            poll_fn(|cx| {
                let polled = handling.as_mut().poll(cx);
                if polled.is_pending() {
                    waited.store(true, Ordering::Relaxed);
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
        self.conclude(result, true)?;
        Ok((quota - slice.left, capacity))
    }

    /// What a feed has read ahead is not weighed, so above a byte budget it reads one at a time.
    #[inline]
    fn read_ahead(&self) -> usize {
        let mut links = self.wiring.outputs.iter();
        let is_weighed =
            !self.feeds.is_empty() && links.any(|link| link.pipe.credit().byte_budget() != 0);
        if is_weighed { 1 } else { usize::MAX }
    }

    async fn signal(&mut self, envelope: Arc<Envelope>) -> Result<(), Error> {
        if envelope.is_notice() {
            self.forward(&envelope);
            return Ok(());
        }
        if self.notices_due {
            self.send_notices(Some(envelope.origin));
        }
        self.cell.set_activity(Activity::Handling);
        self.context().into_iter().for_each(|cx| cx.signal = Some(Arc::clone(&envelope)));
        let signal = &*self.signal_in_hand.insert(envelope).signal;
        let result = self.stage.run(Call::Signal { signal, periodic: false }).await;
        self.context().into_iter().for_each(|cx| cx.signal = None);
        self.conclude(result, false)?;
        self.pass_signal_in_hand();
        Ok(())
    }

    fn pass_signal_in_hand(&mut self) {
        let absorbed = self.context().is_some_and(StageContext::take_absorbed);
        if let Some(envelope) = self.signal_in_hand.take().filter(|_| !absorbed) {
            self.forward(&envelope);
        }
    }

    async fn watermark(&mut self, time: SystemTime) -> Result<(), Error> {
        self.call(Call::Signal { signal: &Watermark::new(time), periodic: true }).await?;
        self.pass_watermark(time);
        Ok(())
    }

    fn pass_watermark(&mut self, time: SystemTime) {
        let holds = self.context().map(StageContext::take_holds).unwrap_or_default();
        self.pending_marks.push_watermark(time, holds);
        self.send_released();
    }

    fn send_released(&mut self) {
        let Marks { watermark, checkpoint } = self.pending_marks.take_released();
        checkpoint.into_iter().for_each(|id| self.pass_checkpoint(id));
        let Some(time) = watermark else { return };
        self.watermarks.released = Some(time);
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.watermark(time);
            }
        }
    }

    #[inline]
    fn context(&mut self) -> Option<&mut StageContext> {
        if let Part::Context(context) = self.stage.part(self.context?) {
            Some(context)
        } else {
            None
        }
    }

    fn has(&self, hook: Hook) -> bool {
        self.layout.hooks.contains(&hook)
    }

    async fn hook(&mut self, hook: Hook) -> Result<(), Error> {
        if self.has(hook) { self.call(Call::Hook(hook)).await } else { Ok(()) }
    }

    async fn call(&mut self, call: Call<'_, '_>) -> Result<(), Error> {
        self.cell.set_activity(Activity::Handling);
        let result = self.stage.run(call).await;
        self.conclude(result, false)
    }

    /// Acts on what a handler returned, and on what it asked of its context.
    fn conclude(&mut self, result: StageResult, skippable: bool) -> Result<(), Error> {
        self.cell.set_activity(Activity::Waiting);
        self.checkpoint_status.dirty = true;
        self.check_overflow()?;
        match result {
            Ok(()) => {}
            Err(error) if error.is_closed() && self.cell.outputs_are_closed() => {
                self.finish_requested = true;
            }
            Err(error) => {
                self.cell.errors.fetch_add(1, Ordering::Relaxed);
                self.may_restart &= !error.is_fatal();
                if !skippable || error.is_fatal() || self.cell.on_error != OnError::Skip {
                    self.cell.item_has_failed.fetch_or(!error.is_fatal(), Ordering::Relaxed);
                    return Err(Error::failed(&self.cell.name, error.into_inner()));
                }
                tracing::warn!(%error, "item skipped");
            }
        }
        let Some(context) = self.context() else { return Ok(()) };
        let (checkpoint, requests) = (context.take_checkpoint_request(), context.take_requests());
        if let Some(urgent) = checkpoint {
            self.run
                .checkpoints
                .request(self.id, if urgent { Urgency::Urgent } else { Urgency::Routine });
        }
        let Some((finish, raised)) = requests else { return Ok(()) };
        self.finish_requested |= finish;
        for signal in raised {
            if let Some(watermark) = signal.downcast_ref::<Watermark>() {
                self.pass_watermark(watermark.time());
                continue;
            }
            self.raised += 1;
            let (origin, number) = (Origin::Raised(self.id), self.raised);
            let _ticket = Some(Arc::clone(&self.control.signal_token) as _);
            self.forward(&Arc::new(Envelope { origin, number, signal, _ticket }));
        }
        Ok(())
    }

    #[inline]
    fn check_overflow(&self) -> Result<(), Error> {
        let overflowed = self.wiring.outputs.iter().find(|e| e.pipe.credit().has_overflowed());
        let Some(link) = overflowed else { return Ok(()) };
        let (stage, pipe) = (&self.cell.name, &link.pipe_name);
        let Some(members) = &link.closes else { return Err(Error::overflowed(stage, pipe)) };
        let message = format!(
            "`{pipe}`, which closes the loop through {members}, grew past the loop limit of {} \
             items. Let fewer items go round again, or raise `loop_limit`",
            self.run.settings.loop_limit
        );
        Err(Error::new(ErrorKind::LoopLimit, message).at(stage))
    }

    fn forward(&mut self, envelope: &Arc<Envelope>) {
        let last = self.forwarded.entry(envelope.origin).or_default();
        *last = envelope.number.max(*last);
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.signal(envelope);
            }
        }
    }

    fn flush(&mut self) {
        for link in &self.wiring.outputs {
            if let Some(output) = self.stage.output(link.slot) {
                output.flush();
            }
        }
    }
}

/// Ends this poll. The task polls again without a wake-up, after the stage's neighbours.
async fn yield_to_task(cell: &StageCell) {
    let mut yielded = false;
    poll_fn(|_| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cell.yielded.store(true, Ordering::Relaxed);
        Poll::Pending
    })
    .await;
}

/// The backpressure for a stage that posts writes faster than the store takes them.
async fn relieve_variables(cell: &StageCell) -> Result<(), Error> {
    for (_, variable) in cell.variables.iter().filter(|(_, variable)| variable.is_congested()) {
        variable.flush().await.map_err(|cause| Error::failed(&cell.name, cause))?;
    }
    Ok(())
}
