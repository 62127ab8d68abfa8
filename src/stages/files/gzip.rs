//! Writing gzip so that a file stays readable, however its writers end.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::place::set_aside;
use super::sink::Target;
use crate::extend::fs::File;

/// An appended member is ended at this many compressed bytes.
const LONGEST_APPENDED: usize = 1 << 20;
const MAGIC: &[u8] = b"\x1f\x8b\x08";
/// How our members begin. Other programs give a time, a name or their system.
const OWN_HEADER: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\xff";

/// Each sync ends a member, so what has been synced can be read. An appended file gets only
/// whole members, so neither a rotation nor a kill between two writes leaves one open.
pub(super) struct Members {
    /// There is one at first, since an empty file is not gzip.
    open: Option<GzEncoder<Vec<u8>>>,
    /// What a new file needs before the open member.
    header: Option<Vec<u8>>,
}

fn member() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), Compression::default())
}

impl Members {
    pub fn new() -> Self {
        Self { open: Some(member()), header: None }
    }

    pub fn write(&mut self, to: &mut Target, header: &[u8], bytes: &[u8]) -> io::Result<()> {
        self.header.get_or_insert_with(|| header.to_vec());
        let member = self.open.get_or_insert_with(member);
        member.write_all(bytes)?;
        match to.is_appended() {
            true if member.get_ref().len() < LONGEST_APPENDED => Ok(()),
            true => self.end(to),
            false => to.write(&[], &std::mem::take(member.get_mut()), move_torn_end),
        }
    }

    pub fn end(&mut self, to: &mut Target) -> io::Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let header = self.header.take().filter(|header| !header.is_empty()).map(|header| {
            let mut member = member();
            member.write_all(&header).and_then(|()| member.finish())
        });
        to.write(&header.transpose()?.unwrap_or_default(), &open.finish()?, move_torn_end)
    }
}

/// No reader gets past a member that a crash has cut, so that goes to a file of its own.
fn move_torn_end(path: &Path, appended: &File) -> io::Result<()> {
    let (whole, size) = (whole_length(path)?, appended.metadata()?.len());
    if whole == size {
        return Ok(());
    }
    set_aside(path, whole)?;
    appended.set_len(whole)
}

/// How much of a file stays when it is appended to.
pub(crate) fn whole_length(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let (size, mut file) = (file.metadata()?.len(), BufReader::new(file));
    // An end of our own making is recognised without unpacking the whole file.
    let (from, mut tail) = (size.saturating_sub(2 * LONGEST_APPENDED as u64), Vec::new());
    file.seek(SeekFrom::Start(from))?;
    file.read_to_end(&mut tail)?;
    let last = tail.windows(MAGIC.len()).rposition(|bytes| bytes == MAGIC);
    if last.is_some_and(|at| end_of_members(&mut file, from + at as u64).ok() == Some(size)) {
        return Ok(size);
    }
    let whole = end_of_members(&mut file, 0)?;
    // A power cut may leave zeros in place of the bytes.
    let written = &tail[..tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let is_own = from == 0 && written.iter().zip(OWN_HEADER).all(|(a, b)| a == b);
    if whole == 0 && !is_own {
        return Err(io::Error::other("it is not gzip, or is cut short. Move it away"));
    }
    Ok(whole)
}

/// Where the whole members end that begin at `from`.
fn end_of_members(file: &mut BufReader<File>, from: u64) -> io::Result<u64> {
    let mut end = file.seek(SeekFrom::Start(from))?;
    loop {
        match io::copy(&mut GzDecoder::new(&mut *file), &mut io::sink()) {
            Ok(_) => end = file.stream_position()?,
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(_) => return Ok(end),
        }
    }
}
