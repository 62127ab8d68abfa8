//! The stage types that read and write Parquet.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

use super::archive::{self, Finish, Roll, Rows};
use super::parser::Event;
use super::read::{FAMILY, kept};
use super::reader::{self, Files, Source};
use crate::config::{Build, FieldRule, KnownFields, Problem, Recovery, Registry, StageType};
use crate::data::formats::Run;
use crate::data::formats::parquet::{Codec, Reader, Table};
use crate::extend::fs::{self, File};
use crate::prelude::*;
use crate::record::nested::parents;
use crate::record::{Field, Names, Record, Text, Value};
use crate::stages::files::blocks::{self, Blocks, Next};
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::{cannot, stdin};

pub(super) fn register(registry: &mut Registry) {
    registry
        .register::<ReadParquet>(FAMILY, "read_parquet")
        .register::<WriteParquet>(FAMILY, "write_parquet");
}

/// Reads the rows of Parquet files as records.
#[derive(Deserialize, JsonSchema)]
struct ReadParquet {
    /// A file or a glob. A folder `name=value` that the glob matches is a field, unless the file has one.
    path: String,
    /// Reads only these fields, in this order. One that a file lacks is an error.
    keep: Option<Vec<Text>>,
}

impl StageType for ReadParquet {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(self.keep.iter().flatten())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        if self.path == super::pieces::STANDARD {
            return Err(Problem::of_setting(
                "path",
                "Parquet is read from its end, so it needs a file",
            ));
        }
        let source = Source::new(&self.path, None, usize::MAX)?;
        let (parts, _) = source.declare(cx);
        let (keep, fields) = (kept(self.keep.as_deref())?, cx.known_fields());
        let is_plain = |part: &std::path::Component<'_>| {
            !part.as_os_str().to_string_lossy().contains(['*', '?', '['])
        };
        let fixed = Path::new(&self.path).components().take_while(is_plain).collect();
        let files = source.paths.map(|paths| {
            let (due, open, longest) = Default::default();
            Box::new(Tables { paths, fixed, keep, fields, due, open, longest }) as _
        });
        reader::add_binary(cx, parts, files);
        Ok(())
    }
}

struct Tables {
    paths: Vec<PathBuf>,
    /// The folder that the glob begins with.
    fixed: PathBuf,
    keep: Option<Names>,
    fields: KnownFields,
    /// The indexes of the files that are left, with the one that is open.
    due: VecDeque<usize>,
    open: Option<Open>,
    longest: usize,
}

struct Open {
    reader: Reader,
    /// What its folders add to each record.
    added: Vec<(Field, Value)>,
    /// If `keep` has other names than the reader.
    kept: Option<(Names, Vec<Field>)>,
    rows: u64,
}

impl Tables {
    fn begin(&self, path: &Path) -> io::Result<Open> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other(
                "Parquet is read from its end, so it needs a regular file",
            ));
        }
        let is_wanted = |name: &str| {
            let leads_to = |kept: &Text| **kept == *name || parents(kept).any(|it| it == name);
            self.keep.as_ref().is_none_or(|keep| keep.iter().any(leads_to))
        };
        let reader = Reader::open(File::open(path)?, is_wanted)?;
        let folders = path.parent().and_then(|it| it.strip_prefix(&self.fixed).ok());
        let pairs = folders.into_iter().flatten().filter_map(|it| it.to_str()?.split_once('='));
        let mut sample = reader.names().record(Vec::new());
        let mut added = Vec::new();
        for (name, value) in
            pairs.filter(|(name, _)| is_wanted(name) && reader.names().position(name).is_none())
        {
            let value =
                Some(value).filter(|it| !["__HIVE_DEFAULT_PARTITION__", "NULL"].contains(it));
            let value = value.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
            sample.set(name, Value::Null);
            added.push((Field::new(name), value.into()));
        }
        let kept = self.keep.clone().filter(|keep| keep != sample.names());
        let mut kept =
            kept.map(|keep| (keep.clone(), Vec::from_iter(keep.iter().cloned().map(Field::new))));
        for field in kept.iter_mut().flat_map(|(_, fields)| fields) {
            let lacking = || {
                io::Error::other(format!("it has no column `{}`, which `keep` names", field.name()))
            };
            sample.reach(field.name()).ok_or_else(lacking)?;
        }
        self.fields.found(self.keep.as_ref().unwrap_or(sample.names()));
        Ok(Open { reader, added, kept, rows: 0 })
    }

    fn read_from(&mut self, at: usize, events: &mut Vec<Event>) -> io::Result<()> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.begin(&self.paths[at]).inspect(|_| events.push(Event::Begin(at)))?,
        };
        let rows = open.reader.read(self.longest)?;
        if rows.is_empty() {
            self.due.pop_front();
            events.push(Event::End(at));
            return Ok(());
        }
        let mut records = Vec::with_capacity(rows.len());
        for (mut record, fault) in rows {
            open.rows += 1;
            let Err(why) = fault.map_or_else(|| open.complete(&mut record), Err) else {
                records.push(record);
                continue;
            };
            let why = format!("{}, row {}, {why}", self.paths[at].display(), open.rows);
            let runs = [Run::Records(std::mem::take(&mut records)), Run::Rejected(why, record)];
            events.extend(runs.map(|run| Event::Run(at, run)));
        }
        events.push(Event::Run(at, Run::Records(records)));
        self.open = Some(open);
        Ok(())
    }
}

