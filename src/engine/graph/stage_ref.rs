//! A stage of a pipeline that is being built.

use std::sync::Arc;

use super::checkpointing::{InputRule, Saving};
use super::{Draft, Node, Pipeline, StageId};
use crate::engine::error::StageResult;
use crate::engine::stage::{Extent, Valve};
use crate::engine::state::SavedState;
use crate::sync::Mutex;

/// A stage that has been added and not yet started, for the method that added it to describe.
/// [`Configure::stage_ref`](crate::Configure::stage_ref) gives one.
#[derive(Clone)]
pub struct StageRef {
    pub(crate) draft: Arc<Mutex<Draft>>,
    pub(crate) id: StageId,
}

impl StageRef {
    /// The pipeline that it is in.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline::view(&self.draft)
    }

    /// Notes a fault of this stage, under the name that it has at validation.
    pub fn fault(&self, message: impl Into<String>) {
        if let Some(node) = self.draft.lock().topology.nodes.get_mut(&self.id) {
            node.faults.push(message.into());
        }
    }

    /// Notes a fault for each check that has failed.
    pub fn check(&self, checks: impl IntoIterator<Item = StageResult>) {
        checks.into_iter().filter_map(Result::err).for_each(|why| self.fault(why.to_string()));
    }

    /// Says whether a source would end by itself.
    pub fn set_extent(&self, extent: Extent) {
        self.change(|node| node.extent = extent);
    }

    /// Has validation refuse a second stage that is `what` on `server`. Such stages are opened first.
    pub fn claim(&self, what: String, server: String) {
        self.change(|node| node.claim = Some((what, server)));
    }

    /// Has a join hold its inputs back for raised signals, as it does for injected ones. That is safe
    /// only if all its inputs get them from one stage.
    pub fn align_raised_signals(&self) {
        self.change(|node| node.aligns_raised = true);
    }

    /// Lets an edit give a new input the number of a removed one that has been read to its end, so
    /// that the group does not grow as inputs come and go. The stage must keep nothing by number.
    pub fn reuse_inputs(&self) {
        self.change(|node| node.reuses_inputs = true);
    }

    /// Gives a source a valve.
    pub fn set_valve(&self, valve: Valve) {
        self.change(|node| node.valve = Some(valve));
    }

    /// Says that the [watermarks](crate::Watermark) that it raises replace those that it gets.
    pub fn assigns_watermarks(&self) {
        self.change(|node| node.assigns_watermarks = true);
    }

    /// Fails validation if the stage is in a loop. `why` follows a "but".
    pub fn refuse_loops(&self, why: &'static str) {
        self.change(|node| node.loop_objection = Some(why));
    }

    /// Fails validation if checkpoints must pass the stage. `why` follows a "but".
    pub fn refuse_checkpoints(&self, why: &'static str) {
        self.change(|node| node.checkpointing.objection = Some(why));
    }

    /// The same, if `rule` gives a reason. It is told which of the inputs carry checkpoints.
    pub fn refuse_checkpoints_if(&self, rule: InputRule) {
        self.change(|node| node.checkpointing.input_rule = Some(rule));
    }

    /// The same, unless its state is saved.
    pub fn refuse_checkpoints_unless_saved(&self, why: Option<&'static str>) {
        self.change(|node| node.checkpointing.objection_if_unsaved = why);
    }

    /// Says when its state goes into a store.
    pub fn set_saving(&self, saving: Saving) {
        self.change(|Node { checkpointing, .. }| {
            checkpointing.saving = saving;
            checkpointing.has_on_commit &= saving != Saving::Nothing;
            checkpointing.acknowledges &= matches!(saving, Saving::Always | Saving::UntilCommitted);
        });
    }

    /// Describes the settings that give its state a meaning, as in `sums of price by [shop]`. A
    /// start or an edit that would hand it a state of another shape is refused. Stores hold the text.
    pub fn set_state_shape(&self, shape: impl Into<String>) {
        self.change(|node| node.checkpointing.about.shape = shape.into());
    }

    /// Has validation refuse a stored state for which `check` fails, where a shape is too simple.
    pub fn check_state(&self, check: impl Fn(&SavedState) -> StageResult + Send + Sync + 'static) {
        self.change(|node| node.checkpointing.state_check = Some(Arc::new(check)));
    }

    /// For a stage among replicas by key. When their count changes, or the text `sharing` does, its
    /// `on_restore` is called with the state of each old replica, and must keep only its own keys.
    pub fn share_state_by_key(&self, sharing: impl Into<String>) {
        self.change(|node| node.checkpointing.about.sharing = Some(sharing.into()));
    }

    /// Says that its timers let go of its [holds](crate::Hold) in order, and that one call lets go
    /// only of those that are [beside](crate::Hold::is_beside) each other. It can then take items
    /// while a checkpoint waits in it.
    pub fn releases_holds_in_order(&self) {
        self.change(|node| node.checkpointing.releases_in_order = true);
    }

    /// Says that what it sends may come of items that were committed long ago, as a saved window's
    /// results do. Their failure is then no fault of what a source has under way.
    pub fn sends_old_items(&self) {
        self.change(|node| node.checkpointing.sends_old_items = true);
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Node)) {
        match self.draft.lock().topology.nodes.get_mut(&self.id) {
            Some(node) if node.live => {
                node.faults.push("is running, so its options are fixed; replace it".into());
            }
            Some(node) => change(node),
            None => {}
        }
    }
}
