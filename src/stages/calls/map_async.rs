//! Overlapping calls that cannot fail.

use std::hash::Hash;
use std::sync::Arc;

use super::{Order, Slots};
use crate::prelude::*;
use crate::sync::Mutex;

impl<T: Send + 'static> Flow<T> {
    /// Makes an async call for each item, up to `limit` at a time. The results keep the items' order.
    ///
    /// The calls are spread over one task per worker thread, so they run in parallel and advance
    /// while the stage waits for room. Emits when the oldest call has returned, and a signal waits
    /// for the calls before it. Backpressures while `limit` results are owed. Finishes when its
    /// input has ended and the last result is sent.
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
        mut call: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<C::Output>
    where
        C: Future<Output: Send + 'static> + Send + 'static,
    {
        self.overlap("map_async", limit, Order::Input, move |_, item| call(item))
    }

    /// Like [`map_async`](Self::map_async), but a slow call holds no other result back.
    ///
    /// Emits when any call has returned, and a signal waits for the calls before it. Backpressures
    /// while `limit` results are owed. Finishes when its input has ended and the last result is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let doubled = p.iter(1..=3).map_async_unordered(8, |n| async move { n * 2 });
    /// let sum = doubled.fold(0, |sum, n| sum + n);
    /// p.run().await?;
    /// assert_eq!(sum.get()?, 12);
    /// # Ok(()) }
    /// ```
    pub fn map_async_unordered<C>(
        self,
        limit: usize,
        mut call: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<C::Output>
    where
        C: Future<Output: Send + 'static> + Send + 'static,
    {
        let kind = "map_async_unordered";
        self.overlap(kind, limit, Order::Completion, move |_, item| call(item))
    }

    /// Like [`map_async`](Self::map_async), but only items with the same key keep their order.
    /// Their calls run one after another, so their effects are in order too.
    ///
    /// Keys take turns at the `limit` calls, and items that wait for their key use none. Beyond
    /// `limit` items, the stage takes in as many as the [`capacity`](Flow::capacity) of its input, or
    /// `limit` again if that is more. So a slow key holds up no other until that many wait.
    ///
    /// Emits when any call has returned, and a signal waits for the calls before it. Backpressures
    /// while it holds all the items that it may, and warns once a minute if that leaves calls
    /// unused. Finishes when its input has ended and the last result is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let steps = p.iter([("ann", 1), ("bo", 1), ("ann", 2)]);
    /// let saved = steps.map_async_by_key(8, |step| step.0, |step| async move { step });
    /// let of_ann = saved.filter(|step| step.0 == "ann").collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(of_ann.get()?, [("ann", 1), ("ann", 2)]);
    /// # Ok(()) }
    /// ```
    pub fn map_async_by_key<K: Hash + Eq, C>(
        self,
        limit: usize,
        key: impl FnMut(&T) -> K + Send + 'static,
        call: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<C::Output>
    where
        C: Future<Output: Send + 'static> + Send + 'static,
    {
        let (slots, call) = (Slots::new(limit), Arc::new(Mutex::new(call)));
        let order = Order::per_key(Arc::clone(&slots), key);
        self.overlap("map_async_by_key", limit, order, move |_, item| {
            let (slots, call) = (Arc::clone(&slots), Arc::clone(&call));
            async move { slots.call(|| call.lock()(item)).await }
        })
    }

    /// Calls a function that blocks for each item, up to `limit` at a time, on tokio's blocking
    /// threads. The results keep the items' order.
    ///
    /// Emits, backpressures and finishes as [`map_async`](Self::map_async) does. A call that has
    /// begun cannot be cancelled: the run waits for it, or after an abort names the stage as
    /// [stuck](crate::Error::stuck).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let found = p.iter([".", "no such file"]).map_blocking(4, |path| std::fs::metadata(path).is_ok());
    /// let found = found.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(found.get()?, [true, false]);
    /// # Ok(()) }
    /// ```
    pub fn map_blocking<U: Send + 'static>(
        self,
        limit: usize,
        call: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Flow<U> {
        let call = Arc::new(call);
        self.overlap("map_blocking", limit, Order::Input, move |cx, item| {
            let call = Arc::clone(&call);
            cx.spawn_blocking(move || call(item))
        })
    }
}
