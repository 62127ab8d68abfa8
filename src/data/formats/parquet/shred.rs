//! From packed records to the columns of a file. Every column may be null, and a list has three levels.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{
    Compression, GzipLevel, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type as Node, TypePtr};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{Fields, PRECISIONS, Type, tag};
use crate::record::{Names, Record};

/// A row group ends at so many rows, or bytes of packed ones.
const GROUP: (usize, usize) = (122_880, 16 << 20);

/// How a Parquet file is compressed.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Codec {
    #[default]
    Snappy,
    Zstd,
    Gzip,
    None,
}

/// The columns of the files of one writer. Stores hold these field names.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    fields: Fields,
    codec: Codec,
}

impl Table {
    pub fn new(codec: Codec) -> Self {
        Self { fields: Fields::default(), codec }
    }

    /// Takes these for its columns, if it has none.
    pub fn assume(&mut self, names: Names) {
        if self.fields.types.is_empty() {
            self.fields = Fields { types: vec![Type::Null; names.len()], names };
        }
    }

    /// Adds a record's length and its bytes. If it fails, nothing has changed.
    #[inline]
    pub fn pack(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        let start = bytes.len();
        if record.values().is_empty() && self.fields.types.is_empty() {
            return Err("the record has no fields".into());
        } else if pack_row(&self.fields, record, bytes).is_some() {
            return Ok(());
        }
        bytes.truncate(start);
        let mut wider = self.fields.clone();
        wider.widen(record, "")?;
        if pack_row(&wider, record, bytes).is_none() {
            bytes.truncate(start);
            return Err("a value of the record is past what Parquet holds".into());
        }
        self.fields = wider;
        Ok(())
    }

    /// Makes a file of records that it has packed.
    pub fn write(&self, mut rows: impl BufRead, to: impl Write + Send) -> io::Result<()> {
        let compression = match self.codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(ZstdLevel::default()),
            Codec::Gzip => Compression::GZIP(GzipLevel::default()),
            Codec::None => Compression::UNCOMPRESSED,
        };
        let properties = WriterProperties::builder().set_compression(compression).build();
        let schema =
            Node::group_type_builder("schema").with_fields(nodes(&self.fields)?).build()?;
        let mut file = SerializedFileWriter::new(to, Arc::new(schema), Arc::new(properties))?;
        let mut columns = Vec::from_iter(self.fields.types.iter().map(Column::of));
        while let (mut packed, count @ 1..) = next_group(&mut rows)? {
            for _ in 0..count {
                packed.try_get_u8()?;
                shred_fields(&mut columns, &mut packed, Levels::default())?;
            }
            let mut group = file.next_row_group()?;
            for leaf in columns.iter_mut().flat_map(Column::leaves) {
                let mut column = group.next_column()?.ok_or_else(damaged)?;
                leaf.write(column.untyped())?;
                column.close()?;
            }
            group.close()?;
        }
        Ok(file.close().map(drop)?)
    }
}

#[inline]
fn pack_row(fields: &Fields, record: &Record, bytes: &mut Vec<u8>) -> Option<()> {
    let start = bytes.len();
    bytes.extend_from_slice(&[0; 4]);
    fields.pack(record, bytes)?;
    let length = u32::try_from(bytes.len() - start - 4).ok()?;
    bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Some(())
}

/// The rows of one group without their lengths, and their count.
fn next_group(rows: &mut impl BufRead) -> io::Result<(Bytes, usize)> {
    let (mut packed, mut count) = (Vec::new(), 0);
    while count < GROUP.0 && packed.len() < GROUP.1 && !rows.fill_buf()?.is_empty() {
        let mut length = [0; 4];
        rows.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        match rows.fill_buf()?.get(..length) {
            Some(row) => {
                packed.extend_from_slice(row);
                rows.consume(length);
            }
            None => drop(rows.by_ref().take(length as u64).read_to_end(&mut packed)?),
        }
        count += 1;
    }
    Ok((packed.into(), count))
}

fn damaged() -> io::Error {
    io::Error::other("its spool is damaged")
}

fn nodes(fields: &Fields) -> Result<Vec<TypePtr>> {
    fields.names.iter().zip(&fields.types).map(|(name, it)| node(name, it)).collect()
}

