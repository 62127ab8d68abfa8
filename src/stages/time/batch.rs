//! Gathering items into batches.

use std::time::Duration;

use crate::Hold;
use crate::prelude::*;

/// Batches are large, so few of them wait in the pipe.
const BATCHES_IN_PIPE: usize = 2;

#[derive(Stage)]
#[stage(on_validate = validate, on_signal = flush, on_finish = flush)]
struct Batch<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<Vec<T>>,
    #[timer(flush)]
    timer: Timer,
    #[context]
    cx: StageContext,
    items: Vec<T>,
    hold: Option<Hold>,
    size: usize,
    timeout: Duration,
}

impl<T> Batch<T> {
    fn validate(&mut self) -> StageResult {
        crate::stages::at_least_one("size", self.size)
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if self.items.is_empty() {
            self.timer.after(self.timeout);
            self.hold = Some(self.cx.hold());
        }
        self.items.push(item);
        if self.items.len() < self.size { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> StageResult {
        if !self.items.is_empty() {
            self.out.emit(std::mem::take(&mut self.items));
            self.timer.cancel();
            self.hold = None;
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Gathers items into batches of at most `size`. Its pipe holds 2 batches.
    ///
    /// Emits a batch when it is full, `timeout` after its first item, before a signal, and at the
    /// end; never an empty one. Backpressures when its output is full. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let batches = p.iter(1..=5).batch(2, Duration::from_secs(60)).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(batches.get()?, [vec![1, 2], vec![3, 4], vec![5]]);
    /// # Ok(()) }
    /// ```
    pub fn batch(self, size: usize, timeout: Duration) -> Flow<Vec<T>> {
        let (input, out, timer, cx, items, hold) = Default::default();
        let stage = Batch { input, out, timer, cx, items, hold, size, timeout };
        self.then("batch", stage).capacity(BATCHES_IN_PIPE)
    }
}
