//! A pipeline under construction, shared by its handles.
//!
//! Building never fails and never panics: mistakes are noted, and validation lists them. A handle
//! that outlives its pipeline finds its node gone and does nothing.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::topology::{Mailing, PortName};
use super::{Ending, ItemType, Node, NodeKind, PortId, Settings, StageId, Topology};
use crate::engine::channel::{AnyInlet, Pipe};
use crate::engine::error::{Error, Fault};
use crate::engine::stage::{Dispatch, OnError, Placement, Role, Slot};
use crate::engine::stage::{InboxReader, RestartBudget};
use crate::engine::state::StateStore;

#[derive(Default)]
pub(crate) struct Draft {
    pub topology: Topology,
    pub bodies: BTreeMap<StageId, Body>,
    pub settings: Settings,
    pub ending: Arc<Ending>,
    pub store: Option<Arc<dyn StateStore>>,
    pub faults: Vec<Fault>,
    /// Connections by name, resolved once the names are final.
    pub named_links: Vec<(String, String)>,
    /// The prefix of the composites being built.
    pub scope: String,
    /// Those of the stages that have been removed, by name, for their replacements.
    pub vacated: BTreeMap<String, Mailing>,
}

pub(crate) struct Restarter {
    pub budget: RestartBudget,
    pub factory: Box<dyn FnMut() -> Box<dyn Dispatch> + Send>,
    /// With one, the last failure is the stage's alone.
    pub notice: Option<Box<dyn FnOnce(Error) + Send>>,
}

/// What a stage keeps through restarts.
#[derive(Default)]
pub(crate) struct Lasting {
    pub restarter: Option<Restarter>,
    pub inbox: Option<InboxReader>,
}

/// What runs at a node.
pub(crate) enum Body {
    Stage(Box<dyn Dispatch>, Box<Lasting>),
    Sender(Arc<dyn AnyInlet>),
}

impl Draft {
    /// Adds a node with no ports yet.
    pub fn add_node(&mut self, name: &str, kind: NodeKind) -> StageId {
        let id = self.topology.next_id;
        self.topology.next_id += 1;
        let node = Node {
            scope: self.scope.clone(),
            name: [&self.scope, name].concat(),
            kind,
            inputs: Vec::new(),
            outputs: Vec::new(),
            groups: Vec::new(),
            resized: Default::default(),
            signals: Vec::new(),
            inbox: None,
            outlet: None,
            on_error: OnError::default(),
            placement: Placement::default(),
            thread_setup: None,
            auxiliary: false,
            extent: Default::default(),
            keeps_open: false,
            valve: None,
            note: None,
            assigns_watermarks: false,
            loop_objection: None,
            claim: None,
            checkpointing: Default::default(),
            live: false,
            aligns_raised: false,
            reuses_inputs: false,
            raised: Arc::default(),
            faults: Vec::new(),
            rank: 0,
            cycle: None,
            upstream: Default::default(),
            leads_to_join: false,
        };
        self.topology.nodes.insert(id, node);
        id
    }

    pub fn set_body(&mut self, stage: StageId, body: Body) {
        self.bodies.insert(stage, body);
    }

    pub fn add_input(&mut self, stage: StageId, input: super::InPort) -> PortId {
        let inputs = &mut self.node(stage).inputs;
        inputs.push(input);
        PortId { stage, port: inputs.len() - 1 }
    }

    pub fn add_output<T: Send + 'static>(
        &mut self,
        stage: StageId,
        name: PortName,
        slot: Slot,
        role: Role,
    ) -> (PortId, Arc<Pipe<T>>) {
        let pipe = Pipe::<T>::new(self.settings.capacity);
        let port = self.node(stage).add_output(name, slot, ItemType::of::<T>(), role, pipe.clone());
        (PortId { stage, port }, pipe)
    }

    pub fn node(&mut self, stage: StageId) -> &mut Node {
        self.topology.node_mut(stage)
    }

    /// Connects two ports, or notes why they cannot be.
    pub fn link(&mut self, from: PortId, to: PortId) {
        let topology = &mut self.topology;
        if topology.output_mut(from).is_none() || topology.input_mut(to).is_none() {
            return;
        }
        let (output, input) = (topology.output(from), topology.input(to));
        let (producer, consumer) = (&topology.nodes[&from.stage], &topology.nodes[&to.stage]);
        let taken =
            |from| format!("is connected twice; it already has `{}`", topology.pipe_name(from));
        if output.to.is_some() {
            let message = taken(from) + ". Use `broadcast` to send to several inputs";
            self.faults.push(Fault::of_port(&producer.name, &output.name.to_string(), message));
        } else if let Some(earlier) = input.from {
            let message = taken(earlier) + ". Use `merge` to read several outputs";
            self.faults.push(Fault::of_port(&consumer.name, &input.name.to_string(), message));
        } else if output.item.id != input.item.id {
            let message = format!(
                "takes `{}`, but `{}.{}` sends `{}`",
                input.item.name, producer.name, output.name, output.item.name
            );
            self.faults.push(Fault::of_port(&consumer.name, &input.name.to_string(), message));
        }
        let upstream = producer.upstream;
        // Linked even so, or the ports would be reported again as loose.
        if let Some(output) = topology.output_mut(from) {
            output.to.get_or_insert(to);
        }
        if let Some(input) = topology.input_mut(to) {
            input.from.get_or_insert(from);
            input.upstream = upstream;
        }
    }

    /// Moves the contents out, leaving a draft whose ids can never match an old handle's.
    pub fn take(&mut self) -> Self {
        let next_id = self.topology.next_id;
        let taken = Self {
            topology: take(&mut self.topology),
            bodies: take(&mut self.bodies),
            settings: take(&mut self.settings),
            ending: Arc::clone(&self.ending),
            store: self.store.take(),
            faults: take(&mut self.faults),
            named_links: take(&mut self.named_links),
            scope: take(&mut self.scope),
            vacated: BTreeMap::new(),
        };
        self.topology.next_id = next_id;
        taken
    }
}
