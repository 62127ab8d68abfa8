//! The stage that writes to a destination.
//!
//! One write at a time runs on the blocking pool, and the items that come meanwhile make up the
//! next. So nothing waits for more input, and a busy writer writes large blocks.

use std::fmt::Display;
use std::io::{self, Write};

use futures::stream;

use super::destination::Sink;
use super::{BLOCK, Destination};
use crate::prelude::*;
use crate::stages::service::outcome_of;
use crate::{Hold, Outcome};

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
#[stage(on_start = start, on_signal = flush, on_finish = finish, on_close = close)]
struct Writer<T> {
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_written, __inner)]
    written: Feed<Written>,
    #[context]
    cx: StageContext,
    /// `None` while a write has it.
    sink: Option<Sink>,
    waiting: Block,
    destination: Destination,
    for_lines: bool,
    encode: fn(&T, &mut Vec<u8>) -> io::Result<()>,
}

impl<T> Writer<T> {
    async fn start(&mut self) -> StageResult {
        let (destination, for_lines) = (self.destination.clone(), self.for_lines);
        let opened = self.cx.spawn_blocking(move || destination.open(for_lines)).await;
        self.sink = Some(opened.map_err(|error| self.failed(error))?);
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        (self.encode)(&item, &mut self.waiting.bytes)?;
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
        self.written = Feed::stream(stream::once(self.cx.spawn_blocking(move || {
            let result = sink.write(&block.bytes).map(|()| sink);
            (block, result)
        })));
        self.input.resume();
    }

    fn on_written(&mut self, (block, result): Written) -> StageResult {
        match result {
            Ok(sink) if self.waiting.items > 0 => self.write(sink),
            Ok(sink) => self.sink = Some(sink),
            Err(error) if self.destination.is_hangup(&error) => {
                self.cx.count_dropped(block.items + std::mem::take(&mut self.waiting).items);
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

    async fn finish(&mut self) -> StageResult {
        self.flush().await?;
        let Some(sink) = self.sink.take() else { return Ok(()) };
        self.cx.spawn_blocking(|| sink.commit()).await.map_err(|error| self.failed(error))
    }

    async fn close(&mut self) -> StageResult {
        if let Some(sink) = self.sink.take() {
            self.cx.spawn_blocking(|| drop(sink)).await;
        }
        Ok(())
    }

    /// Fatal, because skipping a write would leave a hole.
    fn failed(&self, error: io::Error) -> StageError {
        StageError::fatal(self.destination.explain(error))
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Writes each item and a line feed to a [`Destination`]. A path is replaced atomically.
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
        self.write_to(destination.into(), true, |item, bytes| writeln!(bytes, "{item}"))
    }

    /// Writes the bytes of each item to a [`Destination`]. A path is replaced atomically.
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
        self.write_to(destination.into(), false, |item, bytes| bytes.write_all(item.as_ref()))
    }

    fn write_to(
        self,
        destination: Destination,
        for_lines: bool,
        encode: fn(&T, &mut Vec<u8>) -> io::Result<()>,
    ) -> Outcome<()> {
        let (input, written, cx, sink, waiting) = Default::default();
        let stage = Writer { input, written, cx, sink, waiting, destination, for_lines, encode };
        let kind = if for_lines { "write_lines" } else { "write_bytes" };
        let ports = self.pipeline().add_unnamed(kind, stage);
        let outcome = outcome_of(&ports);
        self.to(ports.input);
        outcome
    }
}
