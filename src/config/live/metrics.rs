//! From the metrics of a run's nodes to those of the stages of its file.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Summary;
use crate::config::assembly::unit::Assembly;
use crate::engine::graph::split_port;
use crate::extend::{HashMap, HashSet};

/// What a stage of a file has done, over all the stages that it has become.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct StageMetrics {
    name: String,
    type_name: String,
    is_source: bool,
    is_sink: bool,
    taken: u64,
    sent: u64,
    errors: u64,
    dropped: u64,
    waiting: u64,
    busy: Duration,
    #[serde(default)]
    pub(super) lag: Option<(u64, String)>,
}

impl StageMetrics {
    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `type`.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// Whether it has no input.
    pub fn is_source(&self) -> bool {
        self.is_source
    }

    /// Whether it has no output but `errors`.
    pub fn is_sink(&self) -> bool {
        self.is_sink
    }

    /// The records that it has taken.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// Those that it has sent, without what left by `errors`.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Those that it has failed on.
    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// Those that it has dropped.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Those in the pipes that lead to it.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// The time that its handlers have taken.
    pub fn busy(&self) -> Duration {
        self.busy
    }

    /// What a source has yet to read, and the unit of that, from
    /// [`stage_metrics_with_lag`](crate::config::Live::stage_metrics_with_lag).
    pub fn lag(&self) -> Option<(u64, &str)> {
        self.lag.as_ref().map(|(amount, unit)| (*amount, &**unit))
    }

    pub(crate) fn measure(assembly: &Assembly, summary: &Summary) -> Vec<Self> {
        let outline = &assembly.outline;
        let indices: HashMap<_, _> =
            outline.stages.iter().enumerate().map(|(index, stage)| (&*stage.name, index)).collect();
        // Hubs have no owner.
        let owner = |node_or_port: &str| {
            let name = split_port(node_or_port).0;
            let scopes = name.match_indices('/').map(|(at, _)| &name[..at]);
            scopes.chain([name]).find_map(|name| indices.get(name).copied())
        };
        let blank = outline.stages.iter().map(|stage| Self {
            name: stage.name.clone(),
            type_name: stage.type_name.clone(),
            is_source: stage.inputs.is_empty(),
            is_sink: stage.outputs.is_empty(),
            ..Self::default()
        });
        let mut stages: Vec<_> = blank.collect();
        let of_errors: HashSet<_> =
            assembly.units.values().flat_map(|unit| &unit.errors).map(String::as_str).collect();
        // A pipe's count is its consumer's, and begins again when an edit replaces that. So what a
        // stage has sent is asked of the nodes that its pipes leave.
        let (mut senders, mut rejected) = (HashSet::default(), HashMap::default());
        for pipe in summary.pipes() {
            let (from, to) = (owner(pipe.output()), owner(pipe.input()));
            if from == to {
                continue;
            }
            if let Some(index) = to {
                stages[index].taken += pipe.items();
                stages[index].waiting += pipe.depth() as u64;
            }
            let node = split_port(pipe.output()).0;
            if of_errors.contains(pipe.output()) {
                rejected.insert(node, pipe.items() + pipe.depth() as u64);
            } else {
                senders.insert(node);
            }
        }
        for node in summary.stages() {
            let Some(stage) = owner(node.name()).map(|index| &mut stages[index]) else { continue };
            stage.errors += node.errors();
            stage.dropped += node.dropped();
            stage.busy += node.busy();
            if senders.contains(node.name()) {
                let rejected = rejected.get(node.name()).map_or(0, |&seen| node.errors().max(seen));
                stage.sent += node.items_out().saturating_sub(rejected);
            }
        }
        stages
    }

    /// The records that its time was spent on.
    pub fn handled(&self) -> u64 {
        if self.is_source { self.sent } else { self.taken }
    }
}
