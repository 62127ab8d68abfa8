//! Kinds of setting that many stage types have.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::yaml::{Span, VERBATIM, take_verbatim_span};
use crate::config::Problem;
use crate::data::formats::times::Year;
use crate::record::{Record, Text, Value};

/// A setting in which `${..}` is not filled in, such as a script or a pattern. It derefs to `str`.
///
/// It must not be inside an untagged enum or a flattened struct, where serde hides its type.
#[derive(Clone, Debug)]
pub struct Verbatim {
    text: String,
    span: Option<Span>,
}

impl Verbatim {
    /// The place in the file of a line and column of the text, counted from 1. Where YAML's escapes
    /// or folding have changed that line, it is the whole setting.
    fn locate(&self, line: usize, column: usize) -> Option<Span> {
        let span = self.span.as_ref()?;
        let (mut lines, mut from) = (self.text.lines().take(line.max(1)).peekable(), 0);
        while let Some((text, at)) =
            lines.next().and_then(|text| Some((text, from + span.text()[from..].find(text)?)))
        {
            from = at + text.len();
            if lines.peek().is_none() {
                let (offset, _) =
                    text.char_indices().nth(column.saturating_sub(1)).unwrap_or((text.len(), ' '));
                let word = text[offset..]
                    .find(|c: char| !c.is_alphanumeric() && c != '_')
                    .unwrap_or(text.len() - offset);
                let start = span.range.start + at + offset;
                return Some(Span { range: start..start + word, ..span.clone() });
            }
        }
        Some(span.clone())
    }

    /// `file:line:column` of a line and column of the text.
    pub fn place(&self, line: usize, column: usize) -> String {
        self.locate(line, column)
            .map_or_else(|| format!("{line}:{column}"), |span| format!("{span:?}"))
    }

    /// A problem at a line and column of the text.
    pub fn problem(&self, line: usize, column: usize, message: impl fmt::Display) -> Problem {
        let mut problem = Problem::new(message);
        problem.0.within = Some((line, column));
        self.locate(line, column).iter().fold(problem, Problem::at)
    }
}

impl Deref for Verbatim {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct AsWritten;

        impl<'de> Visitor<'de> for AsWritten {
            type Value = Verbatim;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E>(self, text: &str) -> Result<Verbatim, E> {
                Ok(Verbatim { text: text.to_owned(), span: take_verbatim_span() })
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                from: D,
            ) -> Result<Verbatim, D::Error> {
                Ok(Verbatim { text: String::deserialize(from)?, span: None })
            }
        }
        from.deserialize_newtype_struct(VERBATIM, AsWritten)
    }
}

/// A length of time, written as `250ms`, `90s`, `1h 30m` or `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval(pub Duration);

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let span = String::deserialize(from)?.parse::<jiff::Span>();
        let length =
            span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        let length = length.ok().and_then(|length| length.try_into().ok());
        length.map(Self).ok_or_else(|| {
            de::Error::custom(
                "expected a length of time with its unit, such as `250ms`, `90s`, `1h` or `7d`",
            )
        })
    }
}

/// A map of names that keeps the order in which they are written.
#[derive(Clone, Debug)]
pub struct Ordered<V>(pub Vec<(Text, V)>);

impl<V> Default for Ordered<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Ordered<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct InOrder<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for InOrder<V> {
            type Value = Ordered<V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Ordered<V>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Ordered)
            }
        }
        from.deserialize_map(InOrder(PhantomData))
    }
}

macro_rules! schema {
    ($($kind:ident $(<$part:ident>)? => |$generator:pat_param| $schema:tt),+) => {$(
        impl$(<$part: JsonSchema>)? JsonSchema for $kind$(<$part>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

schema! {
    Verbatim => |_| { "type": "string", "format": "verbatim" },
    Interval => |_| { "type": "string", "format": "interval" },
    Text => |_| { "type": "string" },
    Value => |_| {},
    Record => |_| { "type": "object" },
    Year => |_| { "type": ["string", "integer"] },
    Ordered<V> => |generator| { "type": "object", "additionalProperties": generator.subschema_for::<V>() }
}
