//! The questions about a file's graph on which the saving of its state depends.

use std::cell::OnceCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::spec::{Spec, StageSpec};
use super::unit::{Assembly, Unit};
use crate::config::Recovery;
use crate::engine::graph::{Node, Saving, StageId, Topology};
use crate::engine::stage::Extent;

pub(super) type Ids = BTreeSet<StageId>;

pub(super) struct Flows<'a> {
    pub topology: &'a Topology,
    /// The stage of the file that a node is part of. A hub is part of none.
    stages: BTreeMap<StageId, (&'a StageSpec, &'a Unit)>,
    looped: OnceCell<Ids>,
}

impl<'a> Flows<'a> {
    pub fn new(topology: &'a Topology, spec: &'a Spec, assembly: &'a Assembly) -> Self {
        let by_name: BTreeMap<_, _> = spec.stages.iter().map(|it| (&*it.name, it)).collect();
        let stage = |(&id, node): (&StageId, &Node)| {
            let stage = *by_name.get(topology.label(&node.name))?;
            Some((id, (stage, assembly.units.get(&stage.name)?)))
        };
        Self {
            topology,
            stages: topology.nodes.iter().filter_map(stage).collect(),
            looped: OnceCell::new(),
        }
    }

    pub fn stage(&self, id: StageId) -> Option<(&'a StageSpec, &'a Unit)> {
        self.stages.get(&id).copied()
    }

    pub fn name(&self, id: StageId) -> &'a str {
        self.topology.label(&self.topology.nodes[&id].name)
    }

    pub fn recovery(&self, id: StageId) -> Recovery {
        self.stage(id).map_or(Recovery::Unaffected, |(_, unit)| unit.recovery)
    }

    /// Whether it is part of a sink that commits with the checkpoint.
    pub fn commits(&self, id: StageId) -> bool {
        let Some((stage, unit)) = self.stage(id) else { return false };
        // Until it has connected, such a stage may be a stand-in.
        let by_its_node = self.topology.nodes[&id].checkpointing.saving == Saving::UntilCommitted
            && !stage.info.connects;
        stage.options.saved != Some(false)
            && (unit.recovery == Recovery::Exact
                || (unit.recovery == Recovery::Unknown && by_its_node))
    }

    pub fn all(&self, is_wanted: impl Fn(StageId, &Node) -> bool) -> Ids {
        self.topology.nodes.iter().filter(|(id, it)| is_wanted(**id, it)).map(|it| *it.0).collect()
    }

    /// The stages that send to `id`: to the tables that it looks things up in, or else to the rest.
    pub fn producers(&self, id: StageId, of_tables: bool) -> impl Iterator<Item = StageId> + 'a {
        let inputs =
            self.topology.nodes[&id].inputs.iter().filter(move |it| it.untimed == of_tables);
        inputs.filter_map(|input| Some(input.from?.stage))
    }

    fn consumers(&self, id: StageId) -> impl Iterator<Item = StageId> + 'a {
        let topology = self.topology;
        let inputs = topology.nodes[&id].outputs.iter().filter_map(|output| output.to);
        inputs.filter(|&to| !topology.input(to).untimed).map(|to| to.stage)
    }

    /// For each of `starts` and each stage that their records reach, one of those that it is below.
    /// A table's rows reach nothing.
    pub fn below(&self, starts: impl IntoIterator<Item = StageId>) -> BTreeMap<StageId, StageId> {
        spread(starts, |id| self.consumers(id).collect())
    }

    pub fn above(&self, starts: impl IntoIterator<Item = StageId>) -> Ids {
        spread(starts, |id| self.producers(id, false).collect()).into_keys().collect()
    }

    /// The sets of stages that records pass between.
    pub fn regions(&self) -> Vec<Ids> {
        let (mut regions, mut seen) = (Vec::new(), Ids::new());
        for &id in self.topology.nodes.keys() {
            if !seen.contains(&id) {
                let next = |id| self.consumers(id).chain(self.producers(id, false)).collect();
                let region: Ids = spread([id], next).into_keys().collect();
                seen.extend(&region);
                regions.push(region);
            }
        }
        regions
    }

    /// Whether it is in a loop, or below one.
    pub fn is_in_a_loop(&self, id: StageId) -> bool {
        self.looped
            .get_or_init(|| {
                let mut waiting: BTreeMap<_, _> = self
                    .topology
                    .nodes
                    .iter()
                    .map(|(&id, it)| (id, it.predecessors().count()))
                    .collect();
                let mut due: Vec<_> =
                    waiting.iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect();
                waiting.retain(|_, count| *count > 0);
                while let Some(id) = due.pop() {
                    for next in self.topology.nodes[&id].successors() {
                        waiting.entry(next).and_modify(|count| *count -= 1);
                        if waiting.get(&next) == Some(&0) {
                            waiting.remove(&next);
                            due.push(next);
                        }
                    }
                }
                waiting.into_keys().collect()
            })
            .contains(&id)
    }

    /// Whether it is a source that a later run would read from the start, unless it saves.
    pub fn rereads(&self, id: StageId) -> bool {
        let node = &self.topology.nodes[&id];
        let has_an_end = node.extent == Extent::Finite && !node.auxiliary;
        node.is_source()
            && !node.checkpointing.acknowledges
            && (has_an_end || self.recovery(id) == Recovery::Rereads)
    }
}

fn spread(
    starts: impl IntoIterator<Item = StageId>,
    next: impl Fn(StageId) -> Vec<StageId>,
) -> BTreeMap<StageId, StageId> {
    let mut due: Vec<_> = starts.into_iter().map(|id| (id, id)).collect();
    let mut reached = BTreeMap::new();
    while let Some((id, start)) = due.pop() {
        if let Entry::Vacant(place) = reached.entry(id) {
            place.insert(start);
            due.extend(next(id).into_iter().map(|id| (id, start)));
        }
    }
    reached
}
