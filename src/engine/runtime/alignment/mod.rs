//! Has every input shown this mark? One state machine answers that for a stage's signals, notices,
//! watermarks and checkpoints. It has no pipes, wakers, locks or clock.
//!
//! The signals of one origin are numbered and travel in order. Each lane *shows* a rising number, by a
//! signal or by a notice that those up to it went another way. The least that the awaited lanes have
//! shown is the origin's *frontier*. All up to it are released, once and in order: as the signal if
//! any lane has brought it or may yet, and otherwise as a notice.

mod lane;
mod series;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::SystemTime;

use crate::engine::channel::Origin;
use lane::Lane;
pub(super) use lane::{Origins, Route};
use series::{Pending, Progress, Series};

/// How many origins a stage may know beyond twice those that it kept when it last looked.
const SPARE_ORIGINS: usize = 8;

/// What comes on a lane between its items.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mark<S> {
    Signal(Origin, u64, S),
    Notice(Origin, u64),
    /// These origins, and no others, cannot reach the lane.
    Silence(Origins),
    /// The same, from a producer that is about to end.
    Parting(Origins),
    Watermark(SystemTime),
    Checkpoint(u64),
    /// It goes on with another producer's pipe.
    Switch,
    /// With `resumes`, a successor or a later run goes on from here, so the end says nothing of time.
    End {
        resumes: bool,
    },
}

/// What the stage must handle or send on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Release<S> {
    Signal(S),
    Notice(Origin, u64),
    /// All the origins that cannot get past the stage, and those of them that are new.
    Silence {
        all: Origins,
        new: Vec<Origin>,
    },
    Watermark(SystemTime),
}

/// What may be taken from a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    All,
    /// It is ahead by a notice. Other notices may follow that another lane waits for.
    MarksOnly,
    /// It is ahead by a signal.
    Nothing,
}

/// What the graph says of the stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Rules {
    /// The stages whose raised signals keep their place among the items, as injected ones do.
    pub aligned: BTreeSet<usize>,
    /// It takes injected signals from the run, and not from its lanes.
    pub is_source: bool,
    /// It does not end with its lanes.
    pub keeps_open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Alignment<S> {
    rules: Rules,
    lanes: Vec<Lane>,
    origins: BTreeMap<Origin, Series<S>>,
    /// The origins in which some lane is ahead. Edits may leave any number of others.
    unsettled: Vec<Origin>,
    arrivals: u64,
    /// How many origins were left when some were last forgotten.
    kept: usize,
    /// What its consumers have been told.
    silence: Origins,
    watermark: Option<SystemTime>,
    is_silence_stale: bool,
    is_watermark_stale: bool,
    is_time_suspended: bool,
    /// An edit has removed the stage, so its consumers will get another producer.
    is_retiring: bool,
}

impl<S: Clone> Alignment<S> {
    pub fn new(rules: Rules, routes: Vec<Route>) -> Self {
        Self {
            rules,
            lanes: routes.into_iter().map(Lane::new).collect(),
            origins: BTreeMap::new(),
            unsettled: Vec::new(),
            arrivals: 0,
            kept: 0,
            silence: Origins::new(),
            watermark: None,
            is_silence_stale: false,
            is_watermark_stale: false,
            is_time_suspended: false,
            is_retiring: false,
        }
    }

    /// Follows an edit. Lanes are only added at the end, or `renewed` in their place with other pipes.
    pub fn rewire(&mut self, aligned: BTreeSet<usize>, routes: Vec<Route>, renewed: &[usize]) {
        for (index, route) in routes.into_iter().enumerate() {
            match self.lanes.get_mut(index) {
                Some(lane) if renewed.binary_search(&index).is_ok() => {
                    *lane = Lane::new(route);
                    self.origins.values_mut().for_each(|series| series.reset(index));
                }
                Some(lane) => lane.reroute(route),
                None => self.lanes.push(Lane::new(route)),
            }
        }
        (self.rules.aligned, self.is_silence_stale) = (aligned, true);
    }

    pub fn retire(&mut self) {
        self.is_silence_stale |= !std::mem::replace(&mut self.is_retiring, true);
    }

