//! A file that is appended to, and that may be rotated meanwhile.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::lock::Locked;
use super::taken_by_another_run;
use crate::extend::fs::File;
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
}

impl Appended {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        if file.metadata()?.len() == 0 {
            sync_directory(directory_of(&path.canonicalize()?))?;
        }
        let file = Locked::for_writing(file).ok_or_else(taken_by_another_run)?;
        Ok(Self { path: std::path::absolute(path)?, file, has_written: false })
    }

    /// If the file has been rotated away, the bytes go to a new one at its path. One that is found
    /// empty gets `header` first.
    pub fn write(&mut self, header: &[u8], bytes: &[u8], repair: Repair) -> io::Result<()> {
        loop {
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
            let parts = [if opened.len() == 0 { header } else { &[] }, bytes];
            if let Err(error) = parts.iter().try_for_each(|part| (&*self.file).write_all(part)) {
                // A full disk takes a piece of an item, which would spoil whatever follows it.
                let _ = self
                    .file
                    .metadata()
                    .and_then(|now| self.file.set_len(now.len().min(opened.len())));
                return Err(error);
            }
            // It may have been compressed and deleted since the look above.
            let written = self.file.metadata()?;
            if !(is_deleted(&written) && has_moved(&written, &self.path)) {
                return Ok(());
            }
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// How a file of text ends.
pub(crate) struct TextEnd {
    /// Without the zeros that a power cut may leave in place of the last bytes.
    pub length: u64,
    /// Its last line has no ending.
    pub is_in_a_line: bool,
}

impl TextEnd {
    /// `None` for a file that may only be written.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        unless_faulty(File::open(path).and_then(Self::find))
    }

    fn find(mut file: File) -> io::Result<Self> {
        let (mut end, mut buffer) = (file.metadata()?.len(), [0; 4096]);
        while end > 0 {
            let start = end.saturating_sub(buffer.len() as u64);
            let block = &mut buffer[..(end - start) as usize];
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(block))?;
            if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
                return Ok(Self {
                    length: start + last as u64 + 1,
                    is_in_a_line: block[last] != b'\n',
                });
            }
            end = start;
        }
        Ok(Self { length: 0, is_in_a_line: false })
    }
}
