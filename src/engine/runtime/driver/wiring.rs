//! One stage's share of the plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::channel::{Credit, InputQueue, Membership, PipeRef};
use crate::engine::graph::{PortId, StageId};
use crate::engine::runtime::alignment::{Access, Route};
use crate::engine::runtime::plan::Plan;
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
    pub slot: Slot,
    pub pipe: PipeRef,
    pub connected: bool,
    /// The stage finishes when it closes.
    pub essential: bool,
    pub pipe_name: String,
    /// If its pipe closes a loop, the names of that loop's stages.
    pub closes: Option<String>,
}

impl Wiring {
    pub(super) fn inputs(&self) -> impl Iterator<Item = (Slot, &Arc<InputQueue>)> {
        let pushed = self.pushed.iter().map(|lane| (lane.slot, &lane.queue));
        pushed.chain(self.pulled.iter().map(|(slot, queue)| (*slot, queue)))
    }

    pub fn of(plan: &Plan<'_>, id: StageId, membership: Option<Membership>) -> Self {
        let topology = plan.topology;
        let node = &topology.nodes[&id];
        let is_join = plan.is_join(id);
        let (mut pushed, mut pulled, mut routes) = (Vec::new(), Vec::new(), Vec::new());
        for (port, input) in node.inputs.iter().enumerate() {
            let (slot, queue, from) = (input.slot, Arc::clone(&input.queue), input.from);
            if input.pulled {
                pulled.push((slot, queue));
                continue;
            }
            let closes_loop = from.is_some_and(|from| plan.closing.contains(&from));
            let origins =
                from.filter(|_| is_join).map(|_| plan.signal_origins(PortId { stage: id, port }));
            routes.push(Route { origins, closes_loop, untimed: input.untimed });
            pushed.push(Lane {
                slot,
                queue,
                pipe: None,
                closes_loop,
                is_entry: !from.is_some_and(|from| plan.is_within_loop(from.stage, id)),
                untimed: input.untimed,
                ended: false,
                access: Access::All,
                has_items: false,
            });
        }
        let origins =
            routes.iter().flat_map(|route| route.origins.iter().flatten()).copied().collect();
        let outputs = node.outputs.iter().enumerate().map(|(port, output)| {
            let from = PortId { stage: id, port };
            OutputLink {
                slot: output.slot,
                pipe: output.pipe.clone(),
                connected: output.to.is_some() && !output.aside,
                essential: output.essential,
                pipe_name: topology.pipe_name(from),
                closes: plan.closing.contains(&from).then(|| describe_loop(plan, from)),
            }
        });
        let slots = node.inputs.iter().map(|i| i.slot).chain(node.outputs.iter().map(|o| o.slot));
        let size = |field| (field, slots.clone().filter(|slot| slot.field == field).count());
        Self {
            pushed,
            pulled,
            outputs: outputs.collect(),
            membership,
            group_sizes: node.resized.iter().copied().map(size).collect(),
            keeps_open: node.keeps_open,
            is_source: plan.is_source(id),
            routes,
            aligned: plan.aligned_origins(id, origins),
        }
    }
}

fn describe_loop(plan: &Plan<'_>, from: PortId) -> String {
    let members = plan.order.iter().filter(|&&id| plan.is_within_loop(from.stage, id));
    let names: Vec<_> = members.map(|id| plan.topology.nodes[id].name.as_str()).collect();
    format!("`{}`", names.join("`, `"))
}
