//! Reading a file that grows, is truncated and is replaced.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::blocks::{Blocks, Next};
use super::splitter::{Format, Mark, Splitter};
use super::{BLOCK, Follow, Line, cannot};
use crate::{StageError, StageResult};

/// How many of the last bytes read are read again, to see that the file still has them. Its length
/// alone would miss a file that was truncated and has outgrown the offset since.
const OVERLAP: usize = 4096;

/// What tells a file from another that has had the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId([u64; 2]);

impl FileId {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self([metadata.dev(), metadata.ino()])
    }

    #[cfg(not(unix))]
    fn of(metadata: &Metadata) -> Self {
        let created = metadata.created().ok();
        let age = created.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self(age.map_or([0, 0], |age| [age.as_secs(), age.subsec_nanos().into()]))
    }
}

/// How far a follower has come: a file, and the end of a line in it. Plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub file: FileId,
    pub after: Mark,
}

/// A line or a bad line and the position behind it, or the failure that ends the reading.
pub(super) type Followed = StageResult<(StageResult<Line>, Position)>;

struct OpenFile {
    file: File,
    id: FileId,
    splitter: Splitter,
    offset: u64,
    /// The bytes just before `offset`.
    seen: Vec<u8>,
    /// Lines that end here or earlier are not wanted.
    skip_to: Option<u64>,
}

impl OpenFile {
    fn new(follow: &Follow) -> io::Result<Self> {
        // Checked first, because opening a named pipe would wait.
        if !fs::metadata(&follow.path)?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let file = File::open(&follow.path)?;
        let (id, splitter) = (FileId::of(&file.metadata()?), splitter(follow));
        Ok(Self { file, id, splitter, offset: 0, seen: Vec::new(), skip_to: None })
    }

    /// Returns false at the end of the file.
    fn read(&mut self, follow: &Follow, items: &mut Vec<Followed>) -> io::Result<bool> {
        let mut bytes = Vec::with_capacity(self.seen.len() + BLOCK);
        self.file.seek(SeekFrom::Start(self.offset - self.seen.len() as u64))?;
        (&self.file).take((self.seen.len() + BLOCK) as u64).read_to_end(&mut bytes)?;
        let Some(new) = bytes.strip_prefix(&*self.seen) else {
            tracing::info!(file = %follow.path.display(), "the followed file was truncated");
            self.split(&[], items);
            (self.splitter, self.offset, self.skip_to) = (splitter(follow), 0, None);
            self.seen.clear();
            return Ok(true);
        };
        if new.is_empty() {
            return Ok(false);
        }
        self.split(new, items);
        self.offset += new.len() as u64;
        self.seen = bytes[bytes.len().saturating_sub(OVERLAP)..].to_vec();
        Ok(true)
    }

    fn split(&mut self, block: &[u8], items: &mut Vec<Followed>) {
        self.splitter.split(block, |line, after| {
            // An error that comes before its line's end is marked with the line's start.
            let is_new = |end| after.offset > end || (line.is_err() && self.offset >= end);
            if self.skip_to.is_none_or(is_new) {
                items.push(Ok((line, Position { file: self.id, after })));
            }
        });
    }
}

fn splitter(follow: &Follow) -> Splitter {
    follow.lines.begin(Some(Arc::clone(&follow.path)))
}

pub(super) struct Tail {
    follow: Follow,
    current: Option<OpenFile>,
    /// Now has the path. It is opened before the last read of `current`, so no line falls between.
    successor: Option<OpenFile>,
}

impl Tail {
    pub fn open(follow: Follow) -> io::Result<Self> {
        let opened = OpenFile::new(&follow).and_then(|mut open| {
            open.skip_to = follow.only_new.then_some(open.file.metadata()?.len());
            Ok(open)
        });
        let current = match opened {
            Ok(open) => Some(open),
            Err(error) if follow.wait_for_file && error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(cannot("follow", follow.path.display(), error)),
        };
        Ok(Self { follow, current, successor: None })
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
