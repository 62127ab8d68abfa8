//! Stages that turn each item into another until a closure says to stop.

use crate::prelude::*;

impl<T: Send + 'static> Flow<T> {
    /// Turns each item into another with the help of a state, as [`Iterator::scan`] does.
    ///
    /// Emits each `Some` and backpressures when its output is full. Finishes at the first `None`,
    /// or with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let totals = p.iter(1..=4).scan(0, |total, n| {
    ///     *total += n;
    ///     Some(*total)
    /// });
    /// let totals = totals.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(totals.get()?, [1, 3, 6, 10]);
    /// # Ok(()) }
    /// ```
    pub fn scan<S: Send + 'static, U: Send + 'static>(
        self,
        mut state: S,
        mut f: impl FnMut(&mut S, T) -> Option<U> + Send + 'static,
    ) -> Flow<U> {
        self.apply("scan", move |item, out, cx| match f(&mut state, item) {
            Some(item) => out.emit(item),
            None => cx.finish(),
        })
    }

    /// Passes items on for as long as `keep` accepts them.
    ///
    /// Emits each of them and backpressures when its output is full. Finishes with its input, or
    /// at the first item refused, which stops whatever feeds only this stage.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let small = p.iter(1..).take_while(|n| n * n < 10).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(small.get()?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn take_while(self, mut keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.apply("take_while", move |item, out, cx| match keep(&item) {
            true => out.emit(item),
            false => cx.finish(),
        })
    }
}
