//! Deciding when a signal that may come on several lanes is due.
//!
//! The signals of one origin are numbered and keep their order on every path. So a lane has
//! delivered a signal once it has shown that number or a higher one.

use std::collections::HashMap;
use std::sync::Arc;

use super::wiring::Lane;
use crate::channel::{Envelope, Origin};
use crate::stage::Slot;

#[derive(Default)]
pub(super) struct Signals {
    /// In order of first arrival.
    pending: Vec<Arc<Envelope>>,
    /// The highest number shown, by lane and origin.
    shown: HashMap<(Slot, Origin), u64>,
    handled: HashMap<Origin, u64>,
}

impl Signals {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn arrive(&mut self, lane: Slot, envelope: Arc<Envelope>) {
        let Envelope { origin, number, .. } = *envelope;
        self.shown.insert((lane, origin), number);
        if self.handled.get(&origin).is_some_and(|&handled| handled >= number) {
            return;
        }
        match self.pending.iter().position(|e| e.origin == origin && e.number >= number) {
            Some(at) if self.pending[at].number == number => {}
            at => self.pending.insert(at.unwrap_or(self.pending.len()), envelope),
        }
    }

    /// Whether `lane` must wait for the others to bring an injected signal.
    pub fn holds(&self, lane: Slot) -> bool {
        self.shown.get(&(lane, Origin::Injected)) > self.handled.get(&Origin::Injected)
    }

    /// Takes the first signal that every lane has brought, but for those that cannot or are paused.
    pub fn take_due(
        &mut self,
        lanes: &[Lane],
        mut is_paused: impl FnMut(Slot) -> bool,
    ) -> Option<Arc<Envelope>> {
        let at = self.pending.iter().position(|envelope| {
            let brought = |lane: &Lane| {
                self.shown.get(&(lane.slot, envelope.origin)).is_some_and(|&n| n >= envelope.number)
            };
            let mut live = lanes
                .iter()
                .filter(|lane| !lane.closes_loop && (lane.ended || !is_paused(lane.slot)));
            let mut any_brought = false;
            let none_owing = live.all(|lane| {
                any_brought |= brought(lane);
                brought(lane) || lane.ended || !lane.leads_from(envelope.origin)
            });
            none_owing && any_brought
        })?;
        let envelope = self.pending.remove(at);
        self.handled.insert(envelope.origin, envelope.number);
        Some(envelope)
    }
}

impl Lane {
    fn leads_from(&self, origin: Origin) -> bool {
        match (origin, &self.origins) {
            (Origin::Raised(stage), Some(origins)) => origins.contains(&stage),
            _ => true,
        }
    }
}
