//! The stage types that go between images and their files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{FAMILY, derive_field, deriving, image, image_of, on_all_cores, rejected, value_of};
use crate::StageError;
use crate::config::build::Build;
use crate::config::each::Rejected;
use crate::config::effects::Effects;
use crate::config::formats::expand;
use crate::config::stage_type::StageType;
use crate::config::stages::common::wrong_kind;
use crate::config::{Problem, Registry};
use crate::media::Image;
use crate::record::{Names, Record, Text, Value};

const EXTENSIONS: [&str; 6] = ["png", "jpg", "jpeg", "gif", "webp", "bmp"];

pub(super) fn register(registry: &mut Registry) {
    registry.stock::<ReadImages>(FAMILY, "read_images");
    registry.stock::<WriteImages>(FAMILY, "write_images");
    registry.stock::<DecodeImage>(FAMILY, "decode_image");
    registry.stock::<EncodeImage>(FAMILY, "encode_image");
}

fn max_bytes() -> usize {
    Image::MAX_BYTES
}

fn checked_limit(max_bytes: usize) -> Result<usize, Problem> {
    let why = format!("`max_bytes` must be from 1 to {}", Image::MAX_BYTES);
    let is_valid = (1..=Image::MAX_BYTES).contains(&max_bytes);
    is_valid.then_some(max_bytes).ok_or_else(|| Problem::of_setting("max_bytes", why))
}

fn checked_path(path: &str) -> Result<&str, Problem> {
    let why = || Problem::of_setting("path", "`path` must name something on disk");
    Some(path).filter(|path| !["", "-"].contains(path)).ok_or_else(why)
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Png,
    Jpeg,
    Webp,
    Bmp,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Png => "png",
            Self::Jpeg => "jpg",
            Self::Webp => "webp",
            Self::Bmp => "bmp",
        }
    }
}

/// Reads PNG, JPEG, GIF, WebP and BMP files as records `{file, image}`, sorted by path.
///
/// A file that is damaged, too large or of another format is an error.
#[derive(Deserialize, JsonSchema)]
struct ReadImages {
    /// A file, or a glob such as `photos/**/*.jpg`.
    path: String,
    /// The largest file, and the largest image at four bytes a pixel.
    #[serde(default = "max_bytes")]
    max_bytes: usize,
}

impl StageType for ReadImages {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let max_bytes = checked_limit(self.max_bytes)?;
        // Found now, so that no output of this run is among them. An error waits for the start.
        let paths = expand(checked_path(&self.path)?).and_then(|paths| match &paths[..] {
            [only] if !only.exists() => Err(format!("there is no file `{}`", only.display())),
            _ => Ok(paths),
        });
        paths.iter().flatten().for_each(|path| cx.reads(path));
        cx.parts.missing = paths.as_ref().err().cloned();
        let paths: Vec<_> =
            paths.map_or_else(|why| vec![Err(why)], |paths| paths.into_iter().map(Ok).collect());
        let paths = cx.pipeline().iter(paths).try_map(|path| path.map_err(StageError::fatal));
        let names = Names::new(["file", "image"]).unwrap_or_default();
        let read = move |path: PathBuf| {
            let file = Value::from(path.display().to_string());
            match Image::read(&path, max_bytes) {
                Ok(image) => Ok(names.record(vec![file, image.into()])),
                Err(why) => Err(Rejected::new(why, Record::from_iter([("file", file)]))),
            }
        };
        let records = on_all_cores(cx, paths, Box::new(read));
        cx.output(records);
        Ok(())
    }
}

fn file() -> Text {
    "file".into()
}

/// Writes each image to a file of its own, which appears whole or not at all.
///
/// A second image for one name is an error.
#[derive(Deserialize, JsonSchema)]
struct WriteImages {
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

        let (input, name, mut taken) = (cx.input(), self.name_from.clone(), HashSet::new());
        let field = self.field.clone();
        let named = cx.each(input, move |record: Record, out| {
            match image_of(&field, &record)
                .and_then(|_| stem_of(&name, &record))
                .map(|stem| format!("{stem}.{extension}"))
            {
                Ok(name) if taken.insert(name.clone()) => out.emit((name, record)),
                Ok(name) => {
                    return Err(rejected(
                        format!("an earlier image has the name `{name}`"),
                        record,
                    ));
                }
                Err(why) => return Err(rejected(why, record)),
            }
            Ok(())
        });
        let field = self.field.clone();
        let write = move |(name, record): (String, Record)| {
            let written = image_of(&field, &record).and_then(|image| {
                fs::create_dir_all(&directory)
                    .map_err(|why| format!("cannot make {}: {why}", directory.display()))?;
                image.write(directory.join(name)).map_err(|why| why.to_string())
            });
            written.map(|()| Record::new()).map_err(|why| rejected(why, record))
        };
        let _ = on_all_cores(cx, named, Box::new(write)).for_each(drop);
        Ok(())
    }
}

/// Turns the bytes of a PNG, JPEG, GIF, WebP or BMP file into an image.
#[derive(Deserialize, JsonSchema)]
struct DecodeImage {
    /// The field that holds the bytes.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the image. By default it takes the place of the bytes.
    into: Option<Text>,
    /// The largest file, and the largest image at four bytes a pixel.
    #[serde(default = "max_bytes")]
    max_bytes: usize,
}

impl StageType for DecodeImage {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        deriving([&self.field], self.into.as_ref().unwrap_or(&self.field))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (field, max_bytes) = (self.field.clone(), checked_limit(self.max_bytes)?);
        derive_field(cx, self.into.as_ref().unwrap_or(&self.field), move |record| match value_of(
            &field, record,
        )? {
            Value::Bytes(file) => Image::decode(file, max_bytes)
                .map(Value::from)
                .map_err(|why| format!("cannot decode the field `{field}`: {why}")),
            other => Err(wrong_kind(&field, other, "bytes")),
        });
        Ok(())
    }
}

/// Turns an image into the bytes of a file.
#[derive(Deserialize, JsonSchema)]
struct EncodeImage {
    /// The format of the file.
    #[serde(default)]
    format: Format,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the bytes. By default they take the image's place.
    into: Option<Text>,
}

impl StageType for EncodeImage {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        deriving([&self.field], self.into.as_ref().unwrap_or(&self.field))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (field, extension) = (self.field.clone(), self.format.extension());
        derive_field(cx, self.into.as_ref().unwrap_or(&self.field), move |record| {
            let file = image_of(&field, record)?.encode(extension);
            file.map(|file| Value::Bytes(file.into())).map_err(|why| why.to_string())
        });
        Ok(())
    }
}
