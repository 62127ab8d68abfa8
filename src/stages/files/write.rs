//! The stage that writes to a destination.
//!
//! One write at a time runs on the blocking pool, and the items that come meanwhile make up the
//! next. So nothing waits for more input, and a busy writer writes large blocks.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use futures::stream;

use super::encoder::{Encode, Encoder, encode_bytes, encode_line};
use super::outputs::RunFiles;
use super::sink::Sink;
use super::{BLOCK, Destination};
use crate::prelude::*;
use crate::stages::checkpoints;
use crate::{Checkpoint, Hold, Outcome};

/// The input is paused while this many bytes wait.
const MOST_WAITING: usize = 4 * BLOCK;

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
struct Writer<T, R: Send + 'static, E: Encoder<T, Rejected = R>> {
    #[input(on_item)]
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
    destination: Destination,
    for_lines: bool,
    encoder: E,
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
            destination,
            for_lines,
            encoder,
        }
    }

    fn validate(&mut self) -> StageResult {
        self.destination.validate(self.for_lines)
    }

    async fn open(&mut self) -> StageResult {
        // Only to refuse the file. A writer that this one replaces may yet add to it.
        self.prepared_encoder().await?;
        let (destination, for_lines) = (self.destination.clone(), self.for_lines);
        let (files, is_edit) = (self.cx.resource::<RunFiles>(), self.cx.is_added_by_edit());
        let opened =
            self.cx.spawn_blocking(move || destination.open(&files, for_lines, is_edit)).await;
        self.sink = Some(opened.map_err(|error| self.failed(error))?);
        Ok(())
    }

    async fn prepared_encoder(&mut self) -> StageResult<Option<E>> {
        let Some(job) = self.encoder.preparation() else { return Ok(None) };
        self.cx.spawn_blocking(job).await.map(Some)
    }

    async fn start(&mut self) -> StageResult {
        if let Some(encoder) = self.prepared_encoder().await? {
            self.encoder = encoder;
        }
        self.header = self.encoder.header().map(Arc::from);
        self.encoder.begin(&mut self.waiting.bytes);
        // Even with no bytes, since this is what opens a named pipe.
        self.sink.take().into_iter().for_each(|sink| self.write(sink));
        self.flush().await
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.encoder.encode(item, &mut self.waiting.bytes, &mut self.errors, &self.cx)?;
        self.waiting.items += 1;
        self.waiting.hold.get_or_insert_with(|| self.cx.hold());
        if let Some(sink) = self.sink.take() {
            self.write(sink);
        } else if self.waiting.bytes.len() >= MOST_WAITING {
            self.input.pause();
        }
        Ok(())
    }

    fn write(&mut self, mut sink: Sink) {
        let block = std::mem::take(&mut self.waiting);
        (self.unsynced, self.writing) = (true, block.items);
        let header = self.header.clone();
        self.header = header.clone().or_else(|| self.encoder.header().map(Arc::from));
        self.begin(move || {
            let result =
                sink.write(header.as_deref().unwrap_or_default(), &block.bytes).map(|()| sink);
            (block, result)
        });
        self.input.resume();
    }

    /// The job is kept in the stage, so that `close` finds the sink even after an abort.
    fn begin(&mut self, job: impl FnOnce() -> Written + Send + 'static) {
        self.written = Feed::stream(stream::once(self.cx.spawn_blocking(job)));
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
        let Some(mut sink) = self.sink.take() else { return Ok(()) };
        self.begin(|| (Block::default(), sink.sync().map(|()| sink)));
        self.flush().await
    }

    async fn checkpoint(&mut self, _: &mut Checkpoint) -> StageResult {
        if self.unsynced { self.sync().await } else { Ok(()) }
    }

    async fn finish(&mut self) -> StageResult {
        self.flush().await?;
        // A writer that an edit puts in its place may have other columns.
        if !self.cx.is_removed_by_edit() {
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
        if to.replaces() { checkpoints::refuse(ports.errors, why) } else { ports.errors }
    }

    fn write_to(self, destination: Destination, for_lines: bool, encode: Encode<T>) -> Outcome<()> {
        let stage = Writer::new(destination.clone(), for_lines, encode);
        let kind = if for_lines { "write_lines" } else { "write_bytes" };
        let ports = self.pipeline().add_unnamed(kind, stage);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        let why = "it replaces its file only at the end, so a crash would lose what has been \
                   acknowledged. Use `Destination::append`";
        if destination.replaces() { checkpoints::refuse(outcome, why) } else { outcome }
    }
}
