//! An open file of a log, plain or gzipped, and what the file system says of it.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::read::MultiGzDecoder;

use crate::extend::fs::{File, Metadata};
use crate::stages::files::BLOCK;

const SECOND: u64 = 1_000_000_000;

/// Which file it is, and whether it has changed. Times are in nanoseconds since 1970. The field
/// names are a file format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Stamp {
    /// Without the device, whose number can change when the system starts.
    pub inode: u64,
    /// Tells the files that have had one inode apart, where the file system keeps it.
    pub created: Option<u64>,
    pub modified: u64,
    pub size: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let nanos = |time: io::Result<SystemTime>| {
            u64::try_from(time.ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()).ok()
        };
        let (created, modified) = (nanos(file.created()), nanos(file.modified()).unwrap_or(0));
        #[cfg(unix)]
        let inode = file.ino();
        #[cfg(not(unix))]
        let inode = created.map_or(0, |created| created % SECOND);
        Self { inode, created, modified, size: file.len() }
    }

    /// Some programs keep only the seconds of a time when they compress a file.
    pub fn is_older_than(&self, time: u64) -> bool {
        self.modified
            < if self.modified.is_multiple_of(SECOND) { time - time % SECOND } else { time }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.inode == other.inode && self.created.zip(other.created).is_none_or(|(a, b)| a == b)
    }
}

/// The bytes of a file, unpacked if it is gzipped.
pub(super) struct Content {
    file: File,
    unpacked: Option<Box<Unpacked>>,
}

/// Gzip is read forwards, so the latest bytes are kept for a step back.
struct Unpacked {
    decoder: MultiGzDecoder<File>,
    recent: Vec<u8>,
    /// Where `recent` begins.
    start: u64,
    has_ended: bool,
    is_damaged: bool,
}

impl Content {
    /// Fails with `NotFound` if the name has gone to another file than that of `stamp`.
    pub fn open(path: &Path, stamp: &Stamp) -> io::Result<Self> {
        let mut content = Self { file: File::open(path)?, unpacked: None };
        if !Stamp::of(&content.file.metadata()?).is_same_file(stamp) {
            return Err(ErrorKind::NotFound.into());
        }
        if content.read(0..2)? == b"\x1f\x8b" {
            content.unpacked = Some(Box::new(Unpacked::new(&content.file)?));
        }
        Ok(content)
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    pub fn is_gzip(&self) -> bool {
        self.unpacked.is_some()
    }

    /// Whether the reading has come to an end that is not that of a whole gzip file.
    pub fn is_damaged(&self) -> bool {
        self.unpacked.as_ref().is_some_and(|unpacked| unpacked.is_damaged)
    }

    /// Its length, or `limit` if it is longer.
    pub fn length_up_to(&mut self, limit: u64) -> io::Result<u64> {
        let length = match &mut self.unpacked {
            Some(unpacked) => unpacked.advance(limit..limit)?,
            None => self.file.metadata()?.len(),
        };
        Ok(length.min(limit))
    }

    /// Stops short at the end of the file.
    pub fn read(&mut self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let Some(unpacked) = &mut self.unpacked else {
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            self.file.seek(SeekFrom::Start(range.start))?;
            (&self.file).take(range.end - range.start).read_to_end(&mut bytes)?;
            return Ok(bytes);
        };
        if range.start < unpacked.start {
            **unpacked = Unpacked::new(&self.file)?;
        }
        let end = unpacked.advance(range.clone())?;
        let index = |offset: u64| (offset.min(end) - unpacked.start) as usize;
        Ok(unpacked.recent[index(range.start)..index(range.end)].to_vec())
    }
}

impl Unpacked {
    fn new(mut file: &File) -> io::Result<Self> {
        file.rewind()?;
        let decoder = MultiGzDecoder::new(file.try_clone()?);
        Ok(Self { decoder, recent: Vec::new(), start: 0, has_ended: false, is_damaged: false })
    }

    fn end(&self) -> u64 {
        self.start + self.recent.len() as u64
    }

    /// Unpacks until `recent` holds what there is of `wanted`, and returns where it ends.
    fn advance(&mut self, wanted: Range<u64>) -> io::Result<u64> {
        while self.end() < wanted.end && !self.has_ended {
            let keep_from = wanted.start.min(self.end()).saturating_sub(BLOCK as u64);
            self.recent.drain(..keep_from.saturating_sub(self.start) as usize);
            self.start = self.start.max(keep_from);
            match (&mut self.decoder).take(BLOCK as u64).read_to_end(&mut self.recent) {
                Ok(length) => self.has_ended = length < BLOCK,
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(_) => (self.has_ended, self.is_damaged) = (true, true),
            }
        }
        Ok(self.end())
    }
}
