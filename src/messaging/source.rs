//! A consumer as the acknowledging source of a pipeline.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join};
use futures::{FutureExt, stream};

use super::backend::{Lease, Verdict};
use super::covered::Covered;
use super::ends::{ReadingEnd, Supply};
use super::error::{Error, Result};
use super::inbox::Inbox;
use super::unseen::Unseen;
use super::{Codec, Consumer};
use crate::Checkpoint;
use crate::extend::Saving;
use crate::prelude::*;
use crate::stages::delivery::{AttemptLedger, Blame, DEFAULT_MAX_ATTEMPTS, Fate};

const LARGEST_TAKE: usize = 256;
/// How long it starves before it asks whether the senders are waiting for its acknowledgements.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

/// How messages become items.
pub(super) enum Unpack<T> {
    Decode(Codec<T>),
    /// The item tells its message when it fails.
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    Trace(fn(&Lease, Option<&Fate>) -> T),
}

#[derive(Stage)]
#[stage(on_start = start, on_checkpoint = mark, on_commit = acknowledge, on_rewind = rewind)]
#[stage(on_open = open, on_close = close)]
struct Consume<T> {
    #[feed(on_messages)]
    messages: Feed<Result<Unseen>>,
    #[timer(on_poll)]
    poll_timer: Timer,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    inbox: Arc<Inbox>,
    end: Option<Arc<ReadingEnd>>,
    unpack: Unpack<T>,
    limit: usize,
    waits: bool,
    /// Without `waits`: what the run's own sinks were adding when the last take began.
    supply: Supply,
    /// How many more messages it will send, once it is known that the queue would never be empty.
    quota: Option<usize>,
    ledger: AttemptLedger<Lease>,
    /// Empty unless it is saved.
    covered: Covered,
    /// It reads on at a commit.
    is_paused: bool,
    /// Taken, and not yet admitted.
    postponed: Option<Unseen>,
    /// How many dead letters it has made, and the first one's cause.
    dead_lettered: Option<(u64, String)>,
}

impl<T> Consume<T> {
    /// A subscriber that an edit of a file replaces leaves its messages to this one.
    async fn open(&mut self) -> StageResult {
        let mut end = ReadingEnd::join(&self.cx, &self.inbox);
        let others = end.ends.readers_of(&*self.inbox.channel);
        let old = others.iter().find(|it| it.name() == end.name() && !Arc::ptr_eq(it, &end));
        if let (Some(old), Unpack::Trace(_)) = (old, &self.unpack)
            && let Some(inbox) = self.inbox.in_place_of(&old.inbox)
        {
            self.inbox = inbox;
            end = ReadingEnd::join(&self.cx, &self.inbox);
        }
        self.end = Some(end);
        // In an edit, the old stage settles its own.
        if let Some(saved) = self.cx.take_saved_state().filter(|_| !self.cx.is_added_by_edit()) {
            self.covered.restore(&saved)?;
            // Before another source of the run can take them. If it fails, `start` tries again.
            self.settle_owed().await.ok();
        }
        Ok(())
    }

