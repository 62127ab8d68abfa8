//! From a value to the text that PostgreSQL reads as that value, whatever the session's `TimeZone`
//! and `DateStyle`. What a column would change without a word is an error.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use bytes::BytesMut;
use jiff::civil;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::decode::by_digits;
use super::rounding::{fits_float, fits_places};
use crate::config::Footprint;
use crate::connect::postgres::Misfit;
use crate::data::formats::quote;
use crate::data::formats::times::Times;
use crate::extend::BoxError;
use crate::record::time::to_utc;
use crate::record::{Decimal, Value};

/// What the server takes in place of a date or a time.
const WORDS: [&str; 8] =
    ["infinity", "+infinity", "-infinity", "epoch", "now", "today", "tomorrow", "yesterday"];
const MOST_SECOND_PLACES: i32 = 6;

/// Where a value goes: to a column, or to a parameter of a query.
#[derive(Debug)]
pub(super) struct Target {
    /// For messages.
    pub name: String,
    /// The server's code for the numbers in `numeric(10, 2)` or `timestamp(3)`.
    pub modifier: Option<i32>,
    pub allow_rounding: bool,
}

#[derive(Debug)]
pub(super) struct Cell(pub Value, pub Arc<Target>);

impl ToSql for Cell {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Self(value, target) = self;
        if let Value::Null = value {
            return Ok(IsNull::Yes);
        }
        let misfit = |why| Misfit(format!("{}: {why}", target.name));
        out.extend_from_slice(target.literal(value, ty).map_err(misfit)?.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl Footprint for Cell {
    fn footprint(&self) -> usize {
        self.0.footprint()
    }
}

impl Target {
    fn literal<'v>(&self, value: &'v Value, ty: &Type) -> Result<Cow<'v, str>, String> {
        let ty = base(ty);
        Ok(Cow::Owned(match (value, ty.kind()) {
            _ if is_json(ty) => serde_json::to_string(value).map_err(|why| why.to_string())?,
            (Value::List(items), Kind::Array(member)) => self.array(items, member)?,
            (Value::Array(array), Kind::Array(_)) => {
                self.literal(&as_lists(array.shape(), array.values()), ty)?.into_owned()
            }
            (
                Value::Text(text),
                Kind::Array(member) | Kind::Range(member) | Kind::Multirange(member),
            ) if is_checked(member) => self.written_out(text, member)?,
            (Value::Text(text), _) if *ty == Type::BYTEA => format!("\\x{}", hex(text.as_bytes())),
            _ => return self.scalar(value, ty),
        }))
    }

    fn array(&self, items: &[Value], member: &Type) -> Result<String, String> {
        let holds_lists = is_json(base(member)) || matches!(base(member).kind(), Kind::Array(_));
        let element = |item: &Value| match item {
            Value::Null => Ok("NULL".to_owned()),
            Value::List(row) if !holds_lists && row.is_empty() => {
                Err("an array cannot hold an empty list. Use a column of `jsonb`".to_owned())
            }
            Value::List(row) if !holds_lists => self.array(row, member),
            _ => self.literal(item, member).map(|text| quoted(&text)),
        };
        Ok(format!("{{{}}}", items.iter().map(element).collect::<Result<Vec<_>, _>>()?.join(",")))
    }

    /// An array or a range in the server's own spelling, with each member treated as any value.
    fn written_out(&self, text: &str, member: &Type) -> Result<String, String> {
        const MARKS: [char; 7] = ['{', '}', '[', ']', '(', ')', ','];
        let mut all = String::new();
        for piece in text.split_inclusive(MARKS) {
            let written = piece.trim_end_matches(MARKS);
            let item = written.trim().trim_matches('"');
            if ["", "null", "empty"].iter().any(|word| word.eq_ignore_ascii_case(item)) {
                all += piece;
            } else {
                all.extend([
                    &quoted(&self.literal(&item.into(), member)?),
                    &piece[written.len()..],
                ]);
            }
        }
        Ok(all)
    }

