//! The stage that writes to a destination.
//!
//! One write at a time runs on the blocking pool, and the items that come meanwhile make up the
//! next. So nothing waits for more input, and a busy writer writes large blocks.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures::stream;

use super::encoder::{Encode, Encoder, encode_bytes, encode_line};
use super::outputs::RunFiles;
use super::sink::{Sink, Target};
use super::{BLOCK, Destination};
use crate::extend::{Saving, Slice, StageHandle, StageRef};
use crate::prelude::*;
use crate::{Checkpoint, Hold, Outcome, SavedState};

/// The input is paused while this many bytes wait.
const MOST_WAITING: usize = 4 * BLOCK;
/// The same, if each write must first be noted in the store.
const MOST_WAITING_IF_SAVED: usize = 16 * MOST_WAITING;

/// The items of one write.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    items: u64,
    hold: Option<Hold>,
}

type Written = (Block, io::Result<Sink>);

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
#[stage(before_signal = flush, on_checkpoint = checkpoint, on_finish = finish, on_close = close)]
#[stage(on_restore = restore, on_reset = reset, on_commit = commit)]
struct Writer<T, R: Send + 'static, E: Encoder<T, Rejected = R>> {
    #[input(on_item, on_chunk = on_chunk)]
    input: Input<T>,
    #[output(optional)]
    errors: Output<R>,
    #[feed(on_written, inner)]
    written: Feed<Written>,
    #[context]
    cx: StageContext,
    /// `None` while a job has it.
    sink: Option<Sink>,
    waiting: Block,
    /// The items of the job under way.
    writing: u64,
    /// As it was before the waiting block.
    header: Option<Arc<[u8]>>,
    unsynced: bool,
    most_waiting: usize,
    /// Where its file stood at the last sync.
    state: Vec<u64>,
    /// What its file is to go on from, and whether it must first be cut back to that.
    resumption: Option<(Option<SavedState>, bool)>,
    /// For each checkpoint that has not been heard of again, where the file stood.
    marks: VecDeque<(u64, u64)>,
    committed: Option<u64>,
    destination: Destination,
    for_lines: bool,
    encoder: E,
    /// As it was before it had seen the file.
    new_encoder: E,
}

impl<T: Send + 'static, R: Send + 'static, E: Encoder<T, Rejected = R>> Writer<T, R, E> {
    fn new(destination: Destination, for_lines: bool, encoder: E) -> Self {
        Self {
            input: Input::default(),
            errors: Output::default(),
            written: Feed::default(),
            cx: StageContext::default(),
            sink: None,
            waiting: Block::default(),
            writing: 0,
            header: None,
            unsynced: false,
            most_waiting: MOST_WAITING,
            state: Vec::new(),
            resumption: None,
            marks: VecDeque::new(),
            committed: None,
            destination,
            for_lines,
            new_encoder: encoder.clone(),
            encoder,
        }
    }

    fn validate(&mut self) -> StageResult {
        self.destination.validate(self.for_lines)
    }

    async fn open(&mut self) -> StageResult {
        // Only to refuse the file. A writer that this one replaces may yet add to it.
        // So may a crashed run's, with bytes that are to be cut off.
        if self.cx.note().is_none() || self.cx.is_added_by_edit() {
            self.prepared_encoder(self.destination.appended_path()).await?;
        }
        if self.cx.is_saved() {
            self.resumption = Some((None, !self.cx.is_added_by_edit()));
            self.most_waiting = MOST_WAITING_IF_SAVED;
        }
        let (destination, for_lines) = (self.destination.clone(), self.for_lines);
        let (files, is_edit) = (self.cx.resource::<RunFiles>(), self.cx.is_added_by_edit());
        let opened =
            self.cx.spawn_blocking(move || destination.open(&files, for_lines, is_edit)).await;
        self.sink = Some(opened.map_err(|error| self.failed(error))?);
        Ok(())
    }

    async fn prepared_encoder(&mut self, file: Option<PathBuf>) -> StageResult<E> {
        match file.and_then(|file| self.new_encoder.preparation(file)) {
            Some(job) => self.cx.spawn_blocking(job).await,
            None => Ok(self.new_encoder.clone()),
        }
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.resumption.iter_mut().for_each(|(state, _)| *state = Some(saved.clone()));
        Ok(())
    }

