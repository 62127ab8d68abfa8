//! The files of a log that grows and is rotated, and keeping up with what happens to them.
//!
//! Bytes are read only once a look has put them in a file's fingerprint, and count only if that
//! still holds afterwards. So nothing from behind a truncation is taken for what came before it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Decoding;
use super::claims::{Claims, LogId};
use super::content::{Content, Stamp};
use super::cursor::Cursor;
use super::fingerprint::Fingerprint;
use super::folder::{self, Sibling};
use super::position::{Kind, KnownFile, Position};
use super::search::{self, DISTINCTIVE, MOST_REMEMBERED};
use crate::extend::fs;
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::place::{is_deleted, is_open_for_writing};

/// How long a deleted file that has been read is kept open for late writes.
const DELETED_GRACE: Duration = Duration::from_secs(60);
/// Looking for a writer takes a walk over all processes.
const WRITER_SCAN_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct LogFile<D: Decoding> {
    pub known: KnownFile,
    /// `None` if it is gone, done with, or yet to be looked for.
    pub content: Option<Content>,
    /// How many of the bytes that were seen are left, if not all.
    pub left: Option<u64>,
    pub cursor: Option<Cursor<D>>,
    pub is_deleted: bool,
    /// When a process was last seen to have it open for writing.
    writer_seen: Option<Instant>,
    /// When it last grew, or had no later file with something in it. `None` if that was long ago.
    pub active: Option<Instant>,
}

impl<D: Decoding> LogFile<D> {
    pub fn new(known: KnownFile, content: Option<Content>, active: Option<Instant>) -> Self {
        Self {
            known,
            content,
            left: None,
            cursor: None,
            is_deleted: false,
            writer_seen: None,
            active,
        }
    }

    /// Where the next block begins.
    pub fn offset(&self) -> u64 {
        self.cursor.as_ref().map_or(self.known.after.offset, |cursor| cursor.offset)
    }

    /// Whether each byte that was seen is in a line that has been emitted or left out.
    pub fn is_read(&self) -> bool {
        let KnownFile { kind, seen, after, old, carried, .. } = &self.known;
        *kind == Kind::Earlier
            || *old > seen.length
            || (after.offset >= seen.length && (after.lines > 0 || carried.is_empty()))
    }

    pub fn is_gone(&self) -> bool {
        self.left == Some(0)
    }

    fn is_done(&self) -> bool {
        let KnownFile { is_continued, has_lost_end, missing_before, .. } = self.known;
        self.is_read() && !is_continued && !has_lost_end && missing_before == 0
    }

    pub fn is_quiet_for(&self, time: Duration, now: Instant) -> bool {
        self.active.is_none_or(|active| now.duration_since(active) >= time)
    }

    /// Whether some process may still go on with its last line, as one that buffers does.
    pub fn has_a_writer(&mut self, now: Instant) -> bool {
        if self.writer_seen.is_none_or(|seen| now.duration_since(seen) >= WRITER_SCAN_INTERVAL) {
            let file = self.content.as_ref().and_then(|content| content.metadata().ok());
            self.writer_seen = file.filter(|file| is_open_for_writing(file)).map(|_| now);
        }
        self.writer_seen.is_some()
    }

    /// Whether the open file still holds what was seen.
    pub fn is_intact(&mut self) -> io::Result<bool> {
        let Some(content) = &mut self.content else { return Ok(false) };
        if self.known.kind == Kind::Growing {
            return self.known.seen.is_in(content);
        }
        Ok(Stamp::of(&content.metadata()?) == self.known.stamp)
    }
}

pub(super) struct Log<D: Decoding> {
    pub path: Arc<Path>,
    pub run: Arc<RunFiles>,
    /// From the oldest to the newest.
    pub files: Vec<LogFile<D>>,
    pub since: Option<u64>,
    /// What the last look found at the path.
    pub at_path: Option<Stamp>,
    /// A file is not where it was.
    pub must_search: bool,
    /// The position has changed in more than a mark.
    pub has_changed: bool,
    /// It has yet to find out what happened while no follower looked.
    pub is_resuming: bool,
    /// The files with related names, as they were at the last search.
    pub listed: Vec<Sibling>,
    /// A copy that waits for its original to be truncated, and since when it has not changed.
    pub copy_under_way: Option<(Stamp, Instant)>,
    /// If a glob has found it.
    pub neighbours: Option<Neighbours>,
}

