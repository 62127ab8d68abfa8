//! Reading the heads of a stage's pushed inputs.

use std::sync::Arc;
use std::task::Waker;

use super::Driver;
use super::event::Event;
use crate::engine::channel::{Envelope, Head, Origin, Silence};
use crate::engine::runtime::alignment::{Access, Mark};
use crate::sync::Ordering;

impl Driver {
    /// Notes which lanes have items, and stops at the first mark.
    pub(super) fn read_lanes(&mut self, waker: Option<&Waker>) -> Option<Event> {
        let status = &self.checkpoint_status;
        let (is_waiting, is_undone) = (status.waiting.is_some(), status.outlook.is_undone);
        for (index, lane) in self.wiring.pushed.iter_mut().enumerate() {
            lane.has_items = false;
            if lane.ended || lane.access == Access::Nothing || lane.barrier.is_some() || is_waiting
            {
                continue;
            }
            match self.stage.input(lane.slot).map_or(Head::End, |input| input.head(waker)) {
                Head::Items if is_undone => {
                    self.stage.input(lane.slot).into_iter().for_each(|input| input.discard());
                    return Some(Event::Progress);
                }
                Head::Items if lane.access == Access::All => lane.has_items = true,
                Head::Items if self.alignment.reach_items(index) => return Some(Event::Progress),
                Head::Items | Head::Empty => {}
                mark => return Some(self.take_mark(index, mark)),
            }
        }
        None
    }

    #[inline(never)]
    fn take_mark(&mut self, index: usize, head: Head) -> Event {
        if self.cell.retiring.load(Ordering::Relaxed) {
            self.alignment.retire();
        }
        let mark = match head {
            Head::Signal(envelope) => mark_of(envelope),
            Head::Watermark(time) => Mark::Watermark(time),
            Head::Switched(pipe) => {
                self.wiring.pushed[index].pipe = Some(pipe);
                Mark::Switch
            }
            Head::End | Head::Items | Head::Empty => {
                self.end_lane(index);
                return Event::End(self.wiring.pushed[index].slot);
            }
        };
        self.checkpoint_status.stale |= matches!(mark, Mark::Checkpoint(_) | Mark::Switch);
        if let Mark::Checkpoint(id) = mark {
            let is_exact = self.cell.is_exact.load(Ordering::Relaxed);
            self.wiring.pushed[index].barrier = is_exact.then_some(id);
        }
        self.alignment.arrive(index, mark);
        if self.alignment.has_many_origins() {
            self.forget_removed_origins();
        }
        self.due_mark().unwrap_or(Event::Progress)
    }

    pub(super) fn end_lane(&mut self, index: usize) {
        let resumes = self.cell.retiring.load(Ordering::Relaxed) || self.cell.is_suspending();
        let lane = &mut self.wiring.pushed[index];
        (lane.ended, lane.pipe, self.checkpoint_status.stale) = (true, None, true);
        self.alignment.arrive(index, Mark::End { resumes });
    }

    pub(super) fn forget_removed_origins(&mut self) {
        let topology = &self.run.state.lock().topology;
        self.alignment.forget(|origin| topology.has(origin));
        self.outgoing.forwarded.retain(|&origin, _| topology.has(origin));
        for link in &self.wiring.outputs {
            link.pipe.keep_origins(&|origin| topology.has(origin));
        }
    }
}

fn mark_of(envelope: Arc<Envelope>) -> Mark<Arc<Envelope>> {
    let Envelope { origin, number, .. } = *envelope;
    match envelope.signal.downcast_ref::<Silence>() {
        Some(Silence { origins, is_last: true }) => Mark::Parting(origins.clone()),
        Some(Silence { origins, is_last: false }) => Mark::Silence(origins.clone()),
        None if origin == Origin::Checkpoint => Mark::Checkpoint(number),
        None if envelope.is_notice() => Mark::Notice(origin, number),
        None => Mark::Signal(origin, number, envelope),
    }
}
