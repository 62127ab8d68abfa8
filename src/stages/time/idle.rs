//! Failing when items stop coming.

use std::io;
use std::time::Duration;

use crate::prelude::*;
use crate::stages::not_zero;

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start_waiting)]
#[stage(checkpoints = holds)]
struct IdleTimeout<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[timer(on_timeout)]
    timer: Timer,
    timeout: Duration,
}

impl<T> IdleTimeout<T> {
    fn validate(&mut self) -> StageResult {
        not_zero("timeout", self.timeout)
    }

    fn start_waiting(&mut self) -> StageResult {
        self.timer.after(self.timeout);
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit(item);
        self.start_waiting()
    }

    fn on_timeout(&mut self) -> StageResult {
        // Items that wait for room have come, though they have not been taken.
        if self.input.backlog() > 0 {
            return self.start_waiting();
        }
        let message = format!("no item came for {:?}", self.timeout);
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Fails the run when no item has come for `timeout`, counted from the start and from each
    /// item. The cause is an [`io::Error`] of kind [`TimedOut`](io::ErrorKind::TimedOut). Signals
    /// do not count as items, and the stage is not idle while an item waits for room.
    ///
    /// Emits once per item, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let silent = p.stream(futures::stream::pending::<u8>());
    /// silent.idle_timeout(Duration::from_secs(30)).named("watchdog").for_each(drop);
    /// assert_eq!(p.run().await.unwrap_err().stage(), Some("watchdog"));
    /// # Ok(()) }
    /// ```
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        let (input, out, timer) = Default::default();
        self.then("idle_timeout", IdleTimeout { input, out, timer, timeout })
    }
}
