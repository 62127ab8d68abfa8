//! The graph as plain data, apart from the stages themselves, so that it can be planned again.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use super::{Checkpointing, Draft, Settings};
use crate::engine::channel::{InputQueue, Intake, Origin, Pipe, PipeRef, ReadObserver, SignalLog};
use crate::engine::error::Fault;
use crate::engine::stage::{Binder, Inbox, ThreadSetup};
use crate::engine::stage::{Extent, OnError, Placement, Role, Slot};
use crate::sync::Mutex;

pub(crate) type StageId = usize;

/// An index into a node's inputs or into its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortId {
    pub stage: StageId,
    pub port: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Topology {
    pub nodes: BTreeMap<StageId, Node>,
    /// The removed stages whose signals may still be under way.
    pub removed: BTreeMap<StageId, RemovedOrigin>,
    /// The full names of the composites added.
    pub composites: Vec<String>,
    /// Names under which messages show no inner stage, since the user knows of none.
    pub opaque: BTreeSet<String>,
    /// The composites that are sets of replicas, by name.
    pub replicas: BTreeMap<String, ReplicaSet>,
    /// How many stages have been named after each scope and kind.
    pub unnamed: BTreeMap<String, usize>,
    pub binder: Option<Box<dyn Binder>>,
    /// For some item types, what gives a pipe its byte budget when a graph is committed.
    pub default_budgets: BTreeMap<TypeId, fn(&PipeRef, &Settings)>,
    pub next_id: StageId,
}

#[derive(Clone)]
pub(crate) struct RemovedOrigin {
    pub raised: Arc<SignalLog>,
    /// The inputs that are sure to get all of its signals, as long as they keep these queues.
    pub drains_into: Vec<(PortId, Arc<InputQueue>)>,
}

/// Takes an edit's draft, the set's name, and its old and new counts.
type Resize = dyn Fn(&Arc<Mutex<Draft>>, &str, usize, usize) + Send + Sync;

#[derive(Clone)]
pub(crate) struct ReplicaSet {
    pub count: usize,
    /// If it has bounds, its count follows its load.
    pub bounds: Option<RangeInclusive<usize>>,
    pub resize: Arc<Resize>,
}

#[derive(Clone)]
pub(crate) struct Node {
    /// The prefix of the composites around it, each ending in `/`.
    pub scope: String,
    pub name: String,
    pub kind: NodeKind,
    pub inputs: Vec<InPort>,
    pub outputs: Vec<OutPort>,
    pub groups: Vec<GroupInfo>,
    /// The fields of the groups whose size an edit has changed.
    pub resized: BTreeSet<usize>,
    /// The signals that it has a handler for.
    pub signals: Vec<TypeId>,
    pub inbox: Option<Mailing>,
    pub raised: Arc<SignalLog>,
    /// For a receiver, the way to its reader.
    pub outlet: Option<Weak<dyn Outlet>>,
    pub on_error: OnError,
    pub placement: Placement,
    pub thread_setup: Option<Arc<dyn ThreadSetup>>,
    pub auxiliary: bool,
    /// It matters only for a source.
    pub extent: Extent,
    pub keeps_open: bool,
    /// What no other stage may have, in this run or another, and on which server that is.
    pub claim: Option<(String, String)>,
    pub checkpointing: Checkpointing,
    /// It has been started, so its options are fixed.
    pub live: bool,
    /// As a join, it holds lanes back for raised signals as it does for injected ones.
    pub aligns_raised: bool,
    /// Mistakes in the calls that added or configured it.
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    Stage { sync: bool, has_feed: bool, of_type: TypeId },
    Sender,
    Receiver,
}

#[derive(Clone)]
pub(crate) struct InPort {
    pub name: String,
    pub slot: Slot,
    pub item: ItemType,
    pub pulled: bool,
    pub untimed: bool,
    pub from: Option<PortId>,
    pub queue: Arc<InputQueue>,
    /// A removed input ends, and keeps its number.
    pub removed: bool,
}

impl InPort {
    pub fn new(name: String, slot: Slot, item: ItemType, role: Role) -> Self {
        let (pulled, untimed) =
            (role == Role::Pulled, matches!(role, Role::Pushed { untimed: true, .. }));
        Self {
            name,
            slot,
            item,
            pulled,
            untimed,
            from: None,
            queue: Arc::default(),
            removed: false,
        }
    }
}

