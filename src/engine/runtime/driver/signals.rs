//! Deciding when a signal that may come on several lanes is due.
//!
//! The signals of one origin are numbered and travel in order. So a lane is not waited for once it
//! has shown a signal's number or a higher one. Nor is a paused lane: if it is a signal's only way,
//! and an added lane brings a later one first, the two trade places from there on.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::wiring::Lane;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::stage::Slot;

/// How many origins a stage may know beyond twice those that it kept when it last looked.
const SPARE_ORIGINS: usize = 8;
/// An edit can leave a gap in an origin's numbers that no signal ever fills. Older ones are forgotten.
const MOST_GAPS: usize = 64;

#[derive(Default)]
pub(super) struct Signals {
    origins: HashMap<Origin, Series>,
    /// The origins that have signals pending. Edits may leave any number that never will.
    waiting: Vec<Origin>,
    arrivals: u64,
    /// How many origins were left when the silent ones were last forgotten.
    kept: usize,
    /// At a join that aligns all signals, a notice may have put one lane ahead of another.
    pub lanes_uneven: bool,
}

/// The signals of one origin.
#[derive(Default)]
struct Series {
    /// By number, each with its place in the order of first arrival.
    pending: VecDeque<(u64, Arc<Envelope>)>,
    /// The highest number that each lane has shown.
    shown: HashMap<Slot, u64>,
    /// The same, without notices.
    carried: HashMap<Slot, u64>,
    /// The highest number that has been handled.
    handled: u64,
    /// The lower ones that have not, in order.
    gaps: Vec<Range<u64>>,
}

impl Series {
    fn is_unhandled(&self, number: u64) -> bool {
        number > self.handled || self.gaps.iter().any(|gap| gap.contains(&number))
    }

    fn note_handled(&mut self, number: u64) {
        if number > self.handled + 1 {
            self.gaps.drain(..self.gaps.len().saturating_sub(MOST_GAPS));
            self.gaps.push(self.handled + 1..number);
        } else if let Some(at) = self.gaps.iter().position(|gap| gap.contains(&number)) {
            let rest = [self.gaps[at].start..number, number + 1..self.gaps[at].end];
            self.gaps.splice(at..=at, rest.into_iter().filter(|gap| !gap.is_empty()));
        }
        self.handled = number.max(self.handled);
    }
}

impl Signals {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn arrive(&mut self, lane: Slot, envelope: Arc<Envelope>) {
        let number = envelope.number;
        let series = self.origins.entry(envelope.origin).or_default();
        let shown = series.shown.entry(lane).or_default();
        *shown = number.max(*shown);
        if envelope.is_notice() {
            return;
        }
        let carried = series.carried.entry(lane).or_default();
        *carried = number.max(*carried);
        if series.is_unhandled(number)
            && let Err(at) = series.pending.binary_search_by_key(&number, |(_, e)| e.number)
        {
            self.waiting.extend(series.pending.is_empty().then_some(envelope.origin));
            series.pending.insert(at, (self.arrivals, envelope));
            self.arrivals += 1;
        }
    }

    /// Whether `lane` must wait for the others to bring an injected signal, or with `raised` any.
    /// Then a notice holds no lane, since that of another origin may be behind it.
    pub fn holds(&self, lane: Slot, raised: bool) -> bool {
        let is_ahead = |series: &Series| {
            let reached = if raised { &series.carried } else { &series.shown }.get(&lane);
            series.pending.front().is_some_and(|(_, first)| reached >= Some(&first.number))
        };
        if raised {
            self.waiting.iter().any(|origin| is_ahead(&self.origins[origin]))
        } else {
            self.origins.get(&Origin::Injected).is_some_and(is_ahead)
        }
    }

    /// Whether `lane` has shown an unhandled signal that `other` has yet to show.
    pub fn leads(&self, lane: &Lane, other: &Lane) -> bool {
        self.origins.iter().any(|(&origin, series)| {
            let shown = |lane: &Lane| series.shown.get(&lane.slot).copied().unwrap_or(0);
            shown(lane) > shown(other).max(series.handled)
                && lane.leads_from(origin)
                && other.leads_from(origin)
        })
    }

    /// Takes the first signal that every lane has brought, but for those that cannot or are paused.
    pub fn take_due(
        &mut self,
        lanes: &[Lane],
        mut is_paused: impl FnMut(Slot) -> bool,
    ) -> Option<Arc<Envelope>> {
        let due = self.waiting.iter().enumerate().filter_map(|(at, origin)| {
            let series = &self.origins[origin];
            let (arrival, envelope) = series.pending.front()?;
            let brought = |lane: &Lane| series.shown.get(&lane.slot) >= Some(&envelope.number);
            let mut live = lanes
                .iter()
                .filter(|lane| !lane.closes_loop && (lane.ended || !is_paused(lane.slot)));
            let mut any_brought = false;
            let none_owing = live.all(|lane| {
                any_brought |= brought(lane);
                brought(lane) || lane.ended || !lane.leads_from(envelope.origin)
            });
            (none_owing && any_brought).then_some((*arrival, at))
        });
        let (_, at) = due.min()?;
        let series = self.origins.get_mut(&self.waiting[at])?;
        let (_, envelope) = series.pending.pop_front()?;
        series.note_handled(envelope.number);
        if series.pending.is_empty() {
            self.waiting.swap_remove(at);
        }
        Some(envelope)
    }

    /// Whether edits have left so many origins that it pays to [`forget`](Self::forget) some.
    pub fn has_many_origins(&self) -> bool {
        self.origins.len() > 2 * self.kept + SPARE_ORIGINS
    }

    /// Forgets the removed stages of whose signals no copy is left. Any sooner, a late copy would
    /// pass for a new signal.
    pub fn forget(&mut self, may_still_signal: impl Fn(Origin) -> bool) {
        self.origins.retain(|&origin, it| !it.pending.is_empty() || may_still_signal(origin));
        self.kept = self.origins.len();
    }

    /// The origins of which `lane` has shown more by a notice than has been handled.
    pub fn noticed<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = (Origin, u64)> + 'a {
        self.origins.iter().filter_map(|(&origin, series)| {
            let shown = *series.shown.get(&lane.slot)?;
            let carried = series.carried.get(&lane.slot).copied().unwrap_or(0);
            (shown > carried.max(series.handled) && lane.leads_from(origin))
                .then_some((origin, shown))
        })
    }

    /// For each origin, the last signal that has passed this stage by on all of `lanes`.
    pub fn bypassed<'a>(&'a self, lanes: &'a [&Lane]) -> impl Iterator<Item = (Origin, u64)> + 'a {
        self.origins.iter().filter_map(|(&origin, series)| {
            let leading = lanes.iter().filter(|lane| lane.leads_from(origin));
            let shown = *leading.map(|lane| series.shown.get(&lane.slot)).min()??;
            let passed =
                series.pending.front().map_or(shown, |(_, next)| shown.min(next.number - 1));
            (passed > series.handled).then_some((origin, passed))
        })
    }
}

impl Lane {
    fn leads_from(&self, origin: Origin) -> bool {
        match (origin, &self.origins) {
            (Origin::Raised(stage), Some(origins)) => origins.contains(&stage),
            (Origin::Raised(_), None) | (Origin::Checkpoint | Origin::Silence, _) => true,
            (Origin::Injected, _) => !self.silent,
        }
    }
}
