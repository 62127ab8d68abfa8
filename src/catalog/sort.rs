//! Sorting in memory.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Order, read_each, refuse_checkpoints};
use crate::config::{Build, Effects, Footprint, Problem, Registry, StageType};
use crate::prelude::*;
use crate::record::{Record, Text, Value};

type Keyed = (Box<[Value]>, Record);

pub(super) fn register(registry: &mut Registry) {
    registry.register::<Sort>(super::shaping::FAMILY, "sort");
}

/// Keeps all records in memory, and emits them in order when its input ends.
///
/// Equal records keep their order, and nulls go last. Text sorts by its bytes, so `"10"` is before
/// `"9"`: give numbers their type first.
#[derive(Deserialize, JsonSchema)]
struct Sort {
    /// The fields to sort by. A `-` puts the largest first, as in `[-count, name]`.
    by: Vec<Text>,
    /// Fails the run once the records take more than about this many bytes. The default is 1 GiB.
    max_bytes: Option<usize>,
}

impl StageType for Sort {
    fn effects(&self) -> Effects {
        Effects::reading(self.by.iter().map(|name| name.strip_prefix(['-', '+']).unwrap_or(name)))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let order = Order::new(&self.by)?;
        let mut reader = order.clone();
        let keyed =
            read_each(cx, "in", move |record| reader.key(record), |key, record| (key, record));
        let (input, out, context, kept) = Default::default();
        let max_bytes = self.max_bytes.unwrap_or(1 << 30);
        let sorted = keyed
            .then("sort", Sorting { input, out, cx: context, kept, order, bytes: 0, max_bytes });
        refuse_checkpoints(&sorted);
        cx.output(sorted.flat_map(|all: Vec<Keyed>| all.into_iter().map(|(_, record)| record)));
        Ok(())
    }
}

#[derive(Stage)]
#[stage(on_finish = emit_all, on_close = close)]
struct Sorting {
    #[input(on_record)]
    input: Input<Keyed>,
    #[output]
    out: Output<Vec<Keyed>>,
    #[context]
    cx: StageContext,
    kept: Vec<Keyed>,
    order: Order,
    bytes: usize,
    max_bytes: usize,
}

impl Sorting {
    fn on_record(&mut self, (key, record): Keyed) -> StageResult {
        self.bytes += size_of::<Keyed>() + key.footprint() + record.values().footprint();
        if self.bytes > self.max_bytes {
            return Err(StageError::fatal(format!(
                "more than {} records do not fit in {} bytes; raise `max_bytes`, or `select` fewer \
                 fields first",
                self.kept.len(),
                self.max_bytes
            )));
        }
        self.kept.push((key, record));
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.kept.len() as u64);
        Ok(())
    }

    fn emit_all(&mut self) -> StageResult {
        self.kept.sort_by(|a, b| self.order.compare(&a.0, &b.0));
        self.out.emit(std::mem::take(&mut self.kept));
        Ok(())
    }
}