    async fn reset(&mut self) -> StageResult {
        if self.cx.is_saved() {
            self.sync().await?;
            (self.resumption, self.marks, self.committed) =
                (Some((None, true)), VecDeque::new(), None);
        }
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        if let Some(((state, cuts), sink)) =
            self.resumption.take().and_then(|it| Some((it, self.sink.take()?)))
        {
            let (note, is_a_job) =
                (self.cx.note().unwrap_or_default(), self.cx.is_saved_for_a_job());
            let noted = note.len();
            let resume = move || {
                sink.resume(state.as_ref().map(SavedState::as_bytes), &note, cuts, is_a_job)
            };
            let sink = self.cx.spawn_blocking(resume).await.map_err(|it| self.failed(it))?;
            // A successor would take what has been cut off for written.
            if let Target::Journaled(file) = &self.sink.insert(sink).target
                && let Some(note) = Some(file.journal.note()).filter(|it| it.len() < noted)
            {
                self.cx.set_note(note).await?;
            }
        }
        let staged = self.sink.as_ref().and_then(Sink::staged_path);
        self.encoder = self.prepared_encoder(staged.or(self.destination.appended_path())).await?;
        self.header = self.encoder.header().map(Arc::from);
        self.encoder.begin(&mut self.waiting.bytes);
        // Even with no bytes, since this is what opens a named pipe.
        self.sink.take().into_iter().for_each(|sink| self.write(sink));
        self.flush().await
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.encoder.encode(item, &mut self.waiting.bytes, &mut self.errors, &self.cx)?;
        self.add(1);
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        let mut count = 0;
        slice.take_packed(&mut self.input, |packed| {
            count = packed.count();
            let left = self.encoder.encode_packed(packed, &mut self.waiting.bytes, &self.cx);
            count -= left.len();
            left
        })?;
        self.add(count as u64);
        Some(())
    }

    /// For items whose bytes have been added.
    #[inline]
    fn add(&mut self, items: u64) {
        self.waiting.items += items;
        self.waiting.hold.get_or_insert_with(|| self.cx.hold());
        if let Some(sink) = self.sink.take() {
            self.write(sink);
        } else if self.waiting.bytes.len() >= self.most_waiting {
            self.input.pause();
        }
    }

    fn write(&mut self, mut sink: Sink) {
        let mut block = std::mem::take(&mut self.waiting);
        (self.unsynced, self.writing) = (true, block.items);
        let (header, bytes) = (self.header.clone(), std::mem::take(&mut block.bytes));
        self.header = header.clone().or_else(|| self.encoder.header().map(Arc::from));
        if let (Target::Journaled(file), Some(passed)) = (&mut sink.target, self.committed.take()) {
            file.journal.commit(passed, self.cx.is_saved_for_a_job());
        }
        self.begin(block, sink, move |sink| {
            sink.write(header.as_deref().unwrap_or_default(), &bytes)
        });
        self.input.resume();
    }

    /// The job is kept in the stage, so that `close` finds the sink even after an abort.
    fn begin(
        &mut self,
        block: Block,
        sink: Sink,
        job: impl FnOnce(&mut Sink) -> io::Result<()> + Send + 'static,
    ) {
        let (cx, first) = (self.cx.handle(), step(&self.cx, sink, job));
        let written = async move {
            let (mut sink, mut note) = first.await?;
            while let Some(next) = note {
                cx.set_note(next).await.map_err(|error| io::Error::other(error.to_string()))?;
                (sink, note) = step(&cx, sink, |_| Ok(())).await?;
            }
            Ok(sink)
        };
        self.written = Feed::stream(stream::once(async { (block, written.await) }));
    }

    fn on_written(&mut self, (block, result): Written) -> StageResult {
        if result.as_ref().err().is_none_or(|error| self.destination.is_hangup(error)) {
            self.writing = 0;
        }
        match result {
            Ok(sink) if self.waiting.items > 0 || !self.waiting.bytes.is_empty() => {
                self.write(sink)
            }
            Ok(sink) => self.sink = Some(sink),
            Err(error) if self.destination.is_hangup(&error) => {
                self.cx.count_dropped(block.items + std::mem::take(&mut self.waiting).items);
                // No checkpoint may pass the items that were not written.
                self.waiting.hold = block.hold;
                self.cx.report_hangup();
                self.cx.finish();
            }
            Err(error) => return Err(self.failed(error)),
        }
        Ok(())
    }

    async fn flush(&mut self) -> StageResult {
        while let Some(written) = self.written.recv().await {
            self.on_written(written)?;
        }
        Ok(())
    }

    async fn sync(&mut self) -> StageResult {
        self.flush().await?;
        self.unsynced = false;
        for job in [Sink::flush, |sink: &mut Sink| sink.target.sync()] {
            self.sink.take().into_iter().for_each(|sink| self.begin(Block::default(), sink, job));
            self.flush().await?;
        }
        self.state = self.sink.as_mut().map(Sink::state).unwrap_or_default();
        Ok(())
    }

