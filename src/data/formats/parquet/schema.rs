//! The narrowest types that hold all the values so far, and those values as bytes.
//!
//! A packed value is a tag and then its content, with the lowest byte first. A record has its values
//! in the order of its type's fields. Types only widen, and fields are only added, so what has been
//! packed stays readable. Spools and stores hold the tags, and the names of the types.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::record::{Date, Decimal, Names, Record, Text, Value};

pub(super) mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    /// 8 bytes, as is a float.
    pub const INT: u8 = 3;
    pub const FLOAT: u8 = 4;
    /// 16 bytes of units, and one of places.
    pub const DECIMAL: u8 = 5;
    /// 4 bytes of length, and so many more. It is also for text.
    pub const BYTES: u8 = 6;
    /// 16 bytes of nanoseconds since 1970.
    pub const TIME: u8 = 7;
    /// 4 bytes of days since 1970.
    pub const DATE: u8 = 8;
    /// 4 bytes of count, and so many values. It is also for a record.
    pub const LIST: u8 = 9;
}

/// The most digits of a decimal in 8 bytes, and in 16.
pub(super) const PRECISIONS: [u8; 2] = [18, 38];
/// A float holds every integer of so many digits.
const EXACT_DIGITS: u8 = 15;
/// Keys that are data would make columns without end.
const MOST_FIELDS: usize = 10_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Type {
    #[default]
    Null,
    Bool,
    /// With the most digits that one has had.
    Int(u8),
    Float,
    Decimal {
        whole: u8,
        places: u8,
    },
    Text,
    Bytes,
    /// Nanoseconds in 8 bytes reach only from 1677 to 2262.
    Time {
        has_nanos: bool,
        is_far: bool,
    },
    Date,
    List(Box<Type>),
    Record(Fields),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Text, Type)>", into = "Vec<(Text, Type)>")]
pub(super) struct Fields {
    pub names: Names,
    pub types: Vec<Type>,
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        (&self.names, &self.types) == (&other.names, &other.types)
    }
}

impl From<Vec<(Text, Type)>> for Fields {
    fn from(all: Vec<(Text, Type)>) -> Self {
        let (names, types): (Vec<_>, _) = all.into_iter().unzip();
        Self { names: Names::new(names).unwrap_or_default(), types }
    }
}

impl From<Fields> for Vec<(Text, Type)> {
    fn from(Fields { names, types }: Fields) -> Self {
        names.iter().cloned().zip(types).collect()
    }
}

pub(super) const DAY_ZERO: jiff::civil::Date = jiff::civil::date(1970, 1, 1);

fn digits(number: u128) -> u8 {
    number.checked_ilog10().map_or(0, |zeros| zeros as u8 + 1)
}

fn nanos(time: SystemTime) -> i128 {
    SignedDuration::system_until(UNIX_EPOCH, time).map_or(i128::MAX, |since| since.as_nanos())
}

/// A number's units and places, unless it is a float or has too many digits.
#[inline]
fn exact(value: &Value) -> Option<(i128, u8)> {
    match value {
        Value::Int(int) => Some(((*int).into(), 0)),
        Value::BigInt(int) => Some(((*int).into(), 0)),
        Value::Decimal(decimal) => Decimal::units(decimal),
        _ => None,
    }
}

/// The types are saved, and CBOR is read only to some depth.
const MOST_LEVELS: usize = 32;

fn is_deeper(value: &Value, levels: usize) -> bool {
    let inner = match value {
        Value::List(items) => items,
        Value::Record(record) => record.values(),
        _ => return false,
    };
    levels == 0 || inner.iter().any(|value| is_deeper(value, levels - 1))
}

/// Whether the float that stands for it has all its digits.
#[inline]
fn is_a_float(value: &Value) -> bool {
    match value {
        Value::Float(_) => true,
        Value::Int(int) => int.unsigned_abs() < 10_u64.pow(EXACT_DIGITS.into()),
        Value::Number(number) => {
            let float = number.to_f64();
            (number.as_str().len() <= EXACT_DIGITS.into() && float.is_normal())
                || (float.is_finite() && value.to_decimal() == Value::Float(float).to_decimal())
        }
        _ => false,
    }
}

