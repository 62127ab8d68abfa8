//! The tree.

use std::sync::Arc;

use super::Span;
use crate::config::Problem;
use crate::record::json::JsonParser;
use crate::record::{Names, Value};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// Only a plain scalar can be anything but text. In a filled one, `${..}` is just text.
    Scalar {
        text: Arc<str>,
        is_plain: bool,
        is_filled: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, is_plain: true, .. } if is_null(text))
    }

    /// An empty value counts as an empty map.
    pub fn entries(&self) -> Result<&[Entry], Problem> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.mismatch("a map of `name: value`")),
        }
    }

    /// One value counts as a list of it, and an empty one as an empty list.
    pub fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        Some(&self.entries().ok()?.iter().find(|entry| &*entry.key == key)?.value)
    }

    /// As the limits count it.
    pub fn size(&self) -> usize {
        super::parse::NODE_BYTES
            + match &self.kind {
                Kind::Scalar { text, .. } => text.len(),
                Kind::List(items) => items.iter().map(Self::size).sum(),
                Kind::Map(entries) => entries.iter().map(|e| e.key.len() + e.value.size()).sum(),
            }
    }

    /// The map of the entries that are wanted.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let entries = self.entries().unwrap_or_default().iter().filter(|entry| wanted(&entry.key));
        Self { kind: Kind::Map(entries.cloned().collect()), span: self.span.clone() }
    }

    pub fn check_keys(&self, what: &str, known: &[&str]) -> Result<(), Problem> {
        let stranger = self.entries()?.iter().find(|entry| !known.contains(&&*entry.key));
        stranger.map_or(Ok(()), |entry| {
            Err(Problem::unknown(what, &entry.key, known.iter().copied()).at(&entry.key_span))
        })
    }

    pub fn mismatch(&self, expected: &str) -> Problem {
        let found = match &self.kind {
            _ if self.is_null() => "nothing".to_owned(),
            // As it is written, since a variable's value may be a secret.
            Kind::Scalar { .. } => {
                format!("`{}`", self.span.text().lines().next().unwrap_or_default())
            }
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        Problem::new(format_args!("expected {expected}, found {found}")).at(&self.span)
    }

    /// As it is written, with no variable filled in.
    pub fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Scalar { text, is_plain: true, .. } => resolve(text),
            Kind::Scalar { text, .. } => (&**text).into(),
            Kind::List(items) => Value::List(items.iter().map(Self::to_value).collect()),
            Kind::Map(entries) => {
                // The parser has refused a key that is there twice.
                let names = Names::new(entries.iter().map(|entry| &*entry.key)).unwrap_or_default();
                names.record(entries.iter().map(|entry| entry.value.to_value()).collect()).into()
            }
        }
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// What a plain scalar is where any kind would do. `007` and `+49` stay text, and so lose nothing.
pub(super) fn resolve(text: &str) -> Value {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_number =
        matches!(unsigned.as_bytes(), [b'0'] | [b'0', b'.' | b'e' | b'E', ..] | [b'1'..=b'9', ..]);
    // YAML also takes `1.`, which JSON does not.
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
    let number = || JsonParser::default().parse(text).ok().or_else(float);
    match text {
        _ if is_null(text) => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => is_number
            .then(number)
            .flatten()
            .filter(|it| it.as_float().is_some_and(f64::is_finite))
            .unwrap_or_else(|| text.into()),
    }
}
