//! Finding the delimiter and the header in the first lines of a CSV file.

use super::CsvOptions;
use super::cells::{Misquoted, NO_SIGN, Syntax};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A first column that is any longer is data. Comments do not count.
const MOST_TITLES: usize = 10;

/// A line that waits for the layout to be known.
#[derive(Clone)]
pub(super) struct Held {
    pub text: String,
    pub ending: &'static str,
    pub number: u64,
}

pub(super) struct Layout {
    pub syntax: Syntax,
    /// How many of the lines come before the table.
    pub skipped: usize,
    /// Whether one of those begins with `#`.
    pub has_comments: bool,
    /// The table's first rows, with the header.
    pub rows: Vec<Row>,
    /// Whether a row has been seen below the first.
    pub is_settled: bool,
    /// Why the header may be another line.
    doubt: Option<String>,
    /// Has several columns; the rows as wide as the first; its width.
    fit: (bool, usize, usize),
}

pub(super) struct Row {
    /// The index of its first line.
    line: usize,
    pub text: String,
    pub cells: Vec<String>,
    follows_blank: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn may_be_a_comment(&self) -> bool {
        self.text.starts_with('#') && (self.cells[0] != "#" || self.filled() == 1)
    }

    fn has_a_number(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim().parse::<f64>().is_ok())
    }

    fn names_a_column(&self, options: &CsvOptions) -> bool {
        self.cells.iter().any(|cell| options.known.has(cell.trim()))
    }

    /// Whether it reads as a remark, more than as names.
    fn is_prose(&self) -> bool {
        has_digits(&self.text) || self.text.split_whitespace().count() > self.cells.len() + 1
    }

    /// Whether one of its cells has no digits, above cells that are all like numbers or are empty.
    fn heads_numbers(&self, below: &[Self]) -> bool {
        let is_numeric =
            |cell: &String| has_digits(cell) && !cell.trim().starts_with(char::is_alphabetic);
        self.cells.iter().enumerate().any(|(index, name)| {
            let cells = below.iter().filter_map(|row| row.cells.get(index));
            let mut filled = cells.filter(|cell| !cell.trim().is_empty()).peekable();
            !has_digits(name) && filled.peek().is_some() && filled.all(is_numeric)
        })
    }
}

