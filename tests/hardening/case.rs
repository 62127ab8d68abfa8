//! One seed: its plan, its run, and what must hold afterwards.

use std::time::Duration;

use fastrand::Rng;
use futures::{StreamExt, stream};
use teejoin::prelude::*;
use teejoin::testing::simulation::{live_tasks, random, run_seed};
use teejoin::{Error, ErrorKind, Sender, StageSummary, Summary};
use tokio::runtime::{Builder, Handle};
use tokio::time::timeout;

use crate::director::Director;
use crate::ledger::{Counts, Fate, Item, Ledger, Record};
use crate::model::{Model, Order, Value};
use crate::shapes::{Kind, Mix, Routing, capacity, is_worker, one_of};
use crate::signals::{INJECTED, Place, Sightings};
use crate::stages::{Fault, MILLI, dawdle};

const GUARD: Duration = Duration::from_secs(40);
/// On a paused clock, where calls are slow.
const LONG_GUARD: Duration = Duration::from_secs(1000);
/// Outlasts the guards.
pub const PATIENT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Natural,
    Shutdown(Duration),
    Abort,
    Drop,
}

#[derive(Debug)]
struct Plan {
    mix: Mix,
    fusion: Fusion,
    capacity: usize,
    /// Whether the sender's items come so slowly that they last through the acts.
    trickles: bool,
    /// From a sender, which stays open until the last act; from an iterator; from a stream.
    items: [Option<u64>; 3],
    acts: u8,
    edit_deadline: Duration,
    ending: Ending,
}

impl Plan {
    fn random(rng: &mut Rng, threads: bool) -> Self {
        let (joins, holds_open) = (rng.u8(..3) == 0, rng.u8(..16) == 0);
        let faults = [Fault::Fail, Fault::Panic, Fault::Stall];
        let fault = faults.get(rng.usize(..if joins { 30 } else { 10 })).copied();
        let fault = fault.filter(|_| !holds_open);
        let hasty = one_of(rng, &[Duration::ZERO, MILLI, MILLI * 5]);
        let (gentle, abrupt) = (
            [Ending::Natural, Ending::Natural, Ending::Shutdown(PATIENT)],
            [Ending::Shutdown(hasty), Ending::Abort, Ending::Drop],
        );
        let stalls = fault == Some(Fault::Stall);
        let endings = if stalls || rng.u8(..5) == 0 { abrupt } else { gentle };
        let sources = one_of(rng, &[1, 1, 1, 2, 3, 4, 5, 6, 7]);
        let sources = sources | i32::from(joins);
        // Small cases are cheap, and easy to read when they fail.
        let is_large = threads || rng.u8(..32) == 0;
        let (most_items, most_acts) = if is_large { (60, 10) } else { (one_of(rng, &[6, 12]), 4) };
        Self {
            mix: Mix {
                fault,
                overflows: rng.u8(..3) == 0,
                ends_early: holds_open || rng.u8(..if joins { 12 } else { 5 }) == 0,
                raises: rng.bool(),
                orderly: rng.u8(..3) == 0,
                joins,
                breaks_zips: joins && !holds_open && rng.u8(..3) == 0,
                holds_open,
                overlaps: rng.u8(..3) == 0,
                most_parts: (!is_large).then(|| one_of(rng, &[3, 4, 5, 8][usize::from(joins)..])),
                threads,
                takes_time: !threads,
                depth: one_of(rng, if joins || holds_open { &[1, 2] } else { &[0, 1, 1, 2] }),
                ..Mix::default()
            },
            fusion: one_of(rng, &[Fusion::Auto, Fusion::Off, Fusion::Always]),
            capacity: capacity(rng),
            items: [1, 2, 4].map(|source| (sources & source != 0).then(|| rng.u64(..most_items))),
            trickles: !threads && rng.bool(),
            acts: rng.u8(..most_acts) + u8::from(joins),
            edit_deadline: if stalls || rng.u8(..10) == 0 { hasty } else { PATIENT },
            ending: one_of(rng, &endings),
        }
    }

