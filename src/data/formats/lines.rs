//! The lines of a file as text, for a format to make records of.

use std::fmt::Display;

use crate::record::{Names, Record, Text, Value};
use crate::text::compression::binary_format;
use crate::text::splitter::{LineSink, LoneCr, Mark, Splitter};

/// What a decoder gives, in the order of the file.
pub(crate) enum Run<T = Record> {
    Records(Vec<T>),
    /// A row that cannot be read, as `{line, file, number}`, and why. Reading goes on.
    Rejected(String, Record),
    /// So many rows hold no record, as empty ones and comments do.
    Skipped(u64),
    /// Nothing more of the file can be read.
    Failed(String),
}

/// Where a format puts its results.
pub(crate) struct Rows<T = Record> {
    file: Text,
    place: Names,
    records: Vec<T>,
    runs: Vec<Run<T>>,
    skipped: u64,
    failed: bool,
}

impl<T> Rows<T> {
    pub fn new(file: &str) -> Self {
        let place = Names::new(["line", "file", "number"]).unwrap_or_default();
        Self {
            file: file.into(),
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
    pub(super) fn push(&mut self, record: T) {
        self.records.push(record);
    }

    pub(super) fn push_or_reject(&mut self, record: Result<T, String>, text: &str, number: u64) {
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
    pub fn take_one(&mut self) -> Option<Result<T, Run<T>>> {
        self.records.pop().map(Ok).or_else(|| self.runs.pop().map(Err))
    }

    fn message(&self, number: u64, why: impl Display) -> String {
        let why = why.to_string();
        let joint = if why.starts_with("column ") { "," } else { ":" };
        format!("{}, line {number}{joint} {why}", self.file)
    }

    fn add(&mut self, run: Run<T>) {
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
    type Item: Send + 'static;

    const LONE_CR: LoneCr = LoneCr::EndingIfUsual;

    /// `ending` is the line's own, and empty if it has none.
    fn line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows<Self::Item>);

    /// A line is no text, or too long. `start` is how it begins.
    fn unreadable(&mut self, start: &str, number: u64, why: String, rows: &mut Rows<Self::Item>) {
        rows.reject(start, number, why);
    }

    /// The fields of its records, once the file has said which they are.
    fn names(&self) -> Option<&Names> {
        None
    }

    /// No more lines for now, or at all.
    fn pause(&mut self, _at_end: bool, _rows: &mut Rows<Self::Item>) {}

    /// Its clones have read all the files.
    fn finish(&self) {}
}

/// Each line as `{line, file, number}`.
#[derive(Clone)]
pub(crate) struct PlainLines;

impl Format for PlainLines {
    type Item = Record;

    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        rows.push(rows.line(text, number));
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
    pub fn decode(&mut self, block: &[u8]) -> Vec<Run<F::Item>> {
        let lines = &mut self.lines;
        lines.check_start(block);
        if !lines.rows.failed {
            lines.rows.records.reserve(memchr::memchr_iter(b'\n', block).count());
            self.splitter.split(block, lines);
            lines.format.pause(block.is_empty(), &mut lines.rows);
        }
        lines.rows.close_run();
        std::mem::take(&mut lines.rows.runs)
    }
}

/// Gives the lines of one file to its format, as text.
pub(crate) struct Lines<F: Format> {
    pub format: F,
    pub rows: Rows<F::Item>,
    has_begun: bool,
}

impl<F: Format> Lines<F> {
    pub fn new(format: F, file: &str, has_begun: bool) -> Self {
        Self { format, rows: Rows::new(file), has_begun }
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
