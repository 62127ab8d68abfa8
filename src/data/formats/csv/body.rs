//! The lines below the header of a CSV file: which are rows, and which of those are records.

use std::sync::Arc;

use super::CsvOptions;
use super::cells::Misquoted;
use super::layout::{Held, Layout};
use super::table::{Fault, Table};
use super::totals::{Label, Sums, TotalRow, Verdict, label, may_have_a_label};
use crate::data::formats::Rows;
use crate::record::Record;

const NO_QUOTES: &str = "If quotes mean nothing in this file, set `quote: none`";
/// The most rows of totals, and of notes below them, that close a file.
const MOST_CLOSING: usize = 8;

#[derive(Clone)]
pub(super) struct Body {
    options: Arc<CsvOptions>,
    pub table: Table,
    /// The header's line, where a row like it would be no data.
    header: Option<String>,
    has_comments: bool,
    /// A row whose quotes are still open, and the number of its first line.
    pub open: Option<(String, u64)>,
    /// Totals and the notes below them, unless data follows.
    closing: Vec<ClosingRow>,
    /// Data has followed a row of totals.
    has_subtotals: bool,
}

#[derive(Clone)]
struct ClosingRow {
    verdict: Verdict,
    record: Result<Record, String>,
    text: String,
    number: u64,
}

fn misquoted(how: Misquoted) -> String {
    match how {
        Misquoted::Open => {
            format!("a quote is never closed, and takes in the rest of the file. {NO_QUOTES}")
        }
        Misquoted::Trailing(cell) => format!(
            "cell {cell} goes on after its closing quote. Write a quote in a cell as `\"\"`. {NO_QUOTES}"
        ),
    }
}

impl Body {
    /// Takes the header out of `lines`.
    pub fn new(
        lines: &mut Vec<Held>,
        layout: &Layout,
        options: &Arc<CsvOptions>,
    ) -> Result<Self, String> {
        let (mut text, mut count) = (String::new(), 0);
        let first = loop {
            let line = lines.get(count).ok_or_else(|| misquoted(Misquoted::Open))?;
            (text, count) = (text + &line.text, count + 1);
            match layout.syntax.cells(&text) {
                Err(Misquoted::Open) => text += line.ending,
                cells => break cells.map_err(misquoted)?,
            }
        };
        lines.drain(..if options.header { count } else { 0 });
        let is_named = options.header && options.columns.is_none() && first.len() > 1;
        Ok(Self {
            options: options.clone(),
            table: Table::new(&first, layout, options)?,
            header: is_named.then_some(text),
            has_comments: layout.has_comments,
            open: None,
            closing: Vec::new(),
            has_subtotals: false,
        })
    }

