//! Stages that filter, skip, fail, panic and stall as they are told, and write it in the ledger.

use std::time::Duration;

use fastrand::Rng;
use teejoin::prelude::*;

use crate::ledger::{Fate, Item, Ledger};

pub const MILLI: Duration = Duration::from_millis(1);

pub struct Numbered(pub u64);
impl Signal for Numbered {}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Fail,
    Panic,
    Stall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Start,
    Item(u64),
    Signal,
    Finish,
}

/// What a worker does with its items.
#[derive(Clone, Debug)]
pub struct Conduct {
    pub seed: u64,
    pub filters: bool,
    pub skips: bool,
    pub fault: Option<(Fault, Moment)>,
    /// What ends each of its lives but the last, which has the `fault`.
    pub crashes: Vec<(Fault, Moment)>,
}

pub struct Work {
    conduct: Conduct,
    crash: Option<(Fault, Moment)>,
    rng: Rng,
    seen: u64,
    ledger: Ledger,
}

impl Work {
    /// Makes the work of one life after another.
    pub fn lives(conduct: &Conduct, ledger: &Ledger) -> impl FnMut() -> Self + use<> {
        let (mut crashes, conduct, ledger) =
            (conduct.crashes.clone(), conduct.clone(), ledger.clone());
        move || {
            let (crash, rng) = (crashes.pop(), Rng::with_seed(conduct.seed));
            let fault = conduct.fault.filter(|_| crash.is_none());
            let conduct = Conduct { fault, ..conduct.clone() };
            Self { conduct, crash, rng, seen: 0, ledger: ledger.clone() }
        }
    }

    fn crash(&self, fault: Fault) -> StageError {
        self.ledger.counts().crashes += 1;
        if fault == Fault::Panic {
            std::panic::resume_unwind(Box::new("cured"));
        }
        self.ledger.counts().cured_errors += 1;
        "cured".into()
    }

    fn reach(&self, moment: Moment) -> StageResult {
        if let Some((fault, _)) = self.crash.filter(|(_, at)| *at == moment) {
            return Err(self.crash(fault));
        }
        match self.conduct.fault.filter(|(_, at)| *at == moment) {
            Some((Fault::Fail, _)) => {
                self.ledger.counts().failures += 1;
                let is_skipped = self.conduct.skips && matches!(moment, Moment::Item(_));
                Err(if is_skipped { StageError::fatal("injected") } else { "injected".into() })
            }
            Some((Fault::Panic, _)) => {
                self.ledger.counts().panics += 1;
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new("injected"))
            }
            _ => Ok(()),
        }
    }

    fn handle(&mut self, item: Item) -> StageResult<Option<Item>> {
        self.ledger.counts().handled += 1;
        self.seen += 1;
        if let Some((fault, _)) = self.crash.filter(|(_, at)| *at == Moment::Item(self.seen)) {
            item.end(Fate::Crashed);
            return Err(self.crash(fault));
        }
        self.reach(Moment::Item(self.seen))?;
        match self.rng.u8(..12) {
            0 if self.conduct.filters => item.end(Fate::Filtered),
            1 if self.conduct.skips => {
                item.end(Fate::Skipped);
                return Err("skipped".into());
            }
            _ => return Ok(Some(item)),
        }
        Ok(None)
    }
}

/// Yields, sleeps or goes straight on.
pub async fn dawdle(roll: u64) {
    match roll % 32 {
        0 => tokio::time::sleep(MILLI).await,
        1..12 => tokio::task::yield_now().await,
        _ => {}
    }
}

macro_rules! worker {
    ($name:ident) => {
        #[derive(Stage)]
        #[signal(Numbered, on_numbered)]
        #[stage(on_start = start, on_finish = finish)]
        pub struct $name {
            #[input(on_item)]
            input: Input<Item>,
            #[output]
            out: Output<Item>,
            work: Work,
        }

        impl $name {
            pub fn new(work: Work) -> Self {
                Self { input: Input::default(), out: Output::default(), work }
            }

            fn start(&mut self) -> StageResult {
                self.work.reach(Moment::Start)
            }

            fn on_numbered(&mut self, _: &Numbered) -> StageResult {
                self.work.reach(Moment::Signal)
            }

            fn finish(&mut self) -> StageResult {
                self.work.reach(Moment::Finish)
            }
        }
    };
}

worker!(SyncWorker);
worker!(AsyncWorker);

impl SyncWorker {
    fn on_item(&mut self, item: Item) -> StageResult {
        if let Some(item) = self.work.handle(item)? {
            self.out.emit(item);
        }
        Ok(())
    }
}

impl AsyncWorker {
    async fn on_item(&mut self, item: Item) -> StageResult {
        let Some(item) = self.work.handle(item)? else { return Ok(()) };
        if self.work.conduct.fault == Some((Fault::Stall, Moment::Item(self.work.seen))) {
            self.work.ledger.counts().stalls += 1;
            std::future::pending::<()>().await;
        }
        dawdle(self.work.rng.u64(..)).await;
        Ok(self.out.send(item).await?)
    }
}

#[derive(Stage)]
#[signal(Numbered, on_numbered)]
pub struct Sink {
    #[input(on_item)]
    input: Input<Item>,
    ledger: Ledger,
}

impl Sink {
    pub fn attach(p: &Pipeline, flow: Flow<Item>, ledger: &Ledger) {
        flow.to(p.add("sink", Self { input: Input::default(), ledger: ledger.clone() }).input);
    }

    fn on_item(&mut self, item: Item) -> StageResult {
        item.end(Fate::Delivered);
        Ok(())
    }

    fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
        self.ledger.counts().signals.push(signal.0);
        Ok(())
    }
}
