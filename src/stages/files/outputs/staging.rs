//! The hidden folder in which a run's new files wait, beside those that they will replace.
//!
//! | entry | holds |
//! | --- | --- |
//! | `lock` | nothing; it is locked while the run lives |
//! | `new/NAME` | the file that is to become `../NAME` |
//! | `old/NAME` | a link to the file that it replaces, in case another cannot be put in place |
//! | `members` | the paths of all the run's staging folders, each ending in a NUL |
//! | `decided` | nothing; once the first member has it, all the files must appear |
//!
//! Whoever finds the folder of a dead run completes its decision, or else discards it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::lock::Locked;
use crate::stages::files::cannot;
use crate::stages::files::place::{directory_of, is_own, sync_directory};

const PREFIX: &str = ".teejoin-partial-";
const LOCK: &str = "lock";
const NEW: &str = "new";
const OLD: &str = "old";
const MEMBERS: &str = "members";
const DECIDED: &str = "decided";

pub(crate) fn is_staging(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Where the file `name` waits in a staging `folder`.
pub(super) fn staged_path(folder: &Path, name: &OsStr) -> PathBuf {
    folder.join(NEW).join(name)
}

/// A live run's folder. Dropping it removes what has not been published.
pub(super) struct Staging {
    pub folder: PathBuf,
    _lock: Option<Locked>,
}

impl Staging {
    pub fn create(directory: &Path) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        // Nobody who may not read an old file gets a moment in which to open the new one.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let folder = directory.join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        builder.create(&folder)?;
        let mut staging = Self { folder, _lock: None };
        staging._lock = Locked::new(File::create_new(staging.folder.join(LOCK))?);
        fs::create_dir(staging.folder.join(NEW))?;
        Ok(staging)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self._lock = None;
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Clears up after the dead runs that wrote in `directory`, and gives the folders of the live ones.
pub(super) fn sweep(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut live = Vec::new();
    // One may write in a directory without the right to list it.
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| is_staging(&entry.file_name())) {
        let (folder, Ok(found)) = (entry.path(), entry.metadata()) else { continue };
        let lock = File::options().write(true).open(folder.join(LOCK)).map(Locked::new);
        match lock {
            Ok(None) => live.push(folder),
            Ok(Some(lock)) if !lock.is_sure => {}
            // In a shared directory, another user's folder could say anything.
            _ if !is_own(&found) => {}
            _ if found.is_dir() => recover(&folder)?,
            _ => drop(fs::remove_file(&folder)),
        }
    }
    Ok(live)
}

fn recover(folder: &Path) -> io::Result<()> {
    let list = fs::read(folder.join(MEMBERS)).unwrap_or_default();
    let members =
        list.split_inclusive(|&byte| byte == 0).filter_map(|path| path.strip_suffix(&[0]));
    let members: Vec<_> = members.map(path_from).collect();
    let is_decided = |first: &Path| first.join(DECIDED).exists();
    if is_decided(folder) || members.first().is_some_and(|first| is_decided(first)) {
        // It is not among them if its directory has been moved.
        for member in members.iter().map(PathBuf::as_path).chain([folder]) {
            for (staged, target) in waiting_in(member) {
                match fs::rename(staged, &target) {
                    // Another run is doing the same.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => {
                        let what = format!("{}, which a killed run had finished", target.display());
                        return Err(cannot("replace", what, error));
                    }
                    Ok(()) => {
                        tracing::warn!(file = %target.display(), "published for a killed run")
                    }
                }
            }
            sync_directory(directory_of(member));
        }
        let is_ours = |member: &&PathBuf| member.file_name().is_some_and(is_staging);
        members.iter().rev().filter(is_ours).for_each(|member| drop(fs::remove_dir_all(member)));
    }
    let _ = fs::remove_dir_all(folder);
    Ok(())
}

fn path_from(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// Each file in a staging folder, with the path that it is to have.
fn waiting_in(folder: &Path) -> Vec<(PathBuf, PathBuf)> {
    let entries = fs::read_dir(folder.join(NEW)).into_iter().flatten().flatten();
    entries.map(|entry| (entry.path(), directory_of(folder).join(entry.file_name()))).collect()
}

/// Puts `files` in place, each given by its staging folder and its name: all of them, or none.
pub(super) fn publish(files: &[(&Path, &OsStr)]) -> io::Result<()> {
    let mut members: Vec<_> = files.iter().map(|(folder, _)| *folder).collect();
    members.sort();
    members.dedup();
    // One rename is its own decision.
    if files.len() > 1 {
        decide(&members, files).map_err(|error| cannot("write in", members[0].display(), error))?;
    }
    let target = |folder, name| directory_of(folder).join(name);
    for (done, &(folder, name)) in files.iter().enumerate() {
        let Err(error) = fs::rename(staged_path(folder, name), target(folder, name)) else {
            continue;
        };
        let _ = fs::remove_file(members[0].join(DECIDED));
        let stuck = files[..done].iter().filter(|&&(folder, name)| restore(folder, name).is_err());
        let stuck: Vec<_> = stuck.map(|&(folder, name)| target(folder, name)).collect();
        let error = cannot("replace", target(folder, name).display(), error);
        return Err(match stuck.is_empty() {
            true => error,
            false => io::Error::other(format!("{error}; already replaced: {stuck:?}")),
        });
    }
    members.iter().for_each(|member| sync_directory(directory_of(member)));
    Ok(())
}

fn decide(members: &[&Path], files: &[(&Path, &OsStr)]) -> io::Result<()> {
    let paths = members.iter().map(|member| member.as_os_str().as_encoded_bytes());
    let list: Vec<u8> = paths.flat_map(|path| path.iter().copied().chain([0])).collect();
    for member in members {
        fs::create_dir(member.join(OLD))?;
        let mut file = File::create(member.join(MEMBERS))?;
        file.write_all(&list).and_then(|()| file.sync_all())?;
        [&member.join(NEW), *member, directory_of(member)].into_iter().for_each(sync_directory);
    }
    for &(folder, name) in files {
        let kept = folder.join(OLD).join(name);
        match fs::hard_link(directory_of(folder).join(name), &kept) {
            // A folder in the link's place says that there was a file, and it cannot come back.
            Err(error) if error.kind() != io::ErrorKind::NotFound => fs::create_dir(kept)?,
            _ => {}
        }
    }
    File::create(members[0].join(DECIDED))?;
    sync_directory(members[0]);
    Ok(())
}

/// Takes back a file that has been put in place.
fn restore(folder: &Path, name: &OsStr) -> io::Result<()> {
    let (kept, target) = (folder.join(OLD).join(name), directory_of(folder).join(name));
    match fs::symlink_metadata(&kept) {
        Ok(_) => fs::rename(kept, target),
        Err(_) => fs::remove_file(target),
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
        decide(&members, &[(members[0], name), (members[1], name)]).unwrap();
        if !is_decided {
            fs::remove_file(members[0].join(DECIDED)).unwrap();
        }
        for folder in &members[..renamed] {
            fs::rename(staged_path(folder, name), directory_of(folder).join(name)).unwrap();
        }
        directories
    }

    fn contents(directory: &tempfile::TempDir) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        entries.map(|path| fs::read_to_string(path).unwrap_or("a folder".into())).collect()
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
    fn a_crash_before_the_decision_leaves_the_old_files() {
        let directories = crashed(false, 0);
        directories.iter().for_each(|directory| drop(sweep(directory.path()).unwrap()));
        assert_eq!(directories.each_ref().map(contents), [["old"], ["old"]]);
    }
}
