//! Giving values the types that were declared for them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::digits::Digits;
use super::numbers::{NO_NUMBER, Numbers};
use super::times::Times;
use super::{DecimalMark, quote};
use crate::record::{Decimal, Text, Value};

/// The type of a column. In all but `text`, an empty cell is null.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// As it is written.
    Text,
    /// A whole number of up to 64 bits.
    Int,
    /// A floating-point number.
    Float,
    /// An exact number, such as an amount of money.
    Decimal,
    /// `true`, `yes` or `1`; `false`, `no` or `0`.
    Bool,
    /// An instant. A date with no time of day is its midnight.
    Time,
    /// A day, which no time zone shifts.
    Date,
}

impl Kind {
    /// As files spell it.
    pub fn name(self) -> &'static str {
        ["text", "int", "float", "decimal", "bool", "time", "date"][self as usize]
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal)
    }
}

/// The settings that settle how values are read.
#[derive(Clone, Default)]
pub(crate) struct Spelling {
    pub decimal: Option<DecimalMark>,
    /// Columns, each with its sign.
    pub currency: Vec<(Text, Text)>,
    pub nulls: Arc<[Text]>,
    pub times: Arc<Times>,
}

/// Converts the values of one column. An error quotes the value.
#[derive(Clone)]
pub(crate) struct Converter {
    pub(super) kind: Kind,
    column: Text,
    pub(super) numbers: Numbers,
    nulls: Arc<[Text]>,
    times: Arc<Times>,
}

impl Converter {
    /// If the source `may_have_commas` for decimal marks, `1.234` is ambiguous too.
    pub fn new(column: &str, kind: Kind, spelling: &Spelling, may_have_commas: bool) -> Self {
        let Spelling { decimal, currency, nulls, times } = spelling;
        let currency = currency.iter().find(|(name, _)| **name == *column).map(|it| it.1.clone());
        let numbers = Numbers { declared: *decimal, shown: None, may_have_commas, currency };
        Self { kind, column: column.into(), numbers, nulls: nulls.clone(), times: times.clone() }
    }

