//! The settings of a whole pipeline.

use std::time::Duration;

/// Whether adjacent sync stages share a task.
///
/// Names, metrics, error policies and each pipe's order and capacity are the same either way. How
/// the inputs of a join interleave, and how far a stage runs ahead, may differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fusion {
    /// They share a task until their measured cost shows that another core pays, or until
    /// they are more than 128.
    #[default]
    Auto,
    /// Every stage is a task.
    Off,
    /// They always share a task.
    Always,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub fusion: Fusion,
    pub capacity: usize,
    /// In place of the size that each default byte budget would have.
    #[allow(dead_code, reason = "only a loader of files sets such budgets")]
    pub pipe_bytes: Option<usize>,
    pub loop_limit: usize,
    pub checkpoint_interval: Duration,
    /// False for a trial: no source acknowledges, and no state is stored.
    pub commits: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            fusion: Fusion::default(),
            capacity: 1024,
            pipe_bytes: None,
            loop_limit: 100_000,
            checkpoint_interval: Duration::from_secs(1),
            commits: true,
        }
    }
}
