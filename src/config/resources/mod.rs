//! What a file's stages use beside each other: stores, checkpoints and variables.
//!
//! Reading gives each of them a stand-in in memory, which is all that a check needs. Connecting
//! puts the real one in its place. An edit keeps those that the run has.

#[cfg(feature = "messaging")]
mod declared;
#[cfg(feature = "shared")]
mod handle;
#[cfg(feature = "shared")]
mod live;
#[cfg(any(feature = "messaging", feature = "postgres"))]
pub(crate) mod reach;
#[cfg(feature = "messaging")]
mod stores;
#[cfg(feature = "shared")]
mod variables;

#[cfg(feature = "shared")]
pub(crate) use handle::{Handle, member, spellings};
#[cfg(feature = "shared")]
pub use live::VariableState;

use super::{PipelineFile, Problem};
use crate::Pipeline;

#[derive(Clone, Default)]
pub(crate) struct Resources {
    pub gpu: super::gpu_chains::SharedGpu,
    /// In a generated program, the Rust for each script of the stage that is being built.
    pub compiled: Vec<Option<crate::script::Compiled>>,
    #[cfg(feature = "messaging")]
    pub stores: stores::Stores,
    #[cfg(feature = "shared")]
    pub variables: variables::Variables,
}

#[cfg_attr(not(feature = "messaging"), allow(unused_variables))]
impl Resources {
    /// The keys of the file that it reads.
    pub const SECTIONS: &[&str] = &["stores", "checkpoints", "variables"];

    /// `running` is what the run has, if this is for an edit.
    pub fn read(file: &PipelineFile, running: Option<&Self>) -> Result<Self, Problem> {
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
            gpu: running.map(|running| running.gpu.clone()).unwrap_or_default(),
            compiled: Vec::new(),
            #[cfg(feature = "shared")]
            variables: variables::Variables::read(file, running.map(|r| &r.variables), &stores)?,
            #[cfg(feature = "messaging")]
            stores,
        })
    }

    /// The files of its stores.
    pub fn files(&self) -> Vec<std::path::PathBuf> {
        #[cfg(feature = "messaging")]
        return self.stores.files();
        #[cfg(not(feature = "messaging"))]
        Vec::new()
    }

    /// Is not called for a check.
    pub async fn connect(&mut self) -> Result<(), Problem> {
        #[cfg(feature = "messaging")]
        self.stores.connect().await?;
        #[cfg(feature = "shared")]
        self.variables.connect(&mut self.stores).await?;
        Ok(())
    }

    /// Gives a pipeline or an edit what it needs, before its stages are built.
    pub fn install(&self, p: &Pipeline) -> Result<(), Problem> {
        #[cfg(feature = "messaging")]
        self.stores.install(p);
        #[cfg(feature = "shared")]
        self.variables.install(p);
        Ok(())
    }

    /// The schema of each section.
    pub fn schemas(
        generator: &mut schemars::SchemaGenerator,
    ) -> Vec<(&'static str, schemars::Schema)> {
        vec![
            #[cfg(feature = "messaging")]
            ("stores", generator.subschema_for::<super::settings::Ordered<stores::Place>>()),
            #[cfg(feature = "messaging")]
            ("checkpoints", generator.subschema_for::<stores::Checkpoints>()),
            #[cfg(feature = "shared")]
            ("variables", generator.subschema_for::<super::settings::Ordered<variables::Terms>>()),
        ]
    }
}

fn built_without(what: &str, feature: &str) -> Problem {
    Problem::new(format_args!("this teejoin was built without `{what}`"))
        .with_help(format_args!("build it with the feature `{feature}`"))
}
