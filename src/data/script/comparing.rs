//! How both paths compare values.

use std::cmp::Ordering;

use super::ir::Comparison;
use crate::record::Date;
use crate::record::Value::{self, BigInt, Bool, Float, Int, List, Null};

/// `None` is for kinds that cannot be compared so.
#[inline(always)]
pub(super) fn compare(how: Comparison, a: &Value, b: &Value) -> Option<bool> {
    let order = match (a, b) {
        (Int(a), Int(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        _ => return compare_others(how, a, b),
    };
    Some(holds(how, order))
}

#[inline]
fn holds(how: Comparison, order: Ordering) -> bool {
    // A bit each for less, equal and greater. A branch on the order could not be predicted.
    let accepted: u8 = match how {
        Comparison::Equal => 0b010,
        Comparison::Unequal => 0b101,
        Comparison::Less => 0b001,
        Comparison::AtMost => 0b011,
        Comparison::Greater => 0b100,
        Comparison::AtLeast => 0b110,
    };
    accepted >> (order as i8 + 1) & 1 == 1
}

fn compare_others(how: Comparison, a: &Value, b: &Value) -> Option<bool> {
    let order = match partial_order(a, b) {
        Some(order) => order,
        None if !matches!(how, Comparison::Equal | Comparison::Unequal) => return None,
        None if a.kind() != b.kind() && *a != Null && *b != Null => return None,
        None => are_equal(a, b).then_some(Ordering::Equal),
    };
    Some(order.map_or(how == Comparison::Unequal, |order| holds(how, order)))
}

/// `None` is for kinds with no order between them, and `Some(None)` for NaN.
#[inline]
fn partial_order(a: &Value, b: &Value) -> Option<Option<Ordering>> {
    let whole = |value: &Value| match *value {
        Int(int) => Some(i128::from(int)),
        BigInt(int) => Some(i128::from(int)),
        _ => None,
    };
    // Rounding the integer alone would make 2^53 + 1 equal to 2^53.
    let mixed = |int: i128, float: f64| {
        (int as f64).partial_cmp(&float).map(|order| order.then(int.cmp(&(float as i128))))
    };
    Some(match (a, b, whole(a), whole(b)) {
        (Float(a), Float(b), ..) => a.partial_cmp(b),
        (Value::Decimal(a), &Int(b), ..) => Some(a.cmp(&b.into())),
        (.., Some(a), Some(b)) => Some(a.cmp(&b)),
        (Value::Decimal(_), ..) | (_, Value::Decimal(_), ..) => {
            Some(a.cmp_numbers(b)?).filter(|_| !is_nan(a) && !is_nan(b))
        }
        (_, _, Some(a), _) => mixed(a, b.as_float()?),
        (.., Some(b)) => mixed(b, a.as_float()?).map(Ordering::reverse),
        (Value::Text(a), Value::Text(b), ..) => Some(a.cmp(b)),
        (Value::Time(_), ..) | (_, Value::Time(_), ..) => Some(time(a)?.cmp(&time(b)?)),
        (Value::Date(_), ..) | (_, Value::Date(_), ..) => Some(date(a)?.cmp(&date(b)?)),
        _ => a.as_float()?.partial_cmp(&b.as_float()?),
    })
}

pub(super) fn is_nan(value: &Value) -> bool {
    matches!(value, Float(float) if float.is_nan())
}

pub(super) fn date(value: &Value) -> Option<Date> {
    if let Value::Date(date) = value { Some(*date) } else { Date::parse(value.as_text()?) }
}

pub(super) fn time(value: &Value) -> Option<std::time::SystemTime> {
    match value {
        Value::Time(time) => Some(*time),
        #[cfg(feature = "config")]
        Value::Text(text) => super::times::of_text(text),
        _ => None,
    }
}

/// The order of a sorted list, with NaN last. `None` is for kinds with no order between them.
pub(super) fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Null, Null) => Some(Ordering::Equal),
        (Bool(a), Bool(b)) => Some(a.cmp(b)),
        _ => partial_order(a, b)?.or_else(|| a.cmp_numbers(b)),
    }
}

/// Other kinds are unequal, and the order of fields does not count.
pub(super) fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (List(a), List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b)),
        (Value::Record(a), Value::Record(b)) => {
            a.values().len() == b.values().len()
                && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| are_equal(a, b)))
        }
        _ => order(a, b).map_or_else(|| a == b, Ordering::is_eq),
    }
}
