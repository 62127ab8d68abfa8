//! Answering many requests with one call.

use std::sync::Arc;

use futures::FutureExt;

use super::{Request, RequestError, Responder};
use crate::Outcome;
use crate::prelude::*;
use crate::stages::calls::Order;

/// Gives each caller its answer, or all of them the cause, which it also returns. A fatal error
/// leaves them waiting.
fn hand_out<R>(callers: &mut Vec<Responder<R>>, answers: StageResult<Vec<R>>) -> StageResult {
    let error = match answers {
        Ok(answers) if answers.len() == callers.len() => {
            callers.drain(..).zip(answers).for_each(|(caller, answer)| caller.reply(answer));
            return Ok(());
        }
        Ok(answers) => {
            format!("a batch of {} requests got {} answers", callers.len(), answers.len()).into()
        }
        Err(error) if error.is_fatal() => return Err(error),
        Err(error) => error,
    };
    let rejection = RequestError::Rejected(Arc::from(error.into_inner()));
    callers.drain(..).for_each(|caller| caller.fail(rejection.clone()));
    Err(rejection.into())
}

impl<T: Send + 'static, R: Send + 'static> Flow<Vec<Request<T, R>>> {
    /// Answers each batch of requests with one async call, up to `limit` at a time. The call takes
    /// the bodies, and returns an answer for each in the same order.
    ///
    /// If it fails, or returns another number of answers, each caller of that batch gets
    /// [`RequestError::Rejected`]. The stage starts with [`OnError::Skip`], so the error is counted
    /// and the run goes on, unless it is [fatal](StageError::fatal).
    ///
    /// Answers when a call returns. Backpressures while `limit` calls are in flight. Finishes when
    /// its input has ended and the last call has returned. A stage `calls#N` before it makes the
    /// calls.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let p = Pipeline::new();
    /// let (requester, requests) = p.requests::<u32, u32>();
    /// requests.batch(64, Duration::from_millis(2)).reply_batches(4, async |numbers| {
    ///     StageResult::Ok(numbers.iter().map(|n| n * n).collect())
    /// });
    /// let _running = p.start().await?;
    /// assert_eq!(tokio::try_join!(requester.request(2), requester.request(3))?, (4, 9));
    /// # Ok(()) }
    /// ```
    pub fn reply_batches<E: Into<StageError>, C>(
        self,
        limit: usize,
        mut call: impl FnMut(Vec<T>) -> C + Send + 'static,
    ) -> Outcome<()>
    where
        C: Future<Output = Result<Vec<R>, E>> + Send + 'static,
    {
        let results = self.overlap("calls", limit.max(1), Order::Completion, move |_, batch| {
            let (bodies, mut callers) = batch.into_iter().map(Request::into_parts).unzip();
            call(bodies)
                .map(|answers| (hand_out(&mut callers, answers.map_err(Into::into)), callers))
        });
        // Callers that still wait are dropped by the handler that fails the run, so they learn why.
        let outcome = results.gather("reply_batches", (), |_, (result, _callers)| result);
        // The fault belongs to the stage that the user can name.
        outcome.stage_ref().check([crate::stages::at_least_one("limit", limit)]);
        outcome.on_error(OnError::Skip)
    }
}
