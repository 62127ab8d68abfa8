//! What the types for images share.
//!
//! An image takes milliseconds, which would hold up a worker of the runtime and keep a stage to one
//! core. So each stage works on the blocking pool, on as many images as there are cores, in order.

use crate::Flow;
use crate::catalog::common::{emit_each, wrong_kind};
use crate::config::{Build, Effects, Problem, Rejected};
use crate::extend::cores;
use crate::media::Image;
use crate::record::{Field, Record, Text, Value};

pub(super) const FAMILY: &str = "Images";

pub(super) fn image() -> Text {
    "image".into()
}

pub(super) fn value_of<'r>(field: &Text, record: &'r Record) -> Result<&'r Value, String> {
    Field::new(field.clone()).require(record)
}

pub(super) fn image_of<'r>(field: &Text, record: &'r Record) -> Result<&'r Image, String> {
    match value_of(field, record)? {
        Value::Image(image) => Ok(image),
        other => Err(wrong_kind(field, other, "an image")),
    }
}

/// Makes what `work` gives for each item the output, and sends what it rejects to `errors`.
pub(super) fn on_all_cores<T: Send + 'static>(
    cx: &mut Build<'_>,
    items: Flow<T>,
    work: Box<dyn Fn(T) -> Result<Record, Rejected> + Send + Sync>,
) -> Result<(), Problem> {
    emit_each(cx, items.map_blocking(cores(), work).capacity(1), |result| result)
}

/// The whole of a stage that puts what it makes of a record into one field.
pub(super) fn derive_field(
    cx: &mut Build<'_>,
    into: &Text,
    make: impl Fn(&Record) -> Result<Value, String> + Send + Sync + 'static,
) -> Result<(), Problem> {
    let (input, into) = (cx.input(), into.clone());
    let work = move |mut record: Record| match make(&record) {
        Ok(value) => {
            Field::new(into.clone()).set(&mut record, value);
            Ok(record)
        }
        Err(why) => Err(rejected(why, record)),
    };
    on_all_cores(cx, input, Box::new(work))
}

/// The effects of [`derive_field`]. Replicas would find no idle core.
pub(super) fn deriving<'a>(from: impl IntoIterator<Item = &'a Text>, into: &Text) -> Effects {
    Effects::reading(from).writing([into]).pure().replicable(false)
}

/// The start of the record's JSON is all that a failed run shows, and pixels may fill that.
pub(super) fn rejected(why: String, record: Record) -> Rejected {
    match record.get("file").and_then(Value::as_text) {
        Some(file) => Rejected::new(format!("{file}: {why}"), record),
        None => Rejected::new(why, record),
    }
}
