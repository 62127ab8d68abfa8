//! A consumer as the acknowledging source of a pipeline.
//!
//! The source *settles* where blame or an end must be certain: it reads nothing until all that it
//! has sent is committed. It does so on both sides of a message's last attempt, after a rewind,
//! which leaves old copies in the pipes, and before it finishes for lack of messages.

use std::sync::Arc;
use std::time::Duration;

use futures::stream;

use super::backend::Verdict;
use super::error::Result;
use super::inbox::Inbox;
use super::unseen::Unseen;
use super::{Codec, Consumer};
use crate::Checkpoint;
use crate::prelude::*;
use crate::stage::Ledger;

const LARGEST_TAKE: usize = 256;
/// How long it starves before it asks whether the senders are waiting for its acknowledgements.
const PATIENCE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// At its limit of unacknowledged messages.
    Full,
    /// Until this checkpoint commits, which is not known before it has begun.
    Settling(Option<u64>),
}

#[derive(Stage)]
#[stage(on_start = start, on_checkpoint = mark, on_commit = acknowledge, on_rewind = rewind)]
#[stage(on_finish = finish, on_close = close)]
struct Consume<T> {
    #[feed(on_messages)]
    messages: Feed<Result<Unseen>>,
    #[timer(on_patience)]
    patience: Timer,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    inbox: Arc<Inbox>,
    codec: Codec<T>,
    limit: usize,
    waits: bool,
    ledger: Ledger<u64>,
    phase: Phase,
    /// Taken, and to be sent once it has settled.
    postponed: Option<Unseen>,
    /// What becomes of the uncommitted messages when it closes.
    at_close: Verdict,
}

impl<T> Consume<T> {
    async fn start(&mut self) -> StageResult {
        let status = self.inbox.channel.status().await.map_err(|error| self.inbox.here(error))?;
        self.limit = self.limit.min(status.max_messages.try_into().unwrap_or(usize::MAX));
        self.ledger = Ledger::new(self.limit);
        self.read_on();
        Ok(())
    }

    fn read_on(&mut self) {
        if self.ledger.is_full() {
            return self.pause(Phase::Full);
        }
        self.phase = Phase::Reading;
        self.patience.after(PATIENCE);
        let most = LARGEST_TAKE.min(self.limit - self.ledger.len());
        let messages = match self.postponed.take() {
            Some(messages) => Feed::iter([Ok(messages)]),
            None => Feed::stream(stream::once(Arc::clone(&self.inbox).take(most, self.waits))),
        };
        // Messages that no handler has seen stay the queue's.
        self.messages = messages.counted_by(|_| 0);
    }

    /// An unset feed would finish the stage.
    fn pause(&mut self, phase: Phase) {
        (self.phase, self.messages) = (phase, Feed::stream(stream::pending()));
        self.cx.request_urgent_checkpoint();
    }

    fn settle(&mut self, postponed: Option<Unseen>) {
        self.postponed = postponed.filter(|messages| messages.peek().is_some());
        self.pause(Phase::Settling(None));
    }

    async fn on_messages(&mut self, messages: Result<Unseen>) -> StageResult {
        let mut messages = messages.map_err(StageError::fatal)?;
        if messages.peek().is_none() && !self.waits {
            if self.ledger.len() > 0 {
                self.settle(None);
            }
            return Ok(());
        }
        while let Some(next) = messages.peek() {
            let goes_alone = self.inbox.is_last_attempt(next);
            if goes_alone && self.ledger.len() > 0 {
                self.settle(Some(messages));
                return Ok(());
            }
            let Some(mut lease) = messages.next() else { break };
            let cause = match self.inbox.decode(&mut lease, &self.codec) {
                Ok(item) => {
                    self.out.emit(item);
                    self.ledger.push(lease.receipt, &mut self.cx);
                    if !goes_alone {
                        continue;
                    }
                    self.settle(Some(messages));
                    return Ok(());
                }
                Err(cause) => cause,
            };
            self.inbox.bury(lease, cause).await.map_err(StageError::fatal)?;
        }
        self.read_on();
        Ok(())
    }

