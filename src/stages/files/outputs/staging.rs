//! The hidden folder in which a run's new files wait, beside those that they will replace.
//!
//! | entry | holds |
//! | --- | --- |
//! | `lock` | nothing; it is locked while the run lives |
//! | `new/NAME` | the file that is to become `../NAME` |
//! | `old/NAME` | a link to the file that it replaces, in case another cannot be put in place |
//! | `members` | the paths of all the run's staging folders, each ending in a NUL |
//! | `decided` | nothing; once the first member has it, all the files must appear |
//! | `refused/NAME` | a decided file that could not take its place. The folder stays, for the user |
//!
//! A `NAME` may lead through folders. Whoever finds the folder of a dead run completes its decision, or else discards it. So while
//! a decision may be on the disk, each new file is in its place, in `new` or in `refused`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::DirEntry;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::lock::Locked;
use crate::extend::fs::{self, File};
use crate::extend::random;
use crate::stages::files::cannot;
use crate::stages::files::place::{directory_of, is_fault, is_own, sync_directory, unless_faulty};
use crate::sync::{AtomicBool, Ordering};

const PREFIX: &str = ".teejoin-partial-";
const LOCK: &str = "lock";
const NEW: &str = "new";
const OLD: &str = "old";
const MEMBERS: &str = "members";
const DECIDED: &str = "decided";
const REFUSED: &str = "refused";

pub(crate) fn is_staging(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Where the file `name` waits in a staging `folder`.
pub(super) fn staged_path(folder: &Path, name: &OsStr) -> PathBuf {
    folder.join(NEW).join(name)
}

/// The folders on the way from `base` to each of `names`, and `base` itself, the outer ones first.
fn folders_to<'a>(base: &Path, names: impl Iterator<Item = &'a OsStr>) -> BTreeSet<PathBuf> {
    let inner = names.flat_map(|name| Path::new(name).ancestors().skip(1));
    let inner = inner.filter(|it| !it.as_os_str().is_empty()).map(|it| base.join(it));
    inner.chain([base.to_owned()]).collect()
}

/// Makes the folders that a file `name` within `base` is in.
pub(super) fn make_way(base: &Path, name: &OsStr) -> io::Result<()> {
    let inner = Path::new(name).parent().filter(|it| !it.as_os_str().is_empty());
    inner.map_or(Ok(()), |inner| fs::create_dir_all(base.join(inner)))
}

/// The names of the files within `base`, at any depth.
fn files_in(base: &Path) -> io::Result<Vec<OsString>> {
    let (mut files, mut due) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = due.pop() {
        for entry in entries_of(&base.join(&inner))? {
            let entry = entry?;
            match (inner.join(entry.file_name()), entry.file_type()?.is_dir()) {
                (folder, true) => due.push(folder),
                (file, false) => files.push(file.into()),
            }
        }
    }
    Ok(files)
}

/// A live run's folder. Dropping it removes what has not been published.
pub(super) struct Staging {
    pub folder: PathBuf,
    _lock: Option<Locked>,
    /// It holds a decision that could be neither completed nor taken back.
    is_left: AtomicBool,
}

impl Staging {
    pub fn create(directory: &Path) -> io::Result<Self> {
        let folder = directory.join(format!("{PREFIX}{:016x}", random()));
        // Nobody who may not read an old file gets a moment in which to open the new one.
        fs::create_private_dir(&folder)?;
        let mut staging = Self { folder, _lock: None, is_left: AtomicBool::new(false) };
        staging._lock = Locked::new(File::create_new(staging.folder.join(LOCK))?);
        fs::create_dir(staging.folder.join(NEW))?;
        Ok(staging)
    }

