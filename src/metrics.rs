//! The metrics, through the `metrics` facade.

use std::time::Duration;

use metrics::{counter, gauge};

use crate::{PipeSummary, RunHandle, StageSummary, Summary};

impl RunHandle {
    /// Gives the metrics to the installed [`metrics`] recorder, labelled with the name `pipeline`.
    /// Call it before each scrape, or on a timer. `docs/watching.md` lists the metrics.
    ///
    /// Counters grow by what has happened since the last call, so they go on when a stage is replaced.
    pub fn record_metrics(&self, pipeline: &str) {
        self.with_last_summary(|before, now| record(pipeline, before, now));
    }
}

fn record(pipeline: &str, before: Option<&Summary>, now: &Summary) {
    let period = before.map_or_else(|| now.clone(), |before| now.since(before));
    before.inspect(|before| zero_what_has_gone(pipeline, before, now));
    let bottleneck = period.bottleneck().map(StageSummary::name);
    for stage in period.stages() {
        record_stage(pipeline, stage, bottleneck == Some(stage.name()));
    }
    for pipe in period.pipes() {
        let labels = pipe_labels(pipeline, pipe);
        counter!("teejoin_pipe_items_total", &labels).increment(pipe.items());
        gauge!("teejoin_pipe_depth", &labels).set(pipe.depth() as f64);
        gauge!("teejoin_pipe_capacity", &labels).set(pipe.capacity() as f64);
    }
}

fn record_stage(pipeline: &str, stage: &StageSummary, is_bottleneck: bool) {
    let labels = stage_labels(pipeline, stage);
    let nanos = |time: Duration| time.as_nanos() as u64;
    for (name, increase) in [
        ("teejoin_stage_items_in_total", stage.items_in()),
        ("teejoin_stage_items_out_total", stage.items_out()),
        ("teejoin_stage_errors_total", stage.errors()),
        ("teejoin_stage_dropped_total", stage.dropped()),
        ("teejoin_stage_restarts_total", stage.restarts()),
        ("teejoin_stage_busy_nanoseconds_total", nanos(stage.busy())),
        ("teejoin_stage_starved_nanoseconds_total", nanos(stage.starved())),
        ("teejoin_stage_blocked_nanoseconds_total", nanos(stage.blocked())),
    ] {
        counter!(name, &labels).increment(increase);
    }
    gauge!("teejoin_stage_longest_call_seconds", &labels).set(stage.longest_call());
    gauge!("teejoin_stage_bottleneck", &labels).set(u8::from(is_bottleneck));
    #[cfg(feature = "realtime")]
    if let Some(latency) = stage.latency() {
        counter!("teejoin_stage_deadline_misses_total", &labels).increment(latency.misses());
        counter!("teejoin_stage_shed_total", &labels).increment(latency.shed());
        gauge!("teejoin_stage_latency_p50_seconds", &labels).set(latency.quantile(0.5));
        gauge!("teejoin_stage_latency_p99_seconds", &labels).set(latency.quantile(0.99));
        gauge!("teejoin_stage_latency_max_seconds", &labels).set(latency.quantile(1.0));
    }
    if stage.fallback().is_some() {
        gauge!("teejoin_stage_fallback", &labels).set(1);
    }
    if let Some(bytes) = stage.item_size() {
        gauge!("teejoin_stage_item_size_bytes", &labels).set(bytes as f64);
    }
}

/// A recorder keeps a gauge's last value, which would set off alerts for good.
fn zero_what_has_gone(pipeline: &str, before: &Summary, now: &Summary) {
    for stage in before.stages().iter().filter(|stage| now.stage(stage.name()).is_none()) {
        gauge!("teejoin_stage_bottleneck", &stage_labels(pipeline, stage)).set(0);
    }
    let has_gone =
        |old: &&PipeSummary| now.pipe(old.output()).is_none_or(|new| new.input() != old.input());
    for pipe in before.pipes().iter().filter(has_gone) {
        gauge!("teejoin_pipe_depth", &pipe_labels(pipeline, pipe)).set(0);
    }
}

fn stage_labels(pipeline: &str, stage: &StageSummary) -> [(&'static str, String); 2] {
    [("pipeline", pipeline), ("stage", stage.name())].map(|(key, value)| (key, value.to_owned()))
}

fn pipe_labels(pipeline: &str, pipe: &PipeSummary) -> [(&'static str, String); 3] {
    [("pipeline", pipeline), ("from", pipe.output()), ("to", pipe.input())]
        .map(|(key, value)| (key, value.to_owned()))
}
