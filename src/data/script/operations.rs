//! Operators and functions on values. `None` leaves the record to Rhai.

use std::fmt::Write;

use compact_str::CompactString;

use super::comparing::{self, compare, is_nan};
use super::convert::{describe, is_modest};
use super::ir::{Arithmetic, Comparison, Function};
use super::limits::{MAX_TEXT, too_long};
use super::{decimals, patterns, times};
use crate::record::Text;
use crate::record::Value::{self, Bool, Float, Int, List, Null, Number};

/// Text and lists past these sizes are left to Rhai, which holds the limits.
pub(super) const LONG_TEXT: usize = 1 << 20;
const LONG_LIST: usize = 1 << 14;

#[inline]
pub(super) fn arithmetic(operator: Arithmetic, a: &Value, b: &Value) -> Option<Value> {
    let (a, b) = match (a, b) {
        (&Int(a), &Int(b)) => return on_ints(operator, a, b).map(Int),
        (&Float(a), &Float(b)) => (a, b),
        (Int(_) | Float(_) | Number(_), Int(_) | Float(_) | Number(_)) => {
            (a.as_float()?, b.as_float()?)
        }
        #[cfg(feature = "config")]
        (Value::Time(_) | Value::Date(_), _) | (_, Value::Time(_) | Value::Date(_))
            if a.as_text().or(b.as_text()).is_none() =>
        {
            return times::arithmetic(operator, a, b);
        }
        (Value::Decimal(a), &Int(b)) => {
            return decimals::arithmetic(operator, a, &b.into()).map(Value::Decimal);
        }
        (Value::Decimal(_), _) | (_, Value::Decimal(_)) => {
            return decimals::arithmetic(operator, &a.to_decimal()?, &b.to_decimal()?)
                .map(Value::Decimal);
        }
        (Value::Text(_), Int(_) | Float(_) | Number(_))
        | (Int(_) | Float(_) | Number(_), Value::Text(_)) => return None,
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
pub(super) fn on_ints(operator: Arithmetic, a: i64, b: i64) -> Option<i64> {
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
fn on_floats(operator: Arithmetic, a: f64, b: f64) -> Option<f64> {
    match operator {
        Arithmetic::Add => Some(a + b),
        Arithmetic::Subtract => Some(a - b),
        Arithmetic::Multiply => Some(a * b),
        Arithmetic::Divide => (b != 0.0).then(|| a / b),
        Arithmetic::Remainder => (b != 0.0).then(|| a % b),
        Arithmetic::Power => Some(a.powf(b)),
    }
}

/// Spells a value as `${..}` does.
pub(super) fn append(text: &mut CompactString, value: &Value) -> Option<()> {
    match value {
        Null => {}
        Value::Text(more) => text.push_str(more),
        Bool(bool) => write!(text, "{bool}").ok()?,
        Int(int) => text.push_str(itoa::Buffer::new().format(*int)),
        Float(float) => write!(text, "{}", rhai::Dynamic::from_float(*float)).ok()?,
        Number(number) => text.push_str(number.as_str()),
        Value::Decimal(decimal) => write!(text, "{decimal}").ok()?,
        Value::Date(date) => write!(text, "{date}").ok()?,
        Value::Time(_) | Value::BigInt(_) => text.push_str(value.to_string().trim_matches('"')),
        _ => return None,
    }
    (text.len() <= LONG_TEXT).then_some(())
}

#[inline]
pub(super) fn call(function: Function, arguments: &[&Value]) -> Option<Value> {
    use Function as F;
    Some(match (function, arguments) {
        #[cfg(feature = "config")]
        _ if function.is_added() => return call_added(function, arguments),
        (F::ToString, [value]) => {
            let mut text = CompactString::default();
            append(&mut text, value)?;
            Text(text).into()
        }
        (F::TypeOf, [value]) => type_name(value)?.into(),
        (F::Min, [Int(a), Int(b)]) => Int(*a.min(b)),
        (F::Max, [Int(a), Int(b)]) => Int(*a.max(b)),
        (F::Min | F::Max, [a, b]) => extreme(function, a, b)?,
        (F::ToDecimal, [value]) => value.to_decimal()?.into(),
        (_, [Value::Text(text), rest @ ..]) => return on_text(function, text, rest),
        (_, [Value::Date(date), rest @ ..]) => return on_text(function, &date.to_string(), rest),
        (_, [Value::Decimal(decimal), rest @ ..]) => {
            return decimals::call(function, decimal, rest);
        }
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
        (F::ToInt | F::Floor | F::Ceiling | F::Round, [Int(int)])
        | (F::Round, [Int(int), Int(0..)]) => Int(*int),
        (F::ToFloat, [Int(int)]) => Float(*int as f64),
        (F::ToInt, [Float(float)]) => Int(truncate(*float)?),
        (F::ToInt, [number @ Number(_)]) => decimals::call(function, &number.to_decimal()?, &[])?,
        // By its digits, since the float that stands for 2.675 is a little less.
        (F::Round, [float @ (Float(_) | Number(_)), places]) => {
            Float(decimals::call(function, &float.to_decimal()?, &[places])?.as_float()?)
        }
        (_, [float @ (Float(_) | Number(_))]) => Float(on_float(function, float.as_float()?)?),
        _ => return None,
    })
}

#[cfg(feature = "config")]
#[inline(never)]
fn call_added(function: Function, arguments: &[&Value]) -> Option<Value> {
    let is_short = |value: &Value| value.as_text().is_none_or(|text| text.len() <= LONG_TEXT);
    let result =
        arguments.iter().all(|it| is_short(it)).then(|| call_or_explain(function, arguments));
    result?.ok().filter(|value| is_short(value) && is_modest(value))
}

/// As Rhai has it. For a record that depends on how it was made.
fn type_name(value: &Value) -> Option<&'static str> {
    Some(match value {
        Null => "()",
        Int(_) => "i64",
        Float(_) | Number(_) => "f64",
        Value::Text(_) => "string",
        List(_) => "array",
        Bool(_) | Value::Decimal(_) | Value::Date(_) => value.kind(),
        _ => return None,
    })
}

/// The least or the greatest, in the kind that arithmetic on the two would give. NaN is both.
fn extreme(function: Function, a: &Value, b: &Value) -> Option<Value> {
    let how = if function == Function::Min { Comparison::AtMost } else { Comparison::AtLeast };
    let (chosen, other) = if compare(how, a, b)? || is_nan(a) { (a, b) } else { (b, a) };
    Some(match (chosen, other) {
        (_, Value::Decimal(_)) => chosen.to_decimal()?.into(),
        (_, Value::Date(_)) => comparing::date(chosen)?.into(),
        (_, Value::Time(_)) => comparing::time(chosen)?.into(),
        (&Int(int), Float(_) | Number(_)) if Float(int as f64) == *chosen => Float(int as f64),
        _ => chosen.clone(),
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
        (F::Len, []) if text.is_ascii() => Int(text.len().try_into().ok()?),
        (F::Len, []) => Int(text.chars().count().try_into().ok()?),
        (F::IsEmpty, []) => text.is_empty().into(),
        (F::ParseInt, []) => Int(text.trim().parse().ok()?),
        (F::ParseFloat, []) => Float(text.trim().parse().ok().filter(|it: &f64| it.is_finite())?),
        (F::ParseDecimal, []) => Value::Decimal(text.trim().parse().ok()?),
        (F::ToUpper | F::ToLower, []) if text.is_ascii() => {
            let mut changed = CompactString::from(text);
            if function == F::ToUpper {
                changed.make_ascii_uppercase()
            } else {
                changed.make_ascii_lowercase()
            }
            Text(changed).into()
        }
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
            let &[sign] = separator.as_bytes() else {
                return Some(List(text.split(&**separator).map(Value::from).collect()));
            };
            // A search for text takes longer to set up than most of these take.
            let (count, mut start) = (text.bytes().filter(|it| *it == sign).count() + 1, 0);
            let mut parts: Box<[_]> = (0..count).map(|_| Null).collect();
            for (part, bytes) in parts.iter_mut().zip(text.as_bytes().split(|it| *it == sign)) {
                part.put(|| text[start..start + bytes.len()].into());
                start += bytes.len() + 1;
            }
            List(parts)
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
pub(super) fn position(length: usize, index: i64) -> Option<usize> {
    let from = if index < 0 { length.try_into().ok()? } else { 0 };
    usize::try_from(index.checked_add(from)?).ok().filter(|at| *at < length)
}

pub(super) fn item_at<T>(items: &[T], index: i64) -> Option<&T> {
    items.get(position(items.len(), index)?)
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

/// The functions that Rhai has no form of. Both paths call them here, and Rhai shows their errors.
pub(super) fn call_or_explain(function: Function, arguments: &[&Value]) -> Result<Value, String> {
    match (function, arguments) {
        (Function::Join, [Value::List(items), Value::Text(between)]) => join(items, between),
        (Function::Join, _) => Err("it takes a list, and the text to put between its items".into()),
        (Function::Variable, _) => Err("this script cannot read variables".into()),
        _ if function.takes_a_pattern() => patterns::call(function, arguments),
        _ => times::call(function, arguments),
    }
}

fn join(items: &[Value], between: &str) -> Result<Value, String> {
    let mut joined = CompactString::default();
    for (at, item) in items.iter().enumerate() {
        let mut spelt = CompactString::default();
        if item.as_text().is_none() && append(&mut spelt, item).is_none() {
            return Err(format!("it has {}, which has no plain spelling", describe(item)));
        }
        joined.push_str(if at > 0 { between } else { "" });
        joined.push_str(item.as_text().unwrap_or(&spelt));
        if joined.len() > MAX_TEXT {
            return Err(too_long());
        }
    }
    Ok(Text(joined).into())
}
