//! Ending a flow in a futures `Sink`.

use std::pin::Pin;

use futures::{Sink, SinkExt};

use crate::prelude::*;
use crate::{Hold, Outcome};

#[derive(Stage)]
#[stage(before_signal = flush, on_finish = finish, on_close = close, checkpoints = holds)]
struct Forward<T> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so the sink is flushed once after each slice.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[context]
    cx: StageContext,
    /// How many items the sink has not confirmed, with the one that it is being given.
    unflushed: u64,
    hold: Option<Hold>,
    sink: Pin<Box<dyn Sink<T, Error = StageError> + Send>>,
}

impl<T> Forward<T> {
    async fn on_item(&mut self, item: T) -> StageResult {
        self.unflushed += 1;
        if self.hold.is_none() {
            self.hold = Some(self.cx.hold());
            self.turn = Feed::iter([()]);
        }
        self.sink.feed(item).await
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.flush().await
    }

    async fn flush(&mut self) -> StageResult {
        if let Some(_hold) = self.hold.take() {
            self.sink.flush().await?;
            self.unflushed = 0;
        }
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.sink.close().await?;
        self.unflushed = 0;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.unflushed);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Sends the items into a futures [`Sink`], such as a framed socket.
    ///
    /// It flushes after each run of items and before a signal, so nothing waits for more input.
    /// Backpressures while the sink is not ready. Finishes with its input, and closes the sink. A
    /// sink that has failed cannot be used again, so its error ends the run under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use futures::StreamExt;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let (sink, stream) = futures::channel::mpsc::channel(8);
    /// let p = Pipeline::new();
    /// p.iter(1..=3).forward(sink);
    /// p.run().await?;
    /// assert_eq!(stream.collect::<Vec<_>>().await, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn forward<S>(self, sink: S) -> Outcome<()>
    where
        S: Sink<T, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let sink = Box::pin(sink.sink_map_err(StageError::fatal));
        let (input, turn, cx, unflushed, hold) = Default::default();
        let stage = Forward { input, turn, cx, unflushed, hold, sink };
        let ports = self.pipeline().add_unnamed("forward", stage);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
