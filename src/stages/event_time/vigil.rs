//! What the stages that go by event time share: late items, and watermarks that never come.

use std::time::Duration;

use crate::prelude::*;

const PATIENCE: Duration = Duration::from_secs(5);

/// Sends a late item to its output, or fails if nothing takes that.
#[cold]
pub(crate) fn pass_late<T>(item: T, late: &mut Output<T>) -> StageResult {
    if late.is_closed() {
        return Err(
            "an item came after the watermark had passed it. Allow more lateness, take such \
                    items with `with_late`, or skip errors"
                .into(),
        );
    }
    late.emit(item);
    Ok(())
}

/// Reports the endless sources that bring items and no watermark.
#[derive(Default, PartialEq, Eq)]
pub(crate) enum Vigil {
    #[default]
    Unbegun,
    Waiting,
    Over,
}

impl Vigil {
    #[inline]
    pub fn note_item(&mut self, timer: &mut Timer, cx: &StageContext) {
        if *self == Self::Unbegun && cx.is_fed_endlessly() {
            *self = Self::Waiting;
            timer.after(PATIENCE);
        }
    }

    pub fn note_watermark(&mut self) {
        *self = Self::Over;
    }

    /// For the timer's handler.
    pub fn look(&mut self, timer: &mut Timer, cx: &StageContext) {
        if *self != Self::Waiting {
            return;
        }
        let sources = cx.sources_without_watermarks();
        if sources.is_empty() {
            return timer.after(PATIENCE);
        }
        *self = Self::Over;
        tracing::warn!(
            "`{}` has brought items but no watermark, so `{}` closes nothing. Give that flow \
             `watermarks`",
            sources.join("`, `"),
            cx.name()
        );
    }
}
