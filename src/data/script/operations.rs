//! Operators and functions on values. `None` leaves the record to Rhai.

use std::cmp::Ordering;
use std::fmt::Write;

use compact_str::CompactString;

use super::ir::{Arithmetic, Comparison, Function};
use crate::record::Text;
use crate::record::Value::{self, BigInt, Bool, Float, Int, List, Null};

/// Text and lists past these sizes are left to Rhai, which holds the limits.
pub(crate) const LONG_TEXT: usize = 1 << 20;
const LONG_LIST: usize = 1 << 14;

/// Both paths compare with this. `None` is for kinds that cannot be compared so.
#[inline]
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
    match how {
        Comparison::Equal => order.is_eq(),
        Comparison::Unequal => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::AtMost => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::AtLeast => order.is_ge(),
    }
}

fn compare_others(how: Comparison, a: &Value, b: &Value) -> Option<bool> {
    let whole = |value: &Value| match *value {
        Int(int) => Some(i128::from(int)),
        BigInt(int) => Some(i128::from(int)),
        _ => None,
    };
    // Rounding the integer alone would make 2^53 + 1 equal to 2^53.
    let mixed = |int: i128, float: f64| {
        (int as f64).partial_cmp(&float).map(|order| order.then(int.cmp(&(float as i128))))
    };
    let order = match (a, b, whole(a), whole(b)) {
        (Float(a), Float(b), ..) => a.partial_cmp(b),
        (.., Some(a), Some(b)) => Some(a.cmp(&b)),
        (_, Float(b), Some(a), _) => mixed(a, *b),
        (Float(a), _, _, Some(b)) => mixed(b, *a).map(Ordering::reverse),
        (Value::Time(a), Value::Time(b), ..) => Some(a.cmp(b)),
        _ if !matches!(how, Comparison::Equal | Comparison::Unequal) => return None,
        _ if a.kind() != b.kind() && *a != Null && *b != Null => return None,
        _ => (a == b).then_some(Ordering::Equal),
    };
    Some(order.map_or(how == Comparison::Unequal, |order| holds(how, order)))
}

#[inline]
pub(super) fn arithmetic(operator: Arithmetic, a: &Value, b: &Value) -> Option<Value> {
    let (a, b) = match (a, b) {
        (&Int(a), &Int(b)) => return on_ints(operator, a, b).map(Int),
        (&Float(a), &Float(b)) => (a, b),
        (&Float(a), &Int(b)) => (a, b as f64),
        (&Int(a), &Float(b)) => (a as f64, b),
        (Value::Text(_), Int(_) | Float(_)) | (Int(_) | Float(_), Value::Text(_)) => return None,
        (Value::Text(_), _) | (_, Value::Text(_)) if operator == Arithmetic::Add => {
            let mut text = CompactString::default();
            append(&mut text, a)?;
            append(&mut text, b)?;
            return Some(Text(text).into());
        }
        _ => return None,
    };
    on_floats(operator, a, b).map(Float)
}

#[inline]
fn on_ints(operator: Arithmetic, a: i64, b: i64) -> Option<i64> {
    match operator {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => a.checked_div(b),
        Arithmetic::Remainder => a.checked_rem(b),
        Arithmetic::Power => a.checked_pow(b.try_into().ok()?),
    }
}

/// `None` is a division by zero.
#[inline]
pub(super) fn on_floats(operator: Arithmetic, a: f64, b: f64) -> Option<f64> {
    match operator {
        Arithmetic::Add => Some(a + b),
        Arithmetic::Subtract => Some(a - b),
        Arithmetic::Multiply => Some(a * b),
        Arithmetic::Divide => (b != 0.0).then(|| a / b),
        Arithmetic::Remainder => (b != 0.0).then(|| a % b),
        Arithmetic::Power => Some(a.powf(b)),
    }
}

/// Spells a value as Rhai does.
pub(super) fn append(text: &mut CompactString, value: &Value) -> Option<()> {
    match value {
        Null => {}
        Value::Text(more) => text.push_str(more),
        Bool(bool) => write!(text, "{bool}").ok()?,
        Int(int) => write!(text, "{int}").ok()?,
        Float(float) => write!(text, "{}", rhai::Dynamic::from_float(*float)).ok()?,
        _ => return None,
    }
    (text.len() <= LONG_TEXT).then_some(())
}

