//! Validating and committing an edit.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::settle::settle;
use super::{Edit, EditReport};
use crate::engine::error::{Error, Fault};
use crate::engine::graph::{Draft, NodeKind, PortId, StageId, Topology, pair_outputs};
use crate::engine::runtime::commit::{Commands, Prepared, follow_removed};
use crate::engine::runtime::plan::Plan;
use crate::engine::runtime::run::Run;
use crate::engine::seam::{self, TaskKind};

impl Edit {
    /// Validates the edit, applies it, and waits until the removed stages have drained, the new
    /// ones have started, and the others have taken their commands.
    ///
    /// Past `deadline`, a removed stage that is stuck is aborted, and those behind it get the same
    /// time again. The report says what was lost. A stage that stays is never aborted.
    ///
    /// Other edits can be made meanwhile. If one has to wait for a stage that an earlier one drains,
    /// its own deadline begins again when that has drained.
    ///
    /// Nothing has changed if the error is [`Invalid`](crate::ErrorKind::Invalid), as when a new
    /// stage's `on_open` fails, or [`Unavailable`](crate::ErrorKind::Unavailable) because a stage
    /// that the edit needs has ended. Any other error is the failure of the run. Cancelling it
    /// during an `on_validate` or an `on_open` drops the edit; later, the edit goes on.
    pub async fn apply(mut self, deadline: Duration) -> Result<EditReport, Error> {
        let mut unapplied = Unapplied(self.draft.lock().take());
        let draft = &mut unapplied.0;
        if self.run.is_aborted() {
            // It may have failed within the edit before, of which this one then knows nothing.
            return Err(Error::new(
                crate::ErrorKind::Unavailable,
                "the run has ended, or is about to",
            ));
        }
        let mut faults = Vec::new();
        let (prepared, plan) = self.find_faults(draft, &mut faults).await;
        let messages = std::mem::take(&mut *self.messages.lock());
        let transfers = std::mem::take(&mut *self.transfers.lock());
        if faults.is_empty() {
            let opened = prepared.open(draft, &self.run.checkpoints.storage).await;
            faults.extend(opened.err().map(|error| error.as_fault()));
        }
        if !faults.is_empty() {
            return Err(Error::invalid_for("edit", faults));
        }
        seam::interleave("an edit");
        let (old, commands) = (std::mem::take(&mut self.old), Commands { messages, transfers });
        let unsettled = prepared.commit(&self.run, old, draft, plan, commands)?;
        if self.is_automatic {
            unsettled.removed.iter().for_each(|stage| stage.release_later_edits());
        }
        self.turn = None;
        let (added, removed) = (unsettled.added.len(), unsettled.removed.len());
        tracing::info!(added, removed, "pipeline edited");
        let run = Arc::clone(&self.run);
        let settling = async move { settle(&run, unsettled, deadline).await };
        let mut guard = Settling { run: &self.run, future: None };
        let result = guard.future.insert(settling.boxed()).await;
        guard.future = None;
        seam::hand_over();
        result
    }

    /// Finds the faults that need nothing opened. If there are any, the edit is spent.
    #[allow(dead_code, reason = "only a loader of files validates before it applies")]
    pub(crate) async fn validate(&self) -> Result<(), Error> {
        let (mut unapplied, mut faults) = (Unapplied(self.draft.lock().take()), Vec::new());
        let (prepared, _) = self.find_faults(&mut unapplied.0, &mut faults).await;
        if !faults.is_empty() {
            return Err(Error::invalid_for("edit", faults));
        }
        *self.draft.lock() = unapplied.0.take();
        *self.validated.lock() = Some(prepared);
        Ok(())
    }

    async fn find_faults(&self, draft: &mut Draft, faults: &mut Vec<Fault>) -> (Prepared, Plan) {
        // After a step that found no port, loose ports are only its echo.
        *faults = std::mem::take(&mut draft.faults);
        if faults.is_empty() {
            *faults = draft.check();
        }
        let is_gone = |id: &StageId| !draft.topology.nodes.contains_key(id);
        if self.messages.lock().iter().any(|(id, _)| is_gone(id))
            || self.transfers.lock().iter().any(|(_, id, _)| is_gone(id))
        {
            faults.push(Fault::of_pipeline("the edit removes a stage that it also gives an order"));
        }
        let mut plan = Plan::default();
        if faults.is_empty() {
            draft.close_gaps();
            renew_pipes(&self.run, &self.old, &mut draft.topology);
            let is_draining = |id| self.run.state.lock().retiring.contains_key(&id);
            follow_removed(&self.old, &mut draft.topology, is_draining);
            plan = Plan::of(&self.old, draft, self.run.checkpoints.has_store(), faults);
            let transfers = self.transfers.lock();
            let (new, heirs) = (&draft.topology, draft.topology.inheritances(&self.old));
            let misfits = heirs
                .iter()
                .map(|(&id, givers)| (id, new.check_inheritance(&self.old, id, givers[0])));
            let overwriters = new.overwriters(&self.old).filter(|(id, _)| !heirs.contains_key(id));
            for (heir, fault) in misfits.chain(overwriters.map(|(id, fault)| (id, Some(fault)))) {
                let is_handed_over = transfers.iter().any(|(_, new, _)| *new == heir);
                faults.extend(fault.filter(|it| !is_handed_over && !faults.contains(it)));
            }
        }
        let earlier = self.validated.lock().take();
        (Prepared::validate_after(earlier, draft, faults).await, plan)
    }
}

/// Lets go the senders and receivers of a draft that does not get applied.
struct Unapplied(Draft);

impl Drop for Unapplied {
    fn drop(&mut self) {
        self.0.topology.tear_down(self.0.topology.first_new);
    }
}

/// Keeps the deadline even if the caller stops waiting.
struct Settling<'a> {
    run: &'a Arc<Run>,
    future: Option<BoxFuture<'static, Result<EditReport, Error>>>,
}

impl Drop for Settling<'_> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            let counted = self.run.count();
            self.run.runtime.spawn(TaskKind::Housekeeping, future.map(|_| drop(counted)));
        }
    }
}

/// Gives a running stage a new pipe for each output that has lost its consumer, since the old pipe
/// must end, and for each that gets a consumer after its pipe was closed.
fn renew_pipes(run: &Run, old: &Topology, new: &mut Topology) {
    let mut stale = Vec::new();
    for (&stage, node) in new.nodes.changed().filter(|(_, node)| node.live) {
        let is_running = || {
            matches!(node.kind, NodeKind::Stage { .. })
                && !run.state.lock().controls[&stage].mail.is_closed()
        };
        for (before, output) in pair_outputs(old.nodes.get(&stage), Some(node)) {
            let Some(output) = output else { continue };
            let was = before.filter(|it| Arc::ptr_eq(&it.pipe, &output.pipe)).and_then(|it| it.to);
            let is_closed = || output.pipe.credit().is_closed() && is_running();
            if was != output.to && (output.to.is_none() || is_closed()) {
                stale.push(PortId { stage, port: output.number });
            }
        }
    }
    for from in stale {
        let Some(output) = new.output_mut(from) else { continue };
        let fresh = (output.item.new_pipe)(output.pipe.credit().capacity());
        output.pipe.pass_options_to(&fresh);
        (output.pipe, output.live) = (fresh, false);
    }
}
