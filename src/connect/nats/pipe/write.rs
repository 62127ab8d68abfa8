//! The writing end of a remote pipe.

use std::time::Duration;

use futures::stream;
use tokio::sync::mpsc;

use super::super::link::{BrokerError, unique_token};
use super::lanes::{FIRST_PAUSE, LONGEST_PAUSE, Lanes, NextMessage};
use super::outbox::Outbox;
use super::place_lease::PlaceLease;
use super::signals::Labels;
use super::transaction::{self, Route, Transaction};
use super::wire::{Content, PipeMessage};
use super::{RemotePipe, RemoteWriter, Shape};
use crate::extend::{Saving, Task};
use crate::prelude::*;
use crate::stages::Transactions;
use crate::{Checkpoint, Outcome, SavedState, Watermark};

const PACK_BYTES: usize = 256 * 1024;

enum Completion {
    /// The message to this reader is stored.
    Stored(usize),
    Depths(Vec<usize>),
}

#[derive(Stage)]
#[stage(on_start = start, before_signal = signal, on_checkpoint = checkpoint, on_finish = finish)]
#[stage(on_open = open, on_commit = commit, on_restore = restore, on_reset = reset, on_close = close)]
#[signal(Watermark, on_watermark)]
struct Write<T> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so a pack leaves after each slice if its lane is idle.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[feed(on_completion, inner)]
    completion: Feed<Result<Completion, BrokerError>>,
    #[context]
    cx: StageContext,
    pipe: RemotePipe<T>,
    place: usize,
    place_lease: PlaceLease,
    /// For a writer that is not saved, and sends as items come.
    lanes: Lanes,
    /// For one that is, and sends after their checkpoint.
    outbox: Outbox,
    prepared: Transactions<Transaction>,
    labels: Labels,
    reporter: mpsc::UnboundedSender<Result<Completion, BrokerError>>,
    flights: Vec<Option<Task<()>>>,
    survey: Option<Task<()>>,
    pause: Duration,
    session: String,
    items: u64,
    messages: u64,
    turn_is_due: bool,
    /// An earlier run in this place has written the end.
    had_ended: bool,
}

impl<T> Write<T> {
    async fn open(&mut self) -> StageResult {
        self.place_lease.open(&self.pipe.shape, &self.cx).await
    }

    async fn start(&mut self) -> StageResult {
        self.place_lease.take(&self.pipe.shape, &self.cx).await?;
        self.send_due(None).await?;
        let shape = &self.pipe.shape;
        let ends = shape.count(|reader| shape.names.end(reader, self.place));
        self.had_ended = ends.await.map_err(BrokerError::fatal)?.iter().any(|&ends| ends > 0);
        let depths = shape.count(|reader| shape.names.data(reader, self.place));
        self.lanes.surveyed(&depths.await.map_err(BrokerError::fatal)?);
        self.lanes.most_bytes = PACK_BYTES.min(shape.largest_item());
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.items += 1;
        let (number, names) = (self.items, &self.pipe.shape.names);
        if self.had_ended {
            return Err(StageError::fatal(format!(
                "writer {} of {names} has ended, so nothing would read more from it. Choose another \
                 name, or delete the pipe",
                self.place
            )));
        }
        let failed = |error| format!("cannot encode item {number} for {names}: {error}");
        let hash = self.pipe.key.as_ref().map_or(Ok(0), |hash| hash(&item)).map_err(failed)?;
        let bytes = self.pipe.codec.encode(&item).map_err(failed)?;
        if bytes.len() > self.lanes.most_bytes {
            self.pipe.shape.check_size(format_args!("item {number}"), bytes.len())?;
        }
        if self.cx.is_saved() {
            self.outbox.push(hash, &bytes, (self.pipe.shape.pack, self.lanes.most_bytes));
            if self.outbox.is_large(self.pipe.shape.capacity) {
                self.cx.request_checkpoint();
            }
            return Ok(());
        }
        if self.lanes.push(hash, &bytes) {
            self.input.pause();
        }
        if !std::mem::replace(&mut self.turn_is_due, true) {
            self.turn = Feed::iter([()]);
        }
        Ok(())
    }

    fn on_turn(&mut self, (): ()) -> StageResult {
        self.turn_is_due = false;
        self.dispatch()
    }

    fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        if self.had_ended {
            return Ok(());
        }
        if self.cx.is_saved() {
            self.outbox.advance(watermark.time());
            return Ok(());
        }
        self.lanes.advance(watermark.time());
        self.dispatch()
    }

    fn on_completion(&mut self, completion: Result<Completion, BrokerError>) -> StageResult {
        match completion.map_err(BrokerError::fatal)? {
            Completion::Stored(reader) => self.lanes.note_stored(reader),
            Completion::Depths(depths) => {
                self.survey = None;
                self.lanes.surveyed(&depths);
                let longer = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                self.pause = if self.lanes.is_blocked() { longer } else { Duration::ZERO };
            }
        }
        self.dispatch()
    }

    /// Sends all that may go, and asks for the readers' progress if that is needed.
    fn dispatch(&mut self) -> StageResult {
        let shape = &self.pipe.shape;
        while let Some(NextMessage { reader, content, watermark }) = self.lanes.take_next() {
            self.messages += 1;
            let id = format!("{}-{}", self.session, self.messages);
            let pipe_message = PipeMessage { writer: self.place, content, watermark };
            let (message, link) =
                (pipe_message.write(&shape.names, reader, &id), shape.link.clone());
            #[cfg(feature = "shared")]
            let causal = shape.causal.clone();
            let fence = self.place_lease.fence()?;
            let storing = async move {
                #[cfg(feature = "shared")]
                let message = match causal {
                    Some(store) => message
                        .header(super::wire::CAUSES, super::causal::causes(&store, &link).await?),
                    None => message,
                };
                fence.confirm_unless_recent().await.map_err(BrokerError::lasting)?;
                link.publish(&message).await.map(|_| Completion::Stored(reader))
            };
            self.flights[reader] = Some(self.report(storing));
        }
        if !self.lanes.is_full() {
            self.input.resume();
        }
        if self.survey.is_none() && (self.lanes.is_blocked() || self.lanes.is_stale()) {
            self.lanes.begin_survey();
            let (shape, place, pause) = (shape.clone(), self.place, self.pause);
            self.survey = Some(self.report(async move {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                shape.count(|reader| shape.names.data(reader, place)).await.map(Completion::Depths)
            }));
        }
        Ok(())
    }

    fn report(
        &self,
        work: impl Future<Output = Result<Completion, BrokerError>> + Send + 'static,
    ) -> Task<()> {
        let reporter = self.reporter.clone();
        self.cx.spawn(async move { drop(reporter.send(work.await)) })
    }

    async fn flush(&mut self) -> StageResult {
        self.dispatch()?;
        while !self.lanes.is_flushed() {
            if self.lanes.is_blocked() {
                self.cx.note_stall();
            }
            let completion = self.cx.noting_stalls(self.completion.recv()).await;
            self.on_completion(completion.ok_or("the stage has lost track of its messages")?)?;
        }
        Ok(())
    }

    async fn announce(&mut self, notice: Content) -> StageResult {
        if self.cx.is_saved() {
            self.outbox.post(&notice);
            self.cx.request_checkpoint();
            return Ok(());
        }
        self.flush().await?;
        self.place_lease.confirm().await?;
        self.lanes.post(&notice);
        self.flush().await
    }

    async fn signal(&mut self) -> StageResult {
        let Some(signal) = self.cx.signal().filter(|_| !self.had_ended) else {
            return Ok(());
        };
        self.labels.note(&signal);
        let Shape { signals, writers, .. } = &self.pipe.shape;
        let encoded =
            signals.iter().find_map(|kind| Some((&kind.name, (kind.encode)(signal.as_any())?)));
        let Some((name, json)) = encoded else { return Ok(()) };
        let json = json.map_err(|error| format!("cannot encode the signal `{name}`: {error}"))?;
        self.pipe.shape.check_size(format_args!("the signal `{name}`"), json.len())?;
        let (name, identity) = (name.clone(), self.labels.identify(&signal, *writers));
        self.announce(Content::Signal { name, identity, json: json.into() }).await
    }

    async fn checkpoint(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.flush().await?;
        self.place_lease.confirm().await?;
        let new = self.take_transaction().await.map_err(BrokerError::fatal)?;
        self.prepared.prepare(checkpoint, new)
    }

    async fn take_transaction(&mut self) -> Result<Option<Transaction>, BrokerError> {
        let (entries, shape) = (self.outbox.take(), &self.pipe.shape);
        if entries.is_empty() {
            return Ok(None);
        }
        let route = Route {
            pipe: shape.names.pipe.clone(),
            stream_id: transaction::stream_id(&shape.link, &shape.names).await?,
            writer: self.place,
            readers: shape.readers,
            capacity: shape.capacity,
        };
        let causes = None;
        #[cfg(feature = "shared")]
        let causes = match &shape.causal {
            Some(store) => Some(super::causal::causes(store, &shape.link).await?),
            None => causes,
        };
        Ok(Some(Transaction { route, id: unique_token(), entries, causes, is_new: true }))
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.prepared.restore(saved)
    }

    fn reset(&mut self) -> StageResult {
        self.outbox = Outbox::new(self.pipe.shape.readers, self.pipe.key.is_some());
        self.prepared = Transactions::default();
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.send_due(Some(id)).await
    }

    async fn send_due(&mut self, committed: Option<u64>) -> StageResult {
        let due: Vec<_> = std::iter::from_fn(|| self.prepared.next_due(committed)).collect();
        if due.is_empty() {
            return Ok(());
        }
        let (link, fence) = (&self.pipe.shape.link, self.place_lease.fence()?);
        transaction::send_all(&due, link, &fence, &self.cx.handle())
            .await
            .map_err(BrokerError::fatal)?;
        // Only a stage that has been busy saves anew, and the store should forget these messages.
        self.turn = Feed::iter([()]);
        Ok(())
    }

    /// A writer that is shut down, or removed by an edit, leaves its place to a later one.
    async fn finish(&mut self) -> StageResult {
        if self.cx.is_stopping() || self.had_ended {
            return self.flush().await;
        }
        self.announce(Content::End).await
    }

    async fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.lanes.unconfirmed() as u64);
        self.flights.clear();
        self.place_lease.leave().await;
        Ok(())
    }
}