fn put(bytes: &mut Vec<u8>, tag: u8, content: &[u8]) -> Option<()> {
    bytes.push(tag);
    bytes.extend_from_slice(content);
    Some(())
}

fn put_count(bytes: &mut Vec<u8>, tag: u8, count: usize) -> Option<()> {
    put(bytes, tag, &u32::try_from(count).ok()?.to_le_bytes())
}

impl Type {
    /// `None` if it does not hold the value. Some bytes may have been added then.
    #[inline]
    fn pack(&self, value: &Value, bytes: &mut Vec<u8>) -> Option<()> {
        match (self, value) {
            (_, Value::Null) => put(bytes, tag::NULL, &[]),
            (Self::Bool, Value::Bool(holds)) => {
                put(bytes, if *holds { tag::TRUE } else { tag::FALSE }, &[])
            }
            (Self::Int(most), Value::Int(int))
                if *most > 18 || int.unsigned_abs() < 10_u64.pow((*most).into()) =>
            {
                put(bytes, tag::INT, &int.to_le_bytes())
            }
            (Self::Float, _) if is_a_float(value) => {
                put(bytes, tag::FLOAT, &value.as_float()?.to_le_bytes())
            }
            (Self::Decimal { whole, places }, _) => {
                let (units, own) = exact(value).filter(|(_, own)| own <= places)?;
                (units.unsigned_abs() < 10_u128.pow((whole + own).into())).then_some(())?;
                put(bytes, tag::DECIMAL, &units.to_le_bytes())?;
                put(bytes, own, &[])
            }
            (Self::Text, Value::Text(text)) => put_count(bytes, tag::BYTES, text.len())
                .map(|()| bytes.extend_from_slice(text.as_bytes())),
            (Self::Bytes, Value::Bytes(own)) => {
                put_count(bytes, tag::BYTES, own.len()).map(|()| bytes.extend_from_slice(own))
            }
            (Self::Time { has_nanos, is_far }, Value::Time(time)) => {
                let nanos = nanos(*time);
                let fits = (*has_nanos || nanos % 1000 == 0)
                    && i64::try_from(if *is_far { nanos / 1000 } else { nanos }).is_ok();
                fits.then(|| put(bytes, tag::TIME, &nanos.to_le_bytes()))?
            }
            (Self::Date, Value::Date(Date(date))) => {
                put(bytes, tag::DATE, &(*date - DAY_ZERO).get_days().to_le_bytes())
            }
            (Self::List(item), Value::List(items)) => {
                put_count(bytes, tag::LIST, items.len())?;
                items.iter().try_for_each(|value| item.pack(value, bytes))
            }
            (Self::Record(fields), Value::Record(record)) => fields.pack(record, bytes),
            _ => None,
        }
    }

