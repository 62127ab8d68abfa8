//! Where a writer's bytes go.

use std::io;
use std::path::{Path, PathBuf};

use super::outputs::RunFiles;
use super::place::Place;
use super::sink::{Sink, Target};
use super::{cannot, not_empty};
use crate::StageResult;
use crate::extend::Saving;
use crate::extend::fs::File;

/// The extensions of compressed files, archives, spreadsheets and binary tables.
const BINARY_FORMATS: &str = "zst zstd bz2 xz lzma lz4 br snappy zip 7z rar tar tgz xlsx xlsm xls ods avro orc arrow feather";

/// Where [`Flow::write_lines`](crate::Flow::write_lines) and
/// [`Flow::write_bytes`](crate::Flow::write_bytes) write. A path converts into
/// [`replace`](Self::replace).
///
/// A file is refused if the run reads it, if it is an open store, or if another run is writing it.
/// A device, a named pipe, and a descriptor such as `/dev/stdout` are written in place.
#[derive(Clone, Debug)]
#[must_use]
pub struct Destination {
    /// `None` for standard output.
    path: Option<PathBuf>,
    appends: bool,
    is_gzipped: bool,
}

impl Destination {
    /// A new file, which takes the place of `path` once the whole run has succeeded, together with
    /// the others that the run replaces. If the run fails, or a shutdown cuts short a source that
    /// [would have ended](crate::Configure::endless), `path` is untouched.
    ///
    /// The file keeps its permissions, and a link to it stays a link.
    pub fn replace(path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().to_owned()), appends: false, is_gzipped: false }
    }

    /// The end of the file at `path`, which is created if need be, and synced before a
    /// checkpoint passes and when the writer finishes. Lines begin on a new line, even if the
    /// file's last one has no ending. If the file is rotated away, a new one is begun at `path`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, each item is written
    /// exactly once: a run first cuts off what an earlier one wrote and did not commit.
    pub fn append(path: impl AsRef<Path>) -> Self {
        Self { appends: true, ..Self::replace(path) }
    }

    /// Standard output. If its reader goes away, as `head` does, the writer finishes without error.
    pub fn stdout() -> Self {
        Self { path: None, appends: true, is_gzipped: false }
    }

    /// The same file, compressed.
    #[cfg(feature = "config")]
    pub(crate) fn gzip(self) -> Self {
        Self { is_gzipped: true, ..self }
    }

    /// Lines of text must not pass for a format that they are not.
    pub(crate) fn validate(&self, for_lines: bool) -> StageResult {
        let Some(path) = &self.path else { return Ok(()) };
        let name = path.to_string_lossy().to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, it)| it);
        if for_lines && extension == "parquet" {
            return Err(format!(
                "cannot write {}: `.parquet` is no text. Use `write_parquet`",
                path.display()
            )
            .into());
        } else if for_lines && BINARY_FORMATS.split(' ').any(|format| format == extension) {
            let path = path.display();
            return Err(format!(
                "cannot write {path}: teejoin does not write `.{extension}` files, and this one \
                 would be plain text. Give it another extension"
            )
            .into());
        }
        not_empty(path)
    }

    /// Takes it for this run. It blocks, but waits for no reader of a named pipe: a run that begins
    /// does so later, and an edit is refused.
    pub(super) fn open(
        &self,
        files: &RunFiles,
        for_lines: bool,
        is_edit: bool,
    ) -> io::Result<Sink> {
        let path = self.path.as_deref().unwrap_or(Path::new("/dev/stdout"));
        let place = if self.path.is_some() { Place::of(path)? } else { Place::Descriptor(1) };
        if matches!(place, Place::Descriptor(_)) {
            files.check_output(path)?;
        }
        let target = match place {
            Place::File(target) if self.appends => Target::Appended(files.append(path, &target)?),
            Place::File(target) => Target::Staged(files.replace(&target)?),
            Place::Descriptor(1) => Target::Stdout,
            Place::Descriptor(2) => Target::Stderr,
            Place::Descriptor(_) => Target::InPlace(File::options().append(true).open(path)?),
            Place::Device => Target::InPlace(File::options().write(true).open(path)?),
            Place::Pipe if is_edit => Target::InPlace(open_if_read(path)?),
            Place::Pipe => Target::UnopenedPipe(path.to_owned()),
        };
        Ok(Sink::new(target, for_lines, self.is_gzipped))
    }

    /// Leaves a synced file to the run's end.
    pub(super) fn close(&self, sink: Sink, files: &RunFiles) {
        match (sink.target, &self.path) {
            (Target::Staged(staged), Some(path)) => files.prepare(staged, path),
            (Target::Resumable(file), Some(path)) => files.prepare_resumable(file, path),
            _ => {}
        }
    }

    /// The file whose content the writer goes on behind.
    pub(super) fn appended_path(&self) -> Option<PathBuf> {
        self.path.clone().filter(|_| self.appends)
    }

    /// When its writer saves where it stands. Only in a file can that be gone back to.
    pub(super) fn saving(&self) -> Saving {
        let is_file = |path| matches!(Place::of(path), Ok(Place::File(_)) | Err(_));
        match (self.path.as_deref().is_some_and(is_file), self.appends) {
            (true, true) => Saving::UntilCommitted,
            (true, false) => Saving::InJobs,
            (false, _) => Saving::Nothing,
        }
    }

    pub(super) fn is_hangup(&self, error: &io::Error) -> bool {
        let is_stdout = |path| matches!(Place::of(path), Ok(Place::Descriptor(1)));
        error.kind() == io::ErrorKind::BrokenPipe && self.path.as_deref().is_none_or(is_stdout)
    }

    pub(super) fn explain(&self, error: io::Error) -> io::Error {
        match &self.path {
            Some(path) => cannot("write", path.display(), error),
            None => cannot("write", "standard output", error),
        }
    }
}

fn open_if_read(pipe: &Path) -> io::Result<File> {
    #[cfg(unix)]
    #[allow(clippy::disallowed_methods, reason = "a pipe is on no disk")]
    let _probe = {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        open(pipe, flags, Mode::empty()).map_err(|error| match error {
            rustix::io::Errno::NXIO => io::Error::other("nothing reads that pipe"),
            other => other.into(),
        })?
    };
    File::options().write(true).open(pipe)
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Self {
        Self::replace(path)
    }
}
