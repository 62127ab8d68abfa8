//! What the beginning of a CSV file has settled, and a record from each row by that.

use super::cells::{Cell, Misquoted, Syntax};
use super::layout::{Layout, Row};
use super::totals::{Sums, TotalRow, amount};
use super::{CsvOptions, header};
use crate::data::formats::keep::Projection;
use crate::data::formats::{Converter, DecimalMark, Kind, list, quote};
use crate::extend::HashMap;
use crate::record::{Names, Record, Text, Value};

/// Of the columns that have no type, so many are summed to tell a row of totals.
const MOST_SUMMED: usize = 8;
const SPACED: &str = "the cells begin with a space, but the header's do not. Set `trim` to `true` \
    to leave such spaces out, or to `false` to keep them";

#[derive(Clone)]
pub(super) struct Table {
    pub syntax: Syntax,
    pub all: Names,
    pub projection: Projection,
    pub sums: Sums,
    pub columns: Vec<Column>,
    /// A row may lack the unnamed columns at the end.
    pub widths: Widths,
    /// What the unnamed columns at the end hold would be lost.
    minds_all: bool,
    /// The first cells of the first rows are mostly numbers.
    pub begins_with_numbers: bool,
    /// A name that the header has twice, if both columns are read.
    pub repeated: Option<Text>,
}

#[derive(Clone)]
pub(super) enum Column {
    Text,
    Typed(Converter),
    /// It is left out, but a cell of the wrong type is still an error.
    Checked(Converter),
    Unread,
}

pub(super) enum Fault {
    Quoting(Misquoted),
    /// It has too few or too many cells.
    Width(String),
    Value(String),
}

impl Table {
    /// `first` has the cells of the first row.
    pub fn new(first: &[String], layout: &Layout, options: &CsvOptions) -> Result<Self, String> {
        let syntax = layout.syntax;
        let sample = layout.rows.get(usize::from(options.header)..).unwrap_or_default();
        let (all, widths, repeated) = names(first, sample, options)?;
        let typed = options.types.iter().map(|(name, _)| ("types", name));
        let kept =
            options.chosen().into_iter().flat_map(|keep| keep.iter()).map(|name| ("keep", name));
        if let Some((setting, name)) = typed.chain(kept).find(|it| all.position(it.1).is_none()) {
            return Err(format!(
                "`{setting}` names {}, but the columns are {}. If this line is not the header, set \
                `skip_lines`, `comment`, `delimiter` or `columns`",
                quote(name),
                list(&all)
            ));
        }
        let sample: Vec<_> =
            sample.iter().filter(|row| widths.contains(&row.cells.len())).collect();
        let (columns, sums) = columns(&all, &sample, syntax, options);
        let read = all.iter().filter(|name| options.reads(name));
        let projection = Projection::new(read, options.keep.as_ref().unwrap_or(&all));
        let table = Self {
            syntax,
            all,
            projection,
            sums,
            columns,
            widths,
            begins_with_numbers: 2 * sample
                .iter()
                .filter(|row| row.cells[0].parse::<f64>().is_ok())
                .count()
                >= sample.len().max(1),
            minds_all: options.chosen().is_none(),
            repeated: repeated.filter(|_| options.chosen().is_none()),
        };
        let spaced = sample.iter().filter(|row| table.is_spaced(&row.text)).count();
        // One space may well belong to its value, but seldom one in each of several cells.
        let share = if table.all.len() > 2 { 5 } else { 2 };
        if options.trim.is_none() && !syntax.trims && spaced * share > sample.len() {
            return Err(SPACED.into());
        }
        Ok(table)
    }

    /// Whether each cell has a space before it, which would become part of a text.
    #[cold]
    fn is_spaced(&self, row: &str) -> bool {
        let is_text = |column: &Column| match column {
            Column::Typed(converter) => converter.kind == Kind::Text,
            Column::Unread => self.minds_all,
            other => matches!(other, Column::Text),
        };
        let parts = row.split(char::from(self.syntax.delimiter)).zip(&self.columns).skip(1);
        let mut texts =
            parts.filter(|(_, column)| is_text(column)).map(|(part, _)| part.trim_start());
        self.syntax.is_spaced(row)
            && texts.any(|text| text.bytes().next().is_some_and(|first| first != self.syntax.quote))
    }

    #[inline]
    pub fn record(&mut self, row: &str) -> Result<Record, Fault> {
        let Self { columns, sums, projection, .. } = self;
        let mut values = Vec::with_capacity(projection.kept.len());
        let (mut fault, mut has_unnamed, mut summed) = (None, false, 0);
        let mut cells = self.syntax.split(row);
        let (mut count, mut index) = (0, 0);
        loop {
            // The columns that a row lacks are read as empty.
            let cell = match cells.next() {
                Some(cell) => cell.map_err(Fault::Quoting).inspect(|_| count += 1)?,
                None if index < columns.len() => Cell::EMPTY,
                None => break,
            };
            sums.note(&mut summed, index, cell.raw);
            match columns.get(index) {
                Some(Column::Unread) => {}
                Some(Column::Text) => values.push(Value::from(&*cell.text())),
                Some(column @ (Column::Typed(converter) | Column::Checked(converter))) => {
                    match converter.parse(&cell.text()) {
                        Ok(value) if matches!(column, Column::Typed(_)) => values.push(value),
                        Ok(_) => {}
                        Err(why) => drop(fault.get_or_insert((index, why))),
                    }
                }
                None => has_unnamed |= !cell.raw.trim().is_empty(),
            }
            index += 1;
        }
        if !self.widths.contains(&count) {
            return Err(self.misfit(count));
        }
        if let Some((index, why)) = fault {
            return Err(Fault::Value(format!("column {}: {why}", quote(&self.all[index]))));
        } else if has_unnamed && self.minds_all {
            let why = "the row has a value in a last column that has no name. Give all names in \
                `columns`, or the wanted ones in `keep`";
            return Err(Fault::Value(why.into()));
        }
        self.projection.apply(&mut values);
        Ok(self.projection.kept.record(values))
    }

