//! A stage's part in checkpoints.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::Driver;
use super::event::Event;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::error::Error;
use crate::engine::runtime::checkpoints::{CheckpointAction, Urgency};
use crate::engine::runtime::control::Control;
use crate::engine::stage::{Call, Checkpoint, Hook, SavedState};
use crate::sync::Ordering;

impl Driver {
    #[inline]
    pub(super) fn due_action(&mut self) -> Option<Event> {
        let version = self.run.checkpoints.version();
        (version != self.checkpoint_status.version || self.checkpoint_status.stale)
            .then(|| self.look_up_action(version))?
    }

    #[cold]
    fn look_up_action(&mut self, version: u64) -> Option<Event> {
        // The mail may add a lane that the checkpoint must wait for.
        if self.control.mail.has_mail() {
            return Some(Event::Mail);
        }
        self.next_action(version).map(Event::CheckpointAction)
    }

    fn next_action(&mut self, version: u64) -> Option<CheckpointAction> {
        let takes_part = self.cell.passes_checkpoints.load(Ordering::Relaxed);
        let is_awaited = |lane: usize| self.wiring.pushed[lane].queue.awaits_checkpoints();
        let reached = if takes_part { self.alignment.checkpoint(is_awaited) } else { 0 };
        let action = self.run.checkpoints.action(self.id, version, reached);
        if action.is_none() {
            (self.checkpoint_status.version, self.checkpoint_status.stale) = (version, false);
        } else {
            self.checkpoint_status.stale = true;
        }
        action
    }

    pub(super) async fn do_action(&mut self, action: CheckpointAction) -> Result<(), Error> {
        match action {
            CheckpointAction::Commit(id) if self.has(Hook::Commit) => {
                let dirty = self.checkpoint_status.dirty;
                self.call(Call::Commit(id)).await?;
                self.checkpoint_status.dirty = dirty;
            }
            CheckpointAction::Commit(_) => {}
            CheckpointAction::Rewind if self.has(Hook::Rewind) => self.hook(Hook::Rewind).await?,
            CheckpointAction::Rewind => {
                self.lifecycle.may_restart = false;
                let why =
                    "a stage below it lost items, and it has no `on_rewind` to send them again";
                return Err(Error::failed(&self.cell.name, why.into()));
            }
            CheckpointAction::Checkpoint(id, urgency) => {
                if urgency == Urgency::Urgent {
                    self.send_what_it_holds().await?;
                }
                self.show_checkpoint(id, urgency).await?;
                let holds = self.background.take_holds(&mut *self.stage, self.context);
                self.pending_marks.push_checkpoint(id, holds);
                self.send_released();
            }
        }
        Ok(())
    }

    async fn show_checkpoint(&mut self, id: u64, urgency: Urgency) -> Result<(), Error> {
        if !self.has(Hook::Checkpoint) {
            return Ok(());
        }
        // Its state must have the results of all that came before.
        self.await_tasks(false).await?;
        let wants_state = self.checkpoint_status.dirty && self.run.checkpoints.has_store();
        let urgent = urgency == Urgency::Urgent;
        let mut checkpoint = Checkpoint { id, urgent, wants_state, state: None };
        self.call(Call::Checkpoint(&mut checkpoint)).await?;
        self.checkpoint_status.dirty = wants_state && checkpoint.state.is_none();
        if checkpoint.state.is_some() {
            self.run.checkpoints.snapshot(self.id, id, checkpoint.state);
        }
        Ok(())
    }

    pub(super) fn pass_checkpoint(&mut self, id: u64) {
        self.forward(&Envelope::bypassed(Origin::Checkpoint, id));
        self.run.checkpoints.passed(self.id, id);
    }

    pub(super) async fn restore(&mut self) -> Result<(), Error> {
        let state = self.has(Hook::Restore).then(|| self.run.checkpoints.state_of(self.id));
        let Some(bytes) = state.flatten() else { return Ok(()) };
        self.call(Call::Restore(&SavedState { bytes })).await
    }

