//! The real-time stage: the receiver, the timer, and the sending of results in order.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::collector::Collector;
use super::job::{Done, Fate, Handler, Numbered, Work};
use super::pool::RunningPool;
use super::{Batching, Latency, Overload, Timing};
use crate::Hold;
use crate::prelude::*;
use crate::stages::{all_of, unless};
use crate::sync::{AtomicBool, Ordering};

/// An item whose result has not been sent.
struct Owed<U> {
    arrival: Instant,
    bytes: usize,
    fate: Option<Fate<U>>,
    _hold: Hold,
}

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start, before_signal = drain, on_finish = drain)]
#[stage(on_close = close, checkpoints = holds)]
struct Realtime<T: Send + 'static, U: Send + 'static> {
    #[input(on_item)]
    input: Input<T>,
    #[timer(on_timeout)]
    timer: Timer,
    #[feed(on_done, inner)]
    results: Feed<Done<U>>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    options: Batching<T>,
    open: Collector<Numbered<T>, Instant>,
    owed: VecDeque<Owed<U>>,
    /// The number of the first that is owed.
    first: u64,
    handler: Arc<Handler<T, U>>,
    workers: Option<Arc<RunningPool>>,
}

impl<T: Send + 'static, U: Send + 'static> Realtime<T, U> {
    /// Starts the pool here, where its threads inherit no receiver's schedule.
    fn validate(&mut self) -> StageResult {
        if matches!(self.handler.work, Work::PerBatch(_))
            && self.options.pool.has_background_threads()
        {
            return Err(
                "with one call for a batch, `or_in_background` needs a pool of one thread".into()
            );
        }
        let started = self.options.pool.start().map(|workers| self.workers = workers);
        all_of([self.options.validate(), started.map_err(StageError::from)])
    }

    fn start(&mut self) -> StageResult {
        let workers = self.workers.as_ref().ok_or("its pool's schedule was refused")?;
        workers.fallback.iter().for_each(|why| self.cx.fall_back(why));
        self.record(|_| {});
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        let now = Instant::now();
        let arrival = self.options.arrival.as_mut().map_or(now, |of| of(&item).min(now));
        let number = self.first + self.owed.len() as u64;
        let bytes = self.options.bytes.add(&item);
        self.owed.push_back(Owed { arrival, bytes, fate: None, _hold: self.cx.hold() });
        if self.owed.len() >= self.options.backlog || self.options.bytes.is_full() {
            self.input.pause();
        }
        let is_full = self.open.push(Numbered { number, arrival, item }, arrival);
        match self.open.due() {
            Some(due) if !is_full && !self.options.bytes.is_full() => self.timer.at(due),
            _ => self.release(),
        }
        Ok(())
    }

    fn on_timeout(&mut self) -> StageResult {
        let lateness = self.open.due().map(|due| due.elapsed());
        self.release();
        self.record(|latency| lateness.into_iter().for_each(|late| latency.timer.record(late)));
        Ok(())
    }

    fn release(&mut self) {
        self.timer.cancel();
        let batch = self.open.release();
        if let Some(workers) = self.workers.as_ref().filter(|_| !batch.is_empty()) {
            self.handler.release(batch, workers, &self.cx);
        }
    }

    fn on_done(&mut self, (number, fate): Done<U>) -> StageResult {
        self.owed[(number - self.first) as usize].fate = Some(fate);
        while let Some(fate) = self.owed.front_mut().and_then(|owed| owed.fate.take()) {
            let shed = matches!(fate, Fate::Shed);
            if let Fate::Processed(Some(result)) = fate {
                self.out.emit(result);
            }
            self.first += 1;
            if let Some(owed) = self.owed.pop_front() {
                self.options.bytes.release(owed.bytes);
                self.account(owed.arrival, shed);
            }
            if !self.options.bytes.is_full() {
                self.input.resume();
            }
        }
        Ok(())
    }

