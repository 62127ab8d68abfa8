//! Records and serde. Text formats get plain JSON values; binary ones keep every kind apart.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::json::JsonParser;
use super::{Date, Decimal, Names, Record, Text, Value, arrays, time};
use compact_str::format_compact;
use serde_json::value::RawValue;

// In a binary format each is a map from this one key to text. Checkpoints and variables store that.
const TIME: &str = "\0time";
const DATE: &str = "\0date";
const NUMBER: &str = "\0number";
const DECIMAL: &str = "\0decimal";

/// Asked for a newtype of this name, serde_json gives a map from the name to the value's own text.
/// That is the only way to a number's digits that changes nothing for its other users.
pub(crate) const RAW_JSON: &str = "$serde_json::private::RawValue";

fn write_tagged<S: Serializer>(tag: &str, text: &str, to: S) -> Result<S::Ok, S::Error> {
    match tag {
        _ if !to.is_human_readable() => to.collect_map([(tag, text)]),
        TIME | DATE => to.serialize_str(text),
        _ => serde_json::from_str::<&RawValue>(text).map_err(ser::Error::custom)?.serialize(to),
    }
}

fn read_tagged(tag: &str, text: &str) -> Option<Value> {
    match tag {
        TIME => time::from_utc(text.strip_suffix('Z')?.parse().ok()?).map(Value::Time),
        DATE => Date::parse(text).map(Value::Date),
        NUMBER => JsonParser::default().parse(text).ok(),
        DECIMAL => text.parse().ok().map(Value::Decimal),
        _ => None,
    }
}

fn display(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(&serde_json::to_string(value).unwrap_or_else(|error| format!("<{error}>")))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(self, f)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(self, f)
    }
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
            Self::Number(number) => write_tagged(NUMBER, number.as_str(), to),
            Self::Decimal(decimal) => decimal.serialize(to),
            Self::Date(date) => write_tagged(DATE, &format_compact!("{date}"), to),
            Self::Time(at) => match time::to_utc(*at) {
                Some(utc) => write_tagged(TIME, &format_compact!("{utc}Z"), to),
                None => Err(ser::Error::custom("a time is past the year 9999")),
            },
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

struct AnyValue {
    asked_for_json: bool,
}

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
        f.write_str("a value")
    }

    visit! {
        visit_bool(bool: bool) => bool.into(),
        visit_i64(int: i64) => int.into(),
        visit_u64(int: u64) => int.into(),
        visit_i128(int: i128) => i64::try_from(int).map_or_else(|_| Value::Decimal(int.into()), Value::Int),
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

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(Self { asked_for_json: false })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let values = std::iter::from_fn(|| list.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let fields = std::iter::from_fn(|| map.next_entry::<Text, Value>().transpose());
        let (names, values): (Vec<_>, Vec<_>) = fields.collect::<Result<_, _>>()?;
        if let ([name], [Value::Text(text)]) = (&names[..], &values[..]) {
            if self.asked_for_json && **name == *RAW_JSON {
                return JsonParser::default().parse(text).map_err(de::Error::custom);
            } else if let Some(value) = read_tagged(name, text) {
                return Ok(value);
            }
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
        match from.is_human_readable() {
            true => from.deserialize_newtype_struct(RAW_JSON, AnyValue { asked_for_json: true }),
            false => from.deserialize_any(AnyValue { asked_for_json: false }),
        }
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        write_tagged(DECIMAL, &format_compact!("{self}"), to)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let why = || de::Error::custom(format_args!("expected a number, found {}", value.kind()));
        value.to_decimal().ok_or_else(why)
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
        let early = std::time::SystemTime::UNIX_EPOCH - std::time::Duration::from_millis(1500);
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
    fn numbers_keep_their_digits_through_serde_json_and_cbor() {
        let json =
            r#"[19.90,1e3,-0,1e-400,1e400,12345678901234567890123,{"a":0.12345678901234567890}]"#;
        let Value::List(read) = serde_json::from_str(json).unwrap() else { panic!() };
        assert_eq!(Value::List(read.clone()).to_string(), json);
        let last = jiff::civil::DateTime::MAX;
        let others = [
            Value::Decimal("1.10".parse().unwrap()),
            Date::new(1, 2, 3).unwrap().into(),
            time::from_utc(last).unwrap().into(),
        ];
        let shown = r#"[1.10,"0001-02-03","9999-12-31T23:59:59.999999999Z"]"#;
        assert_eq!(Value::List(others.clone().into()).to_string(), shown);
        let all = Value::List(read.into_iter().chain(others).collect());
        let mut bytes = Vec::new();
        ciborium::into_writer(&all, &mut bytes).unwrap();
        assert!(ciborium::from_reader::<Value, _>(&bytes[..]).unwrap().is_identical(&all));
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
