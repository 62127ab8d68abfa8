//! Random parts of a graph, each with one input and one output.

use std::time::Duration;

use fastrand::Rng;
use futures::{StreamExt, stream};
use teejoin::prelude::*;
use teejoin::stages::{Distribute, Merge, Replicas};
use teejoin::{Restart, Retry};

use crate::joins::Pair;
use crate::ledger::{Fate, Item, Ledger};
use crate::signals::{Leeway, Watch};
use crate::stages::*;

/// More than a run ever makes, so a `zip` whose sides differ in length cannot deadlock.
pub const AMPLE: usize = 100_000;
/// The first items of a run take this long in an elastic set, so that it grows.
const SLOW_CALL: Duration = Duration::from_millis(200);
const SLOW_ITEMS: u64 = 30;

/// What the parts of one graph may do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    pub fault: Option<Fault>,
    pub overflows: bool,
    pub ends_early: bool,
    pub threads: bool,
    pub raises: bool,
    /// Most parts keep the order of their items.
    pub orderly: bool,
    /// Most parts have a join, and most edits are at one.
    pub joins: bool,
    /// A `zip` may be replaced by one that does not get the item that it holds.
    pub breaks_zips: bool,
    /// A `take` ends one copy of a set, and a source in that copy keeps it open.
    pub holds_open: bool,
    /// An edit may be made while earlier ones wait for stages to drain.
    pub overlaps: bool,
    /// The clock is paused, so seconds cost nothing.
    pub takes_time: bool,
    /// Each item gives one result, as a side of an even `zip` must.
    pub one_for_one: bool,
    pub in_loop: bool,
    /// How deeply parts may nest.
    pub depth: u8,
    /// How many parts the graph may have, before further ones are single.
    pub most_parts: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Shape {
    /// Random, and so its own.
    pub tag: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Worker {
        is_async: bool,
        on_thread: bool,
        conduct: Conduct,
    },
    Calls {
        limit: usize,
        ordered: bool,
    },
    Batch(usize),
    Take(usize),
    Pipe(usize, Overflow),
    Chain(Vec<Shape>),
    Diamond {
        fork: Fork,
        by_priority: bool,
        /// All that it has ever had.
        branches: Vec<Branch>,
    },
    Loop(Box<Shape>),
    /// If `even`, both sides get every item and lose none.
    Zip {
        even: bool,
        hands_over: bool,
        sides: Box<[Shape; 2]>,
    },
    Replicated {
        routing: Routing,
        count: usize,
        elastic: Option<Duration>,
        /// What the first copy takes, before only its source keeps it open.
        take: Option<usize>,
        copy: Box<Shape>,
    },
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub shape: Shape,
    pub is_present: bool,
    /// No edit has added or removed it.
    pub stays: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fork {
    Broadcast,
    RoundRobin,
    FirstFree,
    ByKey,
}

#[derive(Clone, Copy, Debug)]
pub enum Routing {
    Unordered,
    Ordered,
    ByKey,
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// From 1 to below `limit`, and mostly so low that a short run gets there.
fn early(rng: &mut Rng, limit: u64) -> u64 {
    let limit = one_of(rng, &[5, 5, limit]);
    rng.u64(1..limit)
}

pub fn capacity(rng: &mut Rng) -> usize {
    one_of(rng, &[1, 1, 2, 3, 8, 64, 1024])
}

impl Kind {
    pub fn merges(&self) -> bool {
        matches!(self, Self::Diamond { .. } | Self::Loop(_))
    }

    fn random(rng: &mut Rng, mix: Mix, depth: u8) -> Self {
        let inner = |rng: &mut Rng| Shape::random(rng, mix, depth - 1);
        let several = |rng: &mut Rng| (0..rng.u8(2..4)).map(|_| inner(rng)).collect::<Vec<_>>();
        let roll = match depth {
            0 => rng.u8(..7),
            _ if mix.orderly => one_of(rng, &[0, 4, 5, 7, 13, 13, 15, 15, 15]),
            _ if mix.joins && depth > 1 => one_of(rng, &[0, 0, 9, 13, 15, 15, 15]),
            _ if mix.joins => one_of(rng, &[0, 9, 9, 13, 13, 15]),
            _ => rng.u8(..18),
        };
        match roll {
            0..4 => Self::worker(rng, mix),
            4 => Self::Calls { limit: rng.usize(1..6), ordered: rng.bool() || mix.orderly },
            // Never where items are dropped, since a batch then counts as one item.
            5 if !mix.ends_early && !mix.breaks_zips => Self::Batch(rng.usize(1..9)),
            5 if mix.ends_early && !mix.one_for_one => Self::Take(early(rng, 41) as usize - 1),
            6 if mix.overflows && !mix.one_for_one => Self::Pipe(
                capacity(rng),
                one_of(rng, &[Overflow::DropNewest, Overflow::DropOldest]),
            ),
            5 | 6 => Self::Pipe(capacity(rng), Overflow::Block),
            7 | 8 => Self::Chain(several(rng)),
            9 | 10 => {
                let forks = [Fork::Broadcast, Fork::RoundRobin, Fork::FirstFree, Fork::ByKey];
                let fork = one_of(rng, &forks[usize::from(mix.one_for_one)..]);
                let branch = |shape| Branch { shape, is_present: true, stays: true };
                let branches = several(rng).into_iter().map(branch).collect();
                Self::Diamond { fork, by_priority: rng.bool(), branches }
            }
            11 | 12 => {
                Self::Loop(Box::new(Shape::random(rng, Mix { in_loop: true, ..mix }, depth - 1)))
            }
            13 | 14 => {
                // An item that never gets a partner would keep a loop from ending.
                let must_pair = mix.one_for_one || mix.in_loop || mix.holds_open;
                let even = !mix.ends_early || must_pair || rng.u8(..4) == 0;
                let mix = Mix { one_for_one: even, ..mix };
                let sides = Box::new([(); 2].map(|()| Shape::random(rng, mix, depth - 1)));
                Self::Zip { even, hands_over: mix.joins && !mix.breaks_zips, sides }
            }
            _ => {
                let all = [Routing::Unordered, Routing::ByKey, Routing::Ordered, Routing::Ordered];
                let routing = one_of(rng, if mix.orderly { &all[1..] } else { &all[..3] });
                let call = if mix.takes_time { SLOW_CALL } else { Duration::ZERO };
                let is_elastic = rng.u8(..if mix.joins { 12 } else { 3 }) == 0;
                let (count, elastic) = (rng.usize(1..4), is_elastic.then_some(call));
                let may_take = mix.holds_open && !mix.one_for_one && !mix.in_loop;
                let take = may_take.then(|| rng.usize(..4));
                Self::Replicated { routing, count, elastic, take, copy: Box::new(inner(rng)) }
            }
        }
    }

    fn worker(rng: &mut Rng, mix: Mix) -> Self {
        let moment = match rng.u8(..10) {
            0 => Moment::Start,
            1 => Moment::Signal,
            2 => Moment::Finish,
            _ => Moment::Item(early(rng, 30)),
        };
        let fault = mix.fault.filter(|_| rng.bool()).map(|fault| (fault, moment));
        let [filters, skips] = [(); 2].map(|()| rng.bool() && !mix.one_for_one);
        let restarts = one_of(rng, &[0, 0, 0, 0, 1, 3]);
        let crash = |_| {
            let item = Moment::Item(early(rng, 10));
            let moments = [Moment::Start, Moment::Signal, item, item];
            let moment = one_of(rng, &moments[..if mix.one_for_one { 2 } else { 4 }]);
            // An error for an item would only be skipped.
            let panics = rng.bool() || (skips && moment == item);
            (if panics { Fault::Panic } else { Fault::Fail }, moment)
        };
        let crashes = (0..restarts).map(crash).collect();
        let conduct = Conduct { raises: mix.raises && rng.bool(), filters, skips, fault, crashes };
        Self::Worker { is_async: rng.bool(), on_thread: mix.threads && rng.u8(..6) == 0, conduct }
    }
}

impl Shape {
    pub fn random(rng: &mut Rng, mix: Mix, depth: u8) -> Self {
        Self { tag: rng.u64(..), kind: Kind::random(rng, mix, depth) }
    }

    fn parts(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Chain(parts) => parts.iter().collect(),
            Kind::Diamond { branches, .. } => branches.iter().map(|it| &it.shape).collect(),
            Kind::Zip { sides, .. } => sides.iter().collect(),
            Kind::Loop(part) | Kind::Replicated { copy: part, .. } => vec![part],
            _ => Vec::new(),
        }
    }

    /// Whether it or any part within it is of a `chosen` kind.
    pub fn has(&self, chosen: fn(&Kind) -> bool) -> bool {
        chosen(&self.kind) || self.parts().iter().any(|part| part.has(chosen))
    }

    /// How many parts it makes, with those within it and all their copies.
    pub fn size(&self) -> usize {
        let copies = if let Kind::Replicated { count, .. } = self.kind { count } else { 1 };
        1 + copies * self.parts().into_iter().map(Self::size).sum::<usize>()
    }

    /// The most results that it gives for one item.
    pub fn fan(&self) -> u64 {
        let fans = self.parts().into_iter().map(Self::fan);
        match self.kind {
            Kind::Chain(_) => fans.fold(1, u64::saturating_mul),
            Kind::Diamond { fork: Fork::Broadcast, .. } => fans.sum(),
            Kind::Loop(_) => fans.sum::<u64>().saturating_pow(3),
            _ => fans.max().unwrap_or(1),
        }
    }

    fn leeway(&self) -> Leeway {
        let has_loop = self.has(|kind| matches!(kind, Kind::Loop(_)));
        let (passes_raised, trails_raised, trails_injected) = match self.kind {
            Kind::Diamond { .. } => (true, false, false),
            Kind::Loop(_) => (true, true, true),
            // Only if its sides bring as many items before a signal is neither paused then.
            Kind::Zip { even, .. } => (true, true, !even || has_loop),
            _ => (false, false, false),
        };
        Leeway { passes_raised, trails_raised, trails_injected }
    }

    /// Adds it under `name`: a worker as itself, and the rest as a composite.
    pub fn add(&self, flow: Flow<Item>, name: &str, ledger: &Ledger) -> Flow<Item> {
        let watch = Watch::new(&(flow.pipeline().name_prefix() + name), ledger);
        match &self.kind {
            Kind::Worker { is_async, on_thread, conduct } => {
                let mut work = Work::lives(self.tag, conduct, watch);
                let lives = conduct.crashes.len() as u32 + 1;
                let retry = Retry::attempts(lives).backoff(MILLI, MILLI * 2).jitter(0.0);
                let flow = match (is_async, lives) {
                    (true, 1) => flow.through(name, AsyncWorker::new(work())),
                    (false, 1) => flow.through(name, SyncWorker::new(work())),
                    (true, _) => {
                        flow.through(name, Restart::new(retry, move || AsyncWorker::new(work())))
                    }
                    (false, _) => {
                        flow.through(name, Restart::new(retry, move || SyncWorker::new(work())))
                    }
                };
                flow.on_error(if conduct.skips { OnError::Skip } else { OnError::Fail })
                    .placed(if *on_thread { Placement::Thread } else { Placement::Runtime })
            }
            _ => flow.through(name, Part(self, watch)),
        }
    }

    /// The stages at its two ends, if it was added under `name`.
    pub fn ends(&self, name: &str) -> (String, String) {
        match &self.kind {
            Kind::Worker { .. } => (name.to_owned(), name.to_owned()),
            _ => (format!("{name}/in"), format!("{name}/out")),
        }
    }

    fn build(&self, p: &Pipeline, flow: Flow<Item>, ledger: &Ledger) -> Flow<Item> {
        let call = |item: Item| async move {
            dawdle(item.id).await;
            item
        };
        let nth = |at: usize, shape: &Self, flow| shape.add(flow, &format!("part{at}"), ledger);
        match &self.kind {
            Kind::Worker { .. } => nth(0, self, flow),
            Kind::Calls { limit, ordered: true } => flow.map_async(*limit, call),
            Kind::Calls { limit, ordered: false } => flow.map_async_unordered(*limit, call),
            Kind::Batch(size) => flow.batch(*size, MILLI).flatten(),
            Kind::Take(count) => flow.take(*count),
            Kind::Pipe(capacity, overflow) => flow.capacity(*capacity).overflow(*overflow),
            Kind::Chain(parts) => {
                parts.iter().enumerate().fold(flow, |flow, (at, part)| nth(at, part, flow))
            }
            Kind::Diamond { fork, by_priority, branches, .. } => {
                let fork = match fork {
                    Fork::Broadcast => Distribute::broadcast(),
                    Fork::RoundRobin => Distribute::round_robin(),
                    Fork::FirstFree => Distribute::first_free(),
                    Fork::ByKey => Distribute::by_key(|item: &Item| item.value.key()),
                };
                let shares = flow.distribute(branches.len(), fork).into_iter().enumerate();
                let branch = |(at, share): (usize, Flow<Item>)| {
                    nth(at, &branches[at].shape, if at == 0 { share.named("fork") } else { share })
                };
                let results: Vec<_> = shares.map(branch).collect();
                let merge = if *by_priority { Merge::priority() } else { Merge::fair() };
                p.merge(results, merge).named("merge")
            }
            Kind::Loop(body) => {
                let (back, again) = p.relay();
                let entry = flow.map(|mut item: Item| {
                    item.laps.push(item.value.laps());
                    item
                });
                let (done, round) = nth(0, body, entry.merge(again))
                    .partition(|item: &Item| item.laps.last() == Some(&0));
                let leeway = self.leeway();
                let count_down = move |mut item: Item| {
                    let left = item.laps.pop().and_then(|left| left.checked_sub(1));
                    item.laps.extend(left);
                    leeway.grant(item)
                };
                round.map(count_down).to(back);
                done.map(count_down)
            }
            Kind::Zip { even, hands_over, sides } => {
                let fork = if *even { Distribute::broadcast() } else { Distribute::round_robin() };
                let mut shares = flow.distribute(2, fork);
                let [left, right] = [0, 1].map(|at| {
                    let side = nth(at, &sides[at], shares.remove(0));
                    if *even { side } else { side.capacity(AMPLE) }
                });
                let keep_left = |(left, right): (Item, Item)| {
                    right.end(Fate::Filtered);
                    left
                };
                let pairs = if *hands_over {
                    let zip =
                        p.add("zip", Pair::new(Watch::new(&(p.name_prefix() + "zip"), ledger)));
                    left.to(zip.left);
                    right.to(zip.right);
                    zip.out
                } else {
                    left.zip(right).named("zip")
                };
                pairs.map(keep_left).named("unzip")
            }
            Kind::Replicated { routing, count, elastic, take, copy } => {
                let replicas = match routing {
                    Routing::Unordered => Replicas::unordered(*count),
                    Routing::Ordered => Replicas::ordered(*count),
                    Routing::ByKey => Replicas::by_key(*count, |item: &Item| item.value.key()),
                };
                let (copy, of_copy, take) = (copy.clone(), ledger.clone(), *take);
                let add_copy = move |flow: Flow<Item>| {
                    let (p, results) = (flow.pipeline(), copy.add(flow, "part0", &of_copy));
                    let Some(count) = take.filter(|_| p.name_prefix().ends_with("/0/")) else {
                        return results;
                    };
                    let open =
                        stream::once(of_copy.clone().released()).flat_map(|()| stream::empty());
                    let leeway = Leeway { passes_raised: true, ..Leeway::default() };
                    results.take(count).merge(p.stream(open)).map(move |item| leeway.grant(item))
                };
                let Some(slow_call) = *elastic else {
                    return flow.replicate("set", replicas, add_copy);
                };
                let ledger = ledger.clone();
                ledger.counts().elastic_sets += 1;
                let load = move |item: Item| async move {
                    if item.id < SLOW_ITEMS {
                        tokio::time::sleep(slow_call).await;
                    }
                    item
                };
                let mut first_copies = 0..*count;
                flow.replicate("set", replicas.elastic(1..=4), move |flow| {
                    ledger.counts().later_copies += u64::from(first_copies.next().is_none());
                    add_copy(flow.map_async(1, load))
                })
            }
        }
    }
}

/// Only a worker's own name ends like this, since the other parts are composites.
pub fn is_worker(stage: &str) -> bool {
    stage.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("part")
}

struct Part<'a>(&'a Shape, Watch);

impl Composite for Part<'_> {
    type Ports = (Target<Item>, Flow<Item>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let (Self(shape, watch), leeway) = (&self, self.0.leeway());
        let entry = p.add("in", Entry::new(shape.tag, leeway, watch.clone()));
        let results = shape.build(p, entry.out, &watch.ledger);
        (entry.input, results.map(move |item| leeway.grant(item)).named("out"))
    }
}