    /// Whether it stays as it is, for the next run to find.
    pub fn is_left(&self) -> bool {
        self.is_left.load(Ordering::Relaxed)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self._lock = None;
        if !self.is_left() {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

/// None if it is missing. One may also write in a directory without the right to list it.
fn entries_of(directory: &Path) -> io::Result<impl Iterator<Item = io::Result<DirEntry>>> {
    let entries = unless_faulty(fs::read_dir(directory))?.into_iter().flatten();
    Ok(entries.filter_map(|entry| unless_faulty(entry).transpose()))
}

/// Clears up after the dead runs that wrote in `directory`, and gives the folders of the live ones.
pub(super) fn sweep(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut live = Vec::new();
    for entry in entries_of(directory)? {
        let Some(entry) = Some(entry?).filter(|it| is_staging(&it.file_name())) else { continue };
        let (folder, Some(found)) = (entry.path(), unless_faulty(entry.metadata())?) else {
            continue;
        };
        let lock = unless_faulty(File::options().write(true).open(folder.join(LOCK)))?;
        match lock.map(Locked::new) {
            Some(None) => live.push(folder),
            Some(Some(lock)) if !lock.is_sure => {}
            // In a shared directory, another user's folder could say anything.
            _ if !is_own(&found) => {}
            _ if found.is_dir() => recover(&folder).map_err(|error| {
                cannot("clear up", format!("{}, which a run has left", folder.display()), error)
            })?,
            _ => drop(fs::remove_file(&folder)),
        }
    }
    Ok(live)
}

fn recover(folder: &Path) -> io::Result<()> {
    let list = unless_faulty(fs::read(folder.join(MEMBERS)))?.unwrap_or_default();
    let members =
        list.split_inclusive(|&byte| byte == 0).filter_map(|path| path.strip_suffix(&[0]));
    let members: Vec<_> = members.map(path_from).collect();
    // The run may have been killed before it synced its decision, or the taking back of that.
    members.first().map_or(Ok(()), |first| sync_directory(first))?;
    let is_decided =
        |first: &Path| unless_faulty(fs::metadata(first.join(DECIDED))).map(|it| it.is_some());
    if is_decided(folder)? || members.first().map_or(Ok(false), |first| is_decided(first))? {
        // It is not among them if its directory has been moved.
        members.iter().map(PathBuf::as_path).chain([folder]).try_for_each(complete)?;
        let is_ours = |member: &&PathBuf| member.file_name().is_some_and(is_staging);
        members.iter().rev().filter(is_ours).for_each(|member| discard(member));
    }
    discard(folder);
    Ok(())
}

fn discard(folder: &Path) {
    if !folder.join(REFUSED).exists() {
        let _ = fs::remove_dir_all(folder);
    }
}

/// Puts the files of a dead run's folder in place.
fn complete(folder: &Path) -> io::Result<()> {
    let waiting = folder.join(NEW);
    let names = files_in(&waiting)?;
    for name in &names {
        let (staged, target) = (waiting.join(name), directory_of(folder).join(name));
        unless_faulty(make_way(directory_of(folder), name))?;
        // If both names lead to one file, the rename leaves both, and it would be published again.
        match fs::rename(&staged, &target).and_then(|()| unless_faulty(fs::remove_file(&staged))) {
            // Another run is doing the same.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if is_fault(&error) => {
                return Err(cannot("replace", target.display(), error));
            }
            // Trying again would hold up every later run, or one day replace a newer file.
            Err(error) => {
                let kept = unless_faulty(set_aside(folder, name))?.unwrap_or(staged);
                tracing::warn!(
                    "cannot replace {target:?} for an earlier run: {error}. See {kept:?}"
                );
            }
            Ok(_) => tracing::warn!(file = %target.display(), "published for a killed run"),
        }
    }
    let bases = [directory_of(folder), &waiting, &folder.join(REFUSED)];
    let mut changed = bases.into_iter().flat_map(|it| folders_to(it, names.iter().map(|it| &**it)));
    changed.try_for_each(|folder| sync_directory(&folder))
}

/// Gives the file's new path.
fn set_aside(folder: &Path, name: &OsStr) -> io::Result<PathBuf> {
    fs::create_dir_all(folder.join(REFUSED))?;
    make_way(&folder.join(REFUSED), name)?;
    sync_directory(folder)?;
    let kept = folder.join(REFUSED).join(name);
    fs::rename(staged_path(folder, name), &kept).map(|()| kept)
}

fn path_from(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// Puts `files` in place, each given by its staging folder and its name: all of them, or none.
pub(super) fn publish(staged: &[(&Staging, &OsStr)]) -> io::Result<()> {
    let files: Vec<_> = staged.iter().map(|&(staging, name)| (&*staging.folder, name)).collect();
    let mut members: Vec<_> = files.iter().map(|(folder, _)| *folder).collect();
    members.sort();
    members.dedup();
    let target = |folder, name| directory_of(folder).join(name);
    let put_in_place = |&(folder, name): &(_, _)| {
        let renamed = make_way(directory_of(folder), name)
            .and_then(|()| fs::rename(staged_path(folder, name), target(folder, name)));
        renamed.map_err(|error| cannot("replace", target(folder, name).display(), error))
    };
    let sync = |member: &&Path| {
        folders_to(directory_of(member), names_in(member, &files)).iter().try_for_each(
            |directory| {
                sync_directory(directory)
                    .map_err(|error| cannot("sync", directory.display(), error))
            },
        )
    };
    let with = |error: io::Error, what| io::Error::new(error.kind(), format!("{error}; {what}"));
    // One rename is its own decision.
    if files.len() <= 1 {
        files.iter().try_for_each(put_in_place)?;
        let synced = members.iter().try_for_each(sync);
        return synced
            .map_err(|it| with(it, "the file is replaced, but a crash may undo that".into()));
    }
    let in_first = |error| cannot("write in", members[0].display(), error);
    prepare(&members, &files).map_err(in_first)?;
    let mut done = 0;
    let published = decide(members[0]).map_err(in_first).and_then(|()| {
        files.iter().try_for_each(|file| put_in_place(file).map(|()| done += 1))?;
        members.iter().try_for_each(sync)
    });
    let Err(error) = published else { return Ok(()) };
    let stuck = files[..done].iter().filter(|&&(folder, name)| restore(folder, name).is_err());
    let stuck: Vec<_> = stuck.map(|&(folder, name)| target(folder, name)).collect();
    if stuck.is_empty() && revoke(&members, &files).is_ok() {
        return Err(error);
    }
    staged.iter().for_each(|(staging, _)| staging.is_left.store(true, Ordering::Relaxed));
    let outlook = format!("the next run there may yet publish the files that wait in {members:?}");
    Err(with(error, format!("{outlook}. Already replaced: {stuck:?}")))
}

fn names_in<'a>(member: &Path, files: &[(&Path, &'a OsStr)]) -> impl Iterator<Item = &'a OsStr> {
    files.iter().filter(move |(folder, _)| *folder == member).map(|(_, name)| *name)
}

