//! A checked pipeline file, and how it came about.

use std::fmt;

use serde::Serialize;

use crate::config::{Error, Outline, PipelineFile, Profile, Registry};

/// A valid pipeline file, with the changes that an [`Optimizer`](super::Optimizer) has made to it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) registry: Registry,
    pub(super) file: PipelineFile,
    pub(super) outline: Outline,
    pub(super) changes: Vec<Change>,
    pub(super) profile: Option<Profile>,
}

impl Plan {
    /// Checks `file`, and changes nothing. Its variables need not be set.
    pub async fn from_file(registry: &Registry, file: &PipelineFile) -> Result<Self, Error> {
        let file = with_stand_ins(file);
        let outline = registry.check(&file).await?;
        Ok(Self { registry: registry.clone(), file, outline, changes: Vec::new(), profile: None })
    }

    /// The file. Variables that were unset have stand-in values, which are not in its text: to run
    /// it, give them theirs.
    pub fn file(&self) -> &PipelineFile {
        &self.file
    }

    /// Its stages and links.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// What has been changed, in that order.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The profile that guided it, with the metrics that are expected after the changes.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }
}

/// A small number passes for most settings, and distinct ones are distinct paths.
fn with_stand_ins(file: &PipelineFile) -> PipelineFile {
    let text = file.to_string();
    let unset = file.environment().into_iter().filter(|(_, value)| value.is_none());
    let needed = unset.filter(|(name, _)| text.contains(&format!("${{{name}}}")));
    needed
        .zip(1_usize..)
        .fold(file.clone(), |file, ((name, _), n)| file.with_var(name, n.to_string()))
}

/// One rewrite. It displays as its explanation and its gain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub(super) stages: Vec<String>,
    pub(super) explanation: String,
    pub(super) gain: String,
}

impl Change {
    /// The stages that it changes, adds or removes. A change of `settings` has none.
    pub fn stages(&self) -> &[String] {
        &self.stages
    }

    /// What was done, and why.
    pub fn explanation(&self) -> &str {
        &self.explanation
    }

    /// What it is expected to save.
    pub fn gain(&self) -> &str {
        &self.gain
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.explanation, self.gain)
    }
}
