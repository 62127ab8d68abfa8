//! What the stages of a file have become in a graph.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::Pipeline;
use crate::config::document::outline::ERRORS;
use crate::config::registry::build::Parts;
use crate::config::{KnownFields, Outline, Recovery};
use crate::engine::graph::{Draft, Node, PortId, Saving, StageId, split_scope};
use crate::engine::stage::Extent;
use crate::extend::Valve;
use crate::record::Record;
use crate::stages::event_time::{self, Plan, Tag, Ticks, Timeline};
use crate::stages::files::place::identity;

/// A port as `node.port`. Unlike an id, that survives the rebuilding of a set of replicas.
pub(crate) type PortName = String;

/// What a pipeline has been given of a file.
#[derive(Clone, Default)]
pub(crate) struct Assembly {
    pub units: BTreeMap<String, Unit>,
    pub hubs: BTreeMap<String, Unit>,
    /// From each output to its input.
    pub pipes: BTreeMap<PortName, PortName>,
    pub outline: Outline,
    pub ticks: Ticks,
    /// By stage and input.
    pub plans: Vec<(String, String, Plan)>,
    /// The sources with parts that a stage follows, each with whether it may merge them.
    pub followed: BTreeMap<String, bool>,
}

impl Assembly {
    /// Takes the `chosen` stages out of it, and out of `p`.
    pub fn remove_units(&mut self, p: &Pipeline, chosen: impl Fn(&String) -> bool) {
        self.units.keys().filter(|name| chosen(name)).for_each(|it| _ = p.draft.lock().remove(it));
        self.units.retain(|name, _| !chosen(name));
    }
}

/// The nodes of one stage or hub, and their ports.
#[derive(Clone, Default)]
pub(crate) struct Unit {
    pub fingerprint: String,
    /// What a profile knows it by.
    pub digest: String,
    /// Differs if it may give other records.
    pub meaning: u64,
    pub reset: Option<String>,
    pub inputs: Vec<(String, PortName)>,
    /// Each with whether it may be left unread.
    pub outputs: Vec<(String, PortName, bool)>,
    pub errors: Vec<PortName>,
    pub nodes: Range<StageId>,
    /// As the file gives it.
    pub capacity: Option<usize>,
    pub replicas: Option<usize>,
    /// What the stage type chose for its first output.
    pub own_capacity: Option<usize>,
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    pub appends: bool,
    /// It is a source that ends by itself, or when the others have.
    pub has_end: bool,
    pub is_end: bool,
    pub is_stateful: bool,
    pub type_name: String,
    pub recovery: Recovery,
    pub contends_for: Vec<String>,
    pub uses_resources: bool,
    /// The stages whose work it has taken over. `None` if it is one of those itself.
    pub absorbed: Option<Vec<String>>,
    pub fields: KnownFields,
    pub item_types: BTreeMap<String, String>,
    pub timing: Timing,
}

/// What a stage means to event time.
#[derive(Clone, Default)]
pub(crate) struct Timing {
    pub timeline: Timeline,
    pub streams: Option<event_time::Parts>,
    /// `Some` if its results have an order of their own, and the greatest if that is none.
    pub disorder: Option<Duration>,
    pub sends_watermarks: bool,
    /// Records may overtake each other in it.
    pub reorders: bool,
    /// It may wait for one input while another is full.
    pub waits: bool,
    /// The inputs whose records do not pass.
    pub tables: Vec<String>,
    /// For a source.
    pub valve: Option<Valve>,
    /// For the hub that tags a port's records.
    pub tag: Option<Arc<Tag>>,
}

impl Unit {
    /// Describes the `nodes` that have been built for `name`.
    pub fn new(draft: &mut Draft, name: &str, nodes: Range<StageId>, parts: Parts) -> Self {
        name_if_alone(draft, nodes.clone(), name);
        let Parts { inputs, outputs, errors, reads, writes, appends, contends_for, .. } = parts;
        let topology = &draft.topology;
        let path = |at: PortId, port| format!("{}.{port}", topology.nodes[&at.stage].name);
        let input = |to| path(to, topology.input(to).name);
        let output = |from| path(from, topology.output(from).name);
        let taken = inputs.iter().map(|(name, to)| (name, topology.input(*to).item));
        let sent = outputs.iter().map(|(name, from)| (name, topology.output(*from).item));
        let items = taken.chain(sent).filter(|(_, item)| item.id != TypeId::of::<Record>());
        let any =
            |has: fn(&Node) -> bool| topology.nodes.range(nodes.clone()).any(|(_, it)| has(it));
        let tables = inputs.iter().filter(|(_, to)| topology.input(*to).untimed);
        let holds = any(|node| node.checkpointing.sends_old_items);
        Self {
            timing: Timing {
                timeline: parts.timeline,
                streams: parts.streams,
                disorder: parts.disorder.or(holds.then_some(Duration::MAX)),
                sends_watermarks: parts.sends_watermarks,
                waits: any(|node| node.checkpointing.input_rule.is_some()),
                tables: tables.map(|(name, _)| name.clone()).collect(),
                ..Timing::default()
            },
            item_types: items.map(|(name, item)| (name.clone(), item.name.to_owned())).collect(),
            own_capacity: outputs.first().and_then(|(_, from)| topology.output(*from).capacity),
            inputs: inputs.into_iter().map(|(name, to)| (name, input(to))).collect(),
            outputs: outputs
                .into_iter()
                .map(|(name, from)| (name, output(from), topology.output(from).optional))
                .collect(),
            errors: errors.into_iter().map(output).collect(),
            has_end: topology.nodes.range(nodes.clone()).any(|(_, node)| {
                node.inputs.is_empty() && (node.extent == Extent::Finite || node.auxiliary)
            }),
            is_stateful: topology
                .nodes
                .range(nodes.clone())
                .any(|(_, it)| it.checkpointing.saving != Saving::Nothing),
            nodes,
            reads,
            writes,
            appends,
            contends_for,
            uses_resources: parts.uses_resources.into_inner(),
            ..Self::default()
        }
    }

    pub fn has_the_files_of(&self, other: &Self) -> bool {
        let files =
            |it: &Self| Vec::from_iter(it.reads.iter().chain(&it.writes).map(|it| identity(it)));
        files(self) == files(other)
    }

    /// Whether it is a source that takes over the position of the one that it replaces.
    pub fn goes_on_from(&self, old: &Self) -> bool {
        let is_alike = self.meaning == old.meaning && self.has_the_files_of(old);
        (self.inputs.is_empty() && self.is_stateful && old.is_stateful)
            && self.has_end == old.has_end
            && (is_alike || !self.has_end)
    }

    /// The ports that make up an output. Only `errors` can have several.
    pub fn ports_of(&self, output: &str) -> impl Iterator<Item = &PortName> {
        let named = self.outputs.iter().filter(move |(name, ..)| name == output);
        named.map(|(_, port, _)| port).chain(self.errors.iter().filter(move |_| output == ERRORS))
    }
}

/// A stage that became one node is that node, and no composite.
fn name_if_alone(draft: &mut Draft, nodes: Range<StageId>, name: &str) {
    let ids: Vec<_> = draft.topology.nodes.range(nodes).map(|(&id, _)| id).take(2).collect();
    if let [id] = ids[..] {
        let node = draft.node(id);
        (node.name, node.scope) = (name.to_owned(), split_scope(name).0.to_owned());
        draft.topology.composites.remove(&name.to_owned());
    }
}
