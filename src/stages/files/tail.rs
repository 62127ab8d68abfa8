//! Reading a file that grows, is truncated and is replaced.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use super::blocks::{Blocks, Next};
use super::format::Utf8Lines;
use super::position::{FileId, Head, Position, read_range};
use super::splitter::Mark;
use super::{BLOCK, Follow, Line, cannot};
use crate::{StageError, StageResult};

/// How many of the last bytes read are read again, to see that the file still has them. Its length
/// alone would miss a file that was truncated and has outgrown the offset since.
const LANDMARK: usize = 4096;

/// A line or a bad line and the position behind it, or the failure that ends the reading.
pub(super) type Followed = StageResult<(StageResult<Line>, Position)>;

/// The last bytes known to be in a file, and where they end.
#[derive(Default)]
struct Landmark {
    bytes: Vec<u8>,
    end: u64,
}

impl Landmark {
    fn before(end: u64, file: &File) -> io::Result<Self> {
        Ok(Self { bytes: read_range(file, end.saturating_sub(LANDMARK as u64)..end)?, end })
    }

    fn is_in(&self, file: &File) -> io::Result<bool> {
        // Too few bytes mean that the file was truncated while they were taken.
        let whole = self.bytes.len() as u64 == self.end.min(LANDMARK as u64);
        Ok(whole && Self::before(self.end, file)?.bytes == self.bytes)
    }

    fn advance(&mut self, block: &[u8]) {
        self.bytes.extend_from_slice(&block[block.len().saturating_sub(LANDMARK)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(LANDMARK));
        self.end += block.len() as u64;
    }
}

struct OpenFile {
    file: File,
    id: FileId,
    head: Head,
    splitter: Utf8Lines,
    offset: u64,
    /// It ends at `offset`, or further on while the old lines are counted for `only_new`.
    landmark: Landmark,
    /// An error among the old lines, kept back until it is known whether it also costs new text.
    old_error: Option<Followed>,
}

impl OpenFile {
    fn new(follow: &Follow) -> io::Result<Self> {
        // Checked first, because opening a named pipe would wait.
        if !fs::metadata(&follow.path)?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        Self::at(Mark::default(), File::open(&follow.path)?, follow)
    }

    fn at(mark: Mark, file: File, follow: &Follow) -> io::Result<Self> {
        let (id, head) = (FileId::of(&file.metadata()?), Head::of(&file)?);
        let (splitter, landmark) = (splitter(follow, mark), Landmark::default());
        Ok(Self { file, id, head, splitter, offset: mark.offset, landmark, old_error: None })
    }

    /// `None` if the file has been removed or truncated.
    fn resume(position: Position, follow: &Follow) -> io::Result<Option<Self>> {
        let Some(file) = position.find(&follow.path)? else { return Ok(None) };
        let landmark = Landmark::before(position.reach(), &file)?;
        Ok(Some(Self { landmark, ..Self::at(position.after, file, follow)? }))
    }

    /// Returns false at the end of the file.
    fn read(&mut self, follow: &Follow, items: &mut Vec<Followed>) -> io::Result<bool> {
        let is_old = self.offset < self.landmark.end;
        let end =
            (self.offset + BLOCK as u64).min(if is_old { self.landmark.end } else { u64::MAX });
        let block = read_range(&self.file, self.offset..end)?;
        let head = if self.head.is_whole() { self.head } else { Head::of(&self.file)? };
        // Checked after the read, so that no block from behind a truncation is taken for the next.
        if !self.landmark.is_in(&self.file)? {
            tracing::info!(file = %follow.path.display(), "the followed file was truncated");
            if !is_old {
                self.split(&[], items);
            }
            (self.splitter, self.offset, self.head) =
                (splitter(follow, Mark::default()), 0, Head::of_bytes(&[]));
            (self.landmark, self.old_error) = Default::default();
            return Ok(true);
        }
        if block.is_empty() {
            return Ok(false);
        }
        self.head = head;
        self.offset += block.len() as u64;
        if is_old {
            self.count_old(&block, items);
        } else {
            self.split(&block, items);
            self.landmark.advance(&block);
        }
        Ok(true)
    }

