//! Values from JSON. Records of one shape share their names, at every depth.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::de::StrRead;

use super::keep::Projection;
use super::{Format, Rows, quote};
use crate::record::{Names, Record, Text, Value};

/// The keys that the last object in one place had, and the shapes of its values.
#[derive(Clone, Default)]
struct Shape {
    names: Option<Names>,
    inner: Vec<Shape>,
}

/// Parses documents that are mostly alike. They may nest 127 deep.
#[derive(Clone, Default)]
pub(crate) struct JsonParser(Shape);

impl JsonParser {
    pub fn parse(&mut self, text: &str) -> Result<Value, String> {
        self.parse_with(text, |seed, from| seed.deserialize(from))
    }

    /// Spares the record the box that it has in a value.
    pub fn parse_object(&mut self, text: &str) -> Result<Record, String> {
        self.parse_with(text, |seed, from| from.deserialize_map(Object(seed)))
    }

    fn parse_with<T>(
        &mut self,
        text: &str,
        parse: impl FnOnce(
            Seed<'_>,
            &mut serde_json::Deserializer<StrRead<'_>>,
        ) -> serde_json::Result<T>,
    ) -> Result<T, String> {
        let has_huge = Cell::new(false);
        let mut from = serde_json::Deserializer::from_str(text);
        let value = parse(Seed { shape: &mut self.0, has_huge: &has_huge }, &mut from);
        let value = value.and_then(|value| from.end().map(|()| value)).map_err(explain)?;
        match has_huge.get().then(|| oversized_integer(text)).flatten() {
            Some(digits) => {
                Err(format!("{} does not fit 64 bits. Put it in quotes", quote(digits)))
            }
            None => Ok(value),
        }
    }
}

#[cold]
fn explain(error: serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let cause = cause.replace("recursion limit exceeded", "it nests more than 127 deep");
    match error.line() {
        1 => format!("column {}: bad JSON: {cause}", error.column().max(1)),
        line => format!("line {line}, column {}: bad JSON: {cause}", error.column()),
    }
}

/// serde_json rounds such an integer to a float, so only the text, which is valid, shows it.
#[cold]
fn oversized_integer(json: &str) -> Option<&str> {
    let (mut in_string, mut escaped) = (false, false);
    let mut tokens = json.split(|c: char| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !(c.is_ascii_digit() || "+-.eE".contains(c))
    });
    tokens.find(|token| {
        let is_integer = !token.is_empty() && !token.contains(['.', 'e', 'E']);
        is_integer && token.parse::<i64>().is_err() && token.parse::<u64>().is_err()
    })
}

struct Seed<'s> {
    shape: &'s mut Shape,
    has_huge: &'s Cell<bool>,
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, bool: bool) -> Result<Value, E> {
        Ok(bool.into())
    }

    fn visit_i64<E>(self, int: i64) -> Result<Value, E> {
        Ok(int.into())
    }

    fn visit_u64<E>(self, int: u64) -> Result<Value, E> {
        Ok(int.into())
    }

    fn visit_f64<E>(self, float: f64) -> Result<Value, E> {
        if float.abs() >= i64::MAX as f64 {
            self.has_huge.set(true);
        }
        Ok(float.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let (mut values, has_huge) = (Vec::new(), self.has_huge);
        while let Some(value) = list.next_element_seed(Seed { shape: self.shape, has_huge })? {
            values.push(value);
        }
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        Object(self).visit_map(map).map(Value::from)
    }
}

struct Object<'s>(Seed<'s>);

impl<'de> Visitor<'de> for Object<'_> {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let Seed { shape: Shape { names, inner }, has_huge } = self.0;
        let known = &*names.get_or_insert_default();
        let mut values = Vec::with_capacity(known.len());
        // Filled from the first key that differs.
        let mut keys: Vec<Text> = Vec::new();
        loop {
            let index = values.len();
            let expected = known.get(index).filter(|_| keys.is_empty());
            let Some(unexpected) = map.next_key_seed(Key(expected))? else { break };
            if let Some(key) = unexpected {
                if keys.is_empty() {
                    keys.extend_from_slice(&known[..index]);
                }
                keys.push(key);
            }
            if inner.len() == index {
                inner.push(Shape::default());
            }
            values.push(map.next_value_seed(Seed { shape: &mut inner[index], has_huge })?);
        }
        if keys.is_empty() {
            if values.len() == known.len() {
                return Ok(known.record(values));
            }
            keys.extend_from_slice(&known[..values.len()]);
        }
        inner.truncate(values.len());
        let twice = |key: crate::record::RepeatedName| {
            de::Error::custom(format_args!("{} is there twice", quote(key.name())))
        };
        Ok(names.insert(Names::new(keys).map_err(twice)?).record(values))
    }
}

/// Gives the key, unless it is the expected one.
struct Key<'n>(Option<&'n Text>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<Text>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Option<Text>, D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<Text>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    #[inline]
    fn visit_str<E>(self, key: &str) -> Result<Option<Text>, E> {
        Ok(self.0.is_none_or(|expected| **expected != *key).then(|| key.into()))
    }
}

/// One object on each line that is not blank.
#[derive(Clone)]
pub(crate) struct JsonLines {
    parser: JsonParser,
    keep: Option<Names>,
    /// For the names of the last object.
    last: Option<(Names, Projection)>,
}

impl JsonLines {
    pub fn new(keep: Option<Names>) -> Self {
        Self { parser: JsonParser::default(), keep, last: None }
    }

    #[inline]
    fn kept(&mut self, record: Record) -> Record {
        let Some(keep) = &self.keep else { return record };
        let (names, mut values) = record.into_parts();
        let (_, projection) = match &mut self.last {
            Some(last) if last.0.is_same(&names) => last,
            stale => stale.insert((names.clone(), Projection::new(names.iter(), keep))),
        };
        projection.apply(&mut values);
        projection.kept.record(values)
    }
}

impl Format for JsonLines {
    type Item = Record;

    #[inline]
    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        // Files that were joined have their BOMs in the middle.
        let json = text.trim_start_matches('\u{feff}');
        match json.trim() {
            "" => {}
            "{" | "[" => {
                rows.reject(text, number, "each object must be on one line, as `jq -c` writes it")
            }
            _ => match self.parser.parse_object(json) {
                Ok(record) => rows.push(self.kept(record)),
                Err(why) => rows.reject(text, number, why),
            },
        }
    }
}