    fn sources(&self, p: &Pipeline, ledger: &Ledger) -> (Option<Sender<Item>>, Flow<Item>) {
        let items = |count| {
            let ledger = ledger.clone();
            (0..count).map(move |number| ledger.item(1, number))
        };
        let (sender, sent) = self.items[0].map(|_| p.sender()).unzip();
        let iterated = self.items[1].map(|count| p.iter(items(count)));
        let streamed = self.items[2].map(|count| {
            let ledger = ledger.clone();
            let numbers = stream::iter(0..count).then(dawdle).enumerate();
            p.stream(numbers.map(move |(number, ())| ledger.item(2, number as u64)))
        });
        let flows = [sent, iterated, streamed].into_iter().flatten().enumerate();
        let flows: Vec<_> = flows.map(|(at, flow)| flow.named(format!("source{at}"))).collect();
        (sender, p.merge(flows, teejoin::stages::Merge::fair()))
    }
}

/// All that a case did and got, and how closely that could be judged.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    story: Vec<String>,
    delivered: Vec<Value>,
    counts: String,
    pub ending: String,
    /// Whether the sink had to get all of the model's items, and not just no others.
    pub is_exact: bool,
    pub order: Order,
}

/// Tells its story if it fails.
struct Case {
    plan: Plan,
    ledger: Ledger,
    director: Director,
    has_passed: bool,
}

impl Drop for Case {
    fn drop(&mut self) {
        if !self.has_passed {
            eprintln!("{:?}\n  {}", self.plan, self.director.story.join("\n  "));
        }
    }
}

pub fn simulated(seed: u64) -> Outcome {
    let case = async { run(Rng::with_seed(random(0..u64::MAX)), false).await };
    run_seed(seed, case).unwrap_or_else(|hang| panic!("{hang}"))
}

/// Here the seed fixes the graph and the acts, but not the schedule.
pub fn on_threads(seed: u64) -> Outcome {
    let runtime = Builder::new_multi_thread().worker_threads(3).enable_time().build();
    runtime.unwrap().block_on(run(Rng::with_seed(seed), true))
}

async fn run(mut rng: Rng, threads: bool) -> Outcome {
    let (plan, ledger) = (Plan::random(&mut rng, threads), Ledger::with_record());
    let director = Director::new(rng, plan.mix, &ledger);
    let mut case = Case { plan, ledger, director, has_passed: false };
    let result = case.play().await;
    eventually("a task is left", GUARD, || {
        Handle::current().metrics().num_alive_tasks() == 0 && (threads || live_tasks() == 0)
    })
    .await;
    eventually("an item is never dropped", GUARD, || case.ledger.counts().alive.is_empty()).await;
    let (counts, record) = (case.ledger.counts().clone(), case.ledger.take_record());
    assert_eq!(counts.dropped_twice, 0);
    case.check_signals(&record.sightings, result.is_ok());
    assert!(counts.signals.is_sorted_by(|a, b| a < b), "signals: {:?}", counts.signals);
    match &result {
        Ok(summary) => case.check_success(summary, &counts),
        Err(error) => case.check_failure(error, &counts),
    }
    // The counts have shown that whatever was lost had a cause.
    let is_exact = result.is_ok() && counts.discarded + counts.crashed == 0;
    let order = case.check_results(&record, is_exact);
    let ending = match result {
        Ok(_) if counts.later_copies > 0 => "Success, with an elastic set resized".into(),
        Ok(_) => "Success".into(),
        Err(error) => format!("{:?}", error.kind()),
    };
    case.has_passed = true;
    let (story, counts) = (std::mem::take(&mut case.director.story), format!("{counts:?}"));
    Outcome { story, delivered: record.delivered, counts, ending, is_exact, order }
}

/// A task or thread that has reported its end takes a moment more to go.
async fn eventually(complaint: &str, guard: Duration, holds: impl Fn() -> bool) {
    let waiting = async {
        tokio::task::yield_now().await;
        let mut pause = MILLI;
        while !holds() {
            tokio::time::sleep(pause).await;
            pause += MILLI;
        }
    };
    timeout(guard, waiting).await.expect(complaint);
}

