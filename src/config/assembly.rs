//! Making a draft follow a file. Loading is the same as an edit of an empty pipeline.
//!
//! A port that several links share gets a *hub*: a broadcast after an output, a merge before an
//! input. Hubs keep no state, so one whose links change is simply replaced.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::build::{Build, End};
use super::known_fields::{self, KnownFields};
use super::options::OnError;
use super::outline::ERRORS;
use super::registry::Recipe;
use super::resources::Resources;
use super::spec::{Spec, StageSpec};
use super::unit::{self, PortName, Unit};
use super::{Error, Outline, PipelineFile, Problem, Registry};
use crate::engine::graph::PortId;
use crate::prelude::*;
use crate::record::Record;
use crate::stages::files::place::{Identity, identity};
use crate::stages::{Distribute, Merge};

/// What a pipeline has been given of a file.
#[derive(Clone, Default)]
pub(crate) struct Assembly {
    pub units: BTreeMap<String, Unit>,
    pub hubs: BTreeMap<String, Unit>,
    /// From each output to its input.
    pub pipes: BTreeMap<PortName, PortName>,
    pub outline: Outline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hub {
    Tee,
    Merge,
    /// In place of a tee with no branch.
    Alarm,
}

impl Hub {
    fn fingerprint(self, peers: &[PortName]) -> String {
        format!("{self:?} {}", peers.join(" "))
    }
}

/// A file whose new and changed stages are ready to be built.
pub(crate) struct Prepared {
    pub spec: Spec,
    pub resources: Resources,
    path: Option<PathBuf>,
    /// By stage, with the fingerprint.
    recipes: HashMap<String, (Arc<dyn Recipe>, String)>,
}

impl Prepared {
    /// With `is_check` it reaches nothing outside.
    pub async fn new(
        file: &PipelineFile,
        registry: &Registry,
        running: Option<(&Assembly, &Resources)>,
        is_check: bool,
    ) -> Result<Self, Error> {
        let mut spec = Spec::of(file, registry)?;
        super::gpu_chains::fuse(&mut spec);
        let mut resources = Resources::read(file, running.map(|(_, resources)| resources))?;
        if !is_check {
            resources.connect().await?;
        }
        let (mut recipes, mut problems, with_errors) =
            (HashMap::new(), Vec::new(), spec.with_errors_read());
        for stage in &spec.stages {
            let sorts_errors =
                stage.options.replicas.is_some() && with_errors.contains(&*stage.name);
            let is_muted = spec.exploration.as_ref().is_some_and(|it| it.mutes(stage));
            let fingerprint = format!("{} {sorts_errors} {is_muted}", stage.fingerprint());
            let old = running.and_then(|(assembly, _)| assembly.units.get(&stage.name));
            if old.is_none_or(|old| old.fingerprint != fingerprint) {
                let recipe = unit::prepare(stage, &resources, is_check || is_muted).await;
                let stand_in = || Arc::new(unit::StandIn(Arc::clone(&stage.info))) as _;
                match recipe.map(|recipe| if is_muted { stand_in() } else { recipe }) {
                    Ok(recipe) => drop(recipes.insert(stage.name.clone(), (recipe, fingerprint))),
                    Err(problem) => problems.push(stage.blame(problem)),
                }
            }
        }
        Error::unless_empty(problems)?;
        for StageSpec { name, fields, .. } in &mut spec.stages {
            if let Some((recipe, _)) = recipes.get(name) {
                *fields = KnownFields::new(name, recipe.output_fields());
            } else if let Some((assembly, _)) = running {
                *fields = assembly.units[name].fields.clone();
            }
        }
        Ok(Self { spec, resources, path: file.path.clone(), recipes })
    }

    pub fn recipe(&self, stage: &str) -> Option<Arc<dyn Recipe>> {
        self.recipes.get(stage).map(|(recipe, _)| Arc::clone(recipe))
    }

