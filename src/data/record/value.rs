//! The value of a field.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Date, Decimal, Number, Record, Text};
use crate::media::{Array, Image};

/// The value of a field. It displays as JSON.
///
/// Equal numbers are equal whatever their kinds, so `1` and `1.0` are one key, and so are all NaNs.
/// Other kinds are never equal to each other. [`is_identical`](Self::is_identical) is stricter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A whole number above `i64::MAX`. [`From<u64>`] picks the right one of the two, and
    /// [`as_u64`](Self::as_u64) reads either.
    #[non_exhaustive]
    BigInt(u64),
    /// A floating-point number.
    Float(f64),
    /// A float from JSON that keeps its own digits, such as `19.90`. Its kind is `float`, and
    /// [`as_float`](Self::as_float) reads either.
    Number(Number),
    /// An exact number. A JSON integer past 64 bits is one.
    Decimal(Decimal),
    /// Text.
    Text(Text),
    /// Bytes, which clones share. In JSON they are base64.
    Bytes(Arc<[u8]>),
    /// An instant. In JSON it is RFC 3339 text, in UTC.
    Time(SystemTime),
    /// A day. In JSON it is text, such as `2020-04-03`.
    Date(Date),
    /// A list.
    List(Box<[Value]>),
    /// A nested record.
    Record(Box<Record>),
    /// Floats with a shape, which clones share. In JSON they are nested lists.
    Array(Array),
    /// Pixels, which clones share. In JSON they are `{width, height, channels, bytes}`, and then
    /// `samples` (16 bits each, the high byte first) and `profile` where the image has those.
    Image(Image),
}

impl Value {
    /// The name of its kind, as files and messages give it: `null`, `bool`, `int`, `float`,
    /// `decimal`, `text`, `bytes`, `time`, `date`, `list`, `record`, `array` or `image`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) | Self::BigInt(_) => "int",
            Self::Float(_) | Self::Number(_) => "float",
            Self::Decimal(_) => "decimal",
            Self::Date(_) => "date",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Time(_) => "time",
            Self::List(_) => "list",
            Self::Record(_) => "record",
            Self::Array(_) => "array",
            Self::Image(_) => "image",
        }
    }

    /// The number, if it is an [`Int`](Self::Int).
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(int) = self { Some(*int) } else { None }
    }

    /// The number, if it is whole and not negative.
    pub fn as_u64(&self) -> Option<u64> {
        if let Self::BigInt(int) = self { Some(*int) } else { self.as_int()?.try_into().ok() }
    }

    /// Any number, rounded if it must be.
    #[inline]
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Int(int) => Some(int as f64),
            Self::BigInt(int) => Some(int as f64),
            Self::Float(float) => Some(float),
            Self::Number(ref number) => Some(number.to_f64()),
            Self::Decimal(ref decimal) => Some(decimal.to_f64()),
            _ => None,
        }
    }

    /// The text, if it is text.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Its JSON, cut after so many characters. Spelling out a payload would take several times its size.
    #[cfg(feature = "script")]
    pub(crate) fn abridged(&self, most: usize) -> String {
        let brief = |value: &Self| match value {
            Self::Array(array) => format!("{array:?}").into(),
            Self::Image(image) => format!("{image:?}").into(),
            Self::Float(float) if !float.is_finite() => float.to_string().into(),
            other => other.clone(),
        };
        let mut shown = match self {
            Self::Record(record) => {
                record.names().record(record.values().iter().map(brief).collect()).to_string()
            }
            other => brief(other).to_string(),
        };
        if let Some((cut, _)) = shown.char_indices().nth(most) {
            shown.replace_range(cut.., "…");
        }
        shown
    }

    /// Assigns what `make` gives, straight into its place. To move a value that has just been made stalls
    /// the processor, which has written it in parts and must now read it whole.
    #[inline(always)]
    pub(crate) fn put(&mut self, make: impl FnOnce() -> Self) {
        let owns_nothing = match &*self {
            Self::Text(text) => !text.0.is_heap_allocated(),
            Self::Decimal(decimal) => decimal.is_small(),
            other => matches!(other, Self::Null | Self::Bool(_) | Self::Int(_) | Self::Float(_)),
        };
        if !owns_nothing {
            *self = Self::Null;
        }
        std::mem::forget(std::mem::replace(self, make()));
    }

    /// The record, if it is one.
    pub fn as_record(&self) -> Option<&Record> {
        if let Self::Record(record) = self { Some(record) } else { None }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),+) => {$(
        impl From<$from> for Value {
            #[inline]
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

value_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, SystemTime => Time);
value_from!(&str => Text, String => Text, Text => Text, Vec<Value> => List, Record => Record);
value_from!(Array => Array, Image => Image, Decimal => Decimal, Date => Date);

impl From<u64> for Value {
    #[inline]
    fn from(int: u64) -> Self {
        i64::try_from(int).map_or(Self::BigInt(int), Self::Int)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
