//! From the metrics of a run's nodes to those of the stages of its file.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Live;
use super::assembly::Assembly;
use crate::Summary;
use crate::engine::graph::split_port;

/// What a stage of a file has done, over all its nodes. Not public API.
#[doc(hidden)]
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

impl StageFigures {
    /// For each stage of the file that `live` last took, in order.
    pub fn of(live: &Live, summary: &Summary) -> Vec<Self> {
        Self::measure(&live.editor.state.lock().assembly, summary)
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
        let (mut senders, mut rejected) = (HashSet::new(), HashMap::new());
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
