//! The follower as a stage: its position at each checkpoint, and what it does with a loss.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::time::Instant;

use super::claims::LogId;
use super::log::stamp_at;
use super::logs::{Logs, Positions};
use super::tail::{Event, Item, Progress};
use super::{Decoding, Follow};
use crate::extend::ItemOrigin;
use crate::extend::fs::File;
use crate::prelude::*;
use crate::stages::checkpoints::{self, StateCodec};
use crate::stages::event_time::Parts;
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
type PositionCodec = Option<Box<dyn StateCodec<Option<Positions>>>>;

#[cfg(feature = "serde")]
struct InFile(Arc<Path>);

#[cfg(feature = "serde")]
const FILE: &str = "the file ";

#[cfg(feature = "serde")]
impl StateCodec<Option<Positions>> for InFile {
    fn save(&self, all: &mut Option<Positions>, checkpoint: &mut Checkpoint) -> StageResult {
        let position = all.iter().flat_map(|all| all.values()).next().map(|(_, it)| &**it);
        checkpoints::save(&format!("{FILE}{}", self.0.display()), position, checkpoint)
    }

    fn restore(&self, all: &mut Option<Positions>, saved: &SavedState) -> StageResult {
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
        let stored = checkpoints::read_if::<Option<Stored>>(&own, saved, is_same)?;
        *all = stored.map(|it| [(0, (Arc::clone(&self.0), it.into_position().into()))].into());
        Ok(())
    }
}

/// Has what it is saved for.
#[cfg(feature = "serde")]
struct InGlob(String);

#[cfg(feature = "serde")]
impl StateCodec<Option<Positions>> for InGlob {
    fn save(&self, all: &mut Option<Positions>, checkpoint: &mut Checkpoint) -> StageResult {
        let by_path =
            all.as_ref().map(|all| Vec::from_iter(all.values().map(|(a, b)| (&**a, &**b))));
        checkpoints::save(&self.0, by_path, checkpoint)
    }

    fn restore(&self, all: &mut Option<Positions>, saved: &SavedState) -> StageResult {
        type ByPath = Vec<(std::path::PathBuf, super::position::Position)>;
        let shared = |all: ByPath| all.into_iter().map(|(path, it)| (path.into(), it.into()));
        *all = checkpoints::read::<Option<_>>(&self.0, saved)?
            .map(|it| (0..).zip(shared(it)).collect());
        Ok(())
    }
}

/// The logs of a glob as streams, each of which holds the windows below open.
struct Streams {
    parts: Parts,
    open: BTreeMap<LogId, usize>,
    /// Those that are to be closed. One always stays open, or the source would count as ended.
    absent: BTreeSet<LogId>,
}

impl Streams {
    /// Gives its index.
    fn open(&mut self, log: LogId, path: &Path) -> usize {
        self.absent.remove(&log);
        if let Some(&index) = self.open.get(&log) {
            return index;
        }
        let index = self.parts.open(&path.display().to_string());
        self.open.insert(log, index);
        self.close_absent();
        index
    }

    fn close_absent(&mut self) {
        while self.open.len() > 1
            && let Some(log) = self.absent.pop_first()
        {
            self.open.remove(&log).into_iter().for_each(|index| self.parts.close(index));
        }
    }
}

