//! Sinks that gather their items into one value.

use crate::Outcome;
use crate::extend::ResultSlot;
use crate::prelude::*;

#[derive(Stage)]
#[stage(on_finish = publish)]
#[stage(checkpoints = holds)]
struct Gather<T, A, F: FnMut(&mut Option<A>, T) -> StageResult> {
    #[input(on_item)]
    input: Input<T>,
    /// An `Option`, so that a step can move the value out and back.
    value: Option<A>,
    step: F,
    result: ResultSlot<A>,
    part: ResultSlot<A>,
}

impl<T, A, F: FnMut(&mut Option<A>, T) -> StageResult> Gather<T, A, F> {
    #[inline(always)]
    fn on_item(&mut self, item: T) -> StageResult {
        (self.step)(&mut self.value, item)
    }

    fn publish(&mut self) -> StageResult {
        self.result.set(self.value.take());
        Ok(())
    }
}

/// Not `on_close`, which a stage that never started does not get.
impl<T, A, F: FnMut(&mut Option<A>, T) -> StageResult> Drop for Gather<T, A, F> {
    fn drop(&mut self) {
        self.part.set(self.value.take());
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Adds a sink, named for its `kind`, whose result starts as `initial`.
    pub(crate) fn gather<A: Send + 'static>(
        self,
        kind: &str,
        initial: A,
        step: impl FnMut(&mut Option<A>, T) -> StageResult + Send + 'static,
    ) -> Outcome<A> {
        let [result, part] = [(); 2].map(|()| ResultSlot::default());
        let (input, value) = (Input::default(), Some(initial));
        let stage = Gather { input, value, step, result: result.clone(), part: part.clone() };
        let ports = self.pipeline().add_unnamed(kind, stage);
        let outcome = Outcome::new(result, ports.stage_ref()).with_part(part);
        self.to(ports.input);
        outcome
    }

    /// Folds the items into one value, as [`Iterator::fold`] does.
    ///
    /// Takes items as fast as `f` does, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let sum = p.iter(1..=4).fold(0, |sum, n| sum + n);
    /// p.run().await?;
    /// assert_eq!(sum.get()?, 10);
    /// # Ok(()) }
    /// ```
    pub fn fold<A: Send + 'static>(
        self,
        initial: A,
        mut f: impl FnMut(A, T) -> A + Send + 'static,
    ) -> Outcome<A> {
        self.gather("fold", initial, move |value, item| {
            *value = value.take().map(|value| f(value, item));
            Ok(())
        })
    }

    /// Collects the items, all in memory.
    ///
    /// Never backpressures, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let letters = p.iter("teejoin".chars()).collect::<std::collections::BTreeSet<_>>();
    /// p.run().await?;
    /// assert_eq!(letters.get()?.len(), 6);
    /// # Ok(()) }
    /// ```
    pub fn collect<C: Default + Extend<T> + Send + 'static>(self) -> Outcome<C> {
        self.gather("collect", C::default(), |items, item| {
            items.iter_mut().zip([item]).for_each(|(items, item)| items.extend([item]));
            Ok(())
        })
    }

    /// Calls `f` with each item.
    ///
    /// Takes items as fast as `f` does, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// p.iter(["tee", "join"]).for_each(|word| println!("{word}")).named("print");
    /// assert_eq!(p.run().await?.stage("print").unwrap().items_in(), 2);
    /// # Ok(()) }
    /// ```
    pub fn for_each(self, mut f: impl FnMut(T) + Send + 'static) -> Outcome<()> {
        self.gather("for_each", (), move |_, item| {
            f(item);
            Ok(())
        })
    }

    /// Calls `f` with each item. The stage's [`OnError`] policy takes the errors.
    ///
    /// Takes items as fast as `f` does, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// p.iter(["1", "x"]).try_for_each(|text| text.parse::<u8>().map(drop)).named("check");
    /// assert_eq!(p.run().await.unwrap_err().stage(), Some("check"));
    /// # Ok(()) }
    /// ```
    pub fn try_for_each<E: Into<StageError>>(
        self,
        mut f: impl FnMut(T) -> Result<(), E> + Send + 'static,
    ) -> Outcome<()> {
        self.gather("try_for_each", (), move |_, item| f(item).map_err(Into::into))
    }

    /// Combines the items into one, as [`Iterator::reduce`] does. With no items it gives `None`.
    ///
    /// Takes items as fast as `f` does, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let largest = p.iter([3, 9, 4]).reduce(u32::max);
    /// p.run().await?;
    /// assert_eq!(largest.get()?, Some(9));
    /// # Ok(()) }
    /// ```
    pub fn reduce(self, mut f: impl FnMut(T, T) -> T + Send + 'static) -> Outcome<Option<T>> {
        self.gather("reduce", None, move |value, item| {
            *value = Some(Some(match value.take().flatten() {
                Some(so_far) => f(so_far, item),
                None => item,
            }));
            Ok(())
        })
    }
}