impl Case {
    async fn play(&mut self) -> Result<Summary, Error> {
        let Self { plan, ledger, director, .. } = self;
        let p = Pipeline::new().fusion(plan.fusion).capacity(plan.capacity);
        let (sender, head) = plan.sources(&p, ledger);
        director.build(&p, head);
        let running = p.start().await.unwrap();
        let (run, kept_open) = (running.handle(), sender.clone());
        let feed = async {
            let Some(sender) = sender else { return };
            for n in 0..plan.items[0].unwrap_or(0) {
                dawdle(n + 1).await;
                if plan.trickles && n % 2 == 1 {
                    tokio::time::sleep(MILLI).await;
                }
                let mut item = ledger.item(0, n);
                item.places.push(Place::new(INJECTED, n));
                ledger.counts().sends_begun += 1;
                if let Err(refused) = sender.send(item).await {
                    return refused.into_inner().end(Fate::Refused);
                }
                ledger.counts().sends_done += 1;
            }
        };
        let guard = if plan.mix.takes_time { LONG_GUARD } else { GUARD };
        let direct = async {
            for _ in 0..plan.acts {
                director.wait().await;
                if let Err(error) = director.act(&run, plan.edit_deadline).await {
                    assert_ne!(error.kind(), ErrorKind::Invalid, "{error}");
                    director.story.push(format!("refused: {error}"));
                    break;
                }
            }
            if let Err(error) = director.settle().await {
                director.story.push(format!("failed meanwhile: {error}"));
            }
            director.wait().await;
            if plan.mix.holds_open && !director.broke_a_zip {
                let is_through = || {
                    let counts = ledger.counts();
                    let sends = plan.items[0].unwrap_or(0);
                    counts.alive.is_empty() && (counts.sends_done == sends || counts.refused > 0)
                };
                eventually("items wait for a copy that has ended", guard / 2, is_through).await;
            }
            ledger.release();
            drop(kept_open);
            match plan.ending {
                Ending::Natural => {}
                // Its error has the undelivered items, and they must go with it.
                Ending::Shutdown(grace) => drop(run.shutdown(grace).await),
                Ending::Abort => run.abort(),
                Ending::Drop => drop(running),
            }
            run.wait().await
        };
        let mut both = Box::pin(futures::future::join(feed, direct));
        match timeout(guard, &mut both).await {
            Ok(((), result)) => result,
            Err(_) => panic!("the run does not end:\n{}", run.summary()),
        }
    }

    fn check_results(&self, record: &Record, is_exact: bool) -> Order {
        let model = Model { record, is_exact, knows_turns: is_exact && !self.plan.mix.ends_early };
        // In an ordered replica, an item that is out of step waits for a partner from the next turn.
        let is_out_of_step = self.director.broke_a_zip
            || self.has(|kind| matches!(kind, Kind::Zip { even: false, .. }));
        let in_turns = self.has(|kind| match kind {
            Kind::Replicated { routing: Routing::Ordered, copy, .. } => {
                copy.has(|kind| matches!(kind, Kind::Zip { .. }))
            }
            _ => false,
        });
        model.check(&self.director.trunk, !(is_out_of_step && in_turns))
    }

    /// Whether the graph has ever had a part of a `chosen` kind.
    fn has(&self, chosen: fn(&Kind) -> bool) -> bool {
        self.director.trunk.iter().flat_map(|slot| &slot.shapes).any(|shape| shape.has(chosen))
    }

