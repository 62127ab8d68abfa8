//! Work that waits, and does not keep its stage waiting.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::{self, BoxFuture, Join, Ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::erased::AnyTasks;
use super::owner::{Adoption, Owner, Ticket};
use super::{Field, Gate, Part, Task};

const DEFAULT_LIMIT: usize = 64;

/// Futures whose results go to a handler. Declared as `#[tasks(on_x)] x: Tasks<T>`.
///
/// This is how a stage waits and stays free for messages, timers and other items. Each future is a
/// task of its own, and the handler gets the results as they come.
///
/// - While the set [is full](Self::is_full), the stage takes no items. The default limit is 64.
/// - The stage finishes only when all have been handled. Signals, watermarks and checkpoints stay
///   behind the tasks spawned before them, and for those that their handler spawns in turn.
/// - A panic in a task is the stage's. A failure or an abort cancels the tasks, and counts each as
///   one [undelivered](crate::Error::undelivered) item.
pub struct Tasks<T> {
    limit: usize,
    /// Those past the limit, and those spawned before the stage has seen this set.
    unstarted: VecDeque<(BoxFuture<'static, T>, Option<Ticket>)>,
    running: Option<FuturesUnordered<Running<T>>>,
    finished: Option<(T, Ticket)>,
    /// One has panicked, and still counts.
    has_panicked: bool,
    adoption: Option<Adoption>,
}

type Running<T> = Join<Task<std::thread::Result<T>>, Ready<Ticket>>;

impl<T> Tasks<T> {
    /// A set that runs up to `limit` futures at a time, and at least 1.
    pub fn new(limit: usize) -> Self {
        let (unstarted, running, finished, adoption) = Default::default();
        Self { limit: limit.max(1), unstarted, running, finished, has_panicked: false, adoption }
    }

    /// How many futures have been spawned whose results have not been handled.
    pub fn len(&self) -> usize {
        self.unstarted.len() + self.started()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it has reached its limit. Only items wait for room, so a handler of messages or
    /// timers should ask this.
    pub fn is_full(&self) -> bool {
        self.len() >= self.limit
    }

    /// Cancels all the futures, and says how many there were. They count as no loss, so call it
    /// before you [give back](crate::StageContext::give_back) their items.
    pub fn cancel(&mut self) -> usize {
        let count = self.len();
        self.unstarted.clear();
        (self.running, self.finished, self.has_panicked) = (None, None, false);
        count
    }

    fn started(&self) -> usize {
        self.running.as_ref().map_or(0, FuturesUnordered::len)
            + usize::from(self.finished.is_some() || self.has_panicked)
    }

    /// The result for the handler. Not public API.
    #[doc(hidden)]
    pub fn __take(&mut self) -> Option<T> {
        let (result, ticket) = self.finished.take()?;
        self.adoption.as_ref()?.owner.tickets.lock().in_hand = Some(ticket);
        Some(result)
    }
}

impl<T: Send + 'static> Tasks<T> {
    /// Starts a future. Past the limit, it starts when an earlier one has been handled.
    pub fn spawn(&mut self, work: impl Future<Output = T> + Send + 'static) {
        self.unstarted.push_back((work.boxed(), self.adoption.as_ref().map(Adoption::ticket)));
        self.start();
    }

    fn start(&mut self) {
        while let Some(adoption) = self.adoption.as_ref().filter(|_| self.started() < self.limit)
            && let Some((work, ticket)) = self.unstarted.pop_front()
        {
            let task = adoption.owner.stage.spawn(AssertUnwindSafe(work).catch_unwind());
            let ticket = future::ready(ticket.unwrap_or_else(|| adoption.ticket()));
            self.running.get_or_insert_default().push(future::join(task, ticket));
        }
    }
}

impl<T: Send + 'static> AnyTasks for Tasks<T> {
    fn adopt(&mut self, owner: &Arc<Owner>, field: usize) {
        Adoption::renew(&mut self.adoption, owner, field);
        let unticketed = self.unstarted.iter_mut().take_while(|(_, ticket)| ticket.is_none());
        unticketed.for_each(|(_, ticket)| *ticket = self.adoption.as_ref().map(Adoption::ticket));
        self.start();
    }

    fn poll(&mut self, waker: &Waker) -> bool {
        if let Some(running) = self.running.as_mut().filter(|_| self.finished.is_none())
            && let Poll::Ready(Some((result, ticket))) =
                running.poll_next_unpin(&mut Context::from_waker(waker))
        {
            self.has_panicked = result.is_err();
            self.finished = Some((result.unwrap_or_else(|panic| resume_unwind(panic)), ticket));
        }
        self.finished.is_some()
    }

    fn len(&self) -> usize {
        Tasks::len(self)
    }

    fn is_full(&self) -> bool {
        Tasks::is_full(self)
    }
}

impl<T> Drop for Tasks<T> {
    fn drop(&mut self) {
        self.adoption
            .iter()
            .filter(|_| !self.is_empty())
            .for_each(|it| it.report_overwritten(true));
    }
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self::new(DEFAULT_LIMIT)
    }
}

impl<T> fmt::Debug for Tasks<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("len", &self.len()).field("limit", &self.limit).finish()
    }
}

impl<T: Send + 'static> Field for Tasks<T> {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Tasks(self)
    }
}

impl<T> Gate for Tasks<T> {
    #[inline]
    fn is_open(&self, _: bool) -> bool {
        self.adoption.is_some() && !self.is_full()
    }
}
