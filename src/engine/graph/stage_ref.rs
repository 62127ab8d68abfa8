//! A stage of a pipeline that is being built.

use std::sync::Arc;

use super::checkpointing::InputRule;
use super::{Draft, Node, Pipeline, StageId};
use crate::engine::error::StageResult;
use crate::engine::stage::Extent;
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

    /// Fails validation if checkpoints must pass the stage. `why` follows a "but".
    pub fn refuse_checkpoints(&self, why: &'static str) {
        self.change(|node| node.checkpointing.objection = Some(why));
    }

    /// The same, if `rule` gives a reason. It is told which of the inputs carry checkpoints.
    pub fn refuse_checkpoints_if(&self, rule: InputRule) {
        self.change(|node| node.checkpointing.input_rule = Some(rule));
    }

    /// For a stage that has the hooks to save or to acknowledge, and has not been asked to.
    pub fn start_no_checkpoints(&self) {
        self.change(|node| {
            (node.checkpointing.saves, node.checkpointing.acknowledges) = (false, false)
        });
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
