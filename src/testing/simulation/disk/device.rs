//! The operations of the simulated disk, and which of them fail.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File, Metadata, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use tempfile::TempDir;

use super::journal::{Journal, place_of};
use crate::engine::seam::disk::{Access, Change, Disk, Handle, Stamps};
use crate::testing::simulation::scheduler::{ProcessId, Scheduler};

// The system's own codes, the same on every Unix, since callers tell a fault from bad data by them.
const EIO: i32 = 5;
const EXDEV: i32 = 18;
const ENOSPC: i32 = 28;

/// In bytes. Files may hold paths, and their sizes must not depend on the machine.
const ROOT_LENGTH: usize = 200;

pub(in super::super) struct Device {
    /// Canonical. Nothing outside it is changed or made to fail.
    pub root: PathBuf,
    pub failure_rate: Cell<f64>,
    pub capacity: Cell<u64>,
    journal: RefCell<Journal>,
    /// Not the system's, which a crashed process would keep if a handle outlived it.
    locks: RefCell<Vec<(Weak<Handle>, ProcessId)>>,
    /// For each process, the chance that a rename is where it crashes.
    frailty: RefCell<BTreeMap<ProcessId, f64>>,
    _folder: TempDir,
}

fn fails<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

fn has_crashed(process: ProcessId) -> bool {
    Scheduler::current().lives.borrow()[process] == 0
}

fn running() -> ProcessId {
    Scheduler::current().process.get()
}

/// The size of each file, by its inode.
fn sizes_in(directory: &Path, sizes: &mut BTreeMap<u64, u64>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(found) if found.is_dir() => sizes_in(&entry.path(), sizes),
            Ok(found) if found.is_file() => drop(sizes.insert(found.ino(), found.len())),
            _ => {}
        }
    }
}

impl Device {
    pub fn new() -> io::Result<Self> {
        let within = |it| tempfile::Builder::new().prefix("teejoin-simulation-").tempdir_in(it);
        // In memory, renaming and truncating are several times as fast.
        let memory = std::env::var_os("TMPDIR").is_none().then(|| within("/dev/shm".into()).ok());
        let folder = memory.flatten().map_or_else(|| within(std::env::temp_dir()), Ok)?;
        let base = folder.path().canonicalize()?;
        let width = ROOT_LENGTH.saturating_sub(base.as_os_str().len() + 1);
        let (root, kept) = (base.join(format!("{:_<width$}", "disk")), base.join("kept"));
        fs::create_dir(&root).and_then(|()| fs::create_dir(&kept))?;
        Ok(Self {
            journal: RefCell::new(Journal::new(kept)),
            root,
            failure_rate: Cell::new(0.0),
            capacity: Cell::new(u64::MAX),
            locks: RefCell::default(),
            frailty: RefCell::default(),
            _folder: folder,
        })
    }

    /// After a mere kill, what was not synced is still there, and a later crash may lose it.
    pub fn crash(&self) {
        if Scheduler::current().rng().u8(..4) > 0 {
            self.lose_unsynced(&has_crashed);
        }
    }

    pub fn lose_unsynced(&self, of: &dyn Fn(ProcessId) -> bool) {
        let scheduler = Scheduler::current();
        scheduler.trace(format_args!("the disk loses power"));
        let mut rng = scheduler.rng().fork();
        self.journal.borrow_mut().lose(of, &mut rng, |what, path| self.trace(what, path));
    }

    fn inside(&self, path: Option<PathBuf>) -> Option<PathBuf> {
        path.filter(|path| path.starts_with(&self.root))
    }

