//! A record.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::{Names, Text, Value};
use crate::extend::{HashSet, ItemOrigin};

/// Named values, in order. It displays as JSON. Two records are equal only if their order is too.
///
/// Its methods look a name up each time. A [`Field`](super::Field) is quicker in a loop.
#[derive(Clone, Default)]
pub struct Record {
    pub(super) names: Names,
    pub(super) values: Vec<Value>,
    /// It takes no part in equality or encoding. A record made from one record inherits it.
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    pub(crate) origin: ItemOrigin,
}

impl crate::extend::Traced for Record {
    fn origin(&self) -> ItemOrigin {
        self.origin.clone()
    }

    fn set_origin(&mut self, origin: ItemOrigin) {
        self.origin = origin;
    }
}

impl Record {
    /// A record with no fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// The names of its fields.
    #[inline]
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The values of its fields.
    #[inline]
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// The same, to be changed.
    #[inline]
    pub fn values_mut(&mut self) -> &mut [Value] {
        &mut self.values
    }

    /// Gives it these names and no values, in the same memory. The caller adds one for each name.
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn refill(&mut self, names: &Names) -> &mut Vec<Value> {
        if !self.names.is_same(names) {
            self.names = names.clone();
        }
        self.values.clear();
        self.values.reserve_exact(names.len());
        &mut self.values
    }

    /// Gives it these names, and a value for each: those that it has, and then null.
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn reuse(&mut self, names: &Names) {
        if !self.names.is_same(names) {
            self.names = names.clone();
        }
        if self.values.len() != names.len() {
            self.values.reserve_exact(names.len().saturating_sub(self.values.len()));
            self.values.resize_with(names.len(), || Value::Null);
        }
    }

    /// Adds values. `names` must be its own, and then one for each.
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn extend(&mut self, names: &Names, values: &[Value]) {
        self.names = names.clone();
        self.values.extend_from_slice(values);
    }

    /// Moves its values to a new record, and leaves it to be [refilled](Self::refill).
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        self.names.record(std::mem::take(&mut self.values))
    }

    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn with_origin(self, origin: ItemOrigin) -> Self {
        Self { origin, ..self }
    }

    /// Takes it apart.
    #[inline]
    pub fn into_parts(self) -> (Names, Vec<Value>) {
        (self.names, self.values)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.names.iter().map(Text::as_ref).zip(&self.values)
    }

    /// A field's value.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(self.names.position(name)?)
    }

    /// A field's value, to be changed.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.values.get_mut(self.names.position(name)?)
    }

    /// Sets a field. A new one goes last.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        if let Some(old) = self.get_mut(name) {
            return *old = value.into();
        }
        self.names.push(name.into());
        self.values.push(value.into());
    }

    /// Takes a field out. The others keep their order.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let position = self.names.position(name)?;
        self.names.remove(position);
        Some(self.values.remove(position))
    }

    /// Takes out the fields at many positions in one pass.
    #[cfg(feature = "script")]
    pub(crate) fn remove_at(&mut self, positions: &HashSet<usize>) {
        let fields = self.names.iter().cloned().zip(std::mem::take(&mut self.values)).enumerate();
        let kept = fields.filter(|(at, _)| !positions.contains(at)).map(|(_, field)| field);
        let (names, values): (Vec<_>, _) = kept.unzip();
        (self.names, self.values) = (Names::new(names).unwrap_or_default(), values);
    }
}

impl Names {
    /// A record with these names. Values beyond them are left out, and missing ones are null.
    #[inline]
    pub fn record(&self, mut values: Vec<Value>) -> Record {
        if values.len() != self.len() {
            values.resize(self.len(), Value::Null);
        }
        Record { names: self.clone(), values, origin: ItemOrigin::default() }
    }
}

/// Of two fields with one name, the first has the place and the last the value.
impl<N: AsRef<str>, V: Into<Value>> FromIterator<(N, V)> for Record {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        let mut record = Self::new();
        fields.into_iter().for_each(|(name, value)| record.set(name.as_ref(), value));
        record
    }
}

impl PartialEq for Record {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names && self.values == other.values
    }
}

impl Eq for Record {}

impl Hash for Record {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values.iter().for_each(|value| value.hash(state));
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
