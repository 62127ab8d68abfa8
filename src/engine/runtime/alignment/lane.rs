//! One pushed input, as alignment knows it.

use std::collections::BTreeSet;
use std::time::SystemTime;

use crate::engine::channel::Origin;

pub(in crate::engine::runtime) type Origins = BTreeSet<Origin>;

/// What the graph says of a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::engine::runtime) struct Route {
    /// The stages whose raised signals come this way. With `None`, any may.
    pub origins: Option<BTreeSet<usize>>,
    pub closes_loop: bool,
    /// It has no say in the watermark.
    pub untimed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    pub route: Route,
    /// The stages that an edit has taken off its route. Their earlier signals may still come.
    pub former: BTreeSet<usize>,
    /// Those that an edit has put on it.
    pub added: BTreeSet<usize>,
    /// The origins that its producer says can no longer reach it.
    pub silent: Origins,
    /// Those that will be silent once it has ended.
    pub parting: Origins,
    pub watermark: Option<SystemTime>,
    pub checkpoint: u64,
    pub paused: bool,
    /// An item has been next on it since its last mark, when only marks could be taken.
    pub is_at_items: bool,
    pub ended: bool,
    /// A successor reads on from where it ends.
    pub passed_on: bool,
}

impl Lane {
    pub fn new(route: Route) -> Self {
        Self { route, ..Self::default() }
    }

    /// A lane that has lost its producer keeps its route while it drains.
    pub fn reroute(&mut self, Route { origins, .. }: Route) {
        let Some(new) = origins else { return };
        self.former.extend(self.route.origins.iter().flat_map(|old| old.difference(&new)));
        self.added.extend(self.route.origins.iter().flat_map(|old| new.difference(old)));
        self.added.retain(|stage| new.contains(stage));
        self.route.origins = Some(new);
    }

    /// The origins that cannot reach it. A producer that has finished early could not name those that
    /// came later.
    pub fn cut_off(&self) -> impl Iterator<Item = Origin> {
        let unnamed = self.added.iter().filter(|_| self.ended && !self.silent.is_empty());
        self.silent.iter().copied().chain(unnamed.map(|&stage| Origin::Raised(stage)))
    }

    /// Whether every signal of `origin` comes this way, or a notice in its place, until it ends.
    pub fn leads_from(&self, origin: Origin) -> bool {
        let is_on_route = match (origin, &self.route.origins) {
            (Origin::Raised(stage), Some(origins)) => origins.contains(&stage),
            _ => true,
        };
        is_on_route && !self.route.closes_loop && !self.silent.contains(&origin)
    }

    /// Whether a signal of `origin` waits for it. A paused lane might never be read again.
    pub fn is_awaited(&self, origin: Origin) -> bool {
        (!self.ended || self.passed_on) && !self.paused && self.leads_from(origin)
    }

    pub fn may_carry(&self, origin: Origin) -> bool {
        self.leads_from(origin) || matches!(origin, Origin::Raised(id) if self.former.contains(&id))
    }
}
