//! Telling a closing row of totals from data: its label and its sums must both say so.
//!
//! It is the one reading that depends on earlier rows, and only by sums, which blocks can add up.

use std::ops::Range;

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

const TOTALS: &str = "total totals subtotal sum summe zwischensumme gesamt gesamtsumme \
    gesamtergebnis insgesamt totalt totaal totale totaux somme suma summa razem celkem итого всего \
    合計 合计 总计";
const QUALIFIERS: &str = "grand sub overall report all of the général general";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    None,
    /// Such as `Total sales`, or `Total Recall`.
    Weak,
    /// Such as `Grand total:`.
    Strong,
}

/// The strongest label among the cells of a row.
pub(super) fn label(row: &str, syntax: Syntax) -> Label {
    let is_in = |all: &str, word: &str| all.split(' ').any(|known| known == word);
    let of_cell = |cell: &String| {
        let cell = cell.to_lowercase();
        let words = || cell.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
        match words().any(|word| is_in(TOTALS, word)) {
            false => Label::None,
            true if words().all(|it| is_in(TOTALS, it) || is_in(QUALIFIERS, it)) => Label::Strong,
            true => Label::Weak,
        }
    };
    syntax.cells(row).unwrap_or_default().iter().map(of_cell).max().unwrap_or(Label::None)
}

/// False only if no row of `text` has one.
pub(super) fn may_have_a_label(text: &str) -> bool {
    let text = text.to_lowercase();
    let is_a_word = |(at, word): (usize, &str)| {
        !text[..at].ends_with(char::is_alphabetic)
            && !text[at + word.len()..].starts_with(char::is_alphabetic)
    };
    TOTALS.split(' ').any(|word| text.contains(word) && text.match_indices(word).any(is_a_word))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Data,
    Totals,
    /// The label or the sums say so only in part.
    Doubtful,
}

/// A number, and one in its last place if it has a fraction.
#[derive(Clone, Copy)]
pub(super) struct Amount {
    pub value: f64,
    place: f64,
}

/// The number in a cell, whatever signs it is written with. It need only be close.
#[inline]
pub(super) fn amount(cell: &str, decimal_mark: u8) -> Option<Amount> {
    match cell.parse::<i64>() {
        Ok(int) => Some(Amount { value: int as f64, place: 0.0 }),
        Err(_) => odd_amount(cell, decimal_mark),
    }
}

fn odd_amount(cell: &str, decimal_mark: u8) -> Option<Amount> {
    let first = cell.bytes().position(|byte| byte.is_ascii_digit())?;
    let end = cell.bytes().rposition(|byte| byte.is_ascii_digit())? + 1;
    let (before, digits, after) = (&cell[..first], &cell[first..end], &cell[end..]);
    // `.5` has a fraction, and `Rs.5` has none.
    let sign = before.strip_suffix(char::from(decimal_mark));
    let mut is_fraction = sign.is_some_and(|sign| !sign.ends_with(char::is_alphabetic));
    let (mut units, mut one) = (0.0, 1.0);
    for byte in digits.bytes() {
        match byte {
            b'0'..=b'9' => {
                units = units * 10.0 + f64::from(byte - b'0');
                one *= if is_fraction { 10.0 } else { 1.0 };
            }
            _ if byte == decimal_mark => is_fraction = true,
            b'.' | b',' | b' ' | b'\'' | 0x80.. => {}
            b'e' | b'E' => {
                (units, one) = (digits.replace(',', ".").parse().ok()?, 1.0);
                break;
            }
            _ => return None,
        }
    }
    let is_negative = before.contains(['-', '−', '(']) || after.contains(['-', '−']);
    let value = if is_negative { -units } else { units } / one;
    (!after.contains('%'))
        .then_some(Amount { value, place: if one > 1.0 { 1.0 / one } else { 0.0 } })
}

const NOISE: f64 = 1e-11;

/// The running sums of the columns that hold numbers.
#[derive(Clone, Default)]
pub(crate) struct Sums {
    columns: Vec<Sum>,
    pub(super) decimal_mark: u8,
    rows: f64,
}

#[derive(Clone, Default)]
struct Sum {
    column: usize,
    so_far: f64,
    /// The same with no signs. Rounding takes a tiny part of this, whatever the order of the additions.
    gross: f64,
    /// The least and the most that `so_far` has been, and the largest amount whatever its sign. Only
    /// `add_rows` keeps them.
    range: (f64, f64),
    largest: f64,
    /// Of the rows that are totals unless data follows.
    held: f64,
    in_hand: Option<Amount>,
}

