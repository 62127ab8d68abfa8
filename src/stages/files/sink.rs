//! An open destination. Writing and syncing block.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::gzip;
use super::outputs::{Appended, Repair, Staged, ends_in_a_line};
use crate::extend::fs::File;
use crate::sync::Mutex;

pub(super) enum Target {
    Staged(Staged),
    Appended(Arc<Mutex<Appended>>),
    InPlace(File),
    /// Opening it waits for a reader.
    UnopenedPipe(PathBuf),
    Stdout,
    Stderr,
}

impl Target {
    pub fn write(&mut self, header: &[u8], bytes: &[u8], repair: Repair) -> io::Result<()> {
        match self {
            Self::Staged(Staged { file, .. }) | Self::InPlace(file) => file.write_all(bytes),
            Self::Appended(_) if bytes.is_empty() => Ok(()),
            Self::Appended(file) => file.lock().write(header, bytes, repair),
            Self::UnopenedPipe(path) => {
                *self = Self::InPlace(File::options().write(true).open(path)?);
                self.write(header, bytes, repair)
            }
            Self::Stdout => write_and_flush(io::stdout().lock(), bytes),
            Self::Stderr => write_and_flush(io::stderr().lock(), bytes),
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        match self {
            Self::Staged(Staged { file, .. }) => file.sync_all(),
            Self::Appended(file) => file.lock().sync(),
            Self::InPlace(file) if file.metadata()?.is_file() => file.sync_all(),
            // Its reader waits for the end, even if nothing comes.
            Self::UnopenedPipe(_) => self.write(&[], &[], leave),
            Self::InPlace(_) | Self::Stdout | Self::Stderr => Ok(()),
        }
    }
}

fn leave(_: &Path, _: &File) -> io::Result<()> {
    Ok(())
}

fn end_the_line(path: &Path, mut file: &File) -> io::Result<()> {
    file.write_all(if ends_in_a_line(path)? { b"\n" } else { b"" })
}

fn write_and_flush(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).and_then(|()| to.flush())
}

pub(super) struct Sink {
    target: Target,
    for_lines: bool,
    gzip: Option<gzip::Members>,
}

impl Sink {
    pub fn new(target: Target, for_lines: bool, is_gzipped: bool) -> Self {
        Self { target, for_lines, gzip: is_gzipped.then(gzip::Members::new) }
    }

    /// `header` is what earlier writes have put at the file's start, and a new file needs too.
    pub fn write(&mut self, header: &[u8], bytes: &[u8]) -> io::Result<()> {
        if let Some(members) = &mut self.gzip {
            return members.write(&mut self.target, header, bytes);
        }
        self.target.write(header, bytes, if self.for_lines { end_the_line } else { leave })
    }

    /// Writes what it has kept back.
    pub fn flush(&mut self) -> io::Result<()> {
        self.gzip.as_mut().map_or(Ok(()), |members| members.end(&mut self.target))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.target.sync())
    }

    pub fn into_target(self) -> Target {
        self.target
    }
}