impl Shape {
    /// For each reader, how many messages the stream has on its `subject`.
    async fn count(&self, subject: impl Fn(&str) -> String) -> Result<Vec<usize>, BrokerError> {
        super::count(&self.link, &self.names, self.readers, subject).await
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Writes to a [`RemotePipe`], as [one of its writers](RemotePipe::writer). Needs the feature `nats`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, the items before a
    /// checkpoint leave when that has committed, exactly once. Otherwise they leave at once, packed
    /// with those that have gathered meanwhile, and a checkpoint passes when they are stored.
    /// Backpressures while the reader that an item needs has
    /// [no room](RemotePipe::capacity), and while the broker is down. Finishes with its input, and
    /// then writes the end, unless a shutdown has stopped a source above it.
    ///
    /// An item that does not encode, or is over the server's size limit, is an error under the
    /// stage's policy. [`RemotePipe`] has an example.
    pub fn write_remote(self, writer: RemoteWriter<T>) -> Outcome<()> {
        let RemoteWriter { pipe, place } = writer;
        let (shape, place_lease) = (&pipe.shape, || PlaceLease::new("writer", place));
        let (reporter, mut reports) = mpsc::unbounded_channel();
        let stage = Write {
            input: Input::default(),
            turn: Feed::default(),
            completion: Feed::stream(stream::poll_fn(move |cx| reports.poll_recv(cx))),
            cx: StageContext::default(),
            pipe: pipe.clone(),
            place,
            place_lease: place_lease(),
            lanes: Lanes::new(shape.readers, pipe.key.is_some(), shape.capacity, shape.pack),
            outbox: Outbox::new(shape.readers, pipe.key.is_some()),
            prepared: Transactions::default(),
            labels: Labels::default(),
            reporter,
            flights: (0..shape.readers).map(|_| None).collect(),
            survey: None,
            pause: Duration::ZERO,
            session: unique_token(),
            items: 0,
            messages: 0,
            turn_is_due: false,
            had_ended: false,
        };
        let ports = self.pipeline().add_unnamed("write_remote", stage);
        ports.stage_ref().check(shape.checks("writer", place, shape.writers));
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        place_lease().declare(shape, ports.stage_ref());
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
