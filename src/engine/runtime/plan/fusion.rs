//! Which new stages share a task, and with which running one.

use super::Plan;
use crate::engine::graph::{Fusion, Node, NodeKind, PortId, StageId, Topology};
use crate::engine::stage::Placement;

/// The most stages that [`Fusion::Auto`] leaves in one task, which looks at all of them when it wakes.
pub(in crate::engine::runtime) const LONGEST_RUN: usize = 128;

#[derive(Default)]
pub(in crate::engine::runtime) struct FusedRun {
    /// New stages, in order.
    pub stages: Vec<StageId>,
    /// Running stages whose task it can join.
    pub producer: Option<StageId>,
    pub consumer: Option<StageId>,
}

impl Plan {
    /// A receiver is in none, since it needs no task.
    pub fn fused_runs(&self, topology: &Topology, fusion: Fusion) -> Vec<FusedRun> {
        let Topology { nodes, first_new, next_id, .. } = topology;
        let can_fuse = |id: StageId| {
            let Node { kind, placement, .. } = &nodes[&id];
            matches!(kind, NodeKind::Stage { sync: true, .. } | NodeKind::Sender)
                && *placement == Placement::Runtime
        };
        let fuses = |from: &PortId| topology.output(*from).fuses;
        let (mut runs, mut due) = (Vec::<FusedRun>::new(), Vec::new());
        let mut run_of = vec![None; next_id - first_new];
        for &first in self.order.iter().filter(|id| nodes[id].kind != NodeKind::Receiver) {
            let at = *run_of[first - first_new].get_or_insert(runs.len());
            if at == runs.len() {
                runs.push(FusedRun::default());
                due.extend((fusion != Fusion::Off && can_fuse(first)).then_some(first));
            }
            let run = &mut runs[at];
            run.stages.push(first);
            while let Some(Node { inputs, outputs, .. }) = due.pop().map(|id| &nodes[&id]) {
                let producers = inputs.iter().filter_map(|input| input.from).filter(fuses);
                let consumers = outputs.iter().filter(|it| it.fuses).filter_map(|it| it.to);
                let partners =
                    producers.map(|it| (it, true)).chain(consumers.map(|it| (it, false)));
                for (PortId { stage, .. }, is_producer) in
                    partners.filter(|it| can_fuse(it.0.stage))
                {
                    match stage.checked_sub(*first_new) {
                        Some(new) if run_of[new].replace(at).is_none() => due.push(stage),
                        Some(_) => {}
                        None if is_producer => run.producer = Some(stage),
                        None => run.consumer = Some(stage),
                    }
                }
            }
        }
        runs
    }
}
