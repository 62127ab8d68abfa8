//! A released batch, as the threads of a pool work through it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::pool::{Account, RunningPool, real_time};
use crate::extend::{StageHandle, TaskGuard};
use crate::sync::{AtomicBool, Mutex, Ordering};

pub(super) enum Work<T, U> {
    PerItem(Box<dyn Fn(T) -> U + Send + Sync>),
    PerBatch(Box<dyn Fn(Vec<T>) -> U + Send + Sync>),
}

pub(super) struct Numbered<T> {
    pub number: u64,
    pub arrival: Instant,
    pub item: T,
}

/// The fate of the item with this number. The last item of a batch's call carries its result.
pub(super) type Done<U> = (u64, Fate<U>);

pub(super) enum Fate<U> {
    Processed(Option<U>),
    Shed,
}

/// What all the batches of a stage share.
pub(super) struct Handler<T, U> {
    pub work: Work<T, U>,
    /// The deadline and the cost of an item, if late items are shed.
    pub shedding: Option<(Duration, Duration)>,
    pub results: mpsc::UnboundedSender<Done<U>>,
    pub cancelled: AtomicBool,
}

struct Job<T, U> {
    handler: Arc<Handler<T, U>>,
    items: Mutex<std::vec::IntoIter<Numbered<T>>>,
    account: Option<Arc<Account>>,
    released: std::time::Instant,
    runtime: Option<Handle>,
    /// Last, so that the items are dropped before the run stops waiting.
    owner: TaskGuard,
}

impl<T: Send + 'static, U: Send + 'static> Handler<T, U> {
    pub fn release(
        self: &Arc<Self>,
        batch: Vec<Numbered<T>>,
        workers: &Arc<RunningPool>,
        stage: &StageHandle,
    ) {
        let calls = if let Work::PerItem(_) = self.work { batch.len() } else { 1 };
        let job = Arc::new(Job {
            handler: Arc::clone(self),
            items: Mutex::new(batch.into_iter()),
            account: workers.account.clone(),
            released: real_time(),
            runtime: Handle::try_current().ok(),
            owner: stage.track_task(),
        });
        for _ in 0..calls.min(workers.size) {
            let job = Arc::clone(&job);
            workers.spawn(move || job.work());
        }
    }
}

impl<T, U> Job<T, U> {
    fn work(&self) {
        // For the stage's clock, which a test may have paused.
        let _in_runtime = self.runtime.as_ref().map(Handle::enter);
        if self.owner.catching(|| while self.next_call().is_some() {}).is_none() {
            self.handler.cancelled.store(true, Ordering::Relaxed);
        }
    }

    fn next_call(&self) -> Option<()> {
        let cancelled = &self.handler.cancelled;
        if cancelled.load(Ordering::Relaxed) || self.items.lock().len() == 0 {
            return None;
        }
        let Some(account) = &self.account else { return self.call() };
        let begun =
            account.spend(self.released, cancelled, || self.call().map(|()| real_time()))??;
        if let Work::PerBatch(_) = self.handler.work {
            // The call may have handed work to the other threads.
            let (account, released) = (Arc::clone(account), self.released);
            rayon::spawn_broadcast(move |_| account.charge(released, begun));
        }
        Some(())
    }

    /// Whether an item would be late after so many items' work.
    fn is_hopeless(&self, arrival: Instant, items: usize) -> bool {
        self.handler.shedding.is_some_and(|(deadline, cost)| {
            let work = cost.saturating_mul(items.try_into().unwrap_or(u32::MAX));
            arrival.elapsed().saturating_add(work) > deadline
        })
    }

    fn call(&self) -> Option<()> {
        let report = |number, fate| self.handler.results.send((number, fate)).ok();
        match &self.handler.work {
            Work::PerItem(call) => {
                let Numbered { number, arrival, item } = self.items.lock().next()?;
                let is_shed = self.is_hopeless(arrival, 1);
                report(number, if is_shed { Fate::Shed } else { Fate::Processed(Some(call(item))) })
            }
            Work::PerBatch(call) => {
                let batch = std::mem::take(&mut *self.items.lock());
                let (mut left, mut numbers, mut items) = (batch.len(), Vec::new(), Vec::new());
                for Numbered { number, arrival, item } in batch {
                    if self.is_hopeless(arrival, left) {
                        left -= 1;
                        report(number, Fate::Shed)?;
                    } else {
                        numbers.push(number);
                        items.push(item);
                    }
                }
                let (&last, others) = numbers.split_last()?;
                report(last, Fate::Processed(Some(call(items))))?;
                others.iter().try_for_each(|&number| report(number, Fate::Processed(None)))
            }
        }
    }
}
