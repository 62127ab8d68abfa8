//! What a handler returns.

use std::error::Error;
use std::fmt;

use super::BoxError;

/// What every handler returns. `?` converts any error into a [`StageError`].
pub type StageResult<T = ()> = Result<T, StageError>;

/// The error of one handler call.
///
/// It converts from anything that converts into `Box<dyn Error + Send + Sync>`: error types,
/// `anyhow::Error` and strings. For that to be possible it does not implement `Error` itself.
pub struct StageError(Box<Cause>);

struct Cause {
    error: BoxError,
    fatal: bool,
}

impl StageError {
    /// An error that ends the run whatever the stage's [`OnError`](crate::OnError) policy.
    pub fn fatal(error: impl Into<BoxError>) -> Self {
        Self(Box::new(Cause { error: error.into(), fatal: true }))
    }

    /// Whether it was made by [`StageError::fatal`].
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// The error that it was made from.
    pub fn into_inner(self) -> BoxError {
        self.0.error
    }

    /// Whether this is a [`Closed`], however it was wrapped.
    pub(in crate::engine) fn is_closed(&self) -> bool {
        std::iter::successors(self.0.error.source(), |&error| error.source())
            .any(|error| error.is::<NoOpenOutput>())
    }
}

impl<E: Into<BoxError>> From<E> for StageError {
    #[cold]
    fn from(error: E) -> Self {
        Self(Box::new(Cause { error: error.into(), fatal: false }))
    }
}

impl fmt::Debug for StageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.error, f)
    }
}

impl fmt::Display for StageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.error, f)
    }
}

/// [`Output::send`](crate::Output::send) found all of the stage's outputs closed.
///
/// Passing it on with `?` finishes the stage and is no error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Closed;

/// The source of [`Closed`]. anyhow hides the type of the error it wraps, but not of its source.
#[derive(Debug)]
struct NoOpenOutput;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the item could not be sent")
    }
}

impl Error for Closed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&NoOpenOutput)
    }
}

impl fmt::Display for NoOpenOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("every output of the stage is closed")
    }
}

impl Error for NoOpenOutput {}
