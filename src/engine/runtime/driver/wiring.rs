//! One stage's share of the plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::channel::{Credit, InputQueue, Membership, PipeRef};
use crate::engine::graph::{InPort, OutPort, PortId, StageId, Topology};
use crate::engine::runtime::alignment::{Access, Route};
use crate::engine::stage::Slot;

pub(in crate::engine::runtime) struct Wiring {
    pub(super) pushed: Vec<Lane>,
    pub(super) pulled: Vec<(Slot, Arc<InputQueue>)>,
    pub(super) outputs: Vec<OutputLink>,
    pub(super) membership: Option<Membership>,
    /// The fields and sizes of the groups that edits have resized.
    pub(super) group_sizes: Vec<(usize, usize)>,
    pub(super) is_source: bool,
    pub(super) keeps_open: bool,
    pub(super) releases_in_order: bool,
    /// These two are for the alignment to take.
    pub(super) routes: Vec<Route>,
    pub(super) aligned: BTreeSet<StageId>,
}

/// A pushed input.
pub(super) struct Lane {
    pub slot: Slot,
    pub queue: Arc<InputQueue>,
    /// The pipe that it read last.
    pub pipe: Option<PipeRef>,
    pub closes_loop: bool,
    /// Its producer is not in this stage's loop.
    pub is_entry: bool,
    /// It has no say in the watermark.
    pub untimed: bool,
    pub ended: bool,
    pub access: Access,
    /// The checkpoint that it has shown, while it must wait for the other lanes.
    pub barrier: Option<u64>,
    /// Whether it had items at the last look.
    pub has_items: bool,
}

impl Lane {
    #[inline]
    pub fn credit(&self) -> Option<&Credit> {
        self.pipe.as_ref().map(|pipe| pipe.credit())
    }
}

/// An output.
pub(super) struct OutputLink {
    number: usize,
    pub slot: Slot,
    pub pipe: PipeRef,
    pub connected: bool,
    /// The stage finishes when it closes.
    pub essential: bool,
    pub closes_loop: bool,
}

impl OutputLink {
    /// The outputs are in this order, which no edit changes.
    pub fn place(&self) -> (usize, usize) {
        (self.slot.field, self.number)
    }
}

impl Wiring {
    pub(super) fn inputs(&self) -> impl Iterator<Item = (Slot, &Arc<InputQueue>)> {
        let pushed = self.pushed.iter().map(|lane| (lane.slot, &lane.queue));
        pushed.chain(self.pulled.iter().map(|(slot, queue)| (*slot, queue)))
    }

    /// A running join keeps the routes of its inputs, but for those that are `stale`, in order.
    pub fn of(topology: &Topology, id: StageId, stale: Option<&[usize]>) -> Self {
        let node = &topology.nodes[&id];
        let is_join = node.is_join();
        let aligns = is_join && topology.may_align(id);
        let is_stale = |port| aligns || stale.is_none_or(|it| it.binary_search(&port).is_ok());
        let lanes = node.inputs.len();
        let (mut pushed, mut routes) = (Vec::with_capacity(lanes), Vec::with_capacity(lanes));
        let mut pulled = Vec::new();
        for (port, input) in node.inputs.iter().enumerate() {
            let InPort { slot, from, closes_loop, untimed, .. } = *input;
            let queue = Arc::clone(&input.queue);
            if input.pulled {
                pulled.push((slot, queue));
                continue;
            }
            let origins = (is_join && from.is_some() && is_stale(port))
                .then(|| topology.signal_origins(PortId { stage: id, port }));
            routes.push(Route { origins, closes_loop, untimed });
            let is_inner = |from: PortId| topology.nodes[&from.stage].shares_a_loop_with(node);
            pushed.push(Lane {
                slot,
                queue,
                pipe: None,
                closes_loop,
                is_entry: node.cycle.is_none() || !from.is_some_and(is_inner),
                untimed,
                ended: false,
                access: Access::All,
                barrier: None,
                has_items: false,
            });
        }
        let link = |output: &OutPort| OutputLink {
            number: output.number,
            slot: output.slot,
            pipe: output.pipe.clone(),
            connected: output.to.is_some() && !output.aside,
            essential: output.essential,
            closes_loop: output.closes_loop,
        };
        let mut outputs: Vec<_> = node.outputs.iter().map(link).collect();
        outputs.sort_unstable_by_key(OutputLink::place);
        let origins = routes.iter().flat_map(|route| route.origins.iter().flatten()).copied();
        let aligned = aligns.then(|| topology.aligned_origins(id, origins.collect()));
        let slots = node.inputs.iter().map(|i| i.slot).chain(node.outputs.iter().map(|o| o.slot));
        let size = |field| (field, slots.clone().filter(|slot| slot.field == field).count());
        Self {
            pushed,
            pulled,
            outputs,
            membership: None,
            group_sizes: node.resized.iter().copied().map(size).collect(),
            keeps_open: node.keeps_open,
            releases_in_order: node.checkpointing.releases_in_order,
            is_source: node.is_source(),
            routes,
            aligned: aligned.unwrap_or_default(),
        }
    }

    pub fn in_loop(self, membership: Option<Membership>) -> Self {
        Self { membership, ..self }
    }
}
