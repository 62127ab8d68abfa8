//! The means to answer one caller.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::time::Duration;

use tokio::sync::oneshot;

use super::DropNotices;
use super::wait::Wait;
use crate::engine::error::RequestError;
use crate::engine::seam;

/// The notice of a dropped responder may be behind a slow call, or in work that blocks.
const LONGEST_NOTICE: Duration = Duration::from_secs(1);

/// The means to answer one [request](crate::stages::Request) or [message](crate::Address). An answer
/// to a caller that has given up is discarded.
pub struct Responder<R> {
    /// `None` for a message that was only told.
    caller: Option<oneshot::Sender<Reply<R>>>,
    /// If the caller is a stage.
    pub(super) wait: Option<Wait>,
}

pub(super) struct Refusal {
    pub cause: RequestError,
    /// If no handler has seen it.
    pub message: Option<Box<dyn Any + Send>>,
}

/// What a [`Responder`] says, or `None` if it is dropped.
pub struct Answer<R>(oneshot::Receiver<Reply<R>>);

enum Reply<R> {
    Given(Result<R, Refusal>),
    /// The notice comes once it is known whether the code that dropped the responder has failed.
    Dropped(oneshot::Receiver<()>),
}

impl<R> Responder<R> {
    /// A responder, and the answer that it will give.
    pub fn new() -> (Self, Answer<R>) {
        let (caller, answer) = oneshot::channel();
        (Self { caller: Some(caller), wait: None }, Answer(answer))
    }

    pub(super) fn to_nobody() -> Self {
        Self { caller: None, wait: None }
    }

    /// Gives the caller its answer.
    pub fn reply(self, answer: R) {
        self.send(Ok(answer));
    }

    /// Gives the caller [`RequestError::Rejected`]. The run goes on.
    pub fn reject(self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        let cause = cause.into();
        if self.caller.is_none() {
            tracing::warn!(%cause, "a message that was told has been rejected");
        }
        self.fail(RequestError::Rejected(cause.into()));
    }

    /// Gives the caller any error.
    pub fn fail(self, cause: RequestError) {
        self.send(Err(Refusal { cause, message: None }));
    }

    pub(super) fn send(mut self, result: Result<R, Refusal>) {
        self.close(|| Reply::Given(result));
    }

    #[inline]
    fn close(&mut self, reply: impl FnOnce() -> Reply<R>) {
        if let Some(caller) = self.caller.take() {
            self.wait = None;
            seam::hand_over();
            drop(caller.send(reply()));
        }
    }
}

impl<R> Drop for Responder<R> {
    fn drop(&mut self) {
        self.close(|| Reply::Dropped(DropNotices::add()));
    }
}

impl<R> Answer<R> {
    /// Waits for it.
    pub async fn get(self) -> Option<Result<R, RequestError>> {
        Some(self.or_refusal().await?.map_err(|refusal| refusal.cause))
    }

    pub(super) async fn or_refusal(self) -> Option<Result<R, Refusal>> {
        let reply = self.0.await.ok()?;
        seam::hand_over();
        match reply {
            Reply::Given(result) => Some(result),
            Reply::Dropped(notice) => {
                Box::pin(seam::timeout(LONGEST_NOTICE, notice)).await.ok();
                None
            }
        }
    }
}

impl<R> fmt::Debug for Responder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}
