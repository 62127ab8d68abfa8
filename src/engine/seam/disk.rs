//! What stands in for the disk in a simulation. It works on real files, in a folder of its own.
#![allow(dead_code, reason = "only the test kit has a disk")]

use std::fs::{DirEntry, File, Metadata, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// An open file or directory.
#[derive(Debug)]
pub(crate) struct Handle {
    /// Canonical, as it was at the opening.
    pub path: PathBuf,
    /// The real one.
    pub inode: u64,
    pub appends: bool,
}

/// What takes the place of the system's numbers for a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamps {
    pub inode: u64,
    pub links: u64,
    pub created: SystemTime,
    pub modified: SystemTime,
}

/// The caller itself reads and sets permissions, if it may. The disk does the others.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    SetPermissions,
    SetLen(u64),
    Sync,
    Unlock,
}

/// A change of the names in directories.
#[derive(Clone, Copy)]
pub(crate) enum Change<P> {
    Create(P),
    Remove(P),
    Rename(P, P),
    Link(P, P),
}

/// `real` asks the system. `None` says that the path is not on this disk.
pub(crate) trait Disk {
    fn holds(&self, path: &Path) -> bool;

    fn open(
        &self,
        path: &Path,
        appends: bool,
        truncates: bool,
        real: &dyn Fn() -> io::Result<File>,
    ) -> Option<io::Result<(File, Handle)>>;

    fn change(
        &self,
        change: Change<&Path>,
        real: &dyn Fn() -> io::Result<()>,
    ) -> Option<io::Result<()>>;

    fn write(&self, handle: &Handle, real: &File, bytes: &[u8]) -> io::Result<usize>;

    fn access(&self, handle: &Arc<Handle>, real: &File, access: Access) -> io::Result<()>;

    fn try_lock(&self, handle: &Arc<Handle>) -> Result<(), TryLockError>;

    /// Only a regular file has them.
    fn stamps(&self, path: &Path, real: &Metadata) -> Option<Stamps>;

    /// May put a sorted listing in another order.
    fn list(&self, directory: &Path, entries: &mut [DirEntry]) -> io::Result<()>;
}
