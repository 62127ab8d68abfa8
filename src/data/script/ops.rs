//! What compiled scripts work out values with. `None` leaves the record to the interpreter.

use compact_str::CompactString;

use super::convert::is_modest;
pub use super::ir::{Arithmetic, Comparison, Function};
use super::operations;
use super::operations::LONG_TEXT;
use crate::record::{Names, Text, Value};

impl Arithmetic {
    /// Works on values of any kind.
    #[inline]
    pub fn apply(self, a: &Value, b: &Value) -> Option<Value> {
        operations::arithmetic(self, a, b)
    }
}

impl Comparison {
    /// Compares values of any kind.
    #[inline]
    pub fn holds(self, a: &Value, b: &Value) -> Option<bool> {
        super::comparing::compare(self, a, b)
    }
}

impl Function {
    /// A method's receiver is the first argument.
    #[inline]
    pub fn call(self, arguments: &[&Value]) -> Option<Value> {
        operations::call(self, arguments)
    }
}

/// The value, if it is a bool.
#[inline]
pub fn truth(value: &Value) -> Option<bool> {
    if let Value::Bool(holds) = value { Some(*holds) } else { None }
}

/// The value, if it is a float. An integer is none, nor is a float whose digits would be lost.
#[inline]
pub fn float(value: &Value) -> Option<f64> {
    if let Value::Float(float) = value { Some(*float) } else { None }
}

/// The value, if it is text that is far within the interpreter's limits.
#[inline]
pub fn text(value: &Value) -> Option<&str> {
    value.as_text().filter(|text| text.len() <= LONG_TEXT)
}

/// The number, unless it is zero.
#[inline]
pub fn divisor(number: f64) -> Option<f64> {
    (number != 0.0).then_some(number)
}

/// The whole part, if an integer can hold it.
#[inline]
pub fn truncate(number: f64) -> Option<i64> {
    operations::truncate(number)
}

/// The text of `` `${a}${b}` ``.
#[inline]
pub fn join(parts: &[&Value]) -> Option<Text> {
    let mut text = CompactString::default();
    parts.iter().try_for_each(|part| operations::append(&mut text, part))?;
    Some(Text(text))
}

/// The value of `[a, b]`.
pub fn list<const N: usize>(items: [Value; N]) -> Option<Value> {
    Some(Value::List(items.into())).filter(is_modest)
}

/// The value of `#{ a: .., b: .. }`.
pub fn record<const N: usize>(names: &Names, values: [Value; N]) -> Option<Value> {
    Some(names.record(values.into()).into()).filter(is_modest)
}