fn has_digits(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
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

pub(super) fn find(lines: &[Held], options: &CsvOptions) -> Result<Layout, String> {
    let mut layout = best(lines, options)?;
    if let Some(doubt) = layout.doubt.take() {
        return Err(doubt);
    }
    let syntax = layout.syntax;
    let mut padded = layout.rows.iter().map(|row| syntax.is_padded(&row.text));
    let is_padded = options.header && padded.next() == Some(true) && padded.any(|is| is);
    layout.syntax.trims = options.trim.unwrap_or(is_padded);
    Ok(layout)
}

fn best(lines: &[Held], options: &CsvOptions) -> Result<Layout, String> {
    if let Some(delimiter) = options.delimiter {
        return Ok(layout_with(lines, delimiter, options));
    }
    // Only one can make several columns then, and trying the others is most of the work on a small file.
    let is_there = |it: &&u8| lines.iter().any(|line| line.text.as_bytes().contains(it));
    if let [delimiter] = Vec::from_iter(DELIMITERS.iter().filter(is_there))[..] {
        let layout = layout_with(lines, *delimiter, options);
        if layout.fit.0 {
            return Ok(layout);
        }
    }
    let mut layouts = DELIMITERS.map(|delimiter| layout_with(lines, delimiter, options));
    let has_one_known_column = |layout: &Layout| {
        let mut known = layout.rows.iter().map(|row| row.names_a_column(options));
        layout.fit.2 == 1 && known.next() == Some(true) && !known.any(|is| is)
    };
    if options.header && layouts.iter().all(has_one_known_column) {
        return Ok(layout_with(lines, NO_SIGN, options));
    }
    layouts.sort_by_key(|layout| std::cmp::Reverse(layout.fit));
    let [best, next, _, worst] = layouts;
    if !best.fit.0 {
        // If most rows have a delimiter, the first is no header, and they must not pass for cells.
        let has_many = worst.fit.1 * 2 <= best.fit.1;
        return Ok(if has_many { worst } else { layout_with(lines, b',', options) });
    }
    // Width is no evidence: decimal commas make more cells than the semicolons between them.
    if next.fit.0 && best.fit.1 == next.fit.1 {
        let [one, other] = [best, next].map(|layout| layout.syntax.delimiter.escape_ascii());
        return Err(format!("the cells may be parted by `{one}` or by `{other}`. Set `delimiter`"));
    }
    Ok(best)
}

fn layout_with(lines: &[Held], delimiter: u8, options: &CsvOptions) -> Layout {
    let syntax = Syntax { delimiter, quote: options.quote.unwrap_or(b'"'), trims: false };
    let mut rows = rows(lines, syntax, options);
    let may_have_title = options.header && options.skip_lines.is_none();
    let first = if may_have_title { count_titles(&rows, options) } else { 0 };
    let width = rows.get(first).map_or(0, |row| row.cells.len());
    // A lone wide row below narrow ones may yet prove to be the header.
    let may_be_a_title = |row: &Row| row.filled() < 2 && !row.cells[0].is_empty();
    let is_open = may_have_title
        && rows.get(first).is_some_and(may_be_a_title)
        && rows.iter().skip(1).any(|row| row.filled() > 1);
    let skipped = if first == 0 { 0 } else { rows[first].line };
    let titles: Vec<_> = rows.drain(..first).collect();
    let alike = rows.iter().filter(|row| row.cells.len() == width).count();
    Layout {
        syntax,
        skipped,
        has_comments: titles.iter().any(Row::may_be_a_comment),
        is_settled: rows.len() > usize::from(options.header) && !is_open,
        doubt: may_have_title.then(|| doubt(&titles, &rows, lines, options)).flatten(),
        fit: (width > 1, alike, width),
        rows,
    }
}

fn rows(lines: &[Held], syntax: Syntax, options: &CsvOptions) -> Vec<Row> {
    let (mut rows, mut text, mut line, mut follows_blank) = (Vec::new(), String::new(), 0, false);
    for (index, held) in lines.iter().enumerate() {
        if text.is_empty() && (syntax.is_blank(&held.text) || options.is_a_comment(&held.text)) {
            follows_blank = true;
            continue;
        }
        line = if text.is_empty() { index } else { line };
        text += &held.text;
        let cells = match syntax.cells(&text) {
            Err(Misquoted::Open) => continue,
            Err(Misquoted::Trailing(_)) => vec![text.clone()],
            Ok(cells) => cells,
        };
        let (text, follows_blank) = (std::mem::take(&mut text), std::mem::take(&mut follows_blank));
        rows.push(Row { line, text, cells, follows_blank });
    }
    rows
}

/// How many rows stand above the header. Where no later row looks like one, none.
fn count_titles(rows: &[Row], options: &CsvOptions) -> usize {
    let is_header = |&index: &usize| {
        let (above, row, below) = (&rows[..index], &rows[index], &rows[index + 1..]);
        let names_a_column = row.names_a_column(options);
        let is_title = |title: &Row| {
            let is_narrower = title.filled() < row.filled();
            match title.filled() {
                _ if title.names_a_column(options) => false,
                1 => !title.cells[0].is_empty(),
                _ if title.may_be_a_comment() && options.comment.is_none() => {
                    is_narrower || names_a_column || title.is_prose() && row.heads_numbers(below)
                }
                _ if title.has_a_number() && row.heads_numbers(below) => is_narrower,
                _ => is_narrower && (row.follows_blank || names_a_column),
            }
        };
        let mut data = below.iter().filter(|row| !row.may_be_a_comment());
        row.filled() > 1
            && data.next().or(below.first()).is_some_and(|next| next.cells.len() == row.cells.len())
            && (names_a_column || !row.has_a_number())
            && above.iter().all(is_title)
    };
    let comments = rows.iter().take_while(|row| row.may_be_a_comment()).count();
    // Of two that could be, the later has stepped over the earlier as a title.
    (0..rows.len().min(comments + MOST_TITLES + 1)).rfind(is_header).unwrap_or(0)
}

fn doubt(titles: &[Row], rows: &[Row], lines: &[Held], options: &CsvOptions) -> Option<String> {
    let (header, below) = rows.split_first()?;
    if header.names_a_column(options) {
        return None;
    }
    let is_above_data =
        below.first().is_some_and(|row| row.has_a_number() && !row.may_be_a_comment());
    // As in `#host,role`.
    let has_plain_names = header.filled() > 1
        && !header.text.contains(' ')
        && !header.is_prose()
        && below.split_first().is_some_and(|(next, rest)| {
            next.cells.len() == header.cells.len() && !next.heads_numbers(rest)
        });
    if options.comment.is_none() && header.may_be_a_comment() && !is_above_data && !has_plain_names
    {
        let number = lines[header.line].number;
        return Some(format!(
            "line {number} may be a comment or the header. Set `comment` to `\"#\"` or `none`"
        ));
    }
    let may_be_cells = |title: &Row| title.cells.len() == 1 && !title.may_be_a_comment();
    // Values that hold a delimiter have a space behind it, or not the same number each.
    let is_a_table = titles.iter().any(|title| title.text.trim().contains(' '))
        && rows.iter().all(|row| {
            row.cells.len() == header.cells.len() && !row.cells.iter().any(|it| it.starts_with(' '))
        });
    let is_doubtful = !is_a_table
        && !titles.is_empty()
        && titles.iter().all(may_be_cells)
        && !header.follows_blank
        && !header.heads_numbers(below);
    is_doubtful.then(|| {
        let above = lines[header.line].number - 1;
        format!(
            "this may be a title, or the name of one column whose values hold a delimiter. Set \
            `skip_lines: {above}`, or `delimiter: none`"
        )
    })
}
