//! Values from JSON, for every reader and connector.
//!
//! Numbers keep their digits. Records of one shape share their names, at every depth.

use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::nested::parents;
use super::{Names, Number, Record, Text, Value};

const MAX_DEPTH: usize = 127;
/// So many kinds of object can take turns, and still share their names.
const MOST_EARLIER: usize = 8;

/// The keys that the last object in one place had, and the shapes of its values.
#[derive(Clone, Default)]
struct Shape {
    names: Option<Names>,
    /// Which of them are only checked. It is empty if none is.
    skipped: Vec<bool>,
    /// Others that objects in this place have had, the latest last.
    earlier: Vec<Names>,
    inner: Vec<Shape>,
}

/// Parses documents that are mostly alike. What it has parsed changes no later result.
#[derive(Clone, Default)]
pub(crate) struct JsonParser {
    shape: Shape,
    /// The stage's `nulls`, if it has such a setting: text, or a bare `NaN`, that means null.
    nulls: Option<Arc<[Text]>>,
    wanted: Option<Arc<[Text]>>,
}

#[cfg_attr(not(feature = "config"), allow(dead_code))]
impl JsonParser {
    pub fn with_nulls(nulls: &[Text]) -> Self {
        Self { nulls: Some(nulls.into()), ..Self::default() }
    }

    /// A parser that gives null for the other fields of an outermost object, but still checks them.
    pub fn only(&self, wanted: Option<&[Text]>) -> Self {
        let with_parents = |name| parents(name).chain([name]).map(Text::from);
        let wanted =
            wanted.map(|all| all.iter().map(Text::as_str).flat_map(with_parents).collect());
        Self { shape: Shape::default(), nulls: self.nulls.clone(), wanted }
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| !nulls.is_empty())
    }

    pub fn parse(&mut self, text: &str) -> Result<Value, String> {
        self.whole(text, |from, first, shape| from.outermost(first, shape))
    }

    /// Spares the record the box that it has in a value.
    pub fn parse_object(&mut self, text: &str) -> Result<Record, String> {
        let mut record = self.shape.names.get_or_insert_default().record(Vec::new());
        self.parse_into(text, &mut record).map(|()| record)
    }

    /// The same, in the memory of `record`. After an error that is fit only to be parsed into again.
    #[inline]
    pub fn parse_into(&mut self, text: &str, record: &mut Record) -> Result<(), String> {
        self.whole(text, |from, first, shape| {
            if first != Peek::Object {
                let found = from.outermost(first, shape)?;
                return Err(fault(0, format_args!("expected an object, found {}", found.kind())));
            }
            record.values.clear();
            let names = from.object::<true>(shape, MAX_DEPTH - 1, &mut record.values)?;
            if !record.names.is_same(names) {
                record.names = names.clone();
            }
            Ok(())
        })
    }

    #[inline]
    fn whole<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Document<'_>, Peek, &mut Shape) -> Parsed<T>,
    ) -> Result<T, String> {
        let wanted = self.wanted.as_deref();
        let json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let mut from = Document { text, json, nulls: self.nulls.as_deref(), wanted };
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
    wanted: Option<&'t [Text]>,
}

fn is_among(nulls: Option<&[Text]>, text: &str) -> bool {
    nulls.is_some_and(|nulls| nulls.iter().any(|null| **null == *text))
}

