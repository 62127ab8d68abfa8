//! The short way from a row with no quotes to a struct, with no values in between.

use super::cells::Syntax;
use super::totals::Sums;
use crate::data::formats::Converter;
use crate::record::Value;

#[derive(Clone)]
pub(super) enum Column {
    Text,
    Typed(Converter),
    /// It is left out, but a cell of the wrong type is still an error.
    Checked(Converter),
    Unread,
}

#[derive(Clone)]
pub(super) struct Direct {
    /// The column of each field.
    sources: Vec<usize>,
    checked: Vec<usize>,
    /// Where each cell of the row in hand starts, then where another would, and one spare.
    starts: Vec<usize>,
}

impl Direct {
    pub fn new(sources: Vec<usize>, columns: &[Column]) -> Self {
        let checked = (0..columns.len()).filter(|&at| matches!(columns[at], Column::Checked(_)));
        Self { sources, checked: checked.collect(), starts: vec![0; columns.len() + 2] }
    }

    /// `None` if anything is unusual. The long way then reads the row, and words any error.
    #[inline(always)]
    pub fn cells<'a>(
        &'a mut self,
        row: &'a str,
        Syntax { delimiter, quote, .. }: Syntax,
        columns: &'a [Column],
        sums: &mut Sums,
    ) -> Option<Cells<'a>> {
        let (starts, mut count, mut has_quote) = (&mut self.starts[..], 1, false);
        // It does not branch on the bytes, since the lengths of cells cannot be predicted.
        for (at, &byte) in row.as_bytes().iter().enumerate() {
            *starts.get_mut(count)? = at + 1;
            count += usize::from(byte == delimiter);
            has_quote |= byte == quote;
        }
        if has_quote || count != columns.len() {
            return None;
        }
        starts[count] = row.len() + 1;
        let cells = Cells { row, starts, sources: &self.sources, columns };
        for &column in &self.checked {
            let cell = cells.cell(column)?;
            if let Column::Checked(converter) = &cells.columns[column] {
                converter.parse(cell).ok()?;
            }
        }
        sums.note_all(|column| cells.cell(column));
        Some(cells)
    }
}

/// The cells of a row, by the number of a struct's field.
pub struct Cells<'a> {
    row: &'a str,
    starts: &'a [usize],
    sources: &'a [usize],
    columns: &'a [Column],
}

impl<'a> Cells<'a> {
    #[inline(always)]
    fn cell(&self, column: usize) -> Option<&'a str> {
        self.row.get(*self.starts.get(column)?..*self.starts.get(column + 1)? - 1)
    }

    #[inline(always)]
    pub(crate) fn text(&self, field: usize) -> Option<&'a str> {
        let column = *self.sources.get(field)?;
        self.cell(column).filter(|_| matches!(self.columns[column], Column::Text))
    }

    #[inline(always)]
    pub(crate) fn int(&self, field: usize) -> Option<i64> {
        let column = *self.sources.get(field)?;
        let is_int = matches!(&self.columns[column], Column::Typed(it) if it.gives_ints());
        self.cell(column).filter(|_| is_int)?.parse().ok()
    }

    #[inline]
    pub(crate) fn value(&self, field: usize) -> Option<Value> {
        let column = *self.sources.get(field)?;
        let cell = self.cell(column)?;
        match &self.columns[column] {
            Column::Typed(converter) => converter.parse(cell).ok(),
            _ => Some(cell.into()),
        }
    }
}
