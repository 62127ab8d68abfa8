//! How far a follower has come, and finding that place again. The field names are a file format.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::splitter::Mark;

/// How many of a file's first bytes are hashed.
const HEAD: u64 = 1024;

/// What tells a file from another that has had the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct FileId([u64; 2]);

impl FileId {
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self([metadata.dev(), metadata.ino()])
    }

    #[cfg(not(unix))]
    pub fn of(metadata: &Metadata) -> Self {
        let created = metadata.created().ok();
        let age = created.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self(age.map_or([0, 0], |age| [age.as_secs(), age.subsec_nanos().into()]))
    }
}

/// A hash of a file's first bytes. Between runs, its id may have gone to another file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Head {
    length: u64,
    hash: u64,
}

impl Head {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::of_bytes(&read_range(file, 0..HEAD)?))
    }

    /// FNV-1a, because std's hashers may change between releases.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self { length: bytes.len() as u64, hash: bytes.iter().fold(0xcbf2_9ce4_8422_2325, step) }
    }

    pub fn is_whole(self) -> bool {
        self.length >= HEAD
    }
}

/// A file, and the end of a line in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Position {
    pub file: FileId,
    pub head: Head,
    pub after: Mark,
    /// `only_new` leaves out the lines that end within this many bytes.
    pub old: u64,
}

impl Position {
    /// How many bytes the file is known to have had.
    pub fn reach(&self) -> u64 {
        self.after.offset.max(self.old)
    }

    /// The file that was at `path`: still there, or renamed within its directory.
    pub fn find(&self, path: &Path) -> io::Result<Option<File>> {
        if let Some(file) = self.open_if_same(path)? {
            return Ok(Some(file));
        }
        let real = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // A directory may be gone, or forbid a listing. The caller reports the file as missing.
        let siblings = real.parent().and_then(|directory| fs::read_dir(directory).ok());
        let mut paths = siblings.into_iter().flatten().flatten().map(|entry| entry.path());
        paths.find_map(|path: PathBuf| self.open_if_same(&path).transpose()).transpose()
    }

    fn open_if_same(&self, path: &Path) -> io::Result<Option<File>> {
        // A device's number can change when the system starts, so the head stands in for it.
        let may_be = |found: Metadata| {
            found.is_file()
                && FileId::of(&found).0[1] == self.file.0[1]
                && found.len() >= self.reach()
        };
        if !fs::metadata(path).is_ok_and(may_be) {
            return Ok(None);
        }
        let file = File::open(path)?;
        let head = Head::of_bytes(&read_range(&file, 0..self.head.length.min(HEAD))?);
        Ok((head == self.head && may_be(file.metadata()?)).then_some(file))
    }
}

/// Stops short at the end of the file.
pub(super) fn read_range(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
