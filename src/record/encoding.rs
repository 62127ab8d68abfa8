//! Records and serde. Text formats get plain JSON values; binary ones keep every kind apart.

use std::fmt;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Names, Record, Text, Value, arrays};

/// In a binary format a time is a map with this one key. Checkpoints and variables store that.
const TIME: &str = "\0time";

pub(super) fn display(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(&serde_json::to_string(value).unwrap_or_else(|error| format!("<{error}>")))
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let is_text = to.is_human_readable();
        match self {
            Self::Null => to.serialize_none(),
            Self::Bool(bool) => to.serialize_bool(*bool),
            Self::Int(int) => to.serialize_i64(*int),
            Self::BigInt(int) => to.serialize_u64(*int),
            // JSON would turn it into null without a word.
            Self::Float(float) if is_text && !float.is_finite() => {
                Err(ser::Error::custom(format_args!("JSON has no number {float}")))
            }
            Self::Float(float) => to.serialize_f64(*float),
            Self::Text(text) => to.serialize_str(text),
            Self::Bytes(bytes) if is_text => to.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::Time(time) => {
                let time = jiff::Timestamp::try_from(*time).map_err(ser::Error::custom)?;
                if is_text {
                    to.collect_str(&time)
                } else {
                    to.collect_map([(TIME, time.to_string())])
                }
            }
            Self::List(list) => list.serialize(to),
            Self::Record(record) => record.serialize(to),
            Self::Array(array) => arrays::write_array(array, to),
            Self::Image(image) => arrays::write_image(image, to),
        }
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(Some(self.values.len()))?;
        self.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

struct AnyValue;

macro_rules! visit {
    ($($method:ident($value:ident: $kind:ty) => $make:expr),+) => {$(
        fn $method<E>(self, $value: $kind) -> Result<Value, E> {
            Ok($make)
        }
    )+};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value whose integers fit 64 bits")
    }

    visit! {
        visit_bool(bool: bool) => bool.into(),
        visit_i64(int: i64) => int.into(),
        visit_u64(int: u64) => int.into(),
        visit_f64(float: f64) => float.into(),
        visit_str(text: &str) => text.into(),
        visit_string(text: String) => text.into(),
        visit_bytes(bytes: &[u8]) => Value::Bytes(bytes.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        Value::deserialize(from)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let values = std::iter::from_fn(|| list.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let fields = std::iter::from_fn(|| map.next_entry::<Text, Value>().transpose());
        let (names, values): (Vec<_>, Vec<_>) = fields.collect::<Result<_, _>>()?;
        if let ([name], [Value::Text(time)]) = (&names[..], &values[..])
            && **name == *TIME
        {
            let time: jiff::Timestamp = time.parse().map_err(de::Error::custom)?;
            return SystemTime::try_from(time).map(Value::Time).map_err(de::Error::custom);
        }
        if let ([name], [stored]) = (&names[..], &values[..])
            && let Some(value) = arrays::read(name, stored)
        {
            return Ok(value);
        }
        let twice = |twice| de::Error::custom(format_args!("the field {twice}"));
        Ok(Names::new(names).map_err(twice)?.record(values).into())
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyValue)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::Record(record) => Ok(*record),
            other => {
                Err(de::Error::custom(format_args!("expected a record, found {}", other.kind())))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Field;

    #[test]
    fn every_kind_comes_back_from_cbor_and_shows_as_json() {
        let early = SystemTime::UNIX_EPOCH - std::time::Duration::from_millis(1500);
        let nested = Record::from_iter([("z", u64::MAX.into()), ("a", Value::from(i64::MIN))]);
        let list = [Value::Null, true.into(), 1.0.into(), Value::Bytes([255].into()), early.into()];
        let record =
            Record::from_iter([("list", Value::List(list.into())), ("nested", nested.into())]);
        let mut bytes = Vec::new();
        ciborium::into_writer(&record, &mut bytes).unwrap();
        assert_eq!(ciborium::from_reader::<Record, _>(&bytes[..]).unwrap(), record);
        let json = r#"{"list":[null,true,1.0,"/w==","1969-12-31T23:59:58.5Z"],"nested":{"z":18446744073709551615,"a":-9223372036854775808}}"#;
        assert_eq!(record.to_string(), json);
        assert!(serde_json::from_str::<Record>(r#"{"a":1,"a":2}"#).is_err());
        assert!(serde_json::to_string(&Value::Float(f64::NAN)).is_err());
        assert_eq!(size_of::<Value>(), 24);
    }

    #[test]
    fn records_that_a_field_changes_share_their_names_again() {
        let (names, mut field) = (Names::new(["a"]).unwrap(), Field::new("b"));
        let [mut one, mut two] = [1, 2].map(|n| names.record(vec![n.into()]));
        field.set(&mut one, 3.into());
        field.set(&mut two, 4.into());
        assert!(one.names().is_same(two.names()));
        two.set("c", 5);
        assert_eq!(
            (field.remove(&mut one), field.remove(&mut two)),
            (Some(3.into()), Some(4.into()))
        );
        assert_eq!(
            (one.to_string(), two.to_string()),
            (r#"{"a":1}"#.into(), r#"{"a":2,"c":5}"#.into())
        );
    }
}
