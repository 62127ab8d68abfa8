//! Operators and functions that Rhai lacks, or has in a form that would be silently wrong.
//!
//! Where the fast path has one too, both use `operations`, and this adds the words of the errors.

use std::any::TypeId;
use std::sync::{Arc, OnceLock};

use rhai::{Array, Dynamic, Engine, ImmutableString, Map, NativeCallContext, Position};

use super::convert::{self, Converter, Meter, Opaque, Outcome, describe};
use super::ir::{Arithmetic, Comparison, Function, Variables};
use super::limits::MAX_TEXT;
use super::{comparing, operations};
use crate::extend::HashSet;
use crate::record::json::JsonParser;
use crate::record::{Date, Decimal, Value};

const CONVERT: &str = "convert the text with parse_int or parse_float, or give its column a type";

pub(super) fn register(engine: &mut Engine, converter: &Converter) {
    register_comparisons(engine, converter);
    register_arithmetic(engine, converter);
    register_shifts(engine);
    refuse_sums_of_text::<i64>(engine);
    refuse_sums_of_text::<f64>(engine);
    refuse_sums_of_text::<Decimal>(engine);
    refuse_differences_of_text(engine);
    register_shared_functions(engine, converter);
    register_text_functions(engine);
    register_json(engine, converter);
    // A function pointer gets past the check at compile time.
    let awake = || -> Outcome<()> { Err("scripts cannot use `sleep`".into()) };
    engine.register_fn("sleep", move |_: i64| awake()).register_fn("sleep", move |_: f64| awake());
}

/// What to do about two values that cannot be compared.
pub(super) fn advice(a: &Value, b: &Value) -> String {
    match [a, b].map(Value::kind) {
        ["text", "int" | "float" | "decimal"] | ["int" | "float" | "decimal", "text"] => {
            format!("; {CONVERT}")
        }
        ["text", "date"] | ["date", "text"] => "; write the date as \"2020-04-03\"".into(),
        ["text", "time"] | ["time", "text"] => {
            "; write the time as \"2020-04-03T10:00:00Z\"".into()
        }
        ["date", "time"] | ["time", "date"] => "; take the time's day with to_date".into(),
        ["null", _] | [_, "null"] => "; give null a default with `??`".into(),
        _ => String::new(),
    }
}

/// Rhai's own give false for kinds that do not match.
fn register_comparisons(engine: &mut Engine, converter: &Converter) {
    for &(how, spelling) in Comparison::ALL {
        let converter = converter.clone();
        let compare = move |a: Dynamic, b: Dynamic| -> Outcome<bool> {
            let (a, b) = (converter.import(&a)?, converter.import(&b)?);
            comparing::compare(how, &a, &b).ok_or_else(|| {
                let (advice, a, b) = (advice(&a, &b), describe(&a), describe(&b));
                format!("cannot compare {a} {spelling} {b}{advice}").into()
            })
        };
        // Each of Rhai's overloads would come before the general one.
        let (lists, maps) = (compare.clone(), compare.clone());
        engine
            .register_fn(spelling, move |a: Array, b: Array| lists(a.into(), b.into()))
            .register_fn(spelling, move |a: Map, b: Map| maps(a.into(), b.into()))
            .register_fn(spelling, compare);
    }
}

/// Rhai's own divide a float by zero without a word, and leave its digits on a float that they change.
fn register_arithmetic(engine: &mut Engine, converter: &Converter) {
    let [int, float] = [TypeId::of::<i64>(), TypeId::of::<f64>()];
    let numbers = [int, float, TypeId::of::<Decimal>(), TypeId::of::<Opaque>()];
    let pairs = numbers.iter().flat_map(|&a| numbers.map(|b| [a, b])).filter(|it| *it != [int; 2]);
    for &(operator, spelling) in Arithmetic::ALL {
        let converter = converter.clone();
        let work = move |sides: &[&mut Dynamic]| work_out(&converter, operator, sides);
        for types in pairs.clone() {
            let work = work.clone();
            engine.register_raw_fn(spelling, types, move |_, sides| work(sides));
        }
        // For other kinds Rhai assigns what the plain operator gives.
        for types in [[float, float], [float, int]] {
            let work = work.clone();
            engine.register_raw_fn(format!("{spelling}="), types, move |_, sides| {
                *sides[0] = work(sides)?;
                Ok(())
            });
        }
    }
}

fn work_out(
    converter: &Converter,
    operator: Arithmetic,
    sides: &[&mut Dynamic],
) -> Outcome<Dynamic> {
    let (a, b) = (converter.import(sides[0])?, converter.import(sides[1])?);
    let result = operations::arithmetic(operator, &a, &b);
    Ok(convert::plain(&result.ok_or_else(|| explain_arithmetic(operator, &a, &b))?))
}

