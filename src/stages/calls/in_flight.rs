//! The calls that have started: the tasks that poll them, and which result is the next to leave.
//!
//! A task per call costs more than a short call does, so calls share one task per worker thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::future::{self, Join, Ready};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};

use crate::extend::{Task, workers};
use crate::sync::Mutex;
use crate::{Hold, StageContext};

/// Stays with an item from its arrival until its result is sent.
pub(super) struct Ticket {
    pub _hold: Hold,
    /// The hash of its key, if calls are ordered by key.
    pub key: Option<u64>,
}

/// Dropping it cancels the calls.
pub(super) struct InFlight<C: Future> {
    shared: Arc<Mutex<Shared<C>>>,
    tasks: Vec<Task<()>>,
}

struct Shared<C: Future> {
    runners: Vec<Runner<C>>,
    keeps_order: bool,
    /// In input order it has a gap for every call that has not returned.
    results: VecDeque<Option<(C::Output, Ticket)>>,
    results_taken: u64,
    reader: Option<Waker>,
}

struct Runner<C: Future> {
    new_calls: Vec<Call<C>>,
    load: usize,
    waker: Option<Waker>,
}

/// A call, with its place in input order and its ticket.
type Call<C> = Join<C, Ready<(u64, Ticket)>>;

impl<C: Future<Output: Send> + Send + 'static> InFlight<C> {
    pub fn new(keeps_order: bool) -> Self {
        let (runners, results, results_taken, reader) = Default::default();
        let shared = Shared { runners, keeps_order, results, results_taken, reader };
        Self { shared: Arc::new(Mutex::new(shared)), tasks: Vec::new() }
    }

    /// Starts the tasks for up to `limit` calls, and gives the results.
    pub fn start(
        &mut self,
        cx: &StageContext,
        limit: usize,
    ) -> impl Stream<Item = (C::Output, Ticket)> + use<C> {
        let workers = workers();
        for index in 0..workers.min(limit) {
            self.shared.lock().runners.push(Runner { new_calls: Vec::new(), load: 0, waker: None });
            self.tasks.push(cx.spawn(run_calls(Arc::clone(&self.shared), index)));
        }
        let shared = Arc::clone(&self.shared);
        futures::stream::poll_fn(move |cx| shared.lock().poll_result(cx))
    }

    /// Gives a call to the task that has the fewest.
    pub fn push(&mut self, call: C, ticket: Ticket) {
        let mut shared = self.shared.lock();
        let place = shared.results_taken + shared.results.len() as u64;
        if shared.keeps_order {
            shared.results.push_back(None);
        }
        let runner = shared.runners.iter_mut().min_by_key(|runner| runner.load);
        let waker = runner.and_then(|runner| {
            runner.load += 1;
            runner.new_calls.push(future::join(call, future::ready((place, ticket))));
            runner.waker.take()
        });
        drop(shared);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<C: Future> Shared<C> {
    fn poll_result(&mut self, cx: &Context<'_>) -> Poll<Option<(C::Output, Ticket)>> {
        if self.results.front().is_some_and(Option::is_some) {
            self.results_taken += 1;
            return Poll::Ready(self.results.pop_front().flatten());
        }
        if !self.reader.as_ref().is_some_and(|reader| reader.will_wake(cx.waker())) {
            self.reader = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Gives the reader's waker if the result is the next to leave.
    fn file(&mut self, place: u64, result: (C::Output, Ticket)) -> Option<Waker> {
        if self.keeps_order {
            self.results[(place - self.results_taken) as usize] = Some(result);
        } else {
            self.results.push_back(Some(result));
        }
        self.reader.take_if(|_| self.results[0].is_some())
    }
}

async fn run_calls<C: Future>(shared: Arc<Mutex<Shared<C>>>, index: usize) {
    let mut calls = FuturesUnordered::new();
    let mut new_calls = Vec::new();
    // A poll handles no more calls than it starts with, so it is bounded by the limit.
    std::future::poll_fn(move |cx| {
        {
            let runner = &mut shared.lock().runners[index];
            std::mem::swap(&mut runner.new_calls, &mut new_calls);
            runner.waker.get_or_insert_with(|| cx.waker().clone());
        }
        calls.extend(new_calls.drain(..));
        while let Some((result, (place, ticket))) = ready!(calls.poll_next_unpin(cx)) {
            let mut shared = shared.lock();
            shared.runners[index].load -= 1;
            let reader = shared.file(place, (result, ticket));
            drop(shared);
            reader.into_iter().for_each(Waker::wake);
        }
        Poll::Pending
    })
    .await
}
