//! Every item to every output.

use crate::prelude::*;

#[derive(Stage)]
#[stage(on_validate = validate)]
struct Broadcast<T: Clone> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Group<Output<T>>,
}

impl<T: Clone> Broadcast<T> {
    fn validate(&mut self) -> StageResult {
        crate::stages::at_least_one("outputs", self.out.len())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if let Some((last, others)) = self.out.split_last_mut() {
            others.iter_mut().for_each(|out| out.emit(item.clone()));
            last.emit(item);
        }
        Ok(())
    }
}

impl<T: Clone + Send + 'static> Flow<T> {
    /// Sends a clone of each item to each of `N` flows.
    ///
    /// Emits to all at once, and backpressures while any open output is full. A closed branch does
    /// not stop the others. Finishes with its input, or when all branches are closed.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let [left, right] = p.iter(1..=4).broadcast();
    /// let (sum, product) = (left.fold(0, |a, n| a + n), right.fold(1, |a, n| a * n));
    /// p.run().await?;
    /// assert_eq!((sum.get()?, product.get()?), (10, 24));
    /// # Ok(()) }
    /// ```
    pub fn broadcast<const N: usize>(self) -> [Self; N] {
        let stage = Broadcast { input: Input::default(), out: Group::new(N) };
        let ports = self.pipeline().add_unnamed("broadcast", stage);
        self.to(ports.input);
        super::into_array(ports.out)
    }
}
