//! Reading the heads of a stage's pushed inputs.

use std::task::Waker;

use super::Driver;
use super::event::Event;
use crate::engine::channel::{Head, Origin};
use crate::sync::Ordering;

impl Driver {
    pub(super) fn due_signal(&mut self) -> Option<Event> {
        if self.wiring.is_source {
            return self.cell.next_injected(false).map(Event::Signal);
        }
        if self.signals.is_empty() {
            return None;
        }
        // The mail may add a lane that the signal must wait for.
        if self.control.mail.has_mail() {
            return Some(Event::Mail);
        }
        let stage = &mut *self.stage;
        let is_paused = |slot| stage.input(slot).is_some_and(|input| input.is_paused());
        let due = self.signals.take_due(&self.wiring.pushed, is_paused);
        for lane in &mut self.wiring.pushed {
            let held = self.signals.holds(lane.slot, self.wiring.aligns_raised);
            if std::mem::replace(&mut lane.held, held) != held {
                lane.queue.stretch_to(if held { self.run.settings.loop_limit } else { 0 });
            }
        }
        due.map(Event::Signal)
    }

    fn forget_silent_origins(&mut self) {
        if self.signals.has_many_origins() {
            let state = self.run.state.lock();
            self.signals.forget(|origin| state.may_still_signal(origin));
            self.outgoing.forwarded.retain(|&origin, _| state.may_still_signal(origin));
        }
    }

    /// Notes which lanes have items, and stops at the first signal or end.
    pub(super) fn read_lanes(&mut self, waker: Option<&Waker>) -> Option<Event> {
        for lane in &mut self.wiring.pushed {
            lane.has_items = false;
            if lane.ended || lane.held {
                continue;
            }
            match self.stage.input(lane.slot).map_or(Head::End, |input| input.head(waker)) {
                Head::Items => lane.has_items = true,
                Head::Empty => {}
                Head::Switched(pipe) => {
                    (lane.pipe, lane.silent, self.checkpoint_status.stale) =
                        (Some(pipe), false, true);
                    self.outgoing.notices_due = true;
                    return Some(Event::Progress);
                }
                Head::Signal(mark) if mark.origin == Origin::Checkpoint => {
                    (lane.checkpoint, self.checkpoint_status.stale) =
                        (lane.checkpoint.max(mark.number), true);
                    return Some(Event::Progress);
                }
                Head::Signal(notice) if notice.origin == Origin::Silence => {
                    (lane.silent, self.outgoing.notices_due) = (notice.number % 2 == 1, true);
                    return Some(Event::Progress);
                }
                Head::Signal(envelope) => {
                    self.outgoing.notices_due |= envelope.is_notice();
                    self.signals.lanes_uneven |= envelope.is_notice() && self.wiring.aligns_raised;
                    self.signals.arrive(lane.slot, envelope);
                    self.forget_silent_origins();
                    return self.due_signal().or(Some(Event::Progress));
                }
                Head::Watermark(time) => {
                    (lane.watermark, self.watermarks.stale) = (Some(time), true);
                    let due = self.watermarks.take_due(&self.wiring.pushed);
                    return Some(due.map_or(Event::Progress, Event::Watermark));
                }
                Head::End => {
                    (lane.ended, self.watermarks.stale, self.outgoing.notices_due) =
                        (true, true, true);
                    self.checkpoint_status.stale = true;
                    self.watermarks.cut_off =
                        self.cell.retiring.load(Ordering::Relaxed) || self.cell.is_suspending();
                    return Some(Event::End(lane.slot));
                }
            }
        }
        if self.signals.lanes_uneven {
            self.hold_items_of_leading_lanes();
        }
        None
    }
}
