//! The stage types that read files.

use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::follow;
use super::followed_text::FollowedText;
use super::mentions::field_names;
use super::reader::{self, Source};
use crate::StageError;
use crate::catalog::common::spelling::{NullMarker, texts, with_spelling};
use crate::catalog::common::{distinct, emit_each};
use crate::config::{
    Build, FieldRule, Footprint, Interval, Ordered, Problem, Recovery, Registry, Rejected,
    StageType, Verbatim,
};
use crate::data::formats::{
    Csv, CsvOptions, EventJoiner, JsonLines, Kind, KnownNames, NO_SIGN, PlainLines, TotalRow,
    expand,
};
use crate::extend::fs;
use crate::record::{Names, Text, Value};

pub(super) const FAMILY: &str = "Files";

pub(super) fn register(registry: &mut Registry) {
    registry.register::<ReadCsv>(FAMILY, "read_csv").register::<ReadJsonl>(FAMILY, "read_jsonl");
    registry
        .register::<ReadJson>(FAMILY, "read_json")
        .register::<ReadLines>(FAMILY, "read_lines")
        .register::<ListFiles>(FAMILY, "list_files");
}

pub(super) fn max_bytes() -> usize {
    1 << 20
}

pub(super) fn yes() -> bool {
    true
}

pub(super) fn delimiter(setting: Option<&str>) -> Result<Option<u8>, Problem> {
    let byte = |text: &str| match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n.+-".contains(&byte) => Ok(byte),
        _ => Err(Problem::of_setting("delimiter", "expected one sign, such as `;`, or `tab`")),
    };
    setting.map(byte).transpose()
}

pub(super) fn columns(setting: Option<&[Text]>) -> Result<Option<Names>, Problem> {
    let names = |names: &[Text]| match Names::new(names.iter().cloned()) {
        Ok(names) if names.is_empty() => Err("there must be a column".to_owned()),
        names => names.map_err(|twice| twice.to_string()),
    };
    setting.map(names).transpose().map_err(|why| Problem::of_setting("columns", why))
}

pub(super) fn kept(setting: Option<&[Text]>) -> Result<Option<Names>, Problem> {
    setting.map(|names| distinct("keep", names.iter().map(Text::as_ref))).transpose()
}

with_spelling! {
    /// Reads the rows of CSV files as records.
    ///
    /// It finds the delimiter and the header. Columns with no declared type stay text.
    #[derive(Deserialize, JsonSchema)]
    pub(crate) struct ReadCsv {
        /// A file, a glob, or `-` for standard input. It may be compressed by gzip or zstd.
        path: String,
        /// The types of columns, as in `{ count: int }`.
        #[serde(default)]
        types: Ordered<Kind>,
        /// What parts the cells, such as `;` or `tab`, or `none` for one column. By default it is found.
        delimiter: Option<String>,
        /// What encloses a cell that holds a delimiter, or `none`. The default is `"`.
        quote: Option<String>,
        /// What a comment line begins with, such as `"#"`, or `none`.
        comment: Option<String>,
        /// Whether the spaces around cells are left out. By default they are if the header has them too.
        trim: Option<bool>,
        /// What becomes of a last row that is labelled as a total. By default it is left out if it has the sums.
        total_row: Option<TotalRow>,
        /// How many lines come before the header. By default titles are found and skipped.
        skip_lines: Option<u64>,
        /// Whether the first row names the columns.
        #[serde(default = "yes")]
        header: bool,
        /// Names for the columns, in place of the header's.
        columns: Option<Vec<Text>>,
        /// Keeps only these columns, in this order. One that the file lacks is an error.
        keep: Option<Vec<Text>>,
        /// Has `keep` only save work, with the errors and warnings that there would be without it.
        #[serde(default)]
        keep_as_hint: bool,
        /// The text's encoding, such as `windows-1252`. The default is UTF-8, or what a BOM says.
        encoding: Option<String>,
        /// The longest row, in bytes.
        #[serde(default = "max_bytes")]
        max_bytes: usize,
        /// Says that a pipe has no end, so that stopping the run is a success and may replace files.
        #[serde(default)]
        endless: bool,
    }
}

