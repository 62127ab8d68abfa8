//! A stage's part in checkpoints.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::Driver;
use super::event::Event;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::error::Error;
use crate::engine::runtime::checkpoints::{Barrier, CheckpointAction, Urgency, too_late};
use crate::engine::runtime::control::Control;
use crate::engine::stage::{Call, Hook};
use crate::engine::state::Lifetime;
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
        let is_free = takes_part && self.checkpoint_status.waiting.is_none();
        let reached = if is_free { self.alignment.checkpoint(is_awaited) } else { 0 };
        let (action, outlook) = self.run.checkpoints.action(self.id, version, reached);
        let was_waiting = self.follow(outlook);
        if action.is_none() {
            (self.checkpoint_status.version, self.checkpoint_status.stale) = (version, was_waiting);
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
            CheckpointAction::Rewind => self.rewind().await?,
            CheckpointAction::Checkpoint(barrier) => self.take_checkpoint(barrier).await?,
        }
        Ok(())
    }

    async fn take_checkpoint(&mut self, barrier: Barrier) -> Result<(), Error> {
        let holds_input = self.cell.is_exact.load(Ordering::Relaxed)
            && !(self.wiring.is_source || self.wiring.releases_in_order);
        if barrier.urgency == Urgency::Urgent || (holds_input && self.cell.holds_work()) {
            self.send_what_it_holds().await?;
        }
        if holds_input {
            self.await_tasks(false).await?;
        }
        self.show_checkpoint(barrier).await?;
        if holds_input && self.cell.holds_work() {
            self.checkpoint_status.waiting = Some(barrier);
        } else {
            self.queue_checkpoint(barrier.id);
        }
        Ok(())
    }

    pub(super) async fn pass_waiting(&mut self) -> Result<(), Error> {
        let Some(barrier) = self.checkpoint_status.waiting.take() else { return Ok(()) };
        // Its state may have changed with the work that it held.
        if self.cell.stored().is_some() {
            self.show_checkpoint(barrier).await?;
        }
        self.queue_checkpoint(barrier.id);
        Ok(())
    }

    fn queue_checkpoint(&mut self, id: u64) {
        let holds = self.background.take_holds(&mut *self.stage, self.context);
        self.pending_marks.push_checkpoint(id, holds);
        self.send_released();
        self.wiring.pushed.iter_mut().for_each(|lane| _ = lane.barrier.take_if(|it| *it <= id));
        self.checkpoint_status.stale = true;
    }

    async fn show_checkpoint(&mut self, barrier: Barrier) -> Result<(), Error> {
        if barrier.rolls_back {
            self.roll_back().await?;
        }
        let is_saved = self.cell.stored().is_some_and(|keeping| keeping.is_checkpointed);
        if let Some(change) = self.snapshot(barrier.id, barrier.urgency, is_saved).await? {
            self.run.checkpoints.snapshot(self.id, barrier.id, change);
        }
        Ok(())
    }

    pub(super) fn pass_checkpoint(&mut self, id: u64) {
        self.forward(&Envelope::bypassed(Origin::Checkpoint, id));
        self.run.checkpoints.passed(self.id, id);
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
        if self.lifecycle.has_stood_down {
            let checkpoints = &self.run.checkpoints;
            checkpoints.last_id(self.id).inspect(|&last| checkpoints.delete_state(self.id, last));
        }
    }

    /// For a source that has not started.
    fn make_way_for_checkpoints(&mut self) {
        // Read first, so that no wiring or successor is missed.
        let is_retiring = self.cell.retiring.load(Ordering::Relaxed);
        self.read_wirings();
        while let Some(action) = self.next_action(self.run.checkpoints.version()) {
            if let CheckpointAction::Checkpoint(barrier) = action {
                self.pass_checkpoint(barrier.id);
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
            let _ = self.run.checkpoints.finished(self.id);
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

    /// After `on_finish`: takes the last checkpoint, and if the stage acts on commits waits for it.
    pub(super) async fn last_checkpoint(&mut self) -> Result<(), Error> {
        let (run, cell) = (Arc::clone(&self.run), Arc::clone(&self.cell));
        let (last, is_retiring) =
            (run.checkpoints.last_id(self.id), cell.retiring.load(Ordering::Relaxed));
        let lifetime = cell.keeping.get().map(|keeping| keeping.lifetime);
        if self.has_successor() {
            // No checkpoint trails behind the holds that go with the state.
            if cell.holds_work() {
                run.checkpoints.go_back(self.id)?;
            }
            last.inspect(|&last| run.checkpoints.delete_state(self.id, last));
            return Ok(());
        }
        self.leave_state(last).await?;
        let Some(last) = last else { return Ok(()) };
        // What it must still do after a commit, its replacement does.
        let is_relieved = is_retiring && cell.is_suspending() && !self.wiring.is_source;
        let awaits_commit =
            self.awaits_commits() && !(is_relieved && lifetime != Some(Lifetime::Forever));
        if is_retiring && (lifetime != Some(Lifetime::Commit) || !awaits_commit) {
            run.checkpoints.delete_state(self.id, last);
        }
        if !run.checkpoints.finished(self.id) {
            return Err(too_late(&cell.name));
        }
        if !awaits_commit {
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
                let stays = cell.keeps_state.load(Ordering::Relaxed) && !is_retiring;
                if lifetime == Some(Lifetime::Commit) && !stays {
                    run.checkpoints.delete_spent_state(self.id, id + 1);
                }
                break;
            }
        }
        Ok(())
    }
}
