//! What a stage, or a task of it, can learn of its run and tell it.

use std::any::Any;
use std::fmt::{self, Display};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{CustomMetrics, ItemOrigin, OnError, RunResource, StageCell};
use crate::engine::error::{Error, ErrorKind, StageError, StageResult};
use crate::engine::seam;
use crate::engine::state::{Lifetime, Storage};
use crate::sync::Ordering::Relaxed;

/// A destination that takes this long keeps the run waiting.
const STALL: Duration = Duration::from_millis(250);

/// A stage's place in its run. Its [`StageContext`](crate::StageContext) derefs to one, and
/// [gives](crate::StageContext::handle) clones.
#[derive(Clone, Default)]
pub struct StageHandle(pub(super) Arc<StageCell>);

/// Its place in the graph. An edit may change the answers.
impl StageHandle {
    /// The stage's full name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(in crate::engine) fn cell(&self) -> &Arc<StageCell> {
        &self.0
    }

    /// The root cause, once the run has failed.
    pub(in crate::engine) fn failure(&self) -> Option<Error> {
        self.0.scope.failure.get().cloned()
    }

    /// Whether a source above it runs until a shutdown, so that the run has no end to wait for.
    pub fn is_fed_endlessly(&self) -> bool {
        self.0.is_fed_endlessly.load(Relaxed)
    }

    /// Whether it may not finish before the sources that would end by themselves have all ended.
    pub fn may_outlast_the_sources(&self) -> bool {
        self.0.may_outlast_the_sources.load(Relaxed)
    }

    /// Whether a stage above it acknowledges, or saves, what has passed.
    pub fn passes_checkpoints(&self) -> bool {
        self.0.passes_checkpoints.load(Relaxed)
    }

    /// A number that it shares with the stages that commit together with it, if checkpoints pass it.
    pub fn checkpoint_region(&self) -> Option<usize> {
        Some(self.0.part.load(Relaxed)).filter(|&part| part > 0)
    }

    /// Whether items may reach it from the stage `name`, and that can send them again.
    pub fn is_below_replaying(&self, name: &str) -> bool {
        self.0.senders_above.lock().iter().any(|above| above == name)
    }

    /// The open sources whose items have come to it without any [watermark](crate::Watermark), so
    /// that it gets none.
    pub fn sources_without_watermarks(&self) -> Vec<String> {
        self.0.scope.unmarked_sources.get().map_or(Vec::new(), |search| search(self.name()))
    }

    /// The sources above its `untimed` inputs that were stopped while they had more. If an edit is
    /// removing the stage, it is the stage itself, since the rest of those inputs goes elsewhere.
    pub fn tables_cut_short(&self) -> Vec<String> {
        if self.0.retiring.load(Relaxed) {
            return vec![self.0.label.clone()];
        }
        self.0.scope.cut_tables.get().map_or(Vec::new(), |search| search(self.name()))
    }

    /// For `on_open`: whether an edit adds the stage. A peer that is down then refuses the edit,
    /// where at the start of a run it may be waited for.
    pub fn is_added_by_edit(&self) -> bool {
        self.0.scope.has_begun.load(Relaxed)
    }

    /// Whether an edit has removed or replaced the stage, which is draining.
    pub fn is_removed_by_edit(&self) -> bool {
        self.0.retiring.load(Relaxed)
    }

    /// Whether it has connected outputs, and nothing reads any of them.
    pub fn outputs_are_closed(&self) -> bool {
        self.0.outputs_are_closed()
    }

    /// The run's one `R`, which the first call makes. It is there from `on_validate` on.
    pub fn resource<R: RunResource + Default>(&self) -> Arc<R> {
        self.0.scope.resource()
    }
}

/// Its saved state. The answers hold from `on_open` on.
impl StageHandle {
    /// Whether its state goes into a store, by what [`Saving`](crate::extend::Saving) it asked for.
    pub fn is_saved(&self) -> bool {
        self.0.stored().is_some()
    }

    /// Whether that state is the progress of a job, and is deleted when the job has succeeded.
    pub fn is_saved_for_a_job(&self) -> bool {
        self.0.stored().is_some_and(|keeping| keeping.lifetime == Lifetime::Job)
    }

    /// For the last `on_commit` of a stage that saves [until then](crate::extend::Saving::UntilCommitted):
    /// has its state stay, since a later run must still act on it.
    pub fn keep_state(&self) {
        self.0.keeps_state.store(true, Relaxed);
    }

