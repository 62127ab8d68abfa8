//! Reading ordinary lines each by itself, so that several threads can share a file.

use std::ops::Range;

use super::Sums;
use crate::record::{Record, Text};

/// The fields that someone will look at. `None` is for all.
pub(crate) type Wanted<'a> = Option<&'a [Text]>;

/// Reads the lines that mean the same wherever they stand, as their [`Format`](super::Format) does.
pub(crate) trait RowReader: Send + Sync {
    /// A copy that may leave out the fields which are not `wanted`, or give null for them, though it still
    /// checks them. It may put off all but the `early` ones until [`complete`](Self::complete).
    fn only(&self, wanted: Wanted<'_>, early: Wanted<'_>) -> Box<dyn RowReader>;

    /// Adds from 1 to `most` lines to an empty batch. It leaves any that is odd to the format, which words
    /// the errors.
    fn read(&mut self, batch: &mut Batch<'_>, most: usize);

    /// Gives the rest of their fields to the records of the last batch that are still alive.
    fn complete(&mut self, _batch: &mut Batch<'_>) {}

    /// Notes that these rows of the last batch are not left to the format.
    fn accept(&mut self, _rows: Range<usize>) {}

    /// Of the rows that have been accepted since the last call.
    fn take_sums(&mut self) -> Sums {
        Sums::default()
    }

    /// Whether its lines are JSON that says no more and no less than their records.
    fn reads_plain_json(&self) -> bool {
        false
    }
}

/// Some lines in a row, and a record for each. The next lines use the same memory.
pub(crate) struct Batch<'t> {
    /// Whole lines, of this batch and of others.
    pub text: &'t str,
    /// Where each row begins, and then the next batch.
    pub starts: Vec<usize>,
    pub first_number: u64,
    /// It may have more than there are rows.
    pub records: Vec<Record>,
    /// The rows whose records count, in order.
    pub alive: Vec<usize>,
}

impl<'t> Batch<'t> {
    pub fn new(text: &'t str, first_number: u64) -> Self {
        Self { text, starts: vec![0], first_number, records: Vec::new(), alive: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where its last row ends.
    pub fn end(&self) -> usize {
        self.starts[self.len()]
    }

    /// Empties it for up to `most` further lines. False if there are none.
    pub fn advance(&mut self, most: usize) -> bool {
        self.first_number += self.len() as u64;
        self.starts.drain(..self.len());
        self.alive.clear();
        let missing = most.min(self.text.len() - self.end()).saturating_sub(self.records.len());
        self.records.extend(std::iter::repeat_n(Record::new(), missing));
        self.end() < self.text.len()
    }

    /// A row's line, without its ending.
    #[inline]
    pub fn line(&self, row: usize) -> &'t str {
        let line = &self.text[self.starts[row]..self.starts[row + 1] - 1];
        line.strip_suffix('\r').unwrap_or(line)
    }

    /// For a reader that goes line by line. `read` gives false for an odd one.
    #[inline]
    pub fn read_each(&mut self, most: usize, mut read: impl FnMut(&str, u64, &mut Record) -> bool) {
        let start = self.end();
        let ends = memchr::memchr_iter(b'\n', &self.text.as_bytes()[start..]).take(most);
        self.starts.extend(ends.map(|end| start + end + 1));
        for row in 0..self.len() {
            if read(self.line(row), self.first_number + row as u64, &mut self.records[row]) {
                self.alive.push(row);
            }
        }
    }
}
