//! Records as Rhai sees them: like its maps, but in order, and strict about absent fields.

use std::borrow::Cow;
use std::sync::Arc;

use rhai::{Array, Dynamic, Engine, EvalAltResult, NativeCallContext, Position};

use super::convert::{Converter, Meter, Opaque, Outcome};
use super::operations::item_at;
use crate::extend::HashSet;
use crate::record::{Date, Decimal, Field, Record, Value};

/// A record's size is checked once so many bytes have been written to it. To check after each
/// write would make a loop over its fields quadratic.
const MOST_UNCHECKED: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct ScriptRecord {
    draft: Arc<Draft>,
    meter: Meter,
    /// Where a read last failed. Rhai hides that failure in `r["absent"] += 1`, and writes.
    missed: Option<Position>,
}

#[derive(Clone)]
struct Draft {
    record: Record,
    /// The positions of the fields that have been removed. The others move up later, all at once.
    gaps: HashSet<usize>,
    unchecked_bytes: usize,
}

impl ScriptRecord {
    pub fn new(record: Record, meter: &Meter) -> Self {
        let draft = Arc::new(Draft { record, gaps: HashSet::default(), unchecked_bytes: 0 });
        Self { draft, meter: meter.clone(), missed: None }
    }

    pub fn record(&self) -> Cow<'_, Record> {
        let mut record = Cow::Borrowed(&self.draft.record);
        if !self.draft.gaps.is_empty() {
            record.to_mut().remove_at(&self.draft.gaps);
        }
        record
    }

    fn len(&self) -> usize {
        self.draft.record.values().len() - self.draft.gaps.len()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.draft.record.names().position(name).filter(|at| !self.draft.gaps.contains(at))
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.draft.record.values().get(self.position(name)?)
    }

    /// Counts the copy, if it must make one.
    fn edit(&mut self) -> Outcome<&mut Draft> {
        if Arc::get_mut(&mut self.draft).is_none() {
            self.meter.charge_record(&self.draft.record)?;
        }
        Ok(Arc::make_mut(&mut self.draft))
    }

    fn read(&mut self, name: &str, at: Position) -> Outcome<Dynamic> {
        let Some(value) = self.get(name) else {
            self.missed = Some(at);
            return Err(self.missing(name));
        };
        self.meter.export(value)
    }

    fn write(&mut self, name: &str, value: Value, at: Position) -> Outcome<()> {
        if self.missed.take() == Some(at) && self.get(name).is_none() {
            return Err(self.missing(name));
        }
        let bytes = self.meter.charge(std::slice::from_ref(&value), name.len())?;
        let Draft { record, gaps, unchecked_bytes } = self.edit()?;
        // A field that was removed goes last.
        if record.names().position(name).is_some_and(|at| gaps.contains(&at)) {
            record.remove_at(&std::mem::take(gaps));
        }
        record.set(name, value);
        *unchecked_bytes += bytes;
        if *unchecked_bytes > MOST_UNCHECKED {
            *unchecked_bytes = 0;
            self.meter.charge_record(&self.draft.record)?;
        }
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Outcome<Dynamic> {
        let position = self.position(name).ok_or_else(|| self.missing(name))?;
        let draft = self.edit()?;
        draft.gaps.insert(position);
        let removed = std::mem::take(&mut draft.record.values_mut()[position]);
        self.meter.export(&removed)
    }

    fn missing(&self, name: &str) -> Box<EvalAltResult> {
        /// Distance is quadratic in length, and a key may come from the data.
        const LONGEST: usize = 100;
        let lower = name.to_lowercase();
        let distance = |known: &str| strsim::osa_distance(&known.to_lowercase(), &lower);
        let record = self.record();
        let names = record.names().iter().filter(|known| known.len().max(name.len()) <= LONGEST);
        let nearest = names.map(|known| (distance(known), known)).min();
        match nearest.filter(|(distance, _)| *distance <= (name.len() + 1) / 3) {
            Some((_, near)) => format!("the record has no field `{name}`; did you mean `{near}`?"),
            None => Field::outermost(name).require(&record).err().unwrap_or_default(),
        }
        .into()
    }
}

