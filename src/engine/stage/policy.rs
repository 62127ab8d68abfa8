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
#[non_exhaustive]
pub enum Extent {
    /// Only a shutdown ends it, so that is its natural end.
    #[default]
    Endless,
    /// A shutdown cuts it short.
    Finite,
    /// A pipe from another program, which may be either.
    Unknown,
}

/// What a stage's own thread does to itself before the stage starts, such as taking a priority.
/// See [`Configure::scheduled`](crate::Configure::scheduled).
pub trait ThreadSetup: Send + Sync + 'static {
    /// For validation: says why it could not be applied.
    fn check(&self) -> Result<(), String>;

    /// Applies it to the calling thread. Gives what that has to do without, if anything.
    fn apply(&self) -> Result<Option<String>, String>;
}
