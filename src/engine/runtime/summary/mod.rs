//! The metrics of a run. They are read off the pipes and the tasks' clocks, so they cost a stage
//! nothing per item.

mod diagram;
mod pipe;
mod stage;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use super::run::Run;
use crate::engine::graph::NodeKind;
pub use pipe::PipeSummary;
pub use stage::StageSummary;

/// A snapshot of a run's graph and metrics. It displays as a table.
///
/// The metrics are totals since the start. [`since`](Self::since) gives those of a recent period.
#[derive(Clone, Debug)]
pub struct Summary {
    elapsed: Duration,
    stages: Vec<StageSummary>,
    pipes: Vec<PipeSummary>,
    cut_short: Vec<String>,
    lost_by_edit: Option<String>,
    checkpoint_age: Option<Duration>,
}

impl Summary {
    pub(super) fn of(run: &Run) -> Self {
        let checkpoint_age = run.checkpoints.progress.lock().age();
        let state = run.state.lock();
        let now = state.ended_at.unwrap_or_else(|| run.now());
        let elapsed = Duration::from_nanos(now);
        let topology = &state.topology;
        let stages = topology.nodes.iter();
        let stages = stages.map(|(id, node)| StageSummary::of(node, &state.controls[id], now));
        let pipes = topology.links().map(|link| PipeSummary::of(topology, link, elapsed));
        Self {
            elapsed,
            stages: stages.collect(),
            pipes: pipes.collect(),
            cut_short: state.cut_short(),
            checkpoint_age,
            lost_by_edit: state.lost_by_edit.clone().map(|(stage, _)| stage),
        }
    }

    /// The time that the metrics cover, on the system's clock.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The sources that [would have ended](crate::Configure::endless), and that a shutdown has
    /// stopped first. If there is one, the results cover only a part of the input.
    pub fn cut_short(&self) -> &[String] {
        &self.cut_short
    }

    /// A stage that an edit has [aborted](crate::AbortedStage), and whose items no source sends
    /// again. If there is one, the results lack those items.
    pub fn lost_by_edit(&self) -> Option<&str> {
        self.lost_by_edit.as_deref()
    }

    /// The time since the last commit, in the part of the graph where that is longest ago. `None` if
    /// no running stage takes checkpoints.
    pub fn checkpoint_age(&self) -> Option<Duration> {
        self.checkpoint_age
    }

    /// The stage with this full name.
    pub fn stage(&self, name: &str) -> Option<&StageSummary> {
        self.stages.iter().find(|stage| stage.name() == name)
    }

    /// All stages, in the order they were added.
    pub fn stages(&self) -> &[StageSummary] {
        &self.stages
    }

    /// The pipe of an output, given as `stage.port`, or as `stage` for its first.
    pub fn pipe(&self, output: &str) -> Option<&PipeSummary> {
        self.pipes.iter().find(|pipe| pipe.output() == output || pipe.producer() == output)
    }

    /// All connected pipes.
    pub fn pipes(&self) -> &[PipeSummary] {
        &self.pipes
    }

    /// The metrics of the time since an `earlier` summary of the same run. Depths, capacities,
    /// item sizes and longest calls stay as they are in this one.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut period = self.clone();
        period.elapsed = self.elapsed.saturating_sub(earlier.elapsed);
        let stages: BTreeMap<_, _> = earlier.stages.iter().map(|s| (s.identity(), s)).collect();
        for stage in &mut period.stages {
            stages.get(&stage.identity()).inspect(|before| stage.subtract(before));
        }
        let pipes: BTreeMap<_, _> = earlier.pipes.iter().map(|pipe| (pipe.input, pipe)).collect();
        for pipe in &mut period.pipes {
            pipe.subtract(pipes.get(&pipe.input).copied(), period.elapsed);
        }
        period
    }

    /// The stage that sets the pipeline's pace, or `None` if the pipeline is waiting for input.
    ///
    /// It is the busiest of the stages that are short of time: their task is busy for half of the
    /// time, or they wait for their pipes for less than half. If there is none, it is a receiver
    /// or a paused stage whose input is full.
    pub fn bottleneck(&self) -> Option<&StageSummary> {
        let mut task_load = BTreeMap::<_, f64>::new();
        for stage in &self.stages {
            *task_load.entry(stage.task()).or_default() += stage.share(stage.busy());
        }
        let is_short_of_time = |stage: &&StageSummary| {
            let waiting = stage.share(stage.starved() + stage.blocked());
            let is_working = stage.share(stage.busy()) >= 0.1 && !stage.has_finished();
            task_load[&stage.task()] >= 0.5 || (is_working && waiting < 0.5)
        };
        let load = |stage: &StageSummary| stage.share(stage.busy());
        let busiest =
            self.stages.iter().filter(is_short_of_time).max_by(|a, b| load(a).total_cmp(&load(b)));
        busiest.or_else(|| {
            let full = self.pipes.iter().filter(|pipe| pipe.is_full);
            let mut consumers = full.filter_map(|pipe| self.stage(pipe.consumer()));
            consumers.find(|stage| stage.is_paused() || stage.kind == NodeKind::Receiver)
        })
    }
}
