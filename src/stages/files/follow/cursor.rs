//! Reading the lines of one file of a log, a block at a time.

use std::path::Path;
use std::sync::Arc;

use tokio::time::Instant;

use super::position::KnownFile;
use super::{Decoding, LineReader};
use crate::StageResult;
use crate::text::splitter::Mark;

/// No text begins with this many NULs.
const HOLE: usize = 4;

/// Lines and bad lines, each with the mark behind it.
pub(super) type Lines<D> = Vec<(StageResult<<D as Decoding>::Item>, Mark)>;

pub(super) struct Cursor<D: Decoding> {
    reader: D::Reader,
    /// Where the next block begins.
    pub offset: u64,
    /// When it last had a block.
    pub fed: Instant,
    /// The bytes behind the mark.
    pub unfinished: Vec<u8>,
    /// How many of the reader's bytes came from the file before.
    carried: u64,
}

impl<D: Decoding> Cursor<D> {
    /// Behind the file's last line that was emitted or left out.
    pub fn new(file: &KnownFile, decoding: &D, path: &Arc<Path>) -> Self {
        let mut reader = decoding.reader(path, file.after);
        let unfinished = if file.after.lines == 0 { file.carried.clone() } else { Vec::new() };
        if !unfinished.is_empty() {
            reader.split(&unfinished, |_, _| {});
        }
        let (offset, carried) = (file.after.offset, unfinished.len() as u64);
        Self { reader, offset, fed: Instant::now(), carried, unfinished }
    }

    /// How many bytes at the start of the block are no text. A writer that does not append goes
    /// on at its old offset after a truncation, and leaves NULs before that.
    pub fn hole(&self, file: &KnownFile, decoding: &D, block: &[u8]) -> u64 {
        if file.after.lines > 0 || self.offset != file.after.offset {
            return 0;
        }
        let zeros = block.iter().take_while(|byte| **byte == 0).count();
        let zeros = if decoding.is_wide(file.after) { zeros - zeros % 2 } else { zeros };
        if self.offset > 0 || zeros >= HOLE { zeros as u64 } else { 0 }
    }

    pub fn holds_lines(&self) -> bool {
        self.reader.holds_lines()
    }

    /// Also gives the mark behind all of them. An empty block ends an unfinished line.
    pub fn split(&mut self, block: &[u8]) -> (Lines<D>, Mark) {
        let mut lines = Vec::new();
        self.reader.split(block, |line, after| lines.push((line, after)));
        (self.offset, self.fed) = (self.offset + block.len() as u64, Instant::now());
        self.unfinished.extend_from_slice(block);
        self.pass(lines)
    }

    /// The same for the lines that are held back.
    pub fn release(&mut self) -> (Lines<D>, Mark) {
        let mut lines = Vec::new();
        self.reader.release(|line, after| lines.push((line, after)));
        self.pass(lines)
    }

    fn pass(&mut self, mut lines: Lines<D>) -> (Lines<D>, Mark) {
        let in_file = |mark: Mark| match mark.lines {
            0 => mark,
            _ => Mark { offset: mark.offset.saturating_sub(self.carried), ..mark },
        };
        lines.iter_mut().for_each(|(_, after)| *after = in_file(*after));
        let after = in_file(self.reader.mark());
        if after.skipping {
            self.unfinished.clear();
        } else if after.lines > 0 {
            let length = (self.offset - after.offset) as usize;
            self.unfinished.drain(..self.unfinished.len().saturating_sub(length));
        }
        (lines, after)
    }
}
