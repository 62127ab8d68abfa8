//! An open destination. Writing and syncing block.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::outputs::{Appended, Staged};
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
    fn write(&mut self, header: &[u8], bytes: &[u8], are_lines: bool) -> io::Result<()> {
        match self {
            Self::Staged(Staged { file, .. }) | Self::InPlace(file) => file.write_all(bytes),
            Self::Appended(_) if bytes.is_empty() => Ok(()),
            Self::Appended(file) => file.lock().write(header, bytes, are_lines),
            Self::UnopenedPipe(path) => {
                *self = Self::InPlace(File::options().write(true).open(path)?);
                self.write(header, bytes, are_lines)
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
            Self::UnopenedPipe(_) => self.write(&[], &[], false),
            Self::InPlace(_) | Self::Stdout | Self::Stderr => Ok(()),
        }
    }
}

fn write_and_flush(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).and_then(|()| to.flush())
}

pub(super) struct Sink {
    target: Target,
    for_lines: bool,
    #[cfg(feature = "config")]
    gzip: Option<gzip::Members>,
}

impl Sink {
    #[cfg_attr(not(feature = "config"), allow(unused_variables))]
    pub fn new(target: Target, for_lines: bool, is_gzipped: bool) -> Self {
        Self {
            target,
            for_lines,
            #[cfg(feature = "config")]
            gzip: is_gzipped.then(gzip::Members::new),
        }
    }

    /// `header` is what earlier writes have put at the file's start, and a new file needs too.
    pub fn write(&mut self, header: &[u8], bytes: &[u8]) -> io::Result<()> {
        #[cfg(feature = "config")]
        if let Some(members) = &mut self.gzip {
            return members.write(&mut self.target, header, bytes);
        }
        self.target.write(header, bytes, self.for_lines)
    }

    /// Writes what it has kept back.
    pub fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "config")]
        if let Some(members) = &mut self.gzip {
            members.end(&mut self.target)?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.target.sync())
    }

    pub fn into_target(self) -> Target {
        self.target
    }
}

#[cfg(feature = "config")]
mod gzip {
    use std::io::{self, Write};

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::Target;

    /// An appended member is ended at this many compressed bytes.
    const LONGEST_APPENDED: usize = 1 << 20;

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
            match to {
                Target::Appended(_) if member.get_ref().len() < LONGEST_APPENDED => Ok(()),
                Target::Appended(_) => self.end(to),
                _ => to.write(&[], &std::mem::take(member.get_mut()), false),
            }
        }

        pub fn end(&mut self, to: &mut Target) -> io::Result<()> {
            let Some(open) = self.open.take() else { return Ok(()) };
            let header = self.header.take().filter(|header| !header.is_empty()).map(|header| {
                let mut member = member();
                member.write_all(&header).and_then(|()| member.finish())
            });
            to.write(&header.transpose()?.unwrap_or_default(), &open.finish()?, false)
        }
    }
}