    #[inline]
    fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| **null == *text)
    }

    /// Looks at one of the first values, for the decimal mark.
    #[inline]
    pub fn learn(&mut self, cell: &str) {
        if matches!(self.kind, Kind::Float | Kind::Decimal) && !self.is_null(cell.trim()) {
            self.numbers.learn(cell.trim());
        }
    }

    /// Whether no later value can change how it reads.
    pub fn is_settled(&self) -> bool {
        !matches!(self.kind, Kind::Float | Kind::Decimal)
            || self.numbers.declared.or(self.numbers.shown).is_some()
    }

    /// Whether its values have shown decimal commas.
    #[inline]
    pub fn has_commas(&self) -> bool {
        self.numbers.shown == Some(DecimalMark::Comma)
    }

    /// For a stream, which has no first lines: settles the mark by a value that is about to be read.
    #[inline]
    pub fn assume(&mut self, cell: &str, others_have_commas: bool) {
        if matches!(self.kind, Kind::Float | Kind::Decimal) && !self.is_null(cell.trim()) {
            self.numbers.may_have_commas |= others_have_commas;
            self.numbers.assume(cell);
        }
    }

    /// The most places of a number that [`put_digits`](Self::put_digits) takes, if it takes any.
    pub(super) fn plain_places(&self) -> Option<u8> {
        let has_points = self.kind != Kind::Int && self.numbers.mark() == Some(DecimalMark::Point);
        (self.kind.is_numeric() && self.nulls.is_empty()).then_some(if has_points {
            u8::MAX
        } else {
            0
        })
    }

    /// Sets `value` as [`parse`](Self::parse) would for a number that is written so.
    #[inline(always)]
    pub(super) fn put_digits(&self, digits @ Digits { units, places }: Digits, value: &mut Value) {
        match self.kind {
            Kind::Int => value.put(|| Value::Int(units)),
            Kind::Float => value.put(|| Value::Float(digits.to_float())),
            _ => value.put(|| Value::Decimal(Decimal::of_units(units, places))),
        }
    }

    #[inline]
    pub fn parse(&self, cell: &str) -> Result<Value, String> {
        let text = cell.trim();
        let value = match self.kind {
            _ if self.is_null(text) => Ok(Value::Null),
            Kind::Text => Ok(cell.into()),
            _ if text.is_empty() => Ok(Value::Null),
            Kind::Int => self.numbers.int(text),
            Kind::Float => self.numbers.float(text).map(Value::Float),
            Kind::Decimal => self.numbers.decimal(text),
            Kind::Bool => truth(text).map(Value::Bool).ok_or("is neither true nor false"),
            Kind::Time | Kind::Date => return self.parse_time(text),
        };
        value.map_err(|why| self.explain(text, why))
    }

    fn parse_time(&self, text: &str) -> Result<Value, String> {
        let value = match self.kind {
            Kind::Time => self.times.parse_time(text).map(Value::Time),
            _ => self.times.parse_date(text).map(Value::Date),
        };
        value.map_err(|why| self.explain(text, &why))
    }

    #[cold]
    fn explain(&self, text: &str, why: &str) -> String {
        let shown = quote(text);
        if !text.contains(|c: char| matches!(c, '1'..='9')) || text.starts_with('#') {
            return format!("{shown} {why}. If it stands for no value, list it in `nulls`");
        }
        let is_plain = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-−().,".contains(c);
        let sign = text.trim_matches(is_plain);
        let is_amount = Numbers { currency: Some(sign.into()), ..self.numbers.clone() };
        if why != NO_NUMBER
            || sign.contains('%')
            || sign.chars().count() > 3
            || is_amount.float(text) == Err(NO_NUMBER)
        {
            return format!("{shown} {why}");
        }
        let (column, sign) = (&self.column, sign.escape_debug());
        format!("{shown} {why}. If it is an amount, set `currency: {{ {column}: \"{sign}\" }}`")
    }

    /// Text is parsed, and other kinds are changed only where nothing is lost.
    pub fn convert(&self, value: &Value) -> Result<Value, String> {
        /// Up to here a float tells every whole number from the next.
        const EXACT: f64 = (1_u64 << 53) as f64;
        let shown = || format!("the {} {}", value.kind(), quote(&value.abridged(100)));
        let converted = match (self.kind, value) {
            (_, Value::Text(text)) => return self.parse(text),
            (_, Value::Null) | (Kind::Int, Value::Int(_)) | (Kind::Bool, Value::Bool(_)) => {
                Some(value.clone())
            }
            _ if !self.nulls.is_empty() && self.is_null(&value.to_string()) => Some(Value::Null),
            (Kind::Text, _) => {
                return super::encode::plain_text(value).map(|text| Value::from(&*text));
            }
            (Kind::Int, Value::Float(float)) if float.abs() > EXACT => None,
            (Kind::Int, _) => value.to_decimal().and_then(|it| it.to_i128()).and_then(|int| {
                i64::try_from(int).map(Value::Int).or(u64::try_from(int).map(Value::from)).ok()
            }),
            (Kind::Float, Value::Number(number)) => {
                Some(number.to_f64()).filter(|float| float.is_finite()).map(Value::Float)
            }
            (Kind::Float, _) => value.as_float().map(Value::Float).filter(|float| float == value),
            // By its JSON, so that `7.0` keeps its place.
            (Kind::Decimal, Value::Float(_)) => value.to_string().parse().ok().map(Value::Decimal),
            (Kind::Decimal, _) => value.to_decimal().map(Value::Decimal),
            (Kind::Bool, &Value::Int(int @ (0 | 1))) => Some((int == 1).into()),
            (Kind::Bool, _) => None,
            (Kind::Time, _) => {
                Some(self.times.time_of(value).map_err(|why| format!("{} {why}", shown()))?.into())
            }
            (Kind::Date, _) => {
                Some(self.times.date_of(value).map_err(|why| format!("{} {why}", shown()))?.into())
            }
        };
        converted.ok_or_else(|| format!("{} has no exact value as `{}`", shown(), self.kind.name()))
    }
}

fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "yes", "1", "t", "y"]);
    (is_true || is_among(["false", "no", "0", "f", "n"])).then_some(is_true)
}
