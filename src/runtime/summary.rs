//! The counts of a run. They are read off the pipes, so counting costs a stage nothing.

use super::run::State;
use crate::sync::Ordering;

/// The counts of every stage of a run.
#[derive(Clone, Debug)]
pub struct Summary {
    stages: Vec<StageSummary>,
}

/// The counts of one stage, fused or not.
#[derive(Clone, Debug)]
pub struct StageSummary {
    name: String,
    items_in: u64,
    items_out: u64,
    errors: u64,
    dropped: u64,
    restarts: u64,
}

impl Summary {
    pub(super) fn of(state: &State) -> Self {
        let topology = &state.topology;
        let stages = topology.nodes.iter().map(|(id, node)| {
            let pipes_in = node.inputs.iter().filter_map(|input| input.from);
            let pipes_out = || node.outputs.iter().map(|output| output.pipe.credit());
            let abandoned = pipes_out().filter(|credit| credit.is_closed());
            let refused: u64 = pipes_out().map(|credit| credit.refused()).sum();
            StageSummary {
                name: node.name.clone(),
                items_in: pipes_in.map(|from| topology.output(from).pipe.credit().taken()).sum(),
                items_out: refused + pipes_out().map(|credit| credit.sent()).sum::<u64>(),
                errors: state.cells[id].errors.load(Ordering::Relaxed),
                restarts: state.cells[id].restarts.load(Ordering::Relaxed),
                dropped: state.cells[id].dropped.load(Ordering::Relaxed)
                    + refused
                    + abandoned.map(|credit| credit.depth() as u64).sum::<u64>(),
            }
        });
        Self { stages: stages.collect() }
    }

    /// The stage with this full name.
    pub fn stage(&self, name: &str) -> Option<&StageSummary> {
        self.stages.iter().find(|stage| stage.name == name)
    }

    /// All stages, in the order they were added.
    pub fn stages(&self) -> &[StageSummary] {
        &self.stages
    }
}

impl StageSummary {
    /// Its full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Items that it took from its inputs. Feeds do not count.
    pub fn items_in(&self) -> u64 {
        self.items_in
    }

    /// Items that it sent, whether or not their pipe took them.
    pub fn items_out(&self) -> u64 {
        self.items_out
    }

    /// Errors that its handlers returned, skipped or not.
    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// Items that it sent and no stage will take, because their pipe was closed or
    /// [overflowed](crate::Overflow), and those that it [let go](crate::StageContext::count_dropped).
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// How often it was [restarted](crate::Restart).
    pub fn restarts(&self) -> u64 {
        self.restarts
    }
}
