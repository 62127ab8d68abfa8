//! A line of text, and the options of the stages that read lines.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use crate::StageResult;
use crate::stages::at_least_one;

/// A line of text without its ending, and where it came from. It dereferences to `str`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub(super) text: String,
    pub(super) file: Option<Arc<Path>>,
    pub(super) number: u64,
}

impl Line {
    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, without a copy.
    pub fn into_text(self) -> String {
        self.text
    }

    /// The path that it was read from, or `None` if it came from no file.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Its number in that file, from 1. Lines that were skipped count too.
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl Deref for Line {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Line {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl AsRef<[u8]> for Line {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl From<Line> for String {
    fn from(line: Line) -> Self {
        line.text
    }
}

/// Writes the text alone.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// How lines are read, for [`Pipeline::read_lines_with`](crate::Pipeline::read_lines_with) and its
/// kin.
#[derive(Clone, Debug)]
#[must_use]
pub struct LineOptions {
    pub(super) max_bytes: usize,
}

impl LineOptions {
    /// Lines of up to 1 MiB.
    pub fn new() -> Self {
        Self { max_bytes: 1 << 20 }
    }

    /// Sets the longest line, in bytes without its ending. A longer one is an error, and is never
    /// held in memory.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    pub(super) fn validate(&self) -> StageResult {
        at_least_one("max_bytes", self.max_bytes)
    }
}

impl Default for LineOptions {
    fn default() -> Self {
        Self::new()
    }
}
