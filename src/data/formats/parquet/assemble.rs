//! From the columns of a file to records.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ConvertedType, Repetition};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::cells::{Cells, Meaning};
use crate::extend::fs::File;
use crate::record::{Names, Record, Value};
use crate::sync::Mutex;

/// What walks a schema recurses.
const DEEPEST: i16 = 160;

/// A file that each column reads at a place of its own.
#[derive(Clone)]
struct Shared {
    file: Arc<Mutex<File>>,
    length: u64,
    at: u64,
}

impl Read for Shared {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.at))?;
        file.read(bytes).inspect(|read| self.at += *read as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Self>;

    fn get_read(&self, at: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(1024, Self { at, ..self.clone() }))
    }

    fn get_bytes(&self, at: u64, length: usize) -> Result<Bytes> {
        if at.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a part of it is past its end".into()));
        }
        let mut bytes = vec![0; length];
        Self { at, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

struct Node {
    shape: Shape,
    /// Its columns, among those that are read.
    columns: Range<usize>,
}

enum Shape {
    Leaf,
    /// With the level from which it is not null.
    Optional(i16, Box<Node>),
    /// With the level from which it has items, and that at which a cell begins another.
    List(i16, i16, Box<Node>),
    /// A list of pairs whose keys are text.
    Map(Box<Node>),
    Record(Names, Vec<Node>),
}

/// Goes through the schema in the order of its columns.
struct Planner<'s> {
    schema: &'s SchemaDescriptor,
    /// The index in the file of the next column.
    next: usize,
    chosen: Vec<(usize, Meaning)>,
}

fn refusal(why: impl Into<String>) -> ParquetError {
    ParquetError::External(why.into().into())
}

fn is_repeated(of: &Type) -> bool {
    of.get_basic_info().repetition() == Repetition::REPEATED
}

impl Planner<'_> {
    fn spanning(&mut self, shape: impl FnOnce(&mut Self) -> Result<Shape>) -> Result<Node> {
        let first = self.chosen.len();
        Ok(Node { shape: shape(self)?, columns: first..self.chosen.len() })
    }

    fn field(&mut self, of: &Type, defined: i16, lists: i16) -> Result<Node> {
        if defined > DEEPEST {
            return Err(refusal("its columns are nested too deeply"));
        }
        match of.get_basic_info().repetition() {
            Repetition::REQUIRED => self.content(of, defined, lists),
            Repetition::OPTIONAL => self.spanning(|it| {
                Ok(Shape::Optional(defined + 1, it.content(of, defined + 1, lists)?.into()))
            }),
            Repetition::REPEATED => self.spanning(|it| {
                Ok(Shape::List(
                    defined + 1,
                    lists + 1,
                    it.content(of, defined + 1, lists + 1)?.into(),
                ))
            }),
        }
    }

    fn content(&mut self, of: &Type, defined: i16, lists: i16) -> Result<Node> {
        if of.is_primitive() {
            return self.spanning(|it| {
                it.chosen.push((it.next, Meaning::of(&it.schema.column(it.next))?));
                it.next += 1;
                Ok(Shape::Leaf)
            });
        }
        match (of.get_basic_info().converted_type(), of.get_fields()) {
            (_, []) => Err(refusal(format!("the group `{}` has no columns", of.name()))),
            (ConvertedType::LIST, [items]) if is_repeated(items) => {
                // Older writers leave the level between a list and its items out.
                let is_the_item =
                    items.name() == "array" || items.name() == format!("{}_tuple", of.name());
                match (items.is_group() && !is_the_item).then(|| items.get_fields()) {
                    Some([item]) if !is_repeated(item) => self.spanning(|it| {
                        Ok(Shape::List(
                            defined + 1,
                            lists + 1,
                            it.field(item, defined + 1, lists + 1)?.into(),
                        ))
                    }),
                    _ => self.field(items, defined, lists),
                }
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pairs]) if is_repeated(pairs) => {
                let list = self.field(pairs, defined, lists)?;
                let has_names = pairs.is_group()
                    && matches!(pairs.get_fields(), [key, _] if key.is_primitive())
                    && self.chosen[list.columns.start].1 == Meaning::Text;
                let columns = list.columns.clone();
                Ok(if has_names { Node { shape: Shape::Map(list.into()), columns } } else { list })
            }
            (_, fields) => self.spanning(|it| it.record(fields, |_| true, defined, lists)),
        }
    }

    fn record(
        &mut self,
        fields: &[Arc<Type>],
        is_wanted: impl Fn(&str) -> bool,
        defined: i16,
        lists: i16,
    ) -> Result<Shape> {
        fn columns_in(of: &Type) -> usize {
            if of.is_primitive() {
                1
            } else {
                of.get_fields().iter().map(|it| columns_in(it)).sum()
            }
        }

        let (mut names, mut nodes) = (Vec::new(), Vec::new());
        for field in fields {
            if is_wanted(field.name()) {
                names.push(field.name());
                nodes.push(self.field(field, defined, lists)?);
            } else {
                self.next += columns_in(field);
            }
        }
        let names = Names::new(names).map_err(|twice| refusal(format!("the column {twice}")))?;
        Ok(Shape::Record(names, nodes))
    }
}

