//! The task that owns what the studio shows. Pages ask it, and it tells them all.

use std::sync::Arc;
use std::time::Duration;

use teejoin::RunHandle;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval};

use crate::protocol::{Answer, Command, State, ToPage, Variable};
use crate::sample::Secrets;
use crate::telemetry::{Shown, Telemetry};
use crate::viewers::Viewers;

const METRICS_EVERY: Duration = Duration::from_millis(250);

pub(crate) type Outcome<T = ()> = Result<T, String>;

/// A file or a service.
pub(crate) trait Subject: Send + 'static {
    fn hello(&self) -> Arc<str>;
    fn state(&self) -> State;
    /// The latest run, its number, and its stages.
    fn run(&self) -> Option<(RunHandle, u64, Vec<Shown>)>;
    fn obey(&mut self, command: Command) -> impl Future<Output = Outcome<Option<Answer>>> + Send;

    /// Is called when a page joins, and before each round of metrics.
    fn refresh(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// The taps are set.
    fn release(&self) {}

    fn variables(&self) -> Vec<Variable> {
        Vec::new()
    }

    fn secrets(&self) -> Secrets {
        Secrets::default()
    }
}

enum Call {
    Join(oneshot::Sender<Page>),
    Command(Command, oneshot::Sender<Outcome<Option<Answer>>>),
}

#[derive(Clone)]
pub(crate) struct Line(mpsc::Sender<Call>);

pub(crate) struct Page {
    pub welcome: Vec<Arc<str>>,
    pub state: watch::Receiver<Arc<str>>,
    pub metrics: watch::Receiver<Arc<str>>,
    pub samples: broadcast::Receiver<Arc<str>>,
}

impl Line {
    pub async fn join(&self) -> Option<Page> {
        let (reply, page) = oneshot::channel();
        self.0.send(Call::Join(reply)).await.ok()?;
        page.await.ok()
    }

    pub async fn ask(&self, command: Command) -> Outcome<Option<Answer>> {
        let (reply, outcome) = oneshot::channel();
        drop(self.0.send(Call::Command(command, reply)).await);
        outcome.await.unwrap_or_else(|_| Err("the studio has stopped".into()))
    }
}

struct Session<S> {
    subject: S,
    telemetry: Telemetry,
    state: watch::Sender<Arc<str>>,
    metrics: watch::Sender<Arc<str>>,
}

pub(crate) fn start(subject: impl Subject, viewers: Viewers) -> Line {
    let (line, calls) = mpsc::channel(16);
    let (telemetry, (state, metrics)) =
        (Telemetry::new(viewers, subject.secrets()), Default::default());
    tokio::spawn(Session { subject, telemetry, state, metrics }.serve(calls));
    Line(line)
}

impl<S: Subject> Session<S> {
    async fn serve(mut self, mut calls: mpsc::Receiver<Call>) {
        let (mut ticks, mut is_watched) = (interval(METRICS_EVERY), false);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                call = calls.recv() => match call {
                    None => return,
                    Some(Call::Join(reply)) => {
                        is_watched = true;
                        drop(reply.send(self.welcome().await));
                    }
                    Some(Call::Command(command, reply)) => {
                        let outcome = self.subject.obey(command).await;
                        self.publish();
                        drop(reply.send(outcome.map_err(|why| self.subject.secrets().hide(&why))));
                    }
                },
                _ = ticks.tick(), if is_watched => {
                    is_watched = !self.state.is_closed();
                    if is_watched { self.measure().await } else { self.telemetry.rest() }
                }
            }
        }
    }

    async fn welcome(&mut self) -> Page {
        self.subject.refresh().await;
        self.publish();
        let (samples, latest) = self.telemetry.subscribe();
        let welcome =
            [self.subject.hello(), self.state.borrow().clone()].into_iter().chain(latest).collect();
        Page { welcome, state: self.state.subscribe(), metrics: self.metrics.subscribe(), samples }
    }

    fn publish(&mut self) {
        let state = ToPage::State(&self.subject.state()).encode();
        self.state.send_if_modified(|old| std::mem::replace(old, state.clone()) != state);
        self.telemetry.follow(self.subject.run());
        self.subject.release();
    }

    async fn measure(&mut self) {
        self.subject.refresh().await;
        self.publish();
        let mut metrics = self.telemetry.metrics();
        metrics.variables = self.subject.variables();
        self.metrics.send_replace(ToPage::Metrics(&metrics).encode());
    }
}
