//! A run's figures by the stages of its file, each of which may be several stages of the run.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use teejoin::config::Live;

use crate::terminal::{grouped, table};

#[derive(Default, Deserialize, Serialize)]
pub struct Figures {
    pub elapsed: Duration,
    pub stages: Vec<StageFigures>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct StageFigures {
    pub name: String,
    pub type_name: String,
    pub is_source: bool,
    pub is_sink: bool,
    pub taken: u64,
    /// Without what left by `errors`.
    pub sent: u64,
    pub errors: u64,
    pub dropped: u64,
    /// Records in the pipes that lead to it.
    pub waiting: u64,
    pub busy: Duration,
}

impl Figures {
    pub fn of(live: &Live) -> Self {
        let (outline, summary) = (live.outline(), live.summary());
        let indices: HashMap<_, _> = outline
            .stages()
            .iter()
            .enumerate()
            .map(|(index, stage)| (stage.name(), index))
            .collect();
        // The tees and merges that the loader adds have no owner.
        let owner = |stage_or_port: &str| {
            let name = stage_or_port.split('.').next()?;
            let scopes = name.match_indices('/').map(|(at, _)| &name[..at]);
            scopes.chain([name]).find_map(|name| indices.get(name).copied())
        };
        let blank = outline.stages().iter().map(|stage| StageFigures {
            name: stage.name().to_owned(),
            type_name: stage.type_name().to_owned(),
            is_source: stage.inputs().is_empty(),
            is_sink: stage.outputs().is_empty(),
            ..StageFigures::default()
        });
        let mut stages: Vec<_> = blank.collect();
        let of_errors: HashSet<_> =
            indices.keys().flat_map(|name| live.pipes_of(name, "errors")).collect();
        // A pipe's count is its consumer's, and begins again when an edit replaces that. So what a
        // stage has sent is asked of the parts that its pipes leave.
        let (mut senders, mut rejected) = (HashSet::new(), HashMap::new());
        for pipe in summary.pipes() {
            let (from, to) = (owner(pipe.from()), owner(pipe.to()));
            if from == to {
                continue;
            }
            if let Some(index) = to {
                stages[index].taken += pipe.items();
                stages[index].waiting += pipe.depth() as u64;
            }
            let part = pipe.from().split('.').next().unwrap_or_default();
            if of_errors.contains(pipe.from()) {
                rejected.insert(part, pipe.items() + pipe.depth() as u64);
            } else {
                senders.insert(part);
            }
        }
        for part in summary.stages() {
            let Some(stage) = owner(part.name()).map(|index| &mut stages[index]) else { continue };
            stage.errors += part.errors();
            stage.dropped += part.dropped();
            stage.busy += part.busy();
            if senders.contains(part.name()) {
                let rejected = rejected.get(part.name()).map_or(0, |&seen| part.errors().max(seen));
                stage.sent += part.items_out().saturating_sub(rejected);
            }
        }
        Self { elapsed: summary.elapsed(), stages }
    }

    /// What a run closes with.
    pub fn totals(&self) -> String {
        let head = ["stage", "type", "in", "out", "errors", "dropped", "busy"].map(String::from);
        let rows = self.stages.iter().map(|stage| {
            [stage.counts(), vec![format!("{:.2} s", stage.busy.as_secs_f64())]].concat()
        });
        table(&[head.to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), 2)
    }

    /// The totals, and the pace since `earlier`.
    #[cfg(unix)]
    pub fn pace(&self, earlier: &Self) -> String {
        let head = ["stage", "type", "in", "out", "errors", "dropped", "waiting", "per s", "busy"];
        let seconds = self.elapsed.saturating_sub(earlier.elapsed).as_secs_f64().max(1e-9);
        let before: HashMap<_, _> = earlier.stages.iter().map(|old| (&old.name, old)).collect();
        let rows = self.stages.iter().map(|stage| {
            let (handled, busy) =
                before.get(&stage.name).map(|old| (old.handled(), old.busy)).unwrap_or_default();
            let rate = stage.handled().saturating_sub(handled) as f64 / seconds;
            let load = stage.busy.saturating_sub(busy).as_secs_f64() / seconds * 100.0;
            let pace = vec![grouped(stage.waiting), grouped(rate as u64), format!("{load:.0}%")];
            [stage.counts(), pace].concat()
        });
        table(&[head.map(String::from).to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), 2)
    }

    /// One line, for a run that is under way.
    pub fn progress(&self) -> String {
        let sum = |count: fn(&StageFigures) -> u64| self.stages.iter().map(count).sum::<u64>();
        let read = sum(|stage| if stage.is_source { stage.sent } else { 0 });
        let written = sum(|stage| if stage.is_sink { stage.taken } else { 0 });
        let seconds = self.elapsed.as_secs_f64();
        let [rate, read, written, errors] =
            [(read as f64 / seconds) as u64, read, written, sum(|stage| stage.errors)].map(grouped);
        format!("{seconds:.0} s: {read} read ({rate} per s), {written} written, {errors} errors")
    }
}

impl StageFigures {
    #[cfg(unix)]
    fn handled(&self) -> u64 {
        if self.is_source { self.sent } else { self.taken }
    }

    fn counts(&self) -> Vec<String> {
        let unless = |has_none, count| if has_none { "-".to_owned() } else { grouped(count) };
        vec![
            self.name.clone(),
            self.type_name.clone(),
            unless(self.is_source, self.taken),
            unless(self.is_sink, self.sent),
            grouped(self.errors),
            grouped(self.dropped),
        ]
    }
}
