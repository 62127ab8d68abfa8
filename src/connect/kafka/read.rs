//! The source's stage: it decodes and emits, and tells the client's threads what has passed.

use std::sync::Arc;

use futures::stream;
use tokio::sync::oneshot;

use super::settings::Undecodable;
use super::state::{ConsumerAction, Fetched, SharedState};
use super::{Message, Source, member};
use crate::Checkpoint;
use crate::prelude::*;
use crate::stage::Ledger;
use crate::stages::DeadLetter;

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_close = close)]
#[stage(on_checkpoint = mark, on_commit = commit, on_rewind = rewind)]
struct ReadKafka<T> {
    /// Says only that there is an action to take. A message read ahead would be out of a rewind's reach.
    #[feed(on_action)]
    actions: Feed<()>,
    #[output(essential)]
    out: Output<Message<T>>,
    #[output(optional)]
    dead_letters: Output<Undecodable>,
    #[context]
    cx: StageContext,
    source: Source<T>,
    wants_letters: bool,
    ledger: Ledger<Fetched>,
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
        self.left = self.client.take().map(member::join).transpose()?;
        self.actions =
            Feed::stream(stream::poll_fn(move |cx| shared.lock().poll_action(cx).map(Some)))
                .counted_by(|_| 0);
        Ok(())
    }

    fn on_action(&mut self, (): ()) -> StageResult {
        let action = self.shared.0.lock().take_action();
        match action {
            Some(ConsumerAction::Emit(fetched)) => {
                let emitted = self.emit(&fetched.message);
                // A message that the error policy skips has passed too.
                self.ledger.push(fetched, &mut self.cx);
                return emitted;
            }
            Some(ConsumerAction::Hurry) => self.cx.request_urgent_checkpoint(),
            Some(ConsumerAction::Fail(why)) => return Err(StageError::fatal(why)),
            None => {}
        }
        Ok(())
    }

    fn emit(&mut self, message: &Message<Vec<u8>>) -> StageResult {
        match self.source.codec.decode(message.value()) {
            Ok(value) => self.out.emit(message.with_value(value)),
            Err(cause) if self.wants_letters && !self.dead_letters.is_closed() => {
                self.dead_letters.emit(DeadLetter::new(message.clone(), cause, 1));
            }
            Err(cause) => {
                return Err(format!("cannot decode {}: {cause}", message.place()).into());
            }
        }
        Ok(())
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        let passed = self.ledger.commit(id, &mut self.cx);
        self.shared.0.announce(|state| state.pass(&passed));
        Ok(())
    }

    fn rewind(&mut self) -> StageResult {
        self.shared.0.announce(|state| state.put_back(self.ledger.rewind()));
        Ok(())
    }

    /// Leaving the group gives back what is uncommitted.
    async fn close(&mut self) -> StageResult {
        let Some(left) = self.left.take() else { return Ok(()) };
        self.shared.0.announce(|state| state.closing = true);
        let limit = self.source.timeout;
        if tokio::time::timeout(limit, left).await.is_err() {
            tracing::warn!(?limit, "could not leave the Kafka group in time");
        }
        let state = self.shared.0.lock();
        if !state.owes_commit() {
            return Ok(());
        }
        let why = state.refusal.as_deref().unwrap_or("the broker did not answer");
        Err(format!(
            "the last offsets were not committed within `timeout`, {limit:?}, so their messages \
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
    /// While the brokers are down it waits, and logs warnings.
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
    pub fn read_kafka<T: Send + 'static>(&self, mut source: Source<T>) -> Flow<Message<T>> {
        let (actions, out, dead_letters, cx, shared, client, left) = Default::default();
        let (faults, target) = (source.faults(), source.dead_letters.take());
        let (ledger, wants_letters) = (Ledger::new(source.max_unacknowledged), target.is_some());
        let stage = ReadKafka {
            actions,
            out,
            dead_letters,
            cx,
            source,
            wants_letters,
            ledger,
            shared,
            client,
            left,
        };
        let ports = self.add_unnamed("read_kafka", stage);
        faults.into_iter().for_each(|fault| Configure::__stage(&ports).fault(fault));
        if let Some(target) = target {
            ports.dead_letters.to(target);
        }
        ports.out
    }
}
