//! A blocking reader as a feed. Each block is one job on tokio's blocking pool, so a full pipe
//! holds no thread, and the next block is read while the last one's items are emitted.

use std::io;
use std::path::Path;

use futures::{Stream, StreamExt, stream};

use super::outputs::RunFiles;
use crate::extend::StageHandle;
use crate::extend::Task;
use crate::extend::fs::{self, File};
use crate::prelude::*;

/// What follows a block.
pub(crate) enum Next {
    Now,
    End,
}

pub(crate) trait Blocks: Send + 'static {
    type Item: Send + 'static;

    /// As a source, finds out whether it can start. It may block.
    fn open(&mut self, _: &RunFiles) -> io::Result<()> {
        Ok(())
    }

    /// Adds a bounded number of items. It may block.
    fn read(&mut self, items: &mut Vec<Self::Item>) -> Next;
}

/// For a source's `on_open`.
pub(crate) fn open<B: Blocks>(cx: &StageHandle, mut blocks: B) -> Task<io::Result<B>> {
    let files = cx.resource::<RunFiles>();
    cx.spawn_blocking(move || blocks.open(&files).map(|()| blocks))
}

/// For [`Blocks::open`]: refuses a file that cannot be read, or that the run writes.
pub(crate) fn check_input(files: &RunFiles, path: &Path) -> io::Result<()> {
    let check = || {
        let found = fs::metadata(path)?;
        // Opening a named pipe would wait for its writer.
        if found.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if found.is_file() {
            File::open(path)?;
        }
        files.add_input(path)
    };
    check().map_err(|error| super::cannot("read", path.display(), error))
}

pub(super) fn feed<B: Blocks>(stage: &StageContext, blocks: B) -> Feed<B::Item> {
    Feed::stream(items(stage, blocks))
}

pub(crate) fn items<B: Blocks>(
    stage: &StageContext,
    blocks: B,
) -> impl Stream<Item = B::Item> + Send + use<B> {
    // The feed outlives the borrow, and its jobs must still count as the stage's.
    let cx = stage.handle();
    let first = read(&cx, blocks);
    let batches = stream::unfold((cx, Some(first)), |(cx, reading)| async move {
        let (blocks, items, next) = reading?.await;
        let reading = matches!(next, Next::Now).then(|| read(&cx, blocks));
        Some((stream::iter(items), (cx, reading)))
    });
    batches.flatten()
}

fn read<B: Blocks>(cx: &StageHandle, mut blocks: B) -> Task<(B, Vec<B::Item>, Next)> {
    cx.spawn_blocking(move || {
        let mut items = Vec::new();
        let next = blocks.read(&mut items);
        (blocks, items, next)
    })
}

/// The source of a reader's items. Each error is one of an item handler, so it can be skipped.
#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
struct Source<T: Send + 'static, B: Blocks<Item = StageResult<T>>> {
    #[feed(on_item)]
    items: Feed<StageResult<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    blocks: Option<B>,
    fault: Option<StageError>,
}

impl<T: Send + 'static, B: Blocks<Item = StageResult<T>>> Source<T, B> {
    fn validate(&mut self) -> StageResult {
        self.fault.take().map_or(Ok(()), Err)
    }

    async fn open(&mut self) -> StageResult {
        let Some(blocks) = self.blocks.take() else { return Ok(()) };
        self.blocks = Some(open(&self.cx, blocks).await?);
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        self.items = self.blocks.take().map(|blocks| feed(&self.cx, blocks)).unwrap_or_default();
        Ok(())
    }

    fn on_item(&mut self, item: StageResult<T>) -> StageResult {
        self.out.emit(item?);
        Ok(())
    }
}

/// Adds a source with an end, named for its `kind`, which fails validation unless `settings` is `Ok`.
pub(super) fn source<T: Send + 'static>(
    p: &Pipeline,
    kind: &str,
    settings: StageResult,
    blocks: impl Blocks<Item = StageResult<T>>,
) -> Flow<T> {
    let (items, out, cx) = Default::default();
    let stage = Source { items, out, cx, blocks: Some(blocks), fault: settings.err() };
    p.add_unnamed(kind, stage).out.endless(false)
}
