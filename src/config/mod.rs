//! Pipelines that are kept in YAML files. Needs the feature `config`.
//!
//! A [`Registry`] knows the stage types. It loads a [`PipelineFile`], and the [`Live`] run that
//! comes of that takes a changed file as an edit. `docs/pipeline-files.md` is the manual.
//!
//! For a type of your own, give a derived stage to [`Registry::with`], or implement [`StageType`]
//! as the stock types do.

// Each of these uses only those before it, and none knows any one stage type.
pub(crate) mod document;

pub(crate) mod registry;

pub(crate) mod assembly;

mod live;

pub mod compiled;

pub use crate::text::printable::printable;
pub use document::error::{Error, Problem};
pub use document::file::PipelineFile;
pub use document::load_options::LoadOptions;
pub use document::outline::{Guarantee, Link, Outline, StageOutline};
pub use document::settings::{Interval, Ordered, Verbatim};
pub use live::checked::Checked;
pub use live::loaded::Loaded;
pub use live::metrics::StageMetrics;
pub use live::profile::Profile;
#[cfg(feature = "optimize")]
pub(crate) use live::profile::StageProfile;
#[cfg(feature = "messaging")]
pub use live::queues::StoredQueue;
pub use live::run::Live;
#[cfg(feature = "messaging")]
pub use live::state::{StageState, StoredState};
#[cfg(feature = "shared")]
pub use live::variables::VariableState;
pub(crate) use registry::blocks;
pub use registry::blocks::Step;
pub use registry::build::Build;
pub use registry::each::{Rejected, reject};
pub use registry::effects::{Effects, Passes, ScriptKind};
pub use registry::footprint::Footprint;
pub use registry::key_share::KeyShare;
pub use registry::known_fields::{FieldQuery, FieldRule, KnownFields};
#[cfg(feature = "messaging")]
pub(crate) use registry::resources::QueueUse;
#[cfg(feature = "shared")]
pub use registry::resources::VariableHandle;
pub use registry::resources::{Resources, reach};
#[allow(unused_imports, reason = "only connectors use them")]
pub(crate) use registry::resources::{built_without, client_tls::ClientTls};
pub use registry::stage_type::{Purpose, Recovery, StageType};
pub use registry::types::{Registry, TypeInfo};