fn node(name: &str, of: &Type) -> Result<TypePtr> {
    let leaf = |physical, logical| {
        let leaf = Node::primitive_type_builder(name, physical).with_logical_type(logical);
        leaf.with_repetition(Repetition::OPTIONAL)
    };
    let group = Node::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
    let built = match of {
        Type::Null => leaf(Physical::INT32, Some(LogicalType::Unknown)).build(),
        Type::Bool => leaf(Physical::BOOLEAN, None).build(),
        Type::Int(_) => leaf(Physical::INT64, None).build(),
        Type::Float => leaf(Physical::DOUBLE, None).build(),
        &Type::Decimal { whole, places } => {
            let (physical, length, precision) = match whole + places <= PRECISIONS[0] {
                true => (Physical::INT64, -1, PRECISIONS[0].into()),
                false => (Physical::FIXED_LEN_BYTE_ARRAY, 16, PRECISIONS[1].into()),
            };
            let leaf = leaf(physical, Some(LogicalType::decimal(places.into(), precision)));
            leaf.with_length(length).with_precision(precision).with_scale(places.into()).build()
        }
        Type::Text => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build(),
        Type::Bytes => leaf(Physical::BYTE_ARRAY, None).build(),
        Type::Time { has_nanos, .. } => {
            let unit = if *has_nanos { TimeUnit::NANOS } else { TimeUnit::MICROS };
            leaf(Physical::INT64, Some(LogicalType::timestamp(true, unit))).build()
        }
        Type::Date => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
        Type::List(item) => {
            let list = Node::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let list = list.with_fields(vec![node("element", item)?]).build()?;
            group.with_logical_type(Some(LogicalType::List)).with_fields(vec![list.into()]).build()
        }
        // A group must have a column.
        Type::Record(fields) if fields.types.is_empty() => {
            leaf(Physical::BYTE_ARRAY, Some(LogicalType::Json)).build()
        }
        Type::Record(fields) => group.with_fields(nodes(fields)?).build(),
    };
    built.map(Arc::new)
}

#[derive(Clone, Copy, Default)]
struct Levels {
    /// How many of the levels above are there.
    defined: i16,
    /// Of the list in which this value begins a new item, or 0 for a new row.
    repeated: i16,
    /// How many lists are above.
    lists: i16,
}

enum Column<'t> {
    Leaf(Leaf<'t>),
    List(Box<Column<'t>>),
    Record(Vec<Column<'t>>),
}

/// It uses one of its lists of values.
struct Leaf<'t> {
    of: &'t Type,
    defined: Vec<i16>,
    repeated: Vec<i16>,
    bools: Vec<bool>,
    days: Vec<i32>,
    ints: Vec<i64>,
    floats: Vec<f64>,
    bytes: Vec<ByteArray>,
    wide: Vec<FixedLenByteArray>,
}

/// A record that was packed before a field came lacks that.
fn shred_fields(columns: &mut [Column<'_>], packed: &mut Bytes, at: Levels) -> io::Result<()> {
    let count = packed.try_get_u32_le()? as usize;
    let (given, lacking) = columns.split_at_mut_checked(count).ok_or_else(damaged)?;
    lacking.iter_mut().for_each(|column| column.add_null(at));
    given.iter_mut().try_for_each(|column| column.add(packed, at))
}

impl<'t> Column<'t> {
    fn of(of: &'t Type) -> Self {
        match of {
            Type::List(item) => Self::List(Box::new(Self::of(item))),
            Type::Record(Fields { types, .. }) if !types.is_empty() => {
                Self::Record(types.iter().map(Self::of).collect())
            }
            _ => {
                let (defined, repeated, bools, days, ints, floats, bytes, wide) =
                    Default::default();
                Self::Leaf(Leaf { of, defined, repeated, bools, days, ints, floats, bytes, wide })
            }
        }
    }

    fn leaves(&mut self) -> Vec<&mut Leaf<'t>> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::List(item) => item.leaves(),
            Self::Record(columns) => columns.iter_mut().flat_map(Self::leaves).collect(),
        }
    }

    #[inline]
    fn add_null(&mut self, at: Levels) {
        match self {
            Self::Leaf(leaf) => {
                leaf.defined.push(at.defined);
                leaf.repeated.push(at.repeated);
            }
            Self::List(item) => item.add_null(at),
            Self::Record(columns) => columns.iter_mut().for_each(|column| column.add_null(at)),
        }
    }

    #[inline]
    fn add(&mut self, packed: &mut Bytes, at: Levels) -> io::Result<()> {
        let (tag, there) = (packed.try_get_u8()?, Levels { defined: at.defined + 1, ..at });
        match self {
            _ if tag == tag::NULL => self.add_null(at),
            Self::Leaf(leaf) => {
                leaf.add(tag, packed)?;
                self.add_null(there);
            }
            Self::Record(columns) => shred_fields(columns, packed, there)?,
            Self::List(item) => {
                let (count, lists) = (packed.try_get_u32_le()?, at.lists + 1);
                if count == 0 {
                    item.add_null(there);
                }
                for index in 0..count {
                    let repeated = if index == 0 { at.repeated } else { lists };
                    item.add(packed, Levels { defined: at.defined + 2, repeated, lists })?;
                }
            }
        }
        Ok(())
    }
}