    async fn checkpoint(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        // It has been taken back to the last commit.
        if self.resumption.is_some() {
            self.start().await?;
        }
        if self.unsynced {
            self.sync().await?;
        }
        if let Some(&passed) = self.state.first() {
            self.marks.push_back((checkpoint.id(), passed));
            checkpoint.save_bytes(self.state.iter().flat_map(|it| it.to_le_bytes()).collect());
        }
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        let covered = self.marks.partition_point(|(mark, _)| *mark <= id);
        self.committed = self.marks.drain(..covered).next_back().map(|it| it.1).or(self.committed);
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.flush().await?;
        // A writer that an edit puts in its place may have other columns, and so may a resumed job's.
        let is_resumed = self.cx.is_saved_for_a_job() && self.cx.is_suspending();
        if !self.cx.is_removed_by_edit() && !is_resumed {
            self.encoder.end(&mut self.waiting.bytes);
        }
        let has_more = !self.waiting.bytes.is_empty();
        self.sink.take_if(|_| has_more).into_iter().for_each(|sink| self.write(sink));
        self.sync().await?;
        let Some(sink) = self.sink.take() else { return Ok(()) };
        let (destination, files) = (self.destination.clone(), self.cx.resource::<RunFiles>());
        self.cx.spawn_blocking(move || destination.close(sink, &files)).await;
        Ok(())
    }

    /// After a failure, removes a new file, or leaves an appended one fit to be added to.
    async fn close(&mut self) -> StageResult {
        // First, since a write that is stuck takes this hook with it.
        self.cx.count_undelivered(self.waiting.items + self.writing);
        let in_use = self.written.recv().await.and_then(|(_, sink)| sink.ok());
        if let Some(mut sink) = in_use.or(self.sink.take()) {
            self.cx.spawn_blocking(move || drop(sink.flush())).await;
        }
        Ok(())
    }

    /// Fatal, because skipping a write would leave a hole.
    fn failed(&self, error: io::Error) -> StageError {
        StageError::fatal(self.destination.explain(error))
    }
}

/// Does a job on the blocking pool, and gives any note that must be stored before the sink can go on.
fn step(
    cx: &StageHandle,
    mut sink: Sink,
    job: impl FnOnce(&mut Sink) -> io::Result<()> + Send + 'static,
) -> crate::extend::Task<io::Result<(Sink, Option<Vec<u8>>)>> {
    cx.spawn_blocking(move || {
        job(&mut sink).and_then(|()| sink.target.advance()).map(|note| (sink, note))
    })
}

/// `why` is for a file that is replaced.
fn describe(stage: &StageRef, destination: &Destination, why: &'static str) {
    let saving = destination.saving();
    stage.set_saving(saving);
    stage.refuse_checkpoints_unless_saved((saving == Saving::InJobs).then_some(why));
}

impl<T: Send + 'static> Flow<T> {
    /// Writes each item and a line feed to a [`Destination`]. A path is replaced when the run has
    /// succeeded.
    ///
    /// Items are written as they come, and before a signal is handled. Backpressures while 256 KiB
    /// wait to be written. Finishes with its input. A failure to write, even the last, ends the run
    /// under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("numbers.txt");
    /// let p = Pipeline::new();
    /// p.iter(1..=3).write_lines(&path);
    /// p.run().await?;
    /// assert_eq!(std::fs::read_to_string(&path)?, "1\n2\n3\n");
    /// # Ok(()) }
    /// ```
    pub fn write_lines(self, destination: impl Into<Destination>) -> Outcome<()>
    where
        T: Display,
    {
        self.write_to(destination.into(), true, encode_line)
    }

    /// Writes the bytes of each item to a [`Destination`]. A path is replaced when the run has
    /// succeeded.
    ///
    /// Backpressures, fails and finishes as [`write_lines`](Self::write_lines) does.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::stages::Destination;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("name");
    /// std::fs::write(&path, "tee")?;
    /// let p = Pipeline::new();
    /// p.iter([b"jo", b"in"]).write_bytes(Destination::append(&path));
    /// p.run().await?;
    /// assert_eq!(std::fs::read(&path)?, b"teejoin");
    /// # Ok(()) }
    /// ```
    pub fn write_bytes(self, destination: impl Into<Destination>) -> Outcome<()>
    where
        T: AsRef<[u8]>,
    {
        self.write_to(destination.into(), false, encode_bytes)
    }

    /// Writes the lines that `encoder` makes, and gives the flow of what that rejects.
    #[cfg(feature = "config")]
    pub(crate) fn write_encoded<E: Encoder<T>>(
        self,
        to: Destination,
        encoder: E,
    ) -> Flow<E::Rejected> {
        let ports = self.pipeline().add_unnamed("write", Writer::new(to.clone(), true, encoder));
        self.to(ports.input);
        let why = "it replaces its file only at the end, so a crash would lose what has been \
                   acknowledged. Set `append`";
        describe(ports.errors.stage_ref(), &to, why);
        ports.errors
    }

    fn write_to(self, destination: Destination, for_lines: bool, encode: Encode<T>) -> Outcome<()> {
        let stage = Writer::new(destination.clone(), for_lines, encode);
        let kind = if for_lines { "write_lines" } else { "write_bytes" };
        let ports = self.pipeline().add_unnamed(kind, stage);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        let why = "it replaces its file only at the end, so a crash would lose what has been \
                   acknowledged. Use `Destination::append`";
        describe(outcome.stage_ref(), &destination, why);
        outcome
    }
}
