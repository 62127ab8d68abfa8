//! The stage types that go between images and their files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::work::{FAMILY, derive_field, deriving, image, image_of, on_all_cores, value_of};
use crate::catalog::common::wrong_kind;
use crate::config::{Build, Effects, Problem, Registry, Rejected, StageType};
use crate::data::formats::expand;
use crate::media::Image;
use crate::prelude::*;
use crate::record::{Names, Record, Text, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.register::<ReadImages>(FAMILY, "read_images");
    registry.register::<super::write::WriteImages>(FAMILY, "write_images");
    registry.register::<DecodeImage>(FAMILY, "decode_image");
    registry.register::<EncodeImage>(FAMILY, "encode_image");
}

fn max_bytes() -> usize {
    Image::MAX_BYTES
}

fn checked_limit(max_bytes: usize) -> Result<usize, Problem> {
    let why = format!("`max_bytes` must be from 1 to {}", Image::MAX_BYTES);
    let is_valid = (1..=Image::MAX_BYTES).contains(&max_bytes);
    is_valid.then_some(max_bytes).ok_or_else(|| Problem::of_setting("max_bytes", why))
}

pub(super) fn checked_path(path: &str) -> Result<&str, Problem> {
    let why = || Problem::of_setting("path", "`path` must name something on disk");
    Some(path).filter(|path| !["", "-"].contains(path)).ok_or_else(why)
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    #[default]
    Png,
    Jpeg,
    Webp,
    Bmp,
}

impl Format {
    pub fn extension(self) -> &'static str {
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
        let fault = paths.as_ref().err().cloned();
        let (paths, out) = (Feed::iter(paths.unwrap_or_default()), Output::default());
        let paths = cx.pipeline().add_unnamed("list", Paths { paths, out, fault }).out;
        let names = Names::new(["file", "image"]).unwrap_or_default();
        let read = move |path: PathBuf| {
            let file = Value::from(path.display().to_string());
            match Image::read(&path, max_bytes) {
                Ok(image) => Ok(names.record(vec![file, image.into()])),
                Err(why) => Err(Rejected::new(why, Record::from_iter([("file", file)]))),
            }
        };
        on_all_cores(cx, paths, Box::new(read))
    }
}

#[derive(Stage)]
#[stage(on_open = open)]
struct Paths {
    #[feed(on_path)]
    paths: Feed<PathBuf>,
    #[output]
    out: Output<PathBuf>,
    /// Why there are none.
    fault: Option<String>,
}

impl Paths {
    fn open(&mut self) -> StageResult {
        self.fault.take().map_or(Ok(()), |why| Err(why.into()))
    }

    fn on_path(&mut self, path: PathBuf) -> StageResult {
        self.out.emit(path);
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
        derive_field(cx, self.into.as_ref().unwrap_or(&self.field), move |record| {
            let value = value_of(&field, record)?;
            let Value::Bytes(file) = value else { return Err(wrong_kind(&field, value, "bytes")) };
            let image = Image::decode(file, max_bytes).map(Value::from);
            image.map_err(|why| format!("cannot decode the field `{field}`: {why}"))
        })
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
        })
    }
}
