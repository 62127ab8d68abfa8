//! What a running stage can ask about the sources above it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::run::Run;
use crate::engine::stage::{Activity, Extent};
use crate::sync::Ordering::Relaxed;

/// Those that keep it from getting any watermark.
pub(super) fn unmarked(run: &Arc<Run>) -> impl Fn(&str) -> Vec<String> + use<> {
    let run = Arc::downgrade(run);
    move |name| {
        let Some(run) = run.upgrade() else { return Vec::new() };
        let (state, mut found) = (run.state.lock(), Vec::new());
        let nodes = &state.topology.nodes;
        let mut due = Vec::from_iter(nodes.values().filter(|node| node.name == name));
        let mut seen = BTreeSet::new();
        while let Some(node) = due.pop() {
            if node.is_source() {
                found.push(state.topology.label(&node.name).to_owned());
            }
            let timed = node.inputs.iter().filter(|input| !input.untimed);
            for id in timed.filter_map(|input| Some(input.from?.stage)) {
                let cell = &state.controls[&id].cell;
                let is_marked = cell.has_sent_a_watermark.load(Relaxed)
                    || cell.assigns_watermarks.load(Relaxed);
                if !is_marked
                    && cell.activity() != Activity::Done
                    && cell.items_sent() > 0
                    && seen.insert(id)
                {
                    due.push(&nodes[&id]);
                }
            }
        }
        found
    }
}

/// Those above its tables that were stopped while they had more.
pub(super) fn cut_tables(run: &Arc<Run>) -> impl Fn(&str) -> Vec<String> + use<> {
    let run = Arc::downgrade(run);
    move |name| {
        let Some(run) = run.upgrade() else { return Vec::new() };
        let (state, mut found, mut seen) = (run.state.lock(), Vec::new(), BTreeSet::new());
        let nodes = &state.topology.nodes;
        let inputs = nodes.values().filter(|node| node.name == name).flat_map(|it| &it.inputs);
        let tables = inputs.filter(|input| input.untimed);
        let mut due = Vec::from_iter(tables.filter_map(|input| Some(input.from?.stage)));
        while let Some(id) = due.pop() {
            let (node, cell) = (&nodes[&id], &state.controls[&id].cell);
            let had_more = node.extent == Extent::Finite || cell.left_input.load(Relaxed);
            if had_more && cell.was_stopped_early.load(Relaxed) {
                found.push(state.topology.label(&node.name).to_owned());
            }
            due.extend(node.predecessors().filter(|&it| seen.insert(it)));
        }
        found
    }
}