    /// Settles the messages that have been committed. Those that a reader holds stay owed.
    async fn settle_owed(&mut self) -> Result<()> {
        let Some(reader) = self.inbox.exact().filter(|_| self.covered.owes_any()) else {
            return Ok(());
        };
        let (leases, held) =
            reader.recall(self.covered.owed()).await.map_err(|e| self.inbox.here(e))?;
        let judge = |lease: Lease| {
            let cause = self.covered.outcome(&lease).flatten();
            // This delivery reaches nobody.
            (Lease { attempt: (lease.attempt - 1).max(1), ..lease }, cause)
        };
        self.settle(leases.map(judge).collect()).await?;
        self.covered.owe_only(&held);
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        self.inbox.reader.keep();
        let reader = Arc::downgrade(&self.inbox.reader);
        crate::stages::Lag::report(&self.cx, "messages", move || {
            let reader = reader.upgrade();
            async { reader?.backlog().await.ok() }
        });
        let status = loop {
            let status = match self.settle_owed().await {
                Ok(()) => self.inbox.channel.status().await.map_err(|e| self.inbox.here(e)),
                Err(error) => Err(error),
            };
            match status {
                Ok(status) => break status,
                Err(error) => self.wait_out(error)?,
            }
        };
        // In a circle, a message needs room for its successor before it gives up its own.
        let is_circle = self.end.as_ref().is_some_and(|end| end.supply() == Supply::Circular);
        let most = match status.max_messages.saturating_sub(status.messages) {
            room @ 1.. if is_circle && !self.waits => room,
            _ => status.max_messages,
        };
        let limit = self.limit.min(most.try_into().unwrap_or(usize::MAX));
        let max_attempts = self.inbox.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS);
        self.ledger = AttemptLedger::new(limit, max_attempts);
        self.read_on(Duration::ZERO).await
    }

    /// An endless source outlasts an outage. What it could not settle meanwhile comes again.
    fn wait_out(&self, error: Error) -> StageResult {
        if !error.is_outage() || !self.cx.is_fed_endlessly() {
            return Err(StageError::fatal(error));
        }
        tracing::warn!(%error, "the store is down; waiting for it");
        Ok(())
    }

    /// Sets the feed to the next take, which begins after `pause`.
    async fn read_on(&mut self, pause: Duration) -> StageResult {
        if !self.waits && self.quota.is_none() {
            self.look_at_supply().await.map_err(StageError::fatal)?;
        }
        self.show_holdings();
        self.poll_timer.after(POLL_INTERVAL);
        self.is_paused = self.ledger.room() == 0;
        let most = LARGEST_TAKE.min(self.ledger.room()).min(self.quota.unwrap_or(usize::MAX));
        let (inbox, waits) = (Arc::clone(&self.inbox), self.waits);
        let messages = match self.postponed.take_if(|_| !self.is_paused) {
            Some(messages) => Feed::iter([Ok(messages)]),
            // An unset feed would finish the stage.
            None if self.is_paused => Feed::stream(stream::pending()),
            None if most == 0 => Feed::iter([Ok(Unseen::new(inbox.reader.clone(), Vec::new()))]),
            None => Feed::stream(stream::once(async move {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                inbox.take(most, waits).await
            })),
        };
        // Messages that no handler has seen stay the queue's.
        self.messages = messages.counted_by(|_| 0);
        Ok(())
    }

    async fn look_at_supply(&mut self) -> Result<()> {
        self.supply = self.end.as_ref().map_or(Supply::Nothing, |end| end.supply());
        // A dead letter that fails again goes to the back of its own queue.
        let is_circle = self.inbox.address.is_dead_letters && self.is_traced();
        if is_circle || matches!(self.supply, Supply::Endless | Supply::Circular) {
            let waiting = self.inbox.reader.backlog().await.map_err(|e| self.inbox.here(e))?;
            self.quota = Some(waiting as usize + self.postponed.as_ref().map_or(0, Unseen::len));
        }
        Ok(())
    }

    fn is_traced(&self) -> bool {
        matches!(self.unpack, Unpack::Trace(_))
    }

    fn show_holdings(&self) {
        let held = self.ledger.len() + self.postponed.as_ref().map_or(0, Unseen::len);
        self.end.iter().for_each(|it| *it.held.lock() = (held as u64, self.ledger.first_commit()));
    }

    async fn on_messages(&mut self, messages: Result<Unseen>) -> StageResult {
        let mut messages = match messages {
            Ok(messages) => messages,
            Err(error) => {
                self.wait_out(error)?;
                return self.read_on(OUTAGE_PAUSE).await;
            }
        };
        if messages.len() == 0 && !self.waits {
            match self.ledger.len() {
                _ if self.supply == Supply::Finite => return self.read_on(POLL_INTERVAL).await,
                // Its state goes at its end, and the next run would send them again.
                0 if self.covered.owes_any() => {
                    tokio::time::sleep(POLL_INTERVAL).await;
                    self.settle_owed().await.or_else(|error| self.wait_out(error))?;
                }
                0 => return Ok(()),
                // A rewind could not reach a source that has finished.
                _ => self.ledger.drain(&mut self.cx),
            }
        }
        while let Some(next) = messages.peek()
            && self.ledger.admit(next.attempt, &mut self.cx)
        {
            let Inbox { reader, spec, .. } = &*self.inbox;
            let attempt = match self.ledger.is_on_trial() {
                true => reader.begin_trial(next, spec.first_trial).await,
                false => Ok(next.attempt),
            };
            match attempt {
                Ok(attempt) => {
                    messages.next().into_iter().for_each(|it| self.send(Lease { attempt, ..it }));
                }
                Err(error) => {
                    self.wait_out(self.inbox.here(error))?;
                    self.ledger.drain(&mut self.cx);
                }
            }
        }
        // One that was taken alone waits in the store, where a crash costs it nothing.
        self.postponed = Some(messages).filter(|messages| messages.len() > 1);
        self.read_on(Duration::ZERO).await
    }

    fn send(&mut self, mut lease: Lease) {
        self.quota = self.quota.map(|quota| quota.saturating_sub(1));
        let exhausted = || self.ledger.exhaustion(lease.attempt).map(Some);
        if let Some(cause) = self.covered.outcome(&lease).or_else(exhausted) {
            // This delivery reaches nobody.
            lease.attempt = (lease.attempt - 1).max(1);
            return self.hold_back(lease, cause);
        }
        let (item, fate) = match &self.unpack {
            Unpack::Decode(codec) => match lease.decode(codec) {
                Ok(item) => (item, None),
                Err(cause) => return self.hold_back(lease, Some(cause)),
            },
            Unpack::Trace(trace) => {
                // A dead letter that fails goes back, where an endless source would meet it again.
                let fate = (!self.waits || !self.inbox.address.is_dead_letters).then(Fate::default);
                (trace(&lease, fate.as_ref()), fate)
            }
        };
        self.out.emit(item);
        if self.cx.is_saved() {
            self.covered.push(&lease, fate.clone());
        }
        if fate.is_none() && !self.ledger.is_on_trial() {
            lease.body = Vec::new();
        }
        let attempt = lease.attempt;
        self.ledger.push(lease, attempt, fate, &mut self.cx);
    }

    /// Notes a message that is not sent. With a cause it is a dead letter.
    fn hold_back(&mut self, lease: Lease, cause: Option<String>) {
        if self.cx.is_saved() {
            self.covered.push(&lease, cause.as_deref().map(Fate::failed));
        }
        match cause {
            Some(cause) => self.ledger.push_failed(lease, &cause, &mut self.cx),
            None => self.ledger.push(lease, 0, None, &mut self.cx),
        }
    }

    /// A limit on bytes, or one shared with other consumers, fills before the ledger does.
    async fn on_poll(&mut self) -> StageResult {
        if self.ledger.len() == 0 || (self.is_paused && !self.ledger.is_on_trial()) {
            return Ok(());
        }
        self.poll_timer.after(POLL_INTERVAL);
        let Inbox { reader, .. } = &*self.inbox;
        let is_starved = !self.is_paused && self.out.has_room();
        let done = match self.ledger.excuse() {
            Some(lease) => reader.excuse(lease.receipt).await,
            None if is_starved => reader.pressure().await.map(|pressure| {
                pressure.into_iter().for_each(|_| self.cx.request_urgent_checkpoint());
            }),
            None => Ok(()),
        };
        done.or_else(|error| self.wait_out(self.inbox.here(error)))
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        if checkpoint.wants_state() {
            self.covered.save(checkpoint);
        }
        self.show_holdings();
        Ok(())
    }

    async fn acknowledge(&mut self, id: u64) -> StageResult {
        let committed = self.ledger.commit(id, &mut self.cx);
        let count = committed.len();
        let settled = self.settle(committed).await;
        self.covered.commit(count, settled.is_ok());
        match if settled.is_ok() { self.settle_owed().await } else { settled } {
            // Only a failure keeps its state for the next run.
            Err(error) if self.cx.is_saved() && self.cx.is_stopping() => {
                return Err(StageError::fatal(error));
            }
            settled => settled.or_else(|error| self.wait_out(error))?,
        }
        self.show_holdings();
        if self.is_paused { self.read_on(Duration::ZERO).await } else { Ok(()) }
    }

    /// Acknowledges the messages. Those with a cause go to the dead letters.
    async fn settle(&mut self, messages: Vec<(Lease, Option<String>)>) -> Result<()> {
        let (mut sound, mut failed) = (Vec::new(), Vec::new());
        for (lease, cause) in messages {
            match cause {
                Some(cause) => failed.push((lease, cause)),
                None => sound.push(lease.receipt),
            }
        }
        try_join(self.inbox.settle(sound, Verdict::Ack), self.dead_letter(failed)).await.map(drop)
    }

    fn dead_letter(&mut self, failed: Vec<(Lease, String)>) -> BoxFuture<'static, Result<()>> {
        if let Some((_, cause)) = failed.first() {
            self.dead_lettered.get_or_insert_with(|| (0, cause.clone())).0 += failed.len() as u64;
        }
        let is_again = self.inbox.address.is_dead_letters;
        self.inbox.dead_letter(failed, is_again)
    }

    /// Takes effect even if the future is dropped.
    fn give_back(&mut self) -> BoxFuture<'static, Result<()>> {
        (self.messages, self.postponed) = (Feed::default(), None);
        let (leases, blame) = self.ledger.give_back(&self.cx);
        self.covered.rewind();
        self.quota = self.quota.map(|quota| quota + leases.len());
        let verdict = match blame {
            Blame::Innocent => Verdict::Release,
            Blame::Charged => Verdict::Retry,
            Blame::Exhausted(cause) => {
                return self
                    .dead_letter(leases.into_iter().map(|it| (it, cause.clone())).collect());
            }
        };
        self.inbox.settle(leases.iter().map(|lease| lease.receipt).collect(), verdict).boxed()
    }

    async fn rewind(&mut self) -> StageResult {
        self.give_back().await.or_else(|error| self.wait_out(error))?;
        self.ledger.drain(&mut self.cx);
        self.read_on(Duration::ZERO).await
    }

    async fn close(&mut self) -> StageResult {
        self.give_back().await?;
        let Inbox { channel, address, .. } = &*self.inbox;
        if let Some(ends) = self.end.take().map(|end| Arc::clone(&end.ends)) {
            ends.count_stranded(&**channel, &address.place, &self.cx).await;
        }
        let is_job = self.is_traced() && !self.waits;
        let is_asked = self.inbox.max_attempts.is_some() && !self.inbox.address.is_dead_letters;
        if let Some((count, cause)) = self.dead_lettered.take().filter(|_| is_job && !is_asked) {
            let place = self.inbox.address.place_of_dead_letters();
            let failed = match count {
                1 => format!("1 message failed, and is in {place}"),
                _ => format!("{count} messages failed, and are in {place}. The first"),
            };
            self.cx.fail_at_end(format_args!(
                "{failed}: {cause}. The others are done. Read the dead letters with \
                 `dead_letters: true`, or accept them by setting `max_attempts`"
            ));
        }
        Ok(())
    }
}

