//! Overlapping calls whose results keep their order.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};

use futures::future::{Either, select};

use crate::Hold;
use crate::prelude::*;
use crate::stage::Task;
use crate::sync::Mutex;

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start)]
#[stage(on_signal = drain, on_finish = drain)]
struct MapAsync<T, U: Send + 'static, C, F>
where
    C: Future<Output = U> + Send + 'static,
    F: FnMut(T) -> C,
{
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_result, __inner)]
    results: Feed<U>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    /// Shared with the feed, which waits for the oldest.
    calls: Arc<Mutex<VecDeque<Task<U>>>>,
    /// One for each call whose result has not been sent.
    holds: VecDeque<Hold>,
    limit: usize,
    call: F,
}

impl<T, U: Send + 'static, C, F> MapAsync<T, U, C, F>
where
    C: Future<Output = U> + Send + 'static,
    F: FnMut(T) -> C,
{
    fn validate(&mut self) -> StageResult {
        crate::stages::at_least_one("limit", self.limit)
    }

    fn start(&mut self) -> StageResult {
        let calls = Arc::clone(&self.calls);
        self.results = Feed::stream(futures::stream::poll_fn(move |cx| {
            let mut calls = calls.lock();
            // Needs no waker: a feed is polled again after every handler.
            let Some(oldest) = calls.front_mut() else { return Poll::Pending };
            let result = ready!(Pin::new(oldest).poll(cx));
            calls.pop_front();
            Poll::Ready(Some(result))
        }));
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        let call = self.cx.spawn((self.call)(item));
        self.calls.lock().push_back(call);
        self.holds.push_back(self.cx.hold());
        if self.holds.len() == self.limit {
            self.input.pause();
        }
        Ok(())
    }

    fn on_result(&mut self, result: U) -> StageResult {
        self.out.emit(result);
        self.holds.pop_front();
        self.input.resume();
        Ok(())
    }

    async fn drain(&mut self) -> StageResult {
        while !self.holds.is_empty() {
            self.out.ready().await;
            let result = match select(pin!(self.out.closed()), pin!(self.results.recv())).await {
                Either::Right((Some(result), _)) => result,
                _ => break,
            };
            self.on_result(result)?;
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Makes an async call for each item, up to `limit` at a time. The results keep the items' order.
    ///
    /// Each call is a task, so it advances while the stage waits for room. Emits when the oldest
    /// call has returned, and a signal waits for the calls before it. Backpressures while `limit`
    /// results are owed. Finishes when its input has ended and the last result is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let doubled = p.iter(1..=3).map_async(8, |n| async move { n * 2 }).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(doubled.get()?, [2, 4, 6]);
    /// # Ok(()) }
    /// ```
    pub fn map_async<C>(
        self,
        limit: usize,
        call: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<C::Output>
    where
        C: Future<Output: Send + 'static> + Send + 'static,
    {
        let (input, results, out, cx, calls, holds) = Default::default();
        self.then("map_async", MapAsync { input, results, out, cx, calls, holds, limit, call })
    }
}
