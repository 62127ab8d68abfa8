//! Metrics and samples of a run. Both are taken only while a page is open, at a bounded rate.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use teejoin::record::Value;
use teejoin::{RunHandle, StageSummary, Summary, Tap};
use tokio::sync::broadcast;
use tokio::task::{AbortHandle, JoinSet};

use crate::pace::is_a_gate;
use crate::protocol::{Metrics, PipeMetrics, StageMetrics, ToPage};
use crate::sample::Secrets;
use crate::viewers::{Ask, Viewers};

/// A burst lasts this long for each four stages, so a large graph costs no more than a small one.
const BURST: Duration = Duration::from_millis(15);
const BURST_ITEMS: usize = 16;
/// After a burst that was full, so many times its length.
const REST: u32 = 16;
/// What one output may send in a second, and keep for a page that joins.
const BYTES_PER_SECOND: f64 = 512.0 * 1024.0;
const KEPT_BYTES: usize = 32 << 10;

/// A stage as the page has it.
pub(crate) struct Shown {
    pub name: String,
    /// Each output, with the run's names for its pipes.
    pub outputs: Vec<(String, Vec<String>)>,
}

#[derive(Default)]
struct Latest {
    messages: VecDeque<Arc<str>>,
    item_bytes: usize,
}

#[derive(Clone)]
struct Outlet {
    pages: broadcast::Sender<Arc<str>>,
    /// By `stage.output`.
    latest: Arc<Mutex<BTreeMap<String, Latest>>>,
}

pub(crate) struct Telemetry {
    viewers: Viewers,
    secrets: Secrets,
    outlet: Outlet,
    run: Option<(RunHandle, u64, Vec<Shown>)>,
    before: Option<Summary>,
    tasks: JoinSet<()>,
    /// By output and pipe. One of a type that cannot be shown has no task.
    taps: HashMap<(String, String), Option<AbortHandle>>,
}

impl Telemetry {
    pub fn new(viewers: Viewers, secrets: Secrets) -> Self {
        let outlet = Outlet { pages: broadcast::Sender::new(256), latest: Arc::default() };
        Self {
            viewers,
            secrets,
            outlet,
            run: None,
            before: None,
            tasks: JoinSet::new(),
            taps: HashMap::new(),
        }
    }

    pub fn subscribe(&self) -> (broadcast::Receiver<Arc<str>>, Vec<Arc<str>>) {
        let latest = self.outlet.latest();
        (
            self.outlet.pages.subscribe(),
            latest.values().flat_map(|latest| latest.messages.iter().cloned()).collect(),
        )
    }

    pub fn rest(&mut self) {
        (self.tasks, self.taps, self.before) = Default::default();
    }

