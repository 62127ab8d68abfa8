//! The order of values, and of records by their fields.

use std::cmp::Ordering;

use super::wrong_kind;
use crate::config::Problem;
use crate::record::{Field, Record, Text, Value};

/// A total order: booleans, numbers, times, text, bytes, and then all else as equal.
#[inline]
pub fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Time(a), Value::Time(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Bytes(a), Value::Bytes(b)) => a.cmp(b),
        _ => match (a.as_float(), b.as_float()) {
            // Large integers that differ can round to the same float.
            (Some(x), Some(y)) => x
                .partial_cmp(&y)
                .unwrap_or_else(|| x.is_nan().cmp(&y.is_nan()))
                .then_with(|| whole(a).cmp(&whole(b))),
            _ => rank(a).cmp(&rank(b)),
        },
    }
}

fn whole(number: &Value) -> i128 {
    match *number {
        Value::Int(int) => int.into(),
        Value::BigInt(int) => int.into(),
        _ => number.as_float().unwrap_or_default() as i128,
    }
}

fn rank(value: &Value) -> u8 {
    match value {
        Value::Bool(_) => 0,
        Value::Int(_) | Value::BigInt(_) | Value::Float(_) => 1,
        Value::Time(_) => 2,
        Value::Text(_) => 3,
        Value::Bytes(_) => 4,
        _ => 5,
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
        let value = |(field, _): &mut (Field, bool)| match field.require(record)? {
            nested @ (Value::List(_) | Value::Record(_) | Value::Array(_) | Value::Image(_)) => {
                Err(wrong_kind(field.name(), nested, "a single value to be sorted by"))
            }
            value => Ok(value.clone()),
        };
        self.0.iter_mut().map(value).collect()
    }

    /// Nulls go last in either direction.
    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let mut orders = self.0.iter().zip(a.iter().zip(b)).map(|((_, descends), (a, b))| {
            let has_null = matches!((a, b), (Value::Null, _) | (_, Value::Null));
            if *descends && !has_null { compare(b, a) } else { compare(a, b) }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
