//! The reading end of a remote pipe.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use futures::stream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::super::Letter;
use super::super::link::BrokerError;
use super::super::mark::{Commits, Mark};
use super::super::publish::id_in;
use super::super::pull::Delivery;
use super::super::tail::{StreamId, Tail};
use super::place_lease::PlaceLease;
use super::progress::{Progress, Stored};
use super::signals::{Arrival, Label, PendingSignals};
use super::wire::{self, Content, Identity, PipeMessage};
use super::{RemotePipe, RemoteReader, Shape};
use crate::extend::Saving;
use crate::prelude::*;
use crate::stages::delivery::Ledger;
use crate::{Checkpoint, SavedState, Watermark};

#[derive(Stage)]
#[stage(on_start = start, on_checkpoint = note, on_commit = commit, on_rewind = read_from_start)]
#[stage(on_open = open, on_restore = restore, on_reset = reset, on_close = close)]
struct Read<T> {
    #[feed(on_message, inner)]
    messages: Feed<Result<(Delivery, OwnedSemaphorePermit), BrokerError>>,
    #[output(essential)]
    out: Output<T>,
    #[output(optional)]
    dead_letters: Output<Letter>,
    #[context]
    cx: StageContext,
    pipe: RemotePipe<T>,
    place: usize,
    place_lease: PlaceLease,
    /// As large as a writer's capacity, so a writer that waits has caused an urgent checkpoint.
    ledger: Ledger<OwnedSemaphorePermit>,
    /// One for each message in the ledger.
    uncommitted: VecDeque<Progress>,
    sent: Mark,
    committed: Mark,
    /// The last commit, until it reads on from there.
    resumed: Option<Stored>,
    stream_id: StreamId,
    pending_signals: PendingSignals,
    /// For each writer.
    watermarks: Vec<Option<SystemTime>>,
    ended: Vec<bool>,
    marking: Option<super::place::Marking<T>>,
}

impl<T> Read<T> {
    async fn open(&mut self) -> StageResult {
        self.place_lease.open(&self.pipe.shape, &self.cx).await
    }

    async fn start(&mut self) -> StageResult {
        self.place_lease.take(&self.pipe.shape, &self.cx).await?;
        self.read_from_start().await
    }

    async fn close(&mut self) -> StageResult {
        self.place_lease.leave().await;
        Ok(())
    }

