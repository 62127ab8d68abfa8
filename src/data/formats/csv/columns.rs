//! Reading many ordinary rows at once, a column at a time.

use std::ops::Range;
use std::sync::Arc;

use super::body::Body;
use super::index::{Signs, Span};
use super::table::Column;
use super::totals::{Sums, amount};
use crate::data::formats::digits::Digits;
use crate::data::formats::{Batch, Converter, RowReader, Wanted};
use crate::extend::HashSet;
use crate::record::{Names, Text, Value};

/// The most cells in a batch of several rows.
const MOST_CELLS: usize = 1 << 14;

/// A column that takes some work.
struct Task {
    column: usize,
    /// Its place in a record, if it is wanted.
    slot: Option<usize>,
    /// Its place among the summed columns.
    sum: Option<usize>,
}

pub(super) struct Columns {
    body: Arc<Body>,
    names: Names,
    /// The columns that have a type or a sum, which no row is spared.
    checked: Vec<Task>,
    /// The columns of text, each with its slot: the early ones, and the rest.
    texts: [Vec<(usize, usize)>; 2],
    /// Of the last batch, row by row.
    cells: Vec<Span>,
    /// The same for each summed column.
    amounts: Vec<Vec<f64>>,
    sums: Sums,
}

impl Columns {
    pub fn new(body: Arc<Body>, wanted: Wanted<'_>, early: Wanted<'_>) -> Self {
        let [wanted, early] = [wanted, early].map(|it| it.map(HashSet::from_iter));
        let is_in =
            |set: &Option<HashSet<&Text>>, name| set.as_ref().is_none_or(|it| it.contains(name));
        let (table, mut checked, mut texts) = (&body.table, Vec::new(), [Vec::new(), Vec::new()]);
        let kept = table.projection.kept.iter().filter(|name| is_in(&wanted, *name));
        let names = Names::new(kept.cloned()).unwrap_or_default();
        let mut summed = table.sums.summed().enumerate().peekable();
        for (column, (name, how)) in table.all.iter().zip(&table.columns).enumerate() {
            let (mut slot, sum) =
                (names.position(name), summed.next_if(|it| it.1 == column).map(|it| it.0));
            if let Some(slot) = slot.take_if(|_| matches!(how, Column::Text)) {
                texts[usize::from(!is_in(&early, name))].push((column, slot));
            }
            if sum.is_some() || matches!(how, Column::Typed(_) | Column::Checked(_)) {
                checked.push(Task { column, slot, sum });
            }
        }
        drop(summed);
        let amounts = vec![Vec::new(); table.sums.summed().count()];
        Self { sums: table.sums.emptied(), body, names, checked, texts, cells: Vec::new(), amounts }
    }

    fn find_cells(&mut self, batch: &mut Batch<'_>, most: usize) {
        let (text, table) = (batch.text, &self.body.table);
        let width = table.columns.len().max(1);
        self.cells.resize(width * most.min(MOST_CELLS / width).max(1), Span::default());
        let (mut start, mut signs) =
            (batch.end(), Signs::new(text.as_bytes(), batch.end(), table.syntax));
        let is_simple = !table.syntax.trims && table.widths.contains(&width);
        for (row, cells) in self.cells.chunks_exact_mut(width).enumerate() {
            let is_found;
            (start, is_found) = signs.line(start, cells);
            batch.starts.push(start);
            let line = batch.line(row);
            if self.body.is_ordinary(line)
                && ((is_found && is_simple) || split(&self.body, line, text, cells))
            {
                batch.alive.push(row);
            }
            if start == text.len() {
                break;
            }
        }
    }

