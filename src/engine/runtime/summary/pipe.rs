//! The metrics of one pipe.

use std::time::Duration;

use crate::engine::graph::{PortId, Topology};

/// The metrics of one pipe.
#[derive(Clone, Debug)]
pub struct PipeSummary {
    pub(super) input: PortId,
    from: String,
    to: String,
    item_type: &'static str,
    depth: usize,
    capacity: usize,
    pub(super) is_full: bool,
    items: u64,
    elapsed: Duration,
}

impl PipeSummary {
    pub(super) fn of(topology: &Topology, (from, to): (PortId, PortId), elapsed: Duration) -> Self {
        let (output, input) = (topology.output(from), topology.input(to));
        let pipes = input.queue.pipes();
        let open = pipes.iter().map(|pipe| pipe.credit()).filter(|credit| !credit.is_closed());
        let depth = open.map(|credit| credit.items_left() as usize).sum();
        let capacity = output.pipe.credit().capacity();
        Self {
            input: to,
            from: format!("{}.{}", topology.nodes[&from.stage].name, output.name),
            to: format!("{}.{}", topology.nodes[&to.stage].name, input.name),
            item_type: output.item.name,
            depth,
            capacity,
            is_full: depth >= capacity || (depth > 0 && output.pipe.credit().is_over_budget()),
            items: input.queue.taken(),
            elapsed,
        }
    }

    pub(super) fn subtract(&mut self, earlier: Option<&Self>, period: Duration) {
        self.items = self.items.saturating_sub(earlier.map_or(0, |earlier| earlier.items));
        self.elapsed = period;
    }

    pub(super) fn producer(&self) -> &str {
        self.from.split_once('.').map_or("", |(stage, _)| stage)
    }

    pub(super) fn consumer(&self) -> &str {
        self.to.split_once('.').map_or("", |(stage, _)| stage)
    }

    /// Its output, as `stage.port`.
    pub fn output(&self) -> &str {
        &self.from
    }

    /// Its input, as `stage.port`.
    pub fn input(&self) -> &str {
        &self.to
    }

    /// The name of its item type, as [`std::any::type_name`] gives it.
    pub fn item_type(&self) -> &str {
        self.item_type
    }

    /// Items that wait in it.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many items it holds before its producer waits.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Items that its consumer took, from this producer or from an earlier one.
    pub fn items(&self) -> u64 {
        self.items
    }

    /// Those items per second, over the summary's [elapsed](super::Summary::elapsed) time.
    pub fn rate(&self) -> f64 {
        if self.elapsed.is_zero() { 0.0 } else { self.items as f64 / self.elapsed.as_secs_f64() }
    }
}
