//! Values from JSON, for every reader and connector.
//!
//! Numbers keep their digits. Records of one shape share their names, at every depth.

use std::fmt::Display;
use std::sync::Arc;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{Names, Record, Text, Value, number};

const MAX_DEPTH: usize = 127;

/// The keys that the last object in one place had, and the shapes of its values.
#[derive(Clone, Default)]
struct Shape {
    names: Option<Names>,
    inner: Vec<Shape>,
}

/// Parses documents that are mostly alike. What it has parsed changes no later result.
#[derive(Clone, Default)]
pub(crate) struct JsonParser {
    shape: Shape,
    /// The stage's `nulls`, if it has such a setting: text, or a bare `NaN`, that means null.
    nulls: Option<Arc<[Text]>>,
}

#[cfg_attr(not(feature = "config"), allow(dead_code))]
impl JsonParser {
    pub fn with_nulls(nulls: &[Text]) -> Self {
        Self { shape: Shape::default(), nulls: Some(nulls.into()) }
    }

    pub fn parse(&mut self, text: &str) -> Result<Value, String> {
        self.whole(text, |from, first, shape| from.value(first, shape, MAX_DEPTH))
    }

    /// Spares the record the box that it has in a value.
    pub fn parse_object(&mut self, text: &str) -> Result<Record, String> {
        self.whole(text, |from, first, shape| match first {
            Peek::Object => from.object(shape, MAX_DEPTH - 1),
            _ => {
                let found = from.value(first, shape, MAX_DEPTH)?;
                Err(fault(0, format_args!("expected an object, found {}", found.kind())))
            }
        })
    }

    #[inline]
    fn whole<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Document<'_>, Peek, &mut Shape) -> Parsed<T>,
    ) -> Result<T, String> {
        let json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let mut from = Document { text, json, nulls: self.nulls.as_deref() };
        let value = (|| {
            let first = from.json.peek()?;
            let value = read(&mut from, first, &mut self.shape)?;
            from.json.finish()?;
            Ok(value)
        })();
        value.map_err(|Fault(fault)| {
            let (index, why) = *fault;
            let at = from.json.error_position(index);
            match (at.line, at.column.max(1)) {
                (1, column) => format!("column {column}: bad JSON: {why}"),
                (line, column) => format!("line {line}, column {column}: bad JSON: {why}"),
            }
        })
    }
}

/// Where it is, and why.
struct Fault(Box<(usize, String)>);

type Parsed<T> = Result<T, Fault>;

const TOO_LONG: &str = "a number has more than 4,300 digits before its point, or an exponent past \
    32 bits. Put it in quotes";

#[cold]
fn fault(index: usize, why: impl Display) -> Fault {
    Fault(Box::new((index, why.to_string())))
}

impl From<JiterError> for Fault {
    #[cold]
    fn from(JiterError { error_type, index }: JiterError) -> Self {
        use JsonErrorType::{
            LoneLeadingSurrogateInHexEscape, NumberOutOfRange, UnexpectedEndOfHexEscape,
        };
        match error_type {
            JiterErrorType::JsonError(
                LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape,
            ) => fault(index, "a `\\u` escape is a lone surrogate, which is half of a character"),
            JiterErrorType::JsonError(NumberOutOfRange) => fault(index, TOO_LONG),
            other => fault(index, other),
        }
    }
}

struct Document<'t> {
    text: &'t str,
    json: Jiter<'t>,
    nulls: Option<&'t [Text]>,
}

fn is_among(nulls: Option<&[Text]>, text: &str) -> bool {
    nulls.is_some_and(|nulls| nulls.iter().any(|null| **null == *text))
}

impl Document<'_> {
    /// `depth` is how many lists and objects may yet be opened.
    #[inline]
    fn value(&mut self, first: Peek, shape: &mut Shape, depth: usize) -> Parsed<Value> {
        Ok(match first {
            Peek::String => match self.json.known_str()? {
                text if is_among(self.nulls, text) => Value::Null,
                text => text.into(),
            },
            Peek::Null => self.json.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => self.json.known_bool(first)?.into(),
            Peek::Array | Peek::Object if depth == 0 => {
                let why = format_args!("it nests more than {MAX_DEPTH} deep");
                return Err(fault(self.json.current_index(), why));
            }
            Peek::Array => self.list(shape, depth - 1)?,
            Peek::Object => self.object(shape, depth - 1)?.into(),
            _ => self.number(first)?,
        })
    }

    #[inline]
    fn number(&mut self, first: Peek) -> Parsed<Value> {
        let start = self.json.current_index();
        self.json.known_number_bytes(first)?;
        let token = &self.text[start..self.json.current_index()];
        if is_among(self.nulls, token) {
            Ok(Value::Null)
        } else if token.ends_with(['N', 'y']) {
            let help = self.nulls.map_or("", |_| ". To read it as null, list it in `nulls`");
            Err(fault(start, format_args!("JSON has no number `{token}`{help}")))
        } else {
            number::from_token(token).ok_or_else(|| fault(start, TOO_LONG))
        }
    }

    fn list(&mut self, shape: &mut Shape, depth: usize) -> Parsed<Value> {
        let (mut values, mut next) = (Vec::new(), self.json.known_array()?);
        while let Some(first) = next {
            values.push(self.value(first, shape, depth)?);
            next = self.json.array_step()?;
        }
        Ok(values.into())
    }

    fn object(&mut self, Shape { names, inner }: &mut Shape, depth: usize) -> Parsed<Record> {
        let known = &*names.get_or_insert_default();
        let mut values = Vec::with_capacity(known.len());
        // Filled from the first key that differs.
        let mut keys: Vec<Text> = Vec::new();
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            let index = values.len();
            if !keys.is_empty() {
                keys.push(key.into());
            } else if known.get(index).is_none_or(|expected| **expected != *key) {
                keys.extend(known[..index].iter().cloned().chain([key.into()]));
            }
            if inner.len() == index {
                inner.push(Shape::default());
            }
            let first = self.json.peek()?;
            values.push(self.value(first, &mut inner[index], depth)?);
            next = self.json.next_key()?;
        }
        if keys.is_empty() {
            if values.len() == known.len() {
                return Ok(known.record(values));
            }
            keys.extend_from_slice(&known[..values.len()]);
        }
        inner.truncate(values.len());
        let fresh = Names::new(keys).map_err(|twice| {
            let name: String = twice.name().chars().take(60).collect();
            fault(self.json.current_index() - 1, format_args!("`{name}` is there twice"))
        })?;
        Ok(names.insert(fresh).record(values))
    }
}