    /// The lane holds just what is uncommitted, and the ends.
    async fn read_from_start(&mut self) -> StageResult {
        let Shape { link, names, writers, capacity, .. } = &self.pipe.shape;
        self.ledger.rewind();
        self.uncommitted.clear();
        self.pending_signals = PendingSignals::default();
        (self.watermarks, self.ended) = (vec![None; *writers], vec![false; *writers]);
        if let Some((parts, _)) = &self.marking {
            (0..*writers).for_each(|writer| _ = parts.open(&format!("writer {writer}")));
        }
        let tail = Tail::new(link.clone(), names.stream.clone(), names.lane(self.place));
        self.stream_id = tail.stream_id.clone();
        let room = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS.min(*capacity)));
        let state = (tail, room, self.pipe.shape.clone());
        self.messages = Feed::stream(stream::unfold(state, |(mut tail, room, shape)| async {
            let permit = Arc::clone(&room).acquire_owned().await.ok()?;
            let read = shape.receive(&mut tail).await;
            Some((read.map(|delivery| (delivery, permit)), (tail, room, shape)))
        }));
        self.resume().await.map_err(BrokerError::fatal)
    }

    /// Goes back to the last commit, unless that was of another lane or an earlier pipe of this name.
    async fn resume(&mut self) -> Result<(), BrokerError> {
        if let Some(Stored { stream_id, reader, sent, progress, watermarks }) = self.resumed.take()
        {
            let shape @ Shape { link, names, .. } = &self.pipe.shape;
            self.stream_id.adopt(&link.info(&format!("look at {names}"), &names.stream).await?)?;
            if reader == self.place && stream_id == self.stream_id.text() {
                for (own, saved) in self.watermarks.iter_mut().zip(watermarks) {
                    *own = saved.and_then(wire::from_nanos);
                }
                progress.settle(shape, reader).await?;
                self.committed = sent;
                self.leave_for_heir();
            }
        }
        self.sent = self.committed;
        Ok(())
    }

    fn leave_for_heir(&self) {
        let (stream_id, progress) = (self.stream_id.text(), Progress::default());
        let (reader, sent, watermarks) = (self.place, self.committed, Vec::new());
        Commits::note(&self.cx, Stored { stream_id, reader, sent, progress, watermarks });
    }

    fn on_message(
        &mut self,
        read: Result<(Delivery, OwnedSemaphorePermit), BrokerError>,
    ) -> StageResult {
        let (delivery, room) = read.map_err(BrokerError::fatal)?;
        let (mark, Delivery { message, sequence, .. }) = (Mark::of(&delivery), delivery);
        if let Some(format) = PipeMessage::foreign_format(&message) {
            let (place, ours) = (self.place_of(sequence), wire::VERSION);
            let why = format!("{place} has format {format}, and this version reads {ours}");
            return Err(StageError::fatal(why));
        }
        let mut progress = Progress { mark, ..Progress::default() };
        let is_data = message.subject.starts_with(&self.pipe.shape.names.data(self.place, ""));
        let result = match PipeMessage::read(&message, self.ended.len()) {
            // It has been committed, and goes with the next purge.
            _ if is_data && self.committed.covers(mark) => Ok(()),
            Ok(pipe_message) => {
                let id = message.headers.as_ref().map(id_in).filter(|_| is_data);
                progress.ids.extend(id.map(|id| (pipe_message.writer, id.to_owned())));
                self.unpack(pipe_message, &mut progress)
            }
            Err(why) => self.dead_letter(&message.payload, sequence, &why),
        };
        self.ledger.push(room, &mut self.cx);
        self.uncommitted.push_back(progress);
        self.sent.advance(mark);
        if self.has_ended() {
            self.cx.request_urgent_checkpoint();
        }
        result
    }

    fn unpack(&mut self, pipe_message: PipeMessage, progress: &mut Progress) -> StageResult {
        let PipeMessage { writer, content, watermark } = pipe_message;
        let mut result = Ok(());
        match content {
            Content::Items(pack) => result = self.send_items(&pack, writer, progress.mark.sequence),
            Content::Signal { name, identity, json } => {
                self.pending_signals.arrive(Arrival { name, identity, json }, writer);
            }
            Content::End => {
                self.ended[writer] = true;
                self.marking.iter().for_each(|(parts, _)| parts.close(writer));
            }
        }
        self.watermarks[writer] = self.watermarks[writer].max(watermark);
        let open = self.watermarks.iter().zip(&self.ended).filter(|(_, ended)| !**ended);
        let earliest = open.map(|(time, _)| *time).min();
        let latest = || self.watermarks.iter().copied().max().flatten();
        if let Some(time) = earliest.unwrap_or_else(latest) {
            self.cx.raise(Watermark::new(time));
        }
        for signal in self.pending_signals.take_due(&self.ended) {
            result = self.raise(signal, progress).and(result);
        }
        result
    }

    /// An item that does not decode keeps none of the others back.
    fn send_items(&mut self, mut pack: &[u8], writer: usize, sequence: u64) -> StageResult {
        let marking =
            self.marking.as_ref().and_then(|(parts, set)| Some((parts.mark(writer)?.0, *set)));
        let mut result = Ok(());
        while !pack.is_empty() {
            let Some(bytes) = wire::take_item(&mut pack) else {
                return result.and(self.dead_letter(pack, sequence, "it is cut short"));
            };
            match self.pipe.codec.decode(bytes) {
                Ok(mut item) => {
                    marking.inspect(|(mark, set)| set(&mut item, *mark));
                    self.out.emit(item);
                }
                Err(error) => {
                    result = result.and(self.dead_letter(bytes, sequence, &error.to_string()))
                }
            }
        }
        result
    }

    fn raise(&mut self, signal: Arrival, progress: &mut Progress) -> StageResult {
        let Arrival { name, identity: Identity { id, copies }, json } = signal;
        let Shape { names, signals, readers, .. } = &self.pipe.shape;
        let Some(kind) = signals.iter().find(|kind| kind.name == name) else {
            return Err(StageError::fatal(format!(
                "{names} has brought the signal `{name}`, which this end does not know. Register it at every end"
            )));
        };
        if copies > 1 {
            progress.gathered.push(names.copies(self.place, &id));
        }
        let raised = (kind.raise)(&json, Label(Identity { id, copies: *readers }), &mut self.cx);
        raised.or_else(|error| {
            self.dead_letter(
                &json,
                progress.mark.sequence,
                &format!("the signal `{name}`: {error}"),
            )
        })
    }

    fn dead_letter(&mut self, bytes: &[u8], sequence: u64, why: &str) -> StageResult {
        let why = format!("{} does not decode: {why}", self.place_of(sequence));
        if self.dead_letters.is_closed() {
            return Err(format!("{why}, and nothing takes the stage's dead letters").into());
        }
        self.dead_letters.emit(Letter::new(bytes.to_vec(), why.into(), 1));
        Ok(())
    }

    fn place_of(&self, sequence: u64) -> String {
        format!("message {sequence} of {}", self.pipe.shape.names)
    }

    fn has_ended(&self) -> bool {
        self.ended.iter().all(|&ended| ended)
    }

    fn note(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        if !checkpoint.wants_state() {
            return Ok(());
        }
        checkpoint.save(&Stored {
            stream_id: self.stream_id.text(),
            reader: self.place,
            sent: self.sent,
            progress: Progress::of(&self.uncommitted),
            watermarks: self.watermarks.iter().map(|time| time.map(wire::to_nanos)).collect(),
        })
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.resumed =
            if saved.is_handed_over() { Commits::last(&self.cx) } else { Some(saved.read()?) };
        Ok(())
    }

    /// The rewind that follows does the rest.
    fn reset(&mut self) -> StageResult {
        (self.resumed, self.committed) = Default::default();
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.place_lease.fence()?.check().map_err(StageError::fatal)?;
        let count = self.ledger.commit(id, &mut self.cx).len();
        if count == 0 {
            return Ok(());
        }
        let progress = Progress::of(self.uncommitted.range(..count));
        self.uncommitted.drain(..count).for_each(|it| self.committed.advance(it.mark));
        self.leave_for_heir();
        let shape @ Shape { link, names, .. } = &self.pipe.shape;
        let info = link.info(&format!("commit to {names}"), &names.stream).await;
        info.and_then(|info| self.stream_id.check(&info)).map_err(BrokerError::fatal)?;
        self.place_lease.confirm().await?;
        progress.purge(shape, self.place).await.map_err(BrokerError::fatal)?;
        // Only now, so that a worker that has passed the end on has nothing left to read again.
        if self.has_ended() && self.ledger.len() == 0 {
            self.messages.replace(Feed::default());
        }
        Ok(())
    }
}

