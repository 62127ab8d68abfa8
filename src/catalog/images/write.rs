//! `write_images`: a file for each record.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{Format, checked_path};
use super::work::{image, image_of, rejected, value_of};
use crate::catalog::common::wrong_kind;
use crate::config::{Build, Footprint, Problem, Rejected, StageType, reject};
use crate::extend::{HashSet, cores, fs};
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::files::cannot;
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::place::directory_of;
use crate::stages::files::place::sync_directory;

const EXTENSIONS: [&str; 6] = ["png", "jpg", "jpeg", "gif", "webp", "bmp"];

fn file() -> Text {
    "file".into()
}

/// Writes each image to a file of its own.
///
/// The files appear together when the run has succeeded. Below an endless source, or one that
/// acknowledges, each appears as it is done. A second image for one name is an error.
#[derive(Clone, Deserialize, JsonSchema)]
pub(super) struct WriteImages {
    /// The directory, which is made if need be. No input of the same format may be in it.
    path: String,
    /// The field that names the file: text or a whole number. Directories and an image's extension
    /// are left off, so `in/cat.jpg` gives `cat.png`.
    #[serde(default = "file")]
    name_from: Text,
    /// The format of the files.
    #[serde(default)]
    format: Format,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
}

/// The last part of a path, so that no record can lead out of the directory.
fn stem_of(field: &Text, record: &Record) -> Result<String, String> {
    let name = match value_of(field, record)? {
        Value::Text(name) => name.as_str(),
        whole if whole.kind() == "int" => return Ok(whole.to_string()),
        Value::Decimal(whole) if !whole.to_string().contains('.') => return Ok(whole.to_string()),
        other => return Err(wrong_kind(field, other, "text or a whole number")),
    };
    let path = Path::new(name);
    let has_format = EXTENSIONS.iter().any(|extension| has_extension(path, extension));
    let stem = if has_format { path.file_stem() } else { path.file_name() };
    let stem = stem.ok_or_else(|| format!("the field `{field}` names no file"))?;
    Ok(stem.to_string_lossy().into_owned())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|its| its.eq_ignore_ascii_case(extension))
}

/// Gives its canonical path. All above it are synced, since a killed run may have made any of them.
fn create_durably(directory: &Path) -> io::Result<PathBuf> {
    let folder = fs::create_dir_all(directory).and_then(|()| directory.canonicalize())?;
    folder.ancestors().skip(1).try_for_each(sync_directory).map(|()| folder)
}

impl StageType for WriteImages {
    const OUTPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let directory = PathBuf::from(checked_path(&self.path)?);
        let extension = self.format.extension();
        // The names come with the records, so it may replace any of these. The pattern stands for
        // the files that are not there yet.
        let present = fs::read_dir(&directory).into_iter().flatten().flatten();
        let present = present.map(|entry| entry.path()).filter(|it| has_extension(it, extension));
        present.chain([directory.join(format!("*.{extension}"))]).for_each(|path| cx.writes(path));

        let (input, out, errors, context, taken, folder) = Default::default();
        let (name, settings) = (cx.name(), self.clone());
        let namer = Namer { input, out, errors, context, name, settings, taken, folder };
        let ports = cx.pipeline().add_unnamed("name", namer);
        cx.input().to(ports.input);
        cx.errors(ports.errors);
        let written =
            ports.out.bounded_in_bytes().map_blocking(cores(), Job::run).bounded_in_bytes();
        // A full disk is no record's fault.
        let written = written.try_map(|written| written.map_err(StageError::fatal));
        let nothing = cx.each(written, |written, _: &mut Output<()>| written);
        let _ = nothing.for_each(drop);
        Ok(())
    }
}

/// Gives each image its name and its way to the disk.
#[derive(Stage)]
#[stage(on_open = open)]
struct Namer {
    #[input(on_record)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Job>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    settings: WriteImages,
    taken: HashSet<String>,
    /// The directory's canonical path.
    folder: PathBuf,
}

impl Namer {
    async fn open(&mut self) -> StageResult {
        let (files, directory) =
            (self.context.resource::<RunFiles>(), PathBuf::from(&self.settings.path));
        let opened = self.context.spawn_blocking(move || {
            let folder = create_durably(&directory);
            let entered = folder.and_then(|folder| files.enter(&folder).map(|()| folder));
            entered.map_err(|error| cannot("write in", directory.display(), error))
        });
        self.folder = opened.await?;
        Ok(())
    }

    fn on_record(&mut self, record: Record) -> StageResult {
        let WriteImages { path, name_from, format, field } = &self.settings;
        let stem = image_of(field, &record).and_then(|_| stem_of(name_from, &record));
        let why = match stem.map(|stem| format!("{stem}.{}", format.extension())) {
            Ok(name) if self.taken.insert(name.clone()) => {
                self.out.emit(Job {
                    record,
                    field: field.clone(),
                    extension: format.extension(),
                    target: self.folder.join(&name),
                    shown: Path::new(path).join(name),
                    files: self.context.resource(),
                    appears_at_once: self.context.is_fed_endlessly()
                        || self.context.passes_checkpoints(),
                });
                return Ok(());
            }
            Ok(name) => format!("an earlier image has the name `{name}`"),
            Err(why) => why,
        };
        reject(&mut self.errors, &self.context, &self.name, rejected(why, record))
    }
}

struct Job {
    record: Record,
    field: Text,
    extension: &'static str,
    target: PathBuf,
    shown: PathBuf,
    files: Arc<RunFiles>,
    appears_at_once: bool,
}

impl Footprint for Job {
    fn footprint(&self) -> usize {
        self.record.footprint()
    }
}

impl Job {
    /// The outer error is the directory's, and the inner one the record's.
    fn run(self) -> io::Result<Result<(), Rejected>> {
        let image = image_of(&self.field, &self.record);
        let bytes = image.and_then(|it| it.encode(self.extension).map_err(|why| why.to_string()));
        let why = match bytes.map(|bytes| self.write(&bytes)) {
            Ok(Ok(())) => return Ok(Ok(())),
            Ok(Err(error)) => {
                use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory};
                let error = cannot("write", self.shown.display(), error);
                if !matches!(error.kind(), InvalidFilename | InvalidInput | IsADirectory) {
                    return Err(error);
                }
                error.to_string()
            }
            Err(why) => why,
        };
        Ok(Err(rejected(why, self.record)))
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if fs::symlink_metadata(&self.target).is_ok_and(|found| found.is_dir()) {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let mut staged = self.files.replace_below(
            directory_of(&self.target),
            self.target.file_name().unwrap_or_default(),
        )?;
        staged.file.write_all(bytes).and_then(|()| staged.file.sync_data())?;
        if self.appears_at_once {
            return staged.publish();
        }
        self.files.prepare(staged, &self.shown);
        Ok(())
    }
}