    /// Stores `note` at once, in place of the stage's last, whatever becomes of the checkpoints
    /// that are open. A sink notes what it is about to do, for the next run to undo. The note is
    /// deleted with the state. Unless the stage [is saved](Self::is_saved), this does nothing.
    pub async fn set_note(&self, note: Vec<u8>) -> StageResult {
        let Some((storage, key)) = self.storage() else { return Ok(()) };
        let noted = storage.note(key, note, self.is_fed_endlessly()).await;
        noted.map_err(|cause| StageError::fatal(format!("cannot use the store: {cause}")))
    }

    /// The last [note](Self::set_note) of a stage of its name, in this run or an earlier one.
    pub fn note(&self) -> Option<Vec<u8>> {
        self.storage().and_then(|(storage, key)| storage.note_of(key))
    }

    fn storage(&self) -> Option<(Arc<Storage>, &str)> {
        Some((self.0.scope.storage.get()?.upgrade()?, &self.0.stored()?.key))
    }
}

/// Failures that need not end the run at once.
impl StageHandle {
    /// Deals with the failure of one item, from any handler: it is skipped if the stage's policy
    /// says so, or else left to its origin. If neither takes it, this gives the error to return.
    #[cold]
    pub fn item_failed(&self, error: impl Display, origin: &ItemOrigin) -> StageResult {
        let error: &dyn Display = &error;
        if self.skips_errors() {
            tracing::warn!(%error, "item skipped");
        } else if origin.report(|| format!("stage `{}` failed: {error}", self.0.label)) {
            tracing::warn!(%error, "item given back to its source");
        } else {
            self.0.item_has_failed.store(true, Relaxed);
            return Err(error.to_string().into());
        }
        self.count_error();
        Ok(())
    }

    /// Whether its policy is [`OnError::Skip`].
    pub fn skips_errors(&self) -> bool {
        self.0.on_error == OnError::Skip
    }

    /// Adds one to its [`errors`](crate::StageSummary::errors), for an item that it has set aside.
    pub fn count_error(&self) {
        self.0.errors.fetch_add(1, Relaxed);
    }

    /// For a source's `on_rewind` and `on_close`: the error of a stage below, if one of the source's
    /// uncommitted items may have caused it.
    pub fn take_blame(&self) -> Option<String> {
        self.0.blame.lock().take()
    }

    /// Lets the run go on, but makes it end as [`ErrorKind::Incomplete`], with nothing published.
    /// The first reason is kept.
    pub fn fail_at_end(&self, why: impl Display) {
        self.fail_at_end_for(self.name(), why);
    }

    /// The same, in the name of another stage.
    pub fn fail_at_end_for(&self, stage: &str, why: impl Display) {
        let error = Error::new(ErrorKind::Incomplete, format!("stage `{stage}`: {why}"));
        self.0.scope.objection.lock().get_or_insert(error.at(stage));
    }

    /// For a sink that finishes early because the reader of standard output has gone. If that cuts
    /// short another sink's input, nothing is published.
    pub fn report_hangup(&self) {
        self.0.was_hung_up_on.store(true, Relaxed);
    }

    /// For a source of [unknown](super::Extent::Unknown) extent that a shutdown has ended: says so,
    /// and whether more input was on its way.
    pub fn report_open_input(&self, is_flowing: bool) {
        self.0.was_stopped_early.store(true, Relaxed);
        self.0.left_input.store(is_flowing, Relaxed);
    }
}

/// A *stall* is a wait for a destination. A source does not blame its messages for a crash that
/// follows one.
impl StageHandle {
    /// Notes a stall, such as a failed attempt.
    pub fn note_stall(&self) {
        self.0.scope.stalls.fetch_add(1, Relaxed);
    }

    /// How many stalls the run's stages have noted.
    pub fn stalls(&self) -> u64 {
        self.0.scope.stalls.load(Relaxed)
    }

    /// Awaits a call to a destination, and notes a stall for each quarter of a second that it takes.
    pub async fn noting_stalls<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            match seam::timeout(STALL, &mut call).await {
                Ok(answer) => return answer,
                Err(_) => self.note_stall(),
            }
        }
    }
}

/// Metrics.
impl StageHandle {
    /// Changes the stage's own metrics, which start as the default.
    pub fn record<M: CustomMetrics>(&self, change: impl FnOnce(&mut M)) {
        let mut kept = self.0.custom_metrics.lock();
        let metrics: &mut dyn Any = &mut **kept.get_or_insert_with(|| Box::<M>::default());
        if let Some(metrics) = metrics.downcast_mut() {
            change(metrics);
        }
    }

    /// Says what its threads asked for and run without. The first call is logged, and shown by
    /// [`StageSummary::fallback`](crate::StageSummary::fallback).
    pub fn fall_back(&self, why: &str) {
        self.0.fall_back(why);
    }
}

impl fmt::Debug for StageHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StageHandle").field(&self.name()).finish()
    }
}
