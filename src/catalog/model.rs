//! ONNX models on records.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{emit_each, listed, wrong_kind};
use crate::config::{Build, Effects, Interval, Problem, Registry, Rejected, Resources, StageType};
use crate::extend::spawn_blocking;
use crate::media::{Array, Image, Model, in_batches};
use crate::record::{Field, Record, Text, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.register::<RunModel>("Models", "run_model");
}

/// Runs an ONNX model on batches of records, and adds its result to each.
///
/// The first axis of the model's input counts the records. A record that does not have the shape
/// of the other axes is an error.
#[derive(Deserialize, JsonSchema)]
struct RunModel {
    /// The model's file. It is read when the pipeline is loaded.
    path: PathBuf,
    /// The field that is the input: an array, a list of numbers, or an image, which is given as
    /// floats from 0 to 1.
    field: Option<Text>,
    /// In place of `field`, the fields of numbers that make up the input, in order.
    fields: Option<Vec<Text>>,
    /// The field that gets the output, or a record of the outputs if there are several. The default
    /// is `prediction`.
    into: Option<Text>,
    /// The most records in a batch. The default is 32.
    batch_size: Option<NonZeroUsize>,
    /// How long a record may wait for its batch to fill. The default is `10ms`.
    batch_timeout: Option<Interval>,
    #[serde(skip)]
    model: Option<Model>,
}

impl RunModel {
    fn target(&self) -> &str {
        self.into.as_deref().unwrap_or("prediction")
    }

    fn source(&self) -> Result<Source, Problem> {
        match (&self.field, &self.fields) {
            (Some(field), None) => Ok(Source::Field(Field::new(field.clone()))),
            (None, Some(fields)) => {
                listed("fields", fields)?;
                Ok(Source::Fields(fields.iter().cloned().map(Field::new).collect()))
            }
            (None, None) => Err(Problem::new("give `field` or `fields`, for the model's input")),
            _ => Err(Problem::of_setting("fields", "give `field` or `fields`, not both")),
        }
    }
}

impl StageType for RunModel {
    const IS_STATELESS: bool = true;
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;

    fn check(&self, _: &Resources) -> Result<(), Problem> {
        self.source().map(drop)
    }

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        let path = self.path.clone();
        let opened = spawn_blocking(|| Model::open(path)).await;
        let model =
            opened.map_err(Problem::new)?.map_err(|why| Problem::of_setting("path", why))?;
        if let Some(fields) = &self.fields {
            model
                .items_per_call(&[fields.len()])
                .map_err(|why| Problem::of_setting("fields", why))?;
        }
        self.model = Some(model);
        Ok(())
    }

    fn effects(&self) -> Effects {
        let fields = self.field.iter().chain(self.fields.iter().flatten());
        Effects::reading(fields).writing([self.target()]).pure()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (source, model) = (self.source()?, self.model.clone());
        let size = self.batch_size.map_or(32, NonZeroUsize::get);
        let timeout = self.batch_timeout.map_or(Duration::from_millis(10), |timeout| timeout.0);
        let results = in_batches(cx.input(), size, timeout, move |records| {
            let results = match &model {
                Some(model) => predict(model, source.clone(), &records),
                // A check builds the same stages, but reads no model.
                None => vec![Err("the model is not loaded".to_owned()); records.len()],
            };
            records.into_iter().zip(results).collect::<Vec<_>>()
        });
        let mut into = Field::new(self.target());
        emit_each(cx, results, move |(mut record, result)| match result {
            Ok(value) => {
                into.set(&mut record, value);
                Ok(record)
            }
            Err(why) => Err(Rejected::new(why, record)),
        })
    }
}

/// Images grow fourfold as floats, so only about one call's worth is made at a time.
fn predict(model: &Model, mut source: Source, records: &[Record]) -> Vec<Result<Value, String>> {
    let mut results = vec![Ok(Value::Null); records.len()];
    let (mut places, mut items, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (place, record) in records.iter().enumerate() {
        match source.read(record, model) {
            Ok(item) => {
                bytes += size_of_val(item.values());
                places.push(place);
                items.push(item);
            }
            Err(why) => results[place] = Err(why),
        }
        if bytes >= Model::MOST_BYTES || place + 1 == records.len() {
            for (place, result) in places.drain(..).zip(model.run(&items)) {
                results[place] = result.map(|it| value_of(it, model)).map_err(|it| it.to_string());
            }
            items.clear();
            bytes = 0;
        }
    }
    results
}

fn value_of(outputs: Vec<Array>, model: &Model) -> Value {
    let mut values = outputs.into_iter().enumerate().map(|(index, array)| {
        match (array.shape(), array.values()) {
            ([], &[number]) if model.gives_integers(index) => Value::Int(number as i64),
            ([], &[number]) => Value::Float(number.into()),
            _ => array.into(),
        }
    });
    if values.len() == 1 {
        return values.next().unwrap_or_default();
    }
    model.outputs().map(|(name, _)| name).zip(values).collect::<Record>().into()
}

/// Where a record has the model's input.
#[derive(Clone)]
enum Source {
    Field(Field),
    Fields(Vec<Field>),
}

impl Source {
    fn read(&mut self, record: &Record, model: &Model) -> Result<Array, String> {
        match self {
            Self::Field(field) => {
                let item = match field.require(record)? {
                    Value::Image(image) => floats_of(image, model),
                    other => {
                        const WANTED: &str =
                            "an array, an image, or numbers in lists of one length";
                        let array = other.to_array();
                        let array = array.ok_or_else(|| wrong_kind(field.name(), other, WANTED))?;
                        model.items_per_call(array.shape()).map(|_| array)
                    }
                };
                item.map_err(|why| format!("the field `{}`: {why}", field.name()))
            }
            Self::Fields(fields) => {
                let numbers = fields.iter_mut().map(|field| {
                    let value = field.require(record)?;
                    let number = value.as_float().map(|number| number as f32);
                    number.ok_or_else(|| wrong_kind(field.name(), value, "a number"))
                });
                numbers.collect::<Result<Vec<_>, String>>().map(Array::from)
            }
        }
    }
}

/// The image in the layout that the model's shape shows.
fn floats_of(image: &Image, model: &Model) -> Result<Array, crate::media::Error> {
    let (height, width) = (image.height() as usize, image.width() as usize);
    let (bytes, channels) = (image.bytes(), usize::from(image.channels()));
    let planes = vec![channels, height, width];
    let may_be_channels = |axis: &Option<usize>| matches!(axis, Some(1 | 3 | 4));
    let (shape, is_planar) = match model.input_shape() {
        [_] => (vec![bytes.len()], false),
        [_, _] if channels == 1 => (vec![height, width], false),
        [first, _, last]
            if may_be_channels(last)
                && !(may_be_channels(first) && model.items_per_call(&planes).is_ok()) =>
        {
            (vec![height, width, channels], false)
        }
        _ => (planes, true),
    };
    model.items_per_call(&shape)?;
    let level = |at: usize| match image.samples() {
        _ if model.takes_integers() => f32::from(bytes[at]),
        Some(samples) => f32::from(samples[at]) / 65535.0,
        None => f32::from(bytes[at]) / 255.0,
    };
    let step = if is_planar { channels } else { 1 };
    let mut values = Vec::with_capacity(bytes.len());
    for first in 0..step {
        values.extend((first..bytes.len()).step_by(step).map(level));
    }
    Array::new(&shape, values)
}
