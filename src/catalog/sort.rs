//! Sorting in memory.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{Order, holds_records, keeps_its_records, read_each};
use crate::config::{Build, Effects, Footprint, Problem, Registry, StageType};
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::{Checkpoint, SavedState};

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
        let sorted = keyed.then("sort", Sorting::new(order, self.max_bytes.unwrap_or(1 << 30)));
        holds_records(&sorted);
        cx.starts_an_order(std::time::Duration::ZERO);
        sorted.stage_ref().set_state_shape(format!("a sort by {:?}", self.by));
        cx.output(sorted.flat_map(|all: Vec<Keyed>| all.into_iter().map(|(_, record)| record)));
        Ok(())
    }
}

#[derive(Stage)]
#[stage(new, on_finish = emit_all, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Sorting {
    #[input(on_record)]
    input: Input<Keyed>,
    #[output]
    out: Output<Vec<Keyed>>,
    #[context]
    cx: StageContext,
    #[stage(default)]
    kept: Vec<Keyed>,
    /// How many of them have been saved.
    #[stage(default)]
    saved: usize,
    order: Order,
    #[stage(default)]
    bytes: usize,
    max_bytes: usize,
    /// It has finished, and its state has the records.
    #[stage(default)]
    has_kept: bool,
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
        self.cx.count_undelivered(if self.has_kept { 0 } else { self.kept.len() as u64 });
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !checkpoint.wants_state() {
            return Ok(());
        } else if self.saved == 0 {
            checkpoint.clear_entries();
        }
        let mut new =
            (0..).zip(&self.kept).skip(std::mem::replace(&mut self.saved, self.kept.len()));
        new.try_for_each(|(number, (_, record))| checkpoint.save_entry(number, record))
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        for entry in saved.read_entries::<Record>() {
            let record = entry?.1;
            let key = self.order.key(&record).map_err(SavedState::misfit)?;
            self.on_record((key, record))?;
        }
        self.saved = if saved.is_continued() { self.kept.len() } else { 0 };
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        (self.kept, self.saved, self.bytes) = Default::default();
        Ok(())
    }

    fn emit_all(&mut self) -> StageResult {
        if keeps_its_records(&self.cx) {
            self.has_kept = true;
            return Ok(());
        }
        self.kept.sort_by(|a, b| self.order.compare(&a.0, &b.0));
        self.out.emit(std::mem::take(&mut self.kept));
        self.reset()
    }
}
