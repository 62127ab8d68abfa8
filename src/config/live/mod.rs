//! A file's run: checking and starting it, measuring it, and making it follow a changed file.

pub(super) mod checked;
mod editor;
mod hazards;
pub(super) mod loaded;
pub(super) mod metrics;
pub(super) mod profile;
#[cfg(feature = "messaging")]
pub(super) mod queues;
pub(super) mod run;
mod save;
#[cfg(feature = "messaging")]
pub(super) mod state;
#[cfg(feature = "shared")]
pub(super) mod variables;
