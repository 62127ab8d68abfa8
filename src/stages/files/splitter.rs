//! Cutting blocks of bytes into items. Where the blocks begin and end never changes the lines.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Line, LineOptions};
use crate::{StageError, StageResult};

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// Those of UTF-16 and UTF-32.
const WIDE_BOMS: [&[u8]; 3] = [b"\xFF\xFE", b"\xFE\xFF", b"\0\0\xFE\xFF"];

/// What a reader makes of bytes.
pub(super) trait Format: Clone + Send + 'static {
    type Item: Send + 'static;
    type State: Send + 'static;

    fn validate(&self) -> StageResult;

    /// `file` is `None` for standard input.
    fn begin(&self, file: Option<Arc<Path>>) -> Self::State;

    /// An empty block is the end.
    fn cut(state: &mut Self::State, block: &[u8], items: &mut Vec<StageResult<Self::Item>>);
}

/// The blocks as they are.
#[derive(Clone)]
pub(super) struct Chunks;

impl Format for Chunks {
    type Item = Vec<u8>;
    type State = ();

    fn validate(&self) -> StageResult {
        Ok(())
    }

    fn begin(&self, _: Option<Arc<Path>>) {}

    fn cut((): &mut (), block: &[u8], items: &mut Vec<StageResult<Vec<u8>>>) {
        items.extend((!block.is_empty()).then(|| Ok(block.to_vec())));
    }
}

impl Format for LineOptions {
    type Item = Line;
    type State = Splitter;

    fn validate(&self) -> StageResult {
        LineOptions::validate(self)
    }

    fn begin(&self, file: Option<Arc<Path>>) -> Splitter {
        let (max_bytes, mode) = (self.max_bytes, Mode::Reading);
        Splitter {
            file,
            source: "standard input",
            max_bytes,
            mode,
            partial: Vec::new(),
            read: 0,
            done: Mark::default(),
        }
    }

    fn cut(splitter: &mut Splitter, block: &[u8], items: &mut Vec<StageResult<Line>>) {
        splitter.split(block, |line, _| items.push(line));
    }
}

/// A place between two lines: how many bytes and lines come before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Mark {
    pub offset: u64,
    pub lines: u64,
}

#[derive(PartialEq, Eq)]
enum Mode {
    Reading,
    /// The line has been reported as too long.
    SkippingLine,
    /// The file has been reported as UTF-16 or UTF-32, whose other lines could pass for UTF-8.
    SkippingFile,
}

/// Cuts one file into lines.
pub(super) struct Splitter {
    file: Option<Arc<Path>>,
    /// What errors call the source when it is no file.
    source: &'static str,
    max_bytes: usize,
    mode: Mode,
    /// The line so far, never much longer than `max_bytes`.
    partial: Vec<u8>,
    read: u64,
    done: Mark,
}

impl Splitter {
    pub fn reading(self, source: &'static str) -> Self {
        Self { source, ..self }
    }

    /// For bytes that begin at `mark`.
    pub fn resuming(self, mark: Mark) -> Self {
        Self { read: mark.offset, done: mark, ..self }
    }

    /// Gives `emit` each line or error, with the end of the last whole line. An empty block is the
    /// end of the file.
    pub fn split(&mut self, block: &[u8], mut emit: impl FnMut(StageResult<Line>, Mark)) {
        if block.is_empty() {
            let only_bom = self.done.lines == 0 && self.partial == BOM;
            if !self.partial.is_empty() && !only_bom {
                self.end_line(false, &mut emit);
            }
            return;
        }
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', block) {
            self.extend(&block[start..end], &mut emit);
            self.read += 1;
            self.end_line(true, &mut emit);
            start = end + 1;
        }
        self.extend(&block[start..], &mut emit);
    }

    /// Whether the last error also costs the bytes that come next.
    pub fn is_skipping(&self) -> bool {
        self.mode != Mode::Reading
    }

    fn extend(&mut self, bytes: &[u8], emit: &mut impl FnMut(StageResult<Line>, Mark)) {
        self.read += bytes.len() as u64;
        if self.mode != Mode::Reading {
            return;
        }
        // A BOM and a CR do not count, so the exact limit is applied at the line's end.
        let room = self.max_bytes.saturating_add(BOM.len() + 1) - self.partial.len();
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
        let error = if self.done.lines == 0 && WIDE_BOMS.iter().any(|b| self.partial.starts_with(b))
        {
            self.mode = Mode::SkippingFile;
            self.error("the text is UTF-16 or UTF-32. Convert it to UTF-8")
        } else if bytes.len() > room {
            self.mode = Mode::SkippingLine;
            self.too_long()
        } else {
            return;
        };
        self.partial = Vec::new();
        emit(Err(error), self.done);
    }

    fn end_line(&mut self, at_line_feed: bool, emit: &mut impl FnMut(StageResult<Line>, Mark)) {
        let line = (self.mode == Mode::Reading).then(|| self.take_line(at_line_feed));
        if self.mode == Mode::SkippingLine {
            self.mode = Mode::Reading;
        }
        self.done = Mark { offset: self.read, lines: self.done.lines + 1 };
        if let Some(line) = line {
            emit(line, self.done);
        }
    }

    fn take_line(&mut self, at_line_feed: bool) -> StageResult<Line> {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.pop_if(|last| *last == b'\r');
        if self.done.lines == 0 && bytes.starts_with(BOM) {
            bytes.drain(..BOM.len());
        }
        if bytes.len() > self.max_bytes {
            return Err(self.too_long());
        }
        // Such a file would otherwise pass for one line.
        if self.done.lines == 0 && !at_line_feed && bytes.contains(&b'\r') {
            return Err(self.error("the lines end in CR alone. Convert the endings to LF or CRLF"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let byte = error.utf8_error().valid_up_to() + 1;
            self.error(format_args!("byte {byte} of the line is not UTF-8"))
        })?;
        Ok(Line { text, file: self.file.clone(), number: self.done.lines + 1 })
    }

    fn too_long(&self) -> StageError {
        let limit = self.max_bytes;
        self.error(format_args!("the line is longer than `max_bytes`, which is {limit}"))
    }

    fn error(&self, what: impl Display) -> StageError {
        let file = self.file.as_deref().unwrap_or(Path::new(self.source)).display();
        let message = format!("{file}, line {}: {what}", self.done.lines + 1);
        io::Error::new(io::ErrorKind::InvalidData, message).into()
    }
}
