//! The loop of one stage: wait for an event, call one handler, let the neighbours run.

mod events;
mod pace;
mod signals;
mod wiring;

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use events::Event;
use futures::FutureExt;
use pace::Pace;
use signals::Signals;
pub(super) use wiring::Wiring;

use super::run::Run;
use crate::channel::{Envelope, Origin};
use crate::error::{Error, ErrorKind, StageResult};
use crate::graph::StageId;
use crate::stage::{
    Activity, Call, Dispatch, Hook, Layout, OnError, Part, Role, Slice, Slot, StageCell,
};
use crate::sync::Ordering;

pub(super) struct Driver {
    id: StageId,
    stage: Box<dyn Dispatch>,
    layout: Layout,
    cell: Arc<StageCell>,
    run: Arc<Run>,
    wiring: Wiring,
    feeds: Vec<FeedState>,
    timers: Vec<usize>,
    context: Option<Slot>,
    signals: Signals,
    pace: Pace,
    /// The lane, or past them the feed, to be asked first for items.
    turn: usize,
    raised: u64,
    timer_was_last: bool,
    finish_requested: bool,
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
        wiring: Wiring,
        cell: &Arc<StageCell>,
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
            stage,
            layout,
            cell: Arc::clone(cell),
            run: Arc::clone(run),
            wiring,
            feeds,
            timers,
            context,
            signals: Signals::default(),
            pace: Pace::new(),
            turn: 0,
            raised: 0,
            timer_was_last: false,
            finish_requested: false,
        };
        driver.attach_ports();
        driver
    }

    fn attach_ports(&mut self) {
        let pushed = self.wiring.pushed.iter().map(|lane| (lane.slot, &lane.pipe));
        for (slot, pipe) in
            pushed.chain(self.wiring.pulled.iter().map(|(slot, pipe)| (*slot, pipe)))
        {
            if let Some(input) = self.stage.input(slot) {
                input.attach(pipe);
            }
        }
        let bell = Waker::from(Arc::clone(&self.cell.bell));
        for exit in &self.wiring.outputs {
            exit.pipe.credit().hangup.arm(&bell);
            if let Some(output) = self.stage.output(exit.slot) {
                output.attach(&exit.pipe, &self.cell);
            }
        }
    }

    /// The whole life of the stage.
    pub async fn live(mut self) {
        let (run, cell) = (Arc::clone(&self.run), Arc::clone(&self.cell));
        let worked = {
            let mut work = pin!(self.work());
            poll_fn(|cx| {
                if run.is_aborted() {
                    return Poll::Ready(Ok(()));
                }
                catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx)))
                    .unwrap_or_else(|panic| Poll::Ready(Err(Error::panicked(&cell.name, &*panic))))
            })
            .await
        };
        worked.unwrap_or_else(|error| run.fail(error));
        self.let_go();
        if cell.activity() != Activity::Unstarted {
            let closed = AssertUnwindSafe(self.hook(Hook::Close)).catch_unwind().await;
            let closed = closed.unwrap_or_else(|panic| Err(Error::panicked(&cell.name, &*panic)));
            closed.unwrap_or_else(|error| run.fail(error));
        }
        tracing::debug!("stage closed");
    }

    async fn work(&mut self) -> Result<(), Error> {
        self.cell.set_activity(Activity::Waiting);
        self.hook(Hook::Start).await?;
        self.run.stage_started(self.id);
        tracing::debug!("stage started");
        loop {
            let mut slice = None;
            match poll_fn(|cx| self.poll_event(cx.waker())).await {
                Event::Items { slot, lane, available } => {
                    slice = Some(self.slice(slot, lane, available).await?);
                }
                Event::End(slot) => self.call(Call::End(slot)).await?,
                Event::Timer(field) => self.call(Call::Timer(field)).await?,
                Event::Signal(envelope) => self.signal(envelope).await?,
                Event::Progress => {}
                Event::Finish => break,
            }
            yield_to_host(&self.cell).await;
            if let Some((items, capacity)) = slice {
                self.pace.learn(items, capacity, self.cell.busy_nanos.load(Ordering::Relaxed));
            }
        }
        // What looked like the end of its input may have been a neighbour's failure.
        if self.run.is_aborted() {
            return Ok(());
        }
        self.close_pushed_inputs();
        self.hook(Hook::Finish).await?;
        tracing::debug!("stage finished");
        Ok(())
    }

    /// Hands items to their handler. Returns how many, and the most that a slice may ever hold.
    async fn slice(
        &mut self,
        slot: Slot,
        lane: Option<usize>,
        available: usize,
    ) -> Result<(usize, usize), Error> {
        let role = self.layout.fields[slot.field].role;
        let plain = matches!(role, Role::Pushed { plain: true } | Role::Feed { plain: true });
        let quota = self.pace.quota();
        for exit in &self.wiring.outputs {
            if let Some(output) = self.stage.output(exit.slot) {
                output.open(plain.then_some(available.min(quota)));
            }
        }
        self.cell.set_activity(Activity::Handling);
        let mut slice = Slice { slot, left: quota };
        let pipe = lane.map(|lane| self.wiring.pushed[lane].pipe.credit());
        let result = if plain {
            self.stage.run_plain(&mut slice)
        } else {
            let mut handling = self.stage.run(Call::Items(&mut slice));
            // The producer learns of the room made so far whenever a handler waits.
            poll_fn(|cx| {
                let polled = handling.as_mut().poll(cx);
                pipe.filter(|_| polled.is_pending()).inspect(|credit| credit.writer.wake());
                polled
            })
            .await
        };
        pipe.inspect(|credit| credit.writer.wake());
        let first_output = || self.wiring.outputs.first().map(|exit| exit.pipe.credit());
        let capacity = pipe.or_else(first_output).map_or(usize::MAX, |credit| credit.capacity());
        self.flush();
        self.conclude(result, true)?;
        Ok((quota - slice.left, capacity))
    }

    async fn signal(&mut self, envelope: Arc<Envelope>) -> Result<(), Error> {
        self.cell.set_activity(Activity::Handling);
        let result = self.stage.run(Call::Signal(&*envelope.signal)).await;
        self.conclude(result, false)?;
        self.forward(&envelope);
        Ok(())
    }

    async fn hook(&mut self, hook: Hook) -> Result<(), Error> {
        if self.layout.hooks.contains(&hook) { self.call(Call::Hook(hook)).await } else { Ok(()) }
    }

    async fn call(&mut self, call: Call<'_>) -> Result<(), Error> {
        self.cell.set_activity(Activity::Handling);
        let result = self.stage.run(call).await;
        self.conclude(result, false)
    }

    /// Acts on what a handler returned, and on what it asked of its context.
    fn conclude(&mut self, result: StageResult, skippable: bool) -> Result<(), Error> {
        self.cell.set_activity(Activity::Waiting);
        if self.wiring.membership.is_some() {
            self.check_loop_limit()?;
        }
        match result {
            Ok(()) => {}
            Err(error) if error.is_closed() && self.cell.outputs_are_closed() => {
                self.finish_requested = true;
            }
            Err(error) => {
                self.cell.errors.fetch_add(1, Ordering::Relaxed);
                if !skippable || error.is_fatal() || self.wiring.on_error != OnError::Skip {
                    return Err(Error::failed(&self.cell.name, error.into_inner()));
                }
                tracing::warn!(%error, "item skipped");
            }
        }
        if let Some(Part::Context(context)) = self.context.map(|slot| self.stage.part(slot))
            && let Some((finish, raised)) = context.take_requests()
        {
            self.finish_requested |= finish;
            for signal in raised {
                self.raised += 1;
                let (origin, number) = (Origin::Raised(self.id), self.raised);
                self.forward(&Arc::new(Envelope { origin, number, signal, _ticket: None }));
            }
        }
        Ok(())
    }

    fn check_loop_limit(&self) -> Result<(), Error> {
        let overflowed = self.wiring.outputs.iter().filter(|e| e.pipe.credit().has_overflowed());
        let Some(pipe) = overflowed.filter_map(|exit| exit.closes.as_ref()).next() else {
            return Ok(());
        };
        let limit = self.run.settings.loop_limit;
        let advice = "Let fewer items go round again, or raise `Pipeline::loop_limit`";
        let message = format!("{pipe} grew past the loop limit of {limit} items. {advice}");
        Err(Error::new(ErrorKind::LoopLimit, message).at(&self.cell.name))
    }

    fn forward(&mut self, envelope: &Arc<Envelope>) {
        for exit in &self.wiring.outputs {
            if let Some(output) = self.stage.output(exit.slot) {
                output.signal(envelope);
            }
        }
    }

    fn flush(&mut self) {
        for exit in &self.wiring.outputs {
            if let Some(output) = self.stage.output(exit.slot) {
                output.flush();
            }
        }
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

/// Ends this poll. The host polls again without a wake-up, after the stage's neighbours.
async fn yield_to_host(cell: &StageCell) {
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