    /// Where opening it would lead, even through a link to a file that is not there yet.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let follow = |link: &PathBuf| place_of(&link.parent()?.join(fs::read_link(link).ok()?));
        let last = || std::iter::successors(place_of(path), follow).take(64).last();
        self.inside(path.canonicalize().ok().or_else(last))
    }

    fn trace(&self, what: &str, path: &Path) {
        let name = path.strip_prefix(&self.root).unwrap_or(path).display();
        Scheduler::current().trace(format_args!("the disk {what} /{name}"));
    }

    /// Fails if the process has crashed, or by chance.
    fn attempt(&self, verb: &str, path: &Path) -> io::Result<()> {
        let rate = self.failure_rate.get();
        if has_crashed(running()) {
            return fails(EIO);
        } else if rate > 0.0 && Scheduler::current().rng().f64() < rate {
            self.trace(&format!("fails to {verb}"), path);
            return fails(EIO);
        }
        Ok(())
    }

    /// The same for a change, before which the process may crash.
    fn attempt_change(&self, verb: &str, path: &Path) -> io::Result<()> {
        Scheduler::current().spend_life();
        self.attempt(verb, path)
    }

    /// Renames are few among a process's steps, yet they are where a crash tells most. Half of the
    /// processes are spared, so that a loop which tries again comes to an end.
    fn may_crash_at_a_rename(&self) {
        let (scheduler, mut frailty) = (Scheduler::current(), self.frailty.borrow_mut());
        let chance = frailty
            .entry(running())
            .or_insert_with(|| [0.0, 0.0, 0.1, 0.4][scheduler.rng().usize(..4)]);
        let life = &mut scheduler.lives.borrow_mut()[running()];
        // The test's own life, and that of a process which has ended, has no limit.
        if *life < u64::MAX / 2 && scheduler.rng().f64() < *chance {
            *life = (*life).min(1);
        }
    }

    fn room(&self) -> u64 {
        let mut sizes = BTreeMap::new();
        if self.capacity.get() < u64::MAX {
            sizes_in(&self.root, &mut sizes);
        }
        self.capacity.get().saturating_sub(sizes.values().sum())
    }

    fn open_at(
        &self,
        path: PathBuf,
        appends: bool,
        truncates: bool,
        real: &dyn Fn() -> io::Result<File>,
    ) -> io::Result<(File, Handle)> {
        let old = fs::metadata(&path).ok();
        self.attempt("open", &path)?;
        let journal = &mut *self.journal.borrow_mut();
        let file = match old {
            Some(old) if truncates && old.is_file() => {
                journal.adopt(&path, &old)?;
                journal.edit(running(), old.ino(), 0..old.len(), real)?
            }
            Some(_) => real()?,
            None => {
                let file = journal.change(running(), Change::Create(path.clone()), real)?;
                self.trace("creates", &path);
                file
            }
        };
        let found = file.metadata()?;
        if found.is_file() {
            journal.adopt(&path, &found)?;
        }
        Scheduler::current().spend_life();
        Ok((file, Handle { path, inode: found.ino(), appends }))
    }
}

impl Disk for Device {
    fn holds(&self, path: &Path) -> bool {
        self.inside(place_of(path)).is_some()
    }

