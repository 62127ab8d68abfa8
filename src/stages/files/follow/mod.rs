//! Following a log through its rotations.
//!
//! A log is a row of files, each known by its inode and a [`fingerprint`] of its content. The
//! [`log`] looks at them in every interval, and when one is not where it was, a [`search`] of the
//! [`folder`] finds it and those that came after it. The [`tail`] always reads the oldest file that
//! has more, and the [`stage`] saves the [`position`] behind what it has emitted. With a glob there are
//! many [`logs`], and [`claims`] keep two of them from reading one file.

mod claims;
mod content;
mod cursor;
mod fingerprint;
mod folder;
mod log;
mod logs;
mod position;
mod rotation;
mod search;
mod stage;
mod tail;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::format::Utf8Lines;
use super::{Line, LineOptions};
use crate::prelude::*;
use crate::stages::event_time::Parts;
use crate::text::splitter::Mark;
use content::{Content, Stamp};
pub(crate) use stage::{Loss, add};

/// What [`Pipeline::follow_lines`] follows. A path converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Follow {
    path: Arc<Path>,
    /// If `path` is a pattern.
    glob: Option<Glob>,
    interval: Duration,
    only_new: bool,
    wait_for_file: bool,
    lines: LineOptions,
    #[cfg(feature = "serde")]
    saved: bool,
}

/// Gives the files that a pattern matches.
pub(crate) type Matcher = fn(&Path) -> io::Result<Vec<PathBuf>>;

#[derive(Clone)]
struct Glob {
    matches: Matcher,
    /// Each log is a stream of its own to what goes by event time.
    parts: Parts,
}

impl std::fmt::Debug for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Glob")
    }
}

impl Follow {
    /// Takes its path for a pattern, and follows each file that `matches` it, now or later.
    #[cfg(feature = "config")]
    pub(crate) fn glob(self, matches: Matcher, parts: Parts) -> Self {
        Self { glob: Some(Glob { matches, parts }), ..self }
    }

    /// The file at `path` from its first line, with a look for more every 100 ms.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            glob: None,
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
    /// The later run first reads what was rotated meanwhile. [`only_new`](Self::only_new) applies
    /// to the first run alone. A change of path is refused.
    #[cfg(feature = "serde")]
    pub fn saved(self) -> Self {
        Self { saved: true, ..self }
    }
}

impl<P: AsRef<Path>> From<P> for Follow {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

/// How the bytes of a followed file become items.
pub(crate) trait Decoding: Clone + Send + 'static {
    type Item: Send + 'static;
    type Reader: LineReader<Item = Self::Item>;

    /// For the bytes of one file, from `from` on.
    fn reader(&self, path: &Arc<Path>, from: Mark) -> Self::Reader;

    /// Whether the text at `from` comes in units of two bytes.
    fn is_wide(&self, _from: Mark) -> bool {
        false
    }

    /// An item that leaves the loss to a later stage. Without one the follower reports it.
    fn item_for(&self, loss: Loss) -> Result<Self::Item, Loss> {
        Err(loss)
    }

    /// Notes which stream an item is of.
    fn set_stream(_: &mut Self::Item, _mark: u64) {}

    /// How long a reader may hold lines back, in case more of the same item follow.
    fn patience(&self) -> Duration {
        Duration::ZERO
    }
}

/// Its marks count the bytes that it was given.
pub(crate) trait LineReader: Send + 'static {
    type Item;

    /// Gives `emit` each item or error, with the mark behind it. An empty block is the end.
    fn split(&mut self, block: &[u8], emit: impl FnMut(StageResult<Self::Item>, Mark));

    /// Behind the last line that has ended, and that it does not hold back.
    fn mark(&self) -> Mark;

    fn holds_lines(&self) -> bool {
        false
    }

    /// Makes an item of the lines that it holds back.
    fn release(&mut self, _emit: impl FnMut(StageResult<Self::Item>, Mark)) {}
}

impl Decoding for LineOptions {
    type Item = Line;
    type Reader = Utf8Lines;

    fn reader(&self, path: &Arc<Path>, from: Mark) -> Utf8Lines {
        Utf8Lines::new(self, Some(Arc::clone(path)), from)
    }
}

impl LineReader for Utf8Lines {
    type Item = Line;

    fn split(&mut self, block: &[u8], emit: impl FnMut(StageResult<Line>, Mark)) {
        Utf8Lines::split(self, block, emit);
    }

    fn mark(&self) -> Mark {
        Utf8Lines::mark(self)
    }
}

/// Opens the file at the followed path.
fn open(path: &Path, stamp: &Stamp) -> io::Result<Content> {
    let content = Content::open(path, stamp)?;
    if content.is_gzip() {
        let why = "it is gzipped, and only its rotations may be. Follow the plain file";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(content)
}

impl Pipeline {
    /// Adds a source of the lines of a file as it grows, read as by
    /// [`read_lines`](Self::read_lines).
    ///
    /// It follows the log through its rotations: by renaming, by copying and truncating, and with
    /// gzip. Each file is read to its end, from the oldest, and the numbers begin again at 1 in
    /// each. Unread bytes that are no longer in the folder are an error: following goes on, and the
    /// run ends as [`Incomplete`](crate::ErrorKind::Incomplete) unless the stage skips errors.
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
        let follow = follow.into();
        let decoding = follow.lines.clone();
        add(self, follow, decoding)
    }
}
