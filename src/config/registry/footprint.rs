//! What records weigh, and the bound in bytes on the pipes that carry them. 1,024 lines may take a
//! gigabyte, and as many photographs thirty.

use std::any::TypeId;
use std::sync::Arc;

use crate::engine::channel::{ByteBudget, Pipe, PipeRef};
use crate::engine::graph::Settings;
use crate::extend::ItemOrigin;
use crate::media::{Array, Image};
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::Turn;

/// A pipe may hold this much for each item of its capacity, within `BLOCKING_PIPE`.
const PER_ITEM: usize = 4 << 10;
const BLOCKING_PIPE: (usize, usize) = (4 << 20, 32 << 20);
/// Being full costs such a pipe records, so it has more room.
const OVERFLOWING_PIPE: usize = 128 << 20;

/// What an item weighs, by which the pipes of a pipeline file are bounded in bytes.
#[diagnostic::on_unimplemented(note = "implement it, so that its pipes are bounded in bytes")]
pub trait Footprint {
    /// About how many bytes it keeps on the heap. What it shares counts in full.
    fn footprint(&self) -> usize;
}

/// Bounds every pipe of `T` that the pipeline has, or that an edit gives it.
pub(crate) fn bound_pipes_of<T: Footprint + Send + 'static>(p: &Pipeline) {
    p.draft.lock().topology.default_budgets.insert(TypeId::of::<T>(), bound::<T>);
}

/// The same for records, and for what they cross a set of replicas in.
pub(crate) fn bound_pipes_of_records(p: &Pipeline) {
    bound_pipes_of::<Record>(p);
    bound_pipes_of::<Result<Record, Record>>(p);
    bound_pipes_of::<Turn<Record>>(p);
    bound_pipes_of::<Turn<Result<Record, Record>>>(p);
}

impl<T: Send + 'static> Flow<T> {
    /// Bounds every pipe of its items' type in bytes, as a pipeline file does those of records.
    /// Needs the feature `config`.
    pub fn bounded_in_bytes(self) -> Self
    where
        T: Footprint,
    {
        bound_pipes_of::<T>(&self.pipeline());
        self
    }
}

fn bound<T: Footprint + Send + 'static>(pipe: &PipeRef, settings: &Settings) {
    let Some(pipe) = Pipe::<T>::downcast(pipe) else { return };
    let bytes = settings.pipe_bytes.unwrap_or(match pipe.credit.overflow() {
        Overflow::Block => {
            pipe.credit.capacity().saturating_mul(PER_ITEM).clamp(BLOCKING_PIPE.0, BLOCKING_PIPE.1)
        }
        _ => OVERFLOWING_PIPE,
    });
    let size_of = Arc::new(|items: &[T]| items.iter().map(T::footprint).sum());
    pipe.set_byte_budget(ByteBudget { bytes, size_of, is_default: true });
}

impl Footprint for Record {
    #[inline]
    fn footprint(&self) -> usize {
        self.values().footprint() + self.names().excess_bytes()
    }
}

impl Footprint for Value {
    #[inline(always)]
    fn footprint(&self) -> usize {
        match self {
            Self::Text(text) => text.footprint(),
            Self::Null | Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Time(_) => 0,
            _ => of_compound(self),
        }
    }
}

/// Out of line, so that the loop over a flat record's values is short.
#[inline(never)]
fn of_compound(value: &Value) -> usize {
    match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::Number(number) => number.as_str().len(),
        Value::Decimal(decimal) => decimal.heap_bytes(),
        Value::List(list) => list.footprint(),
        Value::Record(record) => size_of::<Record>() + record.footprint(),
        Value::Array(array) => array.footprint(),
        Value::Image(image) => image.footprint(),
        _ => 0,
    }
}

macro_rules! footprints {
    ($($kind:ty => |$it:pat_param| $bytes:expr;)+) => {$(
        impl Footprint for $kind {
            #[inline]
            fn footprint(&self) -> usize {
                let $it = self;
                $bytes
            }
        }
    )+};
}

footprints! {
    () => |_| 0;
    ItemOrigin => |_| 0;
    std::io::Error => |_| 0;
    bool => |_| 0;
    u8 => |_| 0;
    i64 => |_| 0;
    f64 => |_| 0;
    Text => |text| text.heap_bytes();
    String => |text| text.len();
    Array => |array| size_of_val(array.values());
    Image => |image| image.bytes().len()
        + image.samples().map_or(0, size_of_val)
        + image.profile().map_or(0, size_of_val);
    Arc<Record> => |record| (**record).footprint();
}

impl<T: Footprint> Footprint for [T] {
    #[inline]
    fn footprint(&self) -> usize {
        let owners = if std::mem::needs_drop::<T>() { self } else { &[] };
        size_of_val(self) + owners.iter().map(T::footprint).sum::<usize>()
    }
}

impl<T: Footprint> Footprint for Box<[T]> {
    fn footprint(&self) -> usize {
        self[..].footprint()
    }
}

impl<T: Footprint> Footprint for Vec<T> {
    fn footprint(&self) -> usize {
        self[..].footprint()
    }
}

impl<A: Footprint, B: Footprint> Footprint for (A, B) {
    fn footprint(&self) -> usize {
        self.0.footprint() + self.1.footprint()
    }
}

impl<T: Footprint> Footprint for Option<T> {
    fn footprint(&self) -> usize {
        self.as_ref().map_or(0, T::footprint)
    }
}

impl<T: Footprint, E: Footprint> Footprint for Result<T, E> {
    fn footprint(&self) -> usize {
        self.as_ref().map_or_else(E::footprint, T::footprint)
    }
}

impl<T: Footprint> Footprint for Turn<T> {
    fn footprint(&self) -> usize {
        if let Self::Item(item) = self { item.footprint() } else { 0 }
    }
}
