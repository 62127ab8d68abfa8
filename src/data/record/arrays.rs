//! Arrays and images as other values, and back.

use serde::{Serialize, Serializer, ser};

use super::{Record, Value};
use crate::media::{Array, Image};

/// In a binary format each is a map with this one key. Checkpoints and variables store that.
const ARRAY: &str = "\0array";
const IMAGE: &str = "\0image";

impl Value {
    /// The array, or one made of a list of numbers, or of such lists of one length.
    pub fn to_array(&self) -> Option<Array> {
        match self {
            Self::Array(array) => Some(array.clone()),
            Self::List(_) => of_lists(self),
            _ => None,
        }
    }
}

fn of_lists(lists: &Value) -> Option<Array> {
    fn gather(value: &Value, shape: &[usize], values: &mut Vec<f32>) -> Option<()> {
        match (value, shape) {
            (Value::List(items), [length, inner @ ..]) if items.len() == *length => {
                items.iter().try_for_each(|item| gather(item, inner, values))
            }
            (number, []) => number.as_float().map(|number| values.push(number as f32)),
            _ => None,
        }
    }
    let (mut shape, mut values, mut first) = (Vec::new(), Vec::new(), Some(lists));
    while let Some(Value::List(items)) = first {
        shape.push(items.len());
        first = items.first();
    }
    gather(lists, &shape, &mut values)?;
    Array::new(&shape, values).ok()
}

struct Nested<'a>(&'a [usize], &'a [f32]);

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self([], &[value]) if value.is_finite() => to.serialize_f32(value),
            Self([], values) => {
                Err(ser::Error::custom(format_args!("JSON has no number {values:?}")))
            }
            Self([length, inner @ ..], values) => {
                let step = values.len().checked_div(*length).unwrap_or(0);
                to.collect_seq((0..*length).map(|at| Self(inner, &values[at * step..][..step])))
            }
        }
    }
}

pub(super) fn write_array<S: Serializer>(array: &Array, to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() {
        return Nested(array.shape(), array.values()).serialize(to);
    }
    let bytes = array.values().iter().flat_map(|value| value.to_le_bytes()).collect();
    to.collect_map([(ARRAY, (array.shape(), Value::Bytes(bytes)))])
}

pub(super) fn write_image<S: Serializer>(image: &Image, to: S) -> Result<S::Ok, S::Error> {
    let mut parts = Record::from_iter([
        ("width", image.width().into()),
        ("height", image.height().into()),
        ("channels", u32::from(image.channels()).into()),
        ("bytes", Value::Bytes(image.bytes().into())),
    ]);
    if let Some(samples) = image.samples() {
        parts
            .set("samples", Value::Bytes(samples.iter().flat_map(|it| it.to_be_bytes()).collect()));
    }
    if let Some(profile) = image.profile() {
        parts.set("profile", Value::Bytes(profile.into()));
    }
    if image.is_grey() && image.channels() > 1 && !to.is_human_readable() {
        parts.set("grey", true);
    }
    if to.is_human_readable() { parts.serialize(to) } else { to.collect_map([(IMAGE, parts)]) }
}

fn read_image(parts: &Record) -> Option<Image> {
    let number = |name| u32::try_from(parts.get(name)?.as_u64()?).ok();
    let bytes =
        |name| if let Value::Bytes(bytes) = parts.get(name)? { Some(&**bytes) } else { None };
    let (width, height) = (number("width")?, number("height")?);
    let channels = number("channels")?.try_into().ok()?;
    let image = match bytes("samples") {
        Some(samples) => {
            let samples = samples.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            Image::from_samples(width, height, channels, samples.collect())
        }
        None => Image::new(width, height, channels, bytes("bytes")?.to_vec()),
    };
    Some(image.ok()?.with_color(parts.get("grey").is_some(), bytes("profile")))
}

/// What a binary format has stored under `key`, if that is an array or an image.
pub(super) fn read(key: &str, stored: &Value) -> Option<Value> {
    match (key, stored) {
        (ARRAY, Value::List(parts)) => {
            let [Value::List(shape), Value::Bytes(bytes)] = &parts[..] else { return None };
            let shape: Option<Vec<_>> =
                shape.iter().map(|it| it.as_u64()?.try_into().ok()).collect();
            let values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            Array::new(&shape?, values.collect()).ok().map(Value::from)
        }
        (IMAGE, Value::Record(parts)) => read_image(parts).map(Value::from),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_come_back_from_cbor_and_show_as_json() {
        let array =
            serde_json::from_str::<Value>("[[1, 0.1], [3, 4]]").unwrap().to_array().unwrap();
        let both =
            Value::from(vec![array.into(), Image::new(1, 1, 3, vec![0, 0, 255]).unwrap().into()]);
        let mut bytes = Vec::new();
        ciborium::into_writer(&both, &mut bytes).unwrap();
        assert_eq!(ciborium::from_reader::<Value, _>(&bytes[..]).unwrap(), both);
        let json = r#"[[[1.0,0.1],[3.0,4.0]],{"width":1,"height":1,"channels":3,"bytes":"AAD/"}]"#;
        assert_eq!(both.to_string(), json);
    }

    #[test]
    fn a_ragged_or_mixed_list_is_no_array() {
        for json in ["[[1], [2, 3]]", "[1, [2]]", "[1, null]", "7"] {
            assert_eq!(serde_json::from_str::<Value>(json).unwrap().to_array(), None, "{json}");
        }
    }
}
