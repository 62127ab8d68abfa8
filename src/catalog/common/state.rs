//! What the types that have state share.

use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Build, Problem};
use crate::extend::Saving;
use crate::prelude::*;
use crate::record::{Record, Value};
use crate::stages::DEFAULT_LIMIT;
use crate::sync::Mutex;

/// How much a stage may keep.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Limit(NonZeroUsize);

impl Limit {
    pub fn or_default(limit: Option<Self>) -> usize {
        limit.map_or(DEFAULT_LIMIT, |limit| limit.0.get())
    }
}

/// The keys of records that have failed further on. A stage that drops repeats forgets them, so
/// that a client or a queue can send them again.
#[derive(Default)]
pub struct Failures(Arc<Mutex<Vec<Value>>>);

impl Failures {
    pub fn watch(&self, record: &mut Record, key: &Value) {
        if record.origin.is_known() {
            let (failed, key) = (Arc::clone(&self.0), key.clone());
            record.origin.on_failure(move || failed.lock().push(key.clone()));
        }
    }

    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.0.lock())
    }
}

/// For a stage that may be left to start afresh in each run.
pub fn remembers(stage: &impl Configure, shape: String) {
    let stage = stage.stage_ref();
    stage.set_saving(Saving::ByDefault);
    stage.set_state_shape(shape);
    stage.refuse_checkpoints_unless_saved(None);
}

/// For one whose state is made of records that have yet to have their effect.
pub fn holds_records(stage: &impl Configure) {
    const WHY: &str = "a crash would lose the records that it holds, unless it saves them. Give \
                       the file `checkpoints`, and the stage no `saved: false`";
    let stage = stage.stage_ref();
    stage.set_saving(Saving::ByDefault);
    stage.sends_old_items();
    stage.refuse_checkpoints_unless_saved(Some(WHY));
}

/// For the `on_finish` of one that sends only at the end. Below an endless source, a stop is that.
pub fn keeps_its_records(cx: &StageContext) -> bool {
    cx.is_suspending() && (cx.is_removed_by_edit() || !cx.is_fed_endlessly())
}

#[derive(Stage)]
#[stage(on_start = finish_if_done)]
struct Counter<F: FnMut(&mut u64, Record, &mut Output<Record>, &StageContext)> {
    #[input(on_record)]
    input: Input<Record>,
    #[output]
    out: Output<Record>,
    #[context]
    cx: StageContext,
    #[state]
    count: u64,
    last: Option<u64>,
    step: F,
}

impl<F: FnMut(&mut u64, Record, &mut Output<Record>, &StageContext)> Counter<F> {
    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        (self.step)(&mut self.count, record, &mut self.out, &self.cx);
        self.finish_if_done()
    }

    #[inline]
    fn finish_if_done(&mut self) -> StageResult {
        if self.last.is_some_and(|last| self.count >= last) {
            self.cx.finish_for_good();
        }
        Ok(())
    }
}

/// The whole of a stage whose state is one number, which begins as `first`. It finishes when that
/// is `last`.
pub fn counting(
    cx: &mut Build<'_>,
    shape: String,
    (first, last): (u64, Option<u64>),
    step: impl FnMut(&mut u64, Record, &mut Output<Record>, &StageContext) + Send + 'static,
) -> Result<(), Problem> {
    let (input, out, context) = Default::default();
    let records =
        cx.input().then("count", Counter { input, out, cx: context, count: first, last, step });
    remembers(&records, shape);
    cx.output(records);
    Ok(())
}
