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

    /// Hashes the record's key without making it.
    #[inline]
    pub fn hash(&mut self, record: &Record, mut state: impl Hasher) -> Result<u64, String> {
        for field in &mut self.0 {
            field.require(record)?.hash(&mut state);
        }
        Ok(state.finish())
    }

    /// Whether `key` is the record's.
    #[inline]
    pub fn matches(&mut self, record: &Record, key: &Value) -> bool {
        let values = self.values(key);
        self.0.iter_mut().zip(values).all(|(field, value)| field.get(record) == Some(value))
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

    pub fn remove_from(&mut self, record: &mut Record) {
        /// Each removal moves the fields behind it, but leaves the names shared.
        const ONE_BY_ONE: usize = 16;
        if self.0.len() <= ONE_BY_ONE {
            return self.0.iter_mut().for_each(|field| drop(field.remove(record)));
        }
        record.remove_at(&self.0.iter_mut().filter_map(|field| field.position(record)).collect());
    }
}

/// The records of an input with their keys. Those that have none go to `errors`.
pub(crate) fn keyed(cx: &mut Build<'_>, input: &str, by: &[Text]) -> Flow<(Value, Record)> {
    let mut keys = Keys::new(by);
    read_each(cx, input, move |record| keys.of(record), |key, record| (key, record))
}
