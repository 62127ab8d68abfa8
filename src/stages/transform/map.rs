//! Stages that turn each item into at most one.

use crate::extend::Slice;
use crate::prelude::*;

#[derive(Stage)]
struct Map<T, U, F: FnMut(T) -> U> {
    #[input(on_item, on_chunk = on_chunk)]
    input: Input<T>,
    #[output]
    out: Output<U>,
    map: F,
}

impl<T, U, F: FnMut(T) -> U> Map<T, U, F> {
    fn new(map: F) -> Self {
        Self { input: Input::default(), out: Output::default(), map }
    }

    #[inline(always)]
    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit((self.map)(item));
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        slice.map_whole(&mut self.input, &mut self.out, &mut self.map)
    }
}

/// The closure is inlined, so what a method does not use of its result costs nothing.
#[derive(Stage)]
struct Step<T, U, F: FnMut(T) -> StageResult<Option<U>>> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<U>,
    step: F,
}

impl<T, U, F: FnMut(T) -> StageResult<Option<U>>> Step<T, U, F> {
    #[inline(always)]
    fn on_item(&mut self, item: T) -> StageResult {
        if let Some(item) = (self.step)(item)? {
            self.out.emit(item);
        }
        Ok(())
    }
}

impl Pipeline {
    /// Adds a stage that passes items on unchanged, and returns both its ends.
    ///
    /// It gives a flow to build on before its source is known: the input of a [`Composite`], or
    /// the way back into a loop. Emits, backpressures and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let (back, again) = p.relay::<u32>();
    /// let [all, next] = p.iter([3]).merge(again).broadcast();
    /// next.filter(|n| *n > 1).map(|n| n - 1).to(back);
    /// let countdown = all.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(countdown.get()?, [3, 2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn relay<T: Send + 'static>(&self) -> (Target<T>, Flow<T>) {
        self.relay_as("relay")
    }

    pub(crate) fn relay_as<T: Send + 'static>(&self, kind: &str) -> (Target<T>, Flow<T>) {
        let ports = self.add_unnamed(kind, Map::new(|item| item));
        (ports.input, ports.out)
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Adds a stage, named for its `kind`, that turns each item into at most one.
    pub(crate) fn step<U: Send + 'static>(
        self,
        kind: &str,
        step: impl FnMut(T) -> StageResult<Option<U>> + Send + 'static,
    ) -> Flow<U> {
        self.then(kind, Step { input: Input::default(), out: Output::default(), step })
    }

    /// Turns each item into another.
    ///
    /// Emits once per item, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let lengths = p.iter(["tee", "join"]).map(str::len).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(lengths.get()?, [3, 4]);
    /// # Ok(()) }
    /// ```
    pub fn map<U: Send + 'static>(self, f: impl FnMut(T) -> U + Send + 'static) -> Flow<U> {
        self.then("map", Map::new(f))
    }

    /// Turns each item into another, or fails. The stage's [`OnError`] policy takes the errors.
    ///
    /// Emits once per success, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let numbers = p.iter(["1", "x", "3"]).try_map(str::parse::<u8>).on_error(OnError::Skip);
    /// let numbers = numbers.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(numbers.get()?, [1, 3]);
    /// # Ok(()) }
    /// ```
    pub fn try_map<U: Send + 'static, E: Into<StageError>>(
        self,
        mut f: impl FnMut(T) -> Result<U, E> + Send + 'static,
    ) -> Flow<U> {
        self.step("try_map", move |item| f(item).map(Some).map_err(Into::into))
    }

    /// Keeps the items that `keep` accepts.
    ///
    /// Emits each of them, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let odd = p.iter(1..=5).filter(|n| n % 2 == 1).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(odd.get()?, [1, 3, 5]);
    /// # Ok(()) }
    /// ```
    pub fn filter(self, mut keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.step("filter", move |item| Ok(keep(&item).then_some(item)))
    }

    /// Turns each item into another, or into none.
    ///
    /// Emits each `Some`, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let numbers = p.iter(["1", "x", "3"]).filter_map(|s| s.parse::<u8>().ok()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(numbers.get()?, [1, 3]);
    /// # Ok(()) }
    /// ```
    pub fn filter_map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> Option<U> + Send + 'static,
    ) -> Flow<U> {
        self.step("filter_map", move |item| Ok(f(item)))
    }

    /// Shows each item to `f` and passes it on.
    ///
    /// Emits once per item, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let all = p.iter(1..=2).inspect(|n| println!("saw {n}")).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn inspect(self, mut f: impl FnMut(&T) + Send + 'static) -> Self {
        let show = move |item| {
            f(&item);
            item
        };
        self.then("inspect", Map::new(show))
    }

    /// Pairs each item with its index, which starts at 0 and wraps after `usize::MAX`.
    ///
    /// Emits once per item, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let numbered = p.iter(['a', 'b']).enumerate().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(numbered.get()?, [(0, 'a'), (1, 'b')]);
    /// # Ok(()) }
    /// ```
    pub fn enumerate(self) -> Flow<(usize, T)> {
        let mut index = usize::MAX;
        let number = move |item| {
            index = index.wrapping_add(1);
            (index, item)
        };
        self.then("enumerate", Map::new(number))
    }

    /// Leaves out the first `count` items.
    ///
    /// Emits each later one, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let rows = p.iter(["header", "tee", "join"]).skip(1).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(rows.get()?, ["tee", "join"]);
    /// # Ok(()) }
    /// ```
    pub fn skip(self, count: usize) -> Self {
        let mut skipped = 0..count;
        self.step("skip", move |item| Ok(skipped.next().is_none().then_some(item)))
    }
}
