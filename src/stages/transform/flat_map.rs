//! Stages that turn each item into any number.

use futures::Stream;

use super::checked;
use crate::Hold;
use crate::prelude::*;
use crate::stages::at_least_one;

/// `expand` emits what it can at once, and returns a feed of the rest.
#[derive(Stage)]
#[stage(on_finish = finish, on_close = close, checkpoints = holds)]
struct FlatMap<T, U, F: FnMut(T, &mut Output<U>) -> Option<Feed<U>>> {
    #[input(on_item)]
    input: Input<T>,
    /// The input is paused until this has gone.
    #[feed(on_rest, on_end = on_rest_sent, inner)]
    rest: Feed<U>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    expand: F,
}

impl<T, U, F: FnMut(T, &mut Output<U>) -> Option<Feed<U>>> FlatMap<T, U, F> {
    fn new(expand: F) -> Self {
        let (input, rest, out, cx, hold) = Default::default();
        Self { input, rest, out, cx, hold, expand }
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if let Some(rest) = (self.expand)(item, &mut self.out) {
            self.rest = rest.counted_by(|_| 1);
            self.hold = Some(self.cx.hold());
            self.input.pause();
        }
        Ok(())
    }

    fn on_rest(&mut self, item: U) -> StageResult {
        self.out.emit(item);
        Ok(())
    }

    fn on_rest_sent(&mut self) -> StageResult {
        self.hold = None;
        self.input.resume();
        Ok(())
    }

    /// A rest is left only if nothing reads the output, and then it was never wanted.
    fn finish(&mut self) -> StageResult {
        self.hold = None;
        Ok(())
    }

    /// A rest of unknown length counts as the one item that it comes from.
    fn close(&mut self) -> StageResult {
        let rest = self.hold.as_ref().map_or(0, |_| self.rest.unread().unwrap_or(1));
        self.cx.count_undelivered(rest as u64);
        Ok(())
    }
}

#[inline]
fn emit_what_fits<U>(
    items: impl IntoIterator<Item = U, IntoIter: Send + 'static>,
    out: &mut Output<U>,
) -> Option<Feed<U>> {
    let mut items = items.into_iter();
    while out.has_room() {
        out.emit(items.next()?);
    }
    (items.size_hint().1 != Some(0)).then(|| Feed::iter(items))
}

impl<T: Send + 'static> Flow<T> {
    /// Turns each item into the items of an iterator, which may be endless.
    ///
    /// Emits while there is room and resumes the iterator as room appears. Takes no further item
    /// or signal until the iterator is done. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let words = p.iter(["tee and", "join"]).flat_map(str::split_whitespace).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(words.get()?, ["tee", "and", "join"]);
    /// # Ok(()) }
    /// ```
    pub fn flat_map<I>(self, expand: impl FnMut(T) -> I + Send + 'static) -> Flow<I::Item>
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static> + 'static,
    {
        self.flat_map_as("flat_map", expand)
    }

    /// [`flat_map`](Self::flat_map) for a stock stage, which is named for its `kind`.
    pub(crate) fn flat_map_as<I>(
        self,
        kind: &str,
        mut expand: impl FnMut(T) -> I + Send + 'static,
    ) -> Flow<I::Item>
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static> + 'static,
    {
        self.then(kind, FlatMap::new(move |item, out| emit_what_fits(expand(item), out)))
    }

    /// Passes on the items of each item.
    ///
    /// Emits, backpressures and finishes as [`flat_map`](Self::flat_map) does.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let all = p.iter([vec![1, 2], vec![], vec![3]]).flatten().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn flatten(self) -> Flow<T::Item>
    where
        T: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        self.then("flatten", FlatMap::new(|items: T, out| emit_what_fits(items, out)))
    }

    /// Turns each item into the items of a stream, one stream after the other.
    ///
    /// Emits each item as it comes, and reads one item ahead of a full pipe. Takes no further item
    /// or signal until the stream has ended, and a shutdown waits for that too. Finishes with its
    /// input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let pages = p.iter([2, 1]).flat_map_stream(|last| futures::stream::iter(1..=last));
    /// let pages = pages.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(pages.get()?, [1, 2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn flat_map_stream<S>(
        self,
        mut expand: impl FnMut(T) -> S + Send + 'static,
    ) -> Flow<S::Item>
    where
        S: Stream<Item: Send + 'static> + Send + 'static,
    {
        self.then("flat_map_stream", FlatMap::new(move |item, _| Some(Feed::stream(expand(item)))))
    }

    /// Passes each item on `times` times.
    ///
    /// Emits, backpressures and finishes as [`flat_map`](Self::flat_map) does.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let echo = p.iter(['a', 'b']).repeat(2).collect::<String>();
    /// p.run().await?;
    /// assert_eq!(echo.get()?, "aabb");
    /// # Ok(()) }
    /// ```
    pub fn repeat(self, times: usize) -> Self
    where
        T: Clone,
    {
        let stage =
            FlatMap::new(move |item, out| emit_what_fits(std::iter::repeat_n(item, times), out));
        checked(self.then("repeat", stage), at_least_one("times", times))
    }
}
