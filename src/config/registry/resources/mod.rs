//! What a file's stages use beside each other: stores, checkpoints and variables.
//!
//! Reading gives each of them a stand-in in memory, which is all that a check needs. Connecting
//! puts the real one in its place. An edit keeps those that the run has.

pub(in crate::config) mod client_tls;
#[cfg(feature = "messaging")]
mod declared;
#[cfg(feature = "shared")]
mod handle;
pub mod reach;
#[cfg(feature = "messaging")]
mod stores;
#[cfg(feature = "shared")]
mod variables;

#[cfg(feature = "shared")]
pub use handle::VariableHandle;
#[cfg(feature = "messaging")]
pub(crate) use stores::QueueUse;

use crate::Pipeline;
use crate::config::{PipelineFile, Problem};
use crate::kernel::Device;

/// What the stages of a file share: its `stores` and `variables`, and the GPU.
///
/// Until the file has been checked, each store and variable is a stand-in in memory.
#[derive(Clone)]
pub struct Resources {
    gpu: Device,
    /// In a generated program, the Rust for each script of the stage that is being built.
    pub(in crate::config) compiled: Vec<Option<crate::script::Compiled>>,
    #[cfg(feature = "messaging")]
    pub(crate) stores: stores::Stores,
    #[cfg(feature = "shared")]
    pub(in crate::config) variables: variables::Variables,
}

impl Resources {
    /// The one device that all the stages of a run use for the GPU.
    pub fn gpu(&self) -> Device {
        self.gpu.clone()
    }

    /// The store that a setting `store` names. Needs the feature `messaging`.
    #[cfg(feature = "messaging")]
    pub fn store(&self, name: &str) -> Result<&crate::messaging::Store, Problem> {
        self.stores.get(name)
    }

    /// Whether that store is a SQLite file. Needs the feature `messaging`.
    #[cfg(feature = "messaging")]
    pub fn store_is_a_file(&self, name: &str) -> bool {
        self.stores.is_a_file(name)
    }

    /// `options`, as a stage must open a queue or a topic with them. During an edit, which may yet
    /// be refused, that leaves what the run has open undisturbed. Needs the feature `messaging`.
    #[cfg(feature = "messaging")]
    pub fn queue_options<T>(
        &self,
        mut options: crate::messaging::Options<T>,
    ) -> crate::messaging::Options<T> {
        options.is_for_edit = self.stores.is_edit;
        options
    }

    /// The variable that a setting `variable` names, to be read. Needs the feature `shared`.
    #[cfg(feature = "shared")]
    pub fn variable(&self, name: &str) -> Result<&VariableHandle, Problem> {
        self.variables.get(name)
    }

    /// The same, to be written. A constant is refused.
    #[cfg(feature = "shared")]
    pub fn mutable_variable(&self, name: &str) -> Result<&VariableHandle, Problem> {
        self.variables.get_mutable(name)
    }
}

impl std::fmt::Debug for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resources").finish_non_exhaustive()
    }
}

#[cfg_attr(not(feature = "messaging"), allow(unused_variables))]
impl Resources {
    /// The keys of the file that it reads.
    pub(in crate::config) const SECTIONS: &[&str] = &["stores", "checkpoints", "variables"];

    /// `running` is what the run has, if this is for an edit.
    pub(in crate::config) fn read(
        file: &PipelineFile,
        running: Option<&Self>,
    ) -> Result<Self, Problem> {
        for entry in file.root.entries()? {
            let feature = match &*entry.key {
                "stores" | "checkpoints" if !cfg!(feature = "messaging") => "messaging",
                "variables" if !cfg!(feature = "shared") => "shared",
                _ => continue,
            };
            return Err(built_without(&entry.key, feature).at(&entry.key_span));
        }
        #[cfg(feature = "messaging")]
        let stores = stores::Stores::read(file, running.map(|running| &running.stores))?;
        Ok(Self {
            gpu: running.map_or_else(Device::gpu, Self::gpu),
            compiled: Vec::new(),
            #[cfg(feature = "shared")]
            variables: variables::Variables::read(file, running.map(|r| &r.variables), &stores)?,
            #[cfg(feature = "messaging")]
            stores,
        })
    }

    /// The files of its stores.
    pub(in crate::config) fn files(&self) -> Vec<std::path::PathBuf> {
        #[cfg(feature = "messaging")]
        return self.stores.files();
        #[cfg(not(feature = "messaging"))]
        Vec::new()
    }

    #[cfg(feature = "messaging")]
    pub(in crate::config) async fn open_checkpoints(
        &self,
        may_connect: bool,
    ) -> Result<Option<(crate::messaging::Store, String)>, Problem> {
        self.stores.open_checkpoints(may_connect).await
    }

    pub(in crate::config) fn has_checkpoints(&self) -> bool {
        #[cfg(feature = "messaging")]
        return self.stores.has_checkpoints();
        #[cfg(not(feature = "messaging"))]
        false
    }

    /// Whether any of them is a stand-in.
    pub(in crate::config) fn connects(&self) -> bool {
        #[cfg(feature = "messaging")]
        return self.stores.connects() || self.connects_variables();
        #[cfg(not(feature = "messaging"))]
        false
    }

    /// Whether a variable is.
    pub(in crate::config) fn connects_variables(&self) -> bool {
        #[cfg(feature = "shared")]
        return self.variables.connects();
        #[cfg(not(feature = "shared"))]
        false
    }

    /// Is not called for a check.
    pub(in crate::config) async fn connect(&mut self) -> Result<(), Problem> {
        #[cfg(feature = "messaging")]
        self.stores.connect().await?;
        #[cfg(feature = "shared")]
        self.variables.connect(&mut self.stores).await?;
        Ok(())
    }

    /// Gives a pipeline or an edit what it needs, before its stages are built.
    pub(in crate::config) fn install(&self, p: &Pipeline) {
        #[cfg(feature = "messaging")]
        self.stores.install(p);
        #[cfg(feature = "shared")]
        self.variables.install(p);
    }

    /// The schema of each section.
    pub(in crate::config) fn schemas(
        generator: &mut schemars::SchemaGenerator,
    ) -> Vec<(&'static str, schemars::Schema)> {
        vec![
            #[cfg(feature = "messaging")]
            ("stores", generator.subschema_for::<crate::config::Ordered<stores::Place>>()),
            #[cfg(feature = "messaging")]
            ("checkpoints", generator.subschema_for::<stores::Checkpoints>()),
            #[cfg(feature = "shared")]
            ("variables", generator.subschema_for::<crate::config::Ordered<variables::Terms>>()),
        ]
    }
}

pub(crate) fn built_without(what: &str, feature: &str) -> Problem {
    Problem::new(format_args!("this teejoin was built without `{what}`"))
        .with_help(format_args!("build it with the feature `{feature}`"))
}
