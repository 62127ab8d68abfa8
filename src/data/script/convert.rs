//! Values to Rhai and back, losing nothing, within limits on size and depth.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rhai::{Array, Blob, Dynamic, EvalAltResult, ImmutableString, Map};

use super::digits;
use super::record_type::ScriptRecord;
use crate::extend::HashSet;
use crate::record::{Date, Decimal, Names, Record, Text, Value};

pub(super) type Outcome<T> = Result<T, Box<EvalAltResult>>;

pub(super) const MAX_DEPTH: usize = 160;
const MAX_VALUE: usize = 64 << 20;
const MAX_COPIED: usize = 512 << 20;

/// A time, bytes, an array, an image or an integer above `i64::MAX`, for which Rhai has no type.
#[derive(Clone)]
pub(super) struct Opaque(pub Value);

/// Takes the value's size from `room`. `None` if it is too large or too deep.
fn weigh(value: &Value, room: &mut usize, depth: usize) -> Option<()> {
    let (bytes, inside) = match value {
        Value::Text(text) => (text.len(), &[][..]),
        Value::List(list) => (0, &list[..]),
        Value::Record(record) => (name_bytes(record.names()), record.values()),
        _ => (0, &[][..]),
    };
    *room = room.checked_sub(size_of::<Value>() + bytes)?;
    inside.iter().try_for_each(|value| weigh(value, room, depth.checked_sub(1)?))
}

fn name_bytes(names: &Names) -> usize {
    names.iter().map(|name| size_of::<Text>() + name.len()).sum()
}

/// Whether it is so far within the limits that the fast path may keep it.
#[inline]
pub(super) fn is_modest(value: &Value) -> bool {
    !matches!(value, Value::List(_) | Value::Record(_))
        || weigh(value, &mut (1 << 20), 32).is_some()
}

/// An error that `catch` cannot hide.
pub(super) fn past_limit(why: String) -> Box<EvalAltResult> {
    EvalAltResult::ErrorTerminated(why.into(), rhai::Position::NONE).into()
}

pub(super) fn too_large() -> Box<EvalAltResult> {
    let size = MAX_VALUE >> 20;
    past_limit(format!("a value is larger than {size} MiB, or nested more than {MAX_DEPTH} deep"))
}

/// Counts what one run copies into and out of records, where Rhai's own limits do not see.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    /// Counts one record's worth of values, and returns their size.
    pub fn charge(&self, values: &[Value], name_bytes: usize) -> Outcome<usize> {
        let mut room = MAX_VALUE.checked_sub(name_bytes).ok_or_else(too_large)?;
        values
            .iter()
            .try_for_each(|value| weigh(value, &mut room, MAX_DEPTH))
            .ok_or_else(too_large)?;
        if self.0.fetch_add(MAX_VALUE - room, Ordering::Relaxed) > MAX_COPIED {
            let size = MAX_COPIED >> 20;
            return Err(past_limit(format!(
                "the script copied more than {size} MiB of fields; keep a large one in a variable"
            )));
        }
        Ok(MAX_VALUE - room)
    }

    pub fn charge_record(&self, record: &Record) -> Outcome<usize> {
        self.charge(record.values(), name_bytes(record.names()))
    }

    pub fn export(&self, value: &Value) -> Outcome<Dynamic> {
        self.charge(std::slice::from_ref(value), 0)?;
        Ok(dynamic(value, &|record| Dynamic::from(ScriptRecord::new(record.clone(), self))))
    }
}

/// A function's result, with Rhai's own maps for records. Rhai checks its size.
pub(super) fn plain(value: &Value) -> Dynamic {
    dynamic(value, &|record| {
        Dynamic::from_map(record.iter().map(|(name, value)| (name.into(), plain(value))).collect())
    })
}

fn dynamic(value: &Value, of_record: &dyn Fn(&Record) -> Dynamic) -> Dynamic {
    let opaque = || Dynamic::from(Opaque(value.clone()));
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(bool) => (*bool).into(),
        Value::Int(int) => (*int).into(),
        Value::Float(float) => (*float).into(),
        Value::Number(number) => digits::tagged(number).unwrap_or_else(opaque),
        Value::Decimal(decimal) => Dynamic::from(decimal.clone()),
        Value::Date(date) => Dynamic::from(*date),
        Value::Text(text) => (&**text).into(),
        Value::List(list) => {
            Dynamic::from_array(list.iter().map(|item| dynamic(item, of_record)).collect())
        }
        Value::Record(record) => of_record(record),
        Value::BigInt(_) | Value::Bytes(_) | Value::Time(_) | Value::Array(_) | Value::Image(_) => {
            opaque()
        }
    }
}

