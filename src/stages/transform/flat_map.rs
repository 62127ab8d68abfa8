//! Stages that turn each item into any number.

use crate::Hold;
use crate::prelude::*;

#[derive(Stage)]
struct FlatMap<T, U, I, F>
where
    I: IntoIterator<Item = U, IntoIter: Send + 'static>,
    F: FnMut(T) -> I,
{
    #[input(on_item)]
    input: Input<T>,
    /// What did not fit into the output. The input is paused until it has gone.
    #[feed(on_rest, on_end = on_rest_sent, __inner)]
    rest: Feed<U>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    expand: F,
}

impl<T, U, I, F> FlatMap<T, U, I, F>
where
    I: IntoIterator<Item = U, IntoIter: Send + 'static>,
    F: FnMut(T) -> I,
{
    fn on_item(&mut self, item: T) -> StageResult {
        let mut items = (self.expand)(item).into_iter();
        while self.out.has_room() {
            let Some(item) = items.next() else { return Ok(()) };
            self.out.emit(item);
        }
        if items.size_hint().1 != Some(0) {
            self.rest = Feed::iter(items);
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
        let (input, rest, out, cx) = Default::default();
        self.then("flat_map", FlatMap { input, rest, out, cx, hold: None, expand })
    }
}