    fn widen(&mut self, value: &Value, path: &str) -> Result<(), String> {
        let fault = |why: &str| Err(format!("the field `{path}` is {}, {why}", value.abridged(40)));
        let decimal = |whole: u8, places: u8| {
            let (units, own) = exact(value)?;
            let whole = whole.max(digits(units.unsigned_abs()).saturating_sub(own));
            let places = places.max(own);
            (u16::from(whole) + u16::from(places) <= PRECISIONS[1].into())
                .then_some(Self::Decimal { whole, places })
        };
        let wider = match (&mut *self, value) {
            (_, Value::Null) => return Ok(()),
            (Self::List(item), Value::List(items)) => {
                return items.iter().try_for_each(|value| item.widen(value, path));
            }
            (Self::Record(fields), Value::Record(record)) => {
                return fields.widen(record, &format!("{path}."));
            }
            (Self::Null, Value::List(_) | Value::Record(_) | Value::Time(_) | Value::Int(_)) => {
                *self = match value {
                    Value::List(_) => Self::List(Box::default()),
                    Value::Record(_) => Self::Record(Fields::default()),
                    Value::Int(_) => Self::Int(0),
                    _ => Self::Time { has_nanos: false, is_far: false },
                };
                return self.widen(value, path);
            }
            (Self::Null | Self::Bool, Value::Bool(_)) => Self::Bool,
            (Self::Null | Self::Text, Value::Text(_)) => Self::Text,
            (Self::Null | Self::Bytes, Value::Bytes(_)) => Self::Bytes,
            (Self::Null | Self::Date, Value::Date(_)) => Self::Date,
            (Self::Int(most), Value::Int(int)) => {
                Self::Int(digits(int.unsigned_abs().into()).max(*most))
            }
            (Self::Null | Self::Float | Self::Int(..=EXACT_DIGITS), _) if is_a_float(value) => {
                Self::Float
            }
            (Self::Null | Self::Float | Self::Int(_), Value::Float(_) | Value::Number(_))
            | (Self::Float, Value::Int(_)) => {
                return fault(
                    "and its column would lose digits as floats. Make it a `decimal` with `convert`",
                );
            }
            (
                it @ (Self::Null | Self::Int(_) | Self::Decimal { .. }),
                Value::Int(_) | Value::BigInt(_) | Value::Decimal(_),
            ) => {
                let wider = match *it {
                    Self::Decimal { whole, places } => decimal(whole, places),
                    Self::Int(whole) => decimal(whole, 0),
                    _ => decimal(0, 0),
                };
                let Some(wider) = wider else {
                    return fault("and its column would need more than 38 digits. Round it");
                };
                wider
            }
            (Self::Time { has_nanos, is_far }, Value::Time(time)) => {
                let has_nanos = *has_nanos || nanos(*time) % 1000 != 0;
                let is_far = *is_far || i64::try_from(nanos(*time)).is_err();
                if has_nanos && is_far {
                    return fault("and a column with nanoseconds reaches only from 1677 to 2262");
                }
                Self::Time { has_nanos, is_far }
            }
            (_, Value::Array(_) | Value::Image(_)) => return fault("which has no type in Parquet"),
            (other, _) => {
                let (own, other) = (value.kind(), other.name());
                return fault(&format!(
                    "which is {own}, and its column is {other}. Give it one type with `convert`"
                ));
            }
        };
        *self = wider;
        Ok(())
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int(_) => "int",
            Self::Float => "float",
            Self::Decimal { .. } => "decimal",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Time { .. } => "time",
            Self::Date => "date",
            Self::List(_) => "list",
            Self::Record(_) => "record",
        }
    }
}

impl Fields {
    /// A field that the record lacks is null.
    #[inline]
    pub fn pack(&self, record: &Record, bytes: &mut Vec<u8>) -> Option<()> {
        put_count(bytes, tag::LIST, self.types.len())?;
        if self.names == *record.names() {
            return self
                .types
                .iter()
                .zip(record.values())
                .try_for_each(|(it, value)| it.pack(value, bytes));
        }
        let mut left = record.values().len();
        for (name, it) in self.names.iter().zip(&self.types) {
            it.pack(record.get(name).inspect(|_| left -= 1).unwrap_or(&Value::Null), bytes)?;
        }
        (left == 0).then_some(())
    }

    pub fn widen(&mut self, record: &Record, prefix: &str) -> Result<(), String> {
        if let Some((name, _)) = record.iter().find(|(_, value)| is_deeper(value, MOST_LEVELS)) {
            return Err(format!("the field `{name}` is nested over {MOST_LEVELS} levels deep"));
        }
        let new = record.names().iter().filter(|name| self.names.position(name).is_none());
        let all = Names::new(self.names.iter().chain(new).cloned()).unwrap_or_default();
        if all.len() > MOST_FIELDS {
            let name = prefix.trim_end_matches('.');
            return Err(format!(
                "`{name}` would have over {MOST_FIELDS} columns. Make it text with `format_json`"
            ));
        }
        // Records that share them are then told at once.
        self.names = if all == *record.names() { record.names().clone() } else { all };
        self.types.resize(self.names.len(), Type::Null);
        self.names.iter().zip(&mut self.types).try_for_each(|(name, it)| {
            record.get(name).map_or(Ok(()), |value| it.widen(value, &format!("{prefix}{name}")))
        })
    }
}
