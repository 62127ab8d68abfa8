//! The follower as a stage: its position at each checkpoint, and what it does with a loss.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::time::Instant;

use super::log::{Log, first_position, stamp_at};
use super::position::Position;
use super::tail::{Event, Item, Progress, Tail};
use super::{Decoding, Follow};
use crate::extend::ItemOrigin;
use crate::extend::fs::File;
use crate::prelude::*;
use crate::stages::checkpoints::{self, StateCodec};
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::{cannot, not_empty};
use crate::stages::{all_of, not_zero};
use crate::sync::Mutex;
use crate::text::splitter::Mark;
use crate::{Checkpoint, SavedState};

/// Something of a log that was gone before it had been read.
pub(crate) struct Loss {
    what: String,
    /// The number of the first line that is lost.
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    pub line: u64,
}

impl Loss {
    /// `bytes` are known to have come after `after`.
    pub(super) fn of_bytes(path: &Path, after: Mark, bytes: u64) -> Self {
        let (path, Mark { offset, lines, .. }) = (path.display(), after);
        let size = match bytes {
            0 => format!("whatever was written after its first {offset} bytes is lost"),
            _ => format!("at least {bytes} bytes after its line {lines} are lost"),
        };
        let what = format!(
            "{path} was truncated or deleted before it was read to its end, and its folder has no \
             whole copy of it, plain or gzipped: {size}"
        );
        Self { what, line: lines + 1 }
    }

    pub(super) fn of_files(path: &Path, files: u64) -> Self {
        let what = format!(
            "the numbers of the rotations of {} show that {files} of them are gone unread: their \
             lines are lost, and their size is not known",
            path.display()
        );
        Self { what, line: 1 }
    }

    /// Makes the run fail, unless errors are skipped, but only at its end. To stop now would lose
    /// the lines that are under way, and then those that come while nothing follows the log.
    pub fn report(&self, cx: &StageContext) -> StageResult {
        if cx.skips_errors() {
            return cx.item_failed(self, &ItemOrigin::default());
        }
        tracing::warn!("{self}. Following goes on, but the run will end as a failure");
        cx.count_error();
        cx.fail_at_end(format_args!(
            "{self}. Following went on behind the gap, and a saved position needs no repair. Keep \
             rotations in the folder for longer, or have the stage skip its errors"
        ));
        Ok(())
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)
    }
}

/// `None` without `saved`. There is no position before the first start.
type PositionCodec = Option<Box<dyn StateCodec<Option<Position>>>>;

#[cfg(feature = "serde")]
struct InFile(Arc<Path>);

#[cfg(feature = "serde")]
const FILE: &str = "the file ";

#[cfg(feature = "serde")]
impl StateCodec<Option<Position>> for InFile {
    fn save(&self, position: &mut Option<Position>, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoints::save(&format!("{FILE}{}", self.0.display()), position, checkpoint)
    }

    fn restore(&self, position: &mut Option<Position>, saved: &SavedState) -> StageResult {
        use super::position::stored::Stored;
        // The file itself may be missing, between two rotations.
        let resolved = |path: &Path| {
            let directory = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
            Some(path.canonicalize().unwrap_or(directory.join(path.file_name()?)))
        };
        let own = format!("{FILE}{}", self.0.display());
        let is_same = |old: &str| {
            let path = old.strip_prefix(FILE).and_then(|old| resolved(old.as_ref()));
            old == own || path.is_some_and(|path| Some(path) == resolved(&self.0))
        };
        *position =
            checkpoints::read_if::<Option<_>>(&own, saved, is_same)?.map(Stored::into_position);
        Ok(())
    }
}

impl Follow {
    fn codec(&self) -> PositionCodec {
        #[cfg(feature = "serde")]
        if self.saved {
            return Some(Box::new(InFile(Arc::clone(&self.path))));
        }
        None
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
#[stage(on_restore = restore, on_checkpoint = save)]
#[stage(on_commit = commit, on_rewind = read_from_committed)]
struct Follower<T: Send + 'static, D: Decoding<Item = T>> {
    #[feed(on_event)]
    events: Feed<Event<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    /// Behind the last line emitted or skipped. The reader is further on.
    position: Option<Position>,
    /// The position at each checkpoint that has not committed.
    marks: BTreeMap<u64, Option<Position>>,
    committed: Option<Position>,
    /// From `on_open` to the start, unless there is a position to resume.
    opened: Option<Log<D>>,
    codec: PositionCodec,
    follow: Follow,
    decoding: D,
}

impl<T: Send + 'static, D: Decoding<Item = T>> Follower<T, D> {
    fn validate(&mut self) -> StageResult {
        all_of([
            not_empty(&self.follow.path),
            not_zero("interval", self.follow.interval),
            self.follow.lines.validate(),
        ])
    }

