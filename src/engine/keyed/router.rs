//! The stage that gives each item to its key's queue, and sends on what the keys' stages report.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, join, select};
use teejoin_macros::Stage;
use tokio::time::Instant;

use super::instance::{Instance, Shared};
use super::outbox::Report;
use super::queue::{Common, Job, KeyQueue};
use super::set::{Key, Keyable, Live, Recipe};
use crate::engine::error::{DeadLetter, StageResult};
use crate::engine::seam;
use crate::engine::stage::{Feed, Hold, Inbox, Input, Output, StageContext, Watermark};
use crate::sync::Ordering;

const KEYS_NAMED: usize = 10;
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// How many items may wait beyond the keys' own capacity, and what happens then.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub items: usize,
    pub sheds: bool,
}

#[derive(Stage)]
#[stage(new, on_start = start, before_signal = pass_signal, on_finish = finish, on_close = close)]
#[stage(checkpoints = holds)]
#[signal(Watermark, on_watermark)]
pub(super) struct Router<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> {
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_report, inner)]
    reports: Feed<Report<T, U>>,
    #[output]
    out: Output<U>,
    #[output(optional)]
    dead_letters: Output<DeadLetter<T>>,
    #[context]
    cx: StageContext,
    key_of: Box<dyn FnMut(&T) -> K + Send>,
    budget: Budget,
    keys: Instances<K, T, U>,
    /// Until the start.
    recipe: Option<Recipe<K, S, T>>,
    #[stage(default)]
    shared: Option<Arc<Shared<K, S, T, U>>>,
    /// An item that fits nowhere. The input is paused meanwhile.
    #[stage(default)]
    blocked: Option<(K, T, Hold)>,
    /// The queue that was longest when it last grew past its capacity.
    #[stage(default)]
    longest: Option<Arc<KeyQueue<K, T, U>>>,
    #[stage(default)]
    warned: Option<Instant>,
    #[stage(default)]
    instances: usize,
    /// How many instances have yet to handle the signal in hand.
    #[stage(default)]
    receipts_due: usize,
}

/// Ends the instances, however the router goes.
pub(super) struct Instances<K, T, U> {
    pub live: Arc<Live<K, T, U>>,
    pub common: Arc<Common<T, U>>,
}

impl<K, T, U> Instances<K, T, U> {
    fn queues(&self) -> Vec<Arc<KeyQueue<K, T, U>>> {
        self.live.lock().values().map(|(queue, _)| Arc::clone(queue)).collect()
    }
}

impl<K, T, U> Drop for Instances<K, T, U> {
    fn drop(&mut self) {
        let _tasks = std::mem::take(&mut *self.live.lock());
        self.common.outbox.take_all();
    }
}

struct Receipt<T, U>(Arc<Common<T, U>>);

impl<T, U> Drop for Receipt<T, U> {
    fn drop(&mut self) {
        self.0.outbox.push(Report::Passed);
    }
}

impl<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> Router<K, S, T, U> {
    fn start(&mut self) -> StageResult {
        let (live, router, common) =
            (Arc::clone(&self.keys.live), self.cx.handle(), Arc::clone(&self.keys.common));
        let (layout, leftovers) = (S::__layout(), Default::default());
        self.shared = self
            .recipe
            .take()
            .map(|recipe| Arc::new(Shared { recipe, live, layout, router, leftovers }));
        self.reports = Feed::stream(futures::stream::poll_fn(move |cx| {
            common.outbox.poll(cx.waker()).map(Some)
        }));
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.blocked = Some(((self.key_of)(&item), item, self.cx.hold()));
        self.place(self.budget.items);
        Ok(())
    }

    /// Puts the item in hand into its key's queue, or pauses the input until it fits.
    fn place(&mut self, budget: usize) {
        let (Some(shared), Some((key, item, hold))) = (self.shared.clone(), self.blocked.take())
        else {
            return;
        };
        self.input.resume();
        let (common, mut live) = (Arc::clone(&self.keys.common), shared.live.lock());
        let Some((queue, _)) = live.get(&key) else {
            let takes_messages = !shared.layout.messages.is_empty();
            let name = || format!("{}[{key:?}]", self.cx.name()).into();
            let inbox = takes_messages.then(|| Inbox::new(name(), common.capacity));
            let queue = Arc::new(KeyQueue::new(key.clone(), inbox, common));
            queue.push(Job::Item(item), hold);
            let task = self.cx.spawn(Instance::new(Arc::clone(&shared), Arc::clone(&queue)).live());
            live.insert(key, (queue, task));
            self.instances += 1;
            return;
        };
        let items = queue.items();
        if items >= common.capacity && self.longest.as_ref().is_none_or(|it| it.items() < items) {
            self.longest = Some(Arc::clone(queue));
        }
        let fits =
            || queue.items() < common.capacity || common.excess.load(Ordering::SeqCst) < budget;
        if items < common.capacity || fits() {
            return queue.push(Job::Item(item), hold);
        }
        let longest = self.longest.clone().unwrap_or_else(|| Arc::clone(queue));
        self.warn_of(&longest);
        if !self.budget.sheds {
            common.wants_room.store(true, Ordering::SeqCst);
            if fits() {
                return queue.push(Job::Item(item), hold);
            }
            self.blocked = Some((key, item, hold));
            return self.input.pause();
        }
        // The key that has used up the budget pays, and not one that has a burst.
        let evicted = (longest.items() > items + 1).then(|| longest.pop_newest_item()).flatten();
        let (key, overflow) = match evicted {
            Some(evicted) => {
                queue.push(Job::Item(item), hold);
                (&longest.key, evicted)
            }
            None => (&key, item),
        };
        drop(live);
        let why = format!("the queue of the key {key:?} was full");
        self.dead_letters.emit(DeadLetter::new(overflow, why.into(), 0));
    }

