//! Files under std's names, on a disk that a simulation can fill up, fail and crash.
//!
//! Outside the folder of a simulation's disk, each of these is the one of [`std::fs`]. All block.

use std::fs::{self, DirEntry, Permissions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::disk::{Access, Change, Disk, Handle, Stamps};
use super::executor::{is_substituted, with_executor};

#[inline]
fn with_disk<R>(call: impl FnOnce(&dyn Disk) -> Option<R>) -> Option<R> {
    with_executor(|executor| executor.disk().and_then(call)).flatten()
}

/// As [`std::fs::File`].
#[derive(Debug)]
pub struct File {
    real: fs::File,
    /// `None` unless it is on a simulated disk.
    handle: Option<Arc<Handle>>,
}

impl File {
    /// Opens a file to read it, or a directory to sync it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().read(true).open(path)
    }

    /// Opens a file to write it, which is created or emptied.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path)
    }

    /// Creates a file to read and write it, unless there is one.
    pub fn create_new(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().read(true).write(true).create_new(true).open(path)
    }

    /// Options with nothing set.
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    #[inline]
    fn simulated<R>(&self, call: impl FnOnce(&dyn Disk, &Arc<Handle>) -> R) -> Option<R> {
        let handle = self.handle.as_ref()?;
        with_disk(|disk| Some(call(disk, handle)))
    }

    #[inline]
    fn access(&self, access: Access) -> Option<io::Result<()>> {
        self.simulated(|disk, handle| disk.access(handle, &self.real, access))
    }

    /// Makes a file's content durable, or a directory's names. A new file needs both.
    pub fn sync_all(&self) -> io::Result<()> {
        self.access(Access::Sync).unwrap_or_else(|| self.real.sync_all())
    }

    /// As [`sync_all`](Self::sync_all), but it may leave out the times.
    pub fn sync_data(&self) -> io::Result<()> {
        self.access(Access::Sync).unwrap_or_else(|| self.real.sync_data())
    }

    /// Cuts it, or extends it with zeros.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        self.access(Access::SetLen(size)).unwrap_or_else(|| self.real.set_len(size))
    }

    /// Changes its permissions.
    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        self.access(Access::SetPermissions).transpose()?;
        self.real.set_permissions(permissions)
    }

    /// What the file system says of it.
    pub fn metadata(&self) -> io::Result<Metadata> {
        let real = self.real.metadata()?;
        let stamps = self.simulated(|disk, handle| disk.stamps(&handle.path, &real)).flatten();
        Ok(Metadata { real, stamps })
    }

    /// Takes an exclusive advisory lock, which lasts until it is unlocked or closed, or its process ends.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.simulated(|disk, handle| disk.try_lock(handle)).unwrap_or_else(|| self.real.try_lock())
    }

    /// Gives up its lock.
    pub fn unlock(&self) -> io::Result<()> {
        self.access(Access::Unlock).unwrap_or_else(|| self.real.unlock())
    }

    /// Another handle, with the same position and lock.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { real: self.real.try_clone()?, handle: self.handle.clone() })
    }
}

macro_rules! impl_io {
    ($file:ty) => {
        impl Read for $file {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.access(Access::Read).transpose()?;
                (&self.real).read(buffer)
            }

            fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
                self.access(Access::Read).transpose()?;
                (&self.real).read_to_end(bytes)
            }
        }

        impl Write for $file {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.simulated(|disk, handle| disk.write(handle, &self.real, bytes))
                    .unwrap_or_else(|| (&self.real).write(bytes))
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl Seek for $file {
            fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
                (&self.real).seek(to)
            }
        }
    };
}

impl_io!(File);
impl_io!(&File);

/// As [`std::fs::OpenOptions`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    real: fs::OpenOptions,
    appends: bool,
    truncates: bool,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl OpenOptions {
    /// With nothing set.
    pub fn new() -> Self {
        Self { real: fs::OpenOptions::new(), appends: false, truncates: false }
    }

    /// Whether it may be read.
    pub fn read(&mut self, read: bool) -> &mut Self {
        self.real.read(read);
        self
    }

    /// Whether it may be written.
    pub fn write(&mut self, write: bool) -> &mut Self {
        self.real.write(write);
        self
    }

    /// Whether each write goes to its end.
    pub fn append(&mut self, append: bool) -> &mut Self {
        self.real.append(append);
        self.appends = append;
        self
    }

    /// Whether it is emptied.
    pub fn truncate(&mut self, truncate: bool) -> &mut Self {
        self.real.truncate(truncate);
        self.truncates = truncate;
        self
    }

    /// Whether it is created if need be.
    pub fn create(&mut self, create: bool) -> &mut Self {
        self.real.create(create);
        self
    }

    /// Whether it must be created.
    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.real.create_new(create_new);
        self
    }

    /// Opens the file.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let path = path.as_ref();
        let open = || self.real.open(path);
        match with_disk(|disk| disk.open(path, self.appends, self.truncates, &open)) {
            Some(opened) => opened.map(|(real, it)| File { real, handle: Some(Arc::new(it)) }),
            None => open().map(|real| File { real, handle: None }),
        }
    }
}

