//! Values from JSON, for every reader and connector.
//!
//! Numbers keep their digits. Records of one shape share their names, at every depth.

use std::fmt::Display;
use std::sync::Arc;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{Names, Number, Record, Text, Value};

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
            from_token(token).ok_or_else(|| fault(start, TOO_LONG))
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

/// The value that is written as `token`, which JSON's grammar allows. `None` past the limits.
#[inline]
pub(super) fn from_token(token: &str) -> Option<Value> {
    let exponent = token.bytes().position(|byte| byte | 0x20 == b'e');
    if exponent.is_none() && token != "-0" && !token.as_bytes().contains(&b'.') {
        let int = token.parse().map(Value::Int).or_else(|_| token.parse().map(Value::BigInt));
        return int.ok().or_else(|| token.parse().ok().map(Value::Decimal));
    }
    let float: f64 = token.parse().ok()?;
    let is_own = match exponent {
        // Any 15 digits come back from a float.
        None if token.len() <= 16 && float.abs() >= 1e-4 => {
            !token.ends_with('0') || token.ends_with(".0")
        }
        Some(at) if token[at + 1..].parse::<i32>().is_err() => return None,
        _ => is_written_as(float, token),
    };
    Some(match is_own {
        true => Value::Float(float),
        false => Value::Number(Number::new(float, token)),
    })
}

fn is_written_as(float: f64, token: &str) -> bool {
    let mut written = std::io::Cursor::new([0; 32]);
    serde_json::to_writer(&mut written, &float).is_ok()
        && written.get_ref()[..written.position() as usize] == *token.as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_token_is_written_with_its_digits() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..20_000 {
            let mut digits = |most| -> String {
                let count = random.usize(1..=most);
                (0..count).map(|_| *random.choice(b"0000123456789").unwrap() as char).collect()
            };
            let (whole, fraction, exponent) = (digits(22), digits(18), digits(3));
            let whole = match whole[random.usize(..whole.len())..].trim_start_matches('0') {
                "" => "0".to_owned(),
                whole => whole.to_owned(),
            };
            let token = match random.u8(..6) {
                0 => whole,
                1 => format!("-{whole}"),
                2 => format!(
                    "{whole}.{fraction}{}{exponent}",
                    random.choice(["e", "E", "e-", "e+"]).unwrap()
                ),
                3 => format!("-0.{fraction}"),
                _ => format!("{whole}.{fraction}"),
            };
            assert_eq!(from_token(&token).unwrap().to_string(), token);
        }
    }
}