fn explain_arithmetic(operator: Arithmetic, a: &Value, b: &Value) -> String {
    let sign = operator.spelling();
    if matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) && *b == Value::Int(0) {
        return format!("Division by zero: {} {sign} {b}", a.abridged(40));
    }
    let has_decimal = [a, b].map(Value::kind).contains(&"decimal");
    let why = match a.to_decimal().and(b.to_decimal()) {
        None => "",
        Some(_) if !has_decimal => "; convert the integer with to_decimal or to_float",
        Some(exponent) if operator == Arithmetic::Power && exponent.to_i128().is_none() => {
            ": the exponent is not whole. Convert the decimal with to_float"
        }
        Some(_) => ": it has no exact result within 4,300 digits. Use `round` or `to_float`",
    };
    format!("cannot work out {} {sign} {}{why}", describe(a), describe(b))
}

/// Rhai's own lose the bits that overflow, and turn round for a negative count.
fn register_shifts(engine: &mut Engine) {
    let left: fn(i64, u32) -> Option<i64> =
        |a, by| a.checked_shl(by).filter(|shifted| shifted >> by == a);
    for (sign, shift) in [("<<", left), (">>", |a, by| Some(a >> by.min(63)))] {
        let shift = move |a: i64, by: i64| -> Outcome<i64> {
            let shifted = by.try_into().ok().and_then(|by| shift(a, by));
            Ok(shifted.ok_or_else(|| format!("Shift overflow: {a} {sign} {by}"))?)
        };
        engine
            .register_fn(sign, shift)
            .register_fn(format!("{sign}="), move |a: &mut i64, by: i64| {
                shift(*a, by).map(|shifted| *a = shifted)
            });
    }
}

/// Rhai's own join the two, so a column that was never given a type would sum to its digits.
fn refuse_sums_of_text<N: Clone + Send + Sync + 'static>(engine: &mut Engine) {
    let refuse = || -> Outcome<()> {
        Err(format!("cannot add text and a number; {CONVERT}. To join them, write `${{a}}${{b}}`")
            .into())
    };
    engine
        .register_fn("+", move |_: ImmutableString, _: N| refuse())
        .register_fn("+", move |_: N, _: ImmutableString| refuse())
        .register_fn("+=", move |_: &mut ImmutableString, _: N| refuse())
        .register_fn("+=", move |_: &mut N, _: ImmutableString| refuse());
}

/// Rhai's own takes the one text out of the other, so `"150" - "5"` is `"10"`.
fn refuse_differences_of_text(engine: &mut Engine) {
    let is_numeric = |text: &str| {
        let is_word = text.contains(|c: char| c.is_alphabetic() && !"eETZ".contains(c));
        text.is_empty() || (!is_word && text.contains(|c: char| c.is_ascii_digit()))
    };
    let subtract = move |a: &str, b: &str| -> Outcome<ImmutableString> {
        if is_numeric(a) && is_numeric(b) {
            let why = "cannot subtract numbers or times that are text";
            return Err(format!("{why}; {CONVERT}. To take out a part, use `replace`").into());
        }
        Ok(a.replace(b, "").into())
    };
    engine.register_fn("-", subtract).register_fn("-=", move |a: &mut ImmutableString, b: &str| {
        subtract(a, b).map(|rest| *a = rest)
    });
}

/// Has Rhai use `operations` for these arguments.
fn register_shared_functions(engine: &mut Engine, converter: &Converter) {
    use Function as F;
    let [int, float] = [TypeId::of::<i64>(), TypeId::of::<f64>()];
    let [decimal, date] = [TypeId::of::<Decimal>(), TypeId::of::<Date>()];
    let [text, any] = [TypeId::of::<ImmutableString>(), TypeId::of::<Dynamic>()];
    let table: [(&[F], &[&[TypeId]]); 12] = [
        (&[F::Min, F::Max], &[&[any, any], &[float, float], &[int, float], &[float, int]]),
        (&[F::Negate, F::Abs, F::ToFloat, F::ParseInt], &[&[decimal]]),
        (&[F::Floor, F::Ceiling, F::Round], &[&[decimal], &[int]]),
        (&[F::Round], &[&[decimal, int], &[float, int], &[int, int]]),
        (&[F::ToInt], &[&[decimal], &[float]]),
        (&[F::ToDecimal], &[&[any]]),
        (&[F::ParseFloat, F::ParseDecimal], &[&[text], &[decimal]]),
        (&[F::ToString], &[&[float], &[decimal], &[date]]),
        (&[F::Len, F::IsEmpty, F::Trim, F::ToUpper, F::ToLower], &[&[date]]),
        (&[F::Contains, F::StartsWith, F::EndsWith, F::Split], &[&[date, any]]),
        (&[F::SubString], &[&[date, int], &[date, int, int]]),
        (&[F::Replace], &[&[date, any, any]]),
    ];
    for (functions, signatures) in table {
        for (&function, types) in
            functions.iter().flat_map(|function| signatures.iter().map(move |it| (function, it)))
        {
            let converter = converter.clone();
            let call = move |arguments: &[&mut Dynamic]| -> Outcome<Dynamic> {
                let values = arguments.iter().map(|argument| converter.import(argument));
                let values = values.collect::<Outcome<Vec<_>>>()?;
                let result = operations::call(function, &Vec::from_iter(&values));
                Ok(convert::plain(&result.ok_or_else(|| explain_call(function, &values))?))
            };
            // Rhai spells the items of a list with this.
            if function == F::ToString {
                let call = call.clone();
                engine.register_raw_fn("to_debug", types, move |_, arguments| call(arguments));
            }
            engine.register_raw_fn(function.spelling(), types, move |_, arguments| call(arguments));
        }
    }
}

