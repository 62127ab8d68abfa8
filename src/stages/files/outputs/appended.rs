//! A file that is appended to, and that may be rotated meanwhile.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::lock::Locked;
use super::taken_by_another_run;
use crate::extend::fs::{File, Metadata};
use crate::stages::files::place::{
    directory_of, has_moved, is_deleted, sync_directory, unless_faulty,
};

/// Makes a file that is not empty fit to be added to, however its last writer ended.
pub(crate) type Repair = fn(&Path, &File) -> io::Result<()>;

/// The writers of a run share it, so that one which an edit adds can open it while the last drains.
pub(crate) struct Appended {
    /// As it was given, since rotating may move a link.
    path: PathBuf,
    file: Locked,
    /// Its end is of this run's making.
    has_written: bool,
    /// When it was last made ready.
    length: u64,
}

impl Appended {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        if file.metadata()?.len() == 0 {
            sync_directory(directory_of(&path.canonicalize()?))?;
        }
        let file = Locked::for_writing(file).ok_or_else(taken_by_another_run)?;
        Ok(Self { path: std::path::absolute(path)?, file, has_written: false, length: 0 })
    }

    /// If the file has been rotated away, the bytes go to a new one at its path. One that is found
    /// empty gets `header` first.
    pub fn write(&mut self, header: &[u8], bytes: &[u8], repair: Repair) -> io::Result<()> {
        loop {
            let is_empty = self.make_ready(repair)?.len() == 0;
            if self.append(&[if is_empty { header } else { &[] }, bytes])? {
                return Ok(());
            }
        }
    }

    /// Follows a rotation, and repairs the end of a file that is new to it. Gives the file as it is then.
    pub fn make_ready(&mut self, repair: Repair) -> io::Result<Metadata> {
        let mut opened = self.file.metadata()?;
        if has_moved(&opened, &self.path) {
            self.sync()?;
            *self = Self::open(&self.path)?;
            opened = self.file.metadata()?;
        }
        if !std::mem::replace(&mut self.has_written, true) && opened.len() > 0 {
            repair(&self.path, &self.file)?;
            opened = self.file.metadata()?;
        }
        self.length = opened.len();
        Ok(opened)
    }

    /// Returns false if the file has been compressed and deleted since it was made ready.
    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<bool> {
        if let Err(error) = parts.iter().try_for_each(|part| (&*self.file).write_all(part)) {
            // A full disk takes a piece of an item, which would spoil whatever follows it.
            let now = self.file.metadata();
            let _ = now.and_then(|now| self.file.set_len(now.len().min(self.length)));
            return Err(error);
        }
        let written = self.file.metadata()?;
        Ok(!(is_deleted(&written) && has_moved(&written, &self.path)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// Whether its last line has no ending. A file that may only be written does not show that.
pub(crate) fn ends_in_a_line(path: &Path) -> io::Result<bool> {
    let last_byte = || {
        let (mut file, mut last) = (File::open(path)?, [0]);
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last).map(|()| last[0])
    };
    Ok(unless_faulty(last_byte())?.is_some_and(|last| last != b'\n'))
}