/// What a log knows of the others of its glob.
pub(super) struct Neighbours {
    pub own: LogId,
    pub claims: Claims,
    /// Its name is like that of another's rotations.
    pub may_be_a_rotation: bool,
    /// An unknown file at its path, and since when.
    pub newcomer: Option<(Stamp, Instant)>,
    /// The file at its path is another log's.
    pub is_displaced: bool,
    /// Its path has been looked at while its files were closed.
    pub was_watched: bool,
}

/// The file at the path, if there is one.
pub(super) fn stamp_at(path: &Path) -> io::Result<Option<Stamp>> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(Some(Stamp::of(&found))),
        Ok(_) => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// At the start of the file that has the path, or with `only_new` at its end.
pub(super) fn first_position(path: &Path, run: &RunFiles, only_new: bool) -> io::Result<Position> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let (stamp, siblings) = (stamp_at(path)?, folder::list(path, run, false)?);
        let files = search::earlier(&siblings).and_then(|mut files| {
            let Some(stamp) = stamp else { return Ok(files) };
            let seen = Fingerprint::of(&mut super::open(path, &stamp)?, u64::MAX)?;
            let old = if only_new { seen.length } else { 0 };
            files.retain(|file| !file.stamp.is_same_file(&stamp));
            files.push(KnownFile { stamp, seen, old, ..KnownFile::default() });
            Ok(files)
        });
        // Otherwise it is being rotated just now.
        if attempts == 10 || !files.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound) {
            let files = files?;
            let since = Some(files.last().map_or(0, |newest| newest.stamp.modified));
            return Ok(Position { files, since });
        }
    }
}

impl<D: Decoding> Log<D> {
    pub fn new(path: Arc<Path>, run: Arc<RunFiles>, position: Position, now: Instant) -> Self {
        // Those before the last with something in it were rotated under the follower's eyes.
        let last_written = position.files.iter().rposition(|file| file.seen.length > 0);
        let files = position.files.into_iter().enumerate();
        let files = files.map(|(index, known)| {
            LogFile::new(known, None, (Some(index) < last_written).then_some(now))
        });
        Self {
            path,
            run,
            files: files.collect(),
            since: position.since,
            at_path: None,
            must_search: true,
            has_changed: false,
            is_resuming: true,
            listed: Vec::new(),
            copy_under_way: None,
            neighbours: None,
        }
    }

    pub fn position(&self) -> Position {
        let files = self.files.iter().map(|file| file.known.clone()).collect();
        Position { files, since: self.since }
    }

    /// The bytes that it has seen and not read.
    pub fn unread(&self) -> u64 {
        let unread = self.files.iter().filter(|file| !file.is_read());
        unread.map(|file| file.known.seen.length.saturating_sub(file.offset())).sum()
    }

    pub fn holds_lines(&self) -> bool {
        self.files.iter().filter_map(|file| file.cursor.as_ref()).any(Cursor::holds_lines)
    }

    fn is_displaced(&self) -> bool {
        self.neighbours.as_ref().is_some_and(|it| it.is_displaced)
    }

    /// Whether it knows where all its files are.
    pub fn is_settled(&self) -> bool {
        !self.is_resuming && (!self.must_search || self.is_displaced())
    }

    /// Whether it has no file at its path, and none that may yet grow.
    pub fn is_absent(&mut self, now: Instant) -> bool {
        let has_ended = |file: &mut LogFile<D>| {
            file.content.is_none() || (file.is_deleted && !file.has_a_writer(now))
        };
        self.files.iter().all(LogFile::is_done)
            && (self.is_displaced()
                || (self.at_path.is_none() && self.files.last_mut().is_none_or(has_ended)))
    }

    /// Says whether there were any. A search then finds what has become of each, such as a gzip,
    /// which would otherwise pass for a new rotation.
    pub fn close_deleted(&mut self) -> bool {
        let deleted = self.files.iter_mut().filter(|file| file.is_deleted);
        let count = deleted.filter_map(|file| file.content.take()).count();
        self.must_search |= count > 0;
        count > 0
    }

    /// As [`folder::list`], without the files of other logs.
    pub fn siblings(&self, all: bool) -> io::Result<Vec<Sibling>> {
        let mut siblings = folder::list(&self.path, &self.run, all)?;
        if let Some(Neighbours { own, claims, .. }) = &self.neighbours {
            siblings.retain(|it| !claims.is_taken(*own, &it.stamp, || it.open()));
        }
        Ok(siblings)
    }

    /// The one that last had the path.
    pub fn newest(&self) -> Option<usize> {
        self.files.iter().rposition(|file| file.known.kind != Kind::Earlier)
    }

