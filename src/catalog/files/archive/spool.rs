//! The hidden folder in which a writer's records wait, and the way from there to a file. All of it blocks.
//!
//! | entry | holds |
//! | --- | --- |
//! | `lock` | nothing; it is locked while the run lives |
//! | `ID.spool` | the records of one file. Any behind the committed length are void |
//! | `ID.ready` | that file, whole once its spool is gone |
//! | `ID.list` | the batches that one stage has committed, for a run that has no state to say so |
//!
//! Each step of publishing is one rename or removal, so any later run completes it, and only once.

use std::collections::BTreeSet;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::extend::fs::{self, File};
use crate::extend::{HashMap, RunResource, random};
use crate::stages::files::cannot;
use crate::stages::files::outputs::Locked;
use crate::stages::files::place::{directory_of, sync_directory};
use crate::sync::Mutex;

/// What makes a file of a spool. Stores hold these names, and those of the next two.
#[derive(Clone, Serialize, Deserialize)]
pub(in super::super) enum Finish {
    Copy,
    Gzip,
    #[cfg(feature = "parquet")]
    Parquet(crate::data::formats::parquet::Table),
}

/// One file to be.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Part {
    pub spool: PathBuf,
    pub length: u64,
    /// Within the folder that has the spools' own.
    pub name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Batch {
    pub finish: Finish,
    pub parts: Vec<Part>,
}

/// Gives `None` for a file that is not there.
fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Part {
    pub fn root(&self) -> &Path {
        directory_of(directory_of(&self.spool))
    }

    pub fn append(&self, bytes: &[u8], is_synced: bool) -> io::Result<()> {
        let is_new = self.length == bytes.len() as u64;
        let mut file = File::options().append(true).create(is_new).open(&self.spool)?;
        file.write_all(bytes)?;
        if is_synced { file.sync_data() } else { Ok(()) }
    }

    /// Writes the whole file, and syncs it.
    pub fn write_to(&self, to: &mut File, finish: &Finish) -> io::Result<()> {
        const BUFFER: usize = 256 << 10;
        let from = File::open(&self.spool)?;
        if from.metadata()?.len() < self.length {
            return Err(io::Error::other(format!("{:?} has been cut short", self.spool)));
        }
        let mut from = BufReader::with_capacity(BUFFER, from.take(self.length));
        let mut out = BufWriter::with_capacity(BUFFER, &mut *to);
        match finish {
            Finish::Copy => drop(io::copy(&mut from, &mut out)?),
            Finish::Gzip => {
                let mut packed = GzEncoder::new(&mut out, Compression::default());
                io::copy(&mut from, &mut packed).and_then(|_| packed.try_finish())?;
            }
            #[cfg(feature = "parquet")]
            Finish::Parquet(table) => table.write(from, &mut out)?,
        }
        out.flush()?;
        drop(out);
        to.sync_all()
    }

    fn make_ready(&self, finish: &Finish) -> io::Result<()> {
        if if_there(fs::metadata(&self.spool))?.is_none() {
            return Ok(());
        }
        self.write_to(&mut File::create(self.spool.with_extension("ready"))?, finish)
    }

    /// Adds the folders that it has changed.
    fn put_in_place(&self, changed: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        let (ready, target) = (self.spool.with_extension("ready"), self.root().join(&self.name));
        if if_there(fs::metadata(&ready))?.is_none() {
            return Ok(());
        }
        fs::create_dir_all(directory_of(&target))?;
        if if_there(fs::symlink_metadata(&target))?.is_some() && !is_same(&ready, &target)? {
            return Err(io::Error::other("there is such a file already. Move it away"));
        }
        fs::rename(&ready, &target)?;
        let folders = target.ancestors().skip(1).take_while(|it| it.starts_with(self.root()));
        changed.extend(folders.map(Path::to_owned));
        // After a power cut both names may lead to it, and then a rename leaves both.
        if_there(fs::remove_file(&ready)).map(drop)
    }
}

fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    Ok(fs::metadata(one)?.len() == fs::metadata(other)?.len() && fs::read(one)? == fs::read(other)?)
}

