//! Stages that filter, skip, fail, panic and stall as they are told, and write it in the ledger.

use std::time::Duration;

use fastrand::Rng;
use teejoin::prelude::*;

use crate::ledger::{Fate, Item, Ledger};
use crate::signals::{INJECTED, Leeway, Numbered, Raiser, Watch};

pub const MILLI: Duration = Duration::from_millis(1);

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
    pub raises: bool,
    pub filters: bool,
    pub skips: bool,
    pub fault: Option<(Fault, Moment)>,
    /// What ends each of its lives but the last, which has the `fault`.
    pub crashes: Vec<(Fault, Moment)>,
}

pub struct Work {
    tag: u64,
    conduct: Conduct,
    crash: Option<(Fault, Moment)>,
    rng: Rng,
    seen: u64,
    watch: Watch,
    raiser: Option<Raiser>,
    ledger: Ledger,
}

impl Work {
    /// Makes the work of one life after another.
    pub fn lives(tag: u64, conduct: &Conduct, watch: Watch) -> impl FnMut() -> Self + use<> {
        let (mut crashes, conduct) = (conduct.crashes.clone(), conduct.clone());
        move || {
            let (crash, rng, ledger) = (crashes.pop(), Rng::with_seed(tag), watch.ledger.clone());
            let fault = conduct.fault.filter(|_| crash.is_none());
            let conduct = Conduct { fault, ..conduct.clone() };
            let raiser = conduct.raises.then(|| Raiser::new(&ledger));
            Self { tag, conduct, crash, rng, seen: 0, watch: watch.clone(), raiser, ledger }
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

    /// Returns the item to send, and whether a signal is to follow it.
    fn handle(&mut self, mut item: Item) -> StageResult<Option<(Item, bool)>> {
        self.watch.item(&item);
        item.enter(self.tag);
        self.ledger.counts().handled += 1;
        self.seen += 1;
        if let Some((fault, _)) = self.crash.filter(|(_, at)| *at == Moment::Item(self.seen)) {
            item.end(Fate::Crashed);
            return Err(self.crash(fault));
        }
        self.reach(Moment::Item(self.seen))?;
        if self.conduct.filters && item.value.is_filtered() {
            item.end(Fate::Filtered);
            return Ok(None);
        }
        if self.conduct.skips && item.value.is_skipped() {
            item.end(Fate::Skipped);
            return Err("skipped".into());
        }
        let raises = self.raiser.as_mut().is_some_and(|raiser| raiser.place(&mut item));
        Ok(Some((item, raises)))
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
            #[context]
            cx: StageContext,
            work: Work,
        }

        impl $name {
            pub fn new(work: Work) -> Self {
                let (input, out, cx) = Default::default();
                Self { input, out, cx, work }
            }

            fn raise_if(&mut self, is_due: bool) {
                if let Some(raiser) = self.work.raiser.as_mut().filter(|_| is_due) {
                    raiser.raise(&mut self.cx, &self.work.ledger);
                }
            }

            fn start(&mut self) -> StageResult {
                self.work.reach(Moment::Start)
            }

            fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
                self.work.watch.signal(signal);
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
        if let Some((item, raises)) = self.work.handle(item)? {
            self.out.emit(item);
            self.raise_if(raises);
        }
        Ok(())
    }
}

impl AsyncWorker {
    async fn on_item(&mut self, item: Item) -> StageResult {
        let Some((item, raises)) = self.work.handle(item)? else { return Ok(()) };
        if self.work.conduct.fault == Some((Fault::Stall, Moment::Item(self.work.seen))) {
            self.work.ledger.counts().stalls += 1;
            std::future::pending::<()>().await;
        }
        dawdle(self.work.rng.u64(..)).await;
        self.out.send(item).await?;
        self.raise_if(raises);
        Ok(())
    }
}

/// The first stage of each part that is not a worker.
#[derive(Stage)]
#[signal(Numbered, on_numbered)]
pub struct Entry {
    #[input(on_item)]
    input: Input<Item>,
    #[output]
    out: Output<Item>,
    tag: u64,
    leeway: Leeway,
    watch: Watch,
}

impl Entry {
    pub fn new(tag: u64, leeway: Leeway, watch: Watch) -> Self {
        Self { input: Input::default(), out: Output::default(), tag, leeway, watch }
    }

    fn on_item(&mut self, mut item: Item) -> StageResult {
        self.watch.item(&item);
        item.enter(self.tag);
        self.out.emit(self.leeway.grant(item));
        Ok(())
    }

    fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
        self.watch.signal(signal);
        Ok(())
    }
}

#[derive(Stage)]
#[signal(Numbered, on_numbered)]
pub struct Sink {
    #[input(on_item)]
    input: Input<Item>,
    watch: Watch,
}

impl Sink {
    pub fn attach(p: &Pipeline, flow: Flow<Item>, ledger: &Ledger) {
        let watch = Watch::new("sink", ledger);
        flow.to(p.add("sink", Self { input: Input::default(), watch }).input);
    }

    fn on_item(&mut self, item: Item) -> StageResult {
        self.watch.item(&item);
        item.end(Fate::Delivered);
        Ok(())
    }

    fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
        self.watch.signal(signal);
        self.watch
            .ledger
            .counts()
            .signals
            .extend((signal.origin == INJECTED).then_some(signal.number));
        Ok(())
    }
}
