//! How far each stream of one input has come, and which origins are too far ahead.

use std::collections::VecDeque;

use super::{Mark, Origin, Plan, Timeline};
use crate::extend::ClosedValve;
use crate::stages::window::time::{EARLIEST, Time};
use crate::sync::Ordering::Relaxed;

/// How many items an origin may be ahead of the slowest. It goes on at half of that.
const MOST_AHEAD: usize = 1 << 16;
const LEAST_BATCH: usize = 1024;
/// A stream is idle after so many [rests](Tracker::rest) without an item.
pub(super) const RESTS_TO_IDLE: u32 = 4;

#[derive(Clone, Copy)]
struct Stream {
    /// The latest of the items before which all have arrived.
    time: Time,
    rests: u32,
}

#[derive(Default)]
struct Followed {
    streams: Vec<Stream>,
    /// The latest time and the count of each batch that the slowest origin has yet to reach.
    ahead: VecDeque<(Time, usize)>,
    items_ahead: usize,
    closed: Vec<ClosedValve>,
    /// The origin's last watermark before which all has arrived, and a later one with its tick.
    watermarks: (Option<Time>, Option<(u64, Time)>),
}

impl Followed {
    /// How far the origin has come at the most, once the items up to `tick` have arrived.
    fn ceiling(&mut self, origin: &Origin, tick: u64) -> Time {
        let Some(tag) = origin.tag.as_ref().filter(|_| origin.sends_watermarks) else {
            return Time::MAX;
        };
        let (arrived, awaited) = &mut self.watermarks;
        for latest in [*tag.watermark.lock(), None] {
            *arrived = awaited.take_if(|it| it.0 <= tick).map(|it| it.1).or(*arrived);
            *awaited = awaited.or(latest);
        }
        arrived.unwrap_or(EARLIEST)
    }

    fn stream(&mut self, part: usize) -> &mut Stream {
        if part >= self.streams.len() {
            self.streams.resize(part + 1, Stream { time: EARLIEST, rests: 0 });
        }
        &mut self.streams[part]
    }
}

/// Items in a row that have one mark.
#[derive(Clone, Copy)]
struct Run {
    mark: Mark,
    latest: Time,
    count: usize,
}

/// Where an input stands.
pub(super) enum Standing {
    /// At the time of its slowest stream, which has this name.
    At(Time, String),
    /// All its streams that are open are idle.
    Idle,
    Ended,
}

pub(crate) struct Tracker {
    pub(super) timeline: Timeline,
    input: String,
    version: u64,
    plan: Plan,
    /// Items may come of origins that the plan does not have.
    pub(super) is_changing: bool,
    origins: Vec<Followed>,
    run: Option<Run>,
    /// The runs whose tick has not arrived.
    unconfirmed: Vec<Run>,
    tick: u64,
    /// Of any item.
    pub(super) latest: Time,
}

impl Default for Tracker {
    fn default() -> Self {
        Self::new(Timeline::default(), "")
    }
}

impl Tracker {
    /// Until it is given a plan, the input is one live stream.
    pub fn new(timeline: Timeline, input: &str) -> Self {
        Self {
            timeline,
            input: input.to_owned(),
            version: 0,
            plan: [Origin { is_live: true, disorder: Some(0), ..Origin::default() }].into(),
            is_changing: false,
            origins: vec![Followed::default()],
            run: None,
            unconfirmed: Vec::new(),
            tick: 0,
            latest: EARLIEST,
        }
    }

    #[inline]
    pub(super) fn follow_plan(&mut self) {
        if self.version != self.timeline.version() {
            self.take_plan();
        }
    }

    #[cold]
    fn take_plan(&mut self) {
        self.version = self.timeline.version();
        let Some((plan, is_changing)) = self.timeline.plan(&self.input) else { return };
        let mut old: Vec<_> = self.plan.iter().zip(std::mem::take(&mut self.origins)).collect();
        let kept = |new: &Origin| {
            Some(old.swap_remove(old.iter().position(|it| it.0.id() == new.id())?).1)
        };
        self.origins = plan.iter().map(kept).map(Option::unwrap_or_default).collect();
        (self.plan, self.is_changing) = (plan, is_changing);
        self.confirm(self.tick);
    }

