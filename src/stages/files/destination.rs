//! Where a writer's bytes go. Opening, writing and committing all block.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

#[cfg(feature = "config")]
use super::compressed::Compressed;
use super::{cannot, not_empty};
use crate::StageResult;

const TEMPORARY_PREFIX: &str = ".teejoin-partial-";
/// More than any system follows in a row.
const MOST_LINKS: usize = 64;

/// Where [`Flow::write_lines`](crate::Flow::write_lines) and
/// [`Flow::write_bytes`](crate::Flow::write_bytes) write. A path converts into
/// [`replace`](Self::replace).
#[derive(Clone, Debug)]
#[must_use]
pub struct Destination(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Replace(PathBuf),
    Append(PathBuf),
    Stdout,
    #[cfg(feature = "config")]
    Gzip(Box<Destination>),
}

impl Destination {
    /// A temporary file beside `path`, which is synced and takes its place when the writer
    /// finishes, also at a shutdown. Until then, and if the run fails first, `path` is untouched.
    ///
    /// The file keeps its permissions, and a link to it stays a link. A device or a named pipe is
    /// written directly.
    pub fn replace(path: impl AsRef<Path>) -> Self {
        Self(Kind::Replace(path.as_ref().to_owned()))
    }

    /// The end of the file at `path`, which is created if need be, and synced before a
    /// checkpoint passes and when the writer finishes. Lines begin on a new line, even if the
    /// file's last one has no ending.
    pub fn append(path: impl AsRef<Path>) -> Self {
        Self(Kind::Append(path.as_ref().to_owned()))
    }

    /// Standard output. If its reader goes away, as `head` does, the writer finishes without error.
    pub fn stdout() -> Self {
        Self(Kind::Stdout)
    }

    /// The same file, compressed.
    #[cfg(feature = "config")]
    pub(crate) fn gzip(self) -> Self {
        Self(Kind::Gzip(Box::new(self)))
    }

    pub(super) fn validate(&self) -> StageResult {
        match &self.0 {
            #[cfg(feature = "config")]
            Kind::Gzip(file) => file.validate(),
            Kind::Replace(path) | Kind::Append(path) => not_empty(path),
            Kind::Stdout => Ok(()),
        }
    }

    pub(super) fn open(&self, for_lines: bool) -> io::Result<Sink> {
        match &self.0 {
            Kind::Replace(path) => replace(path),
            Kind::Append(path) => append(path, for_lines),
            Kind::Stdout => Ok(Sink::Stdout),
            #[cfg(feature = "config")]
            Kind::Gzip(file) => Ok(Sink::Gzip(Box::new(Compressed::new(file.open(false)?)))),
        }
    }

    pub(super) fn replaces(&self) -> bool {
        #[cfg(feature = "config")]
        if let Kind::Gzip(file) = &self.0 {
            return file.replaces();
        }
        matches!(self.0, Kind::Replace(_))
    }

    pub(super) fn is_hangup(&self, error: &io::Error) -> bool {
        matches!(self.0, Kind::Stdout) && error.kind() == io::ErrorKind::BrokenPipe
    }

    pub(super) fn explain(&self, error: io::Error) -> io::Error {
        match &self.0 {
            Kind::Replace(path) | Kind::Append(path) => cannot("write", path.display(), error),
            Kind::Stdout => cannot("write", "standard output", error),
            #[cfg(feature = "config")]
            Kind::Gzip(file) => file.explain(error),
        }
    }
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Self {
        Self::replace(path)
    }
}

/// An open destination. Dropping it removes a temporary file.
pub(super) enum Sink {
    Temporary {
        file: NamedTempFile,
        target: PathBuf,
    },
    Direct(File),
    Stdout,
    #[cfg(feature = "config")]
    Gzip(Box<Compressed>),
}

impl Sink {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Temporary { file, .. } => file.as_file().write_all(bytes),
            Self::Direct(file) => file.write_all(bytes),
            #[cfg(feature = "config")]
            Self::Gzip(file) => file.write(bytes),
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                stdout.write_all(bytes).and_then(|()| stdout.flush())
            }
        }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        match self {
            Self::Temporary { file, .. } => file.as_file().sync_all(),
            Self::Direct(file) if file.metadata()?.is_file() => file.sync_all(),
            Self::Direct(_) | Self::Stdout => Ok(()),
            #[cfg(feature = "config")]
            Self::Gzip(file) => file.sync(),
        }
    }

    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::Temporary { file, target } => {
                file.persist(&target)?;
                sync_name(&target);
            }
            #[cfg(feature = "config")]
            Self::Gzip(file) => file.commit()?,
            Self::Direct(_) | Self::Stdout => {}
        }
        Ok(())
    }
}

/// Whether this is a writer's temporary file.
pub(super) fn is_unfinished(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Not every system can sync a directory, and the file is in place either way.
fn sync_name(path: &Path) {
    let _ = fs::canonicalize(path).and_then(|path| File::open(directory_of(&path))?.sync_all());
}

fn replace(path: &Path) -> io::Result<Sink> {
    let (target, permissions) = match fs::metadata(path) {
        Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old.permissions())),
        Ok(_) => return File::options().write(true).open(path).map(Sink::Direct),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (file_to_create(path)?, None),
        Err(error) => return Err(error),
    };
    let mut options = File::options();
    options.write(true).create_new(true);
    // Nobody who may not read the old file gets a moment in which to open the new one.
    #[cfg(unix)]
    if let Some(permissions) = &permissions {
        use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
        options.mode(permissions.mode());
    }
    let file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(directory_of(&target), |path| options.open(path))?;
    if let Some(permissions) = permissions {
        file.as_file().set_permissions(permissions)?;
    }
    Ok(Sink::Temporary { file, target })
}

/// Where the links at `path` lead, for a file that does not exist yet.
fn file_to_create(path: &Path) -> io::Result<PathBuf> {
    let mut target = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&target) else { break };
        target = directory_of(&target).join(next);
    }
    // Otherwise only the rename would fail, after all the work.
    if target.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(target)
}

fn append(path: &Path, for_lines: bool) -> io::Result<Sink> {
    let mut file = File::options().append(true).create(true).open(path)?;
    if file.metadata().is_ok_and(|new| new.is_file() && new.len() == 0) {
        sync_name(path);
    }
    // An empty file has no last byte, and one that may only be written does not show it.
    if for_lines && file.metadata()?.is_file() && last_byte(path).is_ok_and(|last| last != b'\n') {
        file.write_all(b"\n")?;
    }
    Ok(Sink::Direct(file))
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let (mut file, mut last) = (File::open(path)?, [0]);
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last[0])
}
