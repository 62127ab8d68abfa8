//! Keeping items from passing a checkpoint, in a stage that saves state or is above one that does.
//!
//! Each lane waits at the checkpoint for the others, and then all wait for the stage's holds. Where
//! that wait could never end, the stage *declines* the checkpoint, and a later one is tried.

use std::future::poll_fn;
use std::task::Poll;

use super::Driver;
use super::event::Event;
use crate::engine::error::Error;
use crate::engine::runtime::alignment::Access;
use crate::engine::runtime::checkpoints::Outlook;
use crate::engine::stage::{Call, Role};
use crate::sync::Ordering;

impl Driver {
    /// Waits no longer for the checkpoints that have been given up. Returns whether one had waited
    /// for the holds.
    pub(super) fn follow(&mut self, outlook: Outlook) -> bool {
        let is_over = |id: u64| !outlook.open.contains(&Some(id));
        self.wiring.pushed.iter_mut().for_each(|lane| _ = lane.barrier.take_if(|id| is_over(*id)));
        self.checkpoint_status.outlook = outlook;
        self.checkpoint_status.waiting.take_if(|barrier| is_over(barrier.id)).is_some()
    }

    /// For when the stage has no event.
    #[inline]
    pub(super) fn declines_checkpoint(&mut self) -> bool {
        self.checkpoint_status.outlook.open[0].is_some() && self.decline_if_stuck()
    }

    #[cold]
    fn decline_if_stuck(&mut self) -> bool {
        let lanes = &self.wiring.pushed;
        let is_waiting = self.checkpoint_status.waiting.is_some();
        if self.cell.is_paused() || !(is_waiting || lanes.iter().any(|it| it.barrier.is_some())) {
            return false;
        }
        // Two sources may have sent a signal and the checkpoint in opposite orders.
        let mut awaits_a_signal = false;
        for lane in lanes.iter().filter(|it| !is_waiting && !it.ended && it.barrier.is_none()) {
            let has_items = lane.credit().is_some_and(|credit| credit.depth() > 0);
            match lane.access {
                Access::Nothing => awaits_a_signal = true,
                Access::MarksOnly if has_items => awaits_a_signal = true,
                _ if self.stage.input(lane.slot).is_some_and(|input| input.is_paused()) => {}
                _ => return false,
            }
        }
        let is_stuck = awaits_a_signal || !self.may_move_without_input();
        if is_stuck {
            self.run.checkpoints.decline(self.id, awaits_a_signal);
        }
        is_stuck
    }

    fn may_move_without_input(&self) -> bool {
        let moves = |role| matches!(role, Role::Timer | Role::Feed { .. } | Role::Tasks);
        self.layout.slots(moves).next().is_some()
            || self.messages.inbox.is_some()
            || self.cell.tasks.load(Ordering::Acquire) > 0
    }

    /// For a stage that takes items behind a checkpoint, before a handler that may send them all.
    pub(super) async fn let_checkpoints_leave(&mut self) -> Result<(), Error> {
        if self.wiring.releases_in_order && self.cell.is_exact.load(Ordering::Relaxed) {
            Box::pin(self.serve_timers_until_released()).await?;
        }
        Ok(())
    }

    async fn serve_timers_until_released(&mut self) -> Result<(), Error> {
        while let Some(Event::Timer(field)) = poll_fn(|cx| {
            self.send_released();
            if !self.pending_marks.has_checkpoint() || self.has_lost_its_reader() {
                return Poll::Ready(None);
            }
            self.timers
                .poll(&mut *self.stage, cx.waker())
                .map_or(Poll::Pending, |it| Poll::Ready(Some(it)))
        })
        .await
        {
            self.call(Call::Timer(field)).await?;
        }
        Ok(())
    }
}
