//! One flow into two, which may differ in type.

use std::any::Any;
use std::sync::Arc;

use crate::prelude::*;

#[derive(Stage)]
struct Partition<T, M, R, F: FnMut(T) -> Result<M, R>> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    matched: Output<M>,
    #[output]
    rest: Output<R>,
    test: F,
}

impl<T, M, R, F: FnMut(T) -> Result<M, R>> Partition<T, M, R, F> {
    fn on_item(&mut self, item: T) -> StageResult {
        match (self.test)(item) {
            Ok(item) => self.matched.emit(item),
            Err(item) => self.rest.emit(item),
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Splits the flow into the items for which `matches` holds, and the rest.
    ///
    /// Emits, backpressures and finishes like [`partition_map`](Self::partition_map).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let (even, odd) = p.iter(1..=5).partition(|n| n % 2 == 0);
    /// let (even, odd) = (even.collect::<Vec<_>>(), odd.collect::<Vec<_>>());
    /// p.run().await?;
    /// assert_eq!((even.get()?, odd.get()?), (vec![2, 4], vec![1, 3, 5]));
    /// # Ok(()) }
    /// ```
    pub fn partition(self, mut matches: impl FnMut(&T) -> bool + Send + 'static) -> (Self, Self) {
        self.in_two("partition", move |item| if matches(&item) { Ok(item) } else { Err(item) })
    }

    /// Splits the flow into what `test` returns as `Ok`, and what it returns as `Err`.
    ///
    /// To switch on an enum, take out one variant a call. The last rest has what none matched.
    ///
    /// Emits each item as it comes, and backpressures while either open output is full. A closed
    /// branch does not stop the other. Finishes with its input, or when both branches are closed.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// #[derive(Debug, PartialEq)]
    /// enum Event {
    ///     Key(char),
    ///     Quit,
    /// }
    ///
    /// let p = Pipeline::new();
    /// let events = p.iter([Event::Key('h'), Event::Key('i'), Event::Quit]);
    /// let (keys, rest) = events.partition_map(|event| match event {
    ///     Event::Key(key) => Ok(key),
    ///     other => Err(other),
    /// });
    /// let (text, rest) = (keys.collect::<String>(), rest.collect::<Vec<_>>());
    /// p.run().await?;
    /// assert_eq!((text.get()?, rest.get()?), ("hi".to_owned(), vec![Event::Quit]));
    /// # Ok(()) }
    /// ```
    pub fn partition_map<M: Send + 'static, R: Send + 'static>(
        self,
        test: impl FnMut(T) -> Result<M, R> + Send + 'static,
    ) -> (Flow<M>, Flow<R>) {
        self.in_two("partition_map", test)
    }

    fn in_two<M: Send + 'static, R: Send + 'static>(
        self,
        kind: &str,
        test: impl FnMut(T) -> Result<M, R> + Send + 'static,
    ) -> (Flow<M>, Flow<R>) {
        let (input, matched, rest) = Default::default();
        let ports = self.pipeline().add_unnamed(kind, Partition { input, matched, rest, test });
        self.to(ports.input);
        (ports.matched, ports.rest)
    }
}

impl Flow<Box<dyn Any + Send>> {
    /// Splits the flow into the items of type `U`, and the rest, which can be split again.
    ///
    /// Emits, backpressures and finishes like [`partition_map`](Self::partition_map).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let items: [Box<dyn std::any::Any + Send>; 2] = [Box::new(7_u8), Box::new("seven")];
    /// let (bytes, rest) = p.iter(items).downcast::<u8>();
    /// let bytes = bytes.collect::<Vec<_>>();
    /// rest.for_each(drop);
    /// p.run().await?;
    /// assert_eq!(bytes.get()?, [7]);
    /// # Ok(()) }
    /// ```
    pub fn downcast<U: Any + Send>(self) -> (Flow<U>, Self) {
        self.in_two("downcast", |item| item.downcast().map(|item| *item))
    }
}

impl Flow<Arc<dyn Any + Send + Sync>> {
    /// Splits a flow of shared items into those of type `U`, and the rest.
    ///
    /// Emits, backpressures and finishes like [`partition_map`](Self::partition_map).
    ///
    /// ```
    /// # use std::{any::Any, sync::Arc};
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let items: [Arc<dyn Any + Send + Sync>; 2] = [Arc::new('a'), Arc::new(0.5)];
    /// let (letters, rest) = p.iter(items).downcast::<char>();
    /// let text = letters.map(|letter| *letter).collect::<String>();
    /// rest.for_each(drop);
    /// p.run().await?;
    /// assert_eq!(text.get()?, "a");
    /// # Ok(()) }
    /// ```
    pub fn downcast<U: Any + Send + Sync>(self) -> (Flow<Arc<U>>, Self) {
        self.in_two("downcast", Arc::downcast)
    }
}
