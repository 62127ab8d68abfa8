//! Pipelines that are kept in YAML files. Needs the feature `config`.
//!
//! A [`Registry`] knows the stage types. It loads a [`PipelineFile`], and the [`Live`] run that
//! comes of that takes a changed file as an edit. `docs/pipeline-files.md` is the manual.

mod assembly;
mod build;
pub mod compiled;
mod each;
mod effects;
mod error;
mod exploration;
#[cfg(feature = "optimize")]
mod facts;
pub(crate) mod figures;
mod file;
mod flatten;
mod footprint;
mod gpu_chains;
mod guarded;
mod hazards;
mod known_fields;
mod live;
mod loaded;
mod mentions;
mod options;
mod outline;
mod profile;
mod registry;
mod resources;
mod save;
mod schema;
mod secrets;
mod settings;
mod spec;
mod stage_type;
mod stages;
pub(crate) mod suggest;
mod unit;
mod yaml;

pub use crate::data::text::printable::printable;
pub use error::{Error, Problem};
#[doc(hidden)]
pub use exploration::Exploration as __Exploration;
pub use file::PipelineFile;
pub use live::Live;
pub use loaded::Loaded;
pub use outline::{Link, Outline, StageOutline};
pub use profile::Profile;
pub use registry::{Registry, TypeInfo};
#[cfg(feature = "shared")]
pub use resources::VariableState;
pub use settings::{Interval, Verbatim};
#[cfg(feature = "optimize")]
pub(crate) use {
    effects::{Effects, Passes, Role},
    facts::Facts,
    outline::producer,
    profile::StageProfile,
};