    /// Whether it goes by ticks, and not by each item.
    #[inline]
    pub(super) fn is_tagged(&self) -> bool {
        self.is_changing || self.plan.first().is_some_and(|origin| origin.tag.is_some())
    }

    /// Whether it is one stream, whose latest item says where it stands.
    #[inline]
    pub(super) fn is_simple(&self) -> bool {
        !self.is_changing && matches!(&*self.plan, [Origin { tag: None, parts: None, .. }])
    }

    /// How far its one origin may put items out of order.
    pub(super) fn disorder(&self) -> Time {
        self.plan.first().and_then(|origin| origin.disorder).unwrap_or(0)
    }

    /// Gives the time at which the item's stream was before.
    #[inline]
    pub(super) fn note(&mut self, mark: Mark, time: Time) -> Time {
        self.latest = self.latest.max(time);
        if !self.is_tagged() {
            let part = if self.is_simple() { 0 } else { mark.part() };
            let Some(stream) = self.origins.first_mut().map(|it| it.stream(part)) else {
                return time;
            };
            return std::mem::replace(stream, Stream { time: stream.time.max(time), rests: 0 })
                .time;
        }
        match &mut self.run {
            Some(run) if run.mark == mark => {
                (run.latest, run.count) = (run.latest.max(time), run.count + 1)
            }
            _ => {
                self.end_run();
                self.run = Some(Run { mark, latest: time, count: 1 });
            }
        }
        time
    }

    /// The origins that items with this mark speak for. Those that have lost theirs, in a stage that
    /// does not pass origins on, may be of any. An origin with an end can wait for that.
    fn origins_of(plan: &[Origin], mark: Mark) -> impl Iterator<Item = usize> {
        let is_its = move |origin: &Origin| match &origin.tag {
            Some(_) if mark.tag() == 0 => origin.is_live,
            tag => tag.as_ref().is_some_and(|tag| tag.id == mark.tag()),
        };
        plan.iter().enumerate().filter(move |(_, origin)| is_its(origin)).map(|(at, _)| at)
    }

