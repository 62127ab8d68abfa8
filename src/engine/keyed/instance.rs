//! The task of one key: a stage loop that is small enough to have a hundred thousand of.
//!
//! Its future stays small because whatever happens seldom is boxed.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::outbox::Report;
use super::queue::{Job, KeyQueue};
use super::set::{Keyable, Live, Recipe};
use crate::engine::error::{BoxError, DeadLetter, Error, StageError, StageResult, Undelivered};
use crate::engine::seam::{self, Choice, Point};
use crate::engine::stage::{
    AnyOutput, Background, Call, Dispatch, FeedHead, Handling, Hold, Holds, Hook, InboxReader,
    Layout, Leftovers, Merge, Occasion, Part, RestartBudget, Role, Slice, Slot, StageContext,
    StageHandle, Timer, Waits, Wave,
};
use crate::sync::{AtomicBool, Mutex, Ordering};

/// What all the instances of one router share.
pub(super) struct Shared<K, S, T, U> {
    pub recipe: Recipe<K, S, T>,
    pub live: Arc<Live<K, T, U>>,
    pub layout: Layout,
    pub router: StageHandle,
    /// What the stages that have gone will never pass on.
    pub leftovers: Mutex<Leftovers>,
}

pub(super) struct Instance<K, S, T, U> {
    shared: Arc<Shared<K, S, T, U>>,
    queue: Arc<KeyQueue<K, T, U>>,
    inbox: Option<InboxReader>,
    /// Between `on_start` and `on_close`.
    stage: Option<Box<S>>,
    background: Background,
    /// The holds of handled items, each behind those that the stage took for it.
    trailing: VecDeque<([Holds; 2], Hold)>,
    /// The item in hand, if it could become a dead letter.
    copy: Option<T>,
    has_item_in_hand: bool,
    idle: Timer,
    /// The field to be asked first, or past them the inbox.
    turn: usize,
    phase: Phase,
    /// The tasks that a signal, or the end, waits for.
    wave: Option<Wave>,
    /// `on_finish` has begun, so a new stage could not make up for a failure.
    has_finished: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// It takes no more items, and waits for its tasks.
    Finishing,
    /// Nor any more timers.
    Closing,
}

enum Event<T> {
    Job(Job<T>, Hold),
    Message,
    Call(Call<'static, 'static>),
    Feed(Slot, bool),
}

enum Failure {
    Handler(StageError),
    Panic(Box<dyn std::any::Any + Send>),
}

/// Whether the tasks that were under way at the first call have all been handled.
fn has_passed(wave: &mut Option<Wave>, background: &Background) -> bool {
    wave.get_or_insert_with(|| background.take_wave());
    wave.take_if(|wave| wave.has_passed()).is_some()
}

/// Boxes only a handler that may wait.
fn begin<'a, H: Handling + 'a>(handler: H) -> Result<StageResult, BoxFuture<'a, StageResult>> {
    if H::PLAIN { Ok(handler.now()) } else { Err(Box::pin(handler)) }
}