impl Sum {
    /// A spreadsheet rounds what it shows of each of the `rounded` rows, but sums all the places.
    #[inline]
    fn is_times(&self, times: f64, Amount { value, place }: Amount, rounded: f64) -> bool {
        let (gap, noise) = (self.so_far - times * value, self.gross * NOISE);
        gap * gap <= rounded * place * place + noise * noise
    }
}

impl Sums {
    pub(super) fn new(columns: impl IntoIterator<Item = usize>, decimal_mark: u8) -> Self {
        let columns = columns.into_iter().map(|column| Sum { column, ..Sum::default() });
        Self { columns: columns.collect(), decimal_mark, rows: 0.0 }
    }

    /// Notes a cell of the row in hand. `next` counts the sums that the row has passed.
    #[inline]
    pub(super) fn note(&mut self, next: &mut usize, column: usize, cell: &str) {
        if let Some(sum) = self.columns.get_mut(*next).filter(|sum| sum.column == column) {
            (sum.in_hand, *next) = (amount(cell, self.decimal_mark), *next + 1);
        }
    }

    /// Adds the row in hand.
    #[inline]
    pub(super) fn add(&mut self) {
        self.rows += 1.0;
        for sum in &mut self.columns {
            let value = sum.in_hand.take().map_or(0.0, |amount| amount.value);
            (sum.so_far, sum.gross) = (sum.so_far + value, sum.gross + value.abs());
        }
    }

    pub(super) fn summed(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|sum| sum.column)
    }

    /// Adds some rows, given the amounts of each summed column.
    pub(super) fn add_rows(&mut self, amounts: &[Vec<f64>], rows: Range<usize>) {
        // Unlike `f64::max`, it is one instruction.
        let max = |a: f64, b: f64| if a > b { a } else { b };
        self.rows += rows.len() as f64;
        for (sum, amounts) in self.columns.iter_mut().zip(amounts) {
            let Sum { mut so_far, mut gross, range: (mut least, mut most), mut largest, .. } = *sum;
            for value in &amounts[rows.clone()] {
                (so_far, gross) = (so_far + value, gross + value.abs());
                least = if so_far < least { so_far } else { least };
                (most, largest) = (max(most, so_far), max(largest, value.abs()));
            }
            (sum.so_far, sum.gross, sum.range, sum.largest) =
                (so_far, gross, (least, most), largest);
        }
    }

    /// The same columns, with no rows.
    pub(super) fn emptied(&self) -> Self {
        Self::new(self.summed(), self.decimal_mark)
    }

    /// Adds the next rows, which have been summed by themselves.
    pub(super) fn add_all(&mut self, next: &Self) {
        self.rows += next.rows;
        for (sum, next) in self.columns.iter_mut().zip(&next.columns) {
            (sum.so_far, sum.gross) = (sum.so_far + next.so_far, sum.gross + next.gross);
        }
    }

    /// False only if none of those would [have a sum](Self::row_has_a_sum).
    pub(super) fn may_be_among(&self, next: &Self) -> bool {
        let rounding = (self.rows + next.rows).sqrt();
        self.columns.iter().zip(&next.columns).any(|(Sum { so_far, gross, .. }, next)| {
            let reach = 3.0 * next.largest + rounding + (gross + next.gross) * NOISE;
            let is_far = so_far + next.range.0 > reach || so_far + next.range.1 < -reach;
            next.largest != 0.0 && !is_far
        })
    }

    /// Keeps the row in hand out of the sums, until [`release`](Self::release).
    pub(super) fn hold(&mut self) {
        for sum in &mut self.columns {
            sum.held += sum.in_hand.take().map_or(0.0, |amount| amount.value);
        }
    }

    pub(super) fn release(&mut self) {
        for Sum { so_far, gross, held, .. } in &mut self.columns {
            (*so_far, *gross, *held) = (*so_far + *held, *gross + held.abs(), 0.0);
        }
    }

    #[inline]
    fn in_hand(&self) -> impl Iterator<Item = (&Sum, Amount)> {
        self.columns.iter().filter_map(|sum| Some((sum, sum.in_hand?)))
    }

    pub(super) fn row_has_numbers(&self) -> bool {
        self.in_hand().next().is_some()
    }

    /// Whether a number of the row in hand is about its column's sum, or half that, as it is below
    /// subtotals. Only then is the row's label worth a look.
    #[inline]
    pub(super) fn row_has_a_sum(&self) -> bool {
        self.in_hand().any(|(sum, amount)| {
            let is = |times| sum.is_times(times, amount, self.rows);
            (is(1.0) || is(2.0) && self.rows >= 3.0) && amount.value != 0.0
        })
    }

    pub(super) fn row_has_only_sums(&self) -> bool {
        self.in_hand().all(|(sum, amount)| sum.is_times(1.0, amount, 0.0))
    }
}
