//! A file's run: checking and starting it, measuring it, and making it follow a changed file.

pub(super) mod checked;
mod editor;
mod hazards;
pub(super) mod loaded;
pub(super) mod metrics;
pub(super) mod profile;
pub(super) mod run;
#[cfg(feature = "messaging")]
pub(super) mod state;
mod save;
#[cfg(feature = "shared")]
pub(super) mod variables;