    /// Leaves a row alive only if its cell fits the column's type.
    #[inline(never)]
    fn check(&mut self, task: usize, Batch { text, records, alive, starts, .. }: &mut Batch<'_>) {
        let (table, Task { column, slot, sum }) = (&self.body.table, &self.checked[task]);
        let converter = match &table.columns[*column] {
            Column::Typed(converter) | Column::Checked(converter) => Some(converter),
            Column::Text | Column::Unread => None,
        };
        let amounts = sum.map_or(&mut [][..], |sum| {
            self.amounts[sum].resize(starts.len(), 0.0);
            &mut self.amounts[sum]
        });
        let (bytes, mark, width) = (text.as_bytes(), self.sums.decimal_mark, table.columns.len());
        let (cells, quote) = (&self.cells[*column..], table.syntax.quote);
        let (plain_places, mut fitting) = (converter.and_then(Converter::plain_places), 0);
        for at in 0..alive.len() {
            let row = alive[at];
            let span = cells[row * width];
            let (start, end) = span.ends();
            // An id such as `C1042` is summed as its number.
            let has_a_letter =
                converter.is_none() && start < end && bytes[start].is_ascii_alphabetic();
            let digits = Digits::read(bytes, start + usize::from(has_a_letter), end);
            if let Some(found) = amounts.get_mut(row) {
                *found = match digits {
                    Some(digits) if digits.places == 0 || mark == b'.' => digits.to_float(),
                    _ => amount(span.cell(text, quote).raw, mark).map_or(0.0, |it| it.value),
                };
            }
            let slot = slot.map(|slot| &mut records[row].values_mut()[slot]);
            match (converter, digits) {
                (None, _) => {}
                (Some(converter), Some(digits)) if Some(digits.places) <= plain_places => {
                    slot.into_iter().for_each(|slot| converter.put_digits(digits, slot));
                }
                (Some(converter), _) => match converter.parse(&span.cell(text, quote).text()) {
                    Ok(value) => slot.into_iter().zip([value]).for_each(|(slot, it)| *slot = it),
                    Err(_) => continue,
                },
            }
            (alive[fitting], fitting) = (row, fitting + 1);
        }
        alive.truncate(fitting);
    }

    fn fill(&self, texts: &[(usize, usize)], Batch { text, records, alive, .. }: &mut Batch<'_>) {
        let (width, quote) = (self.body.table.columns.len(), self.body.table.syntax.quote);
        for &(column, slot) in texts {
            for &row in alive.iter() {
                let (cell, slot) = (
                    self.cells[row * width + column].cell(text, quote),
                    &mut records[row].values_mut()[slot],
                );
                match cell.doubled {
                    None => slot.put(|| cell.raw.into()),
                    Some(_) => *slot = Value::from(&*cell.text()),
                }
            }
        }
    }
}

/// The slow way to the cells of a line. False if it is no row, or has a value in a column with no name.
#[inline(never)]
fn split(Body { table, .. }: &Body, line: &str, text: &str, cells: &mut [Span]) -> bool {
    cells.fill(Span::default());
    let mut count = 0;
    for cell in table.syntax.split(line) {
        match (cell, cells.get_mut(count).filter(|_| count < table.columns.len())) {
            (Ok(cell), Some(span)) => *span = Span::of(cell, text),
            (Ok(cell), None) if cell.raw.trim().is_empty() => {}
            _ => return false,
        }
        count += 1;
    }
    table.widths.contains(&count)
}

impl RowReader for Columns {
    fn only(&self, wanted: Wanted<'_>, early: Wanted<'_>) -> Box<dyn RowReader> {
        Box::new(Self::new(Arc::clone(&self.body), wanted, early))
    }

    fn read(&mut self, batch: &mut Batch<'_>, most: usize) {
        self.find_cells(batch, most);
        batch.alive.iter().for_each(|&row| batch.records[row].reuse(&self.names));
        (0..self.checked.len()).for_each(|task| self.check(task, batch));
        self.fill(&self.texts[0], batch);
    }

    fn complete(&mut self, batch: &mut Batch<'_>) {
        self.fill(&self.texts[1], batch);
    }

    fn accept(&mut self, rows: Range<usize>) {
        self.sums.add_rows(&self.amounts, rows);
    }

    fn take_sums(&mut self) -> Sums {
        let empty = self.sums.emptied();
        std::mem::replace(&mut self.sums, empty)
    }
}
