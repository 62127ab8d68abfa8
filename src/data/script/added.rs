//! The functions that Rhai has no form of. Both paths call them here, and Rhai shows their errors.

use std::any::TypeId;
use std::sync::{Arc, OnceLock};

use compact_str::CompactString;
use rhai::{Dynamic, Engine};

use super::convert::{Converter, Meter, Opaque, Outcome, describe};
use super::ir::{Arithmetic, Function};
use super::limits::MAX_TEXT;
use super::{Variables, operations, patterns, times};
use crate::record::{Date, Text, Value};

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

pub(super) fn too_long() -> String {
    format!("the text would be longer than {} MiB", MAX_TEXT >> 20)
}

pub(super) fn register(
    engine: &mut Engine,
    converter: &Converter,
    variables: &Arc<OnceLock<Variables>>,
) {
    let any = TypeId::of::<Dynamic>();
    for &(function, name) in Function::ALL.iter().filter(|(it, _)| it.is_added()) {
        let (converter, variables) = (converter.clone(), Arc::clone(variables));
        let work = move |arguments: &[&mut Dynamic]| -> Outcome<Dynamic> {
            let values = arguments.iter().map(|argument| converter.import(argument));
            let values = values.collect::<Outcome<Vec<_>>>()?;
            let result = match variables.get().filter(|_| function == Function::Variable) {
                Some(variables) => variables(&Vec::from_iter(&values)),
                None => call(function, &Vec::from_iter(&values)),
            };
            let shown = || values.iter().map(describe).collect::<Vec<_>>().join(", ");
            let explain = |why| format!("cannot work out {name}({}): {why}", shown());
            Meter::default().export(&result.map_err(explain)?)
        };
        for count in 1..=3 {
            let work = work.clone();
            engine.register_raw_fn(name, vec![any; count], move |_, arguments| work(arguments));
        }
    }
    // A time is opaque, and those have every operator already.
    let [date, int] = [TypeId::of::<Date>(), TypeId::of::<i64>()];
    let time = TypeId::of::<Opaque>();
    for operator in [Arithmetic::Add, Arithmetic::Subtract] {
        for types in [[date, int], [int, date], [date, date], [date, time], [time, date]] {
            let converter = converter.clone();
            engine.register_raw_fn(operator.spelling(), types, move |_, sides| {
                super::library::work_out(&converter, operator, sides)
            });
        }
    }
}