fn spell(Opaque(value): &mut Opaque) -> String {
    value.to_string().trim_matches('"').to_owned()
}

fn values_of(Opaque(value): &Opaque) -> Outcome<&[f32]> {
    match value {
        Value::Array(array) => Ok(array.values()),
        other => Err(format!("{} has no length and no items", other.kind()).into()),
    }
}

fn register_arrays(engine: &mut Engine) {
    engine
        .register_fn("len", |it: Opaque| -> Outcome<i64> { Ok(values_of(&it)?.len() as i64) })
        .register_fn("index$get$", |it: &mut Opaque, index: i64| -> Outcome<f64> {
            let values = values_of(it)?;
            let absent = || format!("an array of {} values has no index {index}", values.len());
            Ok(f64::from(*item_at(values, index).ok_or_else(absent)?))
        })
        .register_fn("index$set$", |it: &mut Opaque, _: i64, _: Dynamic| -> Outcome<()> {
            // Rhai also writes an item back after a method call, and there it ignores this error.
            let why = format!("the items of this {} cannot be changed", it.0.kind());
            Err(EvalAltResult::ErrorIndexingType(why, Position::NONE).into())
        });
}

pub(super) fn register(engine: &mut Engine, converter: &Converter) {
    type It = ScriptRecord;
    let [for_index, for_set, for_tag] = [(); 3].map(|()| converter.clone());
    engine
        .register_type_with_name::<It>("record")
        .register_fn("index$get$", |cx: NativeCallContext<'_>, it: &mut It, name: &str| {
            it.read(name, cx.call_position())
        })
        .register_fn(
            "index$set$",
            move |cx: NativeCallContext<'_>, it: &mut It, name: &str, value: Dynamic| {
                it.write(name, for_index.import(&value)?, cx.call_position())
            },
        )
        // Every value in Rhai has a property `tag`, which would come before the field.
        .register_get("tag", |it: &mut It| it.read("tag", Position::START))
        .register_get("tag", |_: &mut Dynamic| -> Outcome<()> {
            Err("only a record has fields".into())
        })
        .register_set("tag", |_: &mut Dynamic, _: i64| -> Outcome<()> {
            Err("only a record has fields".into())
        })
        .register_set("tag", move |it: &mut It, value: Dynamic| {
            it.write("tag", for_tag.import(&value)?, Position::NONE)
        })
        .register_fn("set", move |it: &mut It, name: &str, value: Dynamic| {
            it.write(name, for_set.import(&value)?, Position::NONE)
        })
        .register_fn("get", |it: It, name: &str| {
            it.meter.export(it.get(name).unwrap_or(&Value::Null))
        })
        .register_fn("remove", It::remove)
        .register_fn("contains", |it: It, name: &str| it.position(name).is_some())
        .register_fn("len", |it: It| it.len() as i64)
        .register_fn("is_empty", |it: It| it.len() == 0)
        .register_fn("keys", |it: It| {
            it.record().iter().map(|(name, _)| name.into()).collect::<Array>()
        })
        .register_fn("values", |it: It| it.meter.export(&it.record().values().to_vec().into()))
        .register_type_with_name::<Decimal>("decimal")
        .register_type_with_name::<Date>("date")
        .register_type_with_name::<Opaque>("opaque")
        .register_fn("to_float", |Opaque(value): Opaque| -> Outcome<f64> {
            Ok(value.as_float().ok_or_else(|| format!("{} is not a number", value.kind()))?)
        });
    register_arrays(engine);
    for name in ["to_string", "to_debug"] {
        engine.register_fn(name, |it: It| it.record().to_string()).register_fn(name, spell);
    }
    engine.register_fn("to_json", |it: It| it.record().to_string());
}
