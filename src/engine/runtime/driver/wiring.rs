//! One stage's share of the plan.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use crate::engine::channel::{Credit, InputQueue, Membership, PipeRef};
use crate::engine::graph::{PortId, StageId};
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
    pub(super) aligns_raised: bool,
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
    /// At a join, the stages whose raised signals come this way.
    pub origins: Option<BTreeSet<StageId>>,
    /// It has no say in the watermark.
    pub untimed: bool,
    pub watermark: Option<SystemTime>,
    /// The last checkpoint that it has brought.
    pub checkpoint: u64,
    pub ended: bool,
    /// It has brought an injected signal that the other lanes have not.
    pub held: bool,
    /// No source is left upstream to put an injected signal on it.
    pub silent: bool,
    /// Whether it had items at the last look.
    pub has_items: bool,
}

impl Lane {
    /// Whether anything can still come on it that has not been through this stage.
    pub fn is_open(&self) -> bool {
        !self.ended && !self.closes_loop
    }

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
        let is_join = plan.signal_senders(id).count() > 1;
        let (mut pushed, mut pulled) = (Vec::new(), Vec::new());
        for input in &node.inputs {
            let (slot, queue, from) = (input.slot, Arc::clone(&input.queue), input.from);
            if input.pulled {
                pulled.push((slot, queue));
                continue;
            }
            pushed.push(Lane {
                slot,
                queue,
                pipe: None,
                closes_loop: from.is_some_and(|from| plan.closing.contains(&from)),
                is_entry: !from.is_some_and(|from| plan.is_within_loop(from.stage, id)),
                origins: from.filter(|_| is_join).map(|from| plan.signal_origins(from.stage)),
                untimed: input.untimed,
                watermark: None,
                checkpoint: 0,
                ended: false,
                held: false,
                silent: false,
                has_items: false,
            });
        }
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
            aligns_raised: node.aligns_raised,
        }
    }
}

fn describe_loop(plan: &Plan<'_>, from: PortId) -> String {
    let members = plan.order.iter().filter(|&&id| plan.is_within_loop(from.stage, id));
    let names: Vec<_> = members.map(|id| plan.topology.nodes[id].name.as_str()).collect();
    format!("`{}`", names.join("`, `"))
}
