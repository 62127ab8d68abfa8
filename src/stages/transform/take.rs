//! Stages that end a flow early.

use crate::prelude::*;

#[derive(Stage)]
#[stage(on_start = finish_if_done)]
struct Take<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    left: usize,
}

impl<T> Take<T> {
    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit(item);
        self.left -= 1;
        self.finish_if_done()
    }

    fn finish_if_done(&mut self) -> StageResult {
        if self.left == 0 {
            self.cx.finish();
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Passes on the first `count` items.
    ///
    /// Emits each of them and backpressures when its output is full. Finishes right after the
    /// last, which stops whatever feeds only this stage.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let first = p.iter(1..).take(3).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(first.get()?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn take(self, count: usize) -> Self {
        let (input, out, cx) = Default::default();
        self.then("take", Take { input, out, cx, left: count })
    }
}
