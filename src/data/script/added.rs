//! The functions that Rhai has no form of. Both paths call them here, and Rhai shows their errors.

use compact_str::CompactString;

use super::convert::describe;
use super::ir::Function;
use super::limits::{MAX_TEXT, too_long};
use super::{operations, patterns, times};
use crate::record::{Text, Value};

pub(super) fn call(function: Function, arguments: &[&Value]) -> Result<Value, String> {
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
        if item.as_text().is_none() && operations::append(&mut spelt, item).is_none() {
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
