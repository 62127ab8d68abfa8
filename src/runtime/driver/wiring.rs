//! One stage's share of the plan.

use std::collections::HashSet;
use std::time::SystemTime;

use crate::channel::{Membership, PipeRef};
use crate::graph::{PortId, StageId};
use crate::runtime::plan::Plan;
use crate::stage::{OnError, Slot};

pub(in crate::runtime) struct Wiring {
    pub(super) pushed: Vec<Lane>,
    pub(super) pulled: Vec<(Slot, PipeRef)>,
    pub(super) outputs: Vec<Exit>,
    pub(super) membership: Option<Membership>,
    pub(super) is_source: bool,
    pub(super) on_error: OnError,
    pub(super) aligns_raised: bool,
}

/// A pushed input.
pub(super) struct Lane {
    pub slot: Slot,
    pub pipe: PipeRef,
    pub closes_loop: bool,
    /// Its producer is not in this stage's loop.
    pub is_entry: bool,
    /// At a join, the stages whose raised signals come this way.
    pub origins: Option<HashSet<StageId>>,
    pub watermark: Option<SystemTime>,
    pub ended: bool,
    /// It has brought an injected signal that the other lanes have not.
    pub held: bool,
    /// No source is left upstream to put an injected signal on it.
    pub silent: bool,
    /// Whether it had items at the last look.
    pub has_items: bool,
}

/// An output.
pub(super) struct Exit {
    pub slot: Slot,
    pub pipe: PipeRef,
    pub connected: bool,
    pub pipe_name: String,
    /// If its pipe closes a loop, the names of that loop's stages.
    pub closes: Option<String>,
}

impl Wiring {
    pub fn of(plan: &Plan<'_>, id: StageId, membership: Option<Membership>) -> Self {
        let topology = plan.topology;
        let node = &topology.nodes[&id];
        let is_join = plan.signal_senders(id).count() > 1;
        let (mut pushed, mut pulled) = (Vec::new(), Vec::new());
        for input in &node.inputs {
            let Some(from) = input.from else { continue };
            let (slot, pipe) = (input.slot, topology.output(from).pipe.clone());
            if input.pulled {
                pulled.push((slot, pipe));
                continue;
            }
            pushed.push(Lane {
                slot,
                pipe,
                closes_loop: plan.closing.contains(&from),
                is_entry: !plan.is_within_loop(from.stage, id),
                origins: is_join.then(|| plan.signal_origins(from.stage)),
                watermark: None,
                ended: false,
                held: false,
                silent: false,
                has_items: false,
            });
        }
        let outputs = node.outputs.iter().enumerate().map(|(port, output)| {
            let from = PortId { stage: id, port };
            Exit {
                slot: output.slot,
                pipe: output.pipe.clone(),
                connected: output.to.is_some(),
                pipe_name: topology.pipe_name(from),
                closes: plan.closing.contains(&from).then(|| describe_loop(plan, from)),
            }
        });
        Self {
            pushed,
            pulled,
            outputs: outputs.collect(),
            membership,
            is_source: plan.is_source(id),
            on_error: node.on_error,
            aligns_raised: node.aligns_raised,
        }
    }
}

fn describe_loop(plan: &Plan<'_>, from: PortId) -> String {
    let members = plan.order.iter().filter(|&&id| plan.is_within_loop(from.stage, id));
    let names: Vec<_> = members.map(|id| plan.topology.nodes[id].name.as_str()).collect();
    format!("`{}`", names.join("`, `"))
}
