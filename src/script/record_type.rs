//! Records as Rhai sees them: like its maps, but in order, and strict about absent fields.

use std::sync::Arc;

use rhai::{Array, Dynamic, Engine, EvalAltResult, NativeCallContext, Position};

use super::convert::{Converter, Meter, Opaque, Outcome};
use super::operations::item_at;
use crate::record::{Field, Record, Value};

#[derive(Clone)]
pub(super) struct ScriptRecord {
    record: Arc<Record>,
    meter: Meter,
    /// Where a read last failed. Rhai hides that failure in `r["absent"] += 1`, and writes.
    missed: Option<Position>,
}

impl ScriptRecord {
    pub fn new(record: Record, meter: &Meter) -> Self {
        Self { record: Arc::new(record), meter: meter.clone(), missed: None }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    fn read(&mut self, name: &str, at: Position) -> Outcome<Dynamic> {
        let Some(value) = self.record.get(name) else {
            self.missed = Some(at);
            return Err(self.missing(name));
        };
        self.meter.export(value)
    }

    fn write(&mut self, name: &str, value: Value, at: Position) -> Outcome<()> {
        if self.missed.take() == Some(at) && self.record.get(name).is_none() {
            return Err(self.missing(name));
        }
        Arc::make_mut(&mut self.record).set(name, value);
        self.meter.charge_record(&self.record)
    }

    fn remove(&mut self, name: &str) -> Outcome<Dynamic> {
        self.meter.charge_record(&self.record)?;
        let removed = Arc::make_mut(&mut self.record).remove(name);
        self.meter.export(&removed.ok_or_else(|| self.missing(name))?)
    }

    fn missing(&self, name: &str) -> Box<EvalAltResult> {
        /// Distance is quadratic in length, and a key may come from the data.
        const LONGEST: usize = 100;
        let lower = name.to_lowercase();
        let distance = |known: &str| strsim::osa_distance(&known.to_lowercase(), &lower);
        let names =
            self.record.names().iter().filter(|known| known.len().max(name.len()) <= LONGEST);
        let nearest = names.map(|known| (distance(known), known)).min();
        match nearest.filter(|(distance, _)| *distance <= (name.len() + 1) / 3) {
            Some((_, near)) => format!("the record has no field `{name}`; did you mean `{near}`?"),
            None => Field::new(name).require(&self.record).err().unwrap_or_default(),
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
            Err(format!("the items of this {} cannot be changed", it.0.kind()).into())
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
        .register_set("tag", move |it: &mut It, value: Dynamic| {
            it.write("tag", for_tag.import(&value)?, Position::NONE)
        })
        .register_fn("set", move |it: &mut It, name: &str, value: Dynamic| {
            it.write(name, for_set.import(&value)?, Position::NONE)
        })
        .register_fn("get", |it: It, name: &str| {
            it.meter.export(it.record.get(name).unwrap_or(&Value::Null))
        })
        .register_fn("remove", It::remove)
        .register_fn("contains", |it: It, name: &str| it.record.get(name).is_some())
        .register_fn("len", |it: It| it.record.values().len() as i64)
        .register_fn("is_empty", |it: It| it.record.values().is_empty())
        .register_fn("keys", |it: It| {
            it.record.iter().map(|(name, _)| name.into()).collect::<Array>()
        })
        .register_fn("values", |it: It| it.meter.export(&it.record.values().to_vec().into()))
        .register_type_with_name::<Opaque>("opaque")
        .register_fn("to_float", |Opaque(value): Opaque| -> Outcome<f64> {
            Ok(value.as_float().ok_or_else(|| format!("{} is not a number", value.kind()))?)
        });
    register_arrays(engine);
    for name in ["to_string", "to_debug"] {
        engine.register_fn(name, |it: It| it.record.to_string()).register_fn(name, spell);
    }
    engine.register_fn("to_json", |it: It| it.record.to_string());
}