    /// Successors will read on in `lanes`. The signals that those still owe are left for the
    /// successors to [`inherit`](Self::inherit), unless another lane cannot drain without them.
    pub fn pass_on(&mut self, lanes: &[usize]) {
        self.retire();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.passed_on = !lane.ended && lanes.contains(&index);
        }
    }

    /// Leaves no signal to the successors if `lane` is not theirs. Returns whether that is news.
    fn stop_passing_on(&mut self, lane: usize) -> bool {
        let is_news = !self.lanes[lane].passed_on && self.is_passing_on();
        if is_news {
            self.lanes.iter_mut().for_each(|lane| lane.passed_on = false);
        }
        is_news
    }

    fn is_passing_on(&self) -> bool {
        self.lanes.iter().any(|lane| lane.passed_on)
    }

    /// Has `lane` go on from where `its_lane` of a removed stage stopped.
    pub fn inherit(&mut self, lane: usize, removed: &Self, its_lane: usize) {
        let Some(theirs) = removed.lanes.get(its_lane) else { return };
        for (&origin, series) in &removed.origins {
            let Progress { shown, brought } = series.on(its_lane);
            if shown > 0 || theirs.may_carry(origin) {
                let ours = self.unsettle(origin);
                ours.passed_before =
                    ours.passed_before.max(series.passed).max(series.passed_before);
                ours.advance(lane, Progress { shown: shown.max(series.passed), brought });
                series.pending.iter().for_each(|signal| ours.add(signal.clone()));
            }
        }
        self.lanes[lane].former.extend(&theirs.former);
        self.arrivals = self.arrivals.max(removed.arrivals);
    }

    pub fn set_paused(&mut self, lane: usize, paused: bool) {
        self.lanes[lane].paused = paused;
        // It may take a signal to resume it.
        if paused && !self.lanes[lane].ended {
            self.stop_passing_on(lane);
        }
    }

    /// An item is next on a lane that allows [`Access::MarksOnly`]. Returns whether that is news.
    pub fn reach_items(&mut self, lane: usize) -> bool {
        self.stop_passing_on(lane) | !std::mem::replace(&mut self.lanes[lane].is_at_items, true)
    }

    pub fn arrive(&mut self, index: usize, mark: Mark<S>) {
        let lane = &mut self.lanes[index];
        lane.is_at_items = false;
        match mark {
            Mark::Signal(Origin::Injected, ..) | Mark::Notice(Origin::Injected, _)
                if self.rules.is_source => {}
            Mark::Signal(origin, number, signal) => {
                self.arrivals += 1;
                let (arrival, series) = (self.arrivals, self.unsettle(origin));
                // Otherwise a predecessor has handled it.
                if number > series.on(index).shown {
                    series.advance(index, Progress { shown: number, brought: number });
                    series.add(Pending { number, arrival, signal });
                }
            }
            Mark::Notice(origin, shown) => {
                self.unsettle(origin).advance(index, Progress { shown, brought: 0 });
            }
            Mark::Silence(origins) => (lane.silent, self.is_silence_stale) = (origins, true),
            Mark::Parting(origins) => lane.parting = origins,
            Mark::Watermark(time) => (lane.watermark, self.is_watermark_stale) = (Some(time), true),
            Mark::Checkpoint(id) => lane.checkpoint = lane.checkpoint.max(id),
            Mark::Switch => {
                (lane.silent, lane.parting) = Default::default();
                self.is_silence_stale = true;
            }
            Mark::End { resumes } => {
                lane.silent.append(&mut lane.parting);
                (lane.ended, self.is_time_suspended) = (true, resumes);
                (self.is_silence_stale, self.is_watermark_stale) = (true, true);
            }
        }
    }

    fn unsettle(&mut self, origin: Origin) -> &mut Series<S> {
        if !self.unsettled.contains(&origin) {
            self.unsettled.push(origin);
        }
        self.origins.entry(origin).or_default()
    }

    fn indexed(&self) -> impl Iterator<Item = (usize, &Lane)> + Clone {
        self.lanes.iter().enumerate()
    }

    /// While this holds, nothing is to be released and every lane is open.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && !self.is_silence_stale && !self.is_watermark_stale
    }

    pub fn has_pending_signals(&self) -> bool {
        self.unsettled.iter().any(|origin| !self.origins[origin].pending.is_empty())
    }

    /// Lets time begin again, when the items since a commit are to come a second time.
    pub fn forget_watermarks(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.watermark = None);
        self.watermark = None;
    }

    /// The last checkpoint that all of the `awaited` lanes have shown.
    pub fn checkpoint(&self, awaited: impl Fn(usize) -> bool) -> u64 {
        let lanes = self.indexed().filter(|(index, _)| awaited(*index));
        lanes.map(|(_, lane)| lane.checkpoint).min().unwrap_or(u64::MAX)
    }

    /// The next thing that is due. `find` gives the first signal in a range of which a copy is still
    /// under way: one that lies in a lane which is not awaited must not be overtaken.
    pub fn release(
        &mut self,
        find: impl Fn(Origin, Range<u64>) -> Option<(u64, S)>,
    ) -> Option<Release<S>> {
        if let Some(time) = self.advance_watermark() {
            return Some(Release::Watermark(time));
        }
        // A join below may hold its lane at a signal. So whatever it must know comes first.
        self.release_silence().or_else(|| self.release_signal(find))
    }

    fn release_silence(&mut self) -> Option<Release<S>> {
        if !self.is_silence_stale {
            return None;
        }
        // A stage that is about to finish may yet send items, so it names more only when it parts.
        let goes_on = self.rules.keeps_open || self.lanes.iter().any(|lane| !lane.ended);
        let has_more =
            |origin: &Origin| self.origins.get(origin).is_some_and(|it| !it.pending.is_empty());
        let mut all = self.silence_now();
        self.is_silence_stale = all.iter().any(has_more);
        all.retain(|origin| self.silence.contains(origin) || (goes_on && !has_more(origin)));
        let new = all.difference(&self.silence).copied().collect();
        (std::mem::replace(&mut self.silence, all.clone()) != all)
            .then_some(Release::Silence { all, new })
    }

    fn advance_watermark(&mut self) -> Option<SystemTime> {
        if !std::mem::take(&mut self.is_watermark_stale) {
            return None;
        }
        let open = self.lanes.iter().filter(|lane| !lane.ended || self.is_time_suspended);
        let timed = open.filter(|lane| !lane.route.closes_loop && !lane.route.untimed);
        let earliest = timed.map(|lane| lane.watermark).min()??;
        (Some(earliest) > self.watermark).then(|| *self.watermark.insert(earliest))
    }

    /// The origins that no open lane leads from, of those that a join below might wait for.
    pub fn silence_now(&self) -> Origins {
        let named = self.lanes.iter().flat_map(Lane::cut_off);
        let mut origins: Origins = named.chain([Origin::Injected]).collect();
        origins.retain(|&origin| {
            let has_a_way = (origin == Origin::Injected && self.rules.is_source)
                || self.lanes.iter().any(|lane| !lane.ended && lane.leads_from(origin));
            !has_a_way && !self.is_retiring
        });
        origins
    }

    fn release_signal(
        &mut self,
        find: impl Fn(Origin, Range<u64>) -> Option<(u64, S)>,
    ) -> Option<Release<S>> {
        let mut first = None::<(u64, Origin)>;
        for at in 0..self.unsettled.len() {
            let origin = self.unsettled[at];
            let frontier = self.frontier(origin);
            let skipped = self.skipped(origin, frontier).and_then(|numbers| find(origin, numbers));
            let series = self.origins.get_mut(&origin)?;
            if let Some((number, signal)) = skipped {
                series.add(Pending { number, arrival: 0, signal });
            }
            match series.pending.front().filter(|next| next.number <= frontier) {
                Some(next) if first.is_none_or(|(arrival, _)| next.arrival < arrival) => {
                    first = Some((next.arrival, origin));
                }
                None if frontier > series.passed => {
                    series.passed = frontier;
                    return Some(Release::Notice(origin, frontier));
                }
                _ => {}
            }
        }
        let released = first.and_then(|(_, origin)| {
            let series = self.origins.get_mut(&origin)?;
            let next = series.pending.pop_front()?;
            series.passed = next.number;
            Some(Release::Signal(next.signal))
        });
        let Self { unsettled, origins, lanes, .. } = self;
        unsettled.retain(|&origin| {
            let (series, mut open) = (&origins[&origin], lanes.iter().filter(|lane| !lane.ended));
            !series.pending.is_empty()
                || (!series.is_level() && open.any(|it| it.leads_from(origin)))
        });
        released
    }

    fn frontier(&self, origin: Origin) -> u64 {
        let series = &self.origins[&origin];
        let shown = |(index, _): (usize, &Lane)| series.on(index).shown;
        let awaited = self.indexed().filter(|(_, lane)| lane.is_awaited(origin));
        awaited.map(shown).min().unwrap_or_else(|| {
            let is_stopped = |lane: &Lane| lane.paused && !lane.ended && lane.leads_from(origin);
            let last = series.pending.back().map_or(0, |last| last.number);
            // What only paused lanes have brought waits until the stage reads on.
            let others = self.indexed().filter(|(_, lane)| !is_stopped(lane)).map(shown).max();
            if self.lanes.iter().any(is_stopped) { last.min(others.unwrap_or(0)) } else { last }
        })
    }

    /// The numbers that the next release would pass over, though a lane may still bring them.
    fn skipped(&self, origin: Origin, frontier: u64) -> Option<Range<u64>> {
        let series = &self.origins[&origin];
        let end = series.pending.front().map_or(u64::MAX, |next| next.number).min(frontier + 1);
        if end <= series.passed + 1 {
            return None;
        }
        let lanes = self.indexed().filter(|(_, lane)| !lane.ended || self.is_retiring);
        let carriers = lanes.filter(|(_, lane)| lane.may_carry(origin));
        let behind = carriers.map(|(index, _)| series.on(index).shown).min()?;
        Some(behind.max(series.passed).max(series.passed_before) + 1..end)
            .filter(|numbers| !numbers.is_empty())
    }

    /// Keeps a lane's items behind the signals that came before them.
    pub fn access(&self, lane: usize) -> Access {
        let is_aligned = |origin: &&Origin| match origin {
            Origin::Raised(stage) => self.rules.aligned.contains(stage),
            _ => true,
        };
        let aligned = self.unsettled.iter().filter(is_aligned).map(|it| (*it, &self.origins[it]));
        let has_brought_the_next = |lane| {
            aligned.clone().any(|(_, series)| {
                series.pending.front().is_some_and(|next| next.number <= series.on(lane).brought)
            })
        };
        let leads = |one: usize, other: usize| {
            aligned.clone().any(|(origin, series)| {
                series.on(one).shown > series.on(other).shown.max(series.passed)
                    && [one, other].iter().all(|&lane| self.lanes[lane].is_awaited(origin))
            })
        };
        // Of two that each lead the other and can show no more, neither may wait.
        let is_stuck_on_it = |other: usize| {
            (self.lanes[other].is_at_items || has_brought_the_next(other)) && leads(other, lane)
        };
        let is_ahead = aligned.clone().any(|(_, series)| series.on(lane).shown > series.passed);
        if self.lanes[lane].passed_on || !is_ahead {
            Access::All
        } else if has_brought_the_next(lane) {
            let mut rivals =
                (0..self.lanes.len()).filter(|&it| leads(lane, it) && is_stuck_on_it(it));
            let is_at_items = |lane: usize| self.lanes[lane].is_at_items;
            if is_at_items(lane) && rivals.clone().any(is_at_items) {
                Access::All
            } else if rivals.next().is_some() || self.is_passing_on() {
                // That signal waits for what lies behind it, or may be a successor's.
                Access::MarksOnly
            } else {
                Access::Nothing
            }
        } else if (0..self.lanes.len()).any(|other| leads(lane, other) && !is_stuck_on_it(other)) {
            Access::MarksOnly
        } else {
            Access::All
        }
    }

    /// Whether edits have left so many origins that it pays to [`forget`](Self::forget) some.
    pub fn has_many_origins(&self) -> bool {
        let former = self.lanes.iter().map(|lane| lane.former.len()).max();
        self.origins.len().max(former.unwrap_or(0)) > 2 * self.kept + SPARE_ORIGINS
    }

    /// Forgets the removed stages of whose signals no copy is left. Any sooner, a late copy would
    /// pass for a new signal.
    pub fn forget(&mut self, may_still_signal: impl Fn(Origin) -> bool) {
        let mut forgotten = Vec::new();
        self.origins.retain(|&origin, series| {
            let stays = !series.pending.is_empty() || may_still_signal(origin);
            if let (Origin::Raised(stage), false) = (origin, stays) {
                forgotten.push(stage);
            }
            stays
        });
        self.unsettled.retain(|origin| self.origins.contains_key(origin));
        self.kept = self.origins.len();
        for lane in &mut self.lanes {
            // Or a late notice on another lane would wait for what this one has shown already.
            if let Some(route) = &mut lane.route.origins {
                forgotten.iter().for_each(|stage| _ = route.remove(stage));
            }
            lane.former.retain(|&stage| may_still_signal(Origin::Raised(stage)));
            self.kept = self.kept.max(lane.former.len());
        }
    }
}
