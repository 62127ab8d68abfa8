//! A file's graph, with its references resolved.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub(crate) const ERRORS: &str = "errors";

/// The stages of a file and the links between them, with its composites written out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Outline {
    pub(crate) stages: Vec<StageOutline>,
    pub(crate) links: Vec<Link>,
}

impl Outline {
    /// In the order of the file.
    pub fn stages(&self) -> &[StageOutline] {
        &self.stages
    }

    /// In the order of the stages that they lead to.
    pub fn links(&self) -> &[Link] {
        &self.links
    }
}

/// A stage of an [`Outline`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StageOutline {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) item_types: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) guarantee: Option<Guarantee>,
}

impl StageOutline {
    /// Inside a composite it is `outer/inner`. In a [`Summary`](crate::Summary) it has this name, or
    /// is the stages whose names begin with this and `/`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `type`.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// The names of its inputs.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// The names of its outputs, but for `errors`.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// The Rust type of each port whose items are not records.
    pub fn item_types(&self) -> &BTreeMap<String, String> {
        &self.item_types
    }

    /// For a sink: what it can count on.
    pub fn guarantee(&self) -> Option<&Guarantee> {
        self.guarantee.as_ref()
    }
}

/// How often each record takes effect in a sink, if the process is killed and run again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// The result is that of an undisturbed run.
    ExactlyOnce,
    /// Some may be repeated, for this reason.
    AtLeastOnce(String),
    /// Those under way are lost, for this reason.
    AtMostOnce(String),
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ExactlyOnce => f.write_str("exactly once"),
            Self::AtLeastOnce(why) => write!(f, "at least once: {why}"),
            Self::AtMostOnce(why) => write!(f, "a crash loses the records under way: {why}"),
        }
    }
}

/// A link of an [`Outline`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Link {
    pub(crate) from: String,
    pub(crate) output: String,
    pub(crate) to: String,
    pub(crate) input: String,
}

impl Link {
    /// The stage that sends.
    pub fn producer(&self) -> &str {
        &self.from
    }

    /// Its output.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// The stage that receives.
    pub fn consumer(&self) -> &str {
        &self.to
    }

    /// Its input.
    pub fn input(&self) -> &str {
        &self.input
    }
}
