//! Reading settings from the tree with serde.
//!
//! The wanted type decides what a scalar is, so `path: 2024` is text and `size: ${N}` a number. It
//! also decides that a [`Verbatim`](crate::config::Verbatim) has nothing filled in.

use std::cell::RefCell;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::node::resolve;
use super::{Entry, Kind, Node, Scope, Span};
use crate::config::Problem;
use crate::record::{RAW_JSON, Value};

type Result<T> = std::result::Result<T, Problem>;

/// The name under which a `Verbatim` asks for its text.
pub(crate) const VERBATIM: &str = "$teejoin::Verbatim";

thread_local! {
    /// serde has no way to hand over anything but data. It is set just before the visitor is called.
    static VERBATIM_SPAN: RefCell<Option<Span>> = const { RefCell::new(None) };
}

pub(crate) fn take_verbatim_span() -> Option<Span> {
    VERBATIM_SPAN.take()
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    pub node: &'a Node,
    pub scope: &'a Scope,
}

impl Scope {
    pub fn read<T: DeserializeOwned>(&self, node: &Node) -> Result<T> {
        Reader { node, scope: self }.seed(std::marker::PhantomData)
    }
}

impl Reader<'_> {
    fn seed<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self).map_err(|problem| problem.at(&self.node.span))
    }

    /// Reads the filled-in node.
    fn filled<T>(self, read: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        read(&self.scope.fill(self.node)?)
    }

    fn scalar<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.filled(|node| {
            let text = match &node.kind {
                Kind::Scalar { text, .. } if !node.is_null() => Some(&**text),
                _ => None,
            };
            text.and_then(parse).ok_or_else(|| node.mismatch(expected))
        })
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $expected:literal),+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.scalar($expected, |text| text.trim().replace('_', "").parse().ok())?)
        }
    )+};
}

macro_rules! forward {
    ($($method:ident($($argument:ty),*) => $to:ident),+) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value> {
            self.$to(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.filled(|node| match &node.kind {
            Kind::List(_) => Reader { node, ..self }.deserialize_seq(visitor),
            Kind::Map(_) => Reader { node, ..self }.deserialize_map(visitor),
            Kind::Scalar { text, is_plain, .. } => match is_plain.then(|| resolve(text)) {
                Some(Value::Null) => visitor.visit_unit(),
                Some(Value::Bool(bool)) => visitor.visit_bool(bool),
                Some(Value::Int(int)) => visitor.visit_i64(int),
                Some(Value::BigInt(int)) => visitor.visit_u64(int),
                Some(Value::Float(float)) => visitor.visit_f64(float),
                Some(Value::Number(number)) => visitor.visit_f64(number.to_f64()),
                _ => visitor.visit_str(text),
            },
        })
    }

    numbers! {
        deserialize_i64 visit_i64 "a whole number",
        deserialize_u64 visit_u64 "a whole number of 0 or more",
        deserialize_f64 visit_f64 "a number"
    }

    forward! {
        deserialize_i8() => deserialize_i64, deserialize_i16() => deserialize_i64,
        deserialize_i32() => deserialize_i64, deserialize_u8() => deserialize_u64,
        deserialize_u16() => deserialize_u64, deserialize_u32() => deserialize_u64,
        deserialize_f32() => deserialize_f64, deserialize_char() => deserialize_str,
        deserialize_string() => deserialize_str, deserialize_bytes() => deserialize_str,
        deserialize_byte_buf() => deserialize_str,
        deserialize_unit_struct(&'static str) => deserialize_unit,
        deserialize_tuple(usize) => deserialize_seq,
        deserialize_tuple_struct(&'static str, usize) => deserialize_seq
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor
            .visit_bool(self.scalar("`true` or `false`", |text| text.to_lowercase().parse().ok())?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.scalar("text", |text| Some(text.to_owned()))?)
    }

    /// A word as it is written, even `null`.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.filled(|node| match &node.kind {
            Kind::Scalar { text, .. } => visitor.visit_str(text),
            _ => Err(node.mismatch("text")),
        })
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.node.check_keys("setting", &[])?;
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        match &self.node.kind {
            _ if name == RAW_JSON => self.filled(|node| match &node.kind {
                // As serde_json answers, so that a value keeps its digits.
                Kind::Scalar { text, is_plain: true, .. }
                    if matches!(resolve(text), Value::Number(_) | Value::Decimal(_)) =>
                {
                    visitor
                        .visit_map(de::value::MapDeserializer::new([(name, &**text)].into_iter()))
                }
                _ => visitor.visit_newtype_struct(Reader { node, ..self }),
            }),
            _ if name != VERBATIM => visitor.visit_newtype_struct(self),
            Kind::Scalar { text, .. } if !self.node.is_null() => {
                VERBATIM_SPAN.set(Some(self.node.span.clone()));
                visitor.visit_str(text)
            }
            _ => Err(self
                .node
                .mismatch("text")
                .with_help("put text that begins with `[` or `{` in quotes")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.filled(|node| {
            let mut items = Items(node.items().iter(), self.scope);
            let value = visitor.visit_seq(&mut items)?;
            items.0.next().map_or(Ok(value), |extra| {
                Err(Problem::new("the list is too long").at(&extra.span))
            })
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.filled(|node| visitor.visit_map(Entries(node.entries()?, self.scope)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.filled(|node| node.check_keys("setting", fields))?;
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.filled(|node| match &node.kind {
            Kind::Scalar { text, .. } => visitor.visit_enum(StrDeserializer::new(text)),
            Kind::Map(entries) if entries.len() == 1 => visitor
                .visit_enum(de::value::MapAccessDeserializer::new(Entries(entries, self.scope))),
            _ => Err(node.mismatch(&format!("one of `{}`", choices.join("`, `")))),
        })
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>, &'a Scope);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|node| Reader { node, scope: self.1 }.seed(seed)).transpose()
    }
}

/// Those that are left.
struct Entries<'a>(&'a [Entry], &'a Scope);

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(Entry { key, key_span, .. }) = self.0.first() else { return Ok(None) };
        let kind = Kind::Scalar { text: key.clone(), is_plain: false, is_filled: true };
        Reader { node: &Node { kind, span: key_span.clone() }, scope: self.1 }.seed(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let entry = self.0.split_off_first().ok_or_else(|| Problem::new("a value is missing"))?;
        Reader { node: &entry.value, scope: self.1 }.seed(seed)
    }
}
