//! Numbers as people write them.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::record::{Text, Value};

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
    "has another decimal mark than the first values. Set `decimal` to `point` or `comma`";
pub(super) const NO_NUMBER: &str = "is not a number";
const HIDDEN_DIGITS: &str = "has an exponent, so digits may have been lost. Declare it as `float`";
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// Reads the numbers of one column, each by itself. An error completes a sentence about the value.
#[derive(Clone)]
pub(super) struct Numbers {
    pub declared: Option<DecimalMark>,
    /// What the first values have shown.
    pub shown: Option<DecimalMark>,
    /// Whether `1.234` is ambiguous while nothing is shown.
    pub may_have_commas: bool,
    /// The sign that its amounts may carry. With one, they may also be negative as in accounts.
    pub currency: Option<Text>,
}

impl Numbers {
    /// Takes the decimal mark from one of the first values, unless it is known.
    #[inline]
    pub fn learn(&mut self, text: &str) {
        if self.declared.or(self.shown).is_some() || !text.contains(['.', ',']) {
            return;
        }
        self.shown = match self.readings(text) {
            Some([Some(_), None]) => Some(Point),
            Some([None, Some(_)]) => Some(Comma),
            _ => None,
        };
    }

    /// Once `1.234` has been read with a decimal point, no later value may show another mark.
    #[inline]
    pub fn assume(&mut self, text: &str) {
        if self.shown.is_none() && !self.may_have_commas && text.contains('.') {
            self.shown = Some(Point);
        }
    }

    #[inline]
    pub fn mark(&self) -> Option<DecimalMark> {
        self.declared.or(self.shown).or((!self.may_have_commas).then_some(Point))
    }

    #[inline]
    pub fn int(&self, text: &str) -> Result<Value, &'static str> {
        text.parse().map(Value::Int).or_else(|_| self.odd_int(text))
    }

    #[cold]
    fn odd_int(&self, text: &str) -> Result<Value, &'static str> {
        // Other rows say nothing of `1.000` here, where a fraction is the unlikely reading.
        let plain = without_exponent(&self.plain(text, None)?).ok_or(HIDDEN_DIGITS)?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        if whole.is_empty() || fraction.bytes().any(|digit| digit != b'0') {
            return Err("is not a whole number. Declare it as `decimal` or `float`");
        }
        let int = whole.parse().map(Value::Int).or_else(|_| whole.parse::<u64>().map(Value::from));
        int.map_err(|_| "does not fit 64 bits. Declare it as `decimal` or `text`")
    }

    #[inline]
    pub fn float(&self, text: &str) -> Result<f64, &'static str> {
        match text.parse::<f64>() {
            Ok(float) if float.is_finite() && self.mark() == Some(Point) => Ok(float),
            _ => match self.plain(text, self.mark())?.parse::<f64>() {
                Ok(float) if float.is_finite() => Ok(float),
                _ => Err("is too large for a float"),
            },
        }
    }

    #[inline]
    pub fn decimal(&self, text: &str) -> Result<Value, &'static str> {
        let is_usual = self.mark() == Some(Point) && !text.bytes().any(|byte| byte | 0x20 == b'e');
        if let Some(Ok(decimal)) = is_usual.then(|| text.parse()) {
            return Ok(Value::Decimal(decimal));
        }
        let plain = self.plain(text, self.mark())?;
        let is_fraction = plain.contains("e-") || plain.contains("E-");
        let plain =
            if is_fraction { plain } else { without_exponent(&plain).ok_or(HIDDEN_DIGITS)? };
        plain.parse().map(Value::Decimal).map_err(|_| "has more than 4,300 digits")
    }

    /// The number as Rust spells it, where other values have shown `mark`.
    fn plain(&self, text: &str, mark: Option<DecimalMark>) -> Result<String, &'static str> {
        let [point, comma] = self.readings(text).ok_or(NO_NUMBER)?;
        match (self.declared, mark, point, comma) {
            (.., None, None) => Err(NO_NUMBER),
            (Some(Point), _, plain, _) | (Some(Comma), _, _, plain) => {
                plain.ok_or("does not have the mark that `decimal` names")
            }
            (.., Some(point), Some(comma)) if point == comma => Ok(point),
            (_, Some(Point), Some(point), Some(_)) if text.contains('.') => Ok(point),
            (_, Some(Comma), Some(_), Some(comma)) if text.contains(',') => Ok(comma),
            (.., Some(_), Some(_)) => Err(AMBIGUOUS),
            (_, Some(Point), None, _) | (_, Some(Comma), _, None) => Err(MIXED),
            (.., Some(plain), None) | (.., None, Some(plain)) => Ok(plain),
        }
    }

    /// The number as Rust spells it, if its decimal mark is a point, and if it is a comma.
    fn readings(&self, text: &str) -> Option<[Option<String>; 2]> {
        let (is_negative, text) = match &self.currency {
            Some(currency) => amount(text, currency)?,
            None => match text.strip_prefix(MINUSES) {
                Some(rest) => (true, rest),
                None => (false, text.strip_prefix('+').unwrap_or(text)),
            },
        };
        let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let is_part = |c: char| c.is_ascii_digit() || ".,".contains(c) || SPACERS.contains(&c);
        let sign = if is_negative { "-" } else { "" };
        let read = |mark| {
            let plain = format!("{sign}{}{exponent}", ungroup(digits, mark, exponent.is_empty())?);
            plain.parse::<f64>().is_ok().then_some(plain)
        };
        digits.chars().all(is_part).then(|| [read(Point), read(Comma)])
    }
}

const MINUSES: [char; 2] = ['-', '−'];

/// Whether an amount such as `($1.50)`, `$-1.50` or `1,50- €` is negative, and its digits.
fn amount<'t>(mut text: &'t str, currency: &str) -> Option<(bool, &'t str)> {
    let (mut signs, mut is_negative, mut currency) =
        (0, false, Some(currency).filter(|it| !it.is_empty()));
    loop {
        text = text.trim();
        let bare = |sign| text.strip_prefix(sign).or(text.strip_suffix(sign));
        let negated = text.strip_prefix(MINUSES).or(text.strip_suffix(MINUSES));
        let negated = negated.or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        if let Some(rest) = currency.and_then(bare) {
            (text, currency) = (rest, None);
        } else if text == "-" && signs == 0 {
            // As the accounting format of spreadsheets shows it.
            return Some((false, "0"));
        } else if let Some(rest) = negated.or(text.strip_prefix('+')) {
            (text, is_negative, signs) = (rest, negated.is_some(), signs + 1);
        } else {
            return (signs <= 1).then_some((is_negative, text));
        }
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
