//! Giving values the types that were declared for them.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::dates::Dates;
use super::numbers::Numbers;
use super::{DateOrder, DecimalMark, quote};
use crate::record::Value;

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
    /// `true`, `yes` or `1`; `false`, `no` or `0`.
    Bool,
    /// A date, with or without a time of day.
    Time,
}

/// The settings that settle how numbers and dates are read.
#[derive(Clone, Default)]
pub(crate) struct Spelling {
    decimal: Option<DecimalMark>,
    dates: Dates,
}

impl Spelling {
    pub fn new(
        decimal: Option<DecimalMark>,
        order: Option<DateOrder>,
        format: Option<String>,
        zone: Option<&str>,
    ) -> Result<Self, String> {
        let named = |name| {
            let unknown =
                |_| format!("`time_zone` is {}, which is no zone like `Europe/Oslo`", quote(name));
            TimeZone::get(name).map_err(unknown)
        };
        Ok(Self { decimal, dates: Dates { order, format, zone: zone.map(named).transpose()? } })
    }
}

/// Converts the values of one column. An error quotes the value.
#[derive(Clone)]
pub(crate) struct Converter {
    kind: Kind,
    numbers: Numbers,
    dates: Dates,
}

impl Converter {
    /// If the source `may_have_commas` for decimal marks, `1.234` is ambiguous too.
    pub fn new(kind: Kind, spelling: &Spelling, may_have_commas: bool) -> Self {
        let numbers = Numbers::new(spelling.decimal, may_have_commas);
        Self { kind, numbers, dates: spelling.dates.clone() }
    }

    #[inline]
    pub fn gives_ints(&self) -> bool {
        self.kind == Kind::Int
    }

    #[inline]
    pub fn parse(&mut self, cell: &str) -> Result<Value, String> {
        let text = cell.trim();
        let value = match self.kind {
            Kind::Text => Ok(cell.into()),
            _ if text.is_empty() => Ok(Value::Null),
            Kind::Int => self.numbers.int(text),
            Kind::Float => self.numbers.float(text),
            Kind::Bool => truth(text).map(Value::Bool).ok_or("is neither true nor false"),
            Kind::Time => self.dates.parse(text).map(Value::Time),
        };
        value.map_err(|why| format!("{} {why}", quote(text)))
    }

    /// Text is parsed, and other kinds are changed only where nothing is lost.
    pub fn convert(&mut self, value: &Value) -> Result<Value, String> {
        /// Up to here a float tells every whole number from the next.
        const EXACT: u64 = 1 << 53;
        match (self.kind, value) {
            (_, Value::Text(text)) => self.parse(text),
            (_, Value::Null)
            | (Kind::Int, Value::Int(_) | Value::BigInt(_))
            | (Kind::Float, Value::Float(_))
            | (Kind::Bool, Value::Bool(_))
            | (Kind::Time, Value::Time(_)) => Ok(value.clone()),
            (Kind::Text, _) => super::encode::plain_text(value).map(|text| Value::from(&*text)),
            (Kind::Int, &Value::Float(float))
                if float.fract() == 0.0 && float.abs() <= EXACT as f64 =>
            {
                Ok(Value::Int(float as i64))
            }
            (Kind::Float, &Value::Int(int)) if int.unsigned_abs() <= EXACT => {
                Ok((int as f64).into())
            }
            (Kind::Bool, &Value::Int(int @ (0 | 1))) => Ok((int == 1).into()),
            (Kind::Time, Value::Int(_)) if self.dates.format.is_some() => {
                self.parse(&value.to_string())
            }
            (kind, _) => {
                let (from, to) = (value.kind(), format!("{kind:?}").to_lowercase());
                Err(format!(
                    "the {from} {} has no exact value as `{to}`",
                    quote(&value.to_string())
                ))
            }
        }
    }
}

fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "yes", "1", "t", "y"]);
    (is_true || is_among(["false", "no", "0", "f", "n"])).then_some(is_true)
}
