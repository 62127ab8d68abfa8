//! Choosing a stage's next event.
//!
//! In order: edits, stopping, checkpoints, timers, signals and ends, then items. Among items, the pipes that close a
//! loop come first, then the inputs with priority, and the others and the feeds take turns. Nothing
//! is lost by asking again, because an event is only taken out of its source when it is returned.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::SystemTime;

use super::Driver;
use super::wiring::Lane;
use crate::engine::channel::{Envelope, Head, Origin};
use crate::engine::runtime::checkpoints::CheckpointAction;
use crate::engine::runtime::stopwatch::Phase;
use crate::engine::stage::{FeedHead, Part, Role, Slot};
use crate::sync::Ordering;

pub(super) enum Event {
    /// `lane` is `None` for a feed.
    Items {
        slot: Slot,
        lane: Option<usize>,
        available: usize,
    },
    End(Slot),
    Timer(usize),
    Signal(Arc<Envelope>),
    Watermark(SystemTime),
    Mail,
    CheckpointAction(CheckpointAction),
    /// Something changed, but no handler is due.
    Progress,
    Finish,
}

/// How much the outputs can take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Items(usize),
    SignalsOnly,
    Nothing,
}

impl Driver {
    pub(super) fn poll_event(&mut self, waker: &Waker) -> Poll<Event> {
        if let Some(membership) = &mut self.wiring.membership {
            membership.resume();
        }
        // A busy stage finds its event without paying to arm its pipes. A starved one would not.
        // But the deadlock probe must not be left in an input while a handler waits elsewhere.
        let arms_at_once = self.is_starved() && !self.control.watched.load(Ordering::Relaxed);
        let event = if arms_at_once { None } else { self.look(waker, false) };
        let event = event.or_else(|| self.look(waker, true));
        if let Some(event) = event {
            self.timer_was_last = matches!(event, Event::Timer(_));
            return Poll::Ready(event);
        }
        self.rest_in_loop(waker);
        self.foresee_wait();
        Poll::Pending
    }

