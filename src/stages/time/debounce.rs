//! Keeping the last item of each flurry.

use std::time::Duration;

use crate::Hold;
use crate::prelude::*;
use crate::stages::not_zero;

#[derive(Stage)]
#[stage(on_validate = validate, before_signal = flush, on_finish = flush)]
#[stage(on_close = close, checkpoints = holds)]
struct Debounce<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[timer(flush)]
    timer: Timer,
    #[context]
    cx: StageContext,
    latest: Option<(T, Hold)>,
    quiet: Duration,
}

impl<T: Send + 'static> Debounce<T> {
    fn validate(&mut self) -> StageResult {
        not_zero("quiet", self.quiet)
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if self.latest.replace((item, self.cx.hold())).is_some() {
            self.cx.count_dropped(1);
        }
        self.timer.after(self.quiet);
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.latest.take().map(|(item, _)| item));
        Ok(())
    }

    fn flush(&mut self) -> StageResult {
        if let Some((item, _hold)) = self.latest.take() {
            self.out.emit(item);
            self.timer.cancel();
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Keeps only the items that no other follows within `quiet`. The rest are counted as dropped.
    ///
    /// Emits the latest item once `quiet` has passed since it was taken, before a signal, and at
    /// the end. Backpressures when its output is full. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let typed = p.iter(["t", "te", "tee"]).debounce(Duration::from_millis(300));
    /// let searches = typed.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(searches.get()?, ["tee"]);
    /// # Ok(()) }
    /// ```
    pub fn debounce(self, quiet: Duration) -> Self {
        let (input, out, timer, cx, latest) = Default::default();
        self.then("debounce", Debounce { input, out, timer, cx, latest, quiet })
    }
}
