//! A pipeline file as text: its YAML, changes to it, and what is wrong where. It knows no types.

pub(crate) mod error;
pub(crate) mod file;
pub(crate) mod load_options;
pub(crate) mod outline;
mod secrets;
pub(crate) mod settings;
pub(crate) mod span;
mod suggest;
pub(crate) mod yaml;
