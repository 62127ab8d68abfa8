//! Records as structs.

use crate::config::registry::footprint::Footprint;
use crate::data::formats::{Cells, FromValues};
use crate::record::{Names, Record, Text, Value};
use crate::script::ops;

/// A struct that stands for the records with exactly its fields, in its order. Derive it.
///
/// ```
/// use teejoin::config::compiled::{Fields, Row};
/// use teejoin::record::Text;
///
/// #[derive(Clone, Fields)]
/// struct Route {
///     #[field = "From"]
///     origin: Text,
///     count: i64,
/// }
///
/// let row = Row::Typed(Route { origin: "ATL".into(), count: 7 });
/// assert_eq!(row.into_record().to_string(), r#"{"From":"ATL","count":7}"#);
/// ```
pub trait Fields: Clone + Send + 'static {
    #[doc(hidden)]
    fn __names() -> &'static Names;

    /// Takes nothing unless all fit.
    #[doc(hidden)]
    fn __take(values: &mut [Value]) -> Option<Self>;

    #[doc(hidden)]
    fn __read(cells: Cells<'_>) -> Option<Self>;

    #[doc(hidden)]
    fn __push(self, values: &mut Vec<Value>);

    #[doc(hidden)]
    fn __footprint(&self) -> usize;
}

/// What a field of [`Fields`] can be: `bool`, `i64`, `f64`, [`Text`], or [`Value`] for any kind.
/// It is sealed.
pub trait FieldType: Into<Value> {
    #[doc(hidden)]
    fn __fits(value: &Value) -> bool;

    #[doc(hidden)]
    fn __take(value: &mut Value) -> Option<Self>;

    #[doc(hidden)]
    fn __footprint(&self) -> usize;

    #[doc(hidden)]
    #[inline]
    fn __read(cells: &mut Cells<'_>, field: usize) -> Option<Self> {
        Self::__take(&mut cells.value(field).filter(Self::__fits)?)
    }
}

macro_rules! field_type {
    ($($type:ty: $read:path, |$value:ident| $take:expr $(, |$cells:ident, $field:ident| $read_cell:expr)?;)+) => {$(
        impl FieldType for $type {
            #[inline]
            fn __fits(value: &Value) -> bool {
                $read(value).is_some()
            }

            #[inline]
            fn __take($value: &mut Value) -> Option<Self> {
                $take
            }

            #[inline]
            fn __footprint(&self) -> usize {
                self.footprint()
            }

            $(#[inline(always)]
            fn __read($cells: &mut Cells<'_>, $field: usize) -> Option<Self> {
                $read_cell
            })?
        }
    )+};
}

field_type! {
    bool: ops::truth, |value| ops::truth(value);
    i64: Value::as_int, |value| value.as_int(), |cells, field| cells.int(field);
    f64: ops::float, |value| ops::float(value);
    Text: ops::text, |value| if let Value::Text(text) = value { Some(std::mem::take(text)) } else { None },
        |cells, field| cells.text(field).filter(|text| text.len() <= ops::LONG_TEXT).map(Text::from);
    Value: Some, |value| Some(std::mem::take(value));
}

/// An item of a pipe whose records are expected to fit `T`.
#[derive(Clone, Debug)]
pub enum Row<T> {
    /// It fits.
    Typed(T),
    /// It has other fields, or a value of another kind, such as a null.
    Other(Record),
}

impl<T: Fields> Row<T> {
    /// The record that it stands for.
    #[inline]
    pub fn into_record(self) -> Record {
        match self {
            Self::Typed(fields) => {
                let mut values = Vec::with_capacity(T::__names().len());
                fields.__push(&mut values);
                T::__names().record(values)
            }
            Self::Other(record) => record,
        }
    }

    /// Makes `record` the one that it stands for, which saves an allocation.
    #[inline]
    pub fn write_into(self, record: &mut Record) {
        match self {
            Self::Typed(fields) => record.refill(T::__names(), |values| fields.__push(values)),
            Self::Other(other) => *record = other,
        }
    }
}

impl<T: Fields> Footprint for Row<T> {
    fn footprint(&self) -> usize {
        match self {
            Self::Typed(fields) => fields.__footprint(),
            Self::Other(record) => record.footprint(),
        }
    }
}

impl<T: Fields> FromValues for Row<T> {
    fn expects(names: &Names) -> bool {
        names == T::__names()
    }

    #[inline(always)]
    fn from_cells(cells: Cells<'_>) -> Option<Self> {
        T::__read(cells).map(Self::Typed)
    }

    #[inline]
    fn from_values(names: &Names, is_expected: bool, values: &mut Vec<Value>) -> Self {
        match is_expected.then(|| T::__take(values)).flatten() {
            Some(fields) => {
                values.clear();
                Self::Typed(fields)
            }
            None => Self::Other(Record::from_values(names, false, values)),
        }
    }
}
