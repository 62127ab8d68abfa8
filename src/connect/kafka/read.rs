//! The source's stage: it decodes and emits, and tells the client's threads what has passed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::dead::DeadLetters;
use super::lease::Lease;
use super::position::Position;
use super::settings::Undecodable;
use super::state::{ConsumerAction, Fetched, SharedState};
use super::{Message, Source, member};
use crate::connect::refusal::{GiveOrigin, MOST_HELD_BYTES, Refusal, give_fate};
use crate::extend::Saving;
use crate::prelude::*;
use crate::stages::delivery::{AttemptLedger, Fate};
use crate::stages::event_time::{Mark, Origin, Timeline, Tracker, assign};
use crate::stages::{DeadLetter, Watermarks};
use crate::{Checkpoint, SavedState};

/// How soon it notices that a message on trial waits for a destination.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_close = close)]
#[stage(on_checkpoint = mark, on_commit = commit, on_restore = restore, on_rewind = rewind)]
struct ReadKafka<T> {
    /// Says only that there is work. A message read ahead would be out of a rewind's reach.
    #[feed(on_action)]
    actions: Feed<()>,
    #[timer(look_for_excuse)]
    look: Timer,
    #[output(essential)]
    out: Output<Message<T>>,
    #[output(optional)]
    dead_letters: Output<Undecodable>,
    #[output(optional)]
    refusals: Output<Refusal>,
    #[context]
    cx: StageContext,
    source: Source<T>,
    give_origin: Option<GiveOrigin<T>>,
    ledger: AttemptLedger<Fetched>,
    /// Of the messages in the ledger.
    bytes: usize,
    position: Position,
    kept: DeadLetters,
    shared: StopsThreads,
    client: Option<member::Client>,
    left: Option<oneshot::Receiver<()>>,
}

/// Ends the client's threads however the stage ends.
#[derive(Default)]
struct StopsThreads(Arc<SharedState>);

impl Drop for StopsThreads {
    fn drop(&mut self) {
        self.0.announce(|state| (state.closing, state.abandoned) = (true, true));
    }
}

impl<T> ReadKafka<T> {
    async fn open(&mut self) -> StageResult {
        self.client = Some(member::open(&self.source, &self.shared.0).await?);
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        let shared = Arc::clone(&self.shared.0);
        self.left = self.client.take().map(|client| member::join(client, &self.cx)).transpose()?;
        self.actions =
            Feed::stream(stream::poll_fn(move |cx| shared.lock().poll_action(cx).map(Some)))
                .counted_by(|_| 0);
        Ok(())
    }

    fn on_action(&mut self, (): ()) -> StageResult {
        let (ledger, cx) = (&mut self.ledger, &mut self.cx);
        let admit = |attempt| {
            (ledger.room() > 0 && ledger.admit(attempt, cx)).then(|| ledger.is_on_trial())
        };
        let action = self.shared.0.lock().take_action(admit);
        match action {
            Some(ConsumerAction::Emit(fetched, cause)) => return self.send(fetched, cause),
            Some(ConsumerAction::RequestCheckpoint) => self.cx.request_urgent_checkpoint(),
            Some(ConsumerAction::Fail(why)) => return Err(StageError::fatal(why)),
            // It may have come to owe a commit.
            None => self.shared.0.announce(|_| {}),
        }
        Ok(())
    }

    fn send(&mut self, mut fetched: Fetched, cause: Option<String>) -> StageResult {
        let attempt = fetched.attempt;
        let fate = match self.position.look_up(&fetched.message) {
            Some(failure) => failure.map(Fate::failed),
            None => self.emit(&mut fetched, cause)?,
        };
        self.bytes += fetched.bytes();
        self.ledger.push(fetched, attempt, fate, &mut self.cx);
        if self.bytes >= MOST_HELD_BYTES {
            self.cx.request_urgent_checkpoint();
        }
        if self.ledger.is_on_trial() {
            self.look.every(POLL_INTERVAL);
        }
        Ok(())
    }

