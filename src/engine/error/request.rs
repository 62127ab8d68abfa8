//! Why a request or a message got no answer.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a request got no answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RequestError {
    /// The pipeline takes no more requests, and did not take this one.
    Closed,
    /// A stage refused this request, or the call for its batch failed.
    Rejected(Arc<dyn Error + Send + Sync>),
    /// A stage let the request go unanswered, as a filter or a skipped error does.
    Dropped,
    /// The run has failed, with this root cause. For a message it may be only its stage.
    Failed(super::Error),
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("the pipeline takes no more requests"),
            Self::Rejected(cause) => write!(f, "the request was rejected: {cause}"),
            Self::Dropped => f.write_str("a stage dropped the request without answering it"),
            Self::Failed(cause) => write!(f, "the pipeline has failed: {cause}"),
        }
    }
}

impl Error for RequestError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Closed | Self::Dropped => None,
            Self::Rejected(cause) => Some(&**cause),
            Self::Failed(cause) => Some(cause),
        }
    }
}

/// Why [`Address::ask`](crate::Address::ask) got no reply.
pub struct AskError<M> {
    pub(in crate::engine) cause: RequestError,
    pub(in crate::engine) message: Option<M>,
}

impl<M> AskError<M> {
    /// [`Rejected`](RequestError::Rejected) has the handler's error. An ask that would wait for
    /// itself has [`Failed`](RequestError::Failed) with [`Deadlock`](crate::ErrorKind::Deadlock).
    pub fn cause(&self) -> &RequestError {
        &self.cause
    }

    /// Whether no handler has seen the message, so that it is safe to send it again.
    pub fn is_unhandled(&self) -> bool {
        self.message.is_some()
    }

    /// The message, if no handler has seen it.
    pub fn into_message(self) -> Option<M> {
        self.message
    }
}

impl<M> fmt::Debug for AskError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("AskError");
        fields.field("cause", &self.cause).field("unhandled", &self.is_unhandled()).finish()
    }
}

impl<M> fmt::Display for AskError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_unhandled() { "the message was not handled: " } else { "" })?;
        match &self.cause {
            RequestError::Closed => f.write_str("its stage has ended"),
            RequestError::Rejected(cause) => write!(f, "the message was rejected: {cause}"),
            RequestError::Dropped => f.write_str("the stage took the message and gave no reply"),
            RequestError::Failed(cause) => cause.fmt(f),
        }
    }
}

impl<M> Error for AskError<M> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