    /// Finds out what has been written, and what has been rotated.
    pub fn look(&mut self, now: Instant) -> io::Result<()> {
        if !self.is_resuming {
            self.refresh(now, false)?;
        }
        if self.must_search {
            match self.search(now) {
                Ok(true) => (self.must_search, self.has_changed) = (false, true),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                // It is being rotated just now.
                _ => return Ok(()),
            }
            self.refresh(now, true)?;
            self.is_resuming = false;
        }
        self.forget(now);
        if let Some(Neighbours { own, claims, .. }) =
            self.neighbours.as_ref().filter(|_| self.has_changed)
        {
            claims.set(*own, self.files.iter().map(|file| &file.known));
        }
        Ok(())
    }

    /// Goes from the newest, so that a line is never seen without those written before it.
    fn refresh(&mut self, now: Instant, has_searched: bool) -> io::Result<()> {
        let (at_path, newest) = (stamp_at(&self.path)?, self.newest());
        self.at_path = at_path;
        let has_path = |file: &LogFile<D>| {
            file.content.is_some() && at_path.is_some_and(|it| it.is_same_file(&file.known.stamp))
        };
        let live = newest.filter(|&index| has_path(&self.files[index]));
        if live.is_none() {
            self.must_search |= at_path.is_some() || self.has_new_rotations(has_searched)?;
        }
        let mut is_superseded = false;
        for index in (0..self.files.len()).rev() {
            let has_grown = self.refresh_file(index, live == Some(index), has_searched)?;
            let file = &mut self.files[index];
            if !is_superseded || (has_grown && !self.is_resuming) {
                file.active = Some(now);
            }
            is_superseded |= file.known.seen.length > 0;
        }
        if let Some(stamp) = at_path.filter(|_| !self.must_search) {
            self.since = Some(stamp.modified);
        }
        Ok(())
    }

    /// Returns whether it has grown.
    fn refresh_file(
        &mut self,
        index: usize,
        has_path: bool,
        has_searched: bool,
    ) -> io::Result<bool> {
        let file = &mut self.files[index];
        let Some(content) = &mut file.content else { return Ok(false) };
        let metadata = content.metadata()?;
        let stamp = Stamp::of(&metadata);
        file.is_deleted = is_deleted(&metadata);
        let is_unchanged = stamp == file.known.stamp && stamp.size == file.known.seen.length;
        // The clock of a file system is too coarse to show every rewrite.
        if file.known.kind != Kind::Growing || (is_unchanged && !has_path) {
            return Ok(false);
        }
        let seen = if is_unchanged { None } else { Some(Fingerprint::of(content, stamp.size)?) };
        if !file.is_intact()? {
            (file.content, self.must_search) = (None, true);
            return Ok(false);
        }
        let length = file.known.seen.length;
        let Some(seen) = seen.filter(|seen| seen.length >= length) else { return Ok(false) };
        // A short file may look the same after a truncation, and only its copy gives that away.
        if has_path && length < DISTINCTIVE && self.has_new_rotations(has_searched)? {
            self.must_search = true;
            return Ok(false);
        }
        let known = &mut self.files[index].known;
        (known.seen, known.stamp, self.has_changed) = (seen, stamp, true);
        Ok(known.seen.length > length)
    }

    /// Just after a search only new files count, or a busy neighbour could hold the log up.
    fn has_new_rotations(&self, has_searched: bool) -> io::Result<bool> {
        let is_known = |it: &Sibling| {
            let mut open = self.files.iter().filter(|file| file.content.is_some());
            let is_it = |old: &Sibling| old.stamp.is_same_file(&it.stamp);
            self.listed.contains(it)
                || (has_searched && self.listed.iter().any(is_it))
                || open.any(|file| file.known.stamp.is_same_file(&it.stamp))
        };
        Ok(self.siblings(false)?.iter().any(|it| it.is_named_as_rotation() && !is_known(it)))
    }

    /// Closes the files that are done with, and drops those that need not be known.
    fn forget(&mut self, now: Instant) {
        let newest = self.newest();
        let mut remembered = 0;
        for index in (0..self.files.len()).rev() {
            let file = &mut self.files[index];
            if !file.is_done() {
                continue;
            }
            let is_older = Some(index) != newest;
            if is_older && file.is_deleted && file.is_quiet_for(DELETED_GRACE, now) {
                file.known.kind = Kind::Sealed;
            }
            if file.known.kind != Kind::Growing {
                (file.content, file.cursor) = (None, None);
            }
            remembered += usize::from(is_older);
            // A glob would take one that is forgotten for a new log.
            if file.is_gone() || (remembered > MOST_REMEMBERED && self.neighbours.is_none()) {
                self.files.remove(index);
                self.has_changed = true;
            }
        }
    }
}