impl StageType for ReadCsv {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.keep.as_ref().or(self.columns.as_ref()).into_iter().flatten())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let is_none = |setting: &str| ["none", "false", ""].contains(&setting);
        let quote = |quote: &str| match quote.as_bytes() {
            _ if is_none(quote) => Ok(NO_SIGN),
            &[sign] if sign.is_ascii_punctuation() && self.delimiter.as_deref() != Some(quote) => {
                Ok(sign)
            }
            _ => Err(Problem::of_setting("quote", "expected one sign, such as `'`, or `none`")),
        };
        let options = CsvOptions {
            delimiter: match self.delimiter.as_deref() {
                Some("none") => Some(NO_SIGN),
                setting => delimiter(setting)?,
            },
            quote: self.quote.as_deref().map(quote).transpose()?,
            comment: self.comment.as_deref().map(|start| (!is_none(start)).then(|| start.into())),
            trim: self.trim,
            total_row: self.total_row,
            skip_lines: self.skip_lines,
            header: self.header,
            columns: columns(self.columns.as_deref())?,
            types: self.types.0.clone(),
            spelling: self.spelling()?,
            known: KnownNames::new(
                self.types.0.iter().map(|it| &*it.0),
                field_names(cx.file_text()),
            ),
            keep: kept(self.keep.as_deref())?,
            keep_as_hint: self.keep_as_hint,
            max_bytes: self.max_bytes,
        };
        let source = Source::new(&self.path, self.encoding.as_deref(), self.max_bytes)?;
        reader::add(cx, source, self.endless, Csv::new(options));
        Ok(())
    }
}

impl ReadCsv {
    /// The fields that its settings name, with their types.
    #[cfg(feature = "optimize")]
    pub fn fields(&self) -> Vec<(Text, Kind)> {
        let types: crate::extend::HashMap<_, _> = self.types.0.iter().cloned().collect();
        let typed = |name: &Text| (name.clone(), types.get(name).copied().unwrap_or(Kind::Text));
        match self.keep.as_ref().or(self.columns.as_ref()) {
            Some(names) => names.iter().map(typed).collect(),
            None => self.types.0.clone(),
        }
    }
}

/// Reads files that have one JSON object on each line.
#[derive(Deserialize, JsonSchema)]
struct ReadJsonl {
    /// A file, a glob, or `-` for standard input. It may be compressed by gzip or zstd.
    path: String,
    /// Keeps only these fields, in this order, of those that are there.
    keep: Option<Vec<Text>>,
    /// Has `keep` only save work, with the errors and warnings that there would be without it.
    #[serde(default)]
    keep_as_hint: bool,
    /// What stands for no value, such as `[NaN, n/a]`.
    #[serde(default)]
    nulls: Vec<NullMarker>,
    /// The text's encoding, such as `windows-1252`. The default is UTF-8, or what a BOM says.
    encoding: Option<String>,
    /// The longest line, in bytes.
    #[serde(default = "max_bytes")]
    max_bytes: usize,
    /// Says that a pipe has no end, so that stopping the run is a success and may replace files.
    #[serde(default)]
    endless: bool,
}

impl StageType for ReadJsonl {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.keep.iter().flatten())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let source = Source::new(&self.path, self.encoding.as_deref(), self.max_bytes)?;
        let format =
            JsonLines::new(kept(self.keep.as_deref())?, self.keep_as_hint, &texts(&self.nulls));
        reader::add(cx, source, self.endless, format);
        Ok(())
    }
}

/// Reads files that are a JSON array of objects, of any size, or objects one after another.
#[derive(Deserialize, JsonSchema)]
struct ReadJson {
    /// A file, a glob, or `-` for standard input. It may be compressed by gzip or zstd.
    path: String,
    /// Keeps only these fields, in this order, of those that are there.
    keep: Option<Vec<Text>>,
    /// What stands for no value, such as `[NaN, n/a]`.
    #[serde(default)]
    nulls: Vec<NullMarker>,
    /// The text's encoding, such as `windows-1252`. The default is UTF-8, or what a BOM says.
    encoding: Option<String>,
    /// The longest object, in bytes.
    #[serde(default = "max_bytes")]
    max_bytes: usize,
}

impl StageType for ReadJson {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.keep.iter().flatten())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let source = Source::new(&self.path, self.encoding.as_deref(), self.max_bytes)?;
        let mut format = JsonLines::new(kept(self.keep.as_deref())?, false, &texts(&self.nulls));
        format.is_of_items = true;
        reader::add(cx, source, false, format);
        Ok(())
    }
}