impl Follow {
    fn codec(&self) -> PositionCodec {
        #[cfg(feature = "serde")]
        if self.saved && self.glob.is_some() {
            return Some(Box::new(InGlob(format!("the files {}", self.path.display()))));
        } else if self.saved {
            return Some(Box::new(InFile(Arc::clone(&self.path))));
        }
        None
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
#[stage(on_restore = restore, on_checkpoint = save, on_finish = finish)]
#[stage(on_commit = commit, on_rewind = read_from_committed)]
struct Follower<T: Send + 'static, D: Decoding<Item = T>> {
    #[feed(on_event)]
    events: Feed<Event<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    /// Behind the last line emitted or skipped. The reader is further on.
    position: Option<Positions>,
    /// The position at each checkpoint that has not committed.
    marks: BTreeMap<u64, Option<Positions>>,
    committed: Option<Positions>,
    /// From `on_open` to the start, unless there is a position to resume.
    opened: Option<Logs<D>>,
    streams: Option<Streams>,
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
        let (path, run) = (Arc::clone(&self.follow.path), self.cx.resource::<RunFiles>());
        let check = move || {
            match stamp_at(&path)? {
                Some(stamp) => drop(super::open(&path, &stamp)?),
                // Its file may have been rotated, with no successor yet.
                None if resumes || waits => {}
                None => drop(File::open(&path)?),
            }
            run.add_input(&path)
        };
        if self.follow.glob.is_none() {
            let checked = self.cx.spawn_blocking(check).await;
            checked.map_err(|error| cannot("follow", self.follow.path.display(), error))?;
        }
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
        let logs = match self.opened.take() {
            Some(logs) => logs,
            None => self.open_at_committed().await?,
        };
        let all = self.position.insert(logs.positions());
        if let Some(streams) = &mut self.streams {
            // The numbers of the logs may have changed.
            let old = std::mem::take(&mut streams.open);
            streams.absent.clear();
            all.iter().for_each(|(log, (path, _))| _ = streams.open(*log, path));
            let kept = BTreeSet::from_iter(streams.open.values());
            let gone = old.values().filter(|index| !kept.contains(index));
            gone.for_each(|index| streams.parts.close(*index));
        }
        self.marks.clear();
        self.events = logs.into_feed(&self.cx);
        Ok(())
    }

    async fn open_at_committed(&mut self) -> io::Result<Logs<D>> {
        let (follow, decoding, run) =
            (self.follow.clone(), self.decoding.clone(), self.cx.resource());
        let (from, now) = (self.committed.take(), Instant::now());
        let logs =
            self.cx.spawn_blocking(move || Logs::open(follow, decoding, run, from, now)).await?;
        self.committed = Some(logs.positions());
        Ok(logs)
    }

    /// The feed has gone, with the events that waited for more lines. Unless a successor reads them
    /// again, this does.
    async fn finish(&mut self) -> StageResult {
        if self.decoding.patience().is_zero() || self.cx.is_suspending() || self.out.is_closed() {
            return Ok(());
        }
        let (follow, decoding, run) =
            (self.follow.clone(), self.decoding.clone(), self.cx.resource());
        let (from, now) = (self.position.clone(), Instant::now());
        let read = move || Logs::open(follow, decoding, run, from, now)?.last_events(now);
        let events = self.cx.spawn_blocking(read).await?;
        // To it, a file that was read and then deleted looks like a loss.
        events.into_iter().try_for_each(|mut event| {
            event.item.take_if(|item| matches!(item, Item::Lost(_)));
            self.on_event(event)
        })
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

    fn on_event(&mut self, Event { log, item, progress }: Event<T>) -> StageResult {
        let all = self.position.get_or_insert_default();
        match (progress, all.get_mut(&log)) {
            (Some(Progress::Mark(file, after)), Some((_, position))) => {
                Arc::make_mut(position).files[file].after = after
            }
            (Some(Progress::Position(new)), Some((_, position))) => *position = new.into(),
            (Some(Progress::Found(path, position)), _) => {
                self.streams.iter_mut().for_each(|streams| _ = streams.open(log, &path));
                all.insert(log, (path, position.into()));
            }
            (Some(end @ (Progress::Absent | Progress::Gone)), _) => {
                if matches!(end, Progress::Gone) {
                    all.remove(&log);
                }
                if let Some(streams) = &mut self.streams {
                    streams.absent.insert(log);
                    streams.close_absent();
                }
            }
            _ => {}
        }
        match item {
            Some(Item::Line(line)) => {
                let mut line = line?;
                if let Some((streams, (path, _))) = self.streams.as_mut().zip(all.get(&log)) {
                    let index = streams.open(log, path);
                    streams.parts.mark(index).inspect(|mark| D::set_stream(&mut line, mark.0));
                }
                self.out.emit(line);
            }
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
    let (open, absent) = Default::default();
    let streams =
        follow.glob.as_ref().map(|glob| Streams { parts: glob.parts.clone(), open, absent });
    let stage = Follower {
        events,
        out,
        cx,
        position,
        marks,
        committed,
        opened,
        streams,
        codec,
        follow,
        decoding,
    };
    let lines = p.add_unnamed("follow_lines", stage).out;
    let why = "it does not save its position. Make it `saved`";
    let Some(checker) = checker.map(Mutex::new) else { return checkpoints::unsaved(lines, why) };
    lines.stage_ref().check_state(move |saved| checker.lock().restore(&mut None, saved));
    lines
}
