//! The graph as plain data, apart from the stages themselves.
//!
//! A copy shares all that it has not changed, so an edit pays only for the nodes that it touches.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{BitOr, RangeInclusive};
use std::sync::{Arc, Weak};

use super::overlay::Overlay;
use super::{Checkpointing, Draft, Settings};
use crate::engine::channel::{InputQueue, Intake, Origin, Pipe, PipeRef, ReadObserver, SignalLog};
use crate::engine::error::Fault;
use crate::engine::stage::{Binder, Inbox, ThreadSetup};
use crate::engine::stage::{Extent, OnError, Placement, Role, Slot};
use crate::sync::Mutex;

pub(crate) type StageId = usize;

/// An index into a node's inputs, or the [number](OutPort::number) of one of its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortId {
    pub stage: StageId,
    pub port: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Topology {
    pub nodes: Overlay<StageId, Node>,
    /// The running stages by name, and by what they claim. One that the draft has removed is still here.
    pub(super) names: Overlay<String, StageId>,
    pub(super) claims: Overlay<(String, String), StageId>,
    /// Where to look first for a stage that is not running yet, and so may have been renamed.
    pub(super) added_names: BTreeMap<String, StageId>,
    /// The removed stages whose signals may still be under way.
    pub removed: BTreeMap<StageId, RemovedOrigin>,
    /// The full names of the composites added, and how many have each.
    pub composites: Overlay<String, usize>,
    /// Names under which messages show no inner stage, since the user knows of none.
    pub opaque: Overlay<String, ()>,
    /// The composites that are sets of replicas, by name.
    pub replicas: Overlay<String, ReplicaSet>,
    /// How many stages have been named after each scope and kind.
    pub unnamed: Overlay<String, usize>,
    pub binder: Option<Box<dyn Binder>>,
    /// What the states that are a job's progress are stored with.
    pub job: Option<crate::engine::state::Job>,
    /// For some item types, what gives a pipe its byte budget when a graph is committed.
    pub default_budgets: BTreeMap<TypeId, fn(&PipeRef, &Settings)>,
    pub next_id: StageId,
    /// The nodes from this one on have not been started.
    pub first_new: StageId,
    /// How many sources are not auxiliary.
    pub primaries: usize,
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
    pub valve: Option<crate::engine::stage::Valve>,
    /// What the builder of the graph has noted about it. The engine only keeps that.
    #[allow(dead_code, reason = "only pipeline files have notes")]
    pub note: Option<Arc<dyn std::any::Any + Send + Sync>>,
    pub assigns_watermarks: bool,
    /// Why it must not be in a loop.
    pub loop_objection: Option<&'static str>,
    /// What no other stage may have, in this run or another, and on which server that is.
    pub claim: Option<(String, String)>,
    pub checkpointing: Checkpointing,
    /// It has been started, so its options are fixed.
    pub live: bool,
    /// As a join, it holds lanes back for raised signals as it does for injected ones.
    pub aligns_raised: bool,
    /// A new input may take the place of a removed one.
    pub reuses_inputs: bool,
    /// Mistakes in the calls that added or configured it.
    pub faults: Vec<String>,
    /// It is greater than the ranks of its producers. The stages of a loop share one.
    pub rank: u128,
    /// The stages of the loop that it is in, in order. Loops that share a stage are one.
    pub cycle: Option<Arc<[StageId]>>,
    pub upstream: Upstream,
    /// It is a join, or has at some time been above one.
    pub leads_to_join: bool,
}

/// What holds of a stage, or of any above it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Upstream {
    /// It is a source that may run until a shutdown.
    pub is_endless: bool,
    /// It waits for a shutdown, or for the other sources' end.
    pub lingers: bool,
    pub has_checkpoints: bool,
    /// It is a source that does not go on from the last commit. A lookup's table does not count.
    pub is_not_replayed: bool,
}

