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

impl Syntax {
    /// Gives each cell with its index, and returns how many there are.
    #[inline]
    pub fn split<'r>(
        self,
        row: &'r str,
        mut cell: impl FnMut(usize, Cow<'r, str>),
    ) -> Result<usize, Misquoted> {
        let (bytes, Self { delimiter, quote, trims }) = (row.as_bytes(), self);
        let past_spaces =
            |from: usize| from + bytes[from..].iter().take_while(|b| **b == b' ').count();
        let past_padding = |from| if delimiter == b' ' { from } else { past_spaces(from) };
        let (mut start, mut count) = (0, 0);
        loop {
            let first = past_padding(start);
            let end = if bytes.get(first) == Some(&quote) {
                let length = self.closing_quote(&bytes[first + 1..]).ok_or(Misquoted::Open)?;
                let close = first + 1 + length;
                let end = past_padding(close + 1);
                if bytes.get(end).is_some_and(|byte| *byte != delimiter) {
                    return Err(Misquoted::Trailing(count + 1));
                }
                let (text, one) = (&row[first + 1..close], &row[first..=first]);
                let has_quotes = text.as_bytes().contains(&quote);
                cell(
                    count,
                    if has_quotes { text.replace(&one.repeat(2), one).into() } else { text.into() },
                );
                end
            } else {
                let length = bytes[first..].iter().position(|byte| *byte == delimiter);
                let end = length.map_or(bytes.len(), |length| first + length);
                cell(count, if trims { row[first..end].trim() } else { &row[start..end] }.into());
                end
            };
            count += 1;
            if end == bytes.len() {
                return Ok(count);
            }
            start = end + 1;
        }
    }

    pub fn cells(self, row: &str) -> Result<Vec<String>, Misquoted> {
        let mut cells = Vec::new();
        self.split(row, |_, cell| cells.push(cell.into_owned())).map(|_| cells)
    }

    fn closing_quote(self, bytes: &[u8]) -> Option<usize> {
        let mut from = 0;
        loop {
            let quote = from + memchr::memchr(self.quote, &bytes[from..])?;
            if bytes.get(quote + 1) != Some(&self.quote) {
                return Some(quote);
            }
            from = quote + 2;
        }
    }

    /// Whether a row that is open before this line still is after it. It looks at the line alone,
    /// so that a row of many lines is not split again for each.
    pub fn stays_open(self, line: &str) -> bool {
        let Some(close) = self.closing_quote(line.as_bytes()) else { return true };
        let rest = line[close + 1..].trim_start_matches(|c| c == ' ' && self.delimiter != b' ');
        let rest = rest.strip_prefix(char::from(self.delimiter));
        rest.is_some_and(|rest| self.split(rest, |_, _| {}) == Err(Misquoted::Open))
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