    #[inline(always)]
    pub fn line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows) {
        if self.open.is_some() {
            return self.further_line(text, ending, rows);
        }
        let syntax = self.table.syntax;
        if self.is_skipped(text) {
            return rows.skip();
        }
        let is_plain = self.closing.is_empty()
            && !self.is_suspect(text)
            && !(self.minds_each_label() && label(text, syntax) != Label::None);
        if is_plain
            && let Ok(item) = self.table.record(text)
            && !self.table.sums.row_has_a_sum()
        {
            self.table.sums.add();
            rows.push(item);
        } else if !self.odd_row(text, number, rows) {
            self.open = Some(([text, ending].concat(), number));
        }
    }

    /// Whether a line that has the right cells is a record like any other.
    #[inline(always)]
    pub fn is_ordinary(&self, line: &str) -> bool {
        let begins_plainly = line.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric);
        if begins_plainly && self.options.comment.is_none() {
            return self.header.as_deref() != Some(line);
        }
        !self.is_skipped(line) && !self.is_suspect(line)
    }

    #[inline(always)]
    fn is_skipped(&self, line: &str) -> bool {
        self.table.syntax.is_blank(line) || self.options.is_a_comment(line)
    }

    /// Whether there may be a [doubt](Self::doubt) about a row of one line.
    #[inline(always)]
    fn is_suspect(&self, line: &str) -> bool {
        line.starts_with('#')
            || line.starts_with('\u{feff}')
            || self.header.as_deref() == Some(line)
    }

    /// Adds the sums of lines that have been read as rows, unless they are within quotes or may be totals.
    pub fn pass_over(&mut self, lines: &[u8], sums: &Sums) -> bool {
        let minds_labels = self.minds_each_label() || self.table.sums.may_be_among(sums);
        let passes = self.open.is_none()
            && self.closing.is_empty()
            && !(minds_labels && may_have_a_label(&String::from_utf8_lossy(lines)));
        if passes {
            self.table.sums.add_all(sums);
        }
        passes
    }

    fn further_line(&mut self, text: &str, ending: &'static str, rows: &mut Rows) {
        let Some((mut row, first)) = self.open.take() else { return };
        row += text;
        let limit = self.options.max_bytes;
        if row.len() > limit {
            // There is no telling where the next row begins.
            rows.fail(
                first,
                format!("a quote is still open after `max_bytes`, which is {limit}. {NO_QUOTES}"),
            );
        } else if self.table.syntax.stays_open(text) || !self.odd_row(&row, first, rows) {
            self.open = Some((row + ending, first));
        }
    }

    /// Returns false if the row goes on in the next line.
    #[inline(never)]
    fn odd_row(&mut self, row: &str, number: u64, rows: &mut Rows) -> bool {
        let may_be_a_comment = row.starts_with('#') && self.options.comment.is_none();
        let record = match self.table.record(row) {
            Ok(record) => self.doubt(row).map_or(Ok(record), Err),
            Err(Fault::Value(why)) => Err(self.doubt(row).unwrap_or(why)),
            Err(Fault::Quoting(Misquoted::Open)) => return false,
            Err(_) if may_be_a_comment && self.has_comments => {
                rows.skip();
                return true;
            }
            // Such as a footer. The row before it may still be the last.
            Err(fault @ (Fault::Quoting(_) | Fault::Width(_))) => {
                let why = match fault {
                    _ if may_be_a_comment => {
                        "the line is no row. If it is a comment, set `comment` to `\"#\"`".into()
                    }
                    Fault::Quoting(how) => misquoted(how),
                    Fault::Width(why) | Fault::Value(why) => why,
                };
                if self.closing.is_empty() {
                    self.table.sums.add();
                }
                rows.reject(row, number, why);
                return true;
            }
        };
        let verdict = self.verdict(row);
        let is_a_note = !self.closing.is_empty() && !self.table.sums.row_has_numbers();
        let is_closing = verdict != Verdict::Data || is_a_note;
        if !is_closing || self.closing.len() == MOST_CLOSING {
            self.table.sums.release();
            for ClosingRow { verdict, record, text, number } in self.closing.drain(..) {
                self.has_subtotals |= verdict == Verdict::Totals;
                rows.push_or_reject(record, &text, number);
            }
        }
        if is_closing {
            self.table.sums.hold();
            self.closing.push(ClosingRow { verdict, record, text: row.into(), number });
        } else {
            self.table.sums.add();
            rows.push_or_reject(record, row, number);
        }
        true
    }

    /// Whether a label may count where the sums do not.
    #[inline]
    fn minds_each_label(&self) -> bool {
        self.has_subtotals || self.options.total_row == Some(TotalRow::Skip)
    }

    /// What the row in hand is, if it proves to close the file.
    fn verdict(&self, row: &str) -> Verdict {
        let (sums, has_a_sum) = (&self.table.sums, self.table.sums.row_has_a_sum());
        if !has_a_sum && !self.minds_each_label() {
            return Verdict::Data;
        }
        match (self.options.total_row, label(row, self.table.syntax)) {
            (Some(TotalRow::Keep), _) | (_, Label::None) => Verdict::Data,
            (Some(TotalRow::Skip), _) => Verdict::Totals,
            (None, Label::Strong) if has_a_sum && sums.row_has_only_sums() => Verdict::Totals,
            (None, Label::Weak) if !has_a_sum => Verdict::Data,
            (None, _) => Verdict::Doubtful,
        }
    }

    /// Why a row that has the right cells may yet be no record.
    fn doubt(&self, row: &str) -> Option<String> {
        let (Self { options, table, .. }, delimiter) = (self, self.table.syntax.delimiter);
        if let Some(rest) = row.strip_prefix('#').filter(|_| options.comment.is_none()) {
            let first = rest.split(char::from(delimiter)).next().unwrap_or_default();
            let is_a_number = first.parse::<f64>().is_ok() && table.begins_with_numbers;
            if self.has_comments || first.starts_with(' ') || is_a_number {
                return Some(
                    "the line may be a comment or a row. Set `comment` to `\"#\"` or `none`".into(),
                );
            }
        }
        // Files that were joined have their BOMs in the middle.
        if self.header.as_deref() == Some(row.trim_start_matches('\u{feff}')) {
            return Some(
                "the row repeats the header. If it is data, give the names in `columns`".into(),
            );
        }
        // Between tabs, most programs write quotes as they are. Between commas, few do.
        let may_be_stray = options.quote.is_none() && b"\t|".contains(&delimiter);
        (may_be_stray && row.contains(['\n', '\r']) && table.may_be_rows(row)).then(|| {
            "a quote joins lines that could each be a row. Set `quote` to `none`, or to `'\"'` if they are one".into()
        })
    }

    pub fn end(&mut self, rows: &mut Rows) {
        if let Some((row, first)) = self.open.take() {
            rows.reject(&row, first, misquoted(Misquoted::Open));
        }
        for ClosingRow { verdict, record, text, number } in self.closing.drain(..) {
            match verdict {
                Verdict::Data => rows.push_or_reject(record, &text, number),
                Verdict::Doubtful => {
                    let why = "the row may be a total, but its label or its sums leave a doubt, or \
                        subtotals stand above it, which need a filter. Set `total_row` to `skip` or `keep`";
                    rows.reject(&text, number, why);
                }
                Verdict::Totals => {
                    if self.options.total_row.is_none() {
                        let file = rows.file();
                        tracing::warn!(
                            "{file}: line {number} has the totals, and is left out. See `total_row`"
                        );
                    }
                    rows.skip();
                }
            }
        }
    }
}