    fn emit(&mut self, fetched: &mut Fetched, cause: Option<String>) -> StageResult<Option<Fate>> {
        let attempt = fetched.attempt;
        let value = match self.ledger.exhaustion(attempt) {
            Some(why) => {
                // This delivery reaches nobody.
                fetched.attempt -= 1;
                Err(cause.unwrap_or(why).into())
            }
            None => self.source.codec.decode(fetched.message.value()),
        };
        match value {
            Ok(mut value) => {
                let fate = self.give_origin.map(|give| give_fate(&mut value, give));
                self.out.emit(fetched.message.with_value(value));
                Ok(fate)
            }
            Err(why) => self.give_up_on(fetched, why, fetched.attempt == attempt),
        }
    }

    fn give_up_on(
        &mut self,
        Fetched { message, attempt, .. }: &Fetched,
        why: Box<dyn std::error::Error + Send + Sync>,
        is_undecodable: bool,
    ) -> StageResult<Option<Fate>> {
        if !self.dead_letters.is_closed() {
            self.dead_letters.emit(DeadLetter::new(message.clone(), why, *attempt));
            return Ok(None);
        }
        let what = if is_undecodable { "cannot decode" } else { "gave up on" };
        let (why, payload) =
            (format!("{what} {}: {why}", message.place()), message.value().clone());
        Refusal::of_message(why, payload, &mut self.refusals, &self.cx).map(Some)
    }

    fn look_for_excuse(&mut self) -> StageResult {
        if let Some(fetched) = self.ledger.excuse() {
            self.shared
                .0
                .announce(|state| state.lease_of(fetched).into_iter().for_each(Lease::excuse));
        }
        if !self.ledger.is_on_trial() {
            self.look.cancel();
        }
        Ok(())
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        if checkpoint.wants_state() {
            self.position.trim(&self.shared.0.lock());
            self.position.save(checkpoint, self.ledger.iter());
        }
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.position.restore(saved)
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        let passed = self.ledger.commit(id, &mut self.cx);
        self.bytes -= passed.iter().map(|(fetched, _)| fetched.bytes()).sum::<usize>();
        let sound = passed.iter().take_while(|(_, cause)| cause.is_none()).count();
        let (sound, rest) = passed.split_at(sound);
        self.shared.0.announce(|state| state.pass(sound.iter().map(|(fetched, _)| fetched)));
        let failed = rest.iter().filter_map(|(fetched, cause)| Some((fetched, cause.as_deref()?)));
        let letters = failed.collect();
        self.kept.store(letters).await.map_err(StageError::fatal)?;
        self.shared.0.announce(|state| state.pass(rest.iter().map(|(fetched, _)| fetched)));
        if self.cx.is_saved() {
            passed.iter().for_each(|(fetched, _)| self.position.note_committed(&fetched.message));
            if self.cx.is_stopping() {
                // Its position is deleted after its last commit.
                let shared = Arc::clone(&self.shared.0);
                let owes = || shared.lock().leases.values().any(Lease::owes_offset);
                let deadline = Instant::now() + self.source.timeout;
                while owes() && Instant::now() < deadline {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                self.position.trim(&shared.lock());
                if !self.position.is_empty() {
                    self.cx.keep_state();
                }
                return self.check_offsets();
            }
        }
        Ok(())
    }

    fn rewind(&mut self) -> StageResult {
        let (messages, blame) = self.ledger.give_back(&self.cx);
        self.shared.0.announce(|state| state.put_back(messages, &blame));
        self.bytes = 0;
        self.ledger.drain(&mut self.cx);
        Ok(())
    }

    /// Leaving the group gives back what is uncommitted.
    async fn close(&mut self) -> StageResult {
        let Some(left) = self.left.take() else { return Ok(()) };
        let (messages, blame) = self.ledger.give_back(&self.cx);
        self.shared.0.announce(|state| {
            state.put_back(messages, &blame);
            state.leases.values_mut().for_each(Lease::close);
            state.closing = true;
        });
        self.kept.close();
        let limit = self.source.timeout;
        if tokio::time::timeout(limit, left).await.is_err() {
            tracing::warn!(?limit, "could not leave the Kafka group in time");
        }
        self.check_offsets()
    }

    fn check_offsets(&self) -> StageResult {
        let (state, limit) = (self.shared.0.lock(), self.source.timeout);
        if !state.leases.values().any(Lease::owes_offset) {
            return Ok(());
        }
        let why = state.refusal.as_deref().unwrap_or("the broker did not answer");
        Err(format!(
            "the last offsets were not committed within {limit:?}, so their messages \
             will come again: {why}"
        )
        .into())
    }
}

impl Pipeline {
    /// Adds a source of Kafka messages, read as a member of a consumer group. Needs the feature
    /// `kafka`.
    ///
    /// Emits each partition's messages in order, and commits their offsets once they have passed a
    /// checkpoint. Backpressures when an output is full, or [too many](Source::max_unacknowledged)
    /// have yet to pass; it stays in its group meanwhile. Finishes only at shutdown, or when its
    /// flow is closed.
    ///
    /// If the pipeline has a store, nothing that a checkpoint has committed comes again after a
    /// crash, unless another member of the group takes its partition.
    ///
    /// While the brokers are down it waits, and logs warnings. A message that [keeps
    /// failing](Source::max_attempts) becomes a dead letter.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::kafka::{Source, rdkafka::ClientConfig};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let mut config = ClientConfig::new();
    /// config.set("bootstrap.servers", "localhost:9092").set("group.id", "printers");
    /// let p = Pipeline::new();
    /// let numbers = p.read_kafka(Source::<u64>::new(&config, ["numbers"]));
    /// numbers.for_each(|message| println!("{}: {}", message.offset(), message.value()));
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn read_kafka<T: Send + 'static>(&self, source: Source<T>) -> Flow<Message<T>> {
        self.read_kafka_with_refusals(source, None).0
    }

