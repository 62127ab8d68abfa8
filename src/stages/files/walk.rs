//! Going through a tree of directories, depth first. It blocks, and follows no link below the root.

use std::fs::{DirEntry, FileType};
use std::io;
use std::path::{Path, PathBuf};

use super::cannot;
use super::outputs::is_staging;
use crate::extend::fs;

/// Deeper directories are listed at once, so that a deep tree takes few descriptors.
const MOST_OPEN: usize = 10;

type Entry = io::Result<(PathBuf, FileType)>;

/// Gives each entry before those within it. Staging folders are left out.
pub(super) struct Walk {
    /// What is left of each directory that it is in.
    levels: Vec<Box<dyn Iterator<Item = Entry> + Send>>,
    max_depth: usize,
    is_by_name: bool,
}

impl Walk {
    pub fn new(root: &Path, max_depth: usize, is_by_name: bool) -> io::Result<Self> {
        let mut walk = Self { levels: Vec::new(), max_depth, is_by_name };
        walk.enter(root.to_owned()).map(|()| walk)
    }

    fn enter(&mut self, directory: PathBuf) -> io::Result<()> {
        let listed = fs::read_dir(directory.clone());
        let failed = move |error| cannot("list", directory.display(), error);
        let is_wanted = |entry: &io::Result<DirEntry>| {
            !entry.as_ref().is_ok_and(|entry| is_staging(&entry.file_name()))
        };
        let entries = listed.map_err(&failed)?.filter(is_wanted);
        let entries = entries.map(move |entry| {
            entry.and_then(|it| Ok((it.path(), it.file_type()?))).map_err(&failed)
        });
        if !self.is_by_name && self.levels.len() < MOST_OPEN {
            self.levels.push(Box::new(entries));
            return Ok(());
        }
        fn name(entry: &Entry) -> Option<&std::ffi::OsStr> {
            entry.as_ref().ok().map(|(path, _)| path.as_os_str())
        }
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|a, b| name(a).cmp(&name(b)));
        self.levels.push(Box::new(entries.into_iter()));
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            match self.levels.last_mut()?.next() {
                None => drop(self.levels.pop()),
                Some(Ok((path, kind))) if kind.is_dir() && self.levels.len() < self.max_depth => {
                    return Some(self.enter(path.clone()).map(|()| (path, kind)));
                }
                entry => return entry,
            }
        }
    }
}
