//! Validating and committing an edit.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::settle::settle;
use super::{Edit, EditReport};
use crate::engine::error::{Error, Fault};
use crate::engine::graph::{Draft, NodeKind, StageId};
use crate::engine::runtime::commit::{
    Commands, Prepared, check_loops, check_order, follow_removed,
};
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
    /// Nothing has changed if the error is [`Invalid`](crate::ErrorKind::Invalid), as when a new
    /// stage's `on_open` fails, or [`Unavailable`](crate::ErrorKind::Unavailable) because a stage
    /// that the edit needs has ended. Any other error is the failure of the run. Cancelling it
    /// during an `on_validate` or an `on_open` drops the edit; later, the edit goes on.
    pub async fn apply(mut self, deadline: Duration) -> Result<EditReport, Error> {
        let mut unapplied = Unapplied(self.draft.lock().take());
        let draft = &mut unapplied.0;
        let mut faults = Vec::new();
        let prepared = self.find_faults(draft, &mut faults).await;
        let messages = std::mem::take(&mut *self.messages.lock());
        let transfers = std::mem::take(&mut *self.transfers.lock());
        if faults.is_empty() {
            let saved = |key: &str| self.run.checkpoints.committed_state(key);
            faults.extend(draft.open_stages(saved).await.err().map(|error| error.as_fault()));
        }
        if !faults.is_empty() {
            return Err(Error::invalid_for("edit", faults));
        }
        seam::interleave("an edit");
        let unsettled =
            prepared.commit(&self.run, &self.old, draft, Commands { messages, transfers })?;
        let (added, removed) = (unsettled.added.len(), unsettled.removed.len());
        tracing::info!(added, removed, "pipeline edited");
        let run = Arc::clone(&self.run);
        let turn = self.turn.take().filter(|_| !self.settles_out_of_turn);
        let settling = async move {
            let _turn = turn;
            settle(&run, unsettled, deadline).await
        };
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
        let prepared = self.find_faults(&mut unapplied.0, &mut faults).await;
        if !faults.is_empty() {
            return Err(Error::invalid_for("edit", faults));
        }
        *self.draft.lock() = unapplied.0.take();
        *self.validated.lock() = Some(prepared);
        Ok(())
    }

    async fn find_faults(&self, draft: &mut Draft, faults: &mut Vec<Fault>) -> Prepared {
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
        if faults.is_empty() {
            draft.close_gaps();
            renew_pipes(&self.run, draft);
            let is_draining = |id| self.run.state.lock().retiring.contains_key(&id);
            follow_removed(&self.old, &mut draft.topology, is_draining);
            draft.plan_checkpoints(self.run.checkpoints.has_store(), faults);
            let plan = Plan::of(&draft.topology);
            faults.extend(plan.loops_with_checkpoints());
            faults.extend(
                check_loops(&self.old, &plan).or_else(|| check_order(&self.old, plan.topology)),
            );
        }
        let earlier = self.validated.lock().take();
        Prepared::validate_after(earlier, draft, faults).await
    }
}

/// Lets go the senders and receivers of a draft that does not get applied.
struct Unapplied(Draft);

impl Drop for Unapplied {
    fn drop(&mut self) {
        self.0.topology.tear_down(|node| !node.live);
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
fn renew_pipes(run: &Run, draft: &mut Draft) {
    let state = run.state.lock();
    let (old, new) = (&state.topology, &draft.topology);
    let stale = new.outputs().filter(|(from, output)| {
        let Some(producer) = old.nodes.get(&from.stage) else { return false };
        let before = producer.outputs.iter().find(|old| Arc::ptr_eq(&old.pipe, &output.pipe));
        let was = before.and_then(|before| Some(&old.input(before.to?).queue));
        let is_running = matches!(producer.kind, NodeKind::Stage { .. })
            && !state.controls[&from.stage].mail.is_closed();
        match output.to.map(|to| &new.input(to).queue) {
            None => was.is_some(),
            Some(now) if was.is_some_and(|was| Arc::ptr_eq(was, now)) => false,
            Some(_) => output.pipe.credit().is_closed() && is_running,
        }
    });
    let stale: Vec<_> = stale.map(|(from, _)| from).collect();
    drop(state);
    for from in stale {
        let output = &mut draft.node(from.stage).outputs[from.port];
        let fresh = (output.item.new_pipe)(output.pipe.credit().capacity());
        output.pipe.pass_options_to(&fresh);
        (output.pipe, output.live) = (fresh, false);
    }
}
