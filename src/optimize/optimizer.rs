//! The order of the rewrites.

use std::num::NonZero;

use super::Plan;
use crate::config::{Error, PipelineFile, Profile, Registry};

/// Rewrites a pipeline file so that it gives the same output sooner.
#[derive(Clone, Debug)]
#[must_use]
pub struct Optimizer {
    registry: Registry,
    profile: Option<Profile>,
    cores: usize,
    is_for_compiling: bool,
}

impl Optimizer {
    /// One for this machine's cores, with no profile.
    pub fn new(registry: &Registry) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { registry: registry.clone(), profile: None, cores, is_for_compiling: false }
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

    /// Makes the plan. It opens no input, output or connection, and variables need not be set.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or the profile is of another pipeline.
    pub async fn optimize(&self, file: &PipelineFile) -> Result<Plan, Error> {
        let mut plan = Plan::of(&self.registry, file).await?;
        plan.profile.clone_from(&self.profile);
        Ok(plan)
    }
}