impl BitOr for Upstream {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            is_endless: self.is_endless | other.is_endless,
            lingers: self.lingers | other.lingers,
            has_checkpoints: self.has_checkpoints | other.has_checkpoints,
            is_not_replayed: self.is_not_replayed | other.is_not_replayed,
        }
    }
}

/// `field`, or `field[member]` in a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortName {
    pub field: &'static str,
    pub member: Option<usize>,
}

impl From<&'static str> for PortName {
    fn from(field: &'static str) -> Self {
        Self { field, member: None }
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field)?;
        self.member.map_or(Ok(()), |member| write!(f, "[{member}]"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    Stage { sync: bool, has_feed: bool, of_type: TypeId },
    Sender,
    Receiver,
}

#[derive(Clone)]
pub(crate) struct InPort {
    pub name: PortName,
    pub slot: Slot,
    pub item: ItemType,
    pub pulled: bool,
    pub untimed: bool,
    pub from: Option<PortId>,
    pub queue: Arc<InputQueue>,
    /// A removed input ends, and keeps its number.
    pub removed: bool,
    /// Its producer's. With a copy here, a wide join need not look at its producers.
    pub upstream: Upstream,
    /// These two are as in its producer's output.
    pub closes_loop: bool,
    pub is_entangled: bool,
}

impl InPort {
    pub fn new(name: PortName, slot: Slot, item: ItemType, role: Role) -> Self {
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
            upstream: Upstream::default(),
            closes_loop: false,
            is_entangled: false,
        }
    }

    pub fn carries_signals(&self) -> bool {
        self.from.is_some() && !self.pulled && !self.closes_loop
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
    /// It rises through a node's outputs, and stays as it is when others are removed.
    pub number: usize,
    pub name: PortName,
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
    pub closes_loop: bool,
    /// Its pipe is on or between cycles, whichever way their pipes point.
    pub is_entangled: bool,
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

impl Node {
    /// Returns the output's number.
    pub fn add_output(
        &mut self,
        name: PortName,
        slot: Slot,
        item: ItemType,
        role: Role,
        pipe: PipeRef,
    ) -> usize {
        let number = self.outputs.last().map_or(0, |last| last.number + 1);
        self.outputs.push(OutPort {
            number,
            name,
            slot,
            item,
            optional: matches!(role, Role::Output { optional: true, .. }),
            essential: matches!(role, Role::Output { essential: true, .. }),
            aside: false,
            capacity: None,
            pipe,
            to: None,
            fuses: true,
            live: false,
            removed: false,
            closes_loop: false,
            is_entangled: false,
        });
        number
    }

    pub fn output(&self, number: usize) -> Option<&OutPort> {
        Some(&self.outputs[self.place_of(number)?])
    }

    fn place_of(&self, number: usize) -> Option<usize> {
        let is_in_place = self.outputs.get(number).is_some_and(|it| it.number == number);
        let search = || self.outputs.binary_search_by_key(&number, |it| it.number).ok();
        if is_in_place { Some(number) } else { search() }
    }

    /// Whether signals reach it on several lanes. One that an edit has removed may still be draining.
    pub fn is_join(&self) -> bool {
        self.inputs.iter().filter(|input| !input.pulled && !input.closes_loop).nth(1).is_some()
    }

    /// Whether injected signals enter here, and a shutdown stops its feeds.
    pub fn is_source(&self) -> bool {
        self.kind != NodeKind::Receiver && !self.inputs.iter().any(InPort::carries_signals)
    }

    /// Whether it can be part of a deadlock.
    pub fn is_entangled(&self) -> bool {
        self.inputs.iter().any(|it| it.is_entangled)
            || self.outputs.iter().any(|it| it.is_entangled)
    }

    pub fn shares_a_loop_with(&self, other: &Self) -> bool {
        self.cycle.as_ref().zip(other.cycle.as_ref()).is_some_and(|(a, b)| a[0] == b[0])
    }

    /// Whether it is the stage `name`, or within the composite of that name.
    pub fn is_part_of(&self, name: &str) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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

impl Topology {
    /// The nodes that have not been started.
    pub fn added(&self) -> impl Iterator<Item = (&StageId, &Node)> {
        self.nodes.range(self.first_new..)
    }

    /// Makes the changes part of the running graph, whose `copies` are emptied so that it can be
    /// changed in place. What it returns may run a user's `Drop`.
    pub fn settle(&mut self, copies: [&mut Self; 2]) -> impl Sized + use<> {
        let leftovers = copies.map(|copy| {
            let Self { removed, binder, .. } = std::mem::take(copy);
            (removed, binder)
        });
        for (_, node) in self.nodes.removed() {
            self.names.remove(&node.name);
            node.claim.iter().for_each(|claim| _ = self.claims.remove(claim));
        }
        for (&id, node) in self.nodes.changed_mut() {
            if !std::mem::replace(&mut node.live, true) {
                self.names.insert(node.name.clone(), id);
                node.claim.iter().for_each(|claim| self.claims.insert(claim.clone(), id));
            }
            node.outputs.iter_mut().for_each(|output| output.live = true);
        }
        self.first_new = self.next_id;
        self.added_names.clear();
        drop((self.names.settle(), self.claims.settle()));
        drop((self.composites.settle(), self.unnamed.settle(), self.opaque.settle()));
        (leftovers, self.nodes.settle(), self.replicas.settle())
    }

    /// Whether a signal of `origin` may yet be raised, or may be under way.
    pub fn has(&self, origin: Origin) -> bool {
        !matches!(origin, Origin::Raised(stage) if self.raised_by(stage).is_none())
    }

    pub fn raised_by(&self, stage: StageId) -> Option<&Arc<SignalLog>> {
        let removed = || self.removed.get(&stage).map(|origin| &origin.raised);
        self.nodes.get(&stage).map(|node| &node.raised).or_else(removed)
    }

    pub fn node_mut(&mut self, id: StageId) -> &mut Node {
        self.nodes.get_mut(&id).expect("links and ports go with their node")
    }

    pub fn input(&self, id: PortId) -> &InPort {
        &self.nodes[&id.stage].inputs[id.port]
    }

    pub fn output(&self, id: PortId) -> &OutPort {
        self.nodes[&id.stage].output(id.port).expect("the node has the output")
    }

    pub fn input_mut(&mut self, id: PortId) -> Option<&mut InPort> {
        self.nodes.get_mut(&id.stage)?.inputs.get_mut(id.port)
    }

    pub fn output_mut(&mut self, id: PortId) -> Option<&mut OutPort> {
        let node = self.nodes.get_mut(&id.stage)?;
        node.place_of(id.port).map(|place| &mut node.outputs[place])
    }

    /// Every output, connected or not.
    pub fn outputs(&self) -> impl Iterator<Item = (PortId, &OutPort)> {
        self.nodes.iter().flat_map(|(&stage, node)| {
            node.outputs.iter().map(move |out| (PortId { stage, port: out.number }, out))
        })
    }

    /// Every connected pipe, as its output and its input.
    pub fn links(&self) -> impl Iterator<Item = (PortId, PortId)> {
        self.outputs().filter_map(|(from, output)| Some((from, output.to?)))
    }

    /// The pipe of an output, as `stage.port -> stage.port`.
    pub fn pipe_name(&self, from: PortId) -> String {
        self.name_pipe(&self.nodes[&from.stage], self.output(from))
    }

    /// The same, also for a `producer` that has been removed.
    pub fn name_pipe(&self, producer: &Node, output: &OutPort) -> String {
        let start = format!("{}.{}", producer.name, output.name);
        match output.to.and_then(|to| Some((self.nodes.get(&to.stage)?, to.port))) {
            Some((consumer, port)) => {
                format!("{start} -> {}.{}", consumer.name, consumer.inputs[port].name)
            }
            None => start,
        }
    }
}
