//! The stages of a file, one at a time, for a program to wire.

use std::any::TypeId;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::Compiled;
use crate::config::assembly::prepared::Prepared;
use crate::config::assembly::spec::StageSpec;
use crate::config::assembly::stage;
use crate::config::assembly::unit::{Assembly, Unit};
use crate::config::registry::blocks;
use crate::config::registry::stage_type::Recipe;
use crate::config::{Error, Loaded, PipelineFile, Problem, Registry};
use crate::engine::graph::Topology;
use crate::engine::graph::{PortId, StageRef};
use crate::extend::{HashSet, Saving};
use crate::prelude::*;
use crate::record::Record;
use crate::stages::Merge;
use crate::sync::Mutex;

/// Adds the stages of a file, with their settings and options, to a pipeline that you wire.
///
/// A [`stock`](Self::stock) stage is the one that checking the file has built. Only one that is given
/// Rust of its own is built again.
///
/// ```
/// use teejoin::config::compiled::Stages;
/// use teejoin::config::{PipelineFile, Registry};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let text = "version: 1
/// stages:
///   source: { type: values, records: [{ n: 1 }, { n: 2 }] }
///   drop: { type: discard, inputs: [source] }";
/// let stages = Stages::open(&Registry::new(), &PipelineFile::parse("two.yaml", text)?).await?;
/// let count = stages.stock("source")?.output()?.count();
/// stages.into_pipeline().run().await?;
/// assert_eq!(count.get()?, 2);
/// # Ok(()) }
/// ```
pub struct Stages {
    pipeline: Pipeline,
    prepared: Prepared,
    with_errors_read: HashSet<String>,
    /// The stages that checking has built, and that have not been asked for yet.
    unclaimed: Mutex<Assembly>,
}

impl Stages {
    /// Checks the file and makes its connections.
    pub async fn open(registry: &Registry, file: &PipelineFile) -> Result<Self, Error> {
        let Loaded { pipeline, prepared, assembly, .. } = registry.load(file).await?;
        let mut draft = pipeline.draft.lock();
        for output in assembly.pipes.keys() {
            let from = draft.topology.find_output(output).map_err(Problem::new)?;
            draft.unlink_output(from);
        }
        assembly.hubs.keys().for_each(|hub| _ = draft.remove(hub));
        drop(draft);
        let with_errors_read = prepared.spec.with_errors_read().into_iter().map(str::to_owned);
        let (with_errors_read, unclaimed) = (with_errors_read.collect(), Mutex::new(assembly));
        Ok(Self { pipeline, prepared, with_errors_read, unclaimed })
    }

    /// The pipeline, which has the file's `settings`, stores and variables.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// The same, to be run.
    pub fn into_pipeline(self) -> Pipeline {
        self.unclaimed.lock().remove_units(&self.pipeline, |_| true);
        blocks::plan(&self.pipeline.draft.lock().topology, &self.prepared.spec.settings);
        self.pipeline
    }

    /// Adds a stage as it is in the file.
    pub fn stock(&self, name: &str) -> Result<Ports, Error> {
        self.scripted(name, [])
    }

    /// Adds a stage with Rust for its scripts, in their order. `None` leaves one interpreted.
    pub fn scripted<const N: usize>(
        &self,
        name: &str,
        scripts: [Option<Compiled>; N],
    ) -> Result<Ports, Error> {
        let stage = self.find(name)?;
        if scripts.iter().all(Option::is_none)
            && let Some(unit) = self.unclaimed.lock().units.remove(name)
        {
            return Ok(self.ports(stage, unit));
        }
        let recipe =
            self.prepared.recipe(stage).ok_or_else(|| Problem::unknown("stage", name, []))?;
        self.build(stage, recipe, scripts.into())
    }

    fn find(&self, name: &str) -> Result<&StageSpec, Problem> {
        let stages = self.prepared.spec.stages.iter();
        let unknown = || Problem::unknown("stage", name, stages.clone().map(|it| it.name.as_str()));
        stages.clone().find(|stage| stage.name == name).ok_or_else(unknown)
    }

