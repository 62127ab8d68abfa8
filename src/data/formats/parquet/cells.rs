//! The values of one column, with the levels that say where in its row each belongs.

use std::time::{Duration, UNIX_EPOCH};

use jiff::Span;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use super::schema::DAY_ZERO;
use crate::record::json::JsonParser;
use crate::record::time::to_utc;
use crate::record::{Date, Decimal, Value};

/// A value, or what goes on from "it".
type Cell = Result<Value, &'static str>;

const OUT_OF_RANGE: &str = "is outside the years up to 9999";

/// What a column's numbers or bytes stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    /// With its places.
    Decimal(u32),
    Date,
    /// With the nanoseconds in its unit, as has the next.
    Time(i64),
    TimeOfDay(i64),
    Text,
    Json,
    Uuid,
}

impl Meaning {
    /// Old files have only the converted type.
    pub fn of(column: &ColumnDescriptor) -> Result<Self> {
        use ConvertedType as Old;
        let nanos_in = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        Ok(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) => Self::Time(nanos_in(&it.unit)),
            (Some(LogicalType::Time(it)), _) => Self::TimeOfDay(nanos_in(&it.unit)),
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, Old::TIMESTAMP_MILLIS) => Self::Time(1_000_000),
            (_, Old::TIMESTAMP_MICROS) => Self::Time(1_000),
            (_, Old::TIME_MILLIS) => Self::TimeOfDay(1_000_000),
            (_, Old::TIME_MICROS) => Self::TimeOfDay(1_000),
            (_, Old::DECIMAL) => Self::Decimal(column.type_scale().max(0).unsigned_abs()),
            (_, Old::DATE) => Self::Date,
            (_, Old::UTF8 | Old::ENUM) => Self::Text,
            (_, Old::JSON) => Self::Json,
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (Some(LogicalType::Float16), _) | (_, Old::INTERVAL) => {
                let (name, help) = (column.path().string(), "Leave it out with `keep`");
                let why = format!(
                    "the column `{name}` has intervals or half floats, which no field holds. {help}"
                );
                return Err(ParquetError::External(why.into()));
            }
            _ => Self::Plain,
        })
    }

    #[inline]
    fn of_int(self, int: i64) -> Cell {
        match self {
            Self::Decimal(places) => decimal(int.into(), places),
            Self::Date => {
                let date = Span::new().try_days(int).and_then(|days| DAY_ZERO.checked_add(days));
                date.map(|date| Date(date).into()).or(Err(OUT_OF_RANGE))
            }
            Self::Time(unit) => time(i128::from(int) * i128::from(unit)),
            Self::TimeOfDay(unit) => {
                let nanos = int.checked_mul(unit).map(jiff::SignedDuration::from_nanos);
                let time = nanos.and_then(|it| jiff::civil::Time::midnight().checked_add(it).ok());
                time.map(|time| time.to_string().into()).ok_or("is no time of day")
            }
            Self::Unsigned => Ok(int.cast_unsigned().into()),
            _ => Ok(Value::Int(int)),
        }
    }

    #[inline]
    fn of_bytes(self, bytes: &[u8]) -> Cell {
        let text = || str::from_utf8(bytes).or(Err("is not UTF-8"));
        match self {
            Self::Text => text().map(Value::from),
            Self::Json => JsonParser::default().parse(text()?).or(Err("is no JSON")),
            Self::Decimal(places) => {
                Decimal::of_signed_bytes(bytes, places).map(Value::Decimal).ok_or(TOO_LONG)
            }
            Self::Uuid => {
                let hex = format!(
                    "{:032x}",
                    u128::from_be_bytes(bytes.try_into().or(Err("is no UUID"))?)
                );
                Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-").into())
            }
            _ => Ok(Value::Bytes(bytes.into())),
        }
    }
}

const TOO_LONG: &str = "has too many digits";

#[inline]
fn decimal(units: i128, places: u32) -> Cell {
    match (i64::try_from(units), u8::try_from(places)) {
        (Ok(units), Ok(places @ ..=18)) => Ok(Decimal::of_units(units, places).into()),
        _ => Decimal::of_signed_bytes(&units.to_be_bytes(), places)
            .map(Value::Decimal)
            .ok_or(TOO_LONG),
    }
}