    /// Tells the metrics why there is no event.
    fn foresee_wait(&mut self) {
        let stage = &mut *self.stage;
        let mut open = self.wiring.pushed.iter().filter(|lane| !lane.ended).peekable();
        // A stage that refuses all input, like a throttle, is what the pipeline waits for.
        let refuses_input = open.peek().is_some()
            && open.all(|lane| stage.input(lane.slot).is_some_and(|input| input.is_paused()));
        self.control.stopwatch.foresee(match self.room(None) {
            _ if self.is_paused() => Phase::Idle,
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
    fn is_starved(&self) -> bool {
        let is_empty = |lane: &Lane| lane.credit().is_none_or(|credit| credit.depth() == 0);
        !self.wiring.pushed.is_empty() && self.wiring.pushed.iter().all(is_empty)
    }

    #[inline]
    fn is_paused(&self) -> bool {
        self.control.paused.load(Ordering::Relaxed) && !self.cell.is_stopping()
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
        if !self.pending_marks.is_empty() {
            self.cell.released.arm(waker);
            self.send_released();
        }
        if self.is_paused() {
            return None;
        }
        // Timers go first, but not twice running: one that is always due must not starve the rest.
        if !self.timer_was_last
            && let Some(event) = self.timer(waker)
        {
            return Some(event);
        }
        let room = self.room(arm.then_some(waker));
        let event = if room == Room::Nothing { None } else { self.in_band(waker, arm, room) };
        event.or_else(|| if self.timer_was_last { self.timer(waker) } else { None })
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
        self.finish_requested
            || (any_closed && !any_open)
            || self.wiring.membership.as_ref().is_some_and(|membership| membership.is_cut_off())
    }

    fn timer(&mut self, waker: &Waker) -> Option<Event> {
        for turn in 0..self.timers.len() {
            let field = self.timers[turn];
            if let Part::Timer(timer) = self.stage.part(Slot { field, member: 0 })
                && timer.poll_tick(waker).is_ready()
            {
                self.timers.rotate_left(turn + 1);
                return Some(Event::Timer(field));
            }
        }
        None
    }

    #[inline]
    fn room(&self, waker: Option<&Waker>) -> Room {
        if let [only] = &self.wiring.outputs[..]
            && let room @ 1.. = only.pipe.credit().room()
        {
            return Room::Items(room);
        }
        self.room_of_all(waker)
    }

    fn room_of_all(&self, waker: Option<&Waker>) -> Room {
        let mut least = usize::MAX;
        for field in self.wiring.outputs.chunk_by(|a, b| a.slot.field == b.slot.field) {
            let credits = || field.iter().map(|link| link.pipe.credit());
            let any = matches!(
                self.layout.fields[field[0].slot.field].role,
                Role::Output { any: true, .. }
            );
            let mut most = None;
            for credit in credits().filter(|credit| !(any && credit.is_closed())) {
                let mut room = credit.room();
                // One full pipe is enough to wait for, unless another also stops the signals.
                if let (0, Some(waker)) = (room, waker)
                    && (least > 0 || credit.is_full_of_signals())
                {
                    credit.writer.arm(waker);
                    room = credit.room();
                }
                if room == 0 && credit.is_full_of_signals() {
                    return Room::Nothing;
                }
                if any { most = most.max(Some(room)) } else { least = least.min(room) }
            }
            least = least.min(most.unwrap_or(usize::MAX));
        }
        if least == 0 { Room::SignalsOnly } else { Room::Items(least) }
    }

    fn in_band(&mut self, waker: &Waker, arm: bool, room: Room) -> Option<Event> {
        if let Some(time) = self.watermarks.take_due(&self.wiring.pushed) {
            return Some(Event::Watermark(time));
        }
        if let Some(event) = self.due_signal().or_else(|| self.read_lanes(arm.then_some(waker))) {
            return Some(event);
        }
        let lanes = &self.wiring.pushed;
        let stays_open = self.wiring.keeps_open && !self.cell.is_stopping();
        if !lanes.is_empty() && lanes.iter().all(|lane| lane.ended) && !stays_open {
            return Some(self.finish_after_injected());
        }
        if self.notices_due && self.signals.is_empty() {
            self.send_notices(None);
        }
        // With no room a feed still reads one item ahead, so that its end is noticed.
        let wanted =
            if let Room::Items(room) = room { room.min(self.batch_sizer.quota()) } else { 1 };
        if let Some(event) = self.read_feeds(waker, wanted.min(self.read_ahead())) {
            return Some(event);
        }
        if self.wiring.pushed.is_empty() && self.feeds.iter().all(|feed| feed.ended) {
            return Some(self.finish_after_injected());
        }
        if room == Room::SignalsOnly { None } else { self.next_supplier() }
    }

    fn finish_after_injected(&self) -> Event {
        self.cell.next_injected(true).map_or(Event::Finish, Event::Signal)
    }

    fn due_signal(&mut self) -> Option<Event> {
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

    /// Notes which lanes have items, and stops at the first signal or end.
    fn read_lanes(&mut self, waker: Option<&Waker>) -> Option<Event> {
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
                    self.notices_due = true;
                    return Some(Event::Progress);
                }
                Head::Signal(mark) if mark.origin == Origin::Checkpoint => {
                    (lane.checkpoint, self.checkpoint_status.stale) =
                        (lane.checkpoint.max(mark.number), true);
                    return Some(Event::Progress);
                }
                Head::Signal(notice) if notice.origin == Origin::Silence => {
                    (lane.silent, self.notices_due) = (notice.number % 2 == 1, true);
                    return Some(Event::Progress);
                }
                Head::Signal(envelope) => {
                    self.notices_due |= envelope.is_notice();
                    self.lanes_uneven |= envelope.is_notice() && self.wiring.aligns_raised;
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
                    (lane.ended, self.watermarks.stale, self.notices_due) = (true, true, true);
                    self.checkpoint_status.stale = true;
                    self.watermarks.cut_off =
                        self.cell.retiring.load(Ordering::Relaxed) || self.cell.is_suspending();
                    return Some(Event::End(lane.slot));
                }
            }
        }
        if self.lanes_uneven {
            self.hold_items_of_leading_lanes();
        }
        None
    }

    /// Notes which feeds have items, and stops at the first that has just run out.
    fn read_feeds(&mut self, waker: &Waker, wanted: usize) -> Option<Event> {
        let stopping = self.wiring.is_source && self.cell.is_stopping();
        for state in &mut self.feeds {
            let Part::Feed(feed) = self.stage.part(state.slot) else { continue };
            if stopping && feed.stop() {
                self.cell.was_stopped_early.store(true, Ordering::Relaxed);
            }
            (state.available, state.ended) = match feed.head(waker, wanted) {
                FeedHead::Items(count) => (count, false),
                FeedHead::Empty => (0, false),
                FeedHead::JustEnded => return Some(Event::End(state.slot)),
                FeedHead::Unset => (0, true),
            };
        }
        None
    }

    fn next_supplier(&mut self) -> Option<Event> {
        let lanes = &self.wiring.pushed;
        let count = lanes.len() + self.feeds.len();
        let has_items = |index: &usize| match lanes.get(*index) {
            Some(lane) => lane.has_items,
            None => self.feeds[index - lanes.len()].available > 0,
        };
        let in_turn = || (self.turn..count).chain(0..self.turn).filter(has_items);
        let closes_loop = |index: &usize| lanes.get(*index).is_some_and(|lane| lane.closes_loop);
        let returning = self.wiring.membership.as_ref().and_then(|_| in_turn().find(closes_loop));
        let has_priority = |index: &usize| {
            let role = self.layout.fields[lanes[*index].slot.field].role;
            matches!(role, Role::Pushed { priority: true, .. })
        };
        let preferred = returning.or_else(|| (0..lanes.len()).filter(has_items).find(has_priority));
        let index = preferred.or_else(|| in_turn().next())?;
        if preferred.is_none() {
            self.turn = index + 1;
        }
        Some(match lanes.get(index) {
            Some(lane) => Event::Items {
                slot: lane.slot,
                lane: Some(index),
                available: lane.credit().map_or(0, |credit| credit.depth()),
            },
            None => {
                let feed = &self.feeds[index - lanes.len()];
                Event::Items { slot: feed.slot, lane: None, available: feed.available }
            }
        })
    }

    /// Called when there is no event: tells the loop, if nothing new can come from this stage.
    fn rest_in_loop(&mut self, waker: &Waker) {
        let Some(membership) = &mut self.wiring.membership else { return };
        let entries_open = self.wiring.pushed.iter().any(|lane| lane.is_entry && !lane.ended)
            || (self.wiring.is_source && self.feeds.iter().any(|feed| !feed.ended));
        if entries_open || !self.signals.is_empty() {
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
