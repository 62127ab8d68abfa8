//! The stage that sends batches, and its options.
//!
//! Its handler returns only when a batch is settled, so no checkpoint can overtake one.

use std::fmt;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Request, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::{Verdict, attempt, explain};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::{BatchLimits, all_of, not_zero};
use crate::{Outcome, Retry};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// A longer `Retry-After` would look like a hang.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Where [`Flow::write_http`] sends its batches, and how.
///
/// It is made from a request without a body, as in `client.post(url).bearer_auth(token)`, so the
/// client, the method and the headers are your own.
#[must_use]
pub struct Sink<T> {
    limits: BatchLimits<T>,
    delivery: Delivery<T>,
}

struct Delivery<T> {
    client: Client,
    request: Result<Request, String>,
    codec: Codec<Vec<T>>,
    retry: Retry,
    timeout: Duration,
}

impl<T> Sink<T> {
    /// Each body is a JSON array of items, with that `Content-Type` unless `request` has one.
    pub fn new(request: RequestBuilder) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        let mut sink = Self::with_codec(request, Codec::json());
        if let Ok(request) = &mut sink.delivery.request {
            let json = HeaderValue::from_static("application/json");
            request.headers_mut().entry(CONTENT_TYPE).or_insert(json);
        }
        sink
    }

    /// Each body is what `codec` makes of a batch.
    pub fn with_codec(request: RequestBuilder, codec: Codec<Vec<T>>) -> Self {
        let (client, request) = request.build_split();
        let request =
            request.map_err(|error| format!("the request is invalid: {}", explain(error)));
        let (retry, timeout) = (Retry::attempts(10), Duration::from_secs(30));
        let delivery = Delivery { client, request, codec, retry, timeout };
        Self { limits: BatchLimits::new(500, Duration::from_millis(100)), delivery }
    }

    /// Sets when a batch is complete: by default at 500 items, or 100 ms after its first.
    pub fn batch(self, limits: BatchLimits<T>) -> Self {
        Self { limits, ..self }
    }

    /// Sets the attempts for each batch, 10 by default. A `Retry-After` can lengthen a pause.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.delivery.retry = retry;
        self
    }

    /// Sets how long one attempt may take, 30 s by default. The client's own timeouts apply too.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.delivery.timeout = timeout;
        self
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink")
            .field("batch", &self.limits)
            .field("retry", &self.delivery.retry)
            .field("timeout", &self.delivery.timeout)
            .finish_non_exhaustive()
    }
}

#[derive(Stage)]
#[stage(on_validate = validate)]
struct Post<T: Send> {
    #[input(on_batch)]
    input: Input<Vec<T>>,
    #[context]
    cx: StageContext,
    delivery: Delivery<T>,
}

impl<T: Send> Post<T> {
    fn validate(&mut self) -> StageResult {
        let request = match &self.delivery.request {
            Err(why) => Err(why.as_str()),
            Ok(request) if request.body().is_some() => Err("the request must have no body"),
            Ok(request) if !matches!(request.url().scheme(), "http" | "https") => {
                Err("the URL must begin with `http://` or `https://`")
            }
            Ok(request) if request.headers().contains_key(IDEMPOTENCY_KEY) => Err(
                "the request must have no `Idempotency-Key`: every batch would pass for the first",
            ),
            Ok(_) => Ok(()),
        };
        all_of([
            request.map_err(Into::into),
            self.delivery.retry.validate().map_err(Into::into),
            not_zero("timeout", self.delivery.timeout),
        ])
    }

    async fn on_batch(&mut self, batch: Vec<T>) -> StageResult {
        let (items, request) = (batch.len(), self.request_for(batch));
        let sent = match request {
            Ok(request) => self.deliver(request, items).await,
            Err(error) => Err(error),
        };
        sent.inspect_err(|_| self.cx.count_dropped(items as u64))
    }

    fn request_for(&self, batch: Vec<T>) -> StageResult<Request> {
        let body = self.delivery.codec.encode(&batch);
        let body = body.map_err(|error| format!("cannot encode a batch: {error}"))?;
        let mut request = copy(self.delivery.request.as_ref().map_err(String::as_str)?)?;
        *request.body_mut() = Some(body.into());
        let key = HeaderValue::try_from(format!("\"{:032x}\"", fastrand::u128(..)))?;
        request.headers_mut().insert(IDEMPOTENCY_KEY, key);
        Ok(request)
    }

    async fn deliver(&mut self, request: Request, items: usize) -> StageResult {
        let Delivery { client, retry, timeout, .. } = &self.delivery;
        // The path and the query may hold a secret.
        let server = request.url().origin().ascii_serialization();
        let failed = |why| format!("cannot send a batch of {items} to {server}: {why}");
        let mut failures = 0_u32;
        loop {
            let (why, asked) = match attempt(client, copy(&request)?, *timeout).await {
                Verdict::Accepted => return Ok(()),
                Verdict::Refused(why) => return Err(failed(why).into()),
                Verdict::Hopeless(why) => return Err(StageError::fatal(failed(why))),
                Verdict::Again { why, pause } => (why, pause.unwrap_or_default()),
            };
            failures += 1;
            // Fatal, since skipping would acknowledge every batch while the server is down.
            let Some(backoff) = retry.pause_after(failures) else {
                return Err(StageError::fatal(failed(format!("{why}, at attempt {failures}"))));
            };
            if asked > LONGEST_PAUSE {
                let why = format!("{why}, with a `Retry-After` of over an hour");
                return Err(StageError::fatal(failed(why)));
            }
            let pause = backoff.max(asked);
            tracing::warn!(server, why, ?pause, "the batch will be sent again");
            tokio::time::sleep(pause).await;
        }
    }
}

fn copy(request: &Request) -> StageResult<Request> {
    request.try_clone().ok_or_else(|| StageError::fatal("the request must have no body"))
}

impl<T: Send + 'static> Flow<T> {
    /// Gathers the items into batches, and sends each as one HTTP request, one at a time.
    ///
    /// A checkpoint passes a batch once it has had a 2xx. A failed connection, a timeout, 408, 425,
    /// 429, and any 5xx but 501 and 505 are retried, with the same `Idempotency-Key` and no sooner
    /// than `Retry-After` says. A redirect, or the last attempt's failure, ends the run. Any other
    /// status is one error under the stage's policy.
    ///
    /// Backpressures while a request is under way. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::http::{Sink, client};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// # let url = format!("http://{}/", listener.local_addr()?);
    /// # let (seen, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    /// # let note = async move |body: String| seen.send(body).unwrap();
    /// # let app = axum::Router::new().fallback(note);
    /// # tokio::spawn(async { axum::serve(listener, app).await });
    /// let p = Pipeline::new();
    /// p.iter(1..=3).write_http(Sink::new(client()?.post(url).bearer_auth("token")));
    /// p.run().await?;
    /// assert_eq!(bodies.recv().await.as_deref(), Some("[1,2,3]"));
    /// # Ok(()) }
    /// ```
    pub fn write_http(self, sink: Sink<T>) -> Outcome<()> {
        let Sink { limits, delivery } = sink;
        let batches = self.batch_with(limits);
        let (input, cx) = Default::default();
        let ports = batches.pipeline().add_unnamed("write_http", Post { input, cx, delivery });
        let outcome = Outcome::of_run(&ports);
        batches.to(ports.input);
        outcome
    }
}