    fn scalar<'v>(&self, value: &'v Value, ty: &Type) -> Result<Cow<'v, str>, String> {
        let text = spelling(value)?;
        let refuse = |why: &str| format!("{} {why}", quote(&text));
        let check = |fits: bool| match fits || self.allow_rounding {
            true => Ok(()),
            false => Err(refuse(&format!(
                "has more digits than this `{}` keeps. Round it first, or set `allow_rounding: true`",
                sql_name(ty)
            ))),
        };
        let seconds = self.modifier.unwrap_or(MOST_SECOND_PLACES);
        match ty.name() {
            "date" | "timestamp" | "timestamptz" if is_word(value) => {}
            "date" => {
                let day = Times::default().date_of(value).map_err(|why| match value {
                    Value::Time(_) => refuse(
                        "is not midnight in UTC, so its day is in doubt. Give the field the type \
                         `date`, in the reader's `types` or in a `convert` stage",
                    ),
                    _ => refuse(&needs_convert("date", &why)),
                })?;
                return Ok(with_era(day.0, "").into());
            }
            "timestamp" | "timestamptz" => {
                let time = Times::default().time_of(value);
                let time = time.map_err(|why| refuse(&needs_convert("time", &why)))?;
                let utc = to_utc(time).ok_or("a time is past the year 9999")?;
                let clock = format!(" {}+00", utc.time());
                check(second_places(&clock) <= seconds)?;
                return Ok(with_era(utc.date(), &clock).into());
            }
            "time" if text.contains(['+', '-']) => {
                return Err(refuse("has a day or an offset, which a column of `time` would lose"));
            }
            "time" | "timetz" => check(second_places(&text) <= seconds)?,
            "numeric" => {
                let number = number(value).ok_or_else(|| refuse("is no finite number"))?;
                // The low 11 bits, with a sign.
                let places = self.modifier.map(|modifier| (modifier - 4) << 21 >> 21);
                check(places.is_none_or(|places| fits_places(value, &number, places)))?;
            }
            "money" => check(number(value).is_none_or(|number| fits_places(value, &number, 2)))?,
            "float8" if matches!(value, Value::Float(_)) => {}
            "float4" | "float8" => {
                let is_single = *ty == Type::FLOAT4;
                check(number(value).is_none_or(|number| fits_float(value, &number, is_single)))?;
            }
            // The server takes neither `2.0` nor `1e3` for these.
            "int2" | "int4" | "int8" | "oid" | "bool"
                if matches!(value.kind(), "float" | "decimal") =>
            {
                let whole = text.parse().ok().and_then(|number: Decimal| number.to_i128());
                return Ok(whole.map_or(text, |whole| whole.to_string().into()));
            }
            _ => {}
        }
        Ok(text)
    }
}

fn base(ty: &Type) -> &Type {
    if let Kind::Domain(inner) = ty.kind() { base(inner) } else { ty }
}

fn is_json(ty: &Type) -> bool {
    [Type::JSON, Type::JSONB].contains(ty)
}

fn is_checked(ty: &Type) -> bool {
    matches!(
        base(ty).name(),
        "date" | "timestamp" | "timestamptz" | "numeric" | "float4" | "float8"
    )
}

fn sql_name(ty: &Type) -> &str {
    match ty.name() {
        "float4" => "real",
        "float8" => "double precision",
        name => name,
    }
}

/// As in JSON, but with no quotes.
fn spelling(value: &Value) -> Result<Cow<'_, str>, String> {
    Ok(match value {
        Value::Text(text) => Cow::Borrowed(text),
        Value::Bytes(bytes) => format!("\\x{}", hex(bytes)).into(),
        Value::Float(float) if !float.is_finite() => float.to_string().into(),
        _ => {
            let json = serde_json::to_string(value).map_err(|why| why.to_string())?;
            if json.starts_with('"') { json.trim_matches('"').to_owned() } else { json }.into()
        }
    })
}

fn number(value: &Value) -> Option<Decimal> {
    value.as_text().map_or_else(|| value.to_decimal(), |text| text.trim().parse().ok())
}

fn is_word(value: &Value) -> bool {
    value.as_text().is_some_and(|text| WORDS.iter().any(|it| it.eq_ignore_ascii_case(text.trim())))
}

fn needs_convert(kind: &str, why: &str) -> String {
    format!("needs a `convert` stage that gives it the type `{kind}`, since it {why}")
}

fn second_places(clock: &str) -> i32 {
    let (_, rest) = clock.split_once('.').unwrap_or_default();
    let fraction = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    fraction.trim_end_matches('0').len() as i32
}

/// The server has no year 0.
fn with_era(date: civil::Date, clock: &str) -> String {
    let (year, era) = if date.year() > 0 { (date.year(), "") } else { (1 - date.year(), " BC") };
    format!("{year:04}-{:02}-{:02}{clock}{era}", date.month(), date.day())
}

fn as_lists(shape: &[usize], values: &[f32]) -> Value {
    let [length, inner @ ..] = shape else { return values.first().copied().map(by_digits).into() };
    let step = values.len().checked_div(*length).unwrap_or(0);
    Value::List((0..*length).map(|at| as_lists(inner, &values[at * step..][..step])).collect())
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}
