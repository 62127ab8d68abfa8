//! Listing the files of a directory.

use std::fs::FileType;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, io};

use super::blocks::{self, Blocks, Next};
use super::outputs::RunFiles;
use super::walk::Walk;
use super::{cannot, not_empty};
use crate::extend::fs;
use crate::prelude::*;
use crate::stages::{all_of, at_least_one};

/// How many entries one job on the blocking pool looks at.
const ENTRIES_PER_BLOCK: usize = 256;

/// The order in which [`Pipeline::read_dir`] emits files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileOrder {
    /// By the bytes of their names, with a subdirectory's files in the place of its name.
    #[default]
    Name,
    /// Oldest first, then by name. All are listed before the first is emitted.
    Modified,
    /// Smallest first, then by name. All are listed before the first is emitted.
    Size,
    /// As the system lists them, which needs no memory for a large directory.
    Unsorted,
}

/// Which files [`Pipeline::read_dir`] emits. A path converts into one with the defaults.
#[must_use]
pub struct Directory {
    path: PathBuf,
    max_depth: usize,
    order: FileOrder,
    filters: Vec<Filter>,
}

type Filter = Box<dyn Fn(&Path) -> bool + Send + Sync>;

impl Directory {
    /// All the files directly in `path`, hidden ones too, by name.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        Self { path, max_depth: 1, order: FileOrder::Name, filters: Vec::new() }
    }

    /// Also the files in subdirectories, at any depth. Links to directories are not followed.
    pub fn recursive(self) -> Self {
        self.max_depth(usize::MAX)
    }

    /// The files down to `depth`, where 1 means those directly in the directory.
    pub fn max_depth(self, depth: usize) -> Self {
        Self { max_depth: depth, ..self }
    }

    /// Sets the order.
    pub fn order(self, order: FileOrder) -> Self {
        Self { order, ..self }
    }

    /// Only the files whose path passes this and every other filter. It may block.
    pub fn filter(mut self, keep: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(keep));
        self
    }

    fn walk(&self) -> io::Result<Walk> {
        Walk::new(&self.path, self.max_depth, self.order != FileOrder::Unsorted)
    }

    /// The entry's path and rank, if it is a file to emit.
    fn select(&self, (path, kind): (PathBuf, FileType)) -> io::Result<Option<(Rank, PathBuf)>> {
        if kind.is_dir() || !self.filters.iter().all(|keep| keep(&path)) {
            return Ok(None);
        }
        if kind.is_file() && matches!(self.order, FileOrder::Name | FileOrder::Unsorted) {
            return Ok(Some((Rank::None, path)));
        }
        let failed = |error| cannot("read", path.display(), error);
        let metadata = fs::metadata(&path).map_err(failed)?;
        let rank = match self.order {
            FileOrder::Modified => Rank::Modified(metadata.modified().map_err(failed)?),
            FileOrder::Size => Rank::Size(metadata.len()),
            FileOrder::Name | FileOrder::Unsorted => Rank::None,
        };
        Ok(metadata.is_file().then_some((rank, path)))
    }
}

impl<P: AsRef<Path>> From<P> for Directory {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory")
            .field("path", &self.path)
            .field("max_depth", &self.max_depth)
            .field("order", &self.order)
            .finish_non_exhaustive()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    None,
    Modified(SystemTime),
    Size(u64),
}

struct Listing {
    directory: Directory,
    walk: Option<Walk>,
    /// The files that wait for the walk to end.
    ranked: Vec<(Rank, PathBuf)>,
}

impl Blocks for Listing {
    type Item = StageResult<PathBuf>;

    fn open(&mut self, _: &RunFiles) -> io::Result<()> {
        let root = &self.directory.path;
        fs::read_dir(root).map(drop).map_err(|error| cannot("list", root.display(), error))
    }

    fn read(&mut self, items: &mut Vec<Self::Item>) -> Next {
        let mut walk = match self.walk.take().map_or_else(|| self.directory.walk(), Ok) {
            Ok(walk) => walk,
            Err(error) => {
                items.push(Err(StageError::fatal(error)));
                return Next::End;
            }
        };
        for _ in 0..ENTRIES_PER_BLOCK {
            let Some(entry) = walk.next() else {
                self.ranked.sort_unstable();
                items.extend(self.ranked.drain(..).map(|(_, path)| Ok(path)));
                return Next::End;
            };
            match entry.and_then(|entry| self.directory.select(entry)) {
                Ok(None) => {}
                Ok(Some((Rank::None, path))) => items.push(Ok(path)),
                Ok(Some(file)) => self.ranked.push(file),
                Err(error) => items.push(Err(error.into())),
            }
        }
        self.walk = Some(walk);
        Next::Now
    }
}

impl Pipeline {
    /// Adds a source of the paths of a directory's regular files, and of its links to such files.
    ///
    /// Emits while there is room. Finishes after the last file, or at shutdown. An entry that
    /// cannot be read is one error, which can be skipped; if the directory itself cannot, the run
    /// fails under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::stages::{Directory, FileOrder};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let temp = tempfile::tempdir()?; let dir = temp.path();
    /// for (name, text) in [("a.log", "long"), ("b.log", ""), ("c.txt", "")] {
    ///     std::fs::write(dir.join(name), text)?;
    /// }
    /// let logs = Directory::new(dir).filter(|path| path.extension().is_some_and(|e| e == "log"));
    /// let p = Pipeline::new();
    /// let paths = p.read_dir(logs.recursive().order(FileOrder::Size)).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(paths.get()?, [dir.join("b.log"), dir.join("a.log")]);
    /// # Ok(()) }
    /// ```
    pub fn read_dir(&self, directory: impl Into<Directory>) -> Flow<PathBuf> {
        let directory = directory.into();
        let settings =
            all_of([not_empty(&directory.path), at_least_one("max_depth", directory.max_depth)]);
        let listing = Listing { directory, walk: None, ranked: Vec::new() };
        blocks::source(self, "read_dir", settings, listing)
    }
}