/// A stage's inbox, and the kinds of message that it takes.
pub(crate) type Mailing = (Arc<Inbox>, Arc<[TypeId]>);

/// A field that holds any number of ports.
#[derive(Clone, Copy)]
pub(crate) struct GroupInfo {
    pub name: &'static str,
    pub field: usize,
    pub role: Role,
    pub item: ItemType,
}

/// A reader outside the pipeline, which may not look at its input for a long time.
pub(crate) trait Outlet: Send + Sync {
    /// Lets go of a pipe that an edit has given to another input.
    fn follow(&self);
    fn set_observer(&self, observer: ReadObserver);
}

impl<T: Send> Outlet for Mutex<Intake<T>> {
    fn follow(&self) {
        self.lock().follow();
    }

    fn set_observer(&self, observer: ReadObserver) {
        self.lock().observer = Some(observer);
    }
}

/// An output owns its pipe, whoever reads it.
#[derive(Clone)]
pub(crate) struct OutPort {
    pub name: String,
    pub slot: Slot,
    pub item: ItemType,
    pub optional: bool,
    pub essential: bool,
    /// It has no say in whether its stage still has a reader.
    pub aside: bool,
    /// Overrides the pipeline's.
    pub capacity: Option<usize>,
    pub pipe: PipeRef,
    pub to: Option<PortId>,
    /// False if its two ends must not share a task.
    pub fuses: bool,
    /// Its pipe is in use, so only the capacity can change.
    pub live: bool,
    /// It leaves when the edit is applied.
    pub removed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ItemType {
    pub id: TypeId,
    pub name: &'static str,
    /// Makes a pipe of the given capacity.
    pub new_pipe: fn(usize) -> PipeRef,
}

impl ItemType {
    pub fn of<T: Send + 'static>() -> Self {
        let new_pipe = |capacity| Pipe::<T>::new(capacity) as PipeRef;
        Self { id: TypeId::of::<T>(), name: std::any::type_name::<T>(), new_pipe }
    }

    /// Compares it with the `actual` type that the port at `path` sends or takes.
    pub fn check(self, path: &str, verb: &str, actual: Self) -> Result<(), Fault> {
        let why = || format!("{verb} `{}`, not `{}`", actual.name, self.name);
        match path.split_once('.') {
            _ if self.id == actual.id => Ok(()),
            Some((stage, port)) => Err(Fault::of_port(stage, port, why())),
            None => Err(Fault::of_stage(path, why())),
        }
    }
}

impl OutPort {
    pub fn new(name: String, slot: Slot, item: ItemType, role: Role, pipe: PipeRef) -> Self {
        let optional = matches!(role, Role::Output { optional: true, .. });
        let essential = matches!(role, Role::Output { essential: true, .. });
        let (capacity, to, fuses, live, removed) = (None, None, true, false, false);
        Self {
            aside: false,
            name,
            slot,
            item,
            optional,
            essential,
            capacity,
            pipe,
            to,
            fuses,
            live,
            removed,
        }
    }
}

impl Node {
    /// Whether it is the stage `name`, or within the composite of that name.
    pub fn is_part_of(&self, name: &str) -> bool {
        is_part_of(&self.name, name)
    }

    /// The ids of the stages it sends to.
    pub fn successors(&self) -> impl Iterator<Item = StageId> {
        self.outputs.iter().filter_map(|output| Some(output.to?.stage))
    }

    /// The ids of the stages that send to it.
    pub fn predecessors(&self) -> impl Iterator<Item = StageId> {
        self.inputs.iter().filter_map(|input| Some(input.from?.stage))
    }
}

pub(crate) fn is_part_of(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Topology {
    /// A copy in which all nodes and pipes count as in use.
    pub fn as_started(&self) -> Self {
        let mut started = self.clone();
        for node in started.nodes.values_mut() {
            node.live = true;
            node.outputs.iter_mut().for_each(|output| output.live = true);
        }
        started
    }

    /// Whether a signal of `origin` may yet be raised, or may be under way.
    pub fn has(&self, origin: Origin) -> bool {
        !matches!(origin, Origin::Raised(stage) if self.raised_by(stage).is_none())
    }

    pub fn raised_by(&self, stage: StageId) -> Option<&Arc<SignalLog>> {
        let removed = || self.removed.get(&stage).map(|origin| &origin.raised);
        self.nodes.get(&stage).map(|node| &node.raised).or_else(removed)
    }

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
