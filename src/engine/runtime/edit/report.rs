//! What an applied edit has to tell.

use crate::engine::runtime::StageSummary;

/// What became of an [applied](crate::Edit::apply) edit.
#[derive(Clone, Debug, Default)]
pub struct EditReport {
    pub(super) removed: Vec<StageSummary>,
    pub(super) aborted: Vec<AbortedStage>,
    pub(super) unfinished: Vec<String>,
}

/// A removed stage that had not drained by the deadline, and what was lost with it.
#[derive(Clone, Debug)]
pub struct AbortedStage {
    pub(super) name: String,
    pub(super) interrupted: u64,
    pub(super) holds: u64,
    pub(super) undelivered: u64,
}

impl EditReport {
    /// Whether all of the edit took effect by the deadline, with no stage aborted.
    pub fn is_clean(&self) -> bool {
        self.aborted.is_empty() && self.unfinished.is_empty()
    }

    /// The last metrics of the removed stages, which the run's summary no longer lists.
    pub fn removed(&self) -> &[StageSummary] {
        &self.removed
    }

    /// The removed stages that were stuck.
    pub fn aborted(&self) -> &[AbortedStage] {
        &self.aborted
    }

    /// The stages that were still busy at the deadline and could not be aborted: they stay in the
    /// pipeline, or block a thread. The edit reaches each when its handler returns.
    pub fn unfinished(&self) -> &[String] {
        &self.unfinished
    }
}

impl AbortedStage {
    /// Its full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Items whose handler was cancelled: 1 or 0. It is the last that the stage took.
    pub fn interrupted(&self) -> u64 {
        self.interrupted
    }

    /// The [holds](crate::StageContext::hold) that it had: calls in flight, part batches and the like.
    pub fn holds(&self) -> u64 {
        self.holds
    }

    /// Items left in those of its pipes that the edit gave no new consumer, those that its
    /// [feeds](crate::Feed) had read ahead, and those that it
    /// [held](crate::StageContext::count_undelivered). The [interrupted](Self::interrupted) one is
    /// not among them.
    pub fn undelivered(&self) -> u64 {
        self.undelivered
    }
}
