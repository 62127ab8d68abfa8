//! Random parts of a graph, each with one input and one output.

use std::time::Duration;

use fastrand::Rng;
use teejoin::prelude::*;
use teejoin::stages::{Distribute, Merge, Replicas};
use teejoin::{Restart, Retry};

use crate::ledger::{Fate, Item, Ledger};
use crate::stages::*;

/// More than a run ever makes, so a `zip` whose sides differ in length cannot deadlock.
const AMPLE: usize = 100_000;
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
    /// The clock is paused, so seconds cost nothing.
    pub takes_time: bool,
    /// Each item gives one result, as a side of an even `zip` must.
    pub one_for_one: bool,
    pub in_loop: bool,
    /// How deeply parts may nest.
    pub depth: u8,
}

#[derive(Clone, Debug)]
pub enum Shape {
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
        branches: Vec<Shape>,
    },
    Loop(Box<Shape>),
    /// If `even`, both sides get every item and lose none.
    Zip {
        even: bool,
        sides: Box<[Shape; 2]>,
    },
    Replicated {
        routing: Routing,
        count: usize,
        elastic: Option<Duration>,
        copy: Box<Shape>,
    },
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

pub fn capacity(rng: &mut Rng) -> usize {
    one_of(rng, &[1, 1, 2, 3, 8, 64, 1024])
}

impl Shape {
    pub fn random(rng: &mut Rng, mix: Mix, depth: u8) -> Self {
        let inner = |rng: &mut Rng| Self::random(rng, mix, depth - 1);
        let several = |rng: &mut Rng| (0..rng.u8(2..4)).map(|_| inner(rng)).collect();
        match rng.u8(..if depth == 0 { 7 } else { 18 }) {
            0..4 => Self::worker(rng, mix),
            4 => Self::Calls { limit: rng.usize(1..6), ordered: rng.bool() },
            // Never both, since a batch that is dropped counts as one item.
            5 if !mix.ends_early => Self::Batch(rng.usize(1..9)),
            5 if !mix.one_for_one => Self::Take(rng.usize(..40)),
            6 if mix.overflows && !mix.one_for_one => Self::Pipe(
                capacity(rng),
                one_of(rng, &[Overflow::DropNewest, Overflow::DropOldest]),
            ),
            5 | 6 => Self::Pipe(capacity(rng), Overflow::Block),
            7 | 8 => Self::Chain(several(rng)),
            9 | 10 => Self::Diamond {
                fork: one_of(
                    rng,
                    &[Fork::Broadcast, Fork::RoundRobin, Fork::FirstFree, Fork::ByKey]
                        [usize::from(mix.one_for_one)..],
                ),
                by_priority: rng.bool(),
                branches: several(rng),
            },
            11 | 12 => {
                Self::Loop(Box::new(Self::random(rng, Mix { in_loop: true, ..mix }, depth - 1)))
            }
            13 | 14 => {
                // An item that never gets a partner would keep a loop from ending.
                let even = !mix.ends_early || mix.one_for_one || mix.in_loop || rng.u8(..4) == 0;
                let mix = Mix { one_for_one: even, ..mix };
                let sides = Box::new([(); 2].map(|()| Self::random(rng, mix, depth - 1)));
                Self::Zip { even, sides }
            }
            _ => {
                let routing = one_of(rng, &[Routing::Unordered, Routing::Ordered, Routing::ByKey]);
                let call = if mix.takes_time { SLOW_CALL } else { Duration::ZERO };
                let (count, elastic) = (rng.usize(1..4), (rng.u8(..3) == 0).then_some(call));
                Self::Replicated { routing, count, elastic, copy: Box::new(inner(rng)) }
            }
        }
    }

    fn worker(rng: &mut Rng, mix: Mix) -> Self {
        let moment = match rng.u8(..10) {
            0 => Moment::Start,
            1 => Moment::Signal,
            2 => Moment::Finish,
            _ => Moment::Item(rng.u64(1..30)),
        };
        let fault = mix.fault.filter(|_| rng.bool()).map(|fault| (fault, moment));
        let [filters, skips] = [(); 2].map(|()| rng.bool() && !mix.one_for_one);
        let restarts = one_of(rng, &[0, 0, 0, 0, 1, 3]);
        let crash = |_| {
            let item = Moment::Item(rng.u64(1..10));
            let moments = [Moment::Start, Moment::Signal, item, item];
            let moment = one_of(rng, &moments[..if mix.one_for_one { 2 } else { 4 }]);
            // An error for an item would only be skipped.
            let panics = rng.bool() || (skips && moment == item);
            (if panics { Fault::Panic } else { Fault::Fail }, moment)
        };
        let crashes = (0..restarts).map(crash).collect();
        let conduct = Conduct { seed: rng.u64(..), filters, skips, fault, crashes };
        Self::Worker { is_async: rng.bool(), on_thread: mix.threads && rng.u8(..6) == 0, conduct }
    }