/// As [`std::fs::Metadata`], to which it dereferences. On a simulated disk, the methods here give
/// the same answers in each run of a seed.
#[derive(Clone, Debug)]
pub struct Metadata {
    real: fs::Metadata,
    stamps: Option<Stamps>,
}

impl Metadata {
    fn at(path: &Path, real: fs::Metadata) -> Self {
        Self { stamps: with_disk(|disk| disk.stamps(path, &real)), real }
    }

    /// When it was last written.
    pub fn modified(&self) -> io::Result<SystemTime> {
        self.stamps.map_or_else(|| self.real.modified(), |it| Ok(it.modified))
    }

    /// When it was created.
    pub fn created(&self) -> io::Result<SystemTime> {
        self.stamps.map_or_else(|| self.real.created(), |it| Ok(it.created))
    }

    /// The number of its inode.
    #[cfg(unix)]
    pub fn ino(&self) -> u64 {
        self.stamps.map_or(std::os::unix::fs::MetadataExt::ino(&self.real), |it| it.inode)
    }

    /// How many names it has.
    #[cfg(unix)]
    pub fn nlink(&self) -> u64 {
        self.stamps.map_or(std::os::unix::fs::MetadataExt::nlink(&self.real), |it| it.links)
    }
}

impl Deref for Metadata {
    type Target = fs::Metadata;

    fn deref(&self) -> &fs::Metadata {
        &self.real
    }
}

/// What the file system says of a path, at the end of its links.
pub fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    fs::metadata(&path).map(|real| Metadata::at(path.as_ref(), real))
}

/// What the file system says of a path, which may be a symbolic link.
pub fn symlink_metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    fs::symlink_metadata(&path).map(|real| Metadata::at(path.as_ref(), real))
}

/// The entries of a directory, in an order that a simulation can repeat. For their times, give
/// their paths to [`symlink_metadata`].
pub fn read_dir<P: AsRef<Path>>(
    path: P,
) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + Send + use<P>> {
    let (mut rest, mut listed) = (fs::read_dir(&path)?.fuse(), Vec::new());
    if is_substituted() {
        listed = rest.by_ref().collect::<io::Result<_>>()?;
        listed.sort_by_key(DirEntry::file_name);
        with_disk(|disk| Some(disk.list(path.as_ref(), &mut listed))).transpose()?;
    }
    Ok(listed.into_iter().map(Ok).chain(rest))
}

/// All the bytes of a file.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// Gives a file this content, and does not sync it.
pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    File::create(path)?.write_all(bytes.as_ref())
}

fn change(change: Change<&Path>, real: impl Fn() -> io::Result<()>) -> io::Result<()> {
    with_disk(|disk| disk.change(change, &real)).unwrap_or_else(real)
}

/// Moves a file or a directory in one step, over any file at `to`. It is durable once the directory
/// of `to` has been synced.
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    change(Change::Rename(from.as_ref(), to.as_ref()), || fs::rename(&from, &to))
}

/// Gives a file another name.
pub fn hard_link(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    change(Change::Link(original.as_ref(), link.as_ref()), || fs::hard_link(&original, &link))
}

/// Removes a name of a file.
pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    change(Change::Remove(path.as_ref()), || fs::remove_file(&path))
}

/// Removes an empty directory.
pub fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    change(Change::Remove(path.as_ref()), || fs::remove_dir(&path))
}

/// Removes a directory and what it holds, one entry at a time. It follows no link.
pub fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref();
    if with_disk(|disk| Some(disk.holds(path))) != Some(true) {
        return fs::remove_dir_all(path);
    } else if path.is_symlink() {
        return remove_file(path);
    }
    for entry in read_dir(path)? {
        let entry = entry?.path();
        if entry.is_dir() { remove_dir_all(entry)? } else { remove_file(entry)? }
    }
    remove_dir(path)
}

/// Creates a directory.
pub fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    change(Change::Create(path.as_ref()), || fs::create_dir(&path))
}

/// Creates a directory that, on Unix, no other user may enter.
pub fn create_private_dir(path: impl AsRef<Path>) -> io::Result<()> {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    change(Change::Create(path.as_ref()), || builder.create(&path))
}

/// Creates a directory and those above it, as far as they are missing.
pub fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref();
    if !is_substituted() || path.is_dir() || path == Path::new("") {
        return fs::create_dir_all(path);
    }
    path.parent().map_or(Ok(()), create_dir_all)?;
    if path.is_dir() { Ok(()) } else { create_dir(path) }
}
