//! Functions on lists and maps in place of Rhai's, which hide a closure's error, take any result of
//! it for "no" or for "equal", and pass over an index that is out of range.

use std::cmp::Ordering;

use rhai::{Array, Dynamic, Engine, EvalAltResult, FnPtr, Map, NativeCallContext};

use super::convert::{Converter, Outcome, describe};
use super::operations::position;
use super::{comparing, library};
use crate::record::Value;

/// A closure, as an argument of the function `name`.
struct Closure<'a> {
    cx: &'a NativeCallContext<'a>,
    name: &'static str,
    function: &'a FnPtr,
    converter: &'a Converter,
}

type Method = fn(&Closure<'_>, &mut Array) -> Outcome<Dynamic>;

const METHODS: &[(&[&str], Method)] = &[
    (&["some"], |test, list| Ok(test.first(true, list, 0)?.is_some().into())),
    (&["all"], |test, list| Ok(test.first(false, list, 0)?.is_none().into())),
    (&["find", "index_of"], |test, list| test.search(list, 0)),
    (&["filter"], |test, list| Ok(test.partition(list)?.0.into())),
    (&["drain"], |test, list| test.partition(list).map(|(yes, no)| leave(list, no, yes))),
    (&["retain"], |test, list| test.partition(list).map(|(yes, no)| leave(list, yes, no))),
    (&["dedup"], |test, list| test.dedup(list).map(|kept| leave(list, kept, ()))),
    (&["sort", "sort_by"], |by, list| by.sort(list).map(|sorted| leave(list, sorted, ()))),
    (&["order", "order_by"], |by, list| Ok(by.sort(list)?.into())),
];

fn leave<T>(place: &mut T, left: T, result: impl Into<Dynamic>) -> Dynamic {
    *place = left;
    result.into()
}

/// Where a search begins. A negative index counts from the end.
fn start(list: &Array, index: i64) -> usize {
    usize::try_from(index).ok().or(position(list.len(), index)).unwrap_or(0)
}

impl Closure<'_> {
    fn misfit(&self, wanted: &str, result: &Dynamic) -> Box<EvalAltResult> {
        let found = self.converter.import(result).map(|value| describe(&value));
        let found = found.unwrap_or_else(|_| result.type_name().to_owned());
        format!("the closure of `{}` must give {wanted}, but it gave {found}", self.name).into()
    }

    /// Null is what a closure gives that only ever returns true.
    fn verdict(&self, result: &Dynamic) -> Outcome<bool> {
        let verdict = result.as_bool().ok().or(result.is_unit().then_some(false));
        verdict.ok_or_else(|| self.misfit("true or false", result))
    }

    fn on_item(&self, item: &Dynamic, index: usize) -> Outcome<Dynamic> {
        let (item, index) = (Some(&mut item.clone()), [(index as i64).into()]);
        self.function.call_raw_with_extra_args(self.name, self.cx, item, [], index, Some(0))
    }

    fn on_pair(&self, a: &Dynamic, b: &Dynamic) -> Outcome<Dynamic> {
        self.function.call_raw(self.cx, None, [a.clone(), b.clone()])
    }

    fn first(&self, sought: bool, list: &Array, from: usize) -> Outcome<Option<usize>> {
        for (index, item) in list.iter().enumerate().skip(from) {
            if self.verdict(&self.on_item(item, index)?)? == sought {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn search(&self, list: &Array, from: i64) -> Outcome<Dynamic> {
        let found = self.first(true, list, start(list, from))?;
        Ok(match self.name {
            "find" => found.map(|index| list[index].clone()).unwrap_or_default(),
            _ => found.map_or(-1, |index| index as i64).into(),
        })
    }

    /// The items for which it is true, and the others.
    fn partition(&self, list: &Array) -> Outcome<(Array, Array)> {
        let (mut yes, mut no) = (Array::new(), Array::new());
        for (index, item) in list.iter().enumerate() {
            let side = if self.verdict(&self.on_item(item, index)?)? { &mut yes } else { &mut no };
            side.push(item.clone());
        }
        Ok((yes, no))
    }

    fn partition_map(&self, map: &Map) -> Outcome<(Map, Map)> {
        let (mut yes, mut no, Self { cx, name, function, .. }) = (Map::new(), Map::new(), self);
        for (key, value) in map {
            let (this, keys) = (Some(&mut value.clone()), [key.as_str().into()]);
            let result = function.call_raw_with_extra_args(name, cx, this, keys, [], Some(1))?;
            let side = if self.verdict(&result)? { &mut yes } else { &mut no };
            side.insert(key.clone(), value.clone());
        }
        Ok((yes, no))
    }

    fn dedup(&self, list: &Array) -> Outcome<Array> {
        let mut kept = Array::from_iter(list.first().cloned());
        for item in list.iter().skip(1) {
            if !self.verdict(&self.on_pair(&kept[kept.len() - 1], item)?)? {
                kept.push(item.clone());
            }
        }
        Ok(kept)
    }

    /// A closure with one parameter gives each item's key, and one with two compares them.
    fn sort(&self, list: &Array) -> Outcome<Array> {
        let sorted = merge_sort(list, &mut |a, b| match self.compare(&list[b], &list[a])? {
            // A closure may tell only one of the two directions from "equal".
            Ordering::Equal => Ok(self.compare(&list[a], &list[b])?.is_gt()),
            order => Ok(order.is_lt()),
        });
        match sorted {
            // The same error from inside the closure comes wrapped.
            Err(error) if matches!(*error, EvalAltResult::ErrorFunctionNotFound(..)) => {
                let key = |(index, item)| self.converter.import(&self.on_item(item, index)?);
                let keys = list.iter().enumerate().map(key).collect::<Outcome<Vec<_>>>()?;
                sort_by_keys(self.name, list, &keys, Ordering::Greater)
            }
            sorted => sorted,
        }
    }

    fn compare(&self, a: &Dynamic, b: &Dynamic) -> Outcome<Ordering> {
        let result = self.on_pair(a, b)?;
        let order = match self.converter.import(&result) {
            Ok(Value::Bool(true)) => Some(Ordering::Less),
            Ok(Value::Bool(false)) => Some(Ordering::Greater),
            Ok(number) if !comparing::is_nan(&number) => number.cmp_numbers(&Value::Int(0)),
            _ => None,
        };
        order.ok_or_else(|| self.misfit("a number or a bool", &result))
    }
}

/// `swaps` is given two indexes. The standard sort cannot fail, and panics if there is no order.
fn merge_sort(
    list: &Array,
    swaps: &mut dyn FnMut(usize, usize) -> Outcome<bool>,
) -> Outcome<Array> {
    let (mut indexes, mut width) = (Vec::from_iter(0..list.len()), 1);
    while width < list.len() {
        let mut merged = Vec::with_capacity(list.len());
        for runs in indexes.chunks(2 * width) {
            let (mut left, mut right) = runs.split_at(width.min(runs.len()));
            while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
                let run = if swaps(a, b)? { &mut right } else { &mut left };
                merged.extend(run.split_off_first());
            }
            merged.extend(left.iter().chain(right));
        }
        (indexes, width) = (merged, 2 * width);
    }
    Ok(indexes.into_iter().map(|index| list[index].clone()).collect())
}

/// Two items change places if their keys are in the order `wrong`.
fn sort_by_keys(name: &str, list: &Array, keys: &[Value], wrong: Ordering) -> Outcome<Array> {
    merge_sort(list, &mut |a, b| {
        let (a, b) = (&keys[a], &keys[b]);
        let order = comparing::order(a, b).ok_or_else(|| {
            let (advice, a, b) = (library::advice(a, b), describe(a), describe(b));
            format!("`{name}` cannot compare {a} with {b}{advice}")
        })?;
        Ok(order == wrong)
    })
}

/// The position of an item that must be there.
pub(super) fn required(name: &str, length: usize, index: i64) -> Outcome<usize> {
    let absent = || format!("`{name}`: the length is {length}, so there is no index {index}");
    Ok(position(length, index).ok_or_else(absent)?)
}

pub(super) fn register(engine: &mut Engine, converter: &Converter) {
    register_with_closures(engine, converter);
    let sorts = [
        ("sort", Ordering::Greater),
        ("sort_desc", Ordering::Less),
        ("order", Ordering::Greater),
        ("order_desc", Ordering::Less),
    ];
    for (name, wrong) in sorts {
        let converter = converter.clone();
        engine.register_fn(name, move |list: &mut Array| -> Outcome<Dynamic> {
            let sorted = sort_by_keys(name, list, &converter.import_all(list)?, wrong)?;
            Ok(if name.starts_with("sort") { leave(list, sorted, ()) } else { sorted.into() })
        });
    }
    // Rhai's own tries the text as the name of a function first.
    let index_of = |list: &mut Array, text: &str, from: i64| -> Outcome<i64> {
        for (index, item) in list.iter().enumerate().skip(start(list, from)) {
            let found = item.as_immutable_string_ref().map(|item| *item == text);
            match found.ok().or(item.as_char().ok().map(|item| text.chars().eq([item]))) {
                Some(true) => return Ok(index as i64),
                None if !item.is_unit() => {
                    return Err("`index_of` can look for text only among text".into());
                }
                _ => {}
            }
        }
        Ok(-1)
    };
    let converter = converter.clone();
    engine
        .register_fn("index_of", index_of)
        .register_fn("index_of", move |list: &mut Array, text: &str| index_of(list, text, 0))
        .register_fn("dedup", move |list: &mut Array| -> Outcome<()> {
            let mut items =
                Vec::from_iter(converter.import_all(list)?.into_iter().zip(list.drain(..)));
            items.dedup_by(|a, b| comparing::are_equal(&a.0, &b.0));
            list.extend(items.into_iter().map(|(_, item)| item));
            Ok(())
        })
        .register_fn("get", |list: &mut Array, index: i64| {
            position(list.len(), index).map(|at| list[at].clone()).unwrap_or_default()
        })
        .register_fn("set", |list: &mut Array, index: i64, item: Dynamic| {
            required("set", list.len(), index).map(|at| list[at] = item)
        })
        .register_fn("remove", |list: &mut Array, index: i64| {
            required("remove", list.len(), index).map(|at| list.remove(at))
        });
}

fn register_with_closures(engine: &mut Engine, converter: &Converter) {
    type Context<'a> = NativeCallContext<'a>;
    for (name, method) in METHODS.iter().flat_map(|it| it.0.iter().map(|&name| (name, it.1))) {
        let converter = converter.clone();
        let call = move |cx: Context<'_>, list: &mut Array, function: FnPtr| {
            method(&Closure { cx: &cx, name, function: &function, converter: &converter }, list)
        };
        // Rhai also takes the name of a function, but for these text is what is sought.
        if !matches!(name, "find" | "index_of") {
            let call = call.clone();
            engine.register_fn(name, move |cx: Context<'_>, list: &mut Array, function: &str| {
                call(cx, list, FnPtr::new(function)?)
            });
        }
        engine.register_fn(name, call);
    }
    for name in ["find", "index_of"] {
        let converter = converter.clone();
        engine.register_fn(
            name,
            move |cx: Context<'_>, list: &mut Array, test: FnPtr, from: i64| {
                Closure { cx: &cx, name, function: &test, converter: &converter }.search(list, from)
            },
        );
    }
    for name in ["filter", "drain", "retain"] {
        let converter = converter.clone();
        engine.register_fn(name, move |cx: Context<'_>, map: &mut Map, test: FnPtr| {
            let test = Closure { cx: &cx, name, function: &test, converter: &converter };
            test.partition_map(map).map(|(yes, no)| match name {
                "drain" => leave(map, no, yes),
                "retain" => leave(map, yes, no),
                _ => yes.into(),
            })
        });
    }
}
