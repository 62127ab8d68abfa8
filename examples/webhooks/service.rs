//! The pipeline: a stage for each tenant, which delivers that tenant's events one at a time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use teejoin::prelude::*;
use teejoin::stages::{RateLimit, Throttle};
use teejoin::{Keys, PerKey, Retry, Running, Sender, Undelivered};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub tenant: String,
    pub body: String,
}

/// One attempt to deliver an event.
pub type Transport = Arc<dyn Fn(Event) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub struct Status;

#[derive(Stage)]
#[stage(new, on_close = close)]
#[message(Status -> String, on_status)]
pub struct Tenant {
    #[input(on_event)]
    events: Input<Event>,
    /// A task, so that the stage answers while it waits.
    #[tasks(on_attempt)]
    attempt: Tasks<Result<(), String>>,
    #[output]
    done: Output<Result<Event, (Event, String)>>,
    #[context]
    cx: StageContext,
    transport: Transport,
    rates: RateLimit<String>,
    /// The event under way, and how often it has failed.
    #[stage(default)]
    current: Option<(Event, u32)>,
}

impl Tenant {
    fn on_event(&mut self, event: Event) -> StageResult {
        self.events.pause();
        self.send(event, 0, Duration::ZERO);
        Ok(())
    }

    fn send(&mut self, event: Event, failures: u32, pause: Duration) {
        self.current = Some((event.clone(), failures));
        let (transport, rates) = (Arc::clone(&self.transport), self.rates.clone());
        self.attempt.spawn(async move {
            tokio::time::sleep(pause).await;
            rates.acquire(&event.tenant).await;
            let attempt = tokio::time::timeout(30 * SECOND, transport(event));
            attempt.await.unwrap_or_else(|_| Err("timed out".to_owned()))
        });
    }

    fn on_attempt(&mut self, result: Result<(), String>) -> StageResult {
        let (event, failures) = self.current.take().ok_or("no event is under way")?;
        match (result, Retry::attempts(5).pause_after(failures + 1)) {
            (Err(_), Some(pause)) => self.send(event, failures + 1, pause),
            (Err(cause), None) => self.done.emit(Err((event, cause))),
            (Ok(()), _) => self.done.emit(Ok(event)),
        }
        if self.current.is_none() {
            self.events.resume();
        }
        Ok(())
    }

    fn on_status(&mut self, _: Status) -> StageResult<String> {
        let attempt = self.current.as_ref().map(|(_, failures)| failures + 1);
        Ok(attempt.map_or("idle".to_owned(), |attempt| format!("at attempt {attempt}")))
    }

    fn close(&mut self) -> StageResult {
        self.attempt.cancel();
        self.cx.give_back(self.current.take().map(|(event, _)| event));
        Ok(())
    }
}

/// What has become of the events that were accepted. Each is in one place.
#[derive(Debug, Default)]
pub struct Report {
    pub delivered: u64,
    pub dead: Vec<(Event, String)>,
    /// A tenant's first may have reached it, with no answer.
    pub undelivered: Vec<Event>,
}

#[derive(Clone)]
pub struct Service {
    pub events: Sender<Event>,
    pub tenants: Keys<String, Tenant>,
    pub rates: RateLimit<String>,
    pub report: Arc<Mutex<Report>>,
    running: Arc<Running>,
    undelivered: Undelivered,
}

impl Service {
    pub async fn start(transport: Transport) -> anyhow::Result<Self> {
        let (p, report) = (Pipeline::new(), Arc::<Mutex<Report>>::default());
        let ((events, incoming), (failed, letters)) = (p.sender(), p.relay());
        let rates = RateLimit::new(Throttle::new(100, SECOND).burst(10))?;
        let (shared_rates, stopped, ended) = (rates.clone(), report.clone(), report.clone());
        let new = move |_: &String| Tenant::new(transport.clone(), shared_rates.clone());
        let options = PerKey::new(|event: &Event| event.tenant.clone(), 60 * SECOND, new)
            .dead_letters(failed)
            .shed_overflow()
            .restart(Retry::attempts(3))
            .within(60 * SECOND)
            .or_stop(move |_, cause| {
                let queued = cause.take_undelivered().into_iter();
                stopped.lock().unwrap().dead.extend(queued.map(|it| (it, cause.to_string())));
            });
        let tenants = options.keys();
        let letters = letters.map(|it| Err((it.input().clone(), it.cause().to_string())));
        let outcomes = incoming.per_key("tenants", options).merge(letters);
        outcomes.for_each(move |outcome| ended.lock().unwrap().note(outcome));
        let running = Arc::new(p.start().await?);
        Ok(Self {
            events,
            tenants,
            rates,
            report,
            undelivered: running.keep_undelivered(),
            running,
        })
    }

    pub async fn shut_down(&self, grace: Duration) -> Report {
        if let Err(error) = self.running.shutdown(grace).await {
            eprintln!("{error}");
        }
        let mut report = std::mem::take(&mut *self.report.lock().unwrap());
        self.undelivered.take().into_iter().for_each(|outcome| report.note(outcome));
        let letters = self.undelivered.take::<teejoin::DeadLetter<Event>>().into_iter();
        report.dead.extend(letters.map(|it| (it.input().clone(), it.cause().to_string())));
        Report { undelivered: self.undelivered.take(), ..report }
    }
}

impl Report {
    fn note(&mut self, outcome: Result<Event, (Event, String)>) {
        match outcome {
            Ok(_) => self.delivered += 1,
            Err(letter) => self.dead.push(letter),
        }
    }
}
