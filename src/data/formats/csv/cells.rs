//! The cells of a CSV row.
//!
//! Not the `csv` crate's: that accepts any quoting, so one stray quote joins rows without a word.

use std::borrow::Cow;

/// As the delimiter it parts nothing, and as the quote it begins nothing, since it ends a row.
pub(crate) const NO_SIGN: u8 = b'\n';

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Misquoted {
    /// The row goes on in the next line.
    Open,
    /// The cell, counted from 1, has text behind its closing quote.
    Trailing(usize),
}

/// How a row is cut into cells. The signs are ASCII.
#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: u8,
    /// Whether the spaces around a cell that has no quotes are left out.
    pub trims: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'r> {
    /// Without the quotes around it.
    pub raw: &'r str,
    /// The quote, if `raw` has any, doubled.
    pub doubled: Option<u8>,
}

impl<'r> Cell<'r> {
    pub const EMPTY: Self = Self { raw: "", doubled: None };

    #[inline(always)]
    pub fn text(self) -> Cow<'r, str> {
        self.doubled.map_or(self.raw.into(), |quote| undouble(self.raw, quote.into()).into())
    }
}

#[inline(never)]
fn undouble(raw: &str, quote: char) -> String {
    let (mut text, mut is_second) = (raw.to_owned(), true);
    text.retain(|it| {
        is_second ^= it == quote;
        it != quote || is_second
    });
    text
}

/// The cells of a row. Nothing follows an error.
pub(super) struct Cells<'r> {
    syntax: Syntax,
    row: &'r str,
    /// Past the row's end after the last.
    start: usize,
    count: usize,
}

impl Cells<'_> {
    #[inline(always)]
    fn past_padding(&self, mut at: usize) -> usize {
        while self.row.as_bytes().get(at) == Some(&b' ') && self.syntax.delimiter != b' ' {
            at += 1;
        }
        at
    }
}

impl<'r> Iterator for Cells<'r> {
    type Item = Result<Cell<'r>, Misquoted>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Self { syntax: Syntax { delimiter, quote, trims }, row, start, .. } = *self;
        if start > row.len() {
            return None;
        }
        let (bytes, first) = (row.as_bytes(), self.past_padding(start));
        (self.start, self.count) = (usize::MAX, self.count + 1);
        if bytes.get(first) != Some(&quote) {
            let end = find(delimiter, bytes, first);
            self.start = end + 1;
            let raw = if trims { row[first..end].trim() } else { &row[start..end] };
            return Some(Ok(Cell { raw, doubled: None }));
        }
        let Some((close, doubled)) = self.syntax.closing_quote(bytes, first + 1) else {
            return Some(Err(Misquoted::Open));
        };
        let end = self.past_padding(close + 1);
        if bytes.get(end).is_some_and(|byte| *byte != delimiter) {
            return Some(Err(Misquoted::Trailing(self.count)));
        }
        self.start = end + 1;
        Some(Ok(Cell { raw: &row[first + 1..close], doubled }))
    }
}

/// Where `sought` is next, or else the end. Most cells are too short for `memchr` to pay.
#[inline(always)]
fn find(sought: u8, bytes: &[u8], from: usize) -> usize {
    bytes[from..].iter().position(|byte| *byte == sought).map_or(bytes.len(), |at| from + at)
}

impl Syntax {
    #[inline(always)]
    pub fn split(self, row: &str) -> Cells<'_> {
        Cells { syntax: self, row, start: 0, count: 0 }
    }

    pub fn cells(self, row: &str) -> Result<Vec<String>, Misquoted> {
        self.split(row).map(|cell| Ok(cell?.text().into_owned())).collect()
    }

    /// Its place, and the quote if doubled ones come before it.
    #[inline]
    fn closing_quote(self, bytes: &[u8], mut from: usize) -> Option<(usize, Option<u8>)> {
        let mut doubled = None;
        loop {
            let at = Some(find(self.quote, bytes, from)).filter(|at| *at < bytes.len())?;
            if bytes.get(at + 1) != Some(&self.quote) {
                return Some((at, doubled));
            }
            (from, doubled) = (at + 2, Some(self.quote));
        }
    }

    /// Whether a row that is open before this line still is after it. It looks at the line alone,
    /// so that a row of many lines is not split again for each.
    pub fn stays_open(self, line: &str) -> bool {
        let Some((close, _)) = self.closing_quote(line.as_bytes(), 0) else { return true };
        let rest = line[close + 1..].trim_start_matches(|c| c == ' ' && self.delimiter != b' ');
        let rest = rest.strip_prefix(char::from(self.delimiter));
        rest.is_some_and(|rest| self.split(rest).any(|it| it.err() == Some(Misquoted::Open)))
    }

    /// Whether it is an empty row, as a spreadsheet saves one. `""` is a cell.
    #[inline]
    pub fn is_blank(self, row: &str) -> bool {
        row.bytes().all(|byte| byte == self.delimiter || byte == b' ' || byte == b'\t')
    }

    /// Whether the row has delimiters, and `is_padding` for the texts on the two sides of each.
    fn is_each_delimiter(self, row: &str, is_padding: fn(&str, &str) -> bool) -> bool {
        let delimiter = char::from(self.delimiter);
        let parts: Vec<_> = row.trim_end_matches(delimiter).split(delimiter).collect();
        parts.len() > 1 && parts.windows(2).all(|pair| is_padding(pair[0], pair[1]))
    }

    /// As in `1, Oslo, 5`.
    pub fn is_spaced(self, row: &str) -> bool {
        self.is_each_delimiter(row, |_, after| after.starts_with(' '))
    }

    /// Spaced, or as in `1  ,Oslo ,5`.
    pub fn is_padded(self, row: &str) -> bool {
        self.is_each_delimiter(row, |before, after| before.ends_with(' ') || after.starts_with(' '))
    }
}