#[inline]
pub(super) fn call(function: Function, arguments: &[&Value]) -> Option<Value> {
    use Function as F;
    Some(match (function, arguments) {
        (F::ToString, [value]) => {
            let mut text = CompactString::default();
            append(&mut text, value)?;
            Text(text).into()
        }
        (_, [Value::Text(text), rest @ ..]) => return on_text(function, text, rest),
        (_, [List(list), rest @ ..]) => return on_list(function, list, rest),
        (F::Len, [Value::Array(array)]) => Int(array.values().len().try_into().ok()?),
        (F::Index, [Value::Array(array), Int(index)]) => {
            Float((*item_at(array.values(), *index)?).into())
        }
        (F::Index, [Value::Record(record), Value::Text(name)]) => record.get(name)?.clone(),
        (F::Get, [Value::Record(record), Value::Text(name)]) => record.get(name).cloned().into(),
        (F::Contains, [Value::Record(record), Value::Text(name)]) => {
            record.get(name).is_some().into()
        }
        (F::Len, [Value::Record(record)]) => Int(record.values().len().try_into().ok()?),
        (F::Negate, [Int(int)]) => Int(int.checked_neg()?),
        (F::Abs, [Int(int)]) => Int(int.checked_abs()?),
        (F::ToInt, [Int(int)]) => Int(*int),
        (F::ToFloat, [Int(int)]) => Float(*int as f64),
        (F::Min, [Int(a), Int(b)]) => Int(*a.min(b)),
        (F::Max, [Int(a), Int(b)]) => Int(*a.max(b)),
        (F::Min | F::Max, [a @ (Int(_) | Float(_)), b @ (Int(_) | Float(_))]) => {
            let (a, b) = (a.as_float()?, b.as_float()?);
            let is_first = if function == F::Min { a <= b } else { a >= b };
            Float(if is_first { a } else { b })
        }
        (F::ToInt, [Float(float)]) => Int(truncate(*float)?),
        (_, [Float(float)]) => Float(on_float(function, *float)?),
        _ => return None,
    })
}

/// `None` is for what no integer holds, NaN too.
pub(super) fn truncate(float: f64) -> Option<i64> {
    (i64::MIN as f64..i64::MAX as f64).contains(&float).then_some(float as i64)
}

fn on_float(function: Function, float: f64) -> Option<f64> {
    Some(match function {
        Function::ToFloat => float,
        Function::Negate => -float,
        Function::Abs => float.abs(),
        Function::Floor => float.floor(),
        Function::Ceiling => float.ceil(),
        Function::Round => float.round(),
        Function::Sqrt => float.sqrt(),
        Function::Exp => float.exp(),
        Function::Ln => float.ln(),
        Function::Log => float.log10(),
        Function::Sin => float.sin(),
        Function::Cos => float.cos(),
        Function::Tan => float.tan(),
        _ => return None,
    })
}

fn on_text(function: Function, text: &str, rest: &[&Value]) -> Option<Value> {
    use Function as F;
    Some(match (function, rest) {
        _ if text.len() > LONG_TEXT => return None,
        (F::Len, []) => Int(text.chars().count().try_into().ok()?),
        (F::IsEmpty, []) => text.is_empty().into(),
        (F::ParseInt, []) => Int(text.trim().parse().ok()?),
        (F::ParseFloat, []) => Float(text.trim().parse().ok()?),
        (F::ToUpper, []) => text.to_uppercase().into(),
        (F::ToLower, []) => text.to_lowercase().into(),
        (F::Trim, []) => text.trim().into(),
        (F::Contains, [Value::Text(part)]) => text.contains(&**part).into(),
        (F::StartsWith, [Value::Text(part)]) => text.starts_with(&**part).into(),
        (F::EndsWith, [Value::Text(part)]) => text.ends_with(&**part).into(),
        (F::Replace, [Value::Text(old), Value::Text(new)]) => {
            replace(text, old, new, LONG_TEXT)?.into()
        }
        (F::Split, [Value::Text(separator)]) if !text.is_empty() && text.len() < LONG_LIST => {
            List(text.split(&**separator).map(Value::from).collect())
        }
        (F::SubString, [Int(start), more @ ..]) => {
            let length = match more {
                [] => usize::MAX,
                [Int(length)] => (*length).try_into().ok()?,
                _ => return None,
            };
            Text(text.chars().skip((*start).try_into().ok()?).take(length).collect()).into()
        }
        _ => return None,
    })
}

/// `None` is for a result longer than `limit`, which is known before it is built.
pub(super) fn replace(text: &str, old: &str, new: &str, limit: usize) -> Option<String> {
    let growth = text.matches(old).count().checked_mul(new.len().saturating_sub(old.len()))?;
    (text.len().checked_add(growth)? <= limit).then(|| text.replace(old, new))
}

/// A negative index counts from the end.
pub(super) fn item_at<T>(items: &[T], index: i64) -> Option<&T> {
    let from = if index < 0 { items.len().try_into().ok()? } else { 0 };
    items.get(usize::try_from(index.checked_add(from)?).ok()?)
}

fn on_list(function: Function, list: &[Value], rest: &[&Value]) -> Option<Value> {
    match (function, rest) {
        (Function::Len, []) => Some(Int(list.len().try_into().ok()?)),
        (Function::IsEmpty, []) => Some(list.is_empty().into()),
        (Function::Index, [Int(index)]) => item_at(list, *index).cloned(),
        (Function::Contains, [sought]) => {
            for item in list {
                if compare(Comparison::Equal, item, sought)? {
                    return Some(Bool(true));
                }
            }
            Some(Bool(false))
        }
        _ => None,
    }
}
