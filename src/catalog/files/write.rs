//! The stage types that write files.

use std::any::Any;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::archive::{Files, Finish, Roll, Rows};
use super::pieces::STANDARD;
use super::read::{FAMILY, columns, delimiter, max_bytes, yes};
use crate::config::blocks::{Encode, Made, Offer, Segment, Work};
use crate::config::{
    Build, Effects, KnownFields, Passes, Problem, Recovery, Registry, Rejected, StageType, reject,
};
use crate::data::formats::{
    Csv, CsvEncoder, CsvOptions, CsvStyle, DecimalMark, Decoder, JsonEncoder, Run, TextInput,
    TimeWriter, encode_line, make_printable,
};
use crate::extend::Packed;
use crate::extend::fs::{self, File};
use crate::record::{Field, Names, Record, Text};
use crate::stages::Destination;
use crate::stages::files::encoder::{Encoder, Preparation};
use crate::stages::files::gzip;
use crate::stages::files::outputs::ends_in_a_line;
use crate::stages::files::place::Place;
use crate::{Output, StageContext, StageResult};

pub(super) fn register(registry: &mut Registry) {
    registry
        .register::<WriteCsv>(FAMILY, "write_csv")
        .register::<WriteJsonl>(FAMILY, "write_jsonl");
    registry.register::<WriteLines>(FAMILY, "write_lines");
}

#[derive(Clone)]
enum Layout {
    /// With whether it must keep to what a file has already.
    Csv(CsvEncoder, bool),
    Json(JsonEncoder),
    Lines(Field),
}

impl Layout {
    #[inline]
    fn add(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Csv(encoder, _) => encoder.encode(record, bytes),
            Self::Json(encoder) => encoder.encode(record, bytes),
            Self::Lines(field) => field.require(record).and_then(|line| encode_line(line, bytes)),
        }
    }
}

impl Encode for Layout {
    fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> bool {
        self.add(record, bytes).is_ok()
    }

    fn writes_json(&self) -> bool {
        matches!(self, Self::Json(_))
    }

    fn copy(&self) -> Box<dyn Encode> {
        Box::new(match self {
            Self::Csv(encoder, _) => Self::Csv(encoder.for_rows(), false),
            other => other.clone(),
        })
    }
}

#[derive(Clone)]
struct Records {
    offer: Offer,
    stage: Text,
    layout: Layout,
    fields: KnownFields,
    is_to_terminal: bool,
    /// The file was cut inside a quoted cell, which would take in all that is added.
    owes_a_quote: bool,
}

impl Records {
    /// The columns of a CSV file may be those of its first record, or of its old header.
    #[inline]
    fn offer_if_settled(&self) {
        if self.offer.is_made() || self.is_to_terminal {
            return;
        }
        let effects = match &self.layout {
            Layout::Csv(encoder, _) if encoder.written_header().is_none() => return,
            Layout::Lines(field) => Effects::reading([field.name()]),
            Layout::Csv(..) | Layout::Json(_) => Effects::opaque(),
        };
        self.offer.make(&effects, Work::Encode(self.layout.copy()));
    }
}

impl Encoder<Record> for Records {
    type Rejected = Record;

    fn preparation(&self, path: PathBuf) -> Option<Preparation<Self>> {
        let Layout::Csv(mut encoder, true) = self.layout.clone() else { return None };
        let this = self.clone();
        Some(Box::new(move || {
            let resumed = resume(&mut encoder, &path);
            let owes_a_quote =
                resumed.map_err(|error| format!("cannot append to {}: {error}", path.display()))?;
            Ok(Self { layout: Layout::Csv(encoder, false), owes_a_quote, ..this })
        }))
    }

    fn begin(&mut self, bytes: &mut Vec<u8>) {
        if let Layout::Csv(encoder, _) = &mut self.layout {
            bytes.extend(if self.owes_a_quote { "\"\n" } else { "" }.bytes());
            encoder.header(bytes);
        } else {
            self.offer_if_settled();
        }
    }

    fn end(&mut self, bytes: &mut Vec<u8>) {
        if let Layout::Csv(encoder, _) = &mut self.layout {
            encoder.assume_columns(|| self.fields.of_input("in"));
            let start = bytes.len();
            encoder.header(bytes);
            if self.is_to_terminal {
                make_printable(bytes, start, true);
            }
        }
    }

    fn header(&self) -> Option<Vec<u8>> {
        if let Layout::Csv(encoder, _) = &self.layout { encoder.written_header() } else { None }
    }

    fn encode_packed(
        &mut self,
        packed: Box<dyn Packed<Record>>,
        bytes: &mut Vec<u8>,
        cx: &StageContext,
    ) -> Vec<Record> {
        Segment::end(packed, &self.offer, cx, |made, segment| {
            let Made::Bytes(more, encoder) = made else { return 0 };
            match (&self.layout, (&*encoder as &dyn Any).downcast_ref()) {
                (Layout::Csv(own, _), Some(Layout::Csv(other, _))) if !own.writes_as(other) => 0,
                _ => {
                    bytes.reserve_exact(
                        (bytes.len() + more.len()).next_power_of_two() - bytes.len(),
                    );
                    bytes.extend_from_slice(&more);
                    segment.count()
                }
            }
        })
    }