impl Leaf<'_> {
    #[inline]
    fn add(&mut self, tag: u8, packed: &mut Bytes) -> io::Result<()> {
        match (self.of, tag) {
            (Type::Bool, tag::FALSE | tag::TRUE) => self.bools.push(tag == tag::TRUE),
            (Type::Int(_), tag::INT) => self.ints.push(packed.try_get_i64_le()?),
            (Type::Float, tag::INT) => self.floats.push(packed.try_get_i64_le()? as f64),
            (Type::Float, tag::FLOAT) => self.floats.push(packed.try_get_f64_le()?),
            (&Type::Decimal { whole, places }, tag::INT | tag::DECIMAL) => {
                let (units, own) = match tag {
                    tag::INT => (packed.try_get_i64_le()?.into(), 0),
                    _ => (packed.try_get_i128_le()?, packed.try_get_u8()?),
                };
                let scale = places.checked_sub(own).and_then(|by| 10_i128.checked_pow(by.into()));
                let units = scale.and_then(|it| units.checked_mul(it)).ok_or_else(damaged)?;
                match whole + places <= PRECISIONS[0] {
                    true => self.ints.push(units as i64),
                    false => self.wide.push(units.to_be_bytes().to_vec().into()),
                }
            }
            (Type::Text | Type::Bytes, tag::BYTES) => {
                let length =
                    Some(packed.try_get_u32_le()? as usize).filter(|it| *it <= packed.len());
                self.bytes.push(packed.split_to(length.ok_or_else(damaged)?).into());
            }
            (Type::Time { has_nanos, .. }, tag::TIME) => {
                let nanos = packed.try_get_i128_le()?;
                self.ints.push(if *has_nanos { nanos } else { nanos / 1000 } as i64);
            }
            (Type::Date, tag::DATE) => self.days.push(packed.try_get_i32_le()?),
            (Type::Record(_), tag::LIST) if packed.try_get_u32_le()? == 0 => {
                self.bytes.push("{}".into())
            }
            _ => return Err(damaged()),
        }
        Ok(())
    }

    /// Leaves it empty.
    fn write(&mut self, to: &mut ColumnWriter<'_>) -> Result<()> {
        let (defined, repeated) = (Some(&self.defined[..]), Some(&self.repeated[..]));
        macro_rules! write_from {
            ($($writer:ident: $values:ident),+) => {
                match to {
                    $(ColumnWriter::$writer(to) => {
                        to.write_batch(&self.$values, defined, repeated)?;
                        self.$values.clear();
                    })+
                    _ => return Err(ParquetError::General("no column has that type".into())),
                }
            };
        }
        write_from!(
            BoolColumnWriter: bools, Int32ColumnWriter: days, Int64ColumnWriter: ints,
            DoubleColumnWriter: floats, ByteArrayColumnWriter: bytes, FixedLenByteArrayColumnWriter: wide
        );
        self.defined.clear();
        self.repeated.clear();
        Ok(())
    }
}