#[inline]
fn time(nanos: i128) -> Cell {
    const SECOND: u128 = 1_000_000_000;
    let size = nanos.unsigned_abs();
    let since =
        Duration::new((size / SECOND).try_into().or(Err(OUT_OF_RANGE))?, (size % SECOND) as u32);
    let time =
        if nanos < 0 { UNIX_EPOCH.checked_sub(since) } else { UNIX_EPOCH.checked_add(since) };
    let is_near = i64::try_from(nanos).is_ok();
    time.filter(|time| is_near || to_utc(*time).is_some()).map(Value::Time).ok_or(OUT_OF_RANGE)
}

pub(super) struct Cells {
    reader: ColumnReader,
    meaning: Meaning,
    /// Each is empty if the column has no such levels.
    defined: Vec<i16>,
    repeated: Vec<i16>,
    /// Among the levels.
    at: usize,
    /// Those that are not null.
    values: std::vec::IntoIter<Cell>,
}

impl Cells {
    pub fn new(reader: ColumnReader, meaning: Meaning) -> Self {
        let (defined, repeated, at, values) = Default::default();
        Self { reader, meaning, defined, repeated, at, values }
    }

    /// Reads the cells of so many more rows, which it must have.
    pub fn read(&mut self, rows: usize) -> Result<()> {
        fn of<T: DataType>(
            reader: &mut ColumnReaderImpl<T>,
            (rows, defined, repeated): (usize, &mut Vec<i16>, &mut Vec<i16>),
            convert: impl Fn(&T::T) -> Cell,
        ) -> Result<Vec<Cell>> {
            let mut values = Vec::with_capacity(rows);
            if reader.read_records(rows, Some(defined), Some(repeated), &mut values)?.0 < rows {
                return Err(ParquetError::EOF("a column has fewer rows than its group".into()));
            }
            Ok(values.iter().map(convert).collect())
        }

        let Self { reader, meaning, defined, repeated, .. } = self;
        defined.clear();
        repeated.clear();
        let (meaning, into) = (*meaning, (rows, defined, repeated));
        let values = match reader {
            ColumnReader::BoolColumnReader(it) => of(it, into, |holds| Ok((*holds).into())),
            ColumnReader::Int32ColumnReader(it) => of(it, into, |int| match meaning {
                Meaning::Unsigned => Ok(int.cast_unsigned().into()),
                _ => meaning.of_int((*int).into()),
            }),
            ColumnReader::Int64ColumnReader(it) => of(it, into, |int| meaning.of_int(*int)),
            ColumnReader::Int96ColumnReader(it) => of(it, into, |old| {
                const JULIAN_1970: i128 = 2_440_588;
                let [low, high, day] = [0, 1, 2].map(|at| i128::from(old.data()[at]));
                time((day - JULIAN_1970) * 86_400_000_000_000 + (high << 32 | low))
            }),
            // By its digits, so that 0.1 stays so.
            ColumnReader::FloatColumnReader(it) => of(it, into, |float| {
                Ok(Value::Float(float.to_string().parse().unwrap_or(f64::NAN)))
            }),
            ColumnReader::DoubleColumnReader(it) => of(it, into, |float| Ok((*float).into())),
            ColumnReader::ByteArrayColumnReader(it) => {
                of(it, into, |bytes| meaning.of_bytes(bytes.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                of(it, into, |bytes| meaning.of_bytes(bytes.data()))
            }
        };
        (self.values, self.at) = (values?.into_iter(), 0);
        Ok(())
    }

    /// The levels of the next cell, which are 0 behind the last.
    #[inline]
    pub fn defined(&self) -> i16 {
        self.defined.get(self.at).copied().unwrap_or(0)
    }

    #[inline]
    pub fn repeated(&self) -> i16 {
        self.repeated.get(self.at).copied().unwrap_or(0)
    }

    /// Passes over a cell that has no value.
    #[inline]
    pub fn skip(&mut self) {
        self.at += 1;
    }

    #[inline]
    pub fn take(&mut self) -> Cell {
        self.at += 1;
        self.values.next().unwrap_or(Err("is missing, since the file is damaged"))
    }
}