    /// A limit on bytes, or one shared with other consumers, fills before the ledger does.
    async fn on_patience(&mut self) -> StageResult {
        if self.ledger.len() == 0 || self.phase != Phase::Reading {
            return Ok(());
        }
        self.patience.after(PATIENCE);
        let failed = |error| StageError::fatal(self.inbox.here(error));
        if self.out.has_room() && self.inbox.reader.holds_senders_back().await.map_err(failed)? {
            self.cx.request_urgent_checkpoint();
        }
        Ok(())
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        if self.phase == Phase::Settling(None) {
            self.phase = Phase::Settling(Some(checkpoint.id()));
        }
        Ok(())
    }

    async fn acknowledge(&mut self, id: u64) -> StageResult {
        let receipts = self.ledger.commit(id, &mut self.cx);
        self.inbox.settle(receipts, Verdict::Ack).await.map_err(StageError::fatal)?;
        match self.phase {
            Phase::Full => self.read_on(),
            Phase::Settling(Some(awaited)) if awaited <= id => self.read_on(),
            Phase::Reading | Phase::Settling(_) => {}
        }
        Ok(())
    }

    async fn rewind(&mut self) -> StageResult {
        self.settle(None);
        self.inbox.settle(self.ledger.rewind(), Verdict::Retry).await.map_err(StageError::fatal)
    }

    /// A stage that wanted no more, as `take` does, is not the fault of any message.
    fn finish(&mut self) -> StageResult {
        if self.out.is_closed() {
            self.at_close = Verdict::Release;
        }
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        (self.messages, self.postponed) = (Feed::default(), None);
        Ok(self.inbox.settle(self.ledger.rewind(), self.at_close).await?)
    }
}

impl Pipeline {
    /// Adds a source of a queue's or a topic's messages. Needs the feature `messaging`.
    ///
    /// It acknowledges a message once a checkpoint behind it has passed every stage. After a
    /// failure the rest are delivered again, and those on their last attempt go through alone.
    ///
    /// Emits up to 256 messages at a time while there is room, and while it is under its
    /// [limit](Consumer::max_unacknowledged). Finishes only at shutdown.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let jobs = teejoin::messaging::Store::memory().queue::<u32>("jobs").await?;
    /// let p = Pipeline::new();
    /// let (done, mut results) = tokio::sync::mpsc::unbounded_channel();
    /// p.consume(jobs.consumer().await?).try_for_each(move |n| done.send(n * 2));
    /// let running = p.start().await?;
    /// jobs.send(&21).await?;
    /// assert_eq!(results.recv().await, Some(42));
    /// running.shutdown(std::time::Duration::from_secs(10)).await?;
    /// assert_eq!(jobs.backlog().await?, 0);
    /// # Ok(()) }
    /// ```
    pub fn consume<T: Send + 'static>(&self, consumer: Consumer<T>) -> Flow<T> {
        self.add_consumer("consume", consumer, true)
    }

    /// Like [`consume`](Pipeline::consume), but finishes when no message is waiting for it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let jobs = teejoin::messaging::Store::memory().queue::<u32>("jobs").await?;
    /// jobs.send_all(&[1, 2, 3]).await?;
    /// let p = Pipeline::new();
    /// let sum = p.consume_until_empty(jobs.consumer().await?).fold(0, |sum, n| sum + n);
    /// p.run().await?;
    /// assert_eq!((sum.get()?, jobs.backlog().await?), (6, 0));
    /// # Ok(()) }
    /// ```
    pub fn consume_until_empty<T: Send + 'static>(&self, consumer: Consumer<T>) -> Flow<T> {
        self.add_consumer("consume_until_empty", consumer, false)
    }

    fn add_consumer<T: Send + 'static>(&self, kind: &str, of: Consumer<T>, waits: bool) -> Flow<T> {
        let Consumer { inbox, codec, max_unacknowledged: limit } = of;
        let (messages, patience, out, cx, postponed) = Default::default();
        let (ledger, phase, at_close) = (Ledger::new(limit), Phase::Reading, Verdict::Retry);
        let stage = Consume {
            messages,
            patience,
            out,
            cx,
            inbox,
            codec,
            limit,
            waits,
            ledger,
            phase,
            postponed,
            at_close,
        };
        let ports = self.add_unnamed(kind, stage);
        Configure::__stage(&ports)
            .check([crate::stages::at_least_one("max_unacknowledged", limit)]);
        ports.out
    }
}
