//! What a file's stages use beside each other.

use super::{PipelineFile, Problem};
use crate::Pipeline;

#[derive(Clone, Default)]
pub(super) struct Resources {}

impl Resources {
    /// The keys of the file that it reads.
    pub const SECTIONS: &[&str] = &[];

    /// `running` is what the run has, if this is for an edit.
    pub fn read(_: &PipelineFile, _running: Option<&Self>) -> Result<Self, Problem> {
        Ok(Self {})
    }

    /// Is not called for a check.
    pub async fn connect(&mut self) -> Result<(), Problem> {
        Ok(())
    }

    /// Gives a pipeline or an edit what it needs, before its stages are built.
    pub fn install(&self, _: &Pipeline) -> Result<(), Problem> {
        Ok(())
    }

    /// The schema of each section.
    pub fn schemas(_: &mut schemars::SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
        Vec::new()
    }
}
