//! A queue or a topic as the sink of a pipeline.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::time::{Instant, sleep};

use super::backend::{Message, Progress, Status};
use super::bodies::Bodies;
use super::endpoint::Endpoint;
use super::ends::WritingEnd;
use super::error::Result;
use super::exact::Position;
use super::outbox::Outbox;
use super::{Queue, Topic};
use crate::extend::Saving;
use crate::prelude::*;
use crate::sync::Ordering;
use crate::{Checkpoint, ErrorKind, Hold, Outcome, SavedState};

/// Messages are gathered up to this many bytes.
const COMMIT_SIZE: usize = 1 << 20;
/// With this many waiting for a checkpoint, it asks for an urgent one.
const URGENT_SIZE: usize = 16 * COMMIT_SIZE;
/// How long a message waits before it asks for a checkpoint. To ask at once would make the run do
/// little else.
const LINGER: Duration = Duration::from_millis(50);
/// How often it looks at why a commit is taking so long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A shorter wait for room is plain backpressure.
const LONG_WAIT: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(30);

#[derive(Stage)]
#[stage(on_open = open, before_signal = flush, on_checkpoint = pass, on_finish = finish)]
#[stage(on_restore = restore, on_commit = commit, on_reset = reset, on_close = close)]
struct Put<T> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so each slice's messages share a commit.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[timer(on_linger)]
    linger: Timer,
    #[context]
    cx: StageContext,
    endpoint: Arc<Endpoint<T>>,
    end: Option<Arc<WritingEnd>>,
    /// If it is saved, and so stores messages only when their checkpoint has been committed.
    outbox: Option<Outbox>,
    has_finished: bool,
    hold: Option<Hold>,
    unsent: Vec<Message>,
    unsent_bytes: usize,
    bodies: Bodies,
    /// How many messages the commit under way has, and how far it has come.
    sending: (usize, Progress),
    /// By a topic, for lack of a subscriber.
    discarded: u64,
    /// How many of those have been reported.
    reported: u64,
    discards: Reminder,
    waits: Reminder,
}

/// Paces a report that could be made again and again.
#[derive(Default)]
struct Reminder(Option<Instant>);

impl Reminder {
    fn is_due(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= REPORT_EVERY);
        self.0 = if is_due { Some(Instant::now()) } else { self.0 };
        is_due
    }
}

impl<T> Put<T> {
    fn open(&mut self) -> StageResult {
        self.end = Some(WritingEnd::join(&self.cx, &self.endpoint.channel));
        let channel = Arc::clone(&self.endpoint.channel).exact();
        self.outbox = channel.filter(|_| self.cx.is_saved()).map(Outbox::new);
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        // Not in `on_start`, since the start of the run must not wait for room.
        self.turn = Feed::iter([()]);
        self.outbox.as_mut().map_or(Ok(()), |outbox| outbox.restore(saved, &self.cx))
    }

    fn reset(&mut self) -> StageResult {
        if let Some(outbox) = &mut self.outbox {
            outbox.reset();
            (self.unsent, self.unsent_bytes) = (Vec::new(), 0);
        }
        Ok(())
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        let message = self.endpoint.encode(&item, &mut self.bodies)?;
        self.unsent_bytes += message.body.len();
        self.unsent.push(message);
        if self.outbox.is_some() {
            match self.unsent_bytes + self.unsent.len() * size_of::<Message>() {
                URGENT_SIZE.. => self.cx.request_urgent_checkpoint(),
                COMMIT_SIZE.. => self.cx.request_checkpoint(),
                _ if self.unsent.len() == 1 => self.linger.after(LINGER),
                _ => {}
            }
            return Ok(());
        }
        if self.hold.is_none() {
            self.hold = Some(self.cx.hold());
            self.turn = Feed::iter([()]);
        }
        if self.unsent_bytes < COMMIT_SIZE { Ok(()) } else { self.flush().await }
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.put_due(None).await?;
        self.flush().await
    }

    fn on_linger(&mut self) -> StageResult {
        self.cx.request_checkpoint();
        Ok(())
    }

    async fn pass(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.flush().await?;
        if let Some(outbox) = &mut self.outbox {
            self.linger.cancel();
            self.unsent_bytes = 0;
            outbox.prepare(checkpoint, std::mem::take(&mut self.unsent))?;
        }
        let passed = if self.has_finished { u64::MAX } else { checkpoint.id() };
        self.end.iter().for_each(|end| end.passed.store(passed, Ordering::Relaxed));
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.has_finished = true;
        self.flush().await
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.put_due(Some(id)).await?;
        match &mut self.outbox {
            Some(outbox) if self.has_finished => outbox.conclude(id, &self.cx).await,
            _ => Ok(()),
        }
    }