    #[cold]
    fn misfit(&self, count: usize) -> Fault {
        let (cells, named) = (if count == 1 { "cell" } else { "cells" }, self.all.len());
        let help = match named {
            1 => {
                "If that is the only column, set `delimiter: none`; if it is no header, `skip_lines`"
            }
            _ if count == 1 => {
                "If the line is a note, set `comment` to how it begins, or read the port `errors`"
            }
            _ => "If that is not the header, set `skip_lines`, `delimiter` or `columns`",
        };
        Fault::Width(format!(
            "the row has {count} {cells}, but the header names {named}: {}. {help}",
            list(&self.all)
        ))
    }

    /// Whether the first and the last line of a row of several would each be a whole row.
    pub fn may_be_rows(&self, row: &str) -> bool {
        let mut lines = row.split(['\r', '\n']).filter(|line| !line.is_empty());
        [lines.next(), lines.next_back()].into_iter().flatten().all(|line| {
            self.widths.contains(&line.split(char::from(self.syntax.delimiter)).count())
        })
    }
}

type Widths = std::ops::RangeInclusive<usize>;

/// Unnamed columns at the end, which a last delimiter makes, are left out unless they hold values.
fn names(
    first: &[String],
    sample: &[Row],
    options: &CsvOptions,
) -> Result<(Names, Widths, Option<Text>), String> {
    let filled = |cells: &[String]| {
        cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    };
    Ok(match &options.columns {
        Some(columns) => (columns.clone(), columns.len()..=columns.len(), None),
        None if options.header => {
            let rows = sample.iter().filter(|row| row.cells.len() <= first.len());
            let used = rows.map(|row| filled(&row.cells)).fold(filled(first), usize::max);
            let (names, repeated) = header::names(&first[..used], options)?;
            (names, filled(first)..=first.len(), repeated)
        }
        None => {
            let names = Names::new((1..=first.len()).map(|n| format!("column_{n}")));
            (names.unwrap_or_default(), first.len()..=first.len(), None)
        }
    })
}

/// How each column is read, with the decimal marks that the sample shows; and which are summed.
fn columns(
    all: &Names,
    sample: &[&Row],
    syntax: Syntax,
    options: &CsvOptions,
) -> (Vec<Column>, Sums) {
    let cells =
        |index: usize| sample.iter().filter_map(move |row| Some(row.cells.get(index)?.trim()));
    let types: HashMap<_, _> = options.types.iter().map(|(name, kind)| (&**name, *kind)).collect();
    // Semicolons are what spreadsheets write where the decimal mark is a comma.
    let has_semicolons = syntax.delimiter == b';';
    let converter = |index: usize, kind| {
        let mut converter = Converter::new(&all[index], kind, &options.spelling, has_semicolons);
        cells(index).for_each(|cell| converter.learn(cell));
        converter
    };
    let kinds = all.iter().map(|name| types.get(&**name).copied().unwrap_or(Kind::Text));
    let converters: Vec<_> =
        kinds.enumerate().map(|(index, kind)| converter(index, kind)).collect();

    let holds_numbers = |&index: &usize| {
        let filled = || cells(index).filter(|cell| !cell.is_empty());
        2 * filled().filter(|cell| amount(cell, b'.').is_some()).count() > filled().count()
    };
    let with_kind = |is: fn(Kind) -> bool| {
        (0..).zip(&converters).filter(move |(_, it)| is(it.kind)).map(|(index, _)| index)
    };
    let untyped = with_kind(|kind| kind == Kind::Text).filter(holds_numbers).collect::<Vec<_>>();
    let mut summed: Vec<_> =
        with_kind(Kind::is_numeric).chain(untyped.into_iter().rev().take(MOST_SUMMED)).collect();
    let marks: Vec<_> =
        summed.iter().filter_map(|&index| converter(index, Kind::Float).numbers.shown).collect();
    let usual = if has_semicolons { DecimalMark::Comma } else { DecimalMark::Point };
    let mark = options.spelling.decimal.or(marks.first().copied()).unwrap_or(usual);
    summed.sort_unstable();
    summed.retain(|_| options.total_row != Some(TotalRow::Keep));

    // Typed columns that agree settle the others. Any other sign of commas only raises a doubt.
    let shown = converters.iter().find_map(|converter| converter.numbers.shown);
    let shown = shown.filter(|shown| marks.iter().all(|mark| mark == shown));
    let columns = all.iter().zip(converters).map(|(name, mut converter)| {
        converter.numbers.shown = converter.numbers.shown.or(shown);
        converter.numbers.may_have_commas |= marks.contains(&DecimalMark::Comma);
        match (converter.kind, options.reads(name)) {
            (Kind::Text, true) if options.spelling.nulls.is_empty() => Column::Text,
            (Kind::Text, false) => Column::Unread,
            (_, true) => Column::Typed(converter),
            (_, false) => Column::Checked(converter),
        }
    });
    (columns.collect(), Sums::new(summed, if mark == DecimalMark::Comma { b',' } else { b'.' }))
}