    fn open(
        &self,
        path: &Path,
        appends: bool,
        truncates: bool,
        real: &dyn Fn() -> io::Result<File>,
    ) -> Option<io::Result<(File, Handle)>> {
        let is_special = fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir());
        let path = self.resolve(path).filter(|_| !is_special)?;
        Some(self.open_at(path, appends, truncates, real))
    }

    fn change(
        &self,
        change: Change<&Path>,
        real: &dyn Fn() -> io::Result<()>,
    ) -> Option<io::Result<()>> {
        let place = |path| self.inside(place_of(path));
        let (verb, path, change) = match change {
            Change::Create(path) => {
                place(path).map(|it| ("create", it.clone(), Change::Create(it)))?
            }
            Change::Remove(path) => {
                place(path).map(|it| ("remove", it.clone(), Change::Remove(it)))?
            }
            Change::Rename(from, to) | Change::Link(from, to) => {
                // Where a directory is missing, the system has the error.
                place_of(from).and(place_of(to))?;
                match (place(from), place(to), change) {
                    (None, None, _) => return None,
                    (Some(from), Some(to), Change::Link(..)) => {
                        ("link", to.clone(), Change::Link(from, to))
                    }
                    (Some(from), Some(to), _) => ("replace", to.clone(), Change::Rename(from, to)),
                    _ => return Some(fails(EXDEV)),
                }
            }
        };
        if matches!(change, Change::Rename(..)) {
            self.may_crash_at_a_rename();
        }
        let changed = self.attempt_change(verb, &path);
        let changed =
            changed.and_then(|()| self.journal.borrow_mut().change(running(), change, real));
        Some(changed.inspect(|()| self.trace(&format!("{verb}s"), &path)))
    }

    fn write(&self, handle: &Handle, mut real: &File, bytes: &[u8]) -> io::Result<usize> {
        self.attempt("write", &handle.path)?;
        if bytes.is_empty() {
            return Ok(0);
        }
        let size = real.metadata()?.len();
        let offset = if handle.appends { size } else { real.stream_position()? };
        let fits = size.saturating_add(self.room()).saturating_sub(offset).min(bytes.len() as u64);
        if fits == 0 {
            self.trace("is full, at", &handle.path);
            return fails(ENOSPC);
        }
        let scheduler = Scheduler::current();
        let (lives_on, rate) = (scheduler.spend_life(), self.failure_rate.get());
        let is_short = !lives_on || (rate > 0.0 && scheduler.rng().f64() < rate);
        let length = if is_short { scheduler.rng().u64(1..=fits) } else { fits };
        let write = || real.write_all(&bytes[..length as usize]);
        self.journal.borrow_mut().edit(running(), handle.inode, offset..offset + length, write)?;
        self.trace(&format!("writes {length} of {} bytes to", bytes.len()), &handle.path);
        if lives_on { Ok(length as usize) } else { fails(EIO) }
    }

    fn access(&self, handle: &Arc<Handle>, real: &File, access: Access) -> io::Result<()> {
        let path = &handle.path;
        match access {
            Access::Read => self.attempt("read", path)?,
            Access::SetPermissions => self.attempt_change("change", path)?,
            Access::SetLen(size) => {
                self.attempt_change("resize", path)?;
                let old = real.metadata()?.len();
                if size.saturating_sub(old) > self.room() {
                    self.trace("is full, at", path);
                    return fails(ENOSPC);
                }
                let cut = size.min(old)..old;
                self.journal
                    .borrow_mut()
                    .edit(running(), handle.inode, cut, || real.set_len(size))?;
                self.trace("resizes", path);
            }
            Access::Sync => {
                self.attempt_change("sync", path)?;
                self.journal.borrow_mut().sync(handle);
                self.trace("syncs", path);
            }
            Access::Unlock => {
                self.locks.borrow_mut().retain(|(it, _)| it.as_ptr() != Arc::as_ptr(handle));
            }
        }
        Ok(())
    }

    fn try_lock(&self, handle: &Arc<Handle>) -> Result<(), TryLockError> {
        let mut locks = self.locks.borrow_mut();
        locks.retain(|(holder, process)| holder.strong_count() > 0 && !has_crashed(*process));
        let mut holders = locks.iter().filter_map(|(holder, _)| holder.upgrade());
        if holders.any(|it| it.inode == handle.inode && !Arc::ptr_eq(&it, handle)) {
            return Err(TryLockError::WouldBlock);
        }
        locks.push((Arc::downgrade(handle), running()));
        Ok(())
    }

    fn stamps(&self, path: &Path, real: &Metadata) -> Option<Stamps> {
        let path = real.is_file().then(|| self.resolve(path))??;
        self.journal.borrow_mut().adopt(&path, real).ok()
    }

    fn list(&self, directory: &Path, entries: &mut [DirEntry]) -> io::Result<()> {
        let Some(directory) = self.resolve(directory) else { return Ok(()) };
        Scheduler::current().rng().shuffle(entries);
        self.attempt("list", &directory)
    }
}
