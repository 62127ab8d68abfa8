//! Records from the lines of a CSV file.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::cells::{self, Misquoted};
use super::direct::{Column, Direct};
use super::header::{self, Held, KnownNames};
use super::keep::Projection;
use super::{Converter, Format, FromValues, Kind, Rows, Spelling, list, quote};
use crate::data::text::splitter::LoneCr;
use crate::record::{Names, Record, Value};

/// The most lines, and bytes, that wait for the layout to be found.
const MOST_HELD: (usize, usize) = (64, 256 * 1024);

/// How to read. What is `None` is found in each file.
#[derive(Clone, Default)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    pub skip_lines: Option<u64>,
    pub header: bool,
    /// Names in place of the header's.
    pub columns: Option<Names>,
    pub types: Vec<(crate::record::Text, Kind)>,
    pub spelling: Spelling,
    /// Those of `types`, and more names whose spelling a header takes.
    pub known: KnownNames,
    /// If given, other columns are left out.
    pub keep: Option<Names>,
    pub max_bytes: usize,
}

/// What the header says of every row.
#[derive(Clone)]
struct Table {
    all: Names,
    projection: Projection,
    /// If the columns are those of the struct that is wanted.
    direct: Option<Direct>,
    /// Of the row in hand.
    values: Vec<Value>,
    columns: Vec<Column>,
    /// With the unnamed columns at the end.
    width: usize,
}

enum Fault {
    Quoting(Misquoted),
    Other(String),
}

impl Table {
    fn new<T: FromValues>(
        all: Names,
        width: usize,
        options: &CsvOptions,
        delimiter: u8,
    ) -> Result<Self, String> {
        if let Some((name, _)) = options.types.iter().find(|(name, _)| all.position(name).is_none())
        {
            return Err(format!(
                "`types` names {}, but the columns are {}. If this line is not the header, set \
                 `skip_lines`, `delimiter` or `columns`",
                quote(name),
                list(&all)
            ));
        }
        let keep = options.keep.as_ref().unwrap_or(&all);
        let is_read = |name: &str| options.keep.as_ref().is_none_or(|k| k.position(name).is_some());
        let types: HashMap<_, _> =
            options.types.iter().map(|(name, kind)| (&**name, *kind)).collect();
        let column = |name: &str| match types.get(name) {
            None | Some(Kind::Text) if is_read(name) => Column::Text,
            None | Some(Kind::Text) => Column::Unread,
            Some(kind) => {
                // Semicolons are what spreadsheets write where the decimal mark is a comma.
                let converter = Converter::new(name, *kind, &options.spelling, delimiter == b';');
                if is_read(name) { Column::Typed(converter) } else { Column::Checked(converter) }
            }
        };
        let columns: Vec<_> = all.iter().map(|name| column(name)).collect();
        let projection = Projection::new(all.iter().filter(|name| is_read(name)), keep);
        let sources = || projection.kept.iter().filter_map(|name| all.position(name)).collect();
        let direct = T::expects(&projection.kept).then(|| Direct::new(sources(), &columns));
        Ok(Self { all, projection, direct, values: Vec::new(), columns, width })
    }

    #[inline]
    fn record<T: FromValues>(&mut self, row: &str, delimiter: u8) -> Result<T, Fault> {
        let values = &mut self.values;
        values.clear();
        let (mut fault, mut has_excess) = (None, false);
        let count = cells::split(row, delimiter, |index, cell| match self.columns.get_mut(index) {
            Some(Column::Text) => values.push(Value::from(&*cell)),
            Some(Column::Typed(converter)) => match converter.parse(&cell) {
                Ok(value) => values.push(value),
                Err(why) => drop(fault.get_or_insert((index, why))),
            },
            Some(Column::Checked(converter)) => {
                if let Err(why) = converter.parse(&cell) {
                    fault.get_or_insert((index, why));
                }
            }
            Some(Column::Unread) => {}
            None => has_excess |= !cell.trim().is_empty(),
        });
        let (count, named) = (count.map_err(Fault::Quoting)?, self.all.len());
        if has_excess || count < named || count > self.width {
            let cells = if count == 1 { "cell" } else { "cells" };
            return Err(Fault::Other(format!(
                "the row has {count} {cells}, but the header names {named}: {}. If that is not the \
                 header, set `skip_lines`, `delimiter` or `columns`",
                list(&self.all)
            )));
        }
        match fault {
            None => {
                self.projection.apply(values);
                Ok(T::from_values(&self.projection.kept, self.direct.is_some(), values))
            }
            Some((index, why)) => {
                Err(Fault::Other(format!("column {}: {why}", quote(&self.all[index]))))
            }
        }
    }
}

/// Reads one CSV file.
#[derive(Clone)]
pub(crate) struct Csv<T = Record> {
    options: Arc<CsvOptions>,
    /// `None` while the first lines are held.
    delimiter: Option<u8>,
    held: Vec<Held>,
    table: Option<Table>,
    /// A row whose quotes are still open, and the number of its first line.
    open: Option<(String, u64)>,
    item: PhantomData<fn() -> T>,
}

impl<T: FromValues> Csv<T> {
    pub fn new(options: CsvOptions) -> Self {
        Self {
            options: Arc::new(options),
            delimiter: None,
            held: Vec::new(),
            table: None,
            open: None,
            item: PhantomData,
        }
    }

    /// The delimiter and the columns, once the header has been read.
    pub fn header(&self) -> Option<(u8, &Names)> {
        self.delimiter.zip(self.table.as_ref().map(|table| &table.all))
    }

