//! The caller's side of request and reply.

use std::fmt;
use std::pin::pin;

use futures::future::{Either, select};

use super::{Request, RequestError};
use crate::extend::{Answer, RunResult};
use crate::prelude::*;

use crate::{SendError, Sender};

impl Pipeline {
    /// Adds a source of requests, whose callers each wait for their own answer.
    ///
    /// Emits each request as it is made. Callers wait while its pipe is full. Finishes when every
    /// clone of the [`Requester`] has been dropped, or at shutdown.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let p = Pipeline::new();
    /// let (requester, requests) = p.requests::<&str, usize>();
    /// requests.for_each(|request| match request.body().len() {
    ///     0 => request.reject("the word is empty"),
    ///     length => request.reply(length),
    /// });
    /// let _running = p.start().await?;
    /// assert_eq!(requester.request("tee").await?, 3);
    /// assert!(requester.request("").await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn requests<T: Send + 'static, R: Send + 'static>(
        &self,
    ) -> (Requester<T, R>, Flow<Request<T, R>>) {
        let (sender, flow) = self.named_sender("requests");
        (Requester { sender, run: self.run_result() }, flow)
    }
}

/// Sends bodies of type `T` into a pipeline and waits for answers of type `R`. Clone it for each
/// task that needs one.
pub struct Requester<T, R> {
    sender: Sender<Request<T, R>>,
    run: RunResult,
}

impl<T, R> Requester<T, R> {
    /// Waits for room, sends a request, and waits for its answer.
    ///
    /// # Errors
    ///
    /// Says why there will be no answer. Once the run has failed, that is its root cause.
    ///
    /// # Cancel safety
    ///
    /// Cancelled while it waits for room, it drops the body unsent. After that the request goes on,
    /// and its answer is discarded.
    pub async fn request(&self, body: T) -> Result<R, RequestError> {
        let (request, answer) = Request::new(body);
        if self.sender.send(request).await.is_err() {
            return Err(self.run.failure().map_or(RequestError::Closed, RequestError::Failed));
        }
        wait_for(answer, &self.run).await
    }

    /// Sends a request if there is room now, and returns the future of its answer.
    ///
    /// # Errors
    ///
    /// Gives the body back if the pipe is full or the pipeline takes no more, and says which.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the request goes on, and its answer is discarded.
    pub fn try_request(
        &self,
        body: T,
    ) -> Result<impl Future<Output = Result<R, RequestError>> + use<T, R>, SendError<T>> {
        let (request, answer) = Request::new(body);
        self.sender
            .try_send(request)
            .map_err(|error| error.map(|request| request.into_parts().0))?;
        let run = self.run.clone();
        Ok(async move { wait_for(answer, &run).await })
    }

    /// Whether the pipeline takes no more requests from here.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

/// Waits for the answer to a request that the pipeline has taken.
async fn wait_for<R>(answer: Answer<R>, run: &RunResult) -> Result<R, RequestError> {
    if let Either::Left((Some(answer), _)) =
        select(pin!(answer.get()), pin!(run.wait_for_failure())).await
    {
        return answer;
    }
    Err(run.failure().map_or(RequestError::Dropped, RequestError::Failed))
}

impl<T, R> Clone for Requester<T, R> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), run: self.run.clone() }
    }
}

impl<T, R> fmt::Debug for Requester<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requester").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}
