//! The attempts on one item, which run inside its call's task.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures::future::Either;

use super::dead_letter::Verdict;
use super::{DeadLetter, Slots};
use crate::Retry;
use crate::extend::{BoxError, DropNotices, panic_text};
use crate::prelude::*;
use crate::sync::Mutex;

pub(super) struct Attempts<T, F> {
    pub begin: Mutex<F>,
    pub retry: Retry,
    pub copy: Option<fn(&T) -> T>,
    pub wants_letters: bool,
    /// If calls are ordered by key. Otherwise the stage keeps the limit, pauses included.
    pub slots: Option<Arc<Slots>>,
}

enum Failure {
    Error(StageError, DropNotices),
    Panic(BoxError),
}

impl<T, U, C, F> Attempts<T, F>
where
    C: Future<Output = StageResult<U>>,
    F: FnMut(T) -> C,
{
    /// Without slots the first call is made at once, so calls are made in the items' order.
    pub fn on(self: Arc<Self>, item: T) -> impl Future<Output = Verdict<T, U>> {
        let kept = self.copy.map(|copy| copy(&item));
        let mut attempt = self.attempt(item);
        async move {
            let mut attempts = 1;
            let cause = loop {
                let (error, notices) = match attempt.await {
                    Ok(result) => return Verdict::Done(result),
                    Err(Failure::Panic(cause)) => break cause,
                    Err(Failure::Error(error, notices)) => (error, notices),
                };
                let pause = self.retry.pause_after(attempts).filter(|_| !error.is_fatal());
                let again = pause.and_then(|pause| Some((pause, self.copy?(kept.as_ref()?))));
                let Some((pause, item)) = again else {
                    if error.is_fatal() || !self.wants_letters {
                        return Verdict::Failed(error, notices);
                    }
                    break error.into_inner();
                };
                drop(notices);
                tracing::debug!(%error, attempts, ?pause, "call will be retried");
                let pause = tokio::time::sleep(pause);
                match &self.slots {
                    Some(slots) => slots.rest(pause).await,
                    None => pause.await,
                }
                attempt = self.attempt(item);
                attempts += 1;
            };
            let input = kept.expect("the option `dead_letters` keeps a copy");
            Verdict::Dead(DeadLetter::new(input, cause, attempts))
        }
    }

    fn attempt(
        self: &Arc<Self>,
        item: T,
    ) -> impl Future<Output = Result<U, Failure>> + use<T, U, C, F> {
        let Some(slots) = self.slots.clone() else { return Either::Left(self.call(item)) };
        let this = Arc::clone(self);
        Either::Right(async move { slots.call(|| this.call(item)).await })
    }

    fn call(&self, item: T) -> impl Future<Output = Result<U, Failure>> + use<T, U, C, F> {
        let (catches, mut notices) = (self.wants_letters, DropNotices::default());
        let call = notices.gather(|| catching(catches, || self.begin.lock()(item)));
        async move {
            let mut call = pin!(call?);
            poll_fn(|cx| {
                let polled = notices.gather(|| catching(catches, || call.as_mut().poll(cx)))?;
                // Only an error may fail the run, so only an error keeps callers waiting.
                let notices = std::mem::take(&mut notices);
                let Poll::Ready(result) = polled else { return Poll::Pending };
                Poll::Ready(result.map_err(|error| Failure::Error(error, notices)))
            })
            .await
        }
    }
}

fn catching<R>(catches: bool, work: impl FnOnce() -> R) -> Result<R, Failure> {
    if !catches {
        return Ok(work());
    }
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        Failure::Panic(format!("the call panicked: {}", panic_text(&*panic)).into())
    })
}