impl Open {
    #[inline]
    fn complete(&mut self, record: &mut Record) -> Result<(), String> {
        self.added.iter_mut().for_each(|(field, value)| drop(field.set(record, value.clone())));
        if let Some((names, fields)) = &mut self.kept {
            let values = fields.iter_mut().map(|field| field.require(record).cloned());
            *record = names.record(values.collect::<Result<_, _>>()?);
        }
        Ok(())
    }
}

impl Blocks for Tables {
    type Item = Event;

    fn read(&mut self, events: &mut Vec<Event>) -> Next {
        /// So many runs share a job.
        const RUNS: usize = 4;
        while let Some(&at) = self.due.front().filter(|_| events.len() < RUNS) {
            if let Err(error) = self.read_from(at, events) {
                let why = cannot("read", self.paths[at].display(), error).to_string();
                events.push(Event::Run(at, Run::Failed(why)));
                return Next::End;
            }
        }
        if self.due.is_empty() { Next::End } else { Next::Now }
    }
}

impl Files for Tables {
    fn open(&mut self, run: &RunFiles) -> io::Result<()> {
        self.paths.iter().try_for_each(|path| blocks::check_input(run, path))
    }

    fn start(
        mut self: Box<Self>,
        (begun, unfinished): (usize, Vec<usize>),
        longest: usize,
        cx: &StageContext,
        _: &mut stdin::Unread,
    ) -> StageResult<Feed<Event>> {
        self.due = unfinished.into_iter().chain(begun..self.paths.len()).collect();
        self.longest = longest.min(1024);
        Ok(Feed::stream(blocks::items(cx, *self)))
    }
}

/// Writes records as the rows of Parquet files.
///
/// Each column gets the narrowest type that holds all its values, and a field that a record lacks
/// is null. A record whose value has another kind than its column is an error.
#[derive(Deserialize, JsonSchema)]
struct WriteParquet {
    /// A file, which appears when the run has succeeded. With `{field}` or `{field:%Y-%m-%d}` in it,
    /// each record goes to its own.
    path: String,
    /// Adds files as records come, as `roll` does.
    #[serde(default)]
    append: bool,
    /// Adds a file whenever one is large or old enough.
    roll: Option<Roll>,
    /// The zone in which times are written in `path`, such as `Europe/Oslo`. The default is UTC.
    time_zone: Option<String>,
    /// The default is `snappy`.
    #[serde(default)]
    compression: Codec,
}

impl WriteParquet {
    fn files(&self) -> archive::Files<'_> {
        let Self { path, append, roll, time_zone, .. } = self;
        archive::Files { path, append: *append, roll: *roll, time_zone: time_zone.as_deref() }
    }
}

impl Rows for Table {
    #[inline]
    fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        self.pack(record, bytes)
    }

    fn assume(&mut self, fields: Option<Names>) {
        Table::assume(self, fields.unwrap_or_default());
    }

    fn finish(&self) -> Finish {
        Finish::Parquet(self.clone())
    }
}

impl StageType for WriteParquet {
    const OUTPUTS: &[&str] = &[];

    fn recovery(&self) -> Recovery {
        self.files().recovery()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        if self.path.to_lowercase().ends_with(".gz") {
            return Err(Problem::of_setting(
                "path",
                "a Parquet file compresses itself. Set `compression`",
            ));
        }
        self.files().add(cx, Table::new(self.compression))
    }
}