    async fn open(&mut self) -> StageResult {
        let saved = self.cx.take_saved_state();
        if let Some((codec, saved)) = self.codec.as_ref().zip(saved.as_ref()) {
            // The position of another path is refused while an edit still can be.
            codec.restore(&mut None, saved)?;
        }
        let (resumes, waits) = (saved.is_some(), self.follow.wait_for_file);
        self.with_log(move |path, run| {
            match stamp_at(&path)? {
                Some(stamp) => drop(super::open(&path, &stamp)?),
                // Its file may have been rotated, with no successor yet.
                None if resumes || waits => {}
                None => drop(File::open(&path)?),
            }
            run.add_input(&path)
        })
        .await?;
        if !resumes {
            self.opened = Some(self.open_at_committed().await?);
        }
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        // What was written between the runs is new.
        (self.follow.only_new, self.opened) = (false, None);
        self.codec.as_ref().map_or(Ok(()), |codec| codec.restore(&mut self.committed, saved))
    }

    async fn start(&mut self) -> StageResult {
        self.read_from_committed().await?;
        if self.cx.is_saved() {
            // Until its start is stored, a crash would have it take new lines or files for old ones.
            self.cx.request_checkpoint();
        }
        Ok(())
    }

    async fn read_from_committed(&mut self) -> StageResult {
        let log = match self.opened.take() {
            Some(log) => log,
            None => self.open_at_committed().await?,
        };
        self.position = Some(log.position());
        self.marks.clear();
        let tail = Tail::new(log, self.decoding.clone());
        self.events = tail.into_feed(&self.cx, self.follow.interval);
        Ok(())
    }

    async fn open_at_committed(&mut self) -> io::Result<Log<D>> {
        let (from, only_new, now) = (self.committed.take(), self.follow.only_new, Instant::now());
        let opened = self.with_log(move |path, run| {
            let from = from.map_or_else(|| first_position(&path, &run, only_new), Ok)?;
            let mut log = Log::new(path, run, from, now);
            log.look(now).map(|()| log)
        });
        let log = opened.await?;
        self.committed = Some(log.position());
        Ok(log)
    }

    async fn with_log<R: Send + 'static>(
        &mut self,
        job: impl FnOnce(Arc<Path>, Arc<RunFiles>) -> io::Result<R> + Send + 'static,
    ) -> io::Result<R> {
        let (path, run) = (Arc::clone(&self.follow.path), self.cx.resource());
        let done = self.cx.spawn_blocking(move || job(path, run)).await;
        done.map_err(|error| cannot("follow", self.follow.path.display(), error))
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.marks.insert(checkpoint.id(), self.position.clone());
        self.codec.as_ref().map_or(Ok(()), |codec| codec.save(&mut self.position, checkpoint))
    }

    fn commit(&mut self, id: u64) -> StageResult {
        let later = self.marks.split_off(&(id + 1));
        if let Some((_, position)) = std::mem::replace(&mut self.marks, later).pop_last() {
            self.committed = position;
        }
        Ok(())
    }

    fn on_event(&mut self, Event { item, progress }: Event<T>) -> StageResult {
        match (progress, &mut self.position) {
            (Some(Progress::Position(position)), _) => self.position = Some(position),
            (Some(Progress::Mark(file, after)), Some(position)) => {
                position.files[file].after = after
            }
            _ => {}
        }
        match item {
            Some(Item::Line(line)) => self.out.emit(line?),
            Some(Item::Lost(loss)) => match self.decoding.item_for(loss) {
                Ok(item) => self.out.emit(item),
                Err(loss) => loss.report(&self.cx)?,
            },
            None => {}
        }
        Ok(())
    }
}

/// Adds a follower that reads by `decoding`, and not by the line options of `follow`.
pub(crate) fn add<D: Decoding>(p: &Pipeline, follow: Follow, decoding: D) -> Flow<D::Item> {
    let (events, out, cx, position, marks, committed, opened) = Default::default();
    let codec = follow.codec();
    let checker = follow.codec();
    let stage =
        Follower { events, out, cx, position, marks, committed, opened, codec, follow, decoding };
    let lines = p.add_unnamed("follow_lines", stage).out;
    let why = "it does not save its position. Make it `saved`";
    let Some(checker) = checker.map(Mutex::new) else { return checkpoints::unsaved(lines, why) };
    lines.stage_ref().check_state(move |saved| checker.lock().restore(&mut None, saved));
    lines
}
