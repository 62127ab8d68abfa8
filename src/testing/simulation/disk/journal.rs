//! The changes to the simulated disk that are not durable, and how to undo them.
//!
//! Each file that it has seen has one more link, in a folder beside the disk's. So a removed file
//! can come back, and the system gives its inode to no other.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::engine::seam::disk::{Change, Handle, Stamps};
use crate::engine::seam::system_time;

/// Far from those of real files.
const FIRST_INODE: u64 = 1 << 62;

pub(super) struct Journal {
    kept: PathBuf,
    /// In the order in which they were first seen.
    files: Vec<KnownFile>,
    /// The index of each, by its real inode.
    by_inode: BTreeMap<u64, usize>,
    /// From the oldest.
    names: Vec<NameChange>,
}

struct KnownFile {
    kept: PathBuf,
    /// Where it was first seen.
    path: PathBuf,
    stamps: Stamps,
    size: u64,
    /// Since its last sync, from the oldest.
    edits: Vec<Edit>,
}

/// A write, or a change of size.
struct Edit {
    process: usize,
    range: Range<u64>,
    /// What the file had of `range`.
    old_bytes: Vec<u8>,
    old_size: u64,
}

struct NameChange {
    process: usize,
    change: Change<PathBuf>,
    /// What it took a name from.
    displaced: Option<Displaced>,
    is_synced: bool,
}

enum Displaced {
    /// With the link that is kept.
    File(PathBuf),
    Directory(Permissions),
}

