//! What a stage's errors do.

/// What happens when an item handler returns an error.
///
/// A panic, a [fatal](crate::StageError::fatal) error and an error from any other handler end the
/// run under either policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// The run ends with that error.
    #[default]
    Fail,
    /// The error is counted and logged, and the stage goes on with the next item.
    Skip,
}
