//! Choosing a stage's next event.
//!
//! In order: edits, stopping, checkpoints, timers, messages, signals and ends, tasks' results, then
//! items. Nothing is lost by asking again, because an event is only taken out of its source when it
//! is returned.

use std::task::{Poll, Waker};

use super::Driver;
use super::event::Event;
use super::outputs::Room;
use crate::sync::Ordering;

impl Driver {
    pub(super) fn poll_event(&mut self, waker: &Waker) -> Poll<Event> {
        if let Some(membership) = &mut self.wiring.membership {
            membership.resume();
        }
        // A busy stage finds its event without paying to arm its pipes. A starved one would not.
        // But the deadlock probe must not be left in an input while a handler waits elsewhere.
        let arms_at_once = self.has_run_dry() && !self.control.watched.load(Ordering::Relaxed);
        let event = if arms_at_once { None } else { self.look(waker, false) };
        let event = event.or_else(|| self.look(waker, true));
        if let Some(event) = event {
            let is_tick = matches!(event, Event::Timer(_));
            self.messages.went_last =
                matches!(event, Event::Messages) || (is_tick && self.messages.went_last);
            self.timers.went_last = is_tick;
            return Poll::Ready(event);
        }
        if self.declines_checkpoint() {
            return Poll::Ready(Event::Progress);
        }
        self.rest_in_loop(waker);
        self.foresee_wait();
        Poll::Pending
    }

    fn look(&mut self, waker: &Waker, arm: bool) -> Option<Event> {
        if self.control.mail.has_mail() {
            return Some(Event::Mail);
        }
        if self.must_stop() {
            return Some(Event::Finish);
        }
        if let Some(event) = self.due_action() {
            return Some(event);
        }
        if self.checkpoint_status.waiting.is_some() {
            self.cell.released.arm(waker);
            if !self.cell.holds_work() {
                return Some(Event::HoldsReleased);
            }
        }
        if !self.pending_marks.is_empty() {
            self.cell.released.arm(waker);
            self.send_released();
        }
        if self.cell.is_paused() {
            return None;
        }
        // Timers go first, but not twice running: one that is always due must not starve the rest.
        if !self.timers.went_last
            && let Some(event) = self.timers.poll(&mut *self.stage, waker)
        {
            return Some(event);
        }
        // So do messages.
        let messages = self.messages.poll(arm.then_some(waker)).then_some(Event::Messages);
        if messages.is_some() && !self.messages.went_last {
            return messages;
        }
        let room = self.room(arm.then_some(waker));
        let event = if room == Room::Nothing { None } else { self.in_band(waker, arm, room) };
        event.or(messages).or_else(|| {
            if self.timers.went_last { self.timers.poll(&mut *self.stage, waker) } else { None }
        })
    }

    fn must_stop(&self) -> bool {
        let (mut any_open, mut any_closed) = (false, false);
        for link in self.wiring.outputs.iter().filter(|link| link.connected) {
            match link.pipe.credit().is_closed() {
                true if link.essential => return true,
                true => any_closed = true,
                false => any_open = true,
            }
        }
        self.lifecycle.finish_requested
            || (any_closed && !any_open)
            || self.wiring.membership.as_ref().is_some_and(|membership| membership.is_cut_off())
    }

    fn in_band(&mut self, waker: &Waker, arm: bool, room: Room) -> Option<Event> {
        if let Some(event) = self.due_mark().or_else(|| self.read_lanes(arm.then_some(waker))) {
            return Some(event);
        }
        let lanes = &self.wiring.pushed;
        let stays_open = self.wiring.keeps_open && !self.cell.is_stopping();
        if !lanes.is_empty() && lanes.iter().all(|lane| lane.ended) && !stays_open {
            return Some(self.finish_after_injected());
        }
        if self.checkpoint_status.outlook.is_undone && self.wiring.is_source {
            return None;
        }
        if self.cell.valve.get().is_some_and(|it| !self.cell.is_stopping() && it.holds_back(waker))
        {
            return None;
        }
        // With no room a feed still reads one item ahead, so that its end is noticed.
        let wanted =
            if let Room::Items(room) = room { room.min(self.batch_sizer.quota()) } else { 1 };
        let wanted = wanted.min(self.read_ahead());
        let stopped = (self.wiring.is_source && self.cell.is_stopping()).then_some(&*self.cell);
        if let Some(event) = self.suppliers.read_feeds(&mut *self.stage, stopped, waker, wanted) {
            return Some(event);
        }
        if self.wiring.pushed.is_empty()
            && self.suppliers.feeds_have_ended()
            && !self.awaits_messages()
            && !self.may_set_a_feed()
        {
            return Some(self.finish_after_injected());
        }
        if room == Room::SignalsOnly {
            return None;
        }
        if let Some(field) = self.background.poll(&mut *self.stage, &self.layout, waker) {
            return Some(Event::Task(field));
        }
        let is_full = self.background.is_full(&mut *self.stage, &self.layout);
        if is_full { None } else { self.suppliers.next(&self.wiring, &self.layout) }
    }

    fn finish_after_injected(&self) -> Event {
        self.cell.next_injected(true).map_or(Event::Finish, Event::Signal)
    }
}