/// The canonical path of a name, which need not exist and is not followed if it is a link.
pub(super) fn place_of(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

impl Journal {
    pub fn new(kept: PathBuf) -> Self {
        Self { kept, files: Vec::new(), by_inode: BTreeMap::new(), names: Vec::new() }
    }

    /// Takes note of the file at `path`, which may have been made or written by other means.
    pub fn adopt(&mut self, path: &Path, found: &Metadata) -> io::Result<Stamps> {
        let (now, index) = (system_time(), self.files.len());
        let is_known = self.by_inode.contains_key(&found.ino());
        if !is_known {
            let kept = self.kept.join(index.to_string());
            fs::hard_link(path, &kept)?;
            let stamps =
                Stamps { inode: FIRST_INODE + index as u64, links: 0, created: now, modified: now };
            let (path, size) = (path.to_owned(), found.len());
            self.files.push(KnownFile { kept, path, stamps, size, edits: Vec::new() });
            self.by_inode.insert(found.ino(), index);
        }
        let file = &mut self.files[self.by_inode[&found.ino()]];
        if std::mem::replace(&mut file.size, found.len()) != found.len() {
            file.stamps.modified = now;
        }
        Ok(Stamps { links: found.nlink().saturating_sub(is_known.into()), ..file.stamps })
    }

    /// Records that `real` writes or cuts off `range` of a file.
    pub fn edit<T>(
        &mut self,
        process: usize,
        inode: u64,
        range: Range<u64>,
        real: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(&index) = self.by_inode.get(&inode) else { return real() };
        let file = &mut self.files[index];
        let old_size = fs::metadata(&file.kept)?.len();
        let mut old_bytes = vec![0; range.end.min(old_size).saturating_sub(range.start) as usize];
        if !old_bytes.is_empty() {
            File::open(&file.kept)?.read_exact_at(&mut old_bytes, range.start)?;
        }
        let done = real()?;
        (file.size, file.stamps.modified) = (fs::metadata(&file.kept)?.len(), system_time());
        // Cutting happens in one step, so there is nothing to tear.
        let range = if file.size < old_size { range.start..range.start } else { range };
        file.edits.push(Edit { process, range, old_bytes, old_size });
        Ok(done)
    }

    /// Records that `real` makes this change.
    pub fn change<T>(
        &mut self,
        process: usize,
        change: Change<PathBuf>,
        real: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut displaced = None;
        if let Change::Remove(path) | Change::Rename(_, path) = &change
            && let Ok(found) = fs::symlink_metadata(path)
        {
            // A rename between two names of one file does nothing.
            if let Change::Rename(from, _) = &change
                && fs::symlink_metadata(from).is_ok_and(|it| it.ino() == found.ino())
            {
                return real();
            }
            displaced = Some(if found.is_dir() {
                Displaced::Directory(found.permissions())
            } else {
                self.adopt(path, &found)?;
                Displaced::File(self.files[self.by_inode[&found.ino()]].kept.clone())
            });
        }
        let done = real()?;
        self.names.push(NameChange { process, change, displaced, is_synced: false });
        Ok(done)
    }

    pub fn sync(&mut self, handle: &Handle) {
        if let Some(&index) = self.by_inode.get(&handle.inode) {
            return self.files[index].edits.clear();
        }
        for it in &mut self.names {
            // Of a rename, only the directory of the new name counts.
            let is_in_it = it.paths().last().and_then(|it| it.parent()) == Some(&handle.path);
            it.is_synced |= is_in_it;
        }
    }

    /// Undoes some or all of what the `chosen` processes have not synced. The rest becomes durable.
    pub fn lose(
        &mut self,
        chosen: &dyn Fn(usize) -> bool,
        rng: &mut Rng,
        trace: impl Fn(&str, &Path),
    ) {
        let survival = [0.0, 0.0, 0.5, 0.8][rng.usize(..4)];
        // Undoing can fail where the test has been at work by other means. The change then survives.
        for file in &mut self.files {
            let first =
                file.edits.iter().rposition(|it| !chosen(it.process)).map_or(0, |at| at + 1);
            let edits = file.edits.split_off(first);
            let survivors = edits.iter().take_while(|_| rng.f64() < survival).count();
            if survivors < edits.len()
                && file.undo(&edits[survivors..], survival > 0.0, rng).is_ok()
            {
                trace("loses writes to the file that began as", &file.path);
            }
        }
        // A change that survives needs the earlier ones of the same name, and of the names within.
        let mut needed = Vec::<PathBuf>::new();
        let mut names = std::mem::take(&mut self.names);
        names.reverse();
        names.retain_mut(|it| {
            let is_needed =
                it.paths().any(|path| needed.iter().any(|later| path.starts_with(later)));
            let is_safe = it.is_synced || !chosen(it.process);
            if is_safe || is_needed || rng.f64() < survival {
                needed.extend(it.paths().cloned());
                it.is_synced |= chosen(it.process);
                return true;
            }
            if it.undo().is_ok() {
                it.paths().for_each(|path| trace("loses a change of the name", path));
            }
            false
        });
        names.reverse();
        self.names = names;
    }
}

impl KnownFile {
    /// If it `tears`, a part of the first edit may stay, and the size may stay without the bytes.
    fn undo(&mut self, edits: &[Edit], tears: bool, rng: &mut Rng) -> io::Result<()> {
        let file = File::options().write(true).open(&self.kept)?;
        for (index, Edit { range, old_bytes, old_size, .. }) in edits.iter().enumerate().rev() {
            let is_torn = tears && index == 0 && !range.is_empty();
            let (size, stays) = (
                file.metadata()?.len(),
                if is_torn { rng.u64(range.clone()) } else { range.start },
            );
            file.set_len(if stays > range.start { stays.max(*old_size) } else { *old_size })?;
            let old_bytes = old_bytes.get((stays - range.start) as usize..).unwrap_or_default();
            file.write_all_at(old_bytes, stays)?;
            if is_torn && rng.u8(..4) == 0 {
                file.set_len(size)?;
            }
        }
        self.size = file.metadata()?.len();
        Ok(())
    }
}

impl NameChange {
    /// The names that it changes.
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let (from, to) = match &self.change {
            Change::Create(path) | Change::Remove(path) | Change::Link(_, path) => (None, path),
            Change::Rename(from, to) => (Some(from), to),
        };
        from.into_iter().chain([to])
    }

    fn undo(&self) -> io::Result<()> {
        // A link that has since taken a directory's place could lead off the disk.
        if self.paths().any(|path| place_of(path).as_ref() != Some(path)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let path = match &self.change {
            Change::Create(path) if path.is_dir() => return fs::remove_dir_all(path),
            Change::Create(path) | Change::Link(_, path) => return fs::remove_file(path),
            Change::Rename(from, to) => fs::rename(to, from).map(|()| to)?,
            Change::Remove(path) => path,
        };
        match &self.displaced {
            Some(Displaced::File(kept)) => fs::hard_link(kept, path),
            Some(Displaced::Directory(permissions)) => {
                fs::create_dir(path).and_then(|()| fs::set_permissions(path, permissions.clone()))
            }
            None => Ok(()),
        }
    }
}