impl<K, S, T, U> Instance<K, S, T, U>
where
    K: Hash + Eq + Clone + Debug + Send + Sync + 'static,
    S: Keyable<T, U>,
    T: Send + 'static,
    U: Send + 'static,
{
    pub fn new(shared: Arc<Shared<K, S, T, U>>, queue: Arc<KeyQueue<K, T, U>>) -> Box<Self> {
        Box::new(Self {
            inbox: queue.inbox.as_ref().map(InboxReader::new),
            background: Background::new(&shared.layout, shared.router.cell()),
            shared,
            queue,
            stage: None,
            trailing: VecDeque::new(),
            copy: None,
            has_item_in_hand: false,
            idle: Timer::default(),
            turn: 0,
            phase: Phase::Serving,
            wave: None,
            has_finished: false,
        })
    }

    /// Makes stages, one after another, until the key has no more items.
    pub async fn live(mut self: Box<Self>) {
        let (queue, mut budget) = (Arc::clone(&self.queue), None);
        loop {
            let worked = unless_aborted(&queue, pin!(self.work())).await;
            let stop = Box::pin(self.wind_up(worked, &mut budget)).await;
            if stop || self.leave_if_empty() {
                return self.report(Report::Gone);
            }
        }
    }

    fn report(&self, report: Report<T, U>) {
        self.queue.common.outbox.push(report);
    }

    fn set_aside(&self, item: T, cause: BoxError) {
        self.report(Report::Dead(Box::new(DeadLetter::new(item, cause, 1))));
    }

    fn leave_if_empty(&mut self) -> bool {
        let mut live = self.shared.live.lock();
        let has_letter = self.inbox.as_mut().is_some_and(|inbox| inbox.poll(None));
        let is_empty = self.queue.items() == 0 && !has_letter && self.phase == Phase::Closing;
        let _own_task = is_empty.then(|| live.remove(&self.queue.key));
        drop(live);
        if is_empty {
            self.queue.take_all();
        }
        is_empty
    }

    async fn work(&mut self) -> StageResult {
        Box::pin(self.start()).await?;
        self.serve().await?;
        Box::pin(self.finish()).await
    }

    async fn start(&mut self) -> StageResult {
        (self.phase, self.wave, self.has_finished) = (Phase::Serving, None, false);
        self.inbox.iter().for_each(InboxReader::open);
        let (mut stage, cell) =
            (Box::new((self.shared.recipe.factory)(&self.queue.key)), self.shared.router.cell());
        (&mut *stage as &mut dyn Dispatch).attach_context(&self.shared.layout, cell);
        stage.__output().into_iter().for_each(|out| out.merge = Some(self.queue.clone()));
        for hook in [Hook::Validate, Hook::Open] {
            if self.shared.layout.hooks.contains(&hook) {
                stage.run(Call::Hook(hook)).await?;
            }
        }
        self.stage = Some(stage);
        self.conclude(Ok(()), Occasion::Reset)?;
        self.hook(Hook::Start).await
    }

    async fn finish(&mut self) -> StageResult {
        self.inbox.iter().for_each(InboxReader::close);
        self.phase = Phase::Closing;
        self.serve().await?;
        self.has_finished = true;
        self.hook(Hook::Finish).await?;
        self.serve().await
    }

    /// Handles events until the phase is over.
    async fn serve(&mut self) -> StageResult {
        while let Some(event) = poll_fn(|cx| self.poll_event(cx.waker())).await {
            if !matches!(
                event,
                Event::Call(Call::Timer(_))
                    | Event::Job(Job::Watermark(_) | Job::Flush | Job::Signal(_), _)
            ) {
                self.idle.cancel();
            }
            match event {
                Event::Job(Job::Item(item), hold) => {
                    self.announce("takes an item");
                    self.copy = self.shared.recipe.copy.map(|copy| copy(&item));
                    self.has_item_in_hand = true;
                    self.trailing.push_back((Default::default(), hold));
                    let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { break };
                    let result = match begin(stage.__handle(item)) {
                        Ok(result) => result,
                        Err(handler) => Waits::during(waits.as_ref(), handler).await,
                    };
                    self.item_handled(result)?;
                }
                other => Box::pin(self.handle(other)).await?,
            }
            if seam::choose(Choice::GiveWay).is_some() {
                seam::give_way().await;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn item_handled(&mut self, result: StageResult) -> StageResult {
        self.has_item_in_hand = false;
        let result = match (result, self.copy.take()) {
            (Err(error), Some(item)) if !error.is_fatal() => {
                self.shared.router.count_error();
                self.set_aside(item, error.into_inner());
                Ok(())
            }
            (result, _) => result,
        };
        self.conclude(result, Occasion::Arrival)?;
        self.trail();
        Ok(())
    }

    /// Puts the last job's hold behind those that the stage has taken since the one before.
    fn trail(&mut self) {
        let context = self.shared.layout.slots(|role| role == Role::Context).next();
        if let (Some(stage), Some((holds, _))) = (&mut self.stage, self.trailing.back_mut()) {
            *holds = self.background.take_holds(&mut **stage, context);
        }
    }

    fn release_holds(&mut self, waker: &Waker) {
        let are_released = |holds: &Holds| {
            holds.wake_when_released(waker);
            holds.are_released()
        };
        while self.trailing.front().is_some_and(|(holds, _)| holds.iter().all(are_released))
            && let Some((_, hold)) = self.trailing.pop_front()
        {
            self.report(Report::Release(hold));
        }
    }

    async fn handle(&mut self, event: Event<T>) -> StageResult {
        match event {
            Event::Call(call) => self.call(call).await,
            Event::Message => self.answer().await,
            Event::Feed(slot, is_plain) => self.feed(slot, is_plain).await,
            Event::Job(job, hold) => {
                self.trailing.push_back((Default::default(), hold));
                match job {
                    Job::Watermark(mark) => {
                        self.call(Call::Signal { signal: &mark, periodic: true }).await?
                    }
                    Job::Signal(signal) => {
                        self.context()
                            .into_iter()
                            .for_each(|cx| cx.signal = Some(Arc::clone(&signal.0)));
                        let (envelope, _receipt) = *signal;
                        self.call(Call::Signal { signal: &*envelope.signal, periodic: false })
                            .await?;
                        self.context().into_iter().for_each(|cx| cx.signal = None);
                    }
                    Job::Flush | Job::Item(_) => {
                        self.call(Call::Signal { signal: &(), periodic: false }).await?
                    }
                }
                self.trail();
                Ok(())
            }
        }
    }

    async fn hook(&mut self, hook: Hook) -> StageResult {
        if self.shared.layout.hooks.contains(&hook) {
            self.call(Call::Hook(hook)).await
        } else {
            Ok(())
        }
    }

    async fn call(&mut self, call: Call<'_, '_>) -> StageResult {
        self.announce("runs a handler");
        let occasion = Occasion::of(&call);
        let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { return Ok(()) };
        let result = Waits::during(waits.as_ref(), stage.run(call)).await;
        self.conclude(result, occasion)
    }

    async fn answer(&mut self) -> StageResult {
        self.announce("handles a message");
        let (waits, letter) = (self.waits(), self.inbox.as_mut().and_then(InboxReader::next));
        let (Some(stage), Some(letter)) = (&mut self.stage, letter) else { return Ok(()) };
        self.has_item_in_hand = !letter.is_asked();
        let answered = match stage.answer_plain(letter) {
            Some(answered) => answered,
            None => Waits::during(waits.as_ref(), stage.answer(letter)).await,
        };
        self.has_item_in_hand = false;
        self.conclude(answered.into_result(self.shared.router.cell()), Occasion::Arrival)?;
        self.inbox.iter_mut().for_each(|inbox| inbox.in_hand = None);
        Ok(())
    }

    async fn feed(&mut self, slot: Slot, is_plain: bool) -> StageResult {
        self.announce("takes an item from a feed");
        let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { return Ok(()) };
        let waited = AtomicBool::new(false);
        let mut slice = Slice { slot, left: 1, read_ahead: 1, waited: &waited };
        stage.__output().into_iter().for_each(|out| AnyOutput::open(out, is_plain, 1));
        let result = match is_plain {
            true => stage.run_plain(&mut slice),
            false => Waits::during(waits.as_ref(), stage.run(Call::Items(&mut slice))).await,
        };
        stage.__output().into_iter().for_each(AnyOutput::flush);
        self.conclude(result, Occasion::OwnItem(slot.field))
    }

    fn announce(&self, what: &str) {
        let (router, key) = (self.shared.router.name(), &self.queue.key);
        seam::reach(Point::Handler(router, format_args!("for the key {key:?} {what}")));
    }

    fn waits(&self) -> Option<Arc<Waits>> {
        self.inbox.as_ref().map(InboxReader::waits)
    }

    fn context(&mut self) -> Option<&mut StageContext> {
        let slot = self.shared.layout.slots(|role| role == Role::Context).next()?;
        if let Part::Context(context) = self.stage.as_mut()?.part(slot) {
            Some(context)
        } else {
            None
        }
    }

    /// Acts on what a handler returned, and on what it asked of its context.
    fn conclude(&mut self, result: StageResult, occasion: Occasion) -> StageResult {
        let (Some(stage), router) = (&mut self.stage, &self.shared.router) else { return result };
        if let Err(error) =
            self.background.adopt(&mut **stage, &self.shared.layout, occasion).and(result)
        {
            router.count_error();
            if !occasion.is_an_item() || error.is_fatal() || !router.skips_errors() {
                return Err(error);
            }
            tracing::warn!(stage = router.name(), key = ?self.queue.key, %error, "item skipped");
        }
        if let Some((finish, raised)) = self.context().and_then(StageContext::take_requests) {
            raised.into_iter().for_each(|signal| self.report(Report::Raise(signal)));
            if finish && self.phase == Phase::Serving {
                self.phase = Phase::Finishing;
            }
        }
        Ok(())
    }

    /// Its fields and its inbox take turns. `None` ends the phase.
    fn poll_event(&mut self, waker: &Waker) -> Poll<Option<Event<T>>> {
        self.release_holds(waker);
        let Self { shared, queue, inbox, stage: Some(stage), background, phase, wave, .. } = self
        else {
            return Poll::Ready(None);
        };
        let (layout, is_serving) = (&shared.layout, *phase == Phase::Serving);
        queue.listen(waker);
        let has_ended = queue.common.has_ended.load(Ordering::Acquire);
        let has_room = Arc::clone(queue).room(Some(waker)) > 0;
        let has_tasks = background.is_busy(&mut **stage, layout);
        let takes_items = is_serving && has_room && !background.is_full(&mut **stage, layout);
        let (mut input, mut has_jobs, mut is_expecting) = (Slot::default(), false, false);
        let places = layout.fields.len() + 1;
        for field in (self.turn..places).chain(0..self.turn) {
            let slot = Slot { field, member: 0 };
            let event = match layout.fields.get(field).map(|it| (it.role, stage.part(slot))) {
                None => {
                    inbox.as_mut().is_some_and(|it| it.poll(Some(waker))).then_some(Event::Message)
                }
                Some((_, Part::Timer(timer))) if *phase != Phase::Closing => {
                    is_expecting |= timer.is_set_once();
                    timer.poll_tick(waker).is_ready().then_some(Event::Call(Call::Timer(field)))
                }
                Some((_, Part::Tasks(tasks))) => {
                    (has_room && tasks.poll(waker)).then_some(Event::Call(Call::Task(field)))
                }
                Some((Role::Feed { plain, .. }, Part::Feed(feed))) if is_serving => {
                    let head = feed.head(waker, 1);
                    is_expecting |= !matches!(head, FeedHead::Unset);
                    match head {
                        FeedHead::Items(_) if takes_items => Some(Event::Feed(slot, plain)),
                        FeedHead::JustEnded => Some(Event::Call(Call::End(slot))),
                        _ => None,
                    }
                }
                Some((_, Part::Input(port))) if is_serving => {
                    let is_paused = port.is_paused();
                    let popped = queue.pop_if(|job| match job {
                        Job::Item(_) => takes_items && !is_paused,
                        _ => !is_paused && has_passed(wave, background),
                    });
                    (input, has_jobs) = (slot, is_paused || popped.as_ref().is_err_and(|it| *it));
                    popped.ok().map(|(job, hold)| Event::Job(job, hold))
                }
                Some(_) => None,
            };
            if event.is_some() {
                self.turn = field + 1;
                return Poll::Ready(event);
            }
        }
        if !is_serving {
            let is_over =
                if *phase == Phase::Closing { !has_tasks } else { has_passed(wave, background) };
            return if is_over { Poll::Ready(None) } else { Poll::Pending };
        }
        let is_quiet = !(has_jobs || has_tasks || is_expecting) && self.trailing.is_empty();
        if has_jobs || !(has_ended || (is_quiet && self.has_been_idle(waker))) {
            return Poll::Pending;
        }
        self.phase = Phase::Finishing;
        Poll::Ready(Some(Event::Call(Call::End(input))))
    }

    fn has_been_idle(&mut self, waker: &Waker) -> bool {
        let idle = self.shared.recipe.idle;
        if !self.idle.is_set() && idle != Duration::MAX {
            self.idle.after(idle);
        }
        self.idle.poll_tick(waker).is_ready()
    }

    /// Closes the stage however it has ended. Returns whether the key is to have no other.
    async fn wind_up(
        &mut self,
        worked: Option<Result<(), Failure>>,
        budget: &mut Option<Box<RestartBudget>>,
    ) -> bool {
        let (shared, queue) = (Arc::clone(&self.shared), Arc::clone(&self.queue));
        let is_aborted = worked.is_none();
        let failure = worked.and_then(Result::err).map(|failure| self.explain(failure));
        self.stage.iter_mut().filter_map(|it| it.__output()).for_each(AnyOutput::flush);
        let closed = AssertUnwindSafe(self.hook(Hook::Close)).catch_unwind().await;
        let closed = closed.map_err(Failure::Panic).and_then(|it| it.map_err(Failure::Handler));
        let failure = failure.or_else(|| closed.err().map(|failure| self.explain(failure)));
        let mut left = self.drop_stage();

        let Some((cause, is_fatal)) = failure.filter(|_| !is_aborted) else {
            if is_aborted {
                left.add_told(self.inbox.as_mut().map(|it| it.refuse_all(shared.router.failure())));
            }
            shared.leftovers.lock().append(left);
            self.trailing
                .drain(..)
                .for_each(|(_, hold)| queue.common.outbox.push(Report::Release(hold)));
            return is_aborted;
        };
        let budget = budget.get_or_insert_with(|| Box::new(shared.recipe.budget.clone()));
        let pause = budget.spend().filter(|_| !is_fatal && !self.has_finished);
        let notice = shared.recipe.notice.as_ref().filter(|_| !is_fatal);
        if pause.is_none() && notice.is_none() {
            left.add_told(self.inbox.as_mut().map(|it| it.refuse_all(Some(cause.clone()))));
            shared.leftovers.lock().append(left);
            self.report(Report::Failed(StageError::fatal(cause)));
            // No checkpoint may pass its items before the router has failed.
            unless_aborted(&queue, pin!(std::future::pending())).await;
            return true;
        }
        if let Some(pause) = pause {
            tracing::warn!(error = %cause, ?pause, "a key's stage will restart");
            shared.router.cell().restarts.fetch_add(1, Ordering::Relaxed);
            let held = left.items.iter_mut().filter(|_| shared.recipe.copy.is_some());
            for item in
                held.filter_map(|items| items.downcast_mut::<Vec<T>>()).flat_map(std::mem::take)
            {
                left.count -= 1;
                self.set_aside(item, cause.clone().into());
            }
            if left.count > 0 || !self.trailing.is_empty() && shared.recipe.copy.is_none() {
                self.report(Report::Lost(cause));
            }
            shared.router.cell().dropped.fetch_add(left.count, Ordering::Relaxed);
            self.trailing
                .drain(..)
                .for_each(|(_, hold)| queue.common.outbox.push(Report::Release(hold)));
            self.phase = Phase::Serving;
            unless_aborted(&queue, pin!(seam::pause(pause).map(Ok))).await;
            return false;
        }
        tracing::warn!(error = %cause, "a key's stage stopped");
        shared.router.cell().note_stop();
        let _own_task = shared.live.lock().remove(&queue.key);
        let (queued, holds) = queue.take_all();
        left.count += queued.len() as u64;
        left.items.push_back(Box::new(queued));
        left.add_told(self.inbox.as_mut().map(|it| it.refuse_all(Some(cause.clone()))));
        shared.router.cell().dropped.fetch_add(left.count, Ordering::Relaxed);
        let items = Undelivered::default();
        left.items.into_iter().for_each(|batch| items.add(0, false, batch));
        notice.inspect(|notice| {
            notice(queue.key.clone(), cause.with_undelivered(left.count).with_items(items))
        });
        let holds = self.trailing.drain(..).map(|(_, hold)| hold).chain(holds);
        holds.for_each(|hold| queue.common.outbox.push(Report::Release(hold)));
        true
    }

    /// Tells those whose item or message was in hand. Returns the cause, and whether it is fatal.
    fn explain(&mut self, failure: Failure) -> (Error, bool) {
        let name = self.shared.router.name();
        let (cause, is_fatal) = match failure {
            Failure::Panic(panic) => (Error::panicked(name, &*panic), false),
            Failure::Handler(error) => {
                let is_fatal = error.is_fatal();
                (Error::failed(name, error.into_inner()), is_fatal)
            }
        };
        let cause = cause.of_key(&self.queue.key);
        self.inbox.iter_mut().for_each(|inbox| inbox.fail_in_hand(&cause));
        if let Some(item) = self.copy.take() {
            self.has_item_in_hand = false;
            self.set_aside(item, cause.clone().into());
        }
        (cause, is_fatal)
    }

    fn drop_stage(&mut self) -> Leftovers {
        let layout = &self.shared.layout;
        let left = self.stage.take().map(|mut stage| Background::abandon(&mut *stage, layout));
        let mut left = left.unwrap_or_default();
        left.count += u64::from(std::mem::take(&mut self.has_item_in_hand));
        self.background = Background::new(layout, self.shared.router.cell());
        self.idle.cancel();
        left
    }
}

/// `None` once the router has gone. The caller pins the work, so that it is not kept twice.
fn unless_aborted<K, T, U>(
    queue: &KeyQueue<K, T, U>,
    work: Pin<&mut impl Future<Output = StageResult>>,
) -> impl Future<Output = Option<Result<(), Failure>>> {
    let mut work = AssertUnwindSafe(work).catch_unwind();
    poll_fn(move |cx| {
        queue.listen(cx.waker());
        if queue.common.is_aborted.load(Ordering::Acquire) {
            return Poll::Ready(None);
        }
        let polled = work.poll_unpin(cx);
        polled
            .map(|it| Some(it.map_err(Failure::Panic).and_then(|it| it.map_err(Failure::Handler))))
    })
}
