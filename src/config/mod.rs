//! Pipelines that are kept in YAML files. Needs the feature `config`.
//!
//! A [`Registry`] knows the stage types. It loads a [`PipelineFile`], and the [`Live`] run that
//! comes of that takes a changed file as an edit. `docs/pipeline-files.md` is the manual.

pub(crate) mod assembly;
pub(crate) mod build;
pub mod compiled;
pub(crate) mod each;
pub(crate) mod effects;
pub(crate) mod error;
pub(crate) mod exploration;
#[cfg(feature = "optimize")]
pub(crate) mod facts;
pub(crate) mod figures;
pub(crate) mod file;
pub(crate) mod flatten;
pub(crate) mod footprint;
pub(crate) mod gpu_chains;
pub(crate) mod guarded;
pub(crate) mod hazards;
pub(crate) mod known_fields;
pub(crate) mod live;
pub(crate) mod loaded;
pub(crate) mod mentions;
pub(crate) mod options;
pub(crate) mod outline;
pub(crate) mod profile;
pub(crate) mod registry;
pub(crate) mod resources;
pub(crate) mod save;
pub(crate) mod schema;
pub(crate) mod secrets;
pub(crate) mod settings;
pub(crate) mod spec;
pub(crate) mod stage_type;
pub(crate) mod suggest;
pub(crate) mod unit;
pub(crate) mod yaml;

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
