//! From a file to a run, and from a changed file to an edit.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::assembly::{Assembly, Prepared, identity};
use super::build::End;
use super::outline::ERRORS;
use super::profile::Probes;
use super::resources::Resources;
use super::spec::Spec;
use super::{Error, Outline, PipelineFile, Problem, Profile, Registry};
use crate::graph::Topology;
use crate::record::Record;
use crate::sync::Mutex;
use crate::{EditReport, Fault, Pipeline, Receiver, RunHandle, Running, Sender};

impl Registry {
    /// Finds all that is wrong with a file, short of running it. It opens no input, output or
    /// connection.
    pub async fn check(&self, file: &PipelineFile) -> Result<Outline, Error> {
        let Loaded { pipeline, state, spec, .. } = self.assemble(file, true).await?;
        Error::unless_empty(
            pipeline.dry_run().await.iter().map(|fault| locate(fault, &spec)).collect(),
        )?;
        Ok(state.assembly.outline)
    }

    /// Checks a file, makes its connections, and builds its pipeline.
    pub async fn load(&self, file: &PipelineFile) -> Result<Loaded, Error> {
        self.check(file).await?;
        self.assemble(file, false).await
    }

    /// Refuses a `path` for some other output if that is the file itself, or one that a stage of it
    /// reads or writes.
    #[doc(hidden)]
    pub async fn __check_output(&self, file: &PipelineFile, path: &Path) -> Result<(), Error> {
        let (units, place) =
            (self.assemble(file, true).await?.state.assembly.units, identity(path));
        let used = units.iter().flat_map(|(name, unit)| {
            let read = unit.reads.iter().map(move |path| (path, format!("`{name}` reads")));
            read.chain(unit.writes.iter().map(move |path| (path, format!("`{name}` writes"))))
        });
        let own = file.path.iter().map(|path| (path, "is the pipeline file".to_owned()));
        let clash = own.chain(used).find(|(other, _)| place.is_some() && identity(other) == place);
        clash.map_or(Ok(()), |(_, by)| {
            Err(Error::new(format_args!("cannot write over `{}`, which {by}", path.display())))
        })
    }

    async fn assemble(&self, file: &PipelineFile, is_check: bool) -> Result<Loaded, Error> {
        let prepared = Prepared::new(file, self, None, is_check).await?;
        let p = prepared.spec.settings.pipeline();
        let (assembly, ends) = prepared.assemble(&p, &Assembly::default())?;
        let Prepared { spec, resources, .. } = prepared;
        let state = State { file: file.clone(), assembly, resources };
        Ok(Loaded { pipeline: p, registry: self.clone(), state, spec, ends, probes: None })
    }
}

