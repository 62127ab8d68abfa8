//! The files of one run: which it reads, which it may write, and those that wait for its success.
//!
//! A file has one writing run. One that replaces it shows that by a file of that name in its staging
//! folder, and one that appends by a lock on the file itself. All of it blocks.

mod appended;
mod journal;
mod lock;
mod resumable;
mod staging;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::place::{Identity, directory_of, identity, unless_faulty};
use crate::extend::fs::{self, File};
use crate::extend::{BoxError, HashMap, RunResource};
use crate::sync::Mutex;
pub(crate) use appended::ends_in_a_line;
pub(super) use appended::{Appended, Repair};
pub(super) use journal::Journal;
pub(crate) use lock::Locked;
pub(super) use resumable::{Resumable, work_is_gone};
pub(super) use staging::is_staging;
use staging::{Staging, staged_path};

#[derive(Default)]
pub(crate) struct RunFiles(Mutex<Files>);

#[derive(Default)]
struct Files {
    /// Each with its path, since an inode is used again once its file is deleted.
    inputs: HashMap<Identity, PathBuf>,
    appended: HashMap<PathBuf, Weak<Mutex<Appended>>>,
    /// By directory, in the order in which a decision lists them.
    stagings: BTreeMap<PathBuf, Arc<Staging>>,
    /// By directory, the staging folders that were live at the last look.
    live: HashMap<PathBuf, Vec<PathBuf>>,
    /// Each with the name that the user knows it by.
    prepared: Vec<(String, StagedName)>,
    /// The second names of those that a later run could go on with.
    resumable: Vec<PathBuf>,
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, why)
}

fn taken_by_another_run() -> io::Error {
    refusal("another run is writing it")
}

impl RunFiles {
    /// Notes the file of a source, which the run may then not write.
    pub fn add_input(&self, path: &Path) -> io::Result<()> {
        self.check_input(path)?;
        self.0.lock().inputs.extend(identity(path).map(|file| (file, path.to_owned())));
        Ok(())
    }

    pub fn replaces_any(&self) -> bool {
        !self.0.lock().stagings.is_empty()
    }

    /// Refuses to read a file that the run writes.
    pub fn check_input(&self, path: &Path) -> io::Result<()> {
        let is_written = path.canonicalize().is_ok_and(|path| self.0.lock().writes(&path));
        if is_written { Err(refusal("this run writes it")) } else { Ok(()) }
    }

    /// Whether a canonical path is that of an output of the run, or of a store that is in use.
    pub fn is_own(&self, path: &Path) -> bool {
        self.0.lock().writes(path) || is_in_a_store(path)
    }

    /// Refuses to write a file that the run reads, or that is part of an open store.
    pub(crate) fn check_output(&self, path: &Path) -> io::Result<()> {
        self.0.lock().check_output(path)
    }

    /// Begins the file that will replace `target`, whose directory is canonical.
    pub(super) fn replace(&self, target: &Path) -> io::Result<Staged> {
        let _turn = Locked::directory(directory_of(target));
        self.0.lock().sweep(directory_of(target))?;
        self.replace_below(directory_of(target), target.file_name().unwrap_or_default())
    }

    /// Readies a canonical directory for any number of calls of `replace_below`.
    #[cfg(feature = "config")]
    pub fn enter(&self, directory: &Path) -> io::Result<()> {
        let (_turn, mut files) = (Locked::directory(directory), self.0.lock());
        files.sweep(directory).and_then(|()| files.staging(directory)).map(drop)
    }

    /// As `replace`, without listing the directory again. A link at the end is not followed.
    /// `name` may lead through folders, which are made.
    pub fn replace_below(&self, directory: &Path, name: &OsStr) -> io::Result<Staged> {
        let (mut files, target) = (self.0.lock(), &*directory.join(name));
        files.check_output(target)?;
        if files.writes(target) {
            return Err(refusal("another stage of this run writes it"));
        }
        let old = fs::symlink_metadata(target).ok().filter(|old| old.is_file());
        let opened = old.as_ref().map_or(Ok(None), |_| unless_faulty(File::open(target)))?;
        let is_appended_to = opened.is_some_and(|file| Locked::for_writing(file).is_none());
        if files.is_staged(target) || is_appended_to {
            return Err(taken_by_another_run());
        }
        let (staging, name) = (files.staging(directory)?, name.to_owned());
        staging::make_way(&staged_path(&staging.folder, OsStr::new("")), &name)?;
        let file = File::create_new(staged_path(&staging.folder, &name))?;
        let staged = Staged { file, name: StagedName { staging, name } };
        old.map_or(Ok(()), |old| staged.file.set_permissions(old.permissions()))?;
        Ok(staged)
    }