    async fn put_due(&mut self, committed: Option<u64>) -> StageResult {
        while let Some((messages, first)) =
            self.outbox.as_mut().and_then(|it| it.next_due(committed))
        {
            self.put(messages, Some(first)).await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> StageResult {
        if self.outbox.is_none() && !self.unsent.is_empty() {
            let messages = std::mem::take(&mut self.unsent);
            self.put(messages, None).await?;
            (self.hold, self.unsent_bytes) = (None, 0);
        }
        Ok(())
    }

    async fn put(&mut self, messages: Vec<Message>, first: Option<Position>) -> StageResult {
        let Some(end) = &self.end else { return Ok(()) };
        let waits_out = self.cx.is_fed_endlessly();
        self.sending = (messages.len(), Progress { waits_out, ..Progress::default() });
        let (endpoint, progress) = (&*self.endpoint, &self.sending.1);
        let put = match self.outbox.as_ref().zip(first) {
            Some((outbox, first)) => outbox.channel.put_once(messages, first, progress),
            None => endpoint.channel.put(messages, true, Some(progress)),
        };
        let stored = {
            let watching = pin!(watch(endpoint, progress, end, &mut self.waits));
            match self.cx.noting_stalls(select(put, watching)).await {
                // Fatal, since skipping would lose them all.
                Either::Left((put, _)) => put.map_err(|e| StageError::fatal(endpoint.here(e))),
                Either::Right((deadlock, _)) => Err(StageError::fatal(deadlock)),
            }
        };
        *end.wait.lock() = None;
        stored?;
        let discarded = progress.discarded.load(Ordering::Relaxed);
        self.cx.count_dropped(discarded);
        self.discarded += discarded;
        if discarded > 0 && self.discards.is_due() {
            self.report_discards();
        }
        Ok(())
    }

    fn report_discards(&mut self) {
        let (so_far, place) = (self.discarded, &self.endpoint.address.place);
        if std::mem::replace(&mut self.reported, so_far) < so_far {
            tracing::warn!(
                so_far,
                "{place} has discarded messages, since no subscriber wanted them. One that is \
                 `durable` has them kept while it is away"
            );
        }
    }

    async fn close(&mut self) -> StageResult {
        let unconfirmed = self.sending.0 - self.sending.1.done.load(Ordering::Relaxed);
        let is_relieved =
            self.has_finished && self.cx.is_removed_by_edit() && self.cx.is_suspending();
        let prepared = self.outbox.take().filter(|_| !is_relieved).map_or(0, Outbox::discard);
        self.cx.count_undelivered((self.unsent.len() + prepared + unconfirmed) as u64);
        self.report_discards();
        if let Some(ends) = self.end.take().map(|end| Arc::clone(&end.ends)) {
            let Endpoint { channel, address, .. } = &*self.endpoint;
            ends.count_stranded(&**channel, &address.place, &self.cx).await;
        }
        Ok(())
    }
}

/// Runs beside a commit. It reports a wait for room, and returns if that can never end.
async fn watch<T>(
    endpoint: &Endpoint<T>,
    progress: &Progress,
    end: &WritingEnd,
    reminder: &mut Reminder,
) -> crate::Error {
    let (began, place, mut last_look) = (Instant::now(), &endpoint.address.place, None);
    loop {
        sleep(POLL_INTERVAL).await;
        if !progress.is_full.load(Ordering::Relaxed) {
            continue;
        }
        end.begin_waiting();
        // If the store fails, the commit will say so.
        let needs = end.needs(endpoint.address.is_topic).await.ok().flatten();
        // One look could catch a message on its way to a source, or room on its way here.
        let look = Some((progress.done.load(Ordering::Relaxed), needs.clone()));
        let is_steady = std::mem::replace(&mut last_look, look.clone()) == look;
        end.wait.lock().iter_mut().for_each(|it| it.needs = needs.clone().filter(|_| is_steady));
        let seconds = began.elapsed().as_secs();
        if end.is_deadlocked() {
            let why = match needs.is_some_and(|needs| needs.is_empty()) {
                true => "is in this run's memory, where nothing reads it. Add a reader",
                false => {
                    "room can come only from what this run has yet to acknowledge, which \
                          waits for that room. Send to another queue"
                }
            };
            let limit = limit_reached(endpoint).await.unwrap_or_else(|_| "its limit".into());
            let text =
                format!("deadlock: {place} is full at {limit}, and {why}, or raise the limit");
            return crate::Error::new(ErrorKind::Deadlock, text);
        }
        if began.elapsed() >= LONG_WAIT
            && reminder.is_due()
            && let Ok(limit) = limit_reached(endpoint).await
        {
            tracing::warn!(
                seconds,
                "{place} is full at {limit}; waiting for a reader to make room"
            );
        }
    }
}

async fn limit_reached<T>(endpoint: &Endpoint<T>) -> Result<String> {
    let Status { messages, max_messages, max_bytes, .. } = endpoint.status().await?;
    // A reader may have made some room since.
    Ok(match messages >= max_messages - max_messages / 8 {
        true => format!("its `max_messages` of {max_messages}"),
        false => format!("its `max_bytes` of {max_bytes}"),
    })
}

impl<T: Send + 'static> Flow<T> {
    /// Sends each item to a queue. Needs the feature `messaging`.
    ///
    /// It stores after each run of items, and a signal or a checkpoint passes it only once the
    /// items before are confirmed. Backpressures while the queue is full, and reports a long wait.
    /// If only this run could make room, that is a [`Deadlock`](ErrorKind::Deadlock). Finishes with
    /// its input.
    ///
    /// If the pipeline has [checkpoints](Pipeline::checkpoints), and its sources go on from the last
    /// commit, a memory or SQLite store gets each item exactly once, when its checkpoint has been
    /// committed. Name the stage then, since what waits is stored under its name.
    ///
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
    /// Backpressures while a subscriber is full. What no subscriber wants counts as
    /// [`dropped`](crate::StageSummary::dropped).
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
        let is_exact = Arc::clone(&endpoint.channel).exact().is_some();
        let stage = Put {
            input: Input::default(),
            turn: Feed::default(),
            linger: Timer::default(),
            cx: StageContext::default(),
            endpoint,
            end: None,
            outbox: None,
            has_finished: false,
            hold: None,
            unsent: Vec::new(),
            unsent_bytes: 0,
            bodies: Bodies::default(),
            sending: (0, Progress::default()),
            discarded: 0,
            reported: 0,
            discards: Reminder::default(),
            waits: Reminder::default(),
        };
        let ports = self.pipeline().add_unnamed(kind, stage);
        ports.stage_ref().set_saving(if is_exact {
            Saving::UntilCommitted
        } else {
            Saving::Nothing
        });
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
