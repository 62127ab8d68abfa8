//! One seed: its plan, its run, and what must hold afterwards.

use std::time::Duration;

use fastrand::Rng;
use futures::{StreamExt, stream};
use teejoin::prelude::*;
use teejoin::{Error, ErrorKind, Sender, StageSummary, Summary};
use tokio::runtime::{Builder, Handle};
use tokio::time::timeout;

use crate::director::Director;
use crate::ledger::{Counts, Fate, Item, Ledger};
use crate::shapes::{Mix, capacity, is_worker, one_of};
use crate::stages::{Fault, MILLI, dawdle};

/// One seed in this many runs on worker threads and the system's clock.
const THREADED_SHARE: u64 = 8;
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
    /// From a sender, which stays open until the last act; from an iterator; from a stream.
    items: [Option<u64>; 3],
    acts: u8,
    edit_deadline: Duration,
    ending: Ending,
}

impl Plan {
    fn random(rng: &mut Rng, threads: bool) -> Self {
        let fault = [Fault::Fail, Fault::Panic, Fault::Stall].get(rng.usize(..10)).copied();
        let hasty = one_of(rng, &[Duration::ZERO, MILLI, MILLI * 5]);
        let (gentle, abrupt) = (
            [Ending::Natural, Ending::Natural, Ending::Shutdown(PATIENT)],
            [Ending::Shutdown(hasty), Ending::Abort, Ending::Drop],
        );
        let stalls = fault == Some(Fault::Stall);
        let endings = if stalls || rng.u8(..5) == 0 { abrupt } else { gentle };
        let sources = one_of(rng, &[1, 1, 1, 2, 3, 4, 5, 6, 7]);
        Self {
            mix: Mix {
                fault,
                overflows: rng.u8(..3) == 0,
                ends_early: rng.u8(..5) == 0,
                threads,
                takes_time: !threads,
                depth: one_of(rng, &[0, 1, 1, 2]),
                ..Mix::default()
            },
            fusion: one_of(rng, &[Fusion::Auto, Fusion::Off, Fusion::Always]),
            capacity: capacity(rng),
            items: [1, 2, 4].map(|source| (sources & source != 0).then(|| rng.u64(..60))),
            acts: rng.u8(..10),
            edit_deadline: if stalls || rng.u8(..10) == 0 { hasty } else { PATIENT },
            ending: one_of(rng, &endings),
        }
    }

    fn sources(&self, p: &Pipeline, ledger: &Ledger) -> (Option<Sender<Item>>, Flow<Item>) {
        let items = |count| {
            let ledger = ledger.clone();
            (0..count).map(move |_| ledger.item())
        };
        let (sender, sent) = self.items[0].map(|_| p.sender()).unzip();
        let iterated = self.items[1].map(|count| p.iter(items(count)));
        let streamed = self.items[2].map(|count| {
            let ledger = ledger.clone();
            p.stream(stream::iter(0..count).then(dawdle).map(move |()| ledger.item()))
        });
        let flows = [sent, iterated, streamed].into_iter().flatten().enumerate();
        let flows: Vec<_> = flows.map(|(at, flow)| flow.named(format!("source{at}"))).collect();
        (sender, p.merge(flows, teejoin::stages::Merge::fair()))
    }
}

/// Tells the story of a case that fails.
struct Case {
    plan: Plan,
    ledger: Ledger,
    director: Director,
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}\n  {}", self.plan, self.director.story.join("\n  "));
        }
    }
}

/// Returns how the run ended.
pub fn run(seed: u64) -> String {
    let (mut rng, threads) = (Rng::with_seed(seed), seed % THREADED_SHARE == THREADED_SHARE - 1);
    let runtime = if threads {
        Builder::new_multi_thread().worker_threads(3).enable_time().build()
    } else {
        Builder::new_current_thread().enable_time().start_paused(true).build()
    };
    let (plan, ledger) = (Plan::random(&mut rng, threads), Ledger::default());
    let director = Director::new(rng, plan.mix, &ledger);
    let mut case = Case { plan, ledger, director };
    runtime.unwrap().block_on(async {
        let result = case.play().await;
        eventually("a task is left", || Handle::current().metrics().num_alive_tasks() == 0).await;
        eventually("an item is never dropped", || case.ledger.counts().alive.is_empty()).await;
        let counts = case.ledger.counts().clone();
        assert_eq!(counts.dropped_twice, 0);
        assert!(counts.signals.is_sorted_by(|a, b| a < b), "signals: {:?}", counts.signals);
        match &result {
            Ok(summary) => case.check_success(summary, &counts),
            Err(error) => case.check_failure(error, &counts),
        }
        result.map_or_else(
            |error| format!("{:?}", error.kind()),
            |_| {
                let resized =
                    if counts.later_copies > 0 { ", with an elastic set resized" } else { "" };
                format!("Success{resized}")
            },
        )
    })
}

/// A task or thread that has reported its end takes a moment more to go.
async fn eventually(complaint: &str, holds: impl Fn() -> bool) {
    let waiting = async {
        tokio::task::yield_now().await;
        while !holds() {
            tokio::time::sleep(MILLI).await;
        }
    };
    timeout(GUARD, waiting).await.expect(complaint);
}

impl Case {
    async fn play(&mut self) -> Result<Summary, Error> {
        let Self { plan, ledger, director } = self;
        let p = Pipeline::new().fusion(plan.fusion).capacity(plan.capacity);
        let (sender, head) = plan.sources(&p, ledger);
        director.build(&p, head);
        let running = p.start().await.unwrap();
        let (run, kept_open) = (running.handle(), sender.clone());
        let feed = async {
            let Some(sender) = sender else { return };
            for n in 0..plan.items[0].unwrap_or(0) {
                dawdle(n + 1).await;
                if let Err(refused) = sender.send(ledger.item()).await {
                    return refused.into_inner().end(Fate::Refused);
                }
            }
        };
        let direct = async {
            for _ in 0..plan.acts {
                director.wait().await;
                if let Err(error) = director.act(&run, plan.edit_deadline).await {
                    assert_ne!(error.kind(), ErrorKind::Invalid, "{error}");
                    director.story.push(format!("refused: {error}"));
                    break;
                }
            }
            director.wait().await;
            drop(kept_open);
            match plan.ending {
                Ending::Natural => {}
                Ending::Shutdown(grace) => return run.shutdown(grace).await,
                Ending::Abort => run.abort(),
                Ending::Drop => drop(running),
            }
            run.wait().await
        };
        let mut both = Box::pin(futures::future::join(feed, direct));
        match timeout(if plan.mix.takes_time { LONG_GUARD } else { GUARD }, &mut both).await {
            Ok(((), result)) => result,
            Err(_) => panic!("the run does not end:\n{}", run.summary()),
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
        if self.plan.mix.ends_early {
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
