//! The options of a stage: what its errors do, where it runs, and whether it has an end.

/// What happens when an item handler returns an error.
///
/// A panic, a [fatal](crate::StageError::fatal) error and an error from any other handler end the
/// run under either policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnError {
    /// The run ends with that error.
    #[default]
    Fail,
    /// The error is counted and logged, and the stage goes on with the next item.
    Skip,
}

/// Where a stage runs.
///
/// A stage on its own thread is never fused and may block. It still uses the caller's runtime for
/// timers and sockets; tokio's paused clock does not wait for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// In a task on the caller's runtime.
    #[default]
    Runtime,
    /// On its own thread, which sleeps while there is nothing to do.
    Thread,
    /// On its own thread, which busy-waits: the quickest to wake, at the price of a whole core.
    SpinningThread,
}

/// Whether a source would end by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Only a shutdown ends it, so that is its natural end.
    #[default]
    Endless,
    /// A shutdown cuts it short.
    Finite,
    /// A pipe from another program, which may be either.
    #[cfg_attr(not(feature = "fs"), allow(dead_code))]
    Unknown,
}
