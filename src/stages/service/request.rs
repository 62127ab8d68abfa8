//! An item that a caller waits to have answered.

use std::error::Error;

use crate::Responder;
use crate::extend::Answer;

/// A body of type `T` whose caller waits for an answer of type `R`. See
/// [`Pipeline::requests`](crate::Pipeline::requests).
///
/// If it is dropped, the caller gets [`Dropped`](crate::RequestError::Dropped), or the run's error if the handler
/// or the call that dropped it fails the run. No other request is affected.
#[derive(Debug)]
pub struct Request<T, R> {
    body: T,
    responder: Responder<R>,
}

impl<T, R> Request<T, R> {
    pub(super) fn new(body: T) -> (Self, Answer<R>) {
        let (responder, answer) = Responder::new();
        (Self { body, responder }, answer)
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
