//! What can go wrong with a store, a queue or a topic.

use std::fmt;
use std::sync::Arc;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a store, or of a queue, a topic or a variable. Its text names the cause and the place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: Arc<str>,
    /// The store did not answer, and may come back.
    is_outage: bool,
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
    /// Another run has the checkpoint name, or the place in a remote pipe.
    InUse,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self { kind, text: text.to_string().into(), is_outage: false }
    }

    pub(crate) fn invalid(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    pub(crate) fn in_use(what: &str) -> Self {
        let advice = "Stop that run first, or choose another";
        Self::new(ErrorKind::InUse, format_args!("{what} is in use by a live run. {advice}"))
    }

    pub(crate) fn taken_over(what: &str) -> Self {
        let why = "has been taken over by another run, while this one was paused or out of reach";
        Self::new(ErrorKind::InUse, format_args!("{what} {why}"))
    }

    #[cfg(any(feature = "nats", feature = "sqlite"))]
    pub(crate) fn with_outage(self, is_outage: bool) -> Self {
        Self { is_outage, ..self }
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.is_outage
    }

    /// Puts the place before the text.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { text: format!("{place}: {}", self.text).into(), ..self }
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
