//! Several inputs to one output.

use crate::prelude::*;

#[derive(Stage)]
struct Merge<T> {
    #[input(on_item)]
    input: Group<Input<T>>,
    #[output]
    out: Output<T>,
}

impl<T> Merge<T> {
    fn on_item(&mut self, _: usize, item: T) -> StageResult {
        self.out.emit(item);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Joins two flows into one. Each keeps its order; how they interleave is unspecified.
    ///
    /// Emits items as they come, and the inputs take turns when both have some. Backpressures
    /// when its output is full. Finishes when both inputs have ended.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let sum = p.iter([1, 2]).merge(p.iter([10, 20])).fold(0, |sum, n| sum + n);
    /// p.run().await?;
    /// assert_eq!(sum.get()?, 33);
    /// # Ok(()) }
    /// ```
    pub fn merge(self, other: Self) -> Self {
        let stage = Merge { input: Group::new(2), out: Output::default() };
        let ports = self.pipeline().add_unnamed("merge", stage);
        [self, other].into_iter().zip(ports.input).for_each(|(flow, input)| flow.to(input));
        ports.out
    }
}