impl Shape {
    /// The next message, once it may be passed on.
    async fn receive(&self, tail: &mut Tail) -> Result<Delivery, BrokerError> {
        let delivery = tail.next().await?;
        #[cfg(feature = "shared")]
        if let Some(store) = &self.causal {
            super::causal::catch_up(store, &self.link, &delivery.message).await?;
        }
        Ok(delivery)
    }
}

impl Pipeline {
    /// Reads from a [`RemotePipe`], as [one of its readers](RemotePipe::reader). Needs the feature `nats`.
    ///
    /// Emits a message's items as it comes, and raises the writers' signals and their earliest
    /// watermark. Backpressures by reading no more; the writers get room as checkpoints commit.
    /// Finishes when every writer has ended and all is committed. After a crash or a shutdown, the
    /// next reader in this place goes on from the last commit, in order. Unless the pipeline has a
    /// store, a crash during a commit repeats that commit's items.
    ///
    /// An item that does not decode is an error under the stage's policy. [`RemotePipe`] has an
    /// example.
    pub fn read_remote<T: Send + 'static>(&self, reader: RemoteReader<T>) -> Flow<T> {
        let RemoteReader { pipe, place, dead_letters: target, marking } = reader;
        let checks = pipe.shape.checks("reader", place, pipe.shape.readers);
        let ledger = Ledger::new(pipe.shape.capacity);
        let (shape, place_lease) = (pipe.shape.clone(), || PlaceLease::new("reader", place));
        let stage = Read {
            messages: Feed::default(),
            out: Output::default(),
            dead_letters: Output::default(),
            cx: StageContext::default(),
            pipe,
            place,
            place_lease: place_lease(),
            ledger,
            uncommitted: VecDeque::new(),
            sent: Mark::default(),
            committed: Mark::default(),
            resumed: None,
            stream_id: StreamId::default(),
            pending_signals: PendingSignals::default(),
            watermarks: Vec::new(),
            ended: Vec::new(),
            marking,
        };
        let ports = self.add_unnamed("read_remote", stage);
        ports.stage_ref().check(checks);
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        place_lease().declare(&shape, ports.stage_ref());
        if let Some(target) = target {
            ports.dead_letters.to(target);
        }
        ports.out
    }
}