/// The first value of a row that no field holds: its column among those that are read, and why.
type Fault = Option<(usize, &'static str)>;

impl Node {
    #[inline]
    fn value(&self, all: &mut [Cells], fault: &mut Fault) -> Value {
        let first = self.columns.start;
        let skip = |all: &mut [Cells]| all[self.columns.clone()].iter_mut().for_each(Cells::skip);
        match &self.shape {
            Shape::Optional(level, _) if all[first].defined() < *level => {
                skip(all);
                Value::Null
            }
            Shape::Optional(_, inner) if !matches!(inner.shape, Shape::Leaf) => {
                inner.value(all, fault)
            }
            Shape::Leaf | Shape::Optional(..) => all[first].take().unwrap_or_else(|why| {
                fault.get_or_insert((first, why));
                Value::Null
            }),
            Shape::List(level, ..) if all[first].defined() < *level => {
                skip(all);
                Value::List(Box::default())
            }
            Shape::List(_, repeated, item) => {
                let mut items = vec![item.value(all, fault)];
                while all[first].repeated() == *repeated {
                    items.push(item.value(all, fault));
                }
                items.into()
            }
            Shape::Map(pairs) => {
                let pairs = pairs.value(all, fault);
                as_record(&pairs).map_or_else(
                    || {
                        fault.get_or_insert((first, "has a key twice"));
                        pairs
                    },
                    Value::from,
                )
            }
            Shape::Record(names, nodes) => {
                names.record(nodes.iter().map(|node| node.value(all, fault)).collect()).into()
            }
        }
    }
}

fn as_record(pairs: &Value) -> Option<Record> {
    let Value::List(pairs) = pairs else { return None };
    let pair = |pair: &Value| match pair.as_record()?.values() {
        [Value::Text(key), value] => Some((key.clone(), value.clone())),
        _ => None,
    };
    let (keys, values): (Vec<_>, _) = pairs.iter().map(pair).collect::<Option<_>>()?;
    Some(Names::new(keys).ok()?.record(values))
}

pub(crate) struct Reader {
    file: SerializedFileReader<Shared>,
    names: Names,
    nodes: Vec<Node>,
    /// The index in the file of each column that is read.
    chosen: Vec<(usize, Meaning)>,
    next_group: usize,
    cells: Vec<Cells>,
    /// Of the group that it is in.
    rows_left: usize,
    /// So many rows of that group take about a mebibyte.
    batch: usize,
}

/// A record, and what is wrong with it if a value is null in place of one that no field holds.
pub(crate) type Row = (Record, Option<String>);

fn explain(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(why) => io::Error::other(why.to_string()),
        other => {
            io::Error::other(format!("it is no Parquet file, or is damaged or cut short ({other})"))
        }
    }
}

impl Reader {
    /// Reads only the outermost fields that are wanted.
    pub fn open(file: File, is_wanted: impl Fn(&str) -> bool) -> io::Result<Self> {
        let shared =
            Shared { length: file.metadata()?.len(), file: Arc::new(Mutex::new(file)), at: 0 };
        let file = SerializedFileReader::new(shared).map_err(explain)?;
        let schema = file.metadata().file_metadata().schema_descr();
        let mut planner = Planner { schema, next: 0, chosen: Vec::new() };
        let root = planner.record(schema.root_schema().get_fields(), is_wanted, 0, 0);
        let (Shape::Record(names, nodes), chosen) = (root.map_err(explain)?, planner.chosen) else {
            unreachable!("the root is a record");
        };
        Ok(Self {
            file,
            names,
            nodes,
            chosen,
            next_group: 0,
            cells: Vec::new(),
            rows_left: 0,
            batch: 1,
        })
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Up to `most` rows. There are none at the end.
    pub fn read(&mut self, most: usize) -> io::Result<Vec<Row>> {
        while self.rows_left == 0 && self.next_group < self.file.num_row_groups() {
            self.begin_group().map_err(explain)?;
        }
        let count = self.rows_left.min(most).min(self.batch);
        self.rows_left -= count;
        self.cells.iter_mut().try_for_each(|cells| cells.read(count)).map_err(explain)?;
        let schema = self.file.metadata().file_metadata().schema_descr();
        let row = |_| {
            let mut fault = None;
            let values = self.nodes.iter().map(|node| node.value(&mut self.cells, &mut fault));
            let record = self.names.record(values.collect());
            let name = |column: usize| schema.column(self.chosen[column].0).path().string();
            (
                record,
                fault.map(|(column, why)| format!("column `{}`: the value {why}", name(column))),
            )
        };
        Ok((0..count).map(row).collect())
    }

    fn begin_group(&mut self) -> Result<()> {
        let group = self.file.get_row_group(self.next_group)?;
        let (about, mut bytes) = (group.metadata(), 1);
        self.cells.clear();
        for &(column, meaning) in &self.chosen {
            let chunk = about.column(column);
            if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
                return Err(refusal(
                    "it is compressed by brotli or LZO. Use snappy, zstd, gzip or lz4",
                ));
            }
            bytes = chunk.uncompressed_size().max(0).saturating_add(bytes);
            self.cells.push(Cells::new(group.get_column_reader(column)?, meaning));
        }
        let rows = about.num_rows().max(0);
        (self.rows_left, self.next_group) = (rows as usize, self.next_group + 1);
        self.batch = (rows.saturating_mul(1 << 20) / bytes).max(1) as usize;
        Ok(())
    }
}
