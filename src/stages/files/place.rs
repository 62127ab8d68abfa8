//! What a path leads to, and whether two lead to the same. All of it blocks.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use crate::extend::fs::{self, File};

/// More than any system follows in a row.
const MOST_LINKS: usize = 64;

/// What a writer finds at the end of a path's links.
pub(crate) enum Place {
    /// A regular file, or none yet. The path is canonical.
    File(PathBuf),
    /// A descriptor of this process, as `/dev/stdout` names one. Whatever is behind it belongs to
    /// whoever opened it.
    Descriptor(u32),
    Device,
    Pipe,
}

impl Place {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut target = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            // Otherwise only the rename would fail, after all the work.
            let has_slash = target.to_string_lossy().ends_with(std::path::is_separator);
            let name = target.file_name().filter(|_| !has_slash);
            let name = name.ok_or(io::ErrorKind::IsADirectory)?;
            let directory = directory_of(&target).canonicalize()?;
            #[allow(clippy::disallowed_methods, reason = "the number is only compared")]
            let own = PathBuf::from(format!("/proc/{}/fd", std::process::id()));
            if (directory == own || directory == Path::new("/dev/fd"))
                && let Some(number) = name.to_str().and_then(|name| name.parse().ok())
            {
                return Ok(Self::Descriptor(number));
            }
            target = directory.join(name);
            let Ok(next) = target.read_link() else { break };
            target = directory.join(next);
        }
        match fs::metadata(&target) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if is_pipe(&found) => Ok(Self::Pipe),
            Ok(found) if !found.is_file() => Ok(Self::Device),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(Self::File(target)),
        }
    }
}

/// The same for two ways to one file, even if that does not exist yet.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    #[cfg_attr(not(unix), allow(dead_code))]
    Inode(u64, u64),
    Path(PathBuf),
}

/// Only a regular file has one, or a path where one could be made.
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => None,
        Ok(found) if cfg!(unix) => inode(&found),
        _ => match Place::of(path) {
            Ok(Place::File(path)) => Some(Identity::Path(path)),
            _ => None,
        },
    }
}

/// Whether `path` no longer leads to the file that was `opened` there.
pub(super) fn has_moved(opened: &Metadata, path: &Path) -> bool {
    match fs::metadata(path) {
        Ok(found) => inode(&found) != inode(opened),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// As far as `/proc` shows it: on Linux, of the processes that this one may look at.
#[allow(clippy::disallowed_methods, reason = "`/proc` is on no disk")]
pub(super) fn is_open_for_writing(file: &Metadata) -> bool {
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let mut descriptors = entries("/proc".into()).flat_map(|it| entries(it.path().join("fd")));
    descriptors.any(|descriptor| {
        // The link's own permissions are the descriptor's mode.
        descriptor.metadata().is_ok_and(|link| !link.permissions().readonly())
            && descriptor.path().metadata().is_ok_and(|found| inode(&found) == inode(file))
    })
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Copies the end of a file, from that offset on, to a new file beside it.
pub(super) fn set_aside(path: &Path, from: u64) -> io::Result<()> {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".torn-{:08x}", crate::extend::random() as u32));
    let (mut file, mut aside) = (File::open(path)?, File::create_new(&name)?);
    aside.set_permissions(file.metadata()?.permissions())?;
    io::Seek::seek(&mut file, io::SeekFrom::Start(from))?;
    let bytes = io::copy(&mut file, &mut aside)?;
    aside.sync_all()?;
    tracing::warn!(bytes, "the end of {path:?} was torn, and is now in {name:?}");
    sync_directory(directory_of(path))
}

/// Whether the disk or the process is in trouble, which says nothing about the file, and may pass.
pub(super) fn is_fault(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull};
    matches!(error.kind(), OutOfMemory | QuotaExceeded | StorageFull) || system::is_fault(error)
}

/// For what one can do without: `None` if it is missing, forbidden or not supported.
pub(crate) fn unless_faulty<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_fault(&error) => Err(error),
        other => Ok(other.ok()),
    }
}

/// Makes the names in it durable, on a system that can.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    unless_faulty(File::open(directory).and_then(|directory| directory.sync_all())).map(drop)
}

#[cfg(unix)]
mod system {
    use std::fs::Metadata;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    pub fn inode(file: &Metadata) -> Option<super::Identity> {
        Some(super::Identity::Inode(file.dev(), file.ino()))
    }

    pub fn is_pipe(file: &Metadata) -> bool {
        file.file_type().is_fifo()
    }

    pub fn is_fault(error: &std::io::Error) -> bool {
        use rustix::io::Errno;
        matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::MFILE | Errno::NFILE))
    }

    pub fn is_deleted(file: &crate::extend::fs::Metadata) -> bool {
        file.nlink() == 0
    }

    pub fn inode_number(file: &crate::extend::fs::Metadata) -> u64 {
        file.ino()
    }

    pub fn is_own(file: &Metadata) -> bool {
        file.uid() == rustix::process::geteuid().as_raw()
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::Metadata;

    pub fn inode(_: &Metadata) -> Option<super::Identity> {
        None
    }

    pub fn is_pipe(_: &Metadata) -> bool {
        false
    }

    pub fn is_fault(_: &std::io::Error) -> bool {
        false
    }

    pub fn is_deleted(_: &Metadata) -> bool {
        false
    }

    pub fn inode_number(_: &Metadata) -> u64 {
        0
    }

    pub fn is_own(_: &Metadata) -> bool {
        true
    }
}

use system::{inode, is_pipe};
pub(super) use system::{inode_number, is_deleted, is_own};