    /// Changes `p`, which has `old`. Also gives the ends of the new `input` and `output` stages.
    pub fn assemble(
        &self,
        p: &Pipeline,
        old: &Assembly,
    ) -> Result<(Assembly, BTreeMap<String, End>), Error> {
        let stages: HashMap<_, _> =
            self.spec.stages.iter().map(|stage| (&stage.name, stage)).collect();
        let mut new = Assembly::default();
        for (name, unit) in &old.units {
            if stages.contains_key(name) && !self.recipes.contains_key(name) {
                new.units.insert(name.clone(), unit.clone());
            } else {
                p.draft.lock().remove(name);
            }
        }
        self.resources.install(p)?;
        let (mut ends, mut problems, with_errors) =
            (BTreeMap::new(), Vec::new(), self.spec.with_errors_read());
        for stage in &self.spec.stages {
            let Some((recipe, fingerprint)) = self.recipes.get(&stage.name) else { continue };
            match unit::build(
                p,
                stage,
                Arc::clone(recipe),
                &self.resources,
                with_errors.contains(&*stage.name),
                self.spec.exploration.as_ref(),
            ) {
                Ok((unit, end)) => {
                    new.units.insert(
                        stage.name.clone(),
                        Unit { fingerprint: fingerprint.clone(), ..unit },
                    );
                    ends.extend(end.map(|end| (stage.name.clone(), end)));
                }
                Err(problem) => problems.push(stage.blame(problem)),
            }
        }
        Error::unless_empty(problems)?;
        for stage in &self.spec.stages {
            new.units.entry(stage.name.clone()).and_modify(|unit| {
                (unit.capacity, unit.digest) = (stage.options.capacity, stage.stable_digest());
            });
        }
        new.outline = Outline::of(&self.spec, &new.units)?;
        Error::unless_empty(self.check_files(&new.units))?;
        // The stages that run already follow once the edit has succeeded.
        known_fields::connect(&self.spec, &new.outline.links, |it| self.recipes.contains_key(it));
        self.route(p, old, &mut new);
        self.connect(p, old, &new);
        Ok((new, ends))
    }

    /// No file may be written that is also read, or written by another stage.
    fn check_files(&self, units: &BTreeMap<String, Unit>) -> Vec<Problem> {
        if units.values().all(|unit| unit.writes.is_empty()) {
            return Vec::new();
        }
        let mut taken = self.files_read(units);
        let stages = self.spec.stages.iter();
        let written = stages
            .flat_map(|stage| units[&stage.name].writes.iter().map(move |path| (stage, path)));
        let clash = |(stage, path): (&StageSpec, &PathBuf)| {
            let by = taken.insert(identity(path)?, format!("`{}` writes too", stage.name))?;
            let why = format!("it would write over `{}`, which {by}", path.display());
            let problem = Problem::of_setting("path", why).with_help("give it a file of its own");
            Some(stage.blame(problem))
        };
        written.filter_map(clash).collect()
    }

    /// The files that the run needs as they are, each with the words to follow a "which".
    pub fn files_read(&self, units: &BTreeMap<String, Unit>) -> HashMap<Identity, String> {
        let read = units.iter().flat_map(|(name, unit)| {
            unit.reads.iter().map(move |path| (path.clone(), format!("`{name}` reads")))
        });
        let own = self.path.iter().map(|path| (path.clone(), "is the pipeline file".to_owned()));
        let stores = self.resources.files().into_iter().map(|path| (path, "is a store".to_owned()));
        read.chain(own)
            .chain(stores)
            .filter_map(|(path, by)| Some((identity(&path)?, by)))
            .collect()
    }

    /// Works out the pipes, and puts in the hubs that they need.
    fn route(&self, p: &Pipeline, old: &Assembly, new: &mut Assembly) {
        let (mut consumers, mut producers) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for link in &new.outline.links {
            let (from, to) = (&new.units[&link.from], &new.units[&link.to]);
            let Some((_, input)) = to.inputs.iter().find(|(name, _)| *name == link.input) else {
                continue;
            };
            let named = from
                .outputs
                .iter()
                .filter(|(name, ..)| *name == link.output)
                .map(|(_, port, _)| port);
            let errors = from.errors.iter().filter(|_| link.output == ERRORS);
            let all = producers.entry(input.clone()).or_default();
            for output in named.chain(errors) {
                consumers.entry(output.clone()).or_default().push(input.clone());
                all.push(output.clone());
            }
        }
        for unit in new.units.values().filter(|_| self.spec.exploration.is_some()) {
            let outputs =
                unit.outputs.iter().filter(|(name, ..)| !unit.item_types.contains_key(name));
            for output in outputs.map(|(_, port, _)| port).chain(&unit.errors) {
                consumers.entry(output.clone()).or_default();
            }
        }
        let alarmed = self.alarmed(new);
        let tees = consumers.iter().filter(|(_, to)| to.len() != 1).map(|(port, to)| {
            (port, to, if to.is_empty() && alarmed.contains(port) { Hub::Alarm } else { Hub::Tee })
        });
        let merges = producers.iter().filter(|(_, from)| from.len() != 1);
        let wanted: BTreeMap<_, _> = (tees
            .chain(merges.map(|(port, from)| (port, from, Hub::Merge))))
        .map(|(port, peers, kind)| (hub_name(port, kind != Hub::Merge), (peers, kind)))
        .collect();

        for (name, hub) in &old.hubs {
            if wanted
                .get(name)
                .is_some_and(|(peers, kind)| kind.fingerprint(peers) == hub.fingerprint)
            {
                new.hubs.insert(name.clone(), hub.clone());
            } else {
                p.draft.lock().remove(name);
            }
        }
        for (name, (peers, kind)) in wanted {
            new.hubs.entry(name).or_insert_with_key(|name| self.hub(p, name, peers, kind));
        }

        let hub = |port, is_tee| new.hubs.get(&hub_name(port, is_tee));
        for (output, inputs) in &consumers {
            new.pipes
                .extend(hub(output, true).map(|tee| (output.clone(), tee.inputs[0].1.clone())));
            for (index, input) in inputs.iter().enumerate() {
                let from = hub(output, true).map_or(output, |tee| &tee.outputs[index].1);
                let place = producers[input]
                    .iter()
                    .position(|producer| producer == output)
                    .unwrap_or_default();
                let to = hub(input, false).map_or(input, |merge| &merge.inputs[place].1);
                new.pipes.insert(from.clone(), to.clone());
            }
        }
        for input in producers.keys() {
            new.pipes
                .extend(hub(input, false).map(|merge| (merge.outputs[0].1.clone(), input.clone())));
        }
    }

