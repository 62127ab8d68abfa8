//! The stage that follows a log file, and its options.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::position::Position;
use super::tail::{Followed, Tail};
use super::{Line, LineOptions, blocks, not_empty};
use crate::prelude::*;
use crate::stages::checkpoints::{self, Keeper};
use crate::stages::{all_of, not_zero};
use crate::{Checkpoint, SavedState};

/// What [`Pipeline::follow_lines`] follows. A path converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Follow {
    pub(super) path: Arc<Path>,
    pub(super) interval: Duration,
    pub(super) only_new: bool,
    pub(super) wait_for_file: bool,
    pub(super) lines: LineOptions,
    #[cfg(feature = "serde")]
    saved: bool,
}

impl Follow {
    /// The file at `path` from its first line, with a look for more every 100 ms.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            interval: Duration::from_millis(100),
            only_new: false,
            wait_for_file: false,
            lines: LineOptions::new(),
            #[cfg(feature = "serde")]
            saved: false,
        }
    }

    /// Sets how long it rests at the end of the file.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Leaves out the lines that are complete when the stage starts. It still reads them, to
    /// number the rest.
    pub fn only_new(self) -> Self {
        Self { only_new: true, ..self }
    }

    /// Waits for a file that is missing at the start, which is otherwise an error.
    pub fn wait_for_file(self) -> Self {
        Self { wait_for_file: true, ..self }
    }

    /// Sets how lines are read.
    pub fn lines(self, lines: LineOptions) -> Self {
        Self { lines, ..self }
    }

    /// Saves its position at each checkpoint, and goes on from there in a later run. The pipeline
    /// needs a store. Name the stage, since its state is stored under its name.
    ///
    /// A file that was renamed within its directory between the runs is read to its end first. If
    /// it was removed or truncated, a warning is logged and the file at the path is read from its
    /// start. [`only_new`](Self::only_new) applies to the first run alone. A change of path fails
    /// the later run.
    #[cfg(feature = "serde")]
    pub fn saved(self) -> Self {
        Self { saved: true, ..self }
    }

    fn keeper(&self) -> PositionKeeper {
        #[cfg(feature = "serde")]
        if self.saved {
            return Some(Box::new(InFile(format!("the file {}", self.path.display()))));
        }
        None
    }
}

/// `None` without `saved`. There is no position while the file is awaited.
type PositionKeeper = Option<Box<dyn Keeper<Option<Position>>>>;

#[cfg(feature = "serde")]
struct InFile(String);

#[cfg(feature = "serde")]
impl Keeper<Option<Position>> for InFile {
    fn save(&self, position: &Option<Position>, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoints::save(&self.0, position, checkpoint)
    }

    fn restore(&self, position: &mut Option<Position>, saved: &SavedState) -> StageResult {
        checkpoints::read(&self.0, saved).map(|read| *position = read)
    }
}

impl<P: AsRef<Path>> From<P> for Follow {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start, on_close = close)]
#[stage(on_restore = restore, on_checkpoint = save)]
#[stage(on_commit = commit, on_rewind = read_from_committed)]
struct Follower {
    #[feed(on_line)]
    lines: Feed<Followed>,
    #[output]
    out: Output<Line>,
    #[context]
    cx: StageContext,
    /// Behind the last line emitted or skipped. The reader is further on.
    position: Option<Position>,
    /// The position at each checkpoint that has not committed.
    marks: BTreeMap<u64, Option<Position>>,
    committed: Option<Position>,
    keeper: PositionKeeper,
    follow: Follow,
}

impl Follower {
    fn validate(&mut self) -> StageResult {
        all_of([
            not_empty(&self.follow.path),
            not_zero("interval", self.follow.interval),
            self.follow.lines.validate(),
        ])
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        // What was written between the runs is new.
        self.follow.only_new = false;
        self.keeper.as_ref().map_or(Ok(()), |keeper| keeper.restore(&mut self.committed, saved))
    }

    async fn start(&mut self) -> StageResult {
        self.read_from_committed().await?;
        self.follow.only_new = false;
        if self.keeper.is_some() {
            // Until its start is stored, a crash would have `only_new` leave out more lines.
            self.cx.request_checkpoint();
        }
        Ok(())
    }

    async fn read_from_committed(&mut self) -> StageResult {
        let (follow, committed) = (self.follow.clone(), self.committed);
        let (tail, start) = self.cx.spawn_blocking(move || Tail::open(follow, committed)).await?;
        (self.position, self.committed) = (start, start);
        self.marks.clear();
        self.lines = blocks::feed(&self.cx, tail);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.marks.insert(checkpoint.id(), self.position);
        self.keeper.as_ref().map_or(Ok(()), |keeper| keeper.save(&self.position, checkpoint))
    }

    fn commit(&mut self, id: u64) -> StageResult {
        let later = self.marks.split_off(&(id + 1));
        let covered = std::mem::replace(&mut self.marks, later).pop_last();
        self.committed = covered.map_or(self.committed, |(_, position)| position);
        Ok(())
    }

    fn on_line(&mut self, followed: Followed) -> StageResult {
        let (line, position) = followed?;
        self.position = Some(position);
        self.out.emit(line?);
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        tracing::debug!(position = ?self.position, "stopped following");
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source of the lines of a file as it grows, read as by
    /// [`read_lines`](Self::read_lines).
    ///
    /// A truncated file is read again from its start. A renamed or removed one is read on until
    /// another with something in it has its path. In both cases an unfinished last line is emitted,
    /// and the numbers begin again at 1.
    ///
    /// Emits a line once it has ended and there is room. Finishes only at shutdown, or when its
    /// output closes. The file is open by the time the run is [ready](crate::RunHandle::ready).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("app.log");
    /// std::fs::write(&path, "first\n")?;
    /// let p = Pipeline::new();
    /// let mut lines = p.follow_lines(&path).map(String::from).receiver();
    /// let _running = p.start().await?;
    /// assert_eq!(lines.recv().await.as_deref(), Some("first"));
    /// std::fs::write(&path, "after truncation\n")?;
    /// assert_eq!(lines.recv().await.as_deref(), Some("after truncation"));
    /// # Ok(()) }
    /// ```
    pub fn follow_lines(&self, follow: impl Into<Follow>) -> Flow<Line> {
        let (lines, out, cx, position, marks, committed) = Default::default();
        let follow = follow.into();
        let keeper = follow.keeper();
        let saves = keeper.is_some();
        let stage = Follower { lines, out, cx, position, marks, committed, keeper, follow };
        let lines = self.add_unnamed("follow_lines", stage).out;
        let why = "it does not save its position. Call `.saved()` on its `Follow`";
        if saves { lines } else { checkpoints::unsaved(lines, why) }
    }
}