    fn hold(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows<T>) {
        if number <= self.options.skip_lines.unwrap_or(0)
            || self.held.is_empty() && text.trim().is_empty()
        {
            return;
        }
        if let Some(delimiter) = header::announced(text).filter(|_| self.held.is_empty()) {
            Arc::make_mut(&mut self.options).delimiter.get_or_insert(delimiter);
            return;
        }
        self.held.push(Held { text: text.into(), ending, number });
        let bytes: usize = self.held.iter().map(|line| line.text.len()).sum();
        if self.held.len() >= MOST_HELD.0 || bytes >= MOST_HELD.1 {
            self.settle(true, rows);
        }
    }

    /// Finds the layout and reads the lines that were held, unless more of them would help.
    fn settle(&mut self, is_due: bool, rows: &mut Rows<T>) {
        let Some(first) = self.held.first() else { return };
        let layout = match header::layout(&self.held, &self.options) {
            Ok(layout) if layout.is_settled || is_due => layout,
            Err(why) if is_due || self.held.len() > 1 => return rows.fail(first.number, why),
            _ => return,
        };
        if layout.skipped > 0 {
            let (file, number) = (rows.file(), self.held[layout.skipped].number);
            tracing::warn!(
                "{file}: line {number} is read as the header, below a title. See `skip_lines`"
            );
        }
        self.delimiter = Some(layout.delimiter);
        for line in std::mem::take(&mut self.held).drain(layout.skipped..) {
            self.line(&line.text, line.ending, line.number, rows);
        }
    }

    /// Returns false if the row goes on in the next line.
    #[inline]
    fn row(&mut self, row: &str, number: u64, delimiter: u8, rows: &mut Rows<T>) -> bool {
        let result = match &mut self.table {
            Some(table) => table.record(row, delimiter).map(|record| rows.push(record)),
            None => match self.first_row(row, delimiter) {
                Ok(()) if !self.options.header => return self.row(row, number, delimiter, rows),
                result => result,
            },
        };
        let why = match result {
            Ok(()) => return true,
            Err(Fault::Quoting(Misquoted::Open)) => return false,
            Err(Fault::Quoting(Misquoted::Trailing(cell))) => {
                format!(
                    "cell {cell} goes on after its closing quote. Write a quote in a cell as `\"\"`"
                )
            }
            Err(Fault::Other(why)) => why,
        };
        if self.table.is_some() {
            rows.reject(row, number, why)
        } else {
            rows.fail(number, why)
        }
        true
    }

    fn any_line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows<T>) {
        let Some(delimiter) = self.delimiter else { return self.hold(text, ending, number, rows) };
        let Some((mut row, first)) = self.open.take() else {
            if !cells::is_blank(text, delimiter) && !self.row(text, number, delimiter, rows) {
                self.open = Some(([text, ending].concat(), number));
            }
            return;
        };
        row += text;
        let limit = self.options.max_bytes;
        if row.len() > limit {
            // There is no telling where the next row begins.
            let why = format!("a quote is still open after `max_bytes`, which is {limit}");
            rows.fail(first, why);
        } else if cells::stays_open(text, delimiter) || !self.row(&row, first, delimiter, rows) {
            self.open = Some((row + ending, first));
        }
    }

    #[cold]
    fn first_row(&mut self, row: &str, delimiter: u8) -> Result<(), Fault> {
        let mut cells = Vec::new();
        cells::split(row, delimiter, |_, cell| cells.push(cell.into_owned()))
            .map_err(Fault::Quoting)?;
        let names = match &self.options.columns {
            Some(columns) => Ok(columns.clone()),
            None if self.options.header => header::names(&cells, &self.options),
            None => {
                Ok(Names::new((1..=cells.len()).map(|n| format!("column_{n}"))).unwrap_or_default())
            }
        };
        let table = names.and_then(|names| {
            let width = if self.options.columns.is_some() { names.len() } else { cells.len() };
            Table::new::<T>(names, width, &self.options, delimiter)
        });
        self.table = Some(table.map_err(Fault::Other)?);
        Ok(())
    }
}

impl<T: FromValues> Format for Csv<T> {
    type Item = T;

    const LONE_CR: LoneCr = LoneCr::Ending;

    #[inline(always)]
    fn line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows<T>) {
        if let (Some(Table { direct: Some(direct), columns, .. }), Some(delimiter), None) =
            (&mut self.table, self.delimiter, &self.open)
            && !cells::is_blank(text, delimiter)
            && let Some(item) = direct.cells(text, delimiter, columns).and_then(T::from_cells)
        {
            return rows.push(item);
        }
        self.any_line(text, ending, number, rows);
    }

    fn unreadable(&mut self, start: &str, number: u64, why: String, rows: &mut Rows<T>) {
        if number <= self.options.skip_lines.unwrap_or(0) {
            return;
        }
        self.settle(true, rows);
        // In the header, or amid quotes, it would change what the next lines mean.
        if self.table.is_none() || self.open.is_some() || start.matches('"').count() % 2 == 1 {
            rows.fail(number, why);
        } else {
            rows.reject(start, number, why);
        }
    }

    fn pause(&mut self, at_end: bool, rows: &mut Rows<T>) {
        self.settle(at_end, rows);
        if let Some((row, first)) = self.open.take_if(|_| at_end) {
            rows.reject(&row, first, "a quote is never closed, and takes in the rest of the file");
        }
    }
}