    /// Adds it under `name`: a worker as itself, and the rest as a composite.
    pub fn add(&self, flow: Flow<Item>, name: &str, ledger: &Ledger) -> Flow<Item> {
        match self {
            Self::Worker { is_async, on_thread, conduct } => {
                let mut work = Work::lives(conduct, ledger);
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
            _ => flow.through(name, Part(self, ledger)),
        }
    }

    /// The stages at its two ends, if it was added under `name`.
    pub fn ends(&self, name: &str) -> (String, String) {
        match self {
            Self::Worker { .. } => (name.to_owned(), name.to_owned()),
            _ => (format!("{name}/in"), format!("{name}/out")),
        }
    }

    fn build(&self, p: &Pipeline, flow: Flow<Item>, ledger: &Ledger) -> Flow<Item> {
        let call = |item: Item| async move {
            dawdle(item.id).await;
            item
        };
        let nth = |at: usize, shape: &Self, flow| shape.add(flow, &format!("part{at}"), ledger);
        match self {
            Self::Worker { .. } => nth(0, self, flow),
            Self::Calls { limit, ordered: true } => flow.map_async(*limit, call),
            Self::Calls { limit, ordered: false } => flow.map_async_unordered(*limit, call),
            Self::Batch(size) => flow.batch(*size, MILLI).flatten(),
            Self::Take(count) => flow.take(*count),
            Self::Pipe(capacity, overflow) => flow.capacity(*capacity).overflow(*overflow),
            Self::Chain(parts) => {
                parts.iter().enumerate().fold(flow, |flow, (at, part)| nth(at, part, flow))
            }
            Self::Diamond { fork, by_priority, branches } => {
                let fork = match fork {
                    Fork::Broadcast => Distribute::broadcast(),
                    Fork::RoundRobin => Distribute::round_robin(),
                    Fork::FirstFree => Distribute::first_free(),
                    Fork::ByKey => Distribute::by_key(|item: &Item| item.id % 7),
                };
                let shares = flow.distribute(branches.len(), fork).into_iter().enumerate();
                let results: Vec<_> = shares.map(|(at, f)| nth(at, &branches[at], f)).collect();
                p.merge(results, if *by_priority { Merge::priority() } else { Merge::fair() })
            }
            Self::Loop(body) => {
                let (back, again) = p.relay();
                let entry = flow.map(|mut item: Item| {
                    item.laps.push((item.id % 3) as u8);
                    item
                });
                let (done, round) = nth(0, body, entry.merge(again))
                    .partition(|item: &Item| item.laps.last() == Some(&0));
                let count_down = |mut item: Item| {
                    let left = item.laps.pop().and_then(|left| left.checked_sub(1));
                    item.laps.extend(left);
                    item
                };
                round.map(count_down).to(back);
                done.map(count_down)
            }
            Self::Zip { even, sides } => {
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
                left.zip(right).named("zip").map(keep_left).named("unzip")
            }
            Self::Replicated { routing, count, elastic, copy } => {
                let replicas = match routing {
                    Routing::Unordered => Replicas::unordered(*count),
                    Routing::Ordered => Replicas::ordered(*count),
                    Routing::ByKey => Replicas::by_key(*count, |item: &Item| item.id % 7),
                };
                let (copy, ledger) = (copy.clone(), ledger.clone());
                let Some(slow_call) = *elastic else {
                    return flow.replicate("set", replicas, move |f| copy.add(f, "part0", &ledger));
                };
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
                    copy.add(flow.map_async(1, load), "part0", &ledger)
                })
            }
        }
    }
}

/// Only a worker's own name ends like this, since the other parts are composites.
pub fn is_worker(stage: &str) -> bool {
    stage.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("part")
}

struct Part<'a>(&'a Shape, &'a Ledger);

impl Composite for Part<'_> {
    type Ports = (Target<Item>, Flow<Item>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let (input, flow) = p.relay();
        (input, self.0.build(p, flow.named("in"), self.1).map(|item| item).named("out"))
    }
}