/// Without this, a runtime that shuts down under the run would cost the messages an attempt.
impl<T> Drop for Consume<T> {
    fn drop(&mut self) {
        let (leases, blame) = self.ledger.give_back(&self.cx);
        if blame == Blame::Innocent {
            drop(Unseen::new(Arc::clone(&self.inbox.reader), leases));
        }
    }
}

impl Pipeline {
    /// Adds a source of a queue's or a topic's messages. Needs the feature `messaging`.
    ///
    /// It acknowledges a message once a checkpoint behind it has passed every stage. After a
    /// failure the rest are delivered again, in ever smaller company, and one that keeps failing
    /// goes to the dead letters: see [`max_attempts`](super::Options::max_attempts). If the pipeline
    /// has [checkpoints](Pipeline::checkpoints), a memory or SQLite store never delivers again what
    /// has been committed. Name the stage then, since that is stored under its name.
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
        let unpack = Unpack::Decode(consumer.codec.clone());
        self.add_consumer(consumer, unpack, true)
    }

    /// Like [`consume`](Pipeline::consume), but finishes when no message is waiting for it.
    ///
    /// It outlasts a sink of the same run that fills the queue from a source with an end. If the run
    /// feeds the queue in a circle or without end, it leaves what is added to the next run.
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
        let unpack = Unpack::Decode(consumer.codec.clone());
        self.add_consumer(consumer, unpack, false)
    }

    pub(super) fn add_consumer<M, T: Send + 'static>(
        &self,
        consumer: Consumer<M>,
        unpack: Unpack<T>,
        waits: bool,
    ) -> Flow<T> {
        let Consumer { inbox, max_unacknowledged: limit, .. } = consumer;
        let ledger = AttemptLedger::new(limit, DEFAULT_MAX_ATTEMPTS);
        let is_exact = inbox.exact().is_some();
        let stage = Consume {
            messages: Feed::default(),
            poll_timer: Timer::default(),
            out: Output::default(),
            cx: StageContext::default(),
            inbox,
            end: None,
            unpack,
            limit,
            waits,
            supply: Supply::Nothing,
            quota: None,
            ledger,
            covered: Covered::default(),
            is_paused: false,
            postponed: None,
            dead_lettered: None,
        };
        let ports = self.add_unnamed(if waits { "consume" } else { "consume_until_empty" }, stage);
        ports.stage_ref().check([crate::stages::at_least_one("max_unacknowledged", limit)]);
        if is_exact {
            ports.stage_ref().set_saving(Saving::UntilCommitted);
        }
        ports.out.endless(waits)
    }
}
