//! Pairs from two inputs.

use crate::prelude::*;
use crate::stages::checkpoints;
use crate::{Checkpoint, Hold};

/// The input that is ahead is paused, so at most one item waits here.
#[derive(Stage)]
#[stage(on_checkpoint = let_pass, on_finish = drop_unpaired, on_close = close)]
struct Zip<L, R> {
    #[input(on_left, on_end = finish)]
    left: Input<L>,
    #[input(on_right, on_end = finish)]
    right: Input<R>,
    #[output]
    out: Output<(L, R)>,
    #[context]
    cx: StageContext,
    waiting: (Option<L>, Option<R>),
    hold: Option<Hold>,
}

impl<L: Send + 'static, R: Send + 'static> Zip<L, R> {
    fn on_left(&mut self, left: L) -> StageResult {
        match self.waiting.1.take() {
            Some(right) => self.pair(left, right),
            None => {
                self.waiting.0 = Some(left);
                self.hold = Some(self.cx.hold());
                self.left.pause();
            }
        }
        Ok(())
    }

    fn on_right(&mut self, right: R) -> StageResult {
        match self.waiting.0.take() {
            Some(left) => self.pair(left, right),
            None => {
                self.waiting.1 = Some(right);
                self.hold = Some(self.cx.hold());
                self.right.pause();
            }
        }
        Ok(())
    }

    fn pair(&mut self, left: L, right: R) {
        self.out.emit((left, right));
        self.hold = None;
        self.left.resume();
        self.right.resume();
    }

    fn finish(&mut self) -> StageResult {
        self.cx.finish();
        Ok(())
    }

    /// A waiting item pauses its input, so it is not one that the checkpoint covers.
    fn let_pass(&mut self, _: &mut Checkpoint) -> StageResult {
        self.hold = None;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.waiting.0.take());
        self.cx.give_back(self.waiting.1.take());
        Ok(())
    }

    fn drop_unpaired(&mut self) -> StageResult {
        self.hold = None;
        if !matches!(std::mem::take(&mut self.waiting), (None, None)) {
            self.cx.count_dropped(1);
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Pairs the items of two flows in order.
    ///
    /// Emits when both have an item. Backpressures the flow that is ahead, and both when its
    /// output is full. Finishes when either has ended; an item that it has taken and cannot pair
    /// is dropped and counted. Signals pass as they do a [`Merge`](super::Merge) of fixed order.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let pairs = p.iter(1..).zip(p.iter(['a', 'b'])).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(pairs.get()?, [(1, 'a'), (2, 'b')]);
    /// # Ok(()) }
    /// ```
    pub fn zip<U: Send + 'static>(self, other: Flow<U>) -> Flow<(T, U)> {
        let (left, right, out, cx, waiting, hold) = Default::default();
        let stage = Zip { left, right, out, cx, waiting, hold };
        let ports = self.pipeline().add_unnamed("zip", stage);
        checkpoints::on_one_input_only(&ports);
        self.to(ports.left);
        other.to(ports.right);
        ports.out
    }
}
