//! What every stage must see of signals: each at most once, in order, and in its place among the items.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use teejoin::prelude::*;

use crate::ledger::{Item, Ledger};

/// The origin of injected signals, whose place is among the sender's items. Any other is a worker.
pub const INJECTED: u64 = 0;

#[derive(Clone, Copy, Debug)]
pub struct Numbered {
    pub origin: u64,
    pub number: u64,
    /// Its origin's items below this ordinal are ahead of it.
    pub ahead: u64,
    /// Those from this one on are behind it. A send that was under way may be on either side.
    pub behind: u64,
}

impl Signal for Numbered {}

/// Where an item stands among those that an origin of signals has sent.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    origin: u64,
    ordinal: u64,
    /// Whether it has been where the manual lets it pass a signal, or be passed by one.
    may_lead: bool,
    may_trail: bool,
}

impl Place {
    pub fn new(origin: u64, ordinal: u64) -> Self {
        Self { origin, ordinal, may_lead: false, may_trail: false }
    }
}

/// Which of the promises about a signal's place a part does not make.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    /// A join holds no input back for a raised signal, but for that of a set of replicas.
    pub passes_raised: bool,
    /// A signal neither goes round a loop, nor waits for a paused input.
    pub trails_raised: bool,
    pub trails_injected: bool,
}

impl Leeway {
    pub fn grant(self, mut item: Item) -> Item {
        for place in &mut item.places {
            let is_raised = place.origin != INJECTED;
            place.may_lead |= is_raised && self.passes_raised;
            place.may_trail |= if is_raised { self.trails_raised } else { self.trails_injected };
        }
        item
    }
}

#[derive(Default)]
pub struct Sightings {
    /// By name, so a stage and its replacement share an entry. Each signal as origin and number.
    pub seen: BTreeMap<Arc<str>, BTreeSet<(u64, u64)>>,
    /// How many each raising worker has raised. Its origin is its index plus one.
    pub raised: Vec<u64>,
    /// Signals that came twice, out of order, or after an item that was behind them.
    pub faults: Vec<String>,
    /// Items that came after a signal that was behind them.
    pub overtaken: Vec<String>,
}

impl Sightings {
    /// How many injected signals a stage has seen, and how many raised ones.
    pub fn count(&self, stage: &str) -> (u64, u64) {
        let seen = self.seen.get(stage).into_iter().flatten();
        let injected = seen.clone().filter(|(origin, _)| *origin == INJECTED).count();
        (injected as u64, (seen.count() - injected) as u64)
    }
}

/// Looks at all that one stage gets.
#[derive(Clone)]
pub struct Watch {
    stage: Arc<str>,
    pub ledger: Ledger,
    /// For each origin, its last signal, and the highest ordinal of an item that may not pass one.
    last: BTreeMap<u64, Numbered>,
    furthest: BTreeMap<u64, u64>,
}

impl Watch {
    pub fn new(stage: &str, ledger: &Ledger) -> Self {
        let (last, furthest) = Default::default();
        Self { stage: stage.into(), ledger: ledger.clone(), last, furthest }
    }

    pub fn item(&mut self, item: &Item) {
        for place in &item.places {
            let passed = |signal: &&Numbered| place.ordinal < signal.ahead && !place.may_trail;
            if let Some(signal) = self.last.get(&place.origin).filter(passed) {
                let fault = format!("a signal passes an item: {} {signal:?} {place:?}", self.stage);
                self.ledger.note(|record| record.sightings.overtaken.push(fault));
            }
            if !place.may_lead {
                let furthest = self.furthest.entry(place.origin).or_default();
                *furthest = place.ordinal.max(*furthest);
            }
        }
    }

    pub fn signal(&mut self, signal: &Numbered) {
        let last = self.last.insert(signal.origin, *signal);
        self.ledger.note(|record| {
            let Sightings { seen, faults, .. } = &mut record.sightings;
            let seen = seen.entry(Arc::clone(&self.stage)).or_default();
            let fault = if !seen.insert((signal.origin, signal.number)) {
                "a signal comes twice"
            } else if last.is_some_and(|last| last.number > signal.number) {
                "a signal comes after a later one"
            } else if self.furthest.get(&signal.origin) >= Some(&signal.behind) {
                "an item passes a signal"
            } else {
                return;
            };
            faults.push(format!("{fault}: {} {signal:?}", self.stage));
        });
    }
}

/// Numbers the items that a worker sends, and the signals that it raises among them.
pub struct Raiser {
    origin: u64,
    items: u64,
    signals: u64,
}

impl Raiser {
    pub fn new(ledger: &Ledger) -> Self {
        let mut origin = u64::MAX;
        ledger.note(|record| {
            record.sightings.raised.push(0);
            origin = record.sightings.raised.len() as u64;
        });
        Self { origin, items: 0, signals: 0 }
    }

    /// Gives the item its place, and says whether a signal is to follow it.
    pub fn place(&mut self, item: &mut Item) -> bool {
        item.places.push(Place::new(self.origin, self.items));
        self.items += 1;
        item.value.hash.is_multiple_of(5)
    }

    pub fn raise(&mut self, cx: &mut StageContext, ledger: &Ledger) {
        let Self { origin, items, signals: number } = *self;
        cx.raise(Numbered { origin, number, ahead: items, behind: items });
        self.signals += 1;
        ledger.note(|record| record.sightings.raised[origin as usize - 1] += 1);
    }
}
