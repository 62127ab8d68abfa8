//! One finding of validation.

use std::fmt;

/// One thing wrong with a graph. [`Error::faults`](crate::Error::faults) lists them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    stage: Option<String>,
    port: Option<String>,
    message: String,
}

impl Fault {
    pub(crate) fn of_pipeline(message: impl Into<String>) -> Self {
        Self { stage: None, port: None, message: message.into() }
    }

    pub(crate) fn of_stage(stage: &str, message: impl Into<String>) -> Self {
        Self { stage: Some(stage.to_owned()), ..Self::of_pipeline(message) }
    }

    pub(crate) fn of_port(stage: &str, port: &str, message: impl Into<String>) -> Self {
        Self { port: Some(port.to_owned()), ..Self::of_stage(stage, message) }
    }

    /// The stage at fault, unless it is a setting of the whole pipeline.
    pub fn stage(&self) -> Option<&str> {
        self.stage.as_deref()
    }

    /// The port at fault, if it is one.
    pub fn port(&self) -> Option<&str> {
        self.port.as_deref()
    }

    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.stage, &self.port) {
            (Some(stage), Some(port)) => write!(f, "`{stage}.{port}`: {}", self.message),
            (Some(stage), None) => write!(f, "`{stage}`: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}
