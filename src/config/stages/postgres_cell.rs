//! A value as PostgreSQL sends and takes it.

use std::fmt::Write;
use std::time::SystemTime;

use bytes::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::config::footprint::Footprint;
use crate::error::BoxError;
use crate::record::Value;

#[derive(Debug)]
pub(super) struct Cell(pub Value);

impl<'a> FromSql<'a> for Cell {
    fn from_sql(ty: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(match (ty.name(), ty.kind()) {
            (_, Kind::Array(_)) => {
                Value::List(Vec::<Self>::from_sql(ty, raw)?.into_iter().map(|it| it.0).collect())
            }
            (_, Kind::Domain(base)) => return Self::from_sql(base, raw),
            (_, Kind::Enum(_)) => str::from_utf8(raw)?.into(),
            ("bool", _) => bool::from_sql(ty, raw)?.into(),
            ("int2", _) => i32::from(i16::from_sql(ty, raw)?).into(),
            ("int4", _) => i32::from_sql(ty, raw)?.into(),
            ("int8", _) => i64::from_sql(ty, raw)?.into(),
            // By way of its digits, so that 0.1 stays 0.1.
            ("float4", _) => f32::from_sql(ty, raw)?.to_string().parse::<f64>()?.into(),
            ("float8", _) => f64::from_sql(ty, raw)?.into(),
            ("bytea", _) => Value::Bytes(raw.into()),
            ("timestamp" | "timestamptz", _) => {
                let time = SystemTime::from_sql(ty, raw)?;
                let why = "it is infinite, or past the year 9999: cast it by `::text`";
                jiff::Timestamp::try_from(time).map(|_| time).map_err(|_| why)?.into()
            }
            ("date", _) => {
                let days = jiff::Span::new().try_days(i32::from_sql(ty, raw)?)?;
                jiff::civil::date(2000, 1, 1).checked_add(days)?.to_string().into()
            }
            ("uuid", _) if raw.len() == 16 => {
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&raw[part])).join("-").into()
            }
            ("json", _) => serde_json::from_slice(raw)?,
            // Its first byte is a version.
            ("jsonb", _) => serde_json::from_slice(raw.get(1..).unwrap_or_default())?,
            _ if <&str as FromSql>::accepts(ty) => <&str>::from_sql(ty, raw)?.into(),
            _ => {
                return Err(
                    format!("a record has no {ty}: cast it, as by `::text` or `::float8`").into()
                );
            }
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// It goes as text, which the server reads as whatever type the column has.
impl ToSql for Cell {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        if self.0 == Value::Null {
            return Ok(IsNull::Yes);
        }
        out.extend_from_slice(literal(&self.0, ty)?.as_bytes());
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

fn literal(value: &Value, ty: &Type) -> Result<String, BoxError> {
    Ok(match (value, ty.kind()) {
        (_, Kind::Domain(base)) => literal(value, base)?,
        _ if [Type::JSON, Type::JSONB].contains(ty) => serde_json::to_string(value)?,
        (Value::List(all), Kind::Array(member)) => {
            let quoted =
                |text: String| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            let element = |value: &Value| match value {
                Value::Null => Ok("NULL".to_owned()),
                _ => literal(value, member).map(quoted),
            };
            format!("{{{}}}", all.iter().map(element).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        (Value::Text(text), _) if *ty == Type::BYTEA => format!("\\x{}", hex(text.as_bytes())),
        (Value::Text(text), _) => text.to_string(),
        (Value::Bytes(bytes), _) => format!("\\x{}", hex(bytes)),
        (Value::Float(float), _) => float.to_string(),
        (Value::Time(time), _) => jiff::Timestamp::try_from(*time)?.to_string(),
        _ => serde_json::to_string(value)?,
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}

impl Footprint for Cell {
    fn footprint(&self) -> usize {
        self.0.footprint()
    }
}
