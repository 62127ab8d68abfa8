//! A new file that outlives a crash, so that its job can go on with it.
//!
//! It has a second name, `.teejoin-resume-HASH`, beside the file that it is to replace. A later run
//! copies from that as much as was committed, so no file that a crash has left is changed in place.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;

use super::Staged;
use super::journal::copy_checked;
use crate::extend::fs::{self, File};
use crate::extend::stable_hash;
use crate::stages::files::place::{directory_of, sync_directory, unless_faulty};

/// The length and the checksum of what has been written.
pub(in crate::stages::files) type Progress = (u64, u32);

pub(in crate::stages::files) struct Resumable {
    pub staged: Staged,
    length: u64,
    hasher: Hasher,
}

/// The second name of the new file for `target`.
pub(super) fn kept_path(target: &Path) -> PathBuf {
    let hash = stable_hash(target.file_name().unwrap_or_default().as_encoded_bytes());
    target.with_file_name(format!(".teejoin-resume-{hash:016x}"))
}

pub(in crate::stages::files) fn work_is_gone() -> io::Error {
    io::Error::other(
        "what the job had written before it was cut short is gone. Reset all of its state, so that \
         it starts afresh",
    )
}

impl Resumable {
    /// Fills an empty file with what an earlier run has committed, if any has.
    pub fn new(mut staged: Staged, committed: Option<Progress>) -> io::Result<Self> {
        let (path, target) = (staged.path(), staged.name.target());
        let (kept, progress) = (kept_path(&target), committed.unwrap_or_default());
        let mut copy_from = |from: &Path| {
            let Some(from) = unless_faulty(File::open(from))? else { return Ok(false) };
            staged.file.set_len(0).and_then(|()| staged.file.rewind())?;
            copy_checked(from.take(progress.0), &mut staged.file).map(|copied| copied == progress)
        };
        // A run may have been killed after it had published the file.
        if progress.0 > 0 && !copy_from(&kept)? && !copy_from(&target)? {
            return Err(work_is_gone());
        }
        staged.file.sync_all()?;
        // The files of one directory share that folder.
        let link = directory_of(directory_of(&path)).join(kept.file_name().unwrap_or_default());
        fs::hard_link(&path, &link).and_then(|()| fs::rename(&link, &kept))?;
        sync_directory(directory_of(&kept))?;
        let (length, checksum) = progress;
        Ok(Self { staged, length, hasher: Hasher::new_with_initial(checksum) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.staged.file.write_all(bytes)
    }

    pub fn progress(&self) -> Progress {
        (self.length, self.hasher.clone().finalize())
    }
}