/// Makes durable all that a decision needs to be completed.
fn prepare(members: &[&Path], files: &[(&Path, &OsStr)]) -> io::Result<()> {
    let paths = members.iter().map(|member| member.as_os_str().as_encoded_bytes());
    let list: Vec<u8> = paths.flat_map(|path| path.iter().copied().chain([0])).collect();
    for member in members {
        fs::create_dir(member.join(OLD))?;
        let mut file = File::create(member.join(MEMBERS))?;
        file.write_all(&list).and_then(|()| file.sync_all())?;
        let waiting = folders_to(&member.join(NEW), names_in(member, files));
        let all = waiting.iter().map(PathBuf::as_path).chain([*member, directory_of(member)]);
        all.into_iter().try_for_each(sync_directory)?;
    }
    for &(folder, name) in files {
        let kept = folder.join(OLD).join(name);
        make_way(&folder.join(OLD), name)?;
        match fs::hard_link(directory_of(folder).join(name), &kept) {
            // A folder in the link's place says that there was a file, and it cannot come back.
            Err(error) if error.kind() != io::ErrorKind::NotFound => fs::create_dir(kept)?,
            _ => {}
        }
    }
    Ok(())
}

fn decide(first: &Path) -> io::Result<()> {
    File::create(first.join(DECIDED))?;
    sync_directory(first)
}

