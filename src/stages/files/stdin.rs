//! Reading standard input.
//!
//! A read of it cannot be cancelled, so it has a detached thread: on the blocking pool a silent
//! input would hold up the end of the run, and of the runtime.

use std::io;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::blocks::{Blocks, Next, read_some};
use super::format::{Chunks, Format};
use super::{BLOCK, BLOCKS_IN_PIPE, Line, LineOptions, cannot};
use crate::prelude::*;

/// Each byte of a block ends at most one item, and an unfinished line can add an error.
const MOST_RUNS: usize = BLOCK + 1;

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start)]
struct Stdin<T: Send + 'static, F: Format<Item = T>> {
    #[feed(on_items)]
    items: Feed<StageResult<Vec<T>>>,
    #[output]
    out: Output<T>,
    format: F,
}

impl<T: Send + 'static, F: Format<Item = T>> Stdin<T, F> {
    fn new(format: F) -> Self {
        Self { items: Feed::default(), out: Output::default(), format }
    }

    fn validate(&mut self) -> StageResult {
        self.format.validate()
    }

    fn start(&mut self) -> StageResult {
        let state = self.format.begin(None);
        let runs = detached(StdinBlocks::<F> { state, buffer: vec![0; BLOCK] })?;
        self.items = runs.counted_by(|run| run.as_ref().map_or(0, Vec::len));
        Ok(())
    }

    fn on_items(&mut self, items: StageResult<Vec<T>>) -> StageResult {
        items?.into_iter().for_each(|item| self.out.emit(item));
        Ok(())
    }
}

struct StdinBlocks<F: Format> {
    state: F::State,
    buffer: Vec<u8>,
}

impl<F: Format> Blocks for StdinBlocks<F> {
    type Item = StageResult<Vec<F::Item>>;

    fn read(&mut self, all: &mut Vec<Self::Item>) -> Next {
        let block = match read_some(&mut io::stdin(), &mut self.buffer) {
            Ok(block) => block,
            Err(error) => {
                all.push(Err(StageError::fatal(cannot("read", "standard input", error))));
                return Next::End;
            }
        };
        let mut items = Vec::new();
        F::cut(&mut self.state, block, &mut items);
        all.extend(runs(items));
        if block.is_empty() { Next::End } else { Next::Now }
    }
}

/// A feed of a reader that may be silent for ever. It is a channel, because a shutdown drains
/// that, and what has been read cannot be read again.
pub(crate) fn detached<B: Blocks>(blocks: B) -> io::Result<Feed<B::Item>> {
    let (sender, receiver) = mpsc::channel(MOST_RUNS + 1);
    let runtime = Handle::current();
    let thread = std::thread::Builder::new().name("teejoin-stdin".into());
    thread.spawn(move || runtime.block_on(pump(blocks, sender)))?;
    Ok(Feed::channel(receiver))
}

async fn pump<B: Blocks>(mut blocks: B, sender: mpsc::Sender<B::Item>) -> Option<()> {
    loop {
        // Reads only when all that it may get has room, so that a shutdown finds it in the channel.
        // A permit kept during the read would hold the shutdown up.
        drop(sender.reserve_many(MOST_RUNS).await.ok()?);
        let mut items = Vec::new();
        let next = blocks.read(&mut items);
        let mut items = items.into_iter();
        while items.len() > 0 {
            let permits = sender.reserve_many(items.len().min(MOST_RUNS)).await.ok()?;
            permits.zip(&mut items).for_each(|(permit, item)| permit.send(item));
        }
        if matches!(next, Next::End) {
            return Some(());
        }
    }
}

/// Joins the items between errors, as each error needs a handler call of its own.
fn runs<T>(items: Vec<StageResult<T>>) -> Vec<StageResult<Vec<T>>> {
    let mut runs: Vec<StageResult<Vec<T>>> = Vec::new();
    for item in items {
        match (runs.last_mut(), item) {
            (Some(Ok(run)), Ok(item)) => run.push(item),
            (_, item) => runs.push(item.map(|item| vec![item])),
        }
    }
    runs
}

impl Pipeline {
    /// Adds a source of the lines of standard input, read as by [`read_lines`](Self::read_lines).
    ///
    /// Emits the lines of each read at once, so its pipe can overshoot by 64 KiB of text. Finishes
    /// at the end of the input, or at shutdown, however silent the input is. The thread that reads
    /// then lingers until its read returns, and discards that, so use one such source in a process.
    /// A line that has not ended by the shutdown is not emitted.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// # use teejoin::stages::Destination;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// p.stdin_lines().filter(|line| line.contains("error")).write_lines(Destination::stdout());
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn stdin_lines(&self) -> Flow<Line> {
        self.stdin_lines_with(LineOptions::new())
    }

    /// [`stdin_lines`](Self::stdin_lines) with options. It is named like `stdin_lines`.
    pub fn stdin_lines_with(&self, options: LineOptions) -> Flow<Line> {
        self.add_unnamed("stdin_lines", Stdin::new(options)).out
    }

    /// Adds a source of the bytes of standard input, in chunks of up to 64 KiB. Its pipe holds 16
    /// chunks.
    ///
    /// Emits each read while there is room. Finishes as [`stdin_lines`](Self::stdin_lines) does.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// p.stdin_bytes().write_bytes("copy.bin");
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn stdin_bytes(&self) -> Flow<Vec<u8>> {
        self.add_unnamed("stdin_bytes", Stdin::new(Chunks)).out.capacity(BLOCKS_IN_PIPE)
    }
}
