//! The lines of a file as text, for a format to make records of.

use std::borrow::Cow;
use std::fmt::Display;

use crate::data::text::splitter::{Charset, LineSink, LoneCr, Mark, Splitter};
use crate::record::{Names, Record, Text, Value};

/// What a decoder gives, in the order of the file.
pub(crate) enum Run<T = Record> {
    Records(Vec<T>),
    /// A row that cannot be read, as `{line, file, number}`, and why. Reading goes on.
    Rejected(String, Record),
    /// Nothing more of the file can be read.
    Failed(String),
}

/// Where a format puts its results.
pub(crate) struct Rows<T = Record> {
    file: Text,
    place: Names,
    records: Vec<T>,
    runs: Vec<Run<T>>,
    failed: bool,
}

impl<T> Rows<T> {
    pub fn new(file: &str) -> Self {
        let place = Names::new(["line", "file", "number"]).unwrap_or_default();
        Self { file: file.into(), place, records: Vec::new(), runs: Vec::new(), failed: false }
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

    /// No more lines for now, or at all.
    fn pause(&mut self, _at_end: bool, _rows: &mut Rows<Self::Item>) {}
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
    has_begun: bool,
}

impl<F: Format> Decoder<F> {
    /// Unless the encoding `is_named`, a file that is not UTF-8 may be Windows-1252.
    pub fn new(format: F, file: &str, max_bytes: usize, is_named: bool) -> Self {
        let charset = if is_named { Charset::Utf8 } else { Charset::Unknown };
        let splitter = Splitter::new(max_bytes, F::LONE_CR, Mark::default());
        Self { splitter, lines: Lines { format, rows: Rows::new(file), charset }, has_begun: false }
    }

    pub fn format(&self) -> &F {
        &self.lines.format
    }

    /// An empty block is the end.
    pub fn decode(&mut self, block: &[u8]) -> Vec<Run<F::Item>> {
        let lines = &mut self.lines;
        if !std::mem::replace(&mut self.has_begun, true) {
            lines.begin(block);
        }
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
    pub charset: Charset,
}

impl<F: Format> Lines<F> {
    /// Looks at the first block of the text.
    pub fn begin(&mut self, block: &[u8]) {
        if looks_wide(block) {
            let why = "it has NUL bytes. If it is UTF-16 with no BOM, set `encoding: utf-16le`";
            self.rows.fail(1, why);
        }
    }

    #[inline]
    fn text<'l>(&mut self, line: &'l [u8]) -> Option<Cow<'l, str>> {
        if let Ok(text) = str::from_utf8(line) {
            if self.charset == Charset::Unknown && !text.is_ascii() {
                self.charset = Charset::Utf8;
            }
            return Some(text.into());
        }
        if self.charset == Charset::Utf8 || !looks_western(line) {
            return None;
        }
        if std::mem::replace(&mut self.charset, Charset::Windows1252) == Charset::Unknown {
            let file = self.rows.file();
            tracing::warn!("{file} is not UTF-8, so it is read as Windows-1252. See `encoding`");
        }
        Some(encoding_rs::WINDOWS_1252.decode_without_bom_handling(line).0)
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
        const DAMAGED: &str = "the text is damaged, or is not UTF-8 and not what `encoding` or a BOM \
                               names. Set `encoding`, for example to `windows-1251` or `shift_jis`";
        match self.text(line) {
            Some(text) => self.format.line(&text, ending, after.lines, &mut self.rows),
            None => self.unreadable(line, DAMAGED.into(), after.lines),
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

/// UTF-16 and UTF-32 would pass for UTF-8 with a NUL beside each letter.
fn looks_wide(block: &[u8]) -> bool {
    block.iter().take(8).filter(|byte| **byte == 0).count() >= 2
}

/// Western words are mostly ASCII. Those of other code pages are runs of high bytes.
fn looks_western(line: &[u8]) -> bool {
    let undefined = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    !line.iter().any(undefined) && line.split(u8::is_ascii).all(|run| run.len() < 4)
}