impl Batch {
    /// Makes each part a file, unless that has been done.
    pub fn publish(&self) -> io::Result<()> {
        let Some(first) = self.parts.first() else { return Ok(()) };
        let each = |step: &mut dyn FnMut(&Part) -> io::Result<()>| {
            self.parts.iter().try_for_each(|part| {
                step(part)
                    .map_err(|error| cannot("write", part.root().join(&part.name).display(), error))
            })
        };
        let (spools, mut changed) = (directory_of(&first.spool), BTreeSet::new());
        each(&mut |part| part.make_ready(&self.finish))?;
        sync_directory(spools)?;
        each(&mut |part| if_there(fs::remove_file(&part.spool)).map(drop))?;
        sync_directory(spools)?;
        each(&mut |part| part.put_in_place(&mut changed))?;
        changed.iter().map(PathBuf::as_path).chain([spools]).try_for_each(sync_directory)
    }
}

/// The folders that a run holds, so that a stage which an edit adds can share one.
#[derive(Default)]
pub(super) struct Held(Mutex<HashMap<PathBuf, Weak<Folder>>>);

impl RunResource for Held {}

pub(super) struct Folder {
    path: PathBuf,
    _lock: Locked,
}

impl Held {
    /// Also says whether another stage of the run has it.
    pub fn take(&self, root: &Path, digest: u64) -> io::Result<(Arc<Folder>, bool)> {
        let (path, mut all) = (root.join(format!(".teejoin-spool-{digest:016x}")), self.0.lock());
        if let Some(shared) = all.get(&path).and_then(Weak::upgrade) {
            return Ok((shared, true));
        }
        let _turn = Locked::directory(root);
        if if_there(fs::metadata(&path))?.is_none() {
            fs::create_private_dir(&path)?;
        }
        root.ancestors().try_for_each(sync_directory)?;
        let lock = Locked::new(File::options().append(true).create(true).open(path.join("lock"))?);
        let lock = lock.ok_or_else(|| io::Error::other("another run is writing it"))?;
        let folder = Arc::new(Folder { path: path.clone(), _lock: lock });
        all.insert(path, Arc::downgrade(&folder));
        Ok((folder, false))
    }
}

impl Folder {
    pub fn root(&self) -> &Path {
        directory_of(&self.path)
    }

    /// A path in it that nothing has.
    pub fn fresh(&self, extension: &str) -> PathBuf {
        self.path.join(format!("{:016x}.{extension}", random()))
    }

    pub fn sync(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn entries(&self) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.path.clone())?.map(|entry| entry.map(|it| it.path()));
        let mut paths: Vec<_> = entries.collect::<io::Result<_>>()?;
        paths.retain(|path| path.extension().is_some());
        Ok(paths)
    }

    /// Publishes what earlier runs have listed, and removes the rest.
    pub fn clear_up(&self) -> io::Result<()> {
        let is_a_list = |path: &&PathBuf| path.extension().is_some_and(|it| it == "list");
        for list in self.entries()?.iter().filter(is_a_list) {
            let batches: Vec<Batch> = ciborium::from_reader(&fs::read(list)?[..])
                .map_err(|why| io::Error::other(format!("{list:?} is damaged: {why}")))?;
            batches.into_iter().try_for_each(|batch| self.adopt(batch).publish())?;
        }
        self.entries()?.iter().try_for_each(fs::remove_file)
    }

    /// The folder may have been moved since the batch was saved.
    pub fn adopt(&self, mut batch: Batch) -> Batch {
        for Part { spool, .. } in &mut batch.parts {
            if directory_of(spool).file_name() == self.path.file_name()
                && !directory_of(spool).exists()
            {
                *spool = self.path.join(spool.file_name().unwrap_or_default());
            }
        }
        batch
    }

    /// Replaces a list in one step, or removes it if it is empty.
    pub fn write_list(&self, list: &Path, batches: &[Batch]) -> io::Result<()> {
        if batches.is_empty() {
            return if_there(fs::remove_file(list)).map(drop);
        }
        let (draft, mut bytes) = (list.with_extension("draft"), Vec::new());
        ciborium::into_writer(batches, &mut bytes).map_err(io::Error::other)?;
        let mut file = File::create(&draft)?;
        file.write_all(&bytes).and_then(|()| file.sync_data())?;
        fs::rename(&draft, list).and_then(|()| self.sync())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _turn = Locked::directory(self.root());
        if self.entries().is_ok_and(|left| left.is_empty()) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