/// The kind, and the start of the value.
pub(super) fn describe(value: &Value) -> String {
    const SHOWN: usize = 40;
    let shown = value.abridged(SHOWN);
    if *value == Value::Null { shown } else { format!("{} {shown}", value.kind()) }
}

/// Turns Rhai's values into ours. Rhai sorts its maps, so their order comes from the script's text.
#[derive(Clone)]
pub(super) struct Converter {
    /// The keys of each `#{..}`, the longest first.
    literals: Arc<[Vec<Text>]>,
}

impl Converter {
    pub fn new(mut literals: Vec<Vec<Text>>) -> Self {
        literals.sort_by_key(|keys| std::cmp::Reverse(keys.len()));
        Self { literals: literals.into() }
    }

    /// The keys as the longest literal that fits has them, and then the others.
    pub fn order<'a>(&'a self, map: &'a Map) -> Vec<&'a str> {
        let fits = |keys: &&Vec<Text>| keys.iter().all(|key| map.contains_key(&**key));
        let written = self.literals.iter().find(fits).map_or(&[][..], |keys| keys);
        let mut keys: Vec<_> = written.iter().map(|key| &**key).collect();
        if keys.len() < map.len() {
            let placed: HashSet<_> = keys.iter().copied().collect();
            keys.extend(map.keys().map(|key| key.as_str()).filter(|key| !placed.contains(key)));
        }
        keys
    }

    pub fn import(&self, dynamic: &Dynamic) -> Outcome<Value> {
        self.value(dynamic, &mut { MAX_VALUE }, MAX_DEPTH)
    }

    pub fn import_all(&self, list: &Array) -> Outcome<Vec<Value>> {
        let mut room = MAX_VALUE;
        list.iter().map(|item| self.value(item, &mut room, MAX_DEPTH)).collect()
    }

    fn value(&self, dynamic: &Dynamic, room: &mut usize, depth: usize) -> Outcome<Value> {
        let mut inner = |item| self.value(item, room, depth.checked_sub(1).ok_or_else(too_large)?);
        let (list, map) = (dynamic.read_lock::<Array>(), dynamic.read_lock::<Map>());
        if let Some(list) = &list {
            return list.iter().map(inner).collect::<Outcome<_>>().map(Value::List);
        }
        if let Some(map) = &map {
            let names = self.order(map);
            let values = names.iter().map(|name| inner(&map[*name])).collect::<Outcome<_>>()?;
            let names = Names::new(names).map_err(|twice| twice.to_string())?;
            return Ok(names.record(values).into());
        }
        let value = whole(dynamic).ok_or(
            "only numbers, text, bools, bytes, times, lists and records can be kept or compared",
        )?;
        weigh(&value, room, depth).ok_or_else(too_large)?;
        Ok(value)
    }
}

/// A value with none of Rhai's inside it.
fn whole(dynamic: &Dynamic) -> Option<Value> {
    (dynamic.is_unit().then_some(Value::Null))
        .or_else(|| dynamic.as_int().ok().map(Value::Int))
        .or_else(|| digits::float(dynamic))
        .or_else(|| dynamic.as_bool().ok().map(Value::Bool))
        .or_else(|| dynamic.read_lock::<ImmutableString>().map(|text| text.as_str().into()))
        .or_else(|| dynamic.as_char().ok().map(|char| char.to_string().into()))
        .or_else(|| dynamic.read_lock::<ScriptRecord>().map(|it| it.record().into_owned().into()))
        .or_else(|| dynamic.read_lock::<Decimal>().map(|it| Value::Decimal(it.clone())))
        .or_else(|| dynamic.read_lock::<Date>().map(|it| Value::Date(*it)))
        .or_else(|| dynamic.read_lock::<Opaque>().map(|opaque| opaque.0.clone()))
        .or_else(|| dynamic.read_lock::<Blob>().map(|blob| Value::Bytes(blob[..].into())))
}
