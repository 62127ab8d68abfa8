//! Shifting items later by a fixed time.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::deadline_after;
use crate::Hold;
use crate::prelude::*;
use crate::stages::{HeldBytes, all_of, at_least_one, not_zero, unless};

#[derive(Stage)]
#[stage(on_validate = validate, before_signal = drain, on_finish = drain, on_close = close)]
#[stage(checkpoints = holds)]
struct Delay<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[timer(send_due)]
    timer: Timer,
    #[context]
    cx: StageContext,
    waiting: VecDeque<(Instant, T, Hold)>,
    duration: Duration,
    limit: usize,
    bytes: HeldBytes<T>,
}

impl<T: Send + 'static> Delay<T> {
    fn validate(&mut self) -> StageResult {
        all_of([not_zero("duration", self.duration), at_least_one("limit", self.limit)])
    }

    fn on_item(&mut self, item: T) -> StageResult {
        let due = deadline_after(self.duration);
        if self.waiting.is_empty() {
            self.timer.at(due);
        }
        self.bytes.add(&item);
        self.waiting.push_back((due, item, self.cx.hold()));
        if self.waiting.len() == self.limit || self.bytes.is_full() {
            self.input.pause();
        }
        Ok(())
    }

    fn send_due(&mut self) -> StageResult {
        let now = Instant::now();
        let first = self.waiting.front().map(|(.., hold)| hold);
        // A checkpoint may have to leave between two.
        let count = self.waiting.partition_point(|(due, _, hold)| {
            *due <= now && first.is_some_and(|first| first.is_beside(hold))
        });
        for (_, item, _hold) in self.waiting.drain(..count) {
            self.bytes.release(self.bytes.of(&item));
            self.out.emit(item);
            if !self.bytes.is_full() {
                self.input.resume();
            }
        }
        match self.waiting.front() {
            Some(&(due, ..)) => self.timer.at(due),
            None => self.timer.cancel(),
        }
        Ok(())
    }

    async fn drain(&mut self) -> StageResult {
        while let Some(&(due, ..)) = self.waiting.front() {
            if unless(self.out.closed(), sleep_until(due)).await.is_none() {
                break;
            }
            self.send_due()?;
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.waiting.drain(..).map(|(_, item, _)| item));
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Passes each item on `duration` after taking it, with up to `limit` waiting at a time.
    ///
    /// Emits each item when it is due. A signal waits for the items before it, and no item is
    /// taken meanwhile. Backpressures while `limit` items wait or its output is full. Finishes
    /// when its input has ended and the last item is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let start = tokio::time::Instant::now();
    /// let late = p.iter(1..=3).delay(Duration::from_secs(5), 100);
    /// let seconds = late.map(move |_| start.elapsed().as_secs()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(seconds.get()?, [5, 5, 5]);
    /// # Ok(()) }
    /// ```
    pub fn delay(self, duration: Duration, limit: usize) -> Self {
        self.delay_within(duration, limit, HeldBytes::default())
    }

    /// [`delay`](Self::delay) with a limit in bytes as well.
    pub(crate) fn delay_within(
        self,
        duration: Duration,
        limit: usize,
        bytes: HeldBytes<T>,
    ) -> Self {
        let (input, out, timer, cx, waiting) = Default::default();
        let delayed =
            self.then("delay", Delay { input, out, timer, cx, waiting, duration, limit, bytes });
        delayed.stage_ref().releases_holds_in_order();
        delayed
    }
}
