//! Reading standard input.
//!
//! A read of it cannot be cancelled, so it has a detached thread: on the blocking pool a silent
//! input would hold up the end of the run, and of the runtime.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "a simulation is refused")]

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::blocks::{Blocks, Next};
use super::format::{Chunks, Format};
use super::outputs::RunFiles;
use super::{BLOCK, BLOCKS_IN_PIPE, Line, LineOptions, cannot};
use crate::extend::{Extent, is_simulated};
use crate::prelude::*;
use crate::text::read_some;

/// Each byte of a block ends at most one item, and an unfinished line can add an error.
const MOST_RUNS: usize = BLOCK + 1;
/// A pipe that brings nothing for this long after a shutdown had been read as far as it went.
const SILENCE: Duration = Duration::from_millis(100);

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start, on_finish = finish)]
struct Stdin<T: Send + 'static, F: Format<Item = T>> {
    #[feed(on_items)]
    items: Feed<StageResult<Vec<T>>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    unread: Unread,
    format: F,
}

impl<T: Send + 'static, F: Format<Item = T>> Stdin<T, F> {
    fn add(p: &Pipeline, kind: &str, format: F) -> Flow<T> {
        let (items, out, cx, unread) = Default::default();
        let flow = p.add_unnamed(kind, Self { items, out, cx, unread, format }).out;
        set_extent(flow, redirected_file().is_some())
    }

    fn open(&mut self) -> StageResult {
        let files = self.cx.resource::<RunFiles>();
        Ok(redirected_file().map_or(Ok(()), |path| files.add_input(path))?)
    }

    async fn finish(&mut self) -> StageResult {
        if redirected_file().is_none() {
            self.unread.note(&mut self.cx).await;
        }
        Ok(())
    }

    fn validate(&mut self) -> StageResult {
        self.format.validate()
    }

    fn start(&mut self) -> StageResult {
        let state = self.format.begin(None);
        let runs =
            detached(StdinBlocks::<F> { state, buffer: vec![0; BLOCK] }, 1, &mut self.unread)?;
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

/// The file behind standard input, if a shell has redirected it from one.
pub(crate) fn redirected_file() -> Option<&'static Path> {
    Some(Path::new("/dev/stdin")).filter(|path| cfg!(unix) && path.is_file())
}

/// Files have an end. Whether a pipe has one, only the user knows.
pub(crate) fn set_extent<T>(source: Flow<T>, reads_only_files: bool) -> Flow<T> {
    let extent = if reads_only_files { Extent::Finite } else { Extent::Unknown };
    source.stage_ref().set_extent(extent);
    source
}

/// Hears whether a detached reader's pipe was still flowing when the reading ended.
#[derive(Default)]
pub(crate) struct Unread(Option<oneshot::Receiver<()>>);

impl Unread {
    /// For `on_finish`: tells the run if a shutdown has ended the pipe, and if in the midst of its flow.
    pub async fn note(&mut self, cx: &mut StageContext) {
        let has_files = || cx.resource::<RunFiles>().replaces_any();
        let Some(flowing) = self.0.take().filter(|_| has_files()) else { return };
        // Ctrl-C reaches the pipe's writer too, whose end may come before our own signal.
        if !cx.is_stopping() && !cx.outputs_are_closed() {
            tokio::time::sleep(SILENCE).await;
        }
        if cx.is_stopping() {
            let is_flowing = matches!(tokio::time::timeout(SILENCE, flowing).await, Ok(Ok(())));
            cx.report_open_input(is_flowing);
        }
    }
}

pub(crate) fn refuse_a_simulation() -> io::Result<()> {
    let why = "a simulation or a model cannot read standard input or a pipe. Read a file instead";
    if is_simulated() { Err(io::Error::new(io::ErrorKind::Unsupported, why)) } else { Ok(()) }
}

/// A feed of a reader that may be silent for ever. It is a channel, because a shutdown drains
/// that, and what has been read cannot be read again. It reads on while `ahead` items wait.
pub(crate) fn detached<B: Blocks>(
    blocks: B,
    ahead: usize,
    unread: &mut Unread,
) -> io::Result<Feed<B::Item>> {
    refuse_a_simulation()?;
    let (sender, receiver) = mpsc::channel(MOST_RUNS + ahead);
    let (found_more, found) = oneshot::channel();
    unread.0 = Some(found);
    let runtime = Handle::current();
    std::thread::Builder::new().name("teejoin-stdin".into()).spawn(move || {
        if runtime.block_on(pump(blocks, sender)) {
            let _ = found_more.send(());
        }
    })?;
    Ok(Feed::channel(receiver))
}

/// Returns whether the pipe was flowing: the closed channel did not take all that was read, or the
/// end came straight after other input.
async fn pump<B: Blocks>(mut blocks: B, sender: mpsc::Sender<B::Item>) -> bool {
    let mut last_input = None::<Instant>;
    loop {
        // Reads only when all that it may get has room, so that a shutdown finds it in the channel.
        // A permit kept during the read would hold the shutdown up.
        drop(sender.reserve_many(MOST_RUNS).await);
        let mut items = Vec::new();
        let (next, has_input) = (blocks.read(&mut items), !items.is_empty());
        let mut items = items.into_iter();
        while items.len() > 0 {
            let Ok(permits) = sender.reserve_many(items.len().min(MOST_RUNS)).await else {
                return true;
            };
            permits.zip(&mut items).for_each(|(permit, item)| permit.send(item));
        }
        if matches!(next, Next::End) {
            return last_input.is_some_and(|at| at.elapsed() < SILENCE);
        }
        last_input = has_input.then(Instant::now).or(last_input);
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
        Stdin::add(self, "stdin_lines", options)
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
        Stdin::add(self, "stdin_bytes", Chunks).capacity(BLOCKS_IN_PIPE)
    }
}
