//! Telling a closing row of totals from data: its label and its sums must both say so.
//!
//! It is the one reading that depends on earlier rows, and only by sums, which blocks can add up.

use schemars::JsonSchema;
use serde::Deserialize;

use super::cells::Syntax;

/// What becomes of a last row that is labelled as a total.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TotalRow {
    /// It is left out, whatever its numbers are.
    Skip,
    /// It is a record like the others.
    Keep,
}

const LABELS: [&str; 23] = [
    "total",
    "totals",
    "grand",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "insgesamt",
    "totalt",
    "totaal",
    "totale",
    "totaux",
    "somme",
    "suma",
    "summa",
    "razem",
    "celkem",
    "Итого",
    "ИТОГО",
    "合計",
    "合计",
    "总计",
];

/// Whether the first cell that is not empty begins with a word for a total.
#[inline]
pub(super) fn has_label(row: &str, Syntax { delimiter, quote, .. }: Syntax) -> bool {
    let start = row.bytes().position(|byte| ![delimiter, quote, b' '].contains(&byte));
    let text = &row.as_bytes()[start.unwrap_or(row.len())..];
    matches!(
        text.first().map(u8::to_ascii_lowercase),
        Some(b't' | b's' | b'g' | b'i' | b'r' | b'c' | 0xd0..)
    ) && {
        let word = text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).next();
        LABELS
            .iter()
            .any(|label| word.is_some_and(|word| word.eq_ignore_ascii_case(label.as_bytes())))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Data,
    Totals,
    /// Only some of its numbers are the sums, or they are half of them, as below subtotals.
    Doubtful,
}

/// The running sums of the columns that hold numbers.
#[derive(Clone, Default)]
pub(super) struct Sums {
    columns: Vec<Sum>,
    decimal_mark: u8,
    rows: u64,
}

#[derive(Clone)]
struct Sum {
    column: usize,
    so_far: f64,
    in_hand: Option<Figure>,
}

/// A number, and one in its last place.
#[derive(Clone, Copy)]
pub(super) struct Figure {
    units: f64,
    one: f64,
}

/// The number in a cell, whatever signs it is written with. It need only be close.
#[inline]
pub(super) fn figure(cell: &str, decimal_mark: u8) -> Option<Figure> {
    let (mut units, mut one, mut sign) = (0.0, 1.0, 1.0);
    let (mut has_digits, mut has_ended, mut is_fraction) = (false, false, false);
    for byte in cell.bytes() {
        match byte {
            b'0'..=b'9' if !has_ended => {
                (units, has_digits) = (units * 10.0 + f64::from(byte - b'0'), true);
                one *= if is_fraction { 10.0 } else { 1.0 };
            }
            b'0'..=b'9' | b'%' => return None,
            _ if byte == decimal_mark => is_fraction = true,
            b'-' | b'(' => (sign, has_ended) = (-1.0, has_digits),
            b'.' | b',' | b' ' | b'\'' | 0x80.. => {}
            _ => has_ended = has_digits,
        }
    }
    has_digits.then_some(Figure { units: sign * units, one })
}

impl Sums {
    pub fn new(columns: impl IntoIterator<Item = usize>, decimal_mark: u8) -> Self {
        let columns = columns.into_iter().map(|column| Sum { column, so_far: 0.0, in_hand: None });
        Self { columns: columns.collect(), decimal_mark, rows: 0 }
    }

    /// Notes a cell of the row in hand. `next` counts the sums that the row has passed.
    #[inline]
    pub fn note(&mut self, next: &mut usize, column: usize, cell: &str) {
        if let Some(sum) = self.columns.get_mut(*next).filter(|sum| sum.column == column) {
            (sum.in_hand, *next) = (figure(cell, self.decimal_mark), *next + 1);
        }
    }

    #[inline]
    pub fn note_all<'c>(&mut self, cell: impl Fn(usize) -> Option<&'c str>) {
        for sum in &mut self.columns {
            sum.in_hand = cell(sum.column).and_then(|cell| figure(cell, self.decimal_mark));
        }
    }

    /// Adds the row in hand.
    #[inline]
    pub fn add(&mut self) {
        self.rows += 1;
        for sum in &mut self.columns {
            sum.so_far += sum.in_hand.take().map_or(0.0, |Figure { units, one }| units / one);
        }
    }

    /// What the numbers say of the row in hand.
    pub fn verdict(&self) -> Verdict {
        let (mut agrees, mut differs) = (false, false);
        for sum in &self.columns {
            let Some(Figure { units, one }) = sum.in_hand else { continue };
            // A spreadsheet rounds what it shows of each row, but sums all the places.
            let rounding = if one > 1.0 { (self.rows as f64).sqrt() / one } else { 0.0 };
            let is = |times: f64| {
                (sum.so_far - times * units / one).abs() <= rounding + sum.so_far.abs() * 1e-11
            };
            let is_the_sum = is(1.0);
            agrees |= units != 0.0 && (is_the_sum || self.rows > 3 && is(2.0));
            differs |= !is_the_sum;
        }
        match (agrees, differs) {
            (true, false) => Verdict::Totals,
            (true, true) => Verdict::Doubtful,
            (false, _) => Verdict::Data,
        }
    }
}
