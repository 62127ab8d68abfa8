//! The cells of a CSV row.
//!
//! Not the `csv` crate's: that accepts any quoting, so one stray quote joins rows without a word.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Misquoted {
    /// The row goes on in the next line.
    Open,
    /// The cell, counted from 1, has text behind its closing quote.
    Trailing(usize),
}

/// Gives each cell with its index, and returns how many there are. `delimiter` is ASCII.
#[inline]
pub(super) fn split<'r>(
    row: &'r str,
    delimiter: u8,
    mut cell: impl FnMut(usize, Cow<'r, str>),
) -> Result<usize, Misquoted> {
    let bytes = row.as_bytes();
    let past_spaces = |from: usize| from + bytes[from..].iter().take_while(|b| **b == b' ').count();
    let past_padding = |from| if delimiter == b' ' { from } else { past_spaces(from) };
    let (mut start, mut count) = (0, 0);
    loop {
        let first = past_padding(start);
        let end = if bytes.get(first) == Some(&b'"') {
            let close = first + 1 + closing_quote(&bytes[first + 1..]).ok_or(Misquoted::Open)?;
            let end = past_padding(close + 1);
            if bytes.get(end).is_some_and(|byte| *byte != delimiter) {
                return Err(Misquoted::Trailing(count + 1));
            }
            let text = &row[first + 1..close];
            cell(
                count,
                if text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() },
            );
            end
        } else {
            let length = bytes[first..].iter().position(|byte| *byte == delimiter);
            let end = length.map_or(bytes.len(), |length| first + length);
            cell(count, row[start..end].into());
            end
        };
        count += 1;
        if end == bytes.len() {
            return Ok(count);
        }
        start = end + 1;
    }
}

fn closing_quote(bytes: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        let quote = from + memchr::memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}

/// Whether a row that is open before this line still is after it. It looks at the line alone, so
/// that a row of many lines is not split again for each.
pub(super) fn stays_open(line: &str, delimiter: u8) -> bool {
    let Some(close) = closing_quote(line.as_bytes()) else { return true };
    let rest = line[close + 1..].trim_start_matches(|c| c == ' ' && delimiter != b' ');
    let rest = rest.strip_prefix(char::from(delimiter));
    rest.is_some_and(|rest| split(rest, delimiter, |_, _| {}) == Err(Misquoted::Open))
}

/// Whether it is an empty row, as a spreadsheet saves one. `""` is a cell.
#[inline]
pub(super) fn is_blank(row: &str, delimiter: u8) -> bool {
    row.bytes().all(|byte| byte == delimiter || byte == b' ' || byte == b'\t')
}
