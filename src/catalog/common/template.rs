//! A path or a URL with fields in it, as in `out/{shop}/{time:%Y-%m-%d}.csv`.
//!
//! A field's text is percent-encoded, so it stays one name, or one value of a query.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;

use crate::data::formats::times::Times;
use crate::data::formats::{TimeWriter, plain_text};
use crate::extend::system_time;
use crate::record::{Field, Record, Value};

/// How the text of fields goes into it.
#[derive(Clone, Copy)]
pub struct Escaping {
    /// Whether a character may stand as it is. A dot at the start never does.
    pub keeps: fn(char) -> bool,
    /// What stands for null, unless that is an error.
    pub null: Option<&'static str>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Field(Field),
    Time(Box<TimePiece>),
}

#[derive(Clone)]
struct TimePiece {
    /// `None` for the clock.
    field: Option<Field>,
    reader: Times,
    writer: TimeWriter,
    /// Records that follow each other often have the same.
    last: (SystemTime, String),
}

#[derive(Clone)]
pub struct Template(Vec<Piece>);

impl Template {
    /// `{{` and `}}` are braces. Times are written, and those with no offset read, in `zone`.
    pub fn parse(mut text: &str, zone: Option<&TimeZone>) -> Result<Self, String> {
        let (mut pieces, mut plain) = (Vec::new(), String::new());
        while let Some(at) = text.find(['{', '}']) {
            let (brace, rest) = text[at..].split_at(1);
            plain.push_str(&text[..at]);
            if let Some(rest) = rest.strip_prefix(brace) {
                (plain, text) = (plain + brace, rest);
                continue;
            }
            let inside = rest.split_once('}').filter(|it| brace == "{" && !it.0.is_empty());
            let (inside, rest) =
                inside.ok_or("a brace is not one of `{field}`. For a brace itself, write two")?;
            pieces.extend([Piece::Text(std::mem::take(&mut plain)), Piece::of(inside, zone)?]);
            text = rest;
        }
        pieces.push(Piece::Text(plain + text));
        Ok(Self(pieces))
    }

    /// The text before its first field.
    pub fn start(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    pub fn is_fixed(&self) -> bool {
        self.0.len() == 1
    }

    /// Adds its text for this record to `out`.
    pub fn fill(&mut self, record: &Record, how: Escaping, out: &mut String) -> Result<(), String> {
        for piece in &mut self.0 {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Field(field) => match field.require(record)? {
                    Value::Null => out.push_str(null(field, how)?),
                    value @ (Value::List(_)
                    | Value::Record(_)
                    | Value::Array(_)
                    | Value::Image(_)) => {
                        let (name, kind) = (field.name(), value.kind());
                        return Err(format!(
                            "the field `{name}` is {kind}, and must be one plain value"
                        ));
                    }
                    // It would name the folder that it is in.
                    Value::Text(text)
                        if text.is_empty() && how.null.is_none() && out.ends_with('/') =>
                    {
                        return Err(format!("the field `{}` is empty", field.name()));
                    }
                    value => escape(&plain_text(value)?, how, out),
                },
                Piece::Time(time) => out.push_str(time.text(record, how)?),
            }
        }
        Ok(())
    }
}

fn null(field: &Field, how: Escaping) -> Result<&'static str, String> {
    how.null.ok_or_else(|| format!("the field `{}` is null", field.name()))
}

fn escape(text: &str, how: Escaping, out: &mut String) {
    for (at, c) in text.char_indices() {
        if (how.keeps)(c) && (at, c) != (0, '.') {
            out.push(c);
        } else {
            c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(out, "%{byte:02X}"));
        }
    }
}

impl Piece {
    fn of(inside: &str, zone: Option<&TimeZone>) -> Result<Self, String> {
        let Some((name, pattern)) = inside.split_once(':').filter(|it| it.1.contains('%')) else {
            return Ok(Self::Field(Field::new(inside)));
        };
        let reader = Times { zone: zone.cloned().or(Some(TimeZone::UTC)), ..Times::default() };
        let writer = TimeWriter::new(Some(pattern), zone.cloned())?;
        let last = (UNIX_EPOCH, plain_text(&writer.text(UNIX_EPOCH)?)?.into_owned());
        let field = Some(name).filter(|name| !name.is_empty()).map(Field::new);
        Ok(Self::Time(Box::new(TimePiece { field, reader, writer, last })))
    }
}

impl TimePiece {
    fn text(&mut self, record: &Record, how: Escaping) -> Result<&str, String> {
        let time = match &mut self.field {
            None => system_time(),
            Some(field) => match field.require(record)? {
                Value::Null => return null(field, how),
                value => self.reader.time_of(value).map_err(|_| {
                    let (name, shown) = (field.name(), value.abridged(60));
                    format!(
                        "{shown} in the field `{name}` is no time. Give it that type with `convert`"
                    )
                })?,
            },
        };
        if time != self.last.0 {
            self.last = (time, plain_text(&self.writer.text(time)?)?.into_owned());
        }
        Ok(&self.last.1)
    }
}