    fn count_old(&mut self, block: &[u8], items: &mut Vec<Followed>) {
        let mut old = Vec::from_iter(self.old_error.take());
        self.split(block, &mut old);
        self.old_error = old.pop().filter(|_| self.splitter.mark().skipping);
        if self.offset == self.landmark.end {
            items.extend(self.old_error.take());
        }
    }

    fn split(&mut self, block: &[u8], items: &mut Vec<Followed>) {
        let (file, head) = (self.id, self.head);
        let position = |after| Position { file, head, after, old: 0 };
        self.splitter.split(block, |line, after| items.push(Ok((line, position(after)))));
    }
}

fn splitter(follow: &Follow, from: Mark) -> Utf8Lines {
    Utf8Lines::new(&follow.lines, Some(Arc::clone(&follow.path)), from)
}

pub(super) struct Tail {
    follow: Follow,
    current: Option<OpenFile>,
    /// Now has the path. It is opened before the last read of `current`, so no line falls between.
    successor: Option<OpenFile>,
}

impl Tail {
    /// Goes on from `position`, or from the start of the file. Also returns where it begins.
    pub fn open(
        follow: Follow,
        position: Option<Position>,
    ) -> io::Result<(Self, Option<Position>)> {
        if let Some(position) = position {
            let resumed = OpenFile::resume(position, &follow);
            let current =
                resumed.map_err(|error| cannot("follow", follow.path.display(), error))?;
            if current.is_some() {
                return Ok((Self { follow, current, successor: None }, Some(position)));
            }
            tracing::warn!(
                file = %follow.path.display(),
                "the followed file has been removed or truncated; any lines that it had after line \
                 {} are lost",
                position.after.lines,
            );
        }
        let opened = OpenFile::new(&follow).and_then(|mut open| {
            if follow.only_new {
                open.landmark = Landmark::before(open.file.metadata()?.len(), &open.file)?;
            }
            Ok(open)
        });
        let current = match opened {
            Ok(open) => Some(open),
            Err(error) if follow.wait_for_file && error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(cannot("follow", follow.path.display(), error)),
        };
        let start = current.as_ref().map(|OpenFile { id, head, landmark, .. }| Position {
            file: *id,
            head: *head,
            after: Mark::default(),
            old: landmark.end,
        });
        Ok((Self { follow, current, successor: None }, start))
    }

    fn try_read(&mut self, items: &mut Vec<Followed>) -> io::Result<Next> {
        if self.successor.is_none() {
            self.successor = match self.find_successor() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                found => found?,
            };
        }
        if let Some(current) = &mut self.current
            && current.read(&self.follow, items)?
        {
            return Ok(Next::Now);
        }
        let Some(successor) = self.successor.take() else {
            return Ok(Next::After(self.follow.interval));
        };
        if let Some(mut rotated) = self.current.replace(successor) {
            tracing::info!(file = %self.follow.path.display(), "the followed file was replaced");
            rotated.split(&[], items);
        }
        Ok(Next::Now)
    }

    /// While the new file is empty, its writer may still be writing to the old one.
    fn find_successor(&self) -> io::Result<Option<OpenFile>> {
        let is_other = |id| self.current.as_ref().is_none_or(|current| current.id != id);
        let metadata = fs::metadata(&self.follow.path)?;
        if metadata.len() == 0 || !is_other(FileId::of(&metadata)) {
            return Ok(None);
        }
        Ok(Some(OpenFile::new(&self.follow)?).filter(|open| is_other(open.id)))
    }
}

impl Blocks for Tail {
    type Item = Followed;

    fn read(&mut self, items: &mut Vec<Followed>) -> Next {
        self.try_read(items).unwrap_or_else(|error| {
            items.push(Err(StageError::fatal(cannot("follow", self.follow.path.display(), error))));
            Next::End
        })
    }
}
