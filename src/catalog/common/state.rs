//! What the types that have state share.

use crate::config::{Build, Problem};
use crate::extend::Saving;
use crate::prelude::*;
use crate::record::Record;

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
