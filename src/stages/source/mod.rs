//! Stages that bring items in.

use futures::Stream;

use crate::extend::Slice;
use crate::prelude::*;

#[derive(Stage)]
struct Source<T> {
    #[feed(on_item, on_chunk = on_chunk)]
    items: Feed<T>,
    #[output]
    out: Output<T>,
}

impl<T> Source<T> {
    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit(item);
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        slice.pass_whole(&mut self.items, &mut self.out)
    }
}

impl Pipeline {
    /// Adds a source of an iterator's items. It must not wait for anything that can take long.
    ///
    /// Emits while there is room. Finishes when the iterator does, or at shutdown.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let all = p.iter(1..=3).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn iter<I>(&self, items: I) -> Flow<I::Item>
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        self.feed("iter", Feed::iter(items))
    }

    /// Adds a source of a stream's items.
    ///
    /// Emits each item as it comes, and reads one item ahead of a full pipe. Finishes when the
    /// stream does, or at shutdown.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let all = p.stream(futures::stream::iter(['a', 'b'])).collect::<String>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, "ab");
    /// # Ok(()) }
    /// ```
    pub fn stream<S>(&self, items: S) -> Flow<S::Item>
    where
        S: Stream<Item: Send + 'static> + Send + 'static,
    {
        self.feed("stream", Feed::stream(items))
    }

    /// Adds a source of `items`, named for its `kind`.
    pub(crate) fn feed<T: Send + 'static>(&self, kind: &str, items: Feed<T>) -> Flow<T> {
        self.add_unnamed(kind, Source { items, out: Output::default() }).out
    }
}