    /// Opens the file at `path`, which leads to `target`, or shares it if the run has it open.
    pub(super) fn append(&self, path: &Path, target: &Path) -> io::Result<Arc<Mutex<Appended>>> {
        let (_turn, mut files) = (Locked::directory(directory_of(target)), self.0.lock());
        if let Some(shared) = files.appended.get(target).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        files.sweep(directory_of(target))?;
        files.check_output(target)?;
        if files.writes(target) {
            return Err(refusal("another stage of this run writes it"));
        } else if files.is_staged(target) {
            return Err(taken_by_another_run());
        }
        let appended = Arc::new(Mutex::new(Appended::open(path)?));
        files.appended.retain(|_, appended| appended.strong_count() > 0);
        files.appended.insert(target.to_owned(), Arc::downgrade(&appended));
        Ok(appended)
    }

    /// Keeps a synced file until the run has ended. A message calls it `shown`.
    pub fn prepare(&self, staged: Staged, shown: &Path) {
        self.0.lock().prepared.push((shown.display().to_string(), staged.name));
    }

    pub(super) fn prepare_resumable(&self, file: Resumable, shown: &Path) {
        self.0.lock().resumable.push(resumable::kept_path(&file.staged.name.target()));
        self.prepare(file.staged, shown);
    }
}

impl Files {
    fn sweep(&mut self, directory: &Path) -> io::Result<()> {
        self.live.insert(directory.to_owned(), staging::sweep(directory)?);
        Ok(())
    }

    fn staging(&mut self, directory: &Path) -> io::Result<Arc<Staging>> {
        if let Some(staging) = self.stagings.get(directory) {
            return Ok(Arc::clone(staging));
        }
        let staging = Arc::new(Staging::create(directory)?);
        self.stagings.insert(directory.to_owned(), Arc::clone(&staging));
        Ok(staging)
    }

    fn writes(&self, target: &Path) -> bool {
        let own = self.stagings.get(directory_of(target));
        own.is_some_and(|own| has(&own.folder, target))
            || self.appended.get(target).is_some_and(|appended| appended.strong_count() > 0)
    }

    /// Whether any live run is to replace it.
    fn is_staged(&self, target: &Path) -> bool {
        self.live.get(directory_of(target)).into_iter().flatten().any(|live| has(live, target))
    }

    fn check_output(&self, path: &Path) -> io::Result<()> {
        let Some(file) = identity(path) else { return Ok(()) };
        if self.inputs.get(&file).is_some_and(|input| identity(input) == Some(file)) {
            return Err(refusal("this run reads it"));
        }
        if is_in_a_store(path) {
            return Err(refusal("it belongs to a store that is in use"));
        }
        Ok(())
    }
}

/// Its neighbours give an open SQLite file away. Opening it here would release its locks.
fn is_in_a_store(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let store = text.strip_suffix("-wal").or(text.strip_suffix("-shm")).unwrap_or(&text);
    ["", "-wal", "-shm"].iter().all(|end| Path::new(&format!("{store}{end}")).exists())
}

fn has(folder: &Path, target: &Path) -> bool {
    target.file_name().is_some_and(|name| staged_path(folder, name).exists())
}

impl RunResource for RunFiles {
    fn prepared(&self) -> Vec<(String, bool)> {
        let files = self.0.lock();
        files.prepared.iter().map(|(shown, file)| (shown.clone(), file.target().exists())).collect()
    }

    fn publish(&self) -> Result<(), BoxError> {
        let files = self.0.lock();
        let prepared = files.prepared.iter().map(|(_, it)| (&*it.staging, &*it.name));
        staging::publish(&prepared.collect::<Vec<_>>())?;
        files.resumable.iter().for_each(|kept| _ = fs::remove_file(kept));
        Ok(())
    }

    fn release(&self) {
        let Files { prepared, stagings, .. } = std::mem::take(&mut *self.0.lock());
        drop(prepared);
        // The first holds the decision, so it goes last.
        stagings.into_values().rev().for_each(drop);
    }
}

/// A new file that is not in its place yet. Dropping it removes it.
pub(crate) struct Staged {
    pub file: File,
    name: StagedName,
}

impl Staged {
    pub(super) fn path(&self) -> PathBuf {
        staged_path(&self.name.staging.folder, &self.name.name)
    }

    /// Puts a synced file in place now, whatever becomes of the run.
    #[cfg(all(feature = "config", feature = "image"))]
    pub fn publish(self) -> io::Result<()> {
        drop(self.file);
        staging::publish(&[(&self.name.staging, &self.name.name)])
    }
}

struct StagedName {
    staging: Arc<Staging>,
    name: OsString,
}

impl StagedName {
    fn target(&self) -> PathBuf {
        directory_of(&self.staging.folder).join(&self.name)
    }
}

impl Drop for StagedName {
    fn drop(&mut self) {
        if !self.staging.is_left() {
            let _ = fs::remove_file(staged_path(&self.staging.folder, &self.name));
        }
    }
}
