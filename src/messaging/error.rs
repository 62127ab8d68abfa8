//! What can go wrong with a store, a queue or a topic.

use std::fmt;
use std::sync::Arc;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a store, or of a queue, a topic or a variable. Its text names the cause and the place.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    text: Arc<str>,
}

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no room now. A later attempt may succeed.
    Full,
    /// The message could never fit.
    TooLarge,
    /// A name, a subject, a setting or an item is not acceptable.
    Invalid,
    /// The store's data is damaged, or is not of a format that this version reads.
    Damaged,
    /// The store could not be reached, read or written.
    Unavailable,
    /// A write to a variable was not confirmed in time. It may yet be applied, and at most once.
    OutcomeUnknown,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self { kind, text: text.to_string().into() }
    }

    pub(crate) fn invalid(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    /// Puts the place before the text.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.text))
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}