impl Document<'_> {
    fn outermost(&mut self, first: Peek, shape: &mut Shape) -> Parsed<Value> {
        let mut value = Value::Null;
        self.value::<true>(first, shape, MAX_DEPTH, &mut value).map(|()| value)
    }

    /// `depth` is how many lists and objects may yet be opened. Unless `BUILDS`, it finds the same
    /// faults, and leaves `null` as it is.
    #[inline(always)]
    fn value<const BUILDS: bool>(
        &mut self,
        first: Peek,
        shape: &mut Shape,
        depth: usize,
        null: &mut Value,
    ) -> Parsed<()> {
        match first {
            Peek::String => match self.json.known_str()? {
                text if !BUILDS || is_among(self.nulls, text) => {}
                text => null.put(|| text.into()),
            },
            Peek::Null => self.json.known_null()?,
            Peek::True | Peek::False => {
                let bool = self.json.known_bool(first)?;
                null.put(|| BUILDS.then_some(bool).into());
            }
            Peek::Array | Peek::Object if depth == 0 => {
                let why = format_args!("it nests more than {MAX_DEPTH} deep");
                return Err(fault(self.json.current_index(), why));
            }
            Peek::Array => {
                let values = self.list::<BUILDS>(shape, depth - 1)?;
                if BUILDS {
                    null.put(|| values.into());
                }
            }
            Peek::Object => {
                let mut values = Vec::new();
                let names = self.object::<BUILDS>(shape, depth - 1, &mut values)?;
                if BUILDS {
                    *null = names.record(values).into();
                }
            }
            _ => self.number::<BUILDS>(first, null)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn number<const BUILDS: bool>(&mut self, first: Peek, null: &mut Value) -> Parsed<()> {
        /// It has no room for too many digits, or for too large an exponent.
        const SHORT: usize = 11;
        let start = self.json.current_index();
        self.json.known_number_bytes(first)?;
        let token = &self.text[start..self.json.current_index()];
        if is_among(self.nulls, token) {
            return Ok(());
        } else if matches!(token.as_bytes().last(), Some(b'N' | b'y')) {
            let help = self.nulls.map_or("", |_| ". To read it as null, list it in `nulls`");
            return Err(fault(start, format_args!("JSON has no number `{token}`{help}")));
        } else if !BUILDS && token.len() <= SHORT {
            return Ok(());
        }
        match token.parse() {
            Ok(int) if BUILDS && token != "-0" => null.put(|| Value::Int(int)),
            _ => match from_token(token).ok_or_else(|| fault(start, TOO_LONG))? {
                number if BUILDS => null.put(|| number),
                _ => {}
            },
        }
        Ok(())
    }

    fn list<const BUILDS: bool>(&mut self, shape: &mut Shape, depth: usize) -> Parsed<Vec<Value>> {
        let (mut values, mut next) = (Vec::new(), self.json.known_array()?);
        while let Some(first) = next {
            self.next_value::<BUILDS>(first, shape, depth, &mut values)?;
            next = self.json.array_step()?;
        }
        Ok(values)
    }

    #[inline(always)]
    fn next_value<const BUILDS: bool>(
        &mut self,
        first: Peek,
        shape: &mut Shape,
        depth: usize,
        values: &mut Vec<Value>,
    ) -> Parsed<()> {
        if !BUILDS {
            return self.value::<false>(first, shape, depth, &mut ManuallyDrop::new(Value::Null));
        }
        values.push(Value::Null);
        let last = values.len() - 1;
        self.value::<true>(first, shape, depth, &mut values[last])
    }

    fn object<'s, const BUILDS: bool>(
        &mut self,
        shape: &'s mut Shape,
        depth: usize,
        values: &mut Vec<Value>,
    ) -> Parsed<&'s Names> {
        let wanted = self.wanted.filter(|_| depth == MAX_DEPTH - 1);
        let is_skipped = |key: &Text| wanted.is_some_and(|wanted| !wanted.contains(key));
        let Shape { names, skipped, earlier, inner } = shape;
        let known = names.get_or_insert_default();
        values.reserve_exact(if BUILDS { known.len() } else { 0 });
        // Filled from the first key that differs.
        let mut keys: Vec<Text> = Vec::new();
        let (mut next, mut index) = (self.json.known_object()?, 0);
        while let Some(key) = next {
            if !keys.is_empty() || known.get(index).is_none_or(|it| **it != *key) {
                let before = if keys.is_empty() { &known[..index] } else { &[] };
                keys.extend(before.iter().cloned().chain([key.into()]));
            }
            if inner.len() == index {
                inner.push(Shape::default());
            }
            let (first, shape) = (self.json.peek()?, &mut inner[index]);
            if BUILDS && keys.last().map_or(skipped.get(index) == Some(&true), is_skipped) {
                values.push(Value::Null);
                self.next_value::<false>(first, shape, depth, values)?;
            } else {
                self.next_value::<BUILDS>(first, shape, depth, values)?;
            }
            (next, index) = (self.json.next_key()?, index + 1);
        }
        if keys.is_empty() {
            if index == known.len() {
                return Ok(known);
            }
            keys.extend_from_slice(&known[..index]);
        }
        inner.truncate(index);
        let fresh = match earlier.iter().rposition(|names| **names == *keys) {
            Some(at) => earlier.remove(at),
            None => Names::new(keys).map_err(|twice| {
                let name: String = twice.name().chars().take(60).collect();
                fault(self.json.current_index() - 1, format_args!("`{name}` is there twice"))
            })?,
        };
        skipped.clear();
        skipped.extend(wanted.iter().flat_map(|_| fresh.iter().map(is_skipped)));
        earlier.drain(..earlier.len().saturating_sub(MOST_EARLIER - 1));
        earlier.push(std::mem::replace(known, fresh));
        Ok(known)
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
