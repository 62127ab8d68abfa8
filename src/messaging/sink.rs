//! A queue or a topic as the sink of a pipeline.

use std::sync::Arc;

use super::backend::Message;
use super::bodies::Bodies;
use super::endpoint::Endpoint;
use super::{Queue, Topic};
use crate::prelude::*;
use crate::{Checkpoint, Hold, Outcome};

/// Messages are gathered up to this many bytes.
const COMMIT_SIZE: usize = 1 << 20;

#[derive(Stage)]
#[stage(before_signal = flush, on_checkpoint = pass, on_finish = flush)]
struct Put<T> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so each slice's messages share a commit.
    #[feed(on_turn, __inner)]
    turn: Feed<()>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    unsent: Vec<Message>,
    unsent_bytes: usize,
    bodies: Bodies,
    endpoint: Arc<Endpoint<T>>,
}

impl<T> Put<T> {
    async fn on_item(&mut self, item: T) -> StageResult {
        let message = self.endpoint.encode(&item, &mut self.bodies)?;
        self.unsent_bytes += message.body.len();
        self.unsent.push(message);
        if self.hold.is_none() {
            self.hold = Some(self.cx.hold());
            self.turn = Feed::iter([()]);
        }
        if self.unsent_bytes < COMMIT_SIZE { Ok(()) } else { self.flush().await }
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.flush().await
    }

    async fn pass(&mut self, _: &mut Checkpoint) -> StageResult {
        self.flush().await
    }

    async fn flush(&mut self) -> StageResult {
        if !self.unsent.is_empty() {
            // Fatal, since skipping would lose them all.
            let messages = std::mem::take(&mut self.unsent);
            self.endpoint.put(messages, true).await.map_err(StageError::fatal)?;
        }
        (self.hold, self.unsent_bytes) = (None, 0);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Sends each item to a queue. Needs the feature `messaging`.
    ///
    /// It stores after each run of items, and a signal or a checkpoint passes it only once the
    /// items before are confirmed. Backpressures while the queue is full. Finishes with its input.
    /// An item that cannot be encoded, or is too large, is an error under the stage's policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let jobs = teejoin::messaging::Store::memory().queue::<u32>("jobs").await?;
    /// let p = Pipeline::new();
    /// p.iter(1..=3).send_to(&jobs);
    /// p.run().await?;
    /// assert_eq!(jobs.backlog().await?, 3);
    /// # Ok(()) }
    /// ```
    pub fn send_to(self, queue: &Queue<T>) -> Outcome<()> {
        self.put("send_to", Arc::clone(&queue.0))
    }

    /// Publishes each item to a topic, as [`send_to`](Flow::send_to) sends it to a queue.
    /// Backpressures while a subscriber is full.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let prices = teejoin::messaging::Store::memory().topic::<u32>("prices").await?;
    /// let broker = prices.subscribe().await?;
    /// let p = Pipeline::new();
    /// p.iter([101]).publish_to(&prices);
    /// p.run().await?;
    /// assert_eq!(broker.recv().await?.ack().await?, 101);
    /// # Ok(()) }
    /// ```
    pub fn publish_to(self, topic: &Topic<T>) -> Outcome<()> {
        self.put("publish_to", Arc::clone(&topic.0))
    }

    fn put(self, kind: &str, endpoint: Arc<Endpoint<T>>) -> Outcome<()> {
        let (input, turn, cx, hold, unsent, unsent_bytes, bodies) = Default::default();
        let stage = Put { input, turn, cx, hold, unsent, unsent_bytes, bodies, endpoint };
        let ports = self.pipeline().add_unnamed(kind, stage);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