    /// While exploring with a real sink: the `errors` whose records would end any other run.
    fn alarmed(&self, new: &Assembly) -> HashSet<PortName> {
        let writes = self.spec.exploration.as_ref().is_some_and(|it| it.writes);
        let strict =
            self.spec.stages.iter().filter(|it| writes && it.options.on_error == OnError::Fail);
        strict.flat_map(|stage| new.units[&stage.name].errors.clone()).collect()
    }

    fn hub(&self, p: &Pipeline, name: &str, peers: &[PortName], kind: Hub) -> Unit {
        let first = p.draft.lock().topology.next_id;
        let mut cx = Build::new(p, name, &self.spec.stages[0].span.source, &self.resources);
        let outputs = match (kind, peers.len()) {
            (Hub::Alarm, _) => {
                super::exploration::add_alarm(cx.input());
                Vec::new()
            }
            (Hub::Tee, 0) => {
                let _ = cx.input().for_each(drop);
                Vec::new()
            }
            (Hub::Tee, count) => cx.input().distribute(count, Distribute::broadcast()),
            // Only the errors of stages that have none lead here. It stays open for an edit to rewire.
            (Hub::Merge, 0) => vec![p.stream(futures::stream::pending::<Record>()).auxiliary()],
            (Hub::Merge, count) => {
                vec![p.merge((0..count).map(|_| cx.input()).collect::<Vec<_>>(), Merge::fair())]
            }
        };
        outputs.into_iter().for_each(|flow| cx.output(flow));
        let parts = cx.finish();
        let mut draft = p.draft.lock();
        let nodes = first..draft.topology.next_id;
        unit::name_if_alone(&mut draft, nodes.clone(), name);
        let topology = &draft.topology;
        let input =
            |(port, to): (String, PortId)| (port, format!("{name}.{}", topology.input(to).name));
        let output = |(port, from): (String, PortId)| {
            (port, format!("{name}.{}", topology.output(from).name), false)
        };
        let (inputs, outputs) = (
            parts.inputs.into_iter().map(input).collect(),
            parts.outputs.into_iter().map(output).collect(),
        );
        Unit { fingerprint: kind.fingerprint(peers), inputs, outputs, nodes, ..Unit::default() }
    }

    fn connect(&self, p: &Pipeline, old: &Assembly, new: &Assembly) {
        let draft = &mut *p.draft.lock();
        for output in
            old.pipes.keys().filter(|output| old.pipes.get(*output) != new.pipes.get(*output))
        {
            draft
                .topology
                .find_output(output)
                .into_iter()
                .for_each(|from| draft.unlink_output(from));
        }
        for (output, input) in &new.pipes {
            let ends = draft
                .topology
                .find_output(output)
                .and_then(|from| Ok((from, draft.topology.find_input(input)?)));
            if let Some((from, to)) =
                draft.note(ends).filter(|&(from, to)| draft.topology.output(from).to != Some(to))
            {
                draft.unlink_output(from);
                draft.unlink_input(to);
                draft.link(from, to);
            }
        }
        for stage in &self.spec.stages {
            for (_, output, _) in &new.units[&stage.name].outputs {
                let Some(output) = draft
                    .topology
                    .find_output(output)
                    .ok()
                    .and_then(|from| draft.topology.output_mut(from))
                else {
                    continue;
                };
                // A stage that has just been built may have chosen a capacity of its own.
                if stage.options.capacity.is_some()
                    || old
                        .units
                        .get(&stage.name)
                        .is_some_and(|old| old.capacity.is_some() && output.live)
                {
                    output.capacity =
                        stage.options.capacity.or(new.units[&stage.name].own_capacity);
                }
            }
        }
    }
}

/// It is beside the port's node, and no part of the stage that this belongs to.
fn hub_name(port: &PortName, is_tee: bool) -> String {
    format!("{}#{}", port.replace(['.', '/'], ":"), if is_tee { "tee" } else { "merge" })
}
