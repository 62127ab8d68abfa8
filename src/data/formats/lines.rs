//! The lines of a file as text, for a format to make records of.

use std::fmt::Display;

use super::{Batch, RowReader, Sums, Wanted};
use crate::record::{Names, Record, Text, Value};
use crate::text::compression::binary_format;
use crate::text::splitter::{LineSink, LoneCr, Mark, Splitter};

/// How much of a block has been read, and the reader that can go on from there.
type HandOver = (usize, Box<dyn RowReader>);

/// What a decoder gives, in the order of the file.
pub(crate) enum Run {
    Records(Vec<Record>),
    /// A row that cannot be read, as `{line, file, number}`, and why. Reading goes on.
    Rejected(String, Record),
    /// So many rows hold no record, as empty ones and comments do.
    Skipped(u64),
    /// Nothing more of the file can be read.
    Failed(String),
}

/// Where a format puts its results.
pub(crate) struct Rows {
    file: Text,
    /// What a message calls that which it numbers.
    unit: &'static str,
    place: Names,
    records: Vec<Record>,
    runs: Vec<Run>,
    skipped: u64,
    failed: bool,
}

impl Rows {
    pub fn new(file: &str) -> Self {
        let place = Names::new(["line", "file", "number"]).unwrap_or_default();
        Self {
            file: file.into(),
            unit: "line",
            place,
            records: Vec::new(),
            runs: Vec::new(),
            skipped: 0,
            failed: false,
        }
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    /// The record `{line, file, number}`.
    pub fn line(&self, text: &str, number: u64) -> Record {
        self.place.record(vec![text.into(), Value::Text(self.file.clone()), number.into()])
    }

    #[inline(always)]
    pub(super) fn push(&mut self, record: Record) {
        self.records.push(record);
    }

    pub(super) fn push_or_reject(
        &mut self,
        record: Result<Record, String>,
        text: &str,
        number: u64,
    ) {
        match record {
            Ok(record) => self.push(record),
            Err(why) => self.reject(text, number, why),
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed
    }

    pub(super) fn skip(&mut self) {
        self.skipped += 1;
    }

    #[cold]
    pub(super) fn reject(&mut self, text: &str, number: u64, why: impl Display) {
        self.add(Run::Rejected(self.message(number, why), self.line(text, number)));
    }

    #[cold]
    pub(super) fn fail(&mut self, number: u64, why: impl Display) {
        self.add(Run::Failed(self.message(number, why)));
        self.failed = true;
    }

    /// Takes the result of the one line that it has been given.
    pub fn take_one(&mut self) -> Option<Result<Record, Run>> {
        self.records.pop().map(Ok).or_else(|| self.runs.pop().map(Err))
    }

    fn message(&self, number: u64, why: impl Display) -> String {
        let why = why.to_string();
        let joint = if why.starts_with("column ") { "," } else { ":" };
        format!("{}, {} {number}{joint} {why}", self.file, self.unit)
    }

    fn add(&mut self, run: Run) {
        self.close_run();
        if !self.failed {
            self.runs.push(run);
        }
    }

    fn close_run(&mut self) {
        let records = std::mem::take(&mut self.records);
        if !records.is_empty() && !self.failed {
            self.runs.push(Run::Records(records));
        }
        if self.skipped > 0 {
            self.runs.push(Run::Skipped(std::mem::take(&mut self.skipped)));
        }
    }
}

/// Makes records of the lines of one file.
pub(crate) trait Format: Clone + Send + 'static {
    const LONE_CR: LoneCr = LoneCr::EndingIfUsual;

    /// Whether its lines are the items of a JSON array.
    fn is_of_items(&self) -> bool {
        false
    }

    /// `ending` is the line's own, and empty if it has none.
    fn line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows);

    /// A line is no text, or too long. `start` is how it begins.
    fn unreadable(&mut self, start: &str, number: u64, why: String, rows: &mut Rows) {
        rows.reject(start, number, why);
    }

    /// The fields of its records, once the file has said which they are.
    fn names(&self) -> Option<&Names> {
        None
    }

    /// A reader of the lines to come, once those so far have settled what they mean.
    fn row_reader(&self, rows: &Rows) -> Option<Box<dyn RowReader>>;

    /// Takes note of the next lines, which a row reader has read, unless those before them give
    /// them another meaning.
    fn pass_over(&mut self, _lines: &[u8], _sums: &Sums) -> bool {
        true
    }

    /// No more lines for now, or at all.
    fn pause(&mut self, _at_end: bool, _rows: &mut Rows) {}

    /// Its clones have read all the files.
    fn finish(&self) {}
}

/// Each line as `{line, file, number}`.
#[derive(Clone)]
pub(crate) struct PlainLines;

impl Format for PlainLines {
    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        rows.push(rows.line(text, number));
    }

    fn row_reader(&self, rows: &Rows) -> Option<Box<dyn RowReader>> {
        Some(Box::new(LineReader { names: rows.place.clone(), file: rows.file.clone().into() }))
    }
}

struct LineReader {
    names: Names,
    file: Value,
}

impl RowReader for LineReader {
    fn only(&self, wanted: Wanted<'_>, _: Wanted<'_>) -> Box<dyn RowReader> {
        let is_wanted = wanted.is_none_or(|names| names.iter().any(|name| &**name == "file"));
        let file = is_wanted.then(|| self.file.clone()).into();
        Box::new(Self { names: self.names.unshared(), file })
    }