/// Takes a file that has been put in place back to its staging folder.
fn restore(folder: &Path, name: &OsStr) -> io::Result<()> {
    let (kept, target) = (folder.join(OLD).join(name), directory_of(folder).join(name));
    match unless_faulty(fs::symlink_metadata(&kept))? {
        None => fs::rename(target, staged_path(folder, name)),
        Some(found) if found.is_dir() => Err(io::ErrorKind::Unsupported.into()),
        Some(_) => {
            fs::hard_link(&target, staged_path(folder, name))?;
            sync_directory(directory_of(&staged_path(folder, name)))?;
            fs::rename(kept, target)
        }
    }
}

/// Takes back a decision, once none of its files is in place.
fn revoke(members: &[&Path], files: &[(&Path, &OsStr)]) -> io::Result<()> {
    for member in members {
        for base in [directory_of(member), &member.join(NEW)] {
            folders_to(base, names_in(member, files))
                .iter()
                .try_for_each(|it| sync_directory(it))?;
        }
    }
    match fs::remove_file(members[0].join(DECIDED)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => sync_directory(members[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two directories, each with an old file `f` and a dead run's new one, of which the first
    /// `renamed` are in place.
    fn crashed(is_decided: bool, renamed: usize) -> [tempfile::TempDir; 2] {
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (name, mut folders) = (OsStr::new("f"), Vec::new());
        for directory in &directories {
            fs::write(directory.path().join(name), "old").unwrap();
            let mut staging =
                std::mem::ManuallyDrop::new(Staging::create(directory.path()).unwrap());
            fs::write(staged_path(&staging.folder, name), "new").unwrap();
            staging._lock = None;
            folders.push(staging.folder.clone());
        }
        let members: Vec<_> = folders.iter().map(PathBuf::as_path).collect();
        prepare(&members, &[(members[0], name), (members[1], name)]).unwrap();
        if is_decided {
            decide(members[0]).unwrap();
        }
        for folder in &members[..renamed] {
            fs::rename(staged_path(folder, name), directory_of(folder).join(name)).unwrap();
        }
        directories
    }

    fn contents(directory: &tempfile::TempDir) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        entries.map(|path| std::fs::read_to_string(path).unwrap_or("a folder".into())).collect()
    }

    #[test]
    fn a_crash_after_the_decision_is_completed_from_either_directory() {
        for (renamed, found_in) in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)] {
            let directories = crashed(true, renamed);
            assert!(sweep(directories[found_in].path()).unwrap().is_empty());
            assert_eq!(directories.each_ref().map(contents), [["new"], ["new"]]);
        }
    }

    #[test]
    fn a_decided_file_that_cannot_take_its_place_is_set_aside_and_holds_up_no_run() {
        for (blocked, found_in) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let directories = crashed(true, 0);
            let (directory, target) =
                (&directories[blocked], directories[blocked].path().join("f"));
            fs::remove_file(&target).and_then(|()| fs::create_dir(&target)).unwrap();
            assert!(sweep(directories[found_in].path()).unwrap().is_empty());
            assert_eq!(contents(&directories[1 - blocked]), ["new"]);

            fs::remove_dir(&target).and_then(|()| fs::write(&target, "newer")).unwrap();
            assert!(sweep(directory.path()).unwrap().is_empty());
            assert_eq!(fs::read(&target).unwrap(), b"newer");
            let mut entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
            let folder = entries.find(|path| path.is_dir()).unwrap();
            assert_eq!(fs::read(folder.join(REFUSED).join("f")).unwrap(), b"new");
        }
    }

    #[test]
    fn a_crash_before_the_decision_leaves_the_old_files() {
        let directories = crashed(false, 0);
        directories.iter().for_each(|directory| drop(sweep(directory.path()).unwrap()));
        assert_eq!(directories.each_ref().map(contents), [["old"], ["old"]]);
    }
}
