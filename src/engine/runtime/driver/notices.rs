//! Notices: what a stage tells its consumers of the signals that will not come their way.

use std::collections::BTreeMap;

use super::Driver;
use super::wiring::Lane;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::stage::Dispatch;
use crate::sync::Ordering;

impl Driver {
    /// Tells the consumers which signals they need not wait for. `before` is the origin of a signal
    /// that is about to follow: a join may hold the lane at it, and would not read a later notice.
    #[cold]
    pub(super) fn send_notices(&mut self, before: Option<Origin>) {
        let lanes = &self.wiring.pushed;
        let open: Vec<_> = lanes.iter().filter(|lane| lane.is_open()).collect();
        let mut unpaused = open.clone();
        unpaused.retain(|lane| !is_paused(&mut *self.stage, lane));
        let mut notices = BTreeMap::new();
        // As with a signal, a paused lane is not waited for.
        notices.extend(self.signals.bypassed(&open).chain(self.signals.bypassed(&unpaused)));
        notices.retain(|origin, number| {
            Some(*origin) != before && Some(&*number) > self.outgoing.forwarded.get(origin)
        });
        // What one lane has yet to confirm is due as soon as that lane is paused.
        let is_untold = |(origin, number)| {
            Some(&number) > notices.get(&origin).max(self.outgoing.forwarded.get(&origin))
        };
        self.outgoing.notices_due =
            before.is_some() || open.iter().any(|lane| self.signals.noticed(lane).any(is_untold));
        // After a removed stage's drain, signals come down its consumer's lane again.
        let is_retiring = self.cell.retiring.load(Ordering::Relaxed);
        let is_silent =
            !self.wiring.is_source && !is_retiring && open.iter().all(|lane| lane.silent);
        let changes = self.outgoing.forwarded.get(&Origin::Silence).copied().unwrap_or(0);
        let was_silent = changes % 2 == 1;
        if is_silent != was_silent && (was_silent || before.is_none()) {
            notices.insert(Origin::Silence, changes + 1);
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
        let (lanes, signals) = (&self.wiring.pushed, &self.signals);
        let has_notice = |lane: &Lane| lane.is_open() && signals.noticed(lane).next().is_some();
        let (mut uneven, mut waiting) = (false, Vec::new());
        for (index, lane) in lanes.iter().enumerate().filter(|(_, lane)| has_notice(lane)) {
            for other in lanes.iter().filter(|other| other.is_open() && signals.leads(lane, other))
            {
                uneven = true;
                if !is_paused(&mut *self.stage, other) && !signals.leads(other, lane) {
                    waiting.push(index);
                    break;
                }
            }
        }
        self.signals.lanes_uneven = uneven;
        waiting.into_iter().for_each(|index| self.wiring.pushed[index].has_items = false);
    }
}

fn is_paused(stage: &mut dyn Dispatch, lane: &Lane) -> bool {
    stage.input(lane.slot).is_some_and(|input| input.is_paused())
}
