//! The tables and the progress line that show a run's metrics.

#[cfg(unix)]
use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use teejoin::config::{Live, StageMetrics};

use crate::terminal::{grouped, table};

#[derive(Default, Deserialize, Serialize)]
pub struct Metrics {
    pub elapsed: Duration,
    pub stages: Vec<StageMetrics>,
}

impl Metrics {
    pub fn of(live: &Live) -> Self {
        let summary = live.summary();
        Self { elapsed: summary.elapsed(), stages: live.stage_metrics(&summary) }
    }

    /// What a run closes with.
    pub fn totals(&self) -> String {
        let head = ["stage", "type", "in", "out", "errors", "dropped", "busy"].map(String::from);
        let rows = self.stages.iter().map(|stage| {
            [counts(stage), vec![format!("{:.2} s", stage.busy().as_secs_f64())]].concat()
        });
        table(&[head.to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), 2)
    }

    /// The totals, and the pace since `earlier`.
    #[cfg(unix)]
    pub fn pace(&self, earlier: &Self) -> String {
        let head = ["stage", "type", "in", "out", "errors", "dropped", "waiting", "per s", "busy"];
        let seconds = self.elapsed.saturating_sub(earlier.elapsed).as_secs_f64().max(1e-9);
        let before: HashMap<_, _> = earlier.stages.iter().map(|old| (old.name(), old)).collect();
        let rows = self.stages.iter().map(|stage| {
            let (handled, busy) =
                before.get(stage.name()).map(|old| (old.handled(), old.busy())).unwrap_or_default();
            let rate = stage.handled().saturating_sub(handled) as f64 / seconds;
            let load = stage.busy().saturating_sub(busy).as_secs_f64() / seconds * 100.0;
            let pace = vec![grouped(stage.waiting()), grouped(rate as u64), format!("{load:.0}%")];
            [counts(stage), pace].concat()
        });
        table(&[head.map(String::from).to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), 2)
    }

    /// One line, for a run that is under way.
    pub fn progress(&self) -> String {
        let sum = |count: fn(&StageMetrics) -> u64| self.stages.iter().map(count).sum::<u64>();
        let read = sum(|stage| if stage.is_source() { stage.sent() } else { 0 });
        let written = sum(|stage| if stage.is_sink() { stage.taken() } else { 0 });
        let seconds = self.elapsed.as_secs_f64();
        let [rate, read, written, errors] =
            [(read as f64 / seconds) as u64, read, written, sum(StageMetrics::errors)].map(grouped);
        format!("{seconds:.0} s: {read} read ({rate} per s), {written} written, {errors} errors")
    }
}

fn counts(stage: &StageMetrics) -> Vec<String> {
    let unless = |has_none, count| if has_none { "-".to_owned() } else { grouped(count) };
    vec![
        stage.name().to_owned(),
        stage.type_name().to_owned(),
        unless(stage.is_source(), stage.taken()),
        unless(stage.is_sink(), stage.sent()),
        grouped(stage.errors()),
        grouped(stage.dropped()),
    ]
}