    /// Has a tap on each output when it returns.
    pub fn follow(&mut self, run: Option<(RunHandle, u64, Vec<Shown>)>) {
        if self.run.as_ref().map(|old| old.1) != run.as_ref().map(|new| new.1) {
            self.rest();
            self.outlet.latest = Arc::default();
        }
        self.run = run;
        let Some((run, number, stages)) = &self.run else { return };
        let (period, mut old) =
            (BURST * stages.len().div_ceil(4).max(1) as u32, std::mem::take(&mut self.taps));
        for (stage, (port, pipes)) in
            stages.iter().flat_map(|stage| stage.outputs.iter().map(move |output| (stage, output)))
        {
            for pipe in pipes {
                let key = (format!("{}.{port}", stage.name), pipe.clone());
                let task = old.remove(&key).unwrap_or_else(|| {
                    let mut tap = self.viewers.tap(&Ask {
                        run,
                        pipe,
                        period,
                        most: BURST_ITEMS,
                        secrets: &self.secrets,
                    })?;
                    // It asks for samples when it is first read.
                    drop(tokio::task::coop::unconstrained(tap.recv()).now_or_never());
                    Some(self.tasks.spawn(self.outlet.clone().relay(
                        tap,
                        key.0.clone(),
                        *number,
                        period,
                    )))
                });
                self.taps.insert(key, task);
            }
        }
        for ((output, _), task) in old {
            task.iter().for_each(AbortHandle::abort);
            self.outlet.latest().remove(&output);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    /// Rates are since the last call, or over the whole of a run that has ended.
    pub fn metrics(&mut self) -> Metrics {
        let Some((run, _, stages)) = &self.run else { return Metrics::default() };
        let total = run.summary();
        let before = self.before.replace(total.clone()).filter(|_| !run.has_ended());
        let period = before.map_or_else(|| total.clone(), |before| total.since(&before));
        let seconds = period.elapsed().as_secs_f64().max(1e-6);
        let (mut metrics, latest) = (Metrics::default(), self.outlet.latest());
        metrics.stages = stages
            .iter()
            .map(|stage| {
                (stage.name.clone(), StageMetrics { finished: true, ..Default::default() })
            })
            .collect();
        for (node, all_along) in
            period.stages().iter().zip(total.stages()).filter(|(node, _)| !is_a_gate(node.name()))
        {
            let Some(own) = owner(&metrics, node).and_then(|name| metrics.stages.get_mut(name))
            else {
                continue;
            };
            own.busy += node.busy().as_secs_f64() / seconds;
            own.errors += all_along.errors();
            // These stand for a sink. Other stages get their outputs' below.
            own.rate = own.rate.max(node.items_in() as f64 / seconds);
            own.items = own.items.max(all_along.items_in());
            own.task = own.task.or(node.task());
            own.paused |= node.is_paused();
            own.finished &= node.has_finished();
        }
        let pipes: HashMap<_, _> =
            period.pipes().iter().zip(total.pipes()).map(|pipe| (pipe.0.output(), pipe)).collect();
        for stage in stages {
            let (mut sent, mut bytes) = (None::<(f64, u64)>, 0);
            for (port, names) in &stage.outputs {
                let output = format!("{}.{port}", stage.name);
                let item_bytes = latest.get(&output).map_or(0, |latest| latest.item_bytes);
                let sum = metrics.pipes.entry(output).or_insert_with(PipeMetrics::default);
                for (pipe, all_along) in names.iter().filter_map(|name| pipes.get(name.as_str())) {
                    (sum.rate, sum.depth, sum.capacity) = (
                        sum.rate + pipe.rate(),
                        sum.depth + pipe.depth(),
                        sum.capacity + pipe.capacity(),
                    );
                    bytes += pipe.depth() * item_bytes;
                    if port != "errors" {
                        let (rate, items) = sent.unwrap_or_default();
                        sent = Some((rate + pipe.rate(), items + all_along.items()));
                    }
                }
            }
            let own = metrics.stages.entry(stage.name.clone()).or_default();
            ((own.rate, own.items), own.bytes) = (sent.unwrap_or((own.rate, own.items)), bytes);
        }
        let busiest = metrics
            .stages
            .iter()
            .filter(|(_, own)| own.busy >= 0.5)
            .max_by(|a, b| a.1.busy.total_cmp(&b.1.busy));
        let found = period
            .bottleneck()
            .filter(|node| !is_a_gate(node.name()))
            .and_then(|node| owner(&metrics, node));
        metrics.bottleneck = found.or(busiest.map(|(name, _)| name.as_str())).map(str::to_owned);
        metrics
    }
}

/// The stage of the page that a node is, or is a part of.
fn owner<'a>(metrics: &Metrics, node: &'a StageSummary) -> Option<&'a str> {
    let name = node.name();
    let around = name.rmatch_indices('/').map(|(at, _)| &name[..at]);
    [name].into_iter().chain(around).find(|name| metrics.stages.contains_key(*name))
}

impl Outlet {
    fn latest(&self) -> MutexGuard<'_, BTreeMap<String, Latest>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn relay(
        self,
        mut tap: Tap<Vec<Value>>,
        output: String,
        run_number: u64,
        period: Duration,
    ) {
        while let Some(items) = tap.recv().await {
            let at =
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            let message =
                ToPage::Samples { run_number, output: &output, at, items: &items }.encode();
            let for_bytes = Duration::from_secs_f64(message.len() as f64 / BYTES_PER_SECOND);
            self.send(&output, message, items.len());
            if items.len() == BURST_ITEMS || for_bytes > period {
                tokio::time::sleep(for_bytes.max(period * REST)).await;
            }
        }
    }

    fn send(&self, output: &str, message: Arc<str>, items: usize) {
        let mut all = self.latest();
        let latest = all.entry(output.to_owned()).or_default();
        latest.item_bytes = message.len() / items;
        latest.messages.push_back(Arc::clone(&message));
        while latest.messages.len() > 1
            && latest.messages.iter().map(|kept| kept.len()).sum::<usize>() > KEPT_BYTES
        {
            latest.messages.pop_front();
        }
        drop(self.pages.send(message));
    }
}
