//! tokio channels at both ends of a pipeline.

use tokio::sync::mpsc;

use crate::Outcome;
use crate::prelude::*;

#[derive(Stage)]
#[stage(on_start = start, checkpoints = holds)]
struct ToChannel<T: Send + 'static> {
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_hangup, inner)]
    hangup: Feed<()>,
    #[context]
    cx: StageContext,
    channel: mpsc::Sender<T>,
}

impl<T: Send + 'static> ToChannel<T> {
    fn start(&mut self) -> StageResult {
        let channel = self.channel.clone();
        self.hangup = Feed::stream(futures::stream::once(async move { channel.closed().await }));
        Ok(())
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        if self.channel.send(item).await.is_err() {
            self.cx.count_dropped(1);
            self.cx.finish();
        }
        Ok(())
    }

    fn on_hangup(&mut self, (): ()) -> StageResult {
        self.cx.finish();
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source of a tokio channel's items.
    ///
    /// Emits each item as it comes, and reads one item ahead of a full pipe. Finishes when the
    /// channel does. A shutdown closes the channel, and still takes the items that are in it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (sender, receiver) = tokio::sync::mpsc::channel(8);
    /// let p = Pipeline::new();
    /// let all = p.channel(receiver).collect::<Vec<_>>();
    /// sender.send(7).await?;
    /// drop(sender);
    /// p.run().await?;
    /// assert_eq!(all.get()?, [7]);
    /// # Ok(()) }
    /// ```
    pub fn channel<T: Send + 'static>(&self, items: mpsc::Receiver<T>) -> Flow<T> {
        self.feed("channel", Feed::channel(items))
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Sends the items into a tokio channel.
    ///
    /// Backpressures while the channel is full. Finishes with its input, or when the channel's
    /// receiver is closed or dropped, which is no error.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let (sender, mut receiver) = tokio::sync::mpsc::channel(8);
    /// let p = Pipeline::new();
    /// p.iter([7]).to_channel(sender);
    /// p.run().await?;
    /// assert_eq!((receiver.recv().await, receiver.recv().await), (Some(7), None));
    /// # Ok(()) }
    /// ```
    pub fn to_channel(self, channel: mpsc::Sender<T>) -> Outcome<()> {
        let (input, hangup, cx) = Default::default();
        let stage = ToChannel { input, hangup, cx, channel };
        let ports = self.pipeline().add_unnamed("to_channel", stage);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