    /// Like [`read_kafka`](Self::read_kafka), with [watermarks](Flow::watermarks_with) that go by the
    /// slowest of its partitions. With [`idle`](Watermarks::idle), a silent one has no say.
    pub fn read_kafka_with_watermarks<T: Send + 'static>(
        &self,
        source: Source<T>,
        mut time: impl FnMut(&Message<T>) -> SystemTime + Send + 'static,
        options: Watermarks,
    ) -> Flow<Message<T>> {
        let (timeline, parts) = (Timeline::default(), Some(source.parts.clone()));
        source.parts.follow(true, false);
        timeline.set_plan(
            "",
            [Origin { parts, is_live: true, disorder: Some(0), ..Origin::default() }].into(),
        );
        let read = move |message: &Message<T>| (time(message), Mark(message.mark));
        assign(self.read_kafka(source), read, (options, Tracker::new(timeline, "")), None)
    }

    pub(crate) fn read_kafka_with_refusals<T: Send + 'static>(
        &self,
        mut source: Source<T>,
        give_origin: Option<GiveOrigin<T>>,
    ) -> (Flow<Message<T>>, Flow<Refusal>) {
        let (faults, target) = (source.faults(), source.dead_letters.take());
        let stage = ReadKafka {
            actions: Feed::default(),
            look: Timer::default(),
            out: Output::default(),
            dead_letters: Output::default(),
            refusals: Output::default(),
            cx: StageContext::default(),
            give_origin,
            ledger: AttemptLedger::new(source.max_unacknowledged, source.max_attempts),
            bytes: 0,
            position: Position::new(source.config.get("group.id").unwrap_or_default()),
            kept: source.kept_letters(),
            shared: StopsThreads::default(),
            client: None,
            left: None,
            source,
        };
        stage.shared.0.lock().parts = stage.source.parts.clone();
        let ports = self.add_unnamed("read_kafka", stage);
        faults.into_iter().for_each(|fault| ports.stage_ref().fault(fault));
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        if let Some(target) = target {
            ports.dead_letters.to(target);
        }
        (ports.out, ports.refusals)
    }
}
