//! Notices: what a stage tells its consumers of the signals that will not come their way.

use super::Driver;
use super::wiring::Lane;
use crate::channel::{Envelope, Origin};
use crate::sync::Ordering;

impl Driver {
    /// Tells the consumers which signals they need not wait for. `before` is the origin of a signal
    /// that is about to follow: a join may hold the lane at it, and would not read a later notice.
    #[cold]
    pub(super) fn send_notices(&mut self, before: Option<Origin>) {
        let lanes = &self.wiring.pushed;
        let is_news = |&(origin, number): &_| {
            Some(origin) != before && Some(&number) > self.forwarded.get(&origin)
        };
        let mut notices: Vec<_> = self.signals.bypassed(lanes).filter(is_news).collect();
        // After a removed stage's drain, signals come down its consumer's lane again.
        let is_retiring = self.control.retiring.load(Ordering::Relaxed);
        let is_silent = !self.wiring.is_source
            && !is_retiring
            && lanes.iter().all(|lane| lane.closes_loop || lane.ended || lane.silent);
        let changes = self.forwarded.get(&Origin::Silence).copied().unwrap_or(0);
        let was_silent = changes % 2 == 1;
        if is_silent != was_silent && (was_silent || before.is_none()) {
            notices.push((Origin::Silence, changes + 1));
        }
        for (origin, number) in notices {
            self.forward(&Envelope::bypassed(origin, number));
        }
    }

    /// Keeps the items of an added lane behind the signals that are still in the older ones.
    ///
    /// A lane waits only for one that leads it in nothing, so no two wait for each other.
    #[cold]
    pub(super) fn hold_items_of_leading_lanes(&mut self) {
        let lanes = &self.wiring.pushed;
        let open: Vec<(usize, &Lane)> =
            lanes.iter().enumerate().filter(|(_, lane)| !lane.ended && !lane.closes_loop).collect();
        let (mut uneven, mut waiting) = (false, Vec::new());
        for &(index, lane) in &open {
            for &(_, other) in open.iter().filter(|(_, other)| self.signals.leads(lane, other)) {
                uneven = true;
                let is_paused = self.stage.input(other.slot).is_some_and(|input| input.is_paused());
                if lane.has_items && !is_paused && !self.signals.leads(other, lane) {
                    waiting.push(index);
                    break;
                }
            }
        }
        self.lanes_uneven = uneven;
        waiting.into_iter().for_each(|index| self.wiring.pushed[index].has_items = false);
    }
}
