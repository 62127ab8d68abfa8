//! An open destination. Writing and syncing block.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::gzip;
use super::outputs::{Appended, Journal, Repair, Resumable, Staged, ends_in_a_line, work_is_gone};
use crate::extend::fs::File;
use crate::sync::Mutex;

pub(super) enum Target {
    Staged(Staged),
    Resumable(Resumable),
    Appended(Arc<Mutex<Appended>>),
    Journaled(Journaled),
    InPlace(File),
    /// Opening it waits for a reader.
    UnopenedPipe(PathBuf),
    Stdout,
    Stderr,
}

/// An appended file whose bytes wait until the store has a note of them.
pub(super) struct Journaled {
    file: Arc<Mutex<Appended>>,
    pub journal: Journal,
    /// As for [`Appended::write`].
    waiting: Option<(Vec<u8>, Vec<u8>, Repair)>,
    noted: Vec<u8>,
}

impl Journaled {
    pub fn new(file: Arc<Mutex<Appended>>, journal: Journal) -> Self {
        Self { file, journal, waiting: None, noted: Vec::new() }
    }

    /// Writes what has been noted. If more waits, gives the note to store before the next call.
    fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut file = self.file.lock();
        if !self.noted.is_empty() && file.append(&[&std::mem::take(&mut self.noted)])? {
            self.waiting = None;
        }
        let Some((header, bytes, repair)) = &self.waiting else { return Ok(None) };
        let found = file.make_ready(*repair)?;
        self.noted = [if found.len() == 0 { &header[..] } else { &[] }, bytes].concat();
        self.journal.add(&found, &self.noted);
        Ok(Some(self.journal.note()))
    }

    /// A job's file must then have all that the job has committed.
    pub fn cut(&mut self, is_a_job: bool) -> io::Result<()> {
        let path = self.file.lock().path().to_owned();
        self.journal.cut(&path)?;
        if is_a_job && !self.journal.is_intact(&path)? { Err(work_is_gone()) } else { Ok(()) }
    }
}

impl Target {
    pub fn is_appended(&self) -> bool {
        matches!(self, Self::Appended(_) | Self::Journaled(_))
    }

    pub fn write(&mut self, header: &[u8], bytes: &[u8], repair: Repair) -> io::Result<()> {
        match self {
            Self::Staged(Staged { file, .. }) | Self::InPlace(file) => file.write_all(bytes),
            Self::Resumable(file) => file.write(bytes),
            Self::Appended(_) | Self::Journaled(_) if bytes.is_empty() => Ok(()),
            Self::Appended(file) => file.lock().write(header, bytes, repair),
            Self::Journaled(Journaled { waiting, .. }) => {
                waiting
                    .get_or_insert_with(|| (header.to_vec(), Vec::new(), repair))
                    .1
                    .extend(bytes);
                Ok(())
            }
            Self::UnopenedPipe(path) => {
                *self = Self::InPlace(File::options().write(true).open(path)?);
                self.write(header, bytes, repair)
            }
            Self::Stdout => write_and_flush(io::stdout().lock(), bytes),
            Self::Stderr => write_and_flush(io::stderr().lock(), bytes),
        }
    }

    /// Call it after a write until it gives no note to store first.
    pub fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Self::Journaled(file) = self { file.advance() } else { Ok(None) }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        match self {
            Self::Staged(staged) | Self::Resumable(Resumable { staged, .. }) => {
                staged.file.sync_all()
            }
            Self::Appended(file) | Self::Journaled(Journaled { file, .. }) => file.lock().sync(),
            Self::InPlace(file) if file.metadata()?.is_file() => file.sync_all(),
            // Its reader waits for the end, even if nothing comes.
            Self::UnopenedPipe(_) => self.write(&[], &[], leave),
            Self::InPlace(_) | Self::Stdout | Self::Stderr => Ok(()),
        }
    }
}

fn leave(_: &Path, _: &File) -> io::Result<()> {
    Ok(())
}

fn end_the_line(path: &Path, mut file: &File) -> io::Result<()> {
    file.write_all(if ends_in_a_line(path)? { b"\n" } else { b"" })
}

fn write_and_flush(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).and_then(|()| to.flush())
}

pub(super) struct Sink {
    pub target: Target,
    for_lines: bool,
    gzip: Option<gzip::Members>,
}

impl Sink {
    pub fn new(target: Target, for_lines: bool, is_gzipped: bool) -> Self {
        Self { target, for_lines, gzip: is_gzipped.then(gzip::Members::new) }
    }

    /// `header` is what earlier writes have put at the file's start, and a new file needs too.
    pub fn write(&mut self, header: &[u8], bytes: &[u8]) -> io::Result<()> {
        if let Some(members) = &mut self.gzip {
            return members.write(&mut self.target, header, bytes);
        }
        self.target.write(header, bytes, if self.for_lines { end_the_line } else { leave })
    }

    /// Writes what it has kept back.
    pub fn flush(&mut self) -> io::Result<()> {
        self.gzip.as_mut().map_or(Ok(()), |members| members.end(&mut self.target))
    }

    /// Has its file go on from the last commit, and be fit to be taken back to a later one.
    /// `state` is what [`state`](Self::state) gave for that commit, and `note` is the last one stored.
    pub fn resume(
        mut self,
        state: Option<&[u8]>,
        note: &[u8],
        cuts: bool,
        is_a_job: bool,
    ) -> io::Result<Self> {
        let numbers =
            state.map(|state| state.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
        let numbers: Vec<_> = numbers.into_iter().flatten().collect();
        self.target = match self.target {
            Target::Appended(file) | Target::Journaled(Journaled { file, .. }) => {
                let note = if cuts || state.is_some() { note } else { &[] };
                let mut file = Journaled::new(file, Journal::new(note, numbers.first().copied()));
                if cuts {
                    file.cut(is_a_job)?;
                }
                Target::Journaled(file)
            }
            Target::Staged(staged) => {
                let progress = numbers.first_chunk().map(|&[length, sum]| (length, sum as u32));
                Target::Resumable(Resumable::new(staged, progress)?)
            }
            Target::Resumable(_) => {
                return Err(io::Error::other("records were lost. Run the job again"));
            }
            other => other,
        };
        Ok(self)
    }

    /// For a checkpoint, once it has been synced: where its file stands.
    pub fn state(&mut self) -> Vec<u64> {
        match &mut self.target {
            Target::Journaled(file) => vec![file.journal.pass()],
            Target::Resumable(file) => vec![file.progress().0, file.progress().1.into()],
            _ => Vec::new(),
        }
    }

    /// Where a new file is, while it waits to be published.
    pub fn staged_path(&self) -> Option<PathBuf> {
        if let Target::Resumable(file) = &self.target { Some(file.staged.path()) } else { None }
    }
}
