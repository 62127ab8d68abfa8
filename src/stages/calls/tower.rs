//! A tower service as a stage.

use std::future::poll_fn;
use std::sync::Arc;

use futures::TryFutureExt;
use tokio::sync::Mutex;
use tower_service::Service;

use super::Calls;
use super::fallible::within;
use crate::extend::BoxError;
use crate::prelude::*;

/// The service, or why it broke: after an error from `poll_ready` it must not be used again.
type Shared<S> = Mutex<Result<S, String>>;

/// The lock is held from `poll_ready` to `call`, so the room that one finds goes to the other.
async fn start<T, S>(shared: &Shared<S>, item: T) -> StageResult<S::Future>
where
    S: Service<T, Error: Into<BoxError>>,
{
    let mut shared = shared.lock().await;
    let service = shared.as_mut().map_err(|cause| StageError::fatal(cause.as_str()))?;
    match poll_fn(|cx| service.poll_ready(cx).map_err(StageError::fatal)).await {
        Ok(()) => Ok(service.call(item)),
        Err(error) => {
            *shared = Err(error.to_string());
            Err(error)
        }
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Calls a tower service with each item. Needs the feature `tower`.
    ///
    /// Every attempt first waits until the service is ready, and that wait is no part of its
    /// timeout. An error from `poll_ready` means that the service is broken, and ends the run.
    /// Otherwise it emits, backpressures, fails and finishes as
    /// [`try_map_async`](Self::try_map_async) does. The service need not be `Clone`.
    ///
    /// ```
    /// use teejoin::{prelude::*, stages::Calls};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let parse = tower::service_fn(|text: &'static str| async move { text.parse::<u8>() });
    /// let parse = tower::limit::ConcurrencyLimit::new(parse, 2);
    /// let p = Pipeline::new();
    /// let numbers = p.iter(["1", "2"]).call_service(Calls::new(8), parse).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(numbers.get()?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn call_service<S>(self, calls: Calls<T>, service: S) -> Flow<S::Response>
    where
        S: Service<T> + Send + 'static,
        S::Response: Send + 'static,
        S::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
        S::Future: Send + 'static,
    {
        let (shared, timeout) = (Arc::new(Mutex::new(Ok(service))), calls.timeout);
        self.attempt("call_service", calls, move |item| {
            let shared = Arc::clone(&shared);
            async move {
                let call = start(&shared, item).await?;
                within(timeout, call.map_err(|error| error.into().into())).await
            }
        })
    }
}