    fn warn_of(&mut self, queue: &KeyQueue<K, T, U>) {
        let now = seam::now();
        if self.warned.is_none_or(|then| now - then >= BETWEEN_WARNINGS) {
            self.warned = Some(now);
            let effect = if self.budget.sheds {
                "its newest items are dead letters"
            } else {
                "all keys wait"
            };
            let (key, waiting) = (&queue.key, queue.items());
            tracing::warn!(
                ?key,
                waiting,
                "a key has used up the budget of waiting items, so {effect}"
            );
        }
    }

    fn on_report(&mut self, report: Report<T, U>) -> StageResult {
        match report {
            Report::Item(item) => self.out.emit(item),
            Report::Dead(letter) => self.dead_letters.emit(*letter),
            Report::Raise(signal) => self.cx.raise_boxed(signal),
            Report::Release(_hold) => {}
            Report::Passed => self.receipts_due -= 1,
            Report::Room => self.place(self.budget.items),
            Report::Gone => self.instances -= 1,
            Report::Lost(cause) => self.cx.report_loss(cause),
            Report::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Under the lock, so that no key leaves between being listed and getting its job.
    fn tell_all(&mut self, mut job: impl FnMut() -> Job<T>) -> usize {
        let live = self.keys.live.lock();
        live.values().for_each(|(queue, _)| queue.push(job(), self.cx.hold()));
        live.len()
    }

    fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        let wanted = std::any::TypeId::of::<Watermark>();
        if self.shared.as_ref().is_some_and(|it| it.layout.signals.contains(&wanted)) {
            self.tell_all(|| Job::Watermark(*watermark));
        }
        Ok(())
    }

    async fn pass_signal(&mut self) -> StageResult {
        let Some(signal) = self.cx.signal.clone() else {
            self.tell_all(|| Job::Flush);
            return Ok(());
        };
        let common = Arc::clone(&self.keys.common);
        let job = || Job::Signal(Box::new((signal.clone(), Box::new(Receipt(common.clone())))));
        self.receipts_due += self.tell_all(job);
        self.relay_while(|router| router.receipts_due > 0).await
    }

    async fn finish(&mut self) -> StageResult {
        self.place(usize::MAX);
        self.keys.common.has_ended.store(true, Ordering::Release);
        self.keys.queues().iter().for_each(|queue| queue.notify());
        self.relay_while(|router| router.instances > 0).await
    }

    /// Stops early if nothing reads the outputs.
    async fn relay_while(&mut self, is_owed: fn(&Self) -> bool) -> StageResult {
        while is_owed(self) {
            join(self.out.ready(), self.dead_letters.ready()).await;
            let report = {
                let closed = pin!(join(self.out.closed(), self.dead_letters.closed()));
                match select(closed, pin!(self.reports.recv())).await {
                    Either::Right((Some(report), _)) => report,
                    _ => break,
                }
            };
            self.on_report(report)?;
        }
        Ok(())
    }

    /// Has the instances close, and gives back all that they and their queues have.
    async fn close(&mut self) -> StageResult {
        let (common, queues) = (Arc::clone(&self.keys.common), self.keys.queues());
        common.is_aborted.store(true, Ordering::Release);
        let keys: Vec<_> = queues.iter().map(|queue| &queue.key).take(KEYS_NAMED).collect();
        if self.keys.common.has_ended.load(Ordering::Relaxed) && !keys.is_empty() {
            tracing::warn!(count = queues.len(), ?keys, "some keys had not drained");
        }
        let mut queued = Vec::new();
        for queue in &queues {
            queued.append(&mut queue.take_all().0);
            queue.notify();
        }
        queued.extend(self.blocked.take().map(|(_, item, _)| item));
        // First, in case an instance never closes.
        self.cx.give_back(queued);
        while self.take_leftovers() > 0 {
            match self.reports.recv().await {
                Some(Report::Item(item)) => self.cx.give_back([item]),
                Some(Report::Dead(letter)) => self.cx.give_back([*letter]),
                Some(Report::Gone) | None => self.instances -= 1,
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Moves what the instances have left to the context, ahead of the queued items. It is done as they go,
    /// since `close` may be cut short. Returns how many instances remain.
    fn take_leftovers(&mut self) -> usize {
        if let Some(shared) = &self.shared {
            let (all, own) = (std::mem::take(&mut *shared.leftovers.lock()), &self.cx.leftovers);
            own.lock().put_ahead(all);
        }
        self.instances
    }
}
