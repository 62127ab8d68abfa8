//! The fields of a `by`, as one value.

use std::hash::{Hash, Hasher};

use super::read_each;
use crate::config::Build;
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};

/// The key of one field is its value. That of any other number is a list, which hashes as its
/// values do one after the other.
#[derive(Clone)]
pub struct Keys(Vec<Field>);

impl Keys {
    pub fn new(names: &[Text]) -> Self {
        Self(names.iter().cloned().map(Field::new).collect())
    }

    pub fn of(&mut self, record: &Record) -> Result<Value, String> {
        match &mut self.0[..] {
            [field] => field.require(record).cloned(),
            fields => {
                let values = fields.iter_mut().map(|field| field.require(record).cloned());
                values.collect::<Result<_, _>>().map(Value::List)
            }
        }
    }

    /// The key that has these values.
    pub fn join(mut values: impl ExactSizeIterator<Item = Value>) -> Value {
        if values.len() == 1 {
            values.next().unwrap_or_default()
        } else {
            Value::List(values.collect())
        }
    }

    /// Where its fields are in the record.
    pub fn positions(&mut self, record: &Record) -> impl Iterator<Item = Result<usize, String>> {
        self.0.iter_mut().map(move |field| field.required_position(record))
    }

    /// Hashes the record's key without making it.
    #[inline]
    pub fn hash(&mut self, record: &Record, mut state: impl Hasher) -> u64 {
        self.0.iter_mut().filter_map(|field| field.get(record)).for_each(|it| it.hash(&mut state));
        state.finish()
    }

    pub fn names(&self) -> Vec<Text> {
        self.0.iter().map(|field| field.name().into()).collect()
    }

    /// The value of each field.
    #[inline]
    pub fn values<'k>(&self, key: &'k Value) -> &'k [Value] {
        match key {
            Value::List(values) if self.0.len() != 1 => values,
            value => std::slice::from_ref(value),
        }
    }

    /// A nested field stays, so that its record is whole.
    pub fn remove_from(&mut self, record: &mut Record) {
        /// Each removal moves the fields behind it, but leaves the names shared.
        const ONE_BY_ONE: usize = 16;
        if self.0.len() <= ONE_BY_ONE {
            for field in &mut self.0 {
                field.position(record).and_then(|_| field.remove(record));
            }
            return;
        }
        record.remove_at(&self.0.iter_mut().filter_map(|field| field.position(record)).collect());
    }
}

/// The records of an input with their keys. Those that have none go to `errors`.
pub(crate) fn keyed(cx: &mut Build<'_>, input: &str, by: &[Text]) -> Flow<(Value, Record)> {
    let mut keys = Keys::new(by);
    read_each(cx, input, move |record| keys.of(record), |key, record| (key, record))
}