    #[inline]
    fn encode(
        &mut self,
        record: Record,
        bytes: &mut Vec<u8>,
        errors: &mut Output<Record>,
        cx: &StageContext,
    ) -> StageResult {
        let start = bytes.len();
        let encoded = self.layout.add(&record, bytes);
        self.offer_if_settled();
        if self.is_to_terminal {
            make_printable(bytes, start, matches!(self.layout, Layout::Csv(..)));
        }
        encoded.or_else(|why| reject(errors, cx, &self.stage, Rejected::new(why, record)))
    }
}

/// Has the encoder keep to the file's header, if there is one. Says whether it ends in quotes.
fn resume(encoder: &mut CsvEncoder, path: &Path) -> io::Result<bool> {
    if !matches!(Place::of(path), Ok(Place::File(file)) if file.exists()) {
        return Ok(false);
    }
    let max_bytes = max_bytes();
    let options = CsvOptions::for_header(max_bytes);
    let mut decoder = Decoder::new(Csv::new(options), "its start", max_bytes);
    let (length, is_in_a_line) = match is_gzip(path) {
        // What a crash has left behind this is moved away, with any header in it.
        true => (gzip::whole_length(path)?, false),
        false => (fs::metadata(path)?.len(), ends_in_a_line(path)?),
    };
    let mut text = TextInput::new(Box::new(File::open(path)?.take(length)), None)?;
    if text.is_transcoded() {
        return Err(io::Error::other("it is not UTF-8"));
    }
    loop {
        let block = text.next_block()?;
        // The reader passes over a BOM, which may be all that the file has.
        let has_text = !block.is_empty() || !is_gzip(path) && length > 0;
        if has_text && !encoder.follow_text() {
            return Ok(false);
        }
        let runs = decoder.decode(&block);
        if let Some((delimiter, header)) = decoder.format().header() {
            encoder.resume(delimiter, header.clone()).map_err(io::Error::other)?;
            return Ok(is_in_a_line && ends_in_quotes(path, delimiter)?);
        } else if let Some(Run::Failed(why)) = runs.into_iter().next() {
            return Err(io::Error::other(why));
        } else if block.is_empty() {
            return Ok(false);
        }
    }
}

fn ends_in_quotes(path: &Path, delimiter: u8) -> io::Result<bool> {
    let (mut is_inside, mut may_open) = (false, true);
    for byte in BufReader::new(File::open(path)?).bytes() {
        let byte = byte?;
        let turns = byte == b'"' && (is_inside || may_open);
        is_inside ^= turns;
        may_open = turns || byte == delimiter || byte == b'\n';
    }
    Ok(is_inside)
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// Whatever reads a stream may keep nothing of the run before, so a job that writes one starts over.
fn recovery(files: &Files<'_>) -> Recovery {
    let Some(path) = files.only_path() else { return files.recovery() };
    let is_a_file =
        path != STANDARD && matches!(Place::of(path.as_ref()), Ok(Place::File(_)) | Err(_));
    if is_a_file { Recovery::Exact } else { Recovery::Unknown }
}

/// The lines of a writer that has many files.
struct Spooled {
    layout: Layout,
    finish: Finish,
    has_begun: bool,
}

impl Rows for Spooled {
    #[inline]
    fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        let start = bytes.len();
        self.layout.add(record, bytes)?;
        if !std::mem::replace(&mut self.has_begun, true) {
            bytes.drain(start..start + self.header().len());
        }
        Ok(())
    }

    fn header(&self) -> Vec<u8> {
        let Layout::Csv(encoder, _) = &self.layout else { return Vec::new() };
        encoder.written_header().unwrap_or_default()
    }

    fn assume(&mut self, _: Option<Names>) {}

    fn finish(&self) -> Finish {
        self.finish.clone()
    }
}

fn add(cx: &mut Build<'_>, files: &Files<'_>, layout: Layout) -> Result<(), Problem> {
    if let Some(path) = files.only_path() {
        return add_one(cx, &path, files.append, layout);
    }
    Destination::replace(files.path)
        .validate(true)
        .map_err(|why| Problem::of_setting("path", why))?;
    let finish = if is_gzip(files.path.as_ref()) { Finish::Gzip } else { Finish::Copy };
    files.add(cx, Spooled { layout, finish, has_begun: false })
}

/// Declares the settings of a writer: those that say where its records go, and then its own.
macro_rules! writer {
    ($(#[$about:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(Deserialize, JsonSchema)]
        struct $name {
            /// A file, which appears when the run has succeeded, or `-` for standard output. `.gz`
            /// compresses it. With `{field}` or `{field:%Y-%m-%d}` in it, each record goes to its own.
            path: String,
            /// Adds to the file as records come. With fields in `path`, it adds files, as `roll` does.
            #[serde(default)]
            append: bool,
            /// Adds a file whenever one is large or old enough.
            roll: Option<Roll>,
            /// The zone in which times are written in `path` and in CSV, such as `Europe/Oslo`. The
            /// default is UTC.
            time_zone: Option<String>,
            $($own)*
        }

        impl $name {
            fn files(&self) -> Files<'_> {
                let Self { path, append, roll, time_zone, .. } = self;
                Files { path, append: *append, roll: *roll, time_zone: time_zone.as_deref() }
            }
        }
    };
}

