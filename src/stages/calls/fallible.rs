//! Calls that can fail.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;

use super::Calls;
use super::attempts::Attempts;
use super::dead_letter::settle;
use crate::prelude::*;
use crate::sync::Mutex;

/// The most results that wait between the calls and the stage that settles them.
const MOST_VERDICTS: usize = 64;

/// Fails `call` if it outlasts `timeout`.
pub(super) async fn within<U>(
    timeout: Option<Duration>,
    call: impl Future<Output = StageResult<U>>,
) -> StageResult<U> {
    let Some(timeout) = timeout else { return call.await };
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_elapsed| {
        let message = format!("the call timed out after {timeout:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

impl<T: Send + 'static> Flow<T> {
    /// Makes an async call that can fail for each item, with the limit, order, timeout, retries and
    /// dead letters that [`Calls`] sets. The stage's [`OnError`] policy takes the errors that remain.
    ///
    /// Emits each success in the order chosen, and a signal waits for the calls before it.
    /// Backpressures while `limit` results are owed, or later if they are ordered
    /// [by key](Calls::by_key). Finishes when its input has ended and the last result is sent.
    ///
    /// It adds two stages. `calls#N` makes the calls, and is the one named after a missed
    /// deadline, or a panic that is no dead letter. The second, whose flow is returned, has the
    /// errors and the dead letters. Up to `limit` results, and at most 64, wait between them.
    ///
    /// ```
    /// use teejoin::{Retry, prelude::*, stages::Calls};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let (failed, letters) = p.relay();
    /// let calls = Calls::new(8).retry(Retry::attempts(3)).dead_letters(failed);
    /// let numbers = p.iter(["1", "x", "3"]).try_map_async(calls, async |text| text.parse::<u8>());
    /// let numbers = numbers.collect::<Vec<_>>();
    /// let letters = letters.map(|letter| (*letter.input(), letter.attempts())).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!((numbers.get()?, letters.get()?), (vec![1, 3], vec![("x", 3)]));
    /// # Ok(()) }
    /// ```
    pub fn try_map_async<U: Send + 'static, E: Into<StageError> + 'static, C>(
        self,
        calls: Calls<T>,
        mut call: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<U>
    where
        C: Future<Output = Result<U, E>> + Send + 'static,
    {
        let timeout = calls.timeout;
        self.attempt("try_map_async", calls, move |item| within(timeout, call(item).err_into()))
    }

    /// Adds the stages that make attempts on each item. `attempt` applies the timeout.
    pub(super) fn attempt<U: Send + 'static, C>(
        self,
        kind: &str,
        calls: Calls<T>,
        attempt: impl FnMut(T) -> C + Send + 'static,
    ) -> Flow<U>
    where
        C: Future<Output = StageResult<U>> + Send + 'static,
    {
        let checks = calls.checks();
        let Calls { limit, order, retry, dead_letters, copy, .. } = calls;
        let (wants_letters, slots) = (dead_letters.is_some(), order.slots());
        let attempts =
            Arc::new(Attempts { begin: Mutex::new(attempt), retry, copy, wants_letters, slots });
        let verdicts = self
            .overlap("calls", limit.max(1), order, move |_, item| Arc::clone(&attempts).on(item));
        let results = settle(verdicts.capacity(limit.clamp(1, MOST_VERDICTS)), kind, dead_letters);
        results.stage_ref().check(checks);
        results
    }
}
