//! The order of values, and of records by their fields.

use std::cmp::Ordering;

use super::wrong_kind;
use crate::config::Problem;
use crate::record::{Field, Record, Text, Value};

/// A total order: booleans, numbers, dates, times, text, bytes, and then all else as equal.
#[inline]
pub fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Time(a), Value::Time(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Bytes(a), Value::Bytes(b)) => a.cmp(b),
        (Value::Date(a), Value::Date(b)) => a.cmp(b),
        _ => a.cmp_numbers(b).unwrap_or_else(|| rank(a).cmp(&rank(b))),
    }
}

pub fn rank(value: &Value) -> u8 {
    match value {
        Value::Bool(_) => 0,
        Value::Date(_) => 2,
        Value::Time(_) => 3,
        Value::Text(_) => 4,
        Value::Bytes(_) => 5,
        number if number.as_float().is_some() => 1,
        _ => 6,
    }
}

/// Fields to sort by, each with whether it descends.
#[derive(Clone)]
pub struct Order(Vec<(Field, bool)>);

impl Order {
    pub fn new(by: &[Text]) -> Result<Self, Problem> {
        super::listed("by", by)?;
        let read = |name: &Text| {
            (Field::new(name.strip_prefix(['-', '+']).unwrap_or(name)), name.starts_with('-'))
        };
        Ok(Self(by.iter().map(read).collect()))
    }

    pub fn key(&mut self, record: &Record) -> Result<Box<[Value]>, String> {
        self.values(record).map(|value| value.cloned()).collect()
    }

    /// Those of its key.
    pub fn values<'r>(
        &mut self,
        record: &'r Record,
    ) -> impl Iterator<Item = Result<&'r Value, String>> {
        let value = move |(field, _): &mut (Field, bool)| match field.require(record)? {
            nested @ (Value::List(_) | Value::Record(_) | Value::Array(_) | Value::Image(_)) => {
                Err(wrong_kind(field.name(), nested, "a single value to be sorted by"))
            }
            value => Ok(value),
        };
        self.0.iter_mut().map(value)
    }

    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let mut orders = self.0.iter().zip(a.iter().zip(b)).map(|(it, (a, b))| in_turn(a, b, it.1));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The same for two records that have keys.
    pub fn compare_records(&mut self, a: &Record, b: &Record) -> Ordering {
        let mut orders = self
            .0
            .iter_mut()
            .filter_map(|(field, descends)| Some(in_turn(field.get(a)?, field.get(b)?, *descends)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Each value of a record's key, with whether it descends.
    pub fn directed<'r>(&mut self, record: &'r Record) -> impl Iterator<Item = (&'r Value, bool)> {
        self.0.iter_mut().filter_map(move |(field, descends)| Some((field.get(record)?, *descends)))
    }
}

/// Nulls go last in either direction.
#[inline]
fn in_turn(a: &Value, b: &Value, descends: bool) -> Ordering {
    let has_null = matches!((a, b), (Value::Null, _) | (_, Value::Null));
    if descends && !has_null { compare(b, a) } else { compare(a, b) }
}
