//! The digits of JSON's numbers, while Rhai holds those as its own floats.
//!
//! Such a float has a tag, which Rhai copies with it and gives to no result. The tag is a row of a
//! table. Rhai's functions are given nothing of the run, so the run leaves that with its thread.

use std::cell::RefCell;

use rhai::Dynamic;

use crate::extend::HashMap;
use crate::record::{Number, Text, Value};

#[derive(Default)]
struct Table {
    numbers: Vec<Number>,
    /// From 1, so that a field which is read many times takes one row.
    rows: HashMap<Text, usize>,
}

thread_local! {
    static TABLE: RefCell<Table> = RefCell::default();
}

/// Tags hold until `run` ends.
pub(super) fn within<T>(run: impl FnOnce() -> T) -> T {
    let result = run();
    TABLE.take();
    result
}

/// `None` if there are more numbers than tags.
pub(super) fn tagged(number: &Number) -> Option<Dynamic> {
    let row = TABLE.with_borrow_mut(|Table { numbers, rows }| {
        *rows.entry(number.as_str().into()).or_insert_with(|| {
            numbers.push(number.clone());
            numbers.len()
        })
    });
    let mut float = Dynamic::from_float(number.to_f64());
    float.set_tag(row.try_into().ok()?);
    Some(float)
}

/// The value of a float, with the digits that it came with. `None` if it is no float.
pub(super) fn float(dynamic: &Dynamic) -> Option<Value> {
    let float = dynamic.as_float().ok()?;
    let row = usize::try_from(dynamic.flatten_clone().tag()).ok().and_then(|it| it.checked_sub(1));
    let number = row.and_then(|row| TABLE.with_borrow(|table| table.numbers.get(row).cloned()));
    // A script can set tags too.
    let number = number.filter(|number| number.to_f64().to_bits() == float.to_bits());
    Some(number.map_or(Value::Float(float), Value::Number))
}
