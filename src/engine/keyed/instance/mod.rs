//! The task of one key: a stage loop that is small enough to have a hundred thousand of.
//!
//! Its future stays small because whatever happens seldom is boxed.

mod handlers;
mod select;
mod wind_up;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use super::outbox::Report;
use super::queue::KeyQueue;
use super::set::{Key, Keyable, Live, Recipe};
use crate::engine::error::{BoxError, DeadLetter, StageResult};
use crate::engine::stage::{
    Background, Call, Dispatch, Hold, Holds, Hook, InboxReader, Layout, Leftovers, Occasion,
    StageHandle, Timer, Wave,
};
use crate::sync::Mutex;
use wind_up::unless_aborted;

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

impl<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> Instance<K, S, T, U> {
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
}
