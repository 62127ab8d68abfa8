//! The stage types that run a script on each pixel, or on each element of an array.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{read_each, wrong_kind};
use super::scripts::Located;
use crate::config::{Build, Effects, Footprint, Problem, Registry, StageType, Verbatim};
use crate::kernel::{Device, IN_FLIGHT, Kernel, Payload};
use crate::media::{Array, Image};
use crate::record::{Field, Record, Text, Value};
use crate::script::Kind;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Kernels";
    registry
        .register::<MapEach<Image>>(FAMILY, "map_pixels")
        .register::<MapEach<Array>>(FAMILY, "map_array");
}

trait InRecord: Payload + Footprint + Into<Value> {
    /// The default of `field`.
    const FIELD: &str;
    const WANTED: &str;
    const HELP: &str;

    fn of(value: &Value) -> Option<Self>;
}

impl InRecord for Image {
    const FIELD: &str = "image";
    const WANTED: &str = "an image";
    const HELP: &str = "Changes each pixel of an image with a script.\n\nIt can set `r.red`, `r.green`, `r.blue`, `r.alpha` and `r.grey`, which go from 0 to 1, and also read `r.x`, `r.y`, `r.width` and `r.height`.";

    fn of(value: &Value) -> Option<Self> {
        if let Value::Image(image) = value { Some(image.clone()) } else { None }
    }
}

impl InRecord for Array {
    const FIELD: &str = "values";
    const WANTED: &str = "an array or a list of numbers";
    const HELP: &str = "Changes each element of an array with a script.\n\nIt can set `r.value`, and also read `r.index` and `r.length`.";

    fn of(value: &Value) -> Option<Self> {
        value.to_array()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The script, on 32-bit floats.
    script: Verbatim,
    /// The field to work on. The default is `image` for pixels, and `values` for an array.
    field: Option<Text>,
    /// The field that gets the result. By default it is the same.
    into: Option<Text>,
    /// Where it runs. By default on the CPU, unless `teejoin optimize` chooses the GPU.
    device: Option<Place>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Place {
    Cpu,
    Gpu,
}

/// With the kernels of the stages that it has absorbed.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
struct MapEach<T>(Settings, #[serde(skip)] Vec<Kernel<T>>);

impl<T: InRecord> JsonSchema for MapEach<T> {
    fn schema_name() -> Cow<'static, str> {
        T::FIELD.into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let mut schema = Settings::json_schema(generator);
        schema.insert("description".into(), T::HELP.into());
        schema
    }
}

impl<T: InRecord> MapEach<T> {
    /// The one that it reads, and the one that it writes.
    fn fields(&self) -> [&str; 2] {
        let field = self.0.field.as_deref().unwrap_or(T::FIELD);
        [field, self.0.into.as_deref().unwrap_or(field)]
    }
}

fn compile<T: Payload>(source: &Verbatim) -> Result<Kernel<T>, Problem> {
    Kernel::of(&Located::compile(source, Kind::Update)?.script)
        .map_err(|why| Problem::of_setting("script", why))
}

impl<T: InRecord> StageType for MapEach<T> {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        let [field, into] = self.fields();
        let is_on_gpu = self.0.device.map(|place| place == Place::Gpu);
        let effects = Effects::reading([field]).writing([into]).pure();
        let effects = effects.replicable(is_on_gpu != Some(true));
        let Ok(kernel) = compile::<T>(&self.0.script) else { return effects };
        effects.kernel(kernel.operations(), [field, into], is_on_gpu)
    }

    /// On the GPU, that saves the way there and back between the two.
    fn absorb(&mut self, next: &Self) -> bool {
        let are_on_gpu = [&*self, next].iter().all(|it| it.0.device == Some(Place::Gpu));
        let fits = are_on_gpu && next.fields() == [self.fields()[1]; 2];
        // A fault in its script is for its own stage to report.
        let kernel = fits.then(|| compile(&next.0.script).ok()).flatten();
        kernel.map(|kernel| self.1.push(kernel)).is_some()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let kernel = self.1.iter().fold(compile::<T>(&self.0.script)?, |all, next| all.then(next));
        let [mut field, mut into] = self.fields().map(Field::new);
        let payload_of = move |record: &Record| {
            let value = field.require(record)?;
            T::of(value).ok_or_else(|| wrong_kind(field.name(), value, T::WANTED))
        };
        let jobs = read_each(cx, "in", payload_of, |payload, record| (record, payload));
        let is_on_gpu = self.0.device == Some(Place::Gpu);
        // On the CPU one at a time, so that a profile has the cost of one. `replicas` use more cores.
        let (device, at_once) =
            if is_on_gpu { (cx.resources().gpu(), IN_FLIGHT) } else { (Device::cpu(), 1) };
        let run = move |(record, payload)| (record, kernel.run(&payload, &device));
        let results = jobs.capacity(IN_FLIGHT).map_blocking(at_once, run);
        let records = results.capacity(IN_FLIGHT).map(move |(mut record, result)| {
            into.set(&mut record, result.into());
            record
        });
        cx.output(records);
        Ok(())
    }
}