fn explain_call(function: Function, arguments: &[Value]) -> String {
    let shown: Vec<_> = arguments.iter().map(describe).collect();
    let call = format!("{}({})", function.spelling(), shown.join(", "));
    match (function, arguments) {
        (Function::ToInt, _) => format!("Integer overflow: {call}"),
        (Function::Min | Function::Max, [a, b]) => {
            format!("cannot work out {call}{}", advice(a, b))
        }
        (Function::ParseFloat | Function::ParseDecimal, _) => {
            format!("cannot work out {call}: it is no finite number")
        }
        (Function::ToDecimal, [Value::Text(_)]) => {
            format!("cannot work out {call}; use parse_decimal")
        }
        _ => format!("cannot work out {call}"),
    }
}

fn register_text_functions(engine: &mut Engine) {
    let too_long = || convert::past_limit(format!("text is longer than {} MiB", MAX_TEXT >> 20));
    // Rhai's own work in place and give nothing, and the fast path has no such thing.
    let replace = move |text: &str, old: &str, new: &str| -> Outcome<String> {
        operations::replace(text, old, new, MAX_TEXT).ok_or_else(too_long)
    };
    // Rhai's own never ends if the padding is empty, and takes no step meanwhile.
    let pad = move |text: &mut ImmutableString, length: i64, padding: &str| -> Outcome<()> {
        let lacking = usize::try_from(length).unwrap_or(0).saturating_sub(text.chars().count());
        if lacking > MAX_TEXT {
            return Err(too_long());
        } else if lacking > 0 && padding.is_empty() {
            return Err("cannot pad with empty text".into());
        }
        text.make_mut().extend(padding.chars().cycle().take(lacking));
        Ok(())
    };
    // Rhai's own does nothing past the end.
    let set = |text: &mut ImmutableString, index: i64, new: char| -> Outcome<()> {
        let mut chars: Vec<_> = text.chars().collect();
        let at = super::lists::required("set", chars.len(), index)?;
        chars[at] = new;
        *text = chars.into_iter().collect();
        Ok(())
    };
    engine
        .register_fn("trim", |text: ImmutableString| text.trim().to_owned())
        .register_fn("replace", replace)
        .register_fn("replace", move |text: &str, old: char, new: &str| {
            replace(text, &old.to_string(), new)
        })
        .register_fn("replace", move |text: &str, old: &str, new: char| {
            replace(text, old, &new.to_string())
        })
        .register_fn("replace", move |text: &str, old: char, new: char| {
            replace(text, &old.to_string(), &new.to_string())
        })
        .register_fn("pad", pad)
        .register_fn("set", set)
        .register_fn("parse_int", |digit: char| -> Outcome<i64> {
            Ok(digit
                .to_digit(10)
                .ok_or_else(|| format!("parse_int({digit:?}): it is no digit"))?
                .into())
        });
}

/// Rhai's own read and write its own literals, which only look like JSON.
fn register_json(engine: &mut Engine, converter: &Converter) {
    let converter = converter.clone();
    let write = move |value: Dynamic| converter.import(&value).map(|value| value.to_string());
    let map = write.clone();
    engine
        .register_fn("to_json", move |it: Map| map(it.into()))
        .register_fn("to_json", write)
        .register_fn("parse_json", |text: &str| -> Outcome<Dynamic> {
            let value = JsonParser::default().parse(text);
            Ok(convert::plain(&value.map_err(|why| format!("parse_json: {why}"))?))
        });
}

/// Rhai's `text[a..=b]` is empty where `a` equals `b`. `slices` has the place of each such `..=`.
pub(super) fn register_slices(engine: &mut Engine, slices: HashSet<Position>) {
    engine.register_fn("..=", move |cx: NativeCallContext<'_>, first: i64, last: i64| {
        match (slices.contains(&cx.call_position()), last) {
            (false, _) => Dynamic::from(first..=last),
            (true, -1) => Dynamic::from(first..i64::MAX),
            (true, _) => Dynamic::from(first..last.saturating_add(1)),
        }
    });
}

pub(super) fn register_added(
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
                None => operations::call_or_explain(function, &Vec::from_iter(&values)),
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
                work_out(&converter, operator, sides)
            });
        }
    }
}
