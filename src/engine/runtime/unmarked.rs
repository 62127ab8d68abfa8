//! Finding the sources that keep a stage from getting any watermark.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::run::Run;
use crate::engine::stage::Activity;
use crate::sync::Ordering::Relaxed;

pub(super) fn search(run: &Arc<Run>) -> impl Fn(&str) -> Vec<String> + use<> {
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