fn add_one(cx: &mut Build<'_>, path: &str, append: bool, layout: Layout) -> Result<(), Problem> {
    let destination = match path {
        "" => return Err(Problem::of_setting("path", "`path` must not be empty")),
        STANDARD => Destination::stdout(),
        _ => {
            // Any number of writers may share a descriptor, as they may share `-`.
            if !matches!(Place::of(path.as_ref()), Ok(Place::Descriptor(_))) {
                cx.writes(path);
            }
            if append {
                cx.appends();
            }
            let file = if append { Destination::append(path) } else { Destination::replace(path) };
            if is_gzip(path.as_ref()) { file.gzip() } else { file }
        }
    };
    let is_to_terminal = match path {
        STANDARD | "/dev/stdout" | "/dev/fd/1" => io::stdout().is_terminal(),
        "/dev/stderr" | "/dev/fd/2" => io::stderr().is_terminal(),
        other => other == "/dev/tty",
    };
    let (stage, fields) = (cx.name(), cx.known_fields());
    let offer = Offer::default();
    let encoder = Records {
        offer: offer.clone(),
        stage,
        layout,
        fields,
        is_to_terminal,
        owes_a_quote: false,
    };
    let errors = cx.input().write_encoded(destination, encoder);
    offer.post_at(&errors);
    cx.errors(errors);
    Ok(())
}

writer! {
    /// Writes records as the rows of a CSV file.
    ///
    /// A record with a field that is no column is an error. An empty result has its header, if the
    /// stages above show what its fields would be.
    struct WriteCsv {
        /// The columns, in order. A field that a record lacks is an empty cell. By default they are the
        /// first record's fields, which every record must then have.
        columns: Option<Vec<Text>>,
        /// What parts the cells. The default is a comma, a tab for `.tsv`, or `;` with a decimal comma.
        delimiter: Option<String>,
        /// Whether the first row names the columns.
        #[serde(default = "yes")]
        header: bool,
        /// Puts `'` before text that a spreadsheet would run as a formula.
        #[serde(default = "yes")]
        escape_formulas: bool,
        /// Begins the file with a byte order mark, by which Excel knows that it is UTF-8.
        #[serde(default)]
        bom: bool,
        /// The decimal mark of numbers. The default is `point`.
        decimal: Option<DecimalMark>,
        /// How times are written: a pattern such as `%Y-%m-%d %H:%M:%S`, or `epoch_seconds`,
        /// `epoch_millis`, `epoch_micros` or `epoch_nanos`. The default is RFC 3339.
        time_format: Option<String>,
    }
}

impl StageType for WriteCsv {
    const OUTPUTS: &[&str] = &[];

    fn recovery(&self) -> Recovery {
        // Otherwise only the first record would show the order of the columns.
        if self.header || self.columns.is_some() {
            recovery(&self.files())
        } else {
            Recovery::Unknown
        }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let has_tabs = self.path.to_lowercase().trim_end_matches(".gz").ends_with(".tsv");
        let has_decimal_comma = self.decimal == Some(DecimalMark::Comma);
        let usual = match (has_tabs, has_decimal_comma) {
            (true, _) => b'\t',
            (false, true) => b';',
            (false, false) => b',',
        };
        let zone = self.files().zone()?;
        let style = CsvStyle {
            delimiter: delimiter(self.delimiter.as_deref())?.unwrap_or(usual),
            has_bom: self.bom,
            has_header: self.header,
            has_decimal_comma,
            escapes_formulas: self.escape_formulas,
            times: TimeWriter::new(self.time_format.as_deref(), zone)
                .map_err(|why| Problem::of_setting("time_format", why))?,
        };
        let encoder = CsvEncoder::new(style, columns(self.columns.as_deref())?);
        add(cx, &self.files(), Layout::Csv(encoder, self.header || self.bom))
    }
}

writer! {
    /// Writes each record as a line of JSON.
    struct WriteJsonl {}
}

impl StageType for WriteJsonl {
    const OUTPUTS: &[&str] = &[];

    fn recovery(&self) -> Recovery {
        recovery(&self.files())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        add(cx, &self.files(), Layout::Json(JsonEncoder::default()))
    }
}

pub(super) fn line() -> Text {
    "line".into()
}

writer! {
    /// Writes one field of each record as a line of text.
    struct WriteLines {
        /// The field to write.
        #[serde(default = "line")]
        field: Text,
    }
}

impl StageType for WriteLines {
    const OUTPUTS: &[&str] = &[];

    fn effects(&self) -> Effects {
        match self.files().only_path() {
            Some(_) => Effects::reading([&self.field]).passing(Passes::Nothing),
            None => Effects::opaque(),
        }
    }

    fn recovery(&self) -> Recovery {
        recovery(&self.files())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        add(cx, &self.files(), Layout::Lines(Field::new(self.field.clone())))
    }
}
