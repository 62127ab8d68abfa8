//! The forms in which a run's metrics are shown.

#[cfg(unix)]
use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use teejoin::config::{Live, StageMetrics};

use crate::terminal::{grouped, table};

#[derive(Default, Deserialize, Serialize)]
pub struct Metrics {
    pub elapsed: Duration,
    pub stages: Vec<StageMetrics>,
    #[serde(default)]
    pub checkpoint_age: Option<Duration>,
}

impl Metrics {
    pub fn of(live: &Live) -> Self {
        let summary = live.summary();
        Self {
            elapsed: summary.elapsed(),
            stages: live.stage_metrics(&summary),
            checkpoint_age: summary.checkpoint_age(),
        }
    }

    /// It may ask servers.
    pub async fn with_lag(live: &Live) -> Self {
        let summary = live.summary();
        let stages = live.stage_metrics_with_lag(&summary).await;
        Self { elapsed: summary.elapsed(), stages, checkpoint_age: summary.checkpoint_age() }
    }

    /// As the manual describes it, whatever the protocol between processes is.
    pub fn to_json(&self) -> Vec<(&'static str, Value)> {
        let stages = self.stages.iter().map(|stage| {
            json!({
                "name": stage.name(),
                "type": stage.type_name(),
                "in": stage.taken(),
                "out": stage.sent(),
                "errors": stage.errors(),
                "dropped": stage.dropped(),
                "waiting": stage.waiting(),
                "busy_seconds": stage.busy().as_secs_f64(),
                "lag": stage.lag().map(|(amount, unit)| json!({ unit: amount })),
            })
        });
        vec![
            ("seconds", self.elapsed.as_secs_f64().into()),
            ("checkpoint_age_seconds", self.checkpoint_age.map(|age| age.as_secs_f64()).into()),
            ("stages", stages.collect()),
        ]
    }

    /// In Prometheus's text format.
    pub fn exposition(&self) -> String {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            if !samples.is_empty() {
                text += &format!("# HELP teejoin_{name} {help}\n# TYPE teejoin_{name} {kind}\n");
            }
            text.extend(
                samples.iter().map(|(labels, value)| format!("teejoin_{name}{labels} {value}\n")),
            );
        };
        let each = |figure: &dyn Fn(&StageMetrics) -> Option<f64>| {
            let quoted =
                |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels = |it: &StageMetrics| {
                format!(r#"{{stage="{}",type="{}"}}"#, quoted(it.name()), quoted(it.type_name()))
            };
            self.stages.iter().filter_map(|it| Some((labels(it), figure(it)?))).collect()
        };
        let count = |count: fn(&StageMetrics) -> u64| each(&|stage| Some(count(stage) as f64));
        let lag = |unit| each(&|stage| stage.lag().filter(|it| it.1 == unit).map(|it| it.0 as f64));
        let whole = |time: Option<Duration>| {
            Vec::from_iter(time.map(|it| (String::new(), it.as_secs_f64())))
        };
        family("uptime_seconds", "Time since the run began.", whole(Some(self.elapsed)));
        family("checkpoint_age_seconds", "Time since the last commit.", whole(self.checkpoint_age));
        family("records_in_total", "Records taken.", count(StageMetrics::taken));
        family("records_out_total", "Records sent.", count(StageMetrics::sent));
        family("errors_total", "Records that failed.", count(StageMetrics::errors));
        family("dropped_total", "Records dropped.", count(StageMetrics::dropped));
        family("busy_seconds_total", "Time at work.", each(&|it| Some(it.busy().as_secs_f64())));
        family("queue_depth", "Records in the pipes to the stage.", count(StageMetrics::waiting));
        family("source_lag_bytes", "Bytes yet to be read.", lag("bytes"));
        family("source_lag_messages", "Messages yet to be read.", lag("messages"));
        text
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