/// Puts a fault of the graph at the stage of the file that it comes from.
fn locate(fault: &Fault, spec: &Spec) -> Problem {
    let is_its = |name: &str| {
        fault
            .stage()
            .and_then(|node| node.strip_prefix(name))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    match spec.stages.iter().find(|stage| is_its(&stage.name)) {
        Some(stage) => stage.blame(Problem::new(fault.message())),
        None => Problem::new(fault),
    }
}

fn refusal(error: &crate::Error, spec: &Spec) -> Error {
    let faults = error.faults().iter().map(|fault| locate(fault, spec)).collect();
    let (problem, has_ended) = (Problem::new(error), error.kind() == crate::ErrorKind::Unavailable);
    let other = if has_ended { problem.restart() } else { problem };
    Error::unless_empty(faults).err().unwrap_or_else(|| other.into())
}

#[derive(Clone)]
struct State {
    file: PipelineFile,
    assembly: Assembly,
    resources: Resources,
}

/// A file's pipeline, ready to start.
#[must_use = "a pipeline does nothing until it is started"]
pub struct Loaded {
    pipeline: Pipeline,
    registry: Registry,
    state: State,
    spec: Spec,
    ends: BTreeMap<String, End>,
    probes: Option<Arc<Probes>>,
}

impl Loaded {
    /// Has the run look at a few of each stage's records, so that [`Live::profile`] knows their
    /// size and their fields.
    pub fn profiled(self) -> Self {
        let probes = Probes::default();
        probes.attach(&self.state.assembly, &self.pipeline.draft.lock().topology);
        Self { probes: Some(Arc::new(probes)), ..self }
    }

    /// Takes the way into a stage of the type `input`.
    pub fn sender(&mut self, stage: &str) -> Result<Sender<Record>, Error> {
        match self.take_end(stage, "input", |end| matches!(end, End::Sender(_)))? {
            End::Sender(sender) => Ok(sender),
            End::Receiver(_) => unreachable!("it has been looked at"),
        }
    }

    /// Takes the way out of a stage of the type `output`.
    pub fn receiver(&mut self, stage: &str) -> Result<Receiver<Record>, Error> {
        match self.take_end(stage, "output", |end| matches!(end, End::Receiver(_)))? {
            End::Receiver(receiver) => Ok(receiver),
            End::Sender(_) => unreachable!("it has been looked at"),
        }
    }

    fn take_end(
        &mut self,
        stage: &str,
        kind: &str,
        fits: fn(&End) -> bool,
    ) -> Result<End, Problem> {
        let end = self.ends.get(stage).is_some_and(fits).then(|| self.ends.remove(stage)).flatten();
        let others = self.ends.iter().filter(|(_, end)| fits(end)).map(|(name, _)| name.as_str());
        end.ok_or_else(|| {
            Problem::unknown(&format!("untaken stage of the type `{kind}` called"), stage, others)
        })
    }

    /// Starts it on the caller's runtime. Each `input` and `output` stage must have been taken.
    pub async fn start(self) -> Result<Live, Error> {
        let Self { pipeline, registry, state, spec, ends, probes } = self;
        refuse_ends(&ends, &spec)?;
        let running = pipeline.start().await.map_err(|error| refusal(&error, &spec))?;
        if let Some(probes) = &probes {
            tokio::spawn(Arc::clone(probes).renew(running.handle()));
        }
        let (settings, state, turn) = (spec.settings, Mutex::new(state), Default::default());
        Ok(Live { running, editor: Arc::new(Editor { registry, settings, state, turn, probes }) })
    }
}

fn refuse_ends(ends: &BTreeMap<String, End>, spec: &Spec) -> Result<(), Error> {
    let why = "no program has taken its end";
    let help = "`input` and `output` are for a program that loads the file. For the standard streams, use `path: \"-\"`";
    let stages = spec.stages.iter().filter(|stage| ends.contains_key(&stage.name));
    Error::unless_empty(
        stages.map(|stage| stage.blame(Problem::new(why).with_help(help))).collect(),
    )
}

/// A file's pipeline that has started. It derefs to its [`Running`], and dropping it aborts the run.
#[must_use = "dropping this aborts the run"]
pub struct Live {
    running: Running,
    editor: Arc<Editor>,
}

struct Editor {
    registry: Registry,
    settings: super::options::PipelineSettings,
    state: Mutex<State>,
    turn: tokio::sync::Mutex<()>,
    probes: Option<Arc<Probes>>,
}

impl Editor {
    async fn apply(
        &self,
        run: &RunHandle,
        file: PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let _turn = self.turn.lock().await;
        let old = self.state.lock().clone();
        if Spec::of(&file, &self.registry)?.settings != self.settings {
            let problem =
                Problem::new("`settings` cannot change while the pipeline runs").restart();
            let section = file.root.get("settings").map(|node| &node.span);
            return Err(section.into_iter().fold(problem, Problem::at).into());
        }
        // Before any connection is made for it.
        self.registry.check(&file).await?;
        let running = Some((&old.assembly, &old.resources));
        let prepared = Prepared::new(&file, &self.registry, running, false).await?;
        let edit = run.edit().await;
        let (assembly, _) = prepared.assemble(&edit, &old.assembly)?;
        Error::unless_empty(super::hazards::find(&prepared.spec, &old.assembly, &assembly))?;
        // Before the new stages start, so that their first records are seen.
        let follow = |assembly, topology: &Topology| {
            self.probes.iter().for_each(|probes| probes.attach(assembly, topology));
        };
        follow(&assembly, &edit.draft.lock().topology);
        let report = edit.apply(deadline).await;
        follow(if report.is_ok() { &assembly } else { &old.assembly }, &run.topology());
        let report = report.map_err(|error| refusal(&error, &prepared.spec))?;
        *self.state.lock() = State { file, assembly, resources: prepared.resources };
        Ok(report)
    }
}

impl Live {
    /// Makes the run follow a changed file, as one [edit](crate::Edit::apply) with that `deadline`.
    ///
    /// Stages whose settings are the same go on, with their state. The others drain and are replaced.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or the change is one that a run cannot take. Nothing has then
    /// changed, unless the run itself has failed.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the change goes on without it.
    pub async fn apply(
        &self,
        file: &PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let (editor, run, file) = (Arc::clone(&self.editor), self.running.handle(), file.clone());
        let applying = tokio::spawn(async move { editor.apply(&run, file, deadline).await });
        applying.await.map_err(Problem::new)?
    }

    #[cfg(feature = "shared")]
    pub(super) fn resources(&self) -> Resources {
        self.editor.state.lock().resources.clone()
    }

    /// What its stages with `device: gpu` run on.
    pub fn device(&self) -> crate::kernel::Device {
        self.editor.state.lock().resources.gpu.0.clone()
    }

    /// The stages and links of the file that it last took.
    pub fn outline(&self) -> Outline {
        self.editor.state.lock().assembly.outline.clone()
    }

    /// What has been measured so far. Sizes and fields need [`Loaded::profiled`].
    pub fn profile(&self) -> Profile {
        let summary = self.running.summary();
        Profile::measure(
            &self.editor.state.lock().assembly,
            &summary,
            self.editor.probes.as_deref(),
        )
    }

    /// What a [tap](crate::RunHandle::tap) or a [`Summary`](crate::Summary) calls the pipes of a
    /// stage's output. Only `errors` can have none, or several.
    pub fn pipes_of(&self, stage: &str, output: &str) -> Vec<String> {
        let state = self.editor.state.lock();
        let Some(unit) = state.assembly.units.get(stage) else { return Vec::new() };
        let named =
            unit.outputs.iter().filter(|(name, ..)| name == output).map(|(_, port, _)| port);
        named.chain(unit.errors.iter().filter(|_| output == ERRORS)).cloned().collect()
    }

    /// A file that loads to the graph as it now runs: the last one taken, with the capacities and
    /// the counts of replicas that [`Edit`](crate::Edit)s have set since.
    ///
    /// # Errors
    ///
    /// Names each stage that Rust code has added, removed or rewired, since no file can say that.
    pub async fn save(&self) -> Result<PipelineFile, Error> {
        let _turn = self.editor.turn.lock().await;
        let (State { mut file, assembly, .. }, topology) =
            (self.editor.state.lock().clone(), self.running.topology());
        Error::unless_empty(departures(&assembly, &topology))?;
        for (name, unit) in &assembly.units {
            let set = topology
                .replicas
                .get(&format!("{name}/replicas"))
                .filter(|set| set.bounds.is_none());
            let outputs =
                unit.outputs.iter().filter_map(|(_, port, _)| topology.find_output(port).ok());
            let mut capacities = outputs.map(|from| topology.output(from).capacity);
            let (first, expected) =
                (capacities.next().flatten(), unit.capacity.or(unit.own_capacity));
            if capacities.any(|other| other != first && (other, first) != (None, expected)) {
                return Err(Problem::new("its outputs have been given different capacities")
                    .in_stage(name)
                    .into());
            }
            let capacity = first.filter(|_| first != expected);
            let count = set.map(|set| set.count).filter(|now| Some(*now) != unit.replicas);
            for (keys, now) in [(&["capacity"][..], capacity), (&["replicas", "count"], count)] {
                match now {
                    Some(_) if name.contains('/') => {
                        return Err(Problem::new("it has been resized inside a composite")
                            .in_stage(name)
                            .into());
                    }
                    Some(now) => file.set(&[&["stages", name], keys].concat(), now)?,
                    None => {}
                }
            }
        }
        Ok(file)
    }
}

/// How the graph differs from what files have made it.
fn departures(assembly: &Assembly, topology: &Topology) -> Vec<Problem> {
    let units = || assembly.units.iter().chain(&assembly.hubs);
    let is_known = |id, node: &crate::graph::Node| {
        units().any(|(name, unit)| {
            unit.nodes.contains(id)
                || (unit.replicas.is_some() && node.is_part_of(&format!("{name}/replicas")))
        })
    };
    let problem = |stage: &str, why| {
        Problem::new(format_args!("it cannot be saved, since Rust code has {why} it"))
            .in_stage(stage)
    };
    let strangers = topology.nodes.iter().filter(|(id, node)| !is_known(id, node));
    let added: Vec<_> = strangers.map(|(_, node)| problem(&node.name, "added")).collect();
    let is_there = |name: &str| topology.nodes.values().any(|node| node.is_part_of(name));
    let removed =
        units().filter(|(name, _)| !is_there(name)).map(|(name, _)| problem(name, "removed"));
    let leads_there = |output: &str, input: &str| {
        Some(
            topology.output(topology.find_output(output).ok()?).to?
                == topology.find_input(input).ok()?,
        )
    };
    let rewired =
        assembly.pipes.iter().filter(|(output, input)| leads_there(output, input) != Some(true));
    let rewired =
        rewired.map(|(output, _)| problem(output.split('.').next().unwrap_or(output), "rewired"));
    // The first kind that there is causes the later ones.
    [added, removed.collect(), rewired.collect()]
        .into_iter()
        .find(|all| !all.is_empty())
        .unwrap_or_default()
}

impl Deref for Live {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loaded").field(&self.state.file).finish()
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.running).finish()
    }
}
