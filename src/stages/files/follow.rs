//! The stage that follows a log file, and its options.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::tail::{Followed, Position, Tail};
use super::{Line, LineOptions, blocks, not_empty};
use crate::prelude::*;
use crate::stages::{all_of, not_zero};

/// What [`Pipeline::follow_lines`] follows. A path converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Follow {
    pub(super) path: Arc<Path>,
    pub(super) interval: Duration,
    pub(super) only_new: bool,
    pub(super) wait_for_file: bool,
    pub(super) lines: LineOptions,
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
}

impl<P: AsRef<Path>> From<P> for Follow {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start, on_close = close)]
struct Follower {
    #[feed(on_line)]
    lines: Feed<Followed>,
    #[output]
    out: Output<Line>,
    #[context]
    cx: StageContext,
    /// Behind the last line emitted or skipped. The reader is further on.
    position: Option<Position>,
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

    async fn start(&mut self) -> StageResult {
        let follow = self.follow.clone();
        let tail = self.cx.spawn_blocking(|| Tail::open(follow)).await?;
        self.lines = blocks::feed(&self.cx, tail);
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
        let (lines, out, cx, position) = Default::default();
        let stage = Follower { lines, out, cx, position, follow: follow.into() };
        self.add_unnamed("follow_lines", stage).out
    }
}