    fn check_signals(&self, sightings: &Sightings, has_succeeded: bool) {
        let Self { plan, director, .. } = self;
        assert!(sightings.faults.is_empty(), "{}", sightings.faults.join("\n"));
        // A signal passes the paused side of a `zip`, and a source in a copy gives it a short cut.
        if !director.broke_a_zip && !plan.mix.holds_open {
            assert!(sightings.overtaken.is_empty(), "{}", sightings.overtaken.join("\n"));
        }
        if !has_succeeded || director.missed_a_deadline || plan.mix.ends_early {
            return;
        }
        let stayed = director.trunk.iter().filter(|slot| slot.stays).map(|slot| &*slot.name);
        for stage in stayed.chain(["sink"]) {
            assert_eq!(sightings.count(stage).0, director.injected, "signals are lost: {stage}");
        }
        // A `zip` finishes with one side, whatever the other has yet to bring.
        if !self.has(|kind| matches!(kind, Kind::Zip { .. })) {
            let raised: u64 = sightings.raised.iter().sum();
            assert_eq!(sightings.count("sink").1, raised, "raised signals are lost");
        }
    }

    fn check_failure(&self, error: &Error, counts: &Counts) {
        let has_cause = match (error.kind(), self.plan.ending) {
            (ErrorKind::Stage, _) => counts.failures > 0,
            (ErrorKind::Panic, _) => counts.panics > 0,
            (ErrorKind::Timeout, Ending::Shutdown(grace)) => grace < PATIENT,
            (ErrorKind::Aborted, Ending::Abort | Ending::Drop) => true,
            _ => false,
        };
        assert!(has_cause, "nothing was injected to cause {error:?}");
        if matches!(error.kind(), ErrorKind::Stage | ErrorKind::Panic) {
            assert!(error.stage().is_some_and(is_worker), "the wrong stage is blamed: {error}");
            assert!(error.to_string().contains("injected"), "the cause is lost: {error}");
        }
    }

    fn check_success(&self, summary: &Summary, counts: &Counts) {
        assert_eq!((counts.failures, counts.panics), (0, 0), "a fault is swallowed");
        if self.director.missed_a_deadline {
            // An aborted stage reports its holds, and not how many items each stood for.
            assert!(self.plan.edit_deadline < PATIENT, "an edit is stuck");
            return;
        }
        let sum = |chosen: fn(&str) -> bool, figure: fn(&StageSummary) -> u64| -> u64 {
            let stages = summary.stages().iter().chain(&self.director.removed);
            stages.filter(|stage| chosen(stage.name())).map(figure).sum()
        };
        let agree = |what: &str, figure: u64, expected: u64| {
            assert_eq!(figure, expected, "{what}\n{counts:?}\n{summary}");
        };
        // An elastic set takes the figures of the copies that it removes with it.
        let add_up = |what: &str, figure: u64, expected: u64| {
            agree(
                what,
                if counts.elastic_sets > 0 { figure.max(expected) } else { figure },
                expected,
            );
        };
        let dropped = sum(|_| true, StageSummary::dropped);
        // A pair that is dropped counts once, and holds two items.
        let lost_pairs = sum(|name| name.ends_with("/zip"), StageSummary::items_out)
            - sum(|name| name.ends_with("/unzip"), StageSummary::items_in);
        add_up("dropped", dropped + lost_pairs, counts.discarded);
        agree("delivered", sum(|name| name == "sink", StageSummary::items_in), counts.delivered);
        add_up("handled", sum(is_worker, StageSummary::items_in), counts.handled);
        add_up("errors", sum(|_| true, StageSummary::errors), counts.skipped + counts.cured_errors);
        add_up("restarts", sum(|_| true, StageSummary::restarts), counts.crashes);
        if self.plan.mix.ends_early || self.director.broke_a_zip {
            // Stages drop what they have not sent, and signals find no way through.
            return;
        }
        let sent = sum(|name| name.starts_with("source"), StageSummary::items_out);
        agree("sent", sent, counts.made - counts.copied - counts.refused);
        if counts.elastic_sets == 0 {
            let taken = sum(|_| true, StageSummary::items_in);
            agree("through pipes", taken + dropped, sum(|_| true, StageSummary::items_out));
        }
        agree("signals", counts.signals.len() as u64, self.director.injected);
        assert!(self.plan.mix.overflows || counts.discarded == 0, "items are dropped:\n{summary}");
        if self.plan.ending == Ending::Natural {
            agree("planned", sent, self.plan.items.iter().flatten().sum());
        }
    }
}
