//! Telling the metrics, and its loop, why a stage waits.

use std::task::Waker;

use super::Driver;
use super::outputs::Room;
use super::wiring::Lane;
use crate::engine::runtime::stopwatch::Phase;

impl Driver {
    /// Tells the metrics why there is no event.
    pub(super) fn foresee_wait(&mut self) {
        let stage = &mut *self.stage;
        let mut open = self.wiring.pushed.iter().filter(|lane| !lane.ended).peekable();
        // A stage that refuses all input, like a throttle, is what the pipeline waits for.
        let refuses_input = open.peek().is_some()
            && open.all(|lane| stage.input(lane.slot).is_some_and(|input| input.is_paused()));
        let refuses_input = refuses_input || self.background.is_full(stage, &self.layout);
        self.control.stopwatch.foresee(match self.room(None) {
            _ if self.cell.is_paused() => Phase::Idle,
            Room::Nothing | Room::SignalsOnly => Phase::Blocked,
            Room::Items(_) if refuses_input => Phase::Busy,
            Room::Items(_) => Phase::Starved,
        });
    }

    /// Tells the metrics what the stage lacks while its neighbours have their turn.
    pub(super) fn foresee_turn(&self) {
        let links = &self.wiring.outputs;
        let phase = if !links.is_empty() && links.iter().all(|e| e.pipe.credit().room() == 0) {
            Phase::Blocked
        } else if self.is_starved() {
            Phase::Starved
        } else {
            Phase::Idle
        };
        self.control.stopwatch.foresee(phase);
    }

    /// Whether it has pushed inputs, and no item waits in them.
    #[inline]
    pub(super) fn is_starved(&self) -> bool {
        let is_empty = |lane: &Lane| lane.credit().is_none_or(|credit| credit.depth() == 0);
        !self.wiring.pushed.is_empty() && self.wiring.pushed.iter().all(is_empty)
    }

    /// Whether its next event is likely to be a while in coming.
    #[inline]
    pub(super) fn has_run_dry(&self) -> bool {
        match &self.messages.inbox {
            Some(inbox) if self.wiring.pushed.is_empty() => {
                !inbox.has_fetched() && !self.suppliers.has_feeds()
            }
            _ => self.is_starved(),
        }
    }

    /// Called when there is no event: tells the loop, if nothing new can come from this stage.
    pub(super) fn rest_in_loop(&mut self, waker: &Waker) {
        let Some(membership) = &mut self.wiring.membership else { return };
        let entries_open = self.wiring.pushed.iter().any(|lane| lane.is_entry && !lane.ended)
            || (self.wiring.is_source && !self.suppliers.feeds_have_ended());
        if entries_open || self.alignment.has_pending_signals() {
            return;
        }
        if self.cell.holds_work() {
            self.cell.released.arm(waker);
        }
        if !self.cell.holds_work() {
            membership.rest();
        }
    }
}