    /// Waits for a removed stage. If that is a source it waits for its last commit, so the
    /// checkpoint must pass this stage meanwhile.
    pub(super) async fn wait_for(&mut self, predecessor: &Arc<Control>) {
        let (is_source, gone) = (self.wiring.is_source, &predecessor.gone);
        let mut awaited =
            std::pin::pin!(if is_source { gone } else { &predecessor.drained }.wait());
        poll_fn(|cx| {
            if is_source && !self.lifecycle.has_stood_down {
                self.make_way_for_checkpoints();
            }
            awaited.as_mut().poll(cx).map(drop)
        })
        .await;
        if self.lifecycle.has_stood_down && self.is_removed() {
            let checkpoints = &self.run.checkpoints;
            checkpoints.last_id(self.id).inspect(|&last| checkpoints.snapshot(self.id, last, None));
        }
    }

    /// For a source that has not started.
    fn make_way_for_checkpoints(&mut self) {
        // Read first, so that no wiring or successor is missed.
        let is_retiring = self.cell.retiring.load(Ordering::Relaxed);
        self.read_wirings();
        while let Some(action) = self.next_action(self.run.checkpoints.version()) {
            if let CheckpointAction::Checkpoint(id, _) = action {
                self.pass_checkpoint(id);
            }
        }
        // No checkpoint passes a removed stage, so this one must end before its predecessor can.
        let takes_part = self.cell.passes_checkpoints.load(Ordering::Relaxed);
        if is_retiring && takes_part && !self.lifecycle.inherited {
            self.lifecycle.has_stood_down = true;
            self.control.successor.lock().take();
            while let Some(envelope) = self.cell.next_injected(true) {
                self.forward(&envelope);
            }
            self.wiring.outputs.iter().for_each(|link| link.pipe.end());
            self.run.checkpoints.finished(self.id);
        }
    }

    /// Whether finishing now leaves items unprocessed that a checkpoint would cover.
    pub(super) fn is_quitting(&self) -> bool {
        let mut lanes = self.wiring.pushed.iter().filter(|lane| !lane.untimed);
        lanes.any(|lane| lane.queue.awaits_checkpoints()) || self.has_lost_its_reader()
    }

    pub(super) fn has_lost_its_reader(&self) -> bool {
        let mut essential = self.wiring.outputs.iter().filter(|link| link.essential);
        essential.any(|link| link.connected && link.pipe.credit().is_closed())
            || self.cell.outputs_are_closed()
    }

    /// Whether an edit takes it away, and no stage will resume from its state.
    fn is_removed(&self) -> bool {
        self.cell.retiring.load(Ordering::Relaxed) && !self.cell.is_suspending()
    }

    /// After `on_finish`: takes the last checkpoint, and if the stage acts on commits waits for it.
    pub(super) async fn last_checkpoint(&mut self) -> Result<(), Error> {
        let run = Arc::clone(&self.run);
        let Some(last) = run.checkpoints.last_id(self.id) else { return Ok(()) };
        if self.has_successor() {
            // No checkpoint trails behind the holds that go with the state.
            if self.cell.holds_work() {
                run.checkpoints.rewind(self.id);
            }
            if self.is_removed() {
                run.checkpoints.snapshot(self.id, last, None);
            }
            return Ok(());
        }
        self.show_checkpoint(last, Urgency::Urgent).await?;
        if self.is_removed() {
            run.checkpoints.snapshot(self.id, last, None);
        }
        run.checkpoints.finished(self.id);
        if !self.has(Hook::Commit) {
            return Ok(());
        }
        self.wiring.outputs.iter().for_each(|link| link.pipe.end());
        let _ = self.control.drained.set(());
        run.checkpoints.request(self.id, Urgency::Urgent);
        // The coordinator wakes the stage at every change.
        while let Some(action) = poll_fn(|_| match self.next_action(run.checkpoints.version()) {
            None if !run.checkpoints.is_cut_off(self.id) => Poll::Pending,
            settled => Poll::Ready(settled),
        })
        .await
        {
            let CheckpointAction::Commit(id) = action else { break };
            self.do_action(action).await?;
            if id >= last {
                break;
            }
        }
        Ok(())
    }
}
