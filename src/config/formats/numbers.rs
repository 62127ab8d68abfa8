//! Numbers as people write them.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::record::Value;

/// What parts a number's whole from its fraction. The other mark groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

use DecimalMark::{Comma, Point};

const AMBIGUOUS: &str =
    "may have a decimal mark or a thousands mark. Set `decimal` to `point` or `comma`";
const MIXED: &str =
    "has another decimal mark than an earlier value. Set `decimal` to `point` or `comma`";
const NO_NUMBER: &str = "is not a number";
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// Reads the numbers of one column. An error completes a sentence about the value.
#[derive(Clone)]
pub(super) struct Numbers {
    declared: Option<DecimalMark>,
    /// What the column's values, or else the file, have shown.
    shown: Option<DecimalMark>,
    /// Whether a value has been read by `shown`, which then cannot change.
    is_bound: bool,
}

impl Numbers {
    pub fn new(declared: Option<DecimalMark>, may_have_commas: bool) -> Self {
        Self { declared, shown: (!may_have_commas).then_some(Point), is_bound: false }
    }

    #[inline]
    pub fn int(&mut self, text: &str) -> Result<Value, &'static str> {
        text.parse().map(Value::Int).or_else(|_| self.odd_int(text))
    }

    #[cold]
    fn odd_int(&mut self, text: &str) -> Result<Value, &'static str> {
        // Other rows say nothing of `1.000` here, where a fraction is the unlikely reading.
        (self.shown, self.is_bound) = (None, false);
        let plain = self.plain(text)?;
        let plain = without_exponent(&plain)
            .ok_or("has an exponent, so digits may have been lost. Declare it as `float`")?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        if whole.is_empty() || fraction.bytes().any(|digit| digit != b'0') {
            return Err("is not a whole number. Declare it as `float`");
        }
        let int = whole.parse().map(Value::Int).or_else(|_| whole.parse::<u64>().map(Value::from));
        int.map_err(|_| "does not fit 64 bits. Declare it as `text` or `float`")
    }

    #[inline]
    pub fn float(&mut self, text: &str) -> Result<Value, &'static str> {
        let is_usual = self.declared.or(self.shown) == Some(Point);
        match text.parse::<f64>() {
            Ok(float) if is_usual && float.is_finite() => {
                self.is_bound = self.is_bound || text.contains('.');
                Ok(float.into())
            }
            _ => match self.plain(text)?.parse::<f64>() {
                Ok(float) if float.is_finite() => Ok(float.into()),
                _ => Err("is too large for a float"),
            },
        }
    }

    /// The number as Rust spells it.
    fn plain(&mut self, text: &str) -> Result<String, &'static str> {
        let (sign, text) = match text.strip_prefix(['-', '−']) {
            Some(rest) => ("-", rest),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        };
        let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        if !digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c) || SPACERS.contains(&c)) {
            return Err(NO_NUMBER);
        }
        let read = |mark| {
            let plain = format!("{sign}{}{exponent}", ungroup(digits, mark, exponent.is_empty())?);
            plain.parse::<f64>().is_ok().then_some(plain)
        };
        match (self.declared, read(Point), read(Comma)) {
            (_, None, None) => Err(NO_NUMBER),
            (Some(Point), plain, _) | (Some(Comma), _, plain) => {
                plain.ok_or("does not have the mark that `decimal` names")
            }
            (None, Some(point), Some(comma)) if point == comma => Ok(point),
            (None, Some(point), Some(comma)) => match self.shown {
                Some(Point) if digits.contains('.') => self.bind(Point).map(|()| point),
                Some(Comma) if digits.contains(',') => self.bind(Comma).map(|()| comma),
                _ => Err(AMBIGUOUS),
            },
            (None, point, comma) => {
                self.bind(if point.is_some() { Point } else { Comma })?;
                point.or(comma).ok_or(NO_NUMBER)
            }
        }
    }

    fn bind(&mut self, mark: DecimalMark) -> Result<(), &'static str> {
        if self.is_bound && self.shown != Some(mark) {
            return Err(MIXED);
        }
        (self.shown, self.is_bound) = (Some(mark), true);
        Ok(())
    }
}

/// `None` unless every digit down to the ones is written, as in `1.853E+03`.
fn without_exponent(plain: &str) -> Option<String> {
    let Some((digits, exponent)) = plain.split_once(['e', 'E']) else { return Some(plain.into()) };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (moved, fraction) = fraction.split_at_checked(exponent.parse().ok()?)?;
    Some(format!("{whole}{moved}.{fraction}"))
}

/// `None` if the digits make no sense with this decimal mark.
fn ungroup(digits: &str, mark: DecimalMark, may_group: bool) -> Option<String> {
    let (decimal, grouping) = if mark == Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) =
        digits.split_once(decimal).map_or((digits, None), |(w, f)| (w, Some(f)));
    let groups: Vec<_> = whole.split(|c| c == grouping || SPACERS.contains(&c)).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let has_one_mark = !(whole.contains(grouping) && whole.contains(SPACERS));
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !(may_group && has_one_mark && leads && rest.iter().all(|group| group.len() == 3)) {
            return None;
        }
    }
    Some(groups.concat() + &*fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default())
}