/// Reads the lines of files as records `{line, file, number}`.
#[derive(Deserialize, JsonSchema)]
struct ReadLines {
    /// A file, a glob, or `-` for standard input. It may be compressed by gzip or zstd.
    path: String,
    /// The text's encoding, such as `windows-1252`. The default is UTF-8, or what a BOM says.
    encoding: Option<String>,
    /// The longest line, in bytes.
    #[serde(default = "max_bytes")]
    max_bytes: usize,
    /// Says that a pipe has no end, so that stopping the run is a success and may replace files.
    #[serde(default)]
    endless: bool,
    /// Goes on reading as files grow, and through their rotations. A glob also gets those that
    /// appear later.
    #[serde(default)]
    follow: bool,
    /// With `follow`, leaves out the lines that are there at the start.
    #[serde(default)]
    only_new: bool,
    /// Joins the lines of one event, such as a stack trace, into one `line`.
    multiline: Option<Multiline>,
}

#[derive(Deserialize, JsonSchema)]
struct Multiline {
    /// A regular expression that the first line of each event matches, such as `^\d{4}-`.
    start: Verbatim,
    /// With `follow`, how long the last event of a file waits for more lines. The default is 1 s.
    timeout: Option<Interval>,
}

impl Multiline {
    fn joiner(&self, max_bytes: usize) -> Result<(EventJoiner, Duration), Problem> {
        let start =
            Regex::new(&self.start).map_err(|why| Problem::of_setting("multiline.start", why))?;
        Ok((
            EventJoiner::new(start, max_bytes),
            self.timeout.map_or(Duration::from_secs(1), |it| it.0),
        ))
    }
}

impl StageType for ReadLines {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(["line", "file", "number"])
    }

    fn recovery(&self) -> Recovery {
        if self.follow && !self.only_new { Recovery::Rereads } else { Recovery::Unknown }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let source = Source::new(&self.path, self.encoding.as_deref(), self.max_bytes)?;
        let events = self.multiline.as_ref().map(|it| it.joiner(self.max_bytes)).transpose()?;
        match events {
            _ if self.follow => {
                let text =
                    FollowedText { encoding: source.encoding, max_bytes: self.max_bytes, events };
                return follow::add(cx, &self.path, self.only_new, text);
            }
            _ if self.only_new => {
                return Err(Problem::of_setting("only_new", "`only_new` needs `follow`"));
            }
            Some((joiner, _)) => reader::add(cx, source, self.endless, joiner),
            None => reader::add(cx, source, self.endless, PlainLines),
        }
        Ok(())
    }
}

/// Lists files as records `{file, bytes, modified}`, in the natural order of their paths.
#[derive(Deserialize, JsonSchema)]
struct ListFiles {
    /// A glob, such as `logs/**/*.log`, or a directory for the files in it.
    path: String,
}

impl StageType for ListFiles {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(["file", "bytes", "modified"])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let pattern = self.path.clone();
        let paths = cx.pipeline().iter([pattern]).map_blocking(1, |pattern| list(&pattern));
        let paths = paths.try_map(|paths| paths.map_err(StageError::fatal));
        let names = Names::new(["file", "bytes", "modified"]).unwrap_or_default();
        emit_each(cx, paths.flatten(), move |Listed(path, metadata)| {
            let file = Value::from(path.display().to_string());
            match metadata {
                Ok(_) if path.to_str().is_none() => {
                    Err(Rejected::new("the file's name is not UTF-8", file))
                }
                Ok(it) => Ok(names.record(vec![file, it.len().into(), it.modified().ok().into()])),
                Err(error) => Err(Rejected::new(error, file)),
            }
        })
    }
}

struct Listed(PathBuf, std::io::Result<fs::Metadata>);

impl Footprint for Listed {
    fn footprint(&self) -> usize {
        self.0.as_os_str().len()
    }
}

fn list(pattern: &str) -> Result<Vec<Listed>, String> {
    let paths = match std::path::Path::new(pattern).is_dir() {
        true => expand(&format!("{}/*", glob::Pattern::escape(pattern.trim_end_matches('/'))))?,
        false => expand(pattern)?,
    };
    Ok(paths.into_iter().map(|path| Listed(path.clone(), fs::metadata(path))).collect())
}
