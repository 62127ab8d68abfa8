//! Random parts of a graph, each with one input and one output.

use fastrand::Rng;
use teejoin::prelude::*;
use teejoin::stages::{Distribute, Merge, Replicas};

use crate::ledger::{Item, Ledger};
use crate::stages::*;

/// What the parts of one graph may do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    pub fault: Option<Fault>,
    pub overflows: bool,
    pub ends_early: bool,
    pub threads: bool,
    /// How deeply parts may nest.
    pub depth: u8,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Worker { is_async: bool, on_thread: bool, conduct: Conduct },
    Calls { limit: usize, ordered: bool },
    Batch(usize),
    Take(usize),
    Pipe(usize, Overflow),
    Chain(Vec<Shape>),
    Diamond { fork: Fork, by_priority: bool, branches: Vec<Shape> },
    Loop(Box<Shape>),
    Replicated(Routing, usize, Box<Shape>),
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
        match rng.u8(..if depth == 0 { 7 } else { 15 }) {
            0..4 => Self::worker(rng, mix),
            4 => Self::Calls { limit: rng.usize(1..6), ordered: rng.bool() },
            // Never both, since a batch that is dropped counts as one item.
            5 if mix.ends_early => Self::Take(rng.usize(..40)),
            5 => Self::Batch(rng.usize(1..9)),
            6 if mix.overflows => Self::Pipe(
                capacity(rng),
                one_of(rng, &[Overflow::DropNewest, Overflow::DropOldest]),
            ),
            6 => Self::Pipe(capacity(rng), Overflow::Block),
            7 | 8 => Self::Chain(several(rng)),
            9 | 10 => Self::Diamond {
                fork: one_of(
                    rng,
                    &[Fork::Broadcast, Fork::RoundRobin, Fork::FirstFree, Fork::ByKey],
                ),
                by_priority: rng.bool(),
                branches: several(rng),
            },
            11 | 12 => Self::Loop(Box::new(inner(rng))),
            _ => {
                let routing = one_of(rng, &[Routing::Unordered, Routing::Ordered, Routing::ByKey]);
                Self::Replicated(routing, rng.usize(1..4), Box::new(inner(rng)))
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
        let conduct = Conduct { seed: rng.u64(..), filters: rng.bool(), skips: rng.bool(), fault };
        Self::Worker { is_async: rng.bool(), on_thread: mix.threads && rng.u8(..6) == 0, conduct }
    }

    /// Adds it under `name`: a worker as itself, and the rest as a composite.
    pub fn add(&self, flow: Flow<Item>, name: &str, ledger: &Ledger) -> Flow<Item> {
        match self {
            Self::Worker { is_async, on_thread, conduct } => {
                let work = Work::new(conduct, ledger);
                let flow = if *is_async {
                    flow.through(name, AsyncWorker::new(work))
                } else {
                    flow.through(name, SyncWorker::new(work))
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
            Self::Replicated(routing, count, copy) => {
                let replicas = match routing {
                    Routing::Unordered => Replicas::unordered(*count),
                    Routing::Ordered => Replicas::ordered(*count),
                    Routing::ByKey => Replicas::by_key(*count, |item: &Item| item.id % 7),
                };
                let (copy, ledger) = (copy.clone(), ledger.clone());
                flow.replicate("set", replicas, move |flow| copy.add(flow, "part0", &ledger))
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
