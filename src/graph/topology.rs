//! The graph as plain data, apart from the stages themselves, so that it can be planned again.

use std::any::TypeId;
use std::collections::BTreeMap;

use crate::channel::PipeRef;
use crate::stage::{OnError, Placement, Slot};

pub(crate) type StageId = usize;

/// An index into a node's inputs or into its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId {
    pub stage: StageId,
    pub port: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Topology {
    pub nodes: BTreeMap<StageId, Node>,
}

#[derive(Clone)]
pub(crate) struct Node {
    /// The prefix of the composites around it, each ending in `/`.
    pub scope: String,
    pub name: String,
    pub kind: NodeKind,
    pub inputs: Vec<InPort>,
    pub outputs: Vec<OutPort>,
    pub on_error: OnError,
    pub placement: Placement,
    pub auxiliary: bool,
    /// As a join, it holds lanes back for raised signals as it does for injected ones.
    pub aligns_raised: bool,
    /// Mistakes in the calls that added or configured it.
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    Stage { sync: bool, has_feed: bool },
    Sender,
    Receiver,
}

#[derive(Clone)]
pub(crate) struct InPort {
    pub name: String,
    pub slot: Slot,
    pub item: ItemType,
    pub pulled: bool,
    pub from: Option<PortId>,
}

/// An output owns its pipe, whoever reads it.
#[derive(Clone)]
pub(crate) struct OutPort {
    pub name: String,
    pub slot: Slot,
    pub item: ItemType,
    pub optional: bool,
    /// Overrides the pipeline's.
    pub capacity: Option<usize>,
    pub pipe: PipeRef,
    pub to: Option<PortId>,
    /// False if its two ends must not share a task.
    pub fuses: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ItemType {
    pub id: TypeId,
    pub name: &'static str,
}

impl ItemType {
    pub fn of<T: 'static>() -> Self {
        Self { id: TypeId::of::<T>(), name: std::any::type_name::<T>() }
    }
}

impl Node {
    /// The ids of the stages it sends to.
    pub fn successors(&self) -> impl Iterator<Item = StageId> {
        self.outputs.iter().filter_map(|output| Some(output.to?.stage))
    }

    /// The ids of the stages that send to it.
    pub fn predecessors(&self) -> impl Iterator<Item = StageId> {
        self.inputs.iter().filter_map(|input| Some(input.from?.stage))
    }
}

impl Topology {
    pub fn input(&self, id: PortId) -> &InPort {
        &self.nodes[&id.stage].inputs[id.port]
    }

    pub fn output(&self, id: PortId) -> &OutPort {
        &self.nodes[&id.stage].outputs[id.port]
    }

    pub fn input_mut(&mut self, id: PortId) -> Option<&mut InPort> {
        self.nodes.get_mut(&id.stage)?.inputs.get_mut(id.port)
    }

    pub fn output_mut(&mut self, id: PortId) -> Option<&mut OutPort> {
        self.nodes.get_mut(&id.stage)?.outputs.get_mut(id.port)
    }

    /// Every output, connected or not.
    pub fn outputs(&self) -> impl Iterator<Item = (PortId, &OutPort)> {
        self.nodes.iter().flat_map(|(&stage, node)| {
            node.outputs.iter().enumerate().map(move |(port, out)| (PortId { stage, port }, out))
        })
    }

    /// Every connected pipe, as its output and its input.
    pub fn links(&self) -> impl Iterator<Item = (PortId, PortId)> {
        self.outputs().filter_map(|(from, output)| Some((from, output.to?)))
    }

    /// The pipe of an output, as `stage.port -> stage.port`.
    pub fn pipe_name(&self, from: PortId) -> String {
        let output = self.output(from);
        let start = format!("{}.{}", self.nodes[&from.stage].name, output.name);
        match output.to {
            Some(to) => {
                format!("{start} -> {}.{}", self.nodes[&to.stage].name, self.input(to).name)
            }
            None => start,
        }
    }
}