    fn account(&mut self, arrival: Instant, shed: bool) {
        let latency = arrival.elapsed();
        let missed = !shed && self.options.deadline.is_some_and(|deadline| latency > deadline);
        self.cx.count_dropped(shed.into());
        self.record(|metrics| {
            metrics.misses += u64::from(missed);
            if shed { metrics.shed += 1 } else { metrics.items.record(latency) }
        });
        if let Some(observer) = &mut self.options.observer {
            observer(Timing { arrival, latency, missed, shed });
        }
    }

    fn record(&self, record: impl FnOnce(&mut Latency)) {
        self.cx.record(record);
    }

    async fn drain(&mut self) -> StageResult {
        self.release();
        while !self.owed.is_empty() {
            self.out.ready().await;
            let next = unless(self.out.closed(), self.results.recv()).await;
            let Some(done) = next.flatten() else { break };
            self.on_done(done)?;
        }
        // Any still owed have no reader, so the stage is about to stop.
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.owed.len() as u64);
        Ok(())
    }
}

impl<T: Send + 'static, U: Send + 'static> Drop for Realtime<T, U> {
    fn drop(&mut self) {
        self.handler.cancelled.store(true, Ordering::Relaxed);
        self.workers
            .iter()
            .filter_map(|workers| workers.account.as_ref())
            .for_each(|account| account.wake_waiters());
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Gathers items into batches, and calls `call` for each item on the threads of a
    /// [`Pool`](super::Pool), in parallel. The results keep the items' order. Needs the feature
    /// `realtime`.
    ///
    /// Releases a batch when it is full or its timeout ends, before a signal, and at the end. Emits
    /// when the oldest call has returned. Backpressures at its [backlog](Batching::max_backlog).
    /// Finishes when its input has ended and the last result is sent. A call that has begun cannot
    /// be cancelled. It should not use rayon itself, which would get round the budget.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// use teejoin::realtime::Batching;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let batching = Batching::new(2, Duration::from_millis(10));
    /// let squares = p.iter(1..=3).map_realtime(batching, |n| n * n).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(squares.get()?, [1, 4, 9]);
    /// # Ok(()) }
    /// ```
    pub fn map_realtime<U: Send + 'static>(
        self,
        batching: Batching<T>,
        call: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Flow<U> {
        self.realtime("map_realtime", batching, Work::PerItem(Box::new(call)))
    }

    /// Like [`map_realtime`](Self::map_realtime), with one call and one result for each batch.
    /// rayon's parallel iterators run on the same pool when `call` uses them.
    pub fn map_realtime_batches<U: Send + 'static>(
        self,
        batching: Batching<T>,
        call: impl Fn(Vec<T>) -> U + Send + Sync + 'static,
    ) -> Flow<U> {
        self.realtime("map_realtime_batches", batching, Work::PerBatch(Box::new(call)))
    }

    fn realtime<U: Send + 'static>(
        self,
        kind: &str,
        options: Batching<T>,
        work: Work<T, U>,
    ) -> Flow<U> {
        let (sender, mut results) = mpsc::unbounded_channel();
        let deadline = options.deadline.filter(|_| options.overload == Overload::Shed);
        let (shedding, cancelled) =
            (deadline.map(|deadline| (deadline, options.cost)), AtomicBool::new(false));
        let handler = Arc::new(Handler { work, shedding, results: sender, cancelled });
        let results = Feed::stream(futures::stream::poll_fn(move |cx| results.poll_recv(cx)));
        let (open, schedule) =
            (Collector::new(options.size, options.timeout), options.pool.receivers_schedule());
        let (input, timer, out, cx, owed, first, workers) = Default::default();
        let stage = Realtime {
            input,
            timer,
            results,
            out,
            cx,
            options,
            open,
            owed,
            first,
            handler,
            workers,
        };
        let flow = self.then(kind, stage);
        match schedule {
            Some(schedule) => flow.scheduled(schedule),
            None => flow,
        }
    }
}
