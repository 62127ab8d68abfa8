//! Holds the first lines of a file until they settle its layout, and then reads its rows.

use std::sync::Arc;

use super::CsvOptions;
use super::body::Body;
use super::columns::Columns;
use super::layout::{self, Held};
use crate::data::formats::{Format, RowReader, Rows, Sums, quote};
use crate::record::Names;
use crate::text::splitter::LoneCr;

/// The most lines, and bytes, that wait for the layout to be found.
const MOST_HELD: (usize, usize) = (64, 256 * 1024);

/// Reads one CSV file.
#[derive(Clone)]
pub(crate) struct Csv {
    options: Arc<CsvOptions>,
    held: Vec<Held>,
    /// `None` while the first lines are held.
    body: Option<Body>,
}

impl Csv {
    pub fn new(options: CsvOptions) -> Self {
        Self { options: Arc::new(options), held: Vec::new(), body: None }
    }

    /// The delimiter and the columns, once the header has been read.
    pub fn header(&self) -> Option<(u8, &Names)> {
        self.body.as_ref().map(|Body { table, .. }| (table.syntax.delimiter, &table.all))
    }

    fn hold(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows) {
        if number <= self.options.skip_lines.unwrap_or(0)
            || self.held.is_empty() && (text.trim().is_empty() || self.options.is_a_comment(text))
            || rows.has_failed()
        {
            return;
        }
        if let Some(delimiter) = layout::announced(text).filter(|_| self.held.is_empty()) {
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
    fn settle(&mut self, is_due: bool, rows: &mut Rows) {
        let Some(first) = self.held.first() else { return };
        let layout = match layout::find(&self.held, &self.options) {
            Ok(layout) if layout.is_settled || is_due => layout,
            Err(why) if is_due || self.held.len() > 2 => return rows.fail(first.number, why),
            _ => return,
        };
        let mut lines = std::mem::take(&mut self.held);
        lines.drain(..layout.skipped);
        let is_empty = |line: &Held| {
            layout.syntax.is_blank(&line.text) || self.options.is_a_comment(&line.text)
        };
        lines.drain(..lines.iter().take_while(|line| is_empty(line)).count());
        let Some(number) = lines.first().map(|line| line.number) else { return };
        if layout.skipped > 0 {
            let file = rows.file();
            tracing::warn!(
                "{file}: line {number} is read as the header, below a title. See `skip_lines`"
            );
        }
        match Body::new(&mut lines, &layout, &self.options) {
            Ok(body) => {
                if let Some(name) = &body.table.repeated {
                    let (file, name) = (rows.file(), quote(name));
                    tracing::warn!(
                        "{file}: the header has {name} twice, so those are numbered. See `columns`"
                    );
                }
                let body = self.body.insert(body);
                lines.iter().for_each(|line| body.line(&line.text, line.ending, line.number, rows));
            }
            Err(why) => rows.fail(number, why),
        }
    }
}

impl Format for Csv {
    const LONE_CR: LoneCr = LoneCr::Ending;

    #[inline(always)]
    fn line(&mut self, text: &str, ending: &'static str, number: u64, rows: &mut Rows) {
        match &mut self.body {
            Some(body) => body.line(text, ending, number, rows),
            None => self.hold(text, ending, number, rows),
        }
    }

    fn names(&self) -> Option<&Names> {
        self.body.as_ref().map(|body| &body.table.projection.kept)
    }

    fn unreadable(&mut self, start: &str, number: u64, why: String, rows: &mut Rows) {
        let is_open = self.body.as_ref().is_some_and(|body| body.open.is_some());
        if number <= self.options.skip_lines.unwrap_or(0)
            || !is_open && self.options.is_a_comment(start)
        {
            return;
        }
        self.settle(true, rows);
        let quotes =
            |body: &Body| start.bytes().filter(|byte| *byte == body.table.syntax.quote).count();
        match &self.body {
            Some(body) if body.open.is_none() && quotes(body) % 2 == 0 => {
                rows.reject(start, number, why)
            }
            // In the header, or amid quotes, it would change what the next lines mean.
            _ => rows.fail(number, why),
        }
    }

    fn row_reader(&self, _: &Rows) -> Option<Box<dyn RowReader>> {
        Some(Box::new(Columns::new(Arc::new(self.body.clone()?), None, None)))
    }

    fn pass_over(&mut self, lines: &[u8], sums: &Sums) -> bool {
        self.body.as_mut().is_some_and(|body| body.pass_over(lines, sums))
    }

    fn pause(&mut self, at_end: bool, rows: &mut Rows) {
        self.settle(at_end, rows);
        if let Some(body) = self.body.as_mut().filter(|_| at_end) {
            body.end(rows);
        }
    }
}
