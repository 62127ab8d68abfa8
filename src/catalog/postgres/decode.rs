//! From PostgreSQL's binary form to a value. That form depends on no setting of the session.

use std::fmt::Write;

use bytes::Buf;
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use tokio_postgres::types::{FromSql, Kind, Type};

use super::encode::hex;
use crate::extend::BoxError;
use crate::record::json::JsonParser;
use crate::record::time::from_utc;
use crate::record::{Date, Decimal, Value};

const EPOCH: DateTime = civil::datetime(2000, 1, 1, 0, 0, 0, 0);
const OUT_OF_RANGE: &str = "it is infinite, or past the year 9999: cast it by `::text`";

/// A cell of any type, as it came.
pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub(super) fn decode(ty: &Type, raw: &[u8], json: &mut JsonParser) -> Result<Value, BoxError> {
    Ok(match (ty.name(), ty.kind()) {
        (_, Kind::Array(member)) => array(member, raw, json)?,
        (_, Kind::Domain(base)) => decode(base, raw, json)?,
        (_, Kind::Enum(_)) => str::from_utf8(raw)?.into(),
        ("bool", _) => bool::from_sql(ty, raw)?.into(),
        ("int2", _) => i32::from(i16::from_sql(ty, raw)?).into(),
        ("int4", _) => i32::from_sql(ty, raw)?.into(),
        ("int8", _) => i64::from_sql(ty, raw)?.into(),
        ("float4", _) => by_digits(f32::from_sql(ty, raw)?).into(),
        ("float8", _) => f64::from_sql(ty, raw)?.into(),
        ("numeric", _) => numeric(raw)?.into(),
        ("bytea", _) => Value::Bytes(raw.into()),
        ("timestamp" | "timestamptz", _) => {
            let utc = EPOCH.checked_add(SignedDuration::from_micros(i64::from_sql(ty, raw)?));
            utc.ok().and_then(from_utc).ok_or(OUT_OF_RANGE)?.into()
        }
        ("date", _) => {
            let since = SignedDuration::from_hours(24 * i64::from(i32::from_sql(ty, raw)?));
            Date(EPOCH.checked_add(since).map_err(|_| OUT_OF_RANGE)?.date()).into()
        }
        ("uuid", _) if raw.len() == 16 => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&raw[part])).join("-").into()
        }
        ("json", _) => json.parse(str::from_utf8(raw)?)?,
        // Its first byte is a version.
        ("jsonb", _) => json.parse(str::from_utf8(raw.get(1..).unwrap_or_default())?)?,
        _ if <&str as FromSql>::accepts(ty) => <&str>::from_sql(ty, raw)?.into(),
        _ => return Err(format!("a record has no {ty}: cast it, as by `::text`").into()),
    })
}

/// So that 0.1 stays 0.1.
pub(super) fn by_digits(float: f32) -> f64 {
    float.to_string().parse().unwrap_or(float.into())
}

/// It comes as groups of four digits, with the power of 10,000 that the first one stands for.
fn numeric(mut raw: &[u8]) -> Result<Decimal, BoxError> {
    let (_count, power) = (raw.try_get_u16()?, isize::from(raw.try_get_i16()?));
    let sign = match raw.try_get_u16()? {
        0 => "",
        0x4000 => "-",
        0xc000 => return Err("it is NaN, which is no decimal: use `nullif`, or `::text`".into()),
        _ => return Err("it is infinite, which no decimal is: use `nullif`, or `::text`".into()),
    };
    let places = usize::from(raw.try_get_u16()?);
    let groups = |first: isize, count: usize| {
        (first..).take(count).fold(String::new(), |mut digits, at| {
            let group = usize::try_from(at).ok().and_then(|at| raw.as_chunks().0.get(at));
            let _ = write!(digits, "{:04}", group.copied().map_or(0, u16::from_be_bytes));
            digits
        })
    };
    let whole = groups(0, (power + 1).try_into().unwrap_or(0));
    let fraction = groups(power + 1, places.div_ceil(4));
    let digits = format!("{sign}0{whole}.{}", &fraction[..places]);
    Ok(digits.trim_end_matches('.').parse()?)
}

/// Each dimension past the first is a list in a list.
fn array(member: &Type, mut raw: &[u8], json: &mut JsonParser) -> Result<Value, BoxError> {
    let (dimensions, _flags_and_type) = (raw.try_get_u32()?, raw.try_get_u64()?);
    let mut lengths = Vec::new();
    for _ in 0..dimensions {
        let (length, _first_index) = (raw.try_get_u32()?, raw.try_get_u32()?);
        lengths.push(length.max(1) as usize);
    }
    let mut values = Vec::new();
    while raw.has_remaining() {
        values.push(match usize::try_from(raw.try_get_i32()?) {
            Ok(size) => decode(member, raw.split_off(..size).ok_or("it is cut short")?, json)?,
            Err(_) => Value::Null,
        });
    }
    for &length in lengths.iter().skip(1).rev() {
        values = values.chunks(length).map(|row| Value::List(row.into())).collect();
    }
    Ok(values.into())
}