    fn build(
        &self,
        stage: &StageSpec,
        recipe: Arc<dyn Recipe>,
        compiled: Vec<Option<Compiled>>,
    ) -> Result<Ports, Error> {
        // What the loader has decided about its state holds for the stage that takes its place.
        let with_state = |topology: &Topology| {
            let parts = topology.parts_of(&stage.name).into_iter();
            parts
                .filter(|id| topology.nodes[id].checkpointing.saving != Saving::Nothing)
                .collect::<Vec<_>>()
        };
        let decided: Vec<_> = {
            let topology = &self.pipeline.draft.lock().topology;
            with_state(topology).iter().map(|id| topology.nodes[id].checkpointing.clone()).collect()
        };
        self.unclaimed.lock().remove_units(&self.pipeline, |name| *name == stage.name);
        let mut resources = self.prepared.resources.clone();
        resources.compiled = compiled;
        let has_errors = self.with_errors_read.contains(&stage.name);
        let loading = &self.prepared.spec.loading;
        let (unit, _) =
            stage::build(&self.pipeline, stage, recipe, &resources, has_errors, loading)
                .map_err(|problem| stage.blame(problem))?;
        let mut draft = self.pipeline.draft.lock();
        for (id, decided) in with_state(&draft.topology).into_iter().zip(decided) {
            draft.node(id).checkpointing = decided;
        }
        drop(draft);
        Ok(self.ports(stage, unit))
    }

    fn ports(&self, stage: &StageSpec, unit: Unit) -> Ports {
        let pipeline = Pipeline::view(&self.pipeline.draft);
        let unit = AssertUnwindSafe(Unit { capacity: stage.options.capacity, ..unit });
        Ports { pipeline, name: stage.name.clone(), unit }
    }
}

/// The ports of a stage of the file. One that is connected twice fails validation.
pub struct Ports {
    pipeline: Pipeline,
    name: String,
    /// It is only read.
    unit: AssertUnwindSafe<Unit>,
}

impl Ports {
    /// The input `in`.
    pub fn input(&self) -> Result<Target<Record>, Error> {
        self.named_input("in")
    }

    /// The output `out`.
    pub fn output(&self) -> Result<Flow<Record>, Error> {
        self.named_output("out")
    }

    /// Any input.
    pub fn named_input(&self, name: &str) -> Result<Target<Record>, Error> {
        let ports = self.unit.inputs.iter().map(|(name, port)| (name.as_str(), port.as_str()));
        let topology = &self.pipeline.draft.lock().topology;
        let to = topology.find_input(self.port("input", name, ports)?).map_err(Problem::new)?;
        self.check(name, topology.input(to).item.id)?;
        Ok(Target::new(self.stage(to), to))
    }

    /// Any output but `errors`.
    pub fn named_output(&self, name: &str) -> Result<Flow<Record>, Error> {
        let ports = self.unit.outputs.iter().map(|(name, port, _)| (name.as_str(), port.as_str()));
        let flow = self.flow(name, self.port("output", name, ports)?)?;
        Ok(self.unit.capacity.into_iter().fold(flow, Flow::capacity))
    }

    /// The records `{stage, error, record}`. Unless they are taken, an error is the stage's failure.
    pub fn errors(&self) -> Result<Flow<Record>, Error> {
        let flows = self.unit.errors.iter().map(|port| self.flow("errors", port));
        let mut flows = flows.collect::<Result<Vec<_>, _>>()?;
        Ok(match flows.len() {
            0 => self.pipeline.stream(futures::stream::pending()).auxiliary(),
            1 => flows.remove(0),
            _ => self.pipeline.merge(flows, Merge::fair()),
        })
    }

    fn flow(&self, name: &str, port: &str) -> Result<Flow<Record>, Problem> {
        let topology = &self.pipeline.draft.lock().topology;
        let from = topology.find_output(port).map_err(Problem::new)?;
        self.check(name, topology.output(from).item.id)?;
        Ok(Flow::new(self.stage(from), from))
    }

    fn stage(&self, port: PortId) -> StageRef {
        StageRef { draft: self.pipeline.draft.clone(), id: port.stage }
    }

    fn port<'a>(
        &self,
        side: &str,
        name: &str,
        ports: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Result<&'a str, Problem> {
        let found = ports.clone().find(|(known, _)| *known == name).map(|(_, port)| port);
        found.ok_or_else(|| Problem::unknown(side, name, ports.map(|it| it.0)).in_stage(&self.name))
    }

    fn check(&self, port: &str, item: TypeId) -> Result<(), Problem> {
        if item == TypeId::of::<Record>() {
            return Ok(());
        }
        let why = format!("the items of `{port}` are no records");
        Err(Problem::new(why).in_stage(&self.name))
    }
}

impl fmt::Debug for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stages").finish_non_exhaustive()
    }
}

impl fmt::Debug for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ports").field(&self.name).finish()
    }
}
