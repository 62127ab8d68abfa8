//! Cutting blocks into lines of bounded length, for a format to make records of.

use std::borrow::Cow;
use std::fmt::Display;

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

    /// Whether a CR may be part of a line, as that of a progress bar in a log is.
    const MAY_HOLD_CR: bool = true;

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

/// What the bytes above ASCII have been so far.
#[derive(Clone, Copy, PartialEq)]
enum Charset {
    Unknown,
    Utf8,
    Windows1252,
}

/// Turns the blocks of one file into records.
pub(crate) struct Decoder<F: Format> {
    format: F,
    rows: Rows<F::Item>,
    max_bytes: usize,
    /// The line so far, never much longer than `max_bytes`.
    partial: Vec<u8>,
    /// The line has been reported as too long.
    skipping: bool,
    lines: u64,
    /// Whether CR alone ends a line, once the first endings have shown it.
    ends_at_cr: Option<bool>,
    charset: Charset,
}

impl<F: Format> Decoder<F> {
    /// Unless the encoding `is_named`, a file that is not UTF-8 may be Windows-1252.
    pub fn new(format: F, file: &str, max_bytes: usize, is_named: bool) -> Self {
        let charset = if is_named { Charset::Utf8 } else { Charset::Unknown };
        let (rows, partial) = (Rows::new(file), Vec::new());
        Self {
            format,
            rows,
            max_bytes,
            partial,
            skipping: false,
            lines: 0,
            ends_at_cr: None,
            charset,
        }
    }

    pub fn format(&self) -> &F {
        &self.format
    }

    /// An empty block is the end.
    pub fn decode(&mut self, block: &[u8]) -> Vec<Run<F::Item>> {
        if self.lines == 0 && self.partial.is_empty() && looks_wide(block) {
            let why = "it has NUL bytes. If it is UTF-16 with no BOM, set `encoding: utf-16le`";
            self.rows.fail(1, why);
        }
        if !self.rows.failed {
            self.split(block);
            self.format.pause(block.is_empty(), &mut self.rows);
        }
        self.rows.close_run();
        std::mem::take(&mut self.rows.runs)
    }

    fn split(&mut self, block: &[u8]) {
        if block.is_empty() && !self.partial.is_empty() {
            return self.end_line(&[], "");
        }
        self.ends_at_cr = self.ends_at_cr.or_else(|| ends_at_cr(block, F::MAY_HOLD_CR));
        let other = if self.ends_at_cr == Some(true) { b'\r' } else { b'\n' };
        // One look at the whole block is much quicker than one at each line.
        let ascii = str::from_utf8(block).ok().filter(|text| text.is_ascii());
        self.rows.records.reserve(memchr::memchr_iter(b'\n', block).count());
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', other, block) {
            if block[end..].starts_with(b"\r\n") {
                continue;
            }
            let ending = if block[end] == b'\n' { "\n" } else { "\r" };
            // The first line may have begun in an earlier block.
            match ascii.filter(|_| start > 0 && end - start <= self.max_bytes) {
                Some(text) => {
                    let line = &text[start..end];
                    let (line, ending) =
                        line.strip_suffix('\r').map_or((line, ending), |line| (line, "\r\n"));
                    self.lines += 1;
                    self.format.line(line, ending, self.lines, &mut self.rows);
                }
                None => self.end_line(&block[start..end], ending),
            }
            start = end + 1;
        }
        self.extend(&block[start..]);
    }

    fn extend(&mut self, bytes: &[u8]) {
        if self.skipping {
            return;
        }
        self.partial.extend_from_slice(bytes);
        // A CR does not count, so the exact limit is applied at the line's end.
        if self.partial.len() > self.max_bytes.saturating_add(1) {
            let line = std::mem::take(&mut self.partial);
            self.too_long(&line);
            self.skipping = true;
        }
    }

    #[inline]
    fn end_line(&mut self, rest: &[u8], ending: &'static str) {
        if self.partial.is_empty() && !self.skipping {
            self.take_line(rest, ending);
        } else {
            self.extend(rest);
            let line = std::mem::take(&mut self.partial);
            if !std::mem::take(&mut self.skipping) {
                self.take_line(&line, ending);
            }
        }
        self.lines += 1;
    }

    #[inline]
    fn take_line(&mut self, line: &[u8], ending: &'static str) {
        let (line, ending) = line.strip_suffix(b"\r").map_or((line, ending), |line| (line, "\r\n"));
        if line.len() > self.max_bytes {
            return self.too_long(line);
        }
        match self.text(line) {
            Some(text) => self.format.line(&text, ending, self.lines + 1, &mut self.rows),
            None => self.unreadable(
                line,
                "the text is damaged, or is not UTF-8 and not what `encoding` or a BOM names. Set \
                 `encoding`, for example to `windows-1251` or `shift_jis`"
                    .into(),
            ),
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
    fn too_long(&mut self, line: &[u8]) {
        let limit = self.max_bytes;
        self.unreadable(line, format!("the line is longer than `max_bytes`, which is {limit}"));
    }

    #[cold]
    fn unreadable(&mut self, line: &[u8], why: String) {
        const KEPT: usize = 1024;
        let start = String::from_utf8_lossy(&line[..line.len().min(KEPT)]);
        self.format.unreadable(&start, self.lines + 1, why, &mut self.rows);
    }
}

/// `None` if the block does not show it. A last CR may be half of a CRLF.
fn ends_at_cr(block: &[u8], may_hold_cr: bool) -> Option<bool> {
    let lone = block.windows(2).filter(|pair| pair[0] == b'\r' && pair[1] != b'\n').count();
    let feeds = memchr::memchr_iter(b'\n', block).count();
    if !may_hold_cr && lone > 0 {
        return Some(true);
    }
    // In a file that ends with a line feed, the CRs are those of a progress bar or the like.
    (lone + feeds > 0).then(|| lone > feeds && !block.ends_with(b"\n") && !has_crlf(block))
}

fn has_crlf(block: &[u8]) -> bool {
    memchr::memmem::find(block, b"\r\n").is_some()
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