    fn end_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        self.unconfirmed.push(run);
        for at in Self::origins_of(&self.plan, run.mark) {
            let origin = &mut self.origins[at];
            origin.stream(run.mark.part()).rests = 0;
            origin.items_ahead += run.count;
            match origin.ahead.back_mut() {
                Some(last) if last.1 < LEAST_BATCH => {
                    *last = (last.0.max(run.latest), last.1 + run.count)
                }
                _ => origin.ahead.push_back((run.latest, run.count)),
            }
        }
    }

    /// All the items up to `tick` have arrived.
    pub(super) fn confirm(&mut self, tick: u64) {
        self.end_run();
        self.tick = tick;
        if self.is_changing {
            return;
        }
        let is_due = |run: &mut Run| run.mark.tag() == 0 || run.mark.count_near(tick) <= tick;
        for Run { mark, latest, .. } in self.unconfirmed.extract_if(.., is_due) {
            for at in Self::origins_of(&self.plan, mark) {
                let origin = &mut self.origins[at];
                origin.stream(mark.part());
                let own = if mark.tag() == 0 {
                    0..origin.streams.len()
                } else {
                    mark.part()..mark.part() + 1
                };
                origin.streams[own].iter_mut().for_each(|it| it.time = it.time.max(latest));
            }
        }
    }

    /// Counts a while that has passed. It is counted, and not timed, since the stage may have been
    /// kept waiting while items queued for it.
    pub(super) fn rest(&mut self) {
        self.end_run();
        for (origin, followed) in self.plan.iter().zip(&mut self.origins) {
            let is_held = origin.valves.iter().any(|(valve, _)| valve.is_closed())
                || origin.holders.iter().any(|it| it.holds_any());
            followed.stream(0);
            for stream in followed.streams.iter_mut().filter(|_| origin.is_live) {
                stream.rests = if is_held { 0 } else { stream.rests.saturating_add(1) };
            }
        }
    }

    /// Also holds back the origins that are too far ahead.
    pub(super) fn standing(&mut self) -> Standing {
        self.end_run();
        let (mut slowest, mut any_is_idle) = (None::<(Time, usize, String)>, false);
        for (at, (origin, followed)) in self.plan.iter().zip(&mut self.origins).enumerate() {
            if origin.tag.as_ref().is_some_and(|tag| tag.ended.load(Relaxed) <= self.tick) {
                continue;
            }
            let ceiling = followed.ceiling(origin, self.tick);
            let mut weigh = |stream: Stream, part: &str| {
                let time = Some(stream.time.min(ceiling)).filter(|&it| it > EARLIEST);
                let time = time.zip(origin.disorder).map_or(EARLIEST, |(time, it)| time - it);
                if stream.rests > RESTS_TO_IDLE {
                    any_is_idle = true;
                } else if slowest.as_ref().is_none_or(|(least, ..)| time < *least) {
                    slowest = Some((time, at, part.to_owned()));
                }
            };
            let mut parts = origin.parts.as_ref().map(|parts| parts.0.all.lock());
            let parts = parts.as_mut().map_or(&mut [][..], |parts| &mut parts[..]);
            if parts.is_empty() {
                weigh(*followed.stream(0), "");
            }
            for (index, part) in parts.iter_mut().enumerate() {
                let has_left = |(_, tagged): (_, Option<u64>)| {
                    origin.tag.is_none() || tagged.is_some_and(|tick| tick <= self.tick)
                };
                if !part.closed.is_some_and(has_left) {
                    part.time = followed.stream(index).time;
                    weigh(*followed.stream(index), &part.name);
                }
            }
        }
        if self.is_tagged() {
            self.hold_back(slowest.as_ref().map(|&(time, at, _)| (time, self.plan[at].clone())));
        }
        match slowest {
            Some((time, at, part)) => {
                let origin = Some(&self.plan[at].name).filter(|name| !name.is_empty());
                let names =
                    [Some(part).filter(|it| !it.is_empty()), origin.map(|it| format!("`{it}`"))];
                Standing::At(time, Vec::from_iter(names.into_iter().flatten()).join(" of "))
            }
            None if any_is_idle => Standing::Idle,
            None => Standing::Ended,
        }
    }

    /// Whether any input of its stage has had an item. Until then a source may still be connecting.
    /// Outside a file the other inputs are unknown.
    pub(super) fn has_begun(&self) -> bool {
        self.input.is_empty() || self.timeline.has_begun(self.latest > EARLIEST)
    }

    /// Whether the stream that holds the input up may stay silent.
    pub(super) fn has_a_live_origin(&self) -> bool {
        self.plan.iter().any(|origin| origin.is_live)
    }

    fn hold_back(&mut self, own_slowest: Option<(Time, Origin)>) {
        let slowest = self.timeline.share(&self.input, own_slowest);
        let (reached, needed) =
            slowest.map_or((Time::MAX, Vec::new()), |(time, it)| (time, it.valves));
        // Two stages might otherwise each wait for the source that the other holds.
        let can_move = !needed.iter().any(|(valve, _)| valve.is_closed());
        for (origin, followed) in self.plan.iter().zip(&mut self.origins) {
            let passed = followed.ahead.iter().take_while(|(time, _)| *time <= reached).count();
            followed.items_ahead -= followed.ahead.drain(..passed).map(|it| it.1).sum::<usize>();
            let limit = if followed.closed.is_empty() { MOST_AHEAD } else { MOST_AHEAD / 2 };
            let is_ahead = can_move && followed.items_ahead > limit;
            let valves = origin.valves.iter().filter(|(valve, may_close)| {
                is_ahead && *may_close && !needed.iter().any(|(other, _)| other.is(valve))
            });
            followed.closed = valves.map(|(valve, _)| valve.close()).collect();
        }
    }

    /// For when the items since a commit are to come again, and for the input's end.
    pub(super) fn forget(&mut self) {
        self.origins.fill_with(Followed::default);
        (self.run, self.unconfirmed, self.latest) = (None, Vec::new(), EARLIEST);
        self.timeline.share(&self.input, None);
    }
}