    fn read(&mut self, batch: &mut Batch<'_>, most: usize) {
        batch.read_each(most, |line, number, record| {
            record.refill(&self.names).extend([line.into(), self.file.clone(), number.into()]);
            true
        });
    }
}

/// Turns the blocks of one file into records.
pub(crate) struct Decoder<F: Format> {
    splitter: Splitter,
    lines: Lines<F>,
}

impl<F: Format> Decoder<F> {
    pub fn new(format: F, file: &str, max_bytes: usize) -> Self {
        let splitter = Splitter::new(max_bytes, F::LONE_CR, Mark::default());
        Self { splitter, lines: Lines::new(format, file, false) }
    }

    pub fn format(&self) -> &F {
        &self.lines.format
    }

    /// An empty block is the end.
    pub fn decode(&mut self, block: &[u8]) -> Vec<Run> {
        self.lines.check_start(block);
        self.split(block);
        self.pause(block.is_empty())
    }

    /// Like [`decode`](Self::decode), but it stops as soon as a row reader can go on. It then gives
    /// that, and the length of what it has read.
    pub fn decode_start(&mut self, block: &[u8]) -> (Vec<Run>, Option<HandOver>) {
        /// As many as a format holds back to find its layout.
        const LINES: usize = 64;
        self.lines.check_start(block);
        let mut start = 0;
        if self.splitter.ends_at_line_feeds(block) {
            for end in memchr::memchr_iter(b'\n', block).skip(LINES - 1).step_by(LINES) {
                self.split(&block[std::mem::replace(&mut start, end + 1)..=end]);
                let Lines { format, rows, .. } = &self.lines;
                if let Some(reader) = format.row_reader(rows).filter(|_| !rows.failed) {
                    return (self.pause(false), Some((start, reader)));
                }
            }
        }
        if start < block.len() || block.is_empty() {
            self.split(&block[start..]);
        }
        (self.pause(block.is_empty()), None)
    }

    /// How many lines have ended.
    pub fn lines(&self) -> u64 {
        self.splitter.mark().lines
    }

    /// Goes on behind `count` whole lines that a row reader has read. If it says no, they must be
    /// decoded.
    pub fn pass_over(&mut self, lines: &[u8], count: usize, sums: &Sums) -> bool {
        let passes = !self.lines.rows.failed && self.lines.format.pass_over(lines, sums);
        if passes {
            self.splitter.pass_over_lines(lines.len(), count);
        }
        passes
    }

    fn split(&mut self, block: &[u8]) {
        if !self.lines.rows.failed {
            self.splitter.split(block, &mut self.lines);
        }
    }

    fn pause(&mut self, at_end: bool) -> Vec<Run> {
        let Lines { format, rows, .. } = &mut self.lines;
        if !rows.failed {
            format.pause(at_end, rows);
        }
        rows.close_run();
        std::mem::take(&mut rows.runs)
    }
}

/// Gives the lines of one file to its format, as text.
pub(crate) struct Lines<F: Format> {
    pub format: F,
    pub rows: Rows,
    has_begun: bool,
}

impl<F: Format> Lines<F> {
    pub fn new(format: F, file: &str, has_begun: bool) -> Self {
        let unit = if format.is_of_items() { "item" } else { "line" };
        Self { format, rows: Rows { unit, ..Rows::new(file) }, has_begun }
    }

    /// Refuses a file whose first bytes would pass for UTF-8, though they are none.
    pub fn check_start(&mut self, block: &[u8]) {
        if self.has_begun {
            return;
        }
        let mut start = block.iter().skip_while(|byte| **byte == 0).peekable();
        self.has_begun = start.peek().is_some();
        if let Some(what) = binary_format(block) {
            self.rows.fail(1, format_args!("it is {what}, and no text"));
        } else if start.take(8).filter(|byte| **byte == 0).count() >= 2 {
            let why = "it has NUL bytes. If it is UTF-16 with no BOM, set `encoding: utf-16le`";
            self.rows.fail(1, why);
        }
    }

    #[cold]
    fn unreadable(&mut self, line: &[u8], why: String, number: u64) {
        const KEPT: usize = 1024;
        let start = String::from_utf8_lossy(&line[..line.len().min(KEPT)]);
        self.format.unreadable(&start, number, why, &mut self.rows);
    }
}

impl<F: Format> LineSink for Lines<F> {
    #[inline]
    fn line(&mut self, line: &[u8], ending: &'static str, after: Mark) {
        const DAMAGED: &str = "the text is damaged, or is not in UTF-8 or the `encoding` that is \
            named. Set `encoding`: for a Western file from Windows, to `windows-1252`";
        match str::from_utf8(line) {
            Ok(text) => self.format.line(text, ending, after.lines, &mut self.rows),
            Err(_) => self.unreadable(line, DAMAGED.into(), after.lines),
        }
    }

    #[inline(always)]
    fn ascii_line(&mut self, line: &str, ending: &'static str, after: Mark) {
        self.format.line(line, ending, after.lines, &mut self.rows);
    }

    fn long_line(&mut self, start: &[u8], why: String, after: Mark) {
        self.unreadable(start, why, after.number());
    }
}
