//! From the figures of a run's nodes to those of the stages of its file.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Probes, Profile, StageProfile, VERSION};
use crate::Summary;
use crate::config::assembly::Assembly;

impl Profile {
    pub(in crate::config) fn measure(
        assembly: &Assembly,
        summary: &Summary,
        probes: Option<&Probes>,
    ) -> Self {
        let outline = &assembly.outline.stages;
        let indices: HashMap<_, _> = outline.iter().map(|stage| &*stage.name).zip(0..).collect();
        // Hubs have no owner.
        let owner = |node_or_port: &str| -> Option<usize> {
            let name = node_or_port.split('.').next()?;
            let scopes = name.match_indices('/').map(|(at, _)| &name[..at]);
            scopes.chain([name]).find_map(|name| indices.get(name).copied())
        };
        let of_errors: HashSet<_> =
            assembly.units.values().flat_map(|unit| &unit.errors).map(String::as_str).collect();
        let mut stages = vec![(StageProfile::default(), Duration::ZERO); outline.len()];
        // A pipe's count begins again when an edit replaces its consumer. So what a stage has sent
        // is asked of the nodes that its pipes leave.
        let (mut senders, mut rejected) = (HashSet::new(), HashMap::new());
        for pipe in summary.pipes().iter().filter(|pipe| owner(pipe.from()) != owner(pipe.to())) {
            if let Some(index) = owner(pipe.to()) {
                stages[index].0.records_in += pipe.items();
            }
            let node = pipe.from().split('.').next().unwrap_or_default();
            if of_errors.contains(pipe.from()) {
                rejected.insert(node, pipe.items() + pipe.depth() as u64);
            } else {
                senders.insert(node);
            }
        }
        for node in summary.stages() {
            let Some(index) = owner(node.name()) else { continue };
            let (stage, busy) = &mut stages[index];
            stage.errors += node.errors();
            *busy += node.busy();
            if senders.contains(node.name()) {
                let rejected = rejected.get(node.name()).map_or(0, |&seen| node.errors().max(seen));
                stage.records_out += node.items_out().saturating_sub(rejected);
            }
        }
        let stages = stages.into_iter().zip(outline).map(|((counts, busy), stage)| {
            let handled =
                if stage.inputs.is_empty() { counts.records_out } else { counts.records_in };
            let cost = if handled == 0 { 0.0 } else { busy.as_nanos() as f64 / handled as f64 };
            let seen = probes.and_then(|probes| probes.seen(&stage.name));
            let (bytes_per_record, fields) = seen.unwrap_or_default();
            StageProfile {
                name: stage.name.clone(),
                type_name: stage.type_name.clone(),
                digest: assembly.units[&stage.name].digest.clone(),
                ns_per_record: (cost * 10.0).round() / 10.0,
                bytes_per_record,
                fields,
                ..counts
            }
        });
        Self { version: VERSION, stages: stages.collect() }
    }
}
