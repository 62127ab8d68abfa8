//! Where the cells of many rows are, found 64 bytes at a time.

use wide::u8x16;

use super::cells::{Cell, Syntax};

/// Where a cell is, without the quotes around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    /// Twice its end, plus one if it has doubled quotes.
    end: u32,
}

impl Span {
    #[inline(always)]
    fn new(start: usize, end: usize, has_quotes: bool) -> Self {
        Self { start: start as u32, end: (2 * end) as u32 + u32::from(has_quotes) }
    }

    #[inline(always)]
    pub fn ends(self) -> (usize, usize) {
        (self.start as usize, self.end as usize / 2)
    }

    #[inline(always)]
    pub fn cell(self, text: &str, quote: u8) -> Cell<'_> {
        let (start, end) = self.ends();
        Cell { raw: &text[start..end], doubled: (self.end % 2 == 1).then_some(quote) }
    }

    /// Of a cell that has been split off a line of `text`.
    pub fn of(cell: Cell<'_>, text: &str) -> Self {
        let start = cell.raw.as_ptr().addr() - text.as_ptr().addr();
        Self::new(start, start + cell.raw.len(), cell.doubled.is_some())
    }
}

/// The places of the delimiters, quotes and line feeds in whole lines.
pub(super) struct Signs<'t> {
    bytes: &'t [u8],
    syntax: Syntax,
    /// A bit for each sign that is left in the 64 bytes from `base` on.
    left: u64,
    base: usize,
}

impl<'t> Signs<'t> {
    #[inline(always)]
    pub fn new(bytes: &'t [u8], from: usize, syntax: Syntax) -> Self {
        Self { bytes, syntax, left: signs_in(&bytes[from..], syntax), base: from }
    }

    /// There must be one.
    #[inline(always)]
    fn next(&mut self) -> (usize, u8) {
        while self.left == 0 {
            self.base += 64;
            self.left = signs_in(&self.bytes[self.base..], self.syntax);
        }
        let at = self.base + self.left.trailing_zeros() as usize;
        self.left &= self.left - 1;
        (at, self.bytes[at])
    }

    /// Goes through the line that begins at `start`, and gives where the next does. It also says whether
    /// the line has just so many cells, each bare or wholly in quotes, and then has filled them in.
    #[inline(always)]
    pub fn line(&mut self, mut start: usize, cells: &mut [Span]) -> (usize, bool) {
        let Syntax { delimiter, quote, .. } = self.syntax;
        let (mut at, mut sign, mut left) = (0, 0, cells.len());
        'cells: for cell in cells {
            (at, sign) = self.next();
            let mut end = at;
            if sign == b'\n' {
                end -= usize::from(at > start && self.bytes[at - 1] == b'\r');
                *cell = Span::new(start, end, false);
                return (at + 1, left == 1);
            } else if sign == delimiter {
                *cell = Span::new(start, end, false);
            } else if at == start {
                let mut has_quotes = false;
                loop {
                    (end, sign) = self.next();
                    if sign == b'\n' {
                        return (end + 1, false);
                    } else if sign == quote {
                        (at, sign) = self.next();
                        match at - end {
                            1 if sign == quote => has_quotes = true,
                            1 => break,
                            2 if sign == b'\n' && self.bytes[end + 1] == b'\r' => break,
                            _ => break 'cells,
                        }
                    }
                }
                *cell = Span::new(start + 1, end, has_quotes);
                if sign == b'\n' {
                    return (at + 1, left == 1);
                }
            } else {
                break;
            }
            (start, left) = (at + 1, left - 1);
        }
        while sign != b'\n' {
            (at, sign) = self.next();
        }
        (at + 1, false)
    }
}

#[inline(always)]
fn signs_in(bytes: &[u8], Syntax { delimiter, quote, .. }: Syntax) -> u64 {
    let of = |bytes: &[u8; 64]| {
        let parts = bytes.as_chunks::<16>().0.iter().rev().map(|part| {
            let is = |sign| u8x16::new(*part).simd_eq(u8x16::splat(sign));
            u64::from((is(delimiter) | is(quote) | is(b'\n')).to_bitmask())
        });
        parts.fold(0, |signs, part| signs << 16 | part)
    };
    bytes.first_chunk().map_or_else(|| of(&padded(bytes)), of)
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 64] {
    // No sign is a letter.
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(b'x'))
}
