//! An item that a caller waits to have answered.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::extend::DropNotices;

/// A body of type `T` whose caller waits for an answer of type `R`. See
/// [`Pipeline::requests`](crate::Pipeline::requests).
///
/// If it is dropped, the caller gets [`RequestError::Dropped`], or the run's error if the handler
/// or the call that dropped it fails the run. No other request is affected.
#[derive(Debug)]
pub struct Request<T, R> {
    body: T,
    responder: Responder<R>,
}

pub(super) type Answer<R> = oneshot::Receiver<Reply<R>>;

pub(super) enum Reply<R> {
    Given(Result<R, RequestError>),
    /// The notice comes once it is known whether the code that dropped the request fails the run.
    Dropped(oneshot::Receiver<()>),
}

impl<T, R> Request<T, R> {
    pub(super) fn new(body: T) -> (Self, Answer<R>) {
        let (caller, answer) = oneshot::channel();
        (Self { body, responder: Responder { caller: Some(caller) } }, answer)
    }

    /// What the caller sent.
    pub fn body(&self) -> &T {
        &self.body
    }

    /// The same caller's request, with another body.
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Request<U, R> {
        Request { body: f(self.body), responder: self.responder }
    }

    /// Parts the body from the means to answer it.
    pub fn into_parts(self) -> (T, Responder<R>) {
        (self.body, self.responder)
    }

    /// See [`Responder::reply`].
    pub fn reply(self, answer: R) {
        self.responder.reply(answer);
    }

    /// See [`Responder::reject`].
    pub fn reject(self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.responder.reject(cause);
    }
}

/// The means to answer one [`Request`]. An answer to a caller that has given up is discarded.
pub struct Responder<R> {
    caller: Option<oneshot::Sender<Reply<R>>>,
}

impl<R> Responder<R> {
    /// Gives the caller its answer.
    pub fn reply(self, answer: R) {
        self.send(Ok(answer));
    }

    /// Gives the caller [`RequestError::Rejected`]. The run goes on.
    pub fn reject(self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.send(Err(RequestError::Rejected(cause.into().into())));
    }

    pub(super) fn send(mut self, result: Result<R, RequestError>) {
        drop(self.caller.take().map(|caller| caller.send(Reply::Given(result))));
    }
}

impl<R> Drop for Responder<R> {
    fn drop(&mut self) {
        drop(self.caller.take().map(|caller| caller.send(Reply::Dropped(DropNotices::add()))));
    }
}

impl<R> fmt::Debug for Responder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}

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
    /// The run has failed, with this root cause.
    Failed(crate::Error),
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
