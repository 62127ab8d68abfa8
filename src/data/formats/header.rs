//! Finding the delimiter and the header in the first lines of a CSV file, and naming the columns.

use std::collections::{HashMap, HashSet};

use super::cells::{self, Misquoted};
use super::{CsvOptions, quote};
use crate::record::{Names, Text};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A first column that is any longer is data.
const MOST_TITLES: usize = 10;

/// The names that the pipeline has for columns: those with a type, and then the others.
#[derive(Clone, Default)]
pub(crate) struct KnownNames([Spellings; 2]);

#[derive(Clone, Default)]
struct Spellings {
    exact: HashSet<String>,
    by_lower_case: HashMap<String, String>,
}

impl KnownNames {
    pub fn new<'n>(
        typed: impl Iterator<Item = &'n str>,
        others: impl Iterator<Item = &'n str>,
    ) -> Self {
        let spellings = |names: Vec<&str>| Spellings {
            exact: names.iter().map(|&name| name.to_owned()).collect(),
            by_lower_case: names
                .iter()
                .map(|&name| (name.to_lowercase(), name.to_owned()))
                .collect(),
        };
        Self([typed.collect(), others.collect()].map(spellings))
    }

    /// The known name that this is but for case.
    fn spelling_of(&self, cell: &str) -> Option<&str> {
        let lower = cell.to_lowercase();
        let known =
            self.0.iter().find_map(|it| it.exact.get(cell).or(it.by_lower_case.get(&lower)));
        known.map(String::as_str)
    }
}

/// A line that waits for the layout to be known.
#[derive(Clone)]
pub(super) struct Held {
    pub text: String,
    pub ending: &'static str,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// How many lines come before the table.
    pub skipped: usize,
    /// Whether a row has been seen below the first.
    pub is_settled: bool,
    /// Has several columns; the rows as wide as the first; its width.
    fit: (bool, usize, usize),
}

struct Row {
    /// The index of its first line.
    line: usize,
    cells: Vec<String>,
    follows_blank: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

/// The delimiter that a line such as `sep=;` names.
pub(super) fn announced(line: &str) -> Option<u8> {
    match line.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, rest @ ..] => {
            (delimiter.is_ascii() && rest.iter().all(|b| b == delimiter)).then_some(*delimiter)
        }
        _ => None,
    }
}

pub(super) fn layout(lines: &[Held], options: &CsvOptions) -> Result<Layout, String> {
    if let Some(delimiter) = options.delimiter {
        return Ok(layout_with(lines, delimiter, options));
    }
    let mut layouts = DELIMITERS.map(|delimiter| layout_with(lines, delimiter, options));
    let comma = layouts[0];
    layouts.sort_by_key(|layout| std::cmp::Reverse(layout.fit));
    let [best, next, _, worst] = layouts;
    if !best.fit.0 {
        // If most rows have a delimiter, the first is no header, and they must not pass for cells.
        return Ok(if worst.fit.1 * 2 <= best.fit.1 { worst } else { comma });
    }
    // Width is no evidence: decimal commas make more cells than the semicolons between them.
    if next.fit.0 && best.fit.1 == next.fit.1 {
        let [one, other] = [best, next].map(|layout| layout.delimiter.escape_ascii());
        return Err(format!("the cells may be parted by `{one}` or by `{other}`. Set `delimiter`"));
    }
    Ok(best)
}

fn layout_with(lines: &[Held], delimiter: u8, options: &CsvOptions) -> Layout {
    let rows = rows(lines, delimiter);
    let may_have_title = options.header && options.skip_lines.is_none();
    let first = if may_have_title { titles(&rows, options) } else { 0 };
    let width = rows.get(first).map_or(0, |row| row.cells.len());
    let alike = rows[first..].iter().filter(|row| row.cells.len() == width).count();
    // A lone wide row below narrow ones may yet prove to be the header.
    let is_open = may_have_title && width < 2 && rows.iter().skip(1).any(|row| row.filled() > 1);
    let is_settled = rows.len() > first + usize::from(options.header) && !is_open;
    let skipped = if first == 0 { 0 } else { rows[first].line };
    Layout { delimiter, skipped, is_settled, fit: (width > 1, alike, width) }
}

fn rows(lines: &[Held], delimiter: u8) -> Vec<Row> {
    let (mut rows, mut text, mut line, mut follows_blank) = (Vec::new(), String::new(), 0, false);
    for (index, held) in lines.iter().enumerate() {
        if text.is_empty() && cells::is_blank(&held.text, delimiter) {
            follows_blank = true;
            continue;
        }
        line = if text.is_empty() { index } else { line };
        text += &held.text;
        let mut cells = Vec::new();
        match cells::split(&text, delimiter, |_, cell| cells.push(cell.into_owned())) {
            Err(Misquoted::Open) => continue,
            Err(Misquoted::Trailing(_)) => cells = vec![text.clone()],
            Ok(_) => {}
        }
        rows.push(Row { line, cells, follows_blank: std::mem::take(&mut follows_blank) });
        text.clear();
    }
    rows
}

/// How many rows stand above the header. Where there is doubt, none.
fn titles(rows: &[Row], options: &CsvOptions) -> usize {
    let is_known = |cell: &String| options.known.spelling_of(cell.trim()).is_some();
    let is_number = |cell: &String| cell.trim().parse::<f64>().is_ok();
    let is_header = |(index, pair): &(usize, &[Row])| {
        let (above, row, below) = (&rows[..*index], &pair[0], &pair[1]);
        let names_a_column = row.cells.iter().any(is_known);
        let is_title = |title: &Row| match title.filled() {
            1 => !title.cells[0].is_empty() && !is_known(&title.cells[0]),
            filled => {
                let stands_apart = row.follows_blank || title.cells[0].starts_with('#');
                let is_plain = !title.cells.iter().any(is_known);
                filled < row.filled() && is_plain && (stands_apart || names_a_column)
            }
        };
        row.filled() > 1
            && row.cells.len() == below.cells.len()
            && (names_a_column || !row.cells.iter().any(is_number))
            && above.iter().all(is_title)
    };
    let mut candidates = rows.windows(2).take(MOST_TITLES + 1).enumerate().filter(is_header);
    // Of two that could be, the later has stepped over the earlier as a title.
    candidates.next_back().map_or(0, |(index, _)| index)
}

/// The columns' names. Unnamed ones at the end, which a last delimiter makes, are left out.
pub(super) fn names(cells: &[String], options: &CsvOptions) -> Result<Names, String> {
    let mut cells: Vec<&str> = cells.iter().map(|cell| cell.trim()).collect();
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    let present: HashSet<_> = cells.iter().copied().collect();
    let names =
        cells.iter().enumerate().map(|(index, cell)| match options.known.spelling_of(cell) {
            Some(known) if !present.contains(known) => Text::from(known),
            _ if cell.is_empty() => format!("column_{}", index + 1).into(),
            _ => Text::from(*cell),
        });
    Names::new(names).map_err(|twice| {
        format!(
            "the header has {} twice. Rename one, or give all names in `columns`",
            quote(twice.name())
        )
    })
}
