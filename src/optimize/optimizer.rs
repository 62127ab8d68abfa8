//! The order of the rewrites.

use super::graph::Graph;
use super::{Plan, rules};
use crate::config::{Error, PipelineFile, Problem, Profile, Registry};
use crate::extend::spawn_blocking;
use crate::kernel::{Device, GpuCosts};

/// Rewrites a pipeline file so that it gives the same output sooner.
#[derive(Clone, Debug)]
#[must_use]
pub struct Optimizer {
    registry: Registry,
    profile: Option<Profile>,
    cores: usize,
    is_for_compiling: bool,
    gpu_costs: Option<GpuCosts>,
}

impl Optimizer {
    /// One for this machine's cores, with no profile.
    pub fn new(registry: &Registry) -> Self {
        let cores = crate::extend::cores();
        Self {
            registry: registry.clone(),
            profile: None,
            cores,
            is_for_compiling: false,
            gpu_costs: None,
        }
    }

    /// Lets it also order filters, add replicas, and choose fusion and capacities.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// How many cores the pipeline will have. Zero counts as one.
    pub fn cores(self, cores: usize) -> Self {
        Self { cores: cores.max(1), ..self }
    }

    /// Says that the plan is for a generator that compiles scripts. Those that it can compile then
    /// get no replicas, since the profile has the interpreter's cost.
    pub fn for_compiling(self) -> Self {
        Self { is_for_compiling: true, ..self }
    }

    /// Places kernels by these costs, such as another machine's, and measures no GPU.
    pub fn gpu_costs(self, costs: GpuCosts) -> Self {
        Self { gpu_costs: Some(costs), ..self }
    }

    /// The GPU's name and costs. Measuring takes time, so it is done only if they are needed.
    async fn gpu(&self, graph: &Graph) -> Option<(String, GpuCosts)> {
        if let Some(costs) = self.gpu_costs {
            return Some(("the GPU".to_owned(), costs));
        }
        graph.stages.iter().find(|stage| self.profile.is_some() && rules::is_unplaced(stage))?;
        let device = Device::gpu();
        spawn_blocking(move || device.gpu_name().zip(device.measure())).await.ok()?
    }

    /// Makes the plan. It opens no input, output or connection, and variables need not be set.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or the profile is of another pipeline.
    pub async fn optimize(&self, file: &PipelineFile) -> Result<Plan, Error> {
        let mut plan = Plan::from_file(&self.registry, file).await?;
        let mut graph = Graph::of(&plan)?;
        self.profile.iter().try_for_each(|profile| check_profile(profile, &graph))?;
        plan.profile.clone_from(&self.profile);
        let replicate = |plan: &mut Plan, graph: &Graph| {
            rules::replicate(plan, graph, self.cores, self.is_for_compiling)
        };
        let gpu = self.gpu(&graph).await;
        let place = |plan: &mut Plan, graph: &Graph| rules::place(plan, graph, gpu.as_ref());
        // Dead writes go first, since they hold filters back. Merged filters could no longer move.
        let rules: [&Rule<'_>; 6] = [
            &rules::prune,
            &rules::reorder,
            &rules::merge,
            &place,
            &replicate,
            &rules::choose_capacities,
        ];
        for rule in rules {
            let changes = plan.changes.len();
            rule(&mut plan, &graph)?;
            if plan.changes.len() > changes {
                plan.outline = self.registry.check(&plan.file).await?;
                graph = Graph::of(&plan)?;
            }
        }
        rules::choose_fusion(&mut plan, self.cores)?;
        rules::keep_spellings(&mut plan, file)?;
        for stage in &graph.stages {
            plan.metrics_mut(&stage.name)
                .into_iter()
                .for_each(|it| it.digest.clone_from(&stage.digest));
        }
        Ok(plan)
    }
}

type Rule<'a> = dyn Fn(&mut Plan, &Graph) -> Result<(), Error> + Sync + 'a;

fn check_profile(profile: &Profile, graph: &Graph) -> Result<(), Problem> {
    let refuse = |stage: &str, why: &str| {
        let problem = Problem::new(format_args!("the profile is of another pipeline: {why}"));
        Err(problem
            .in_stage(stage)
            .with_help("make a new one with `teejoin run FILE --profile OUT`"))
    };
    if let Some(stage) = graph.stages.iter().find(|stage| profile.stage(&stage.name).is_none()) {
        return refuse(&stage.name, "it lacks this stage");
    }
    for measured in &profile.stages {
        match graph.stages.iter().find(|stage| stage.name == measured.name) {
            None => return refuse(&measured.name, "it has this stage, and the file does not"),
            Some(stage) if stage.digest != measured.digest => {
                return refuse(&stage.name, "this stage's settings or inputs have changed");
            }
            Some(_) => {}
        }
    }
    Ok(())
}
