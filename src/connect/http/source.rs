//! The stage that emits requests and confirms them at commits, and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};

use super::Endpoint;
#[cfg(feature = "config")]
use super::Server;
use super::endpoint::{BodyBudget, Decode, Receipt, RequestHandler};
use crate::Checkpoint;
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::delivery::Ledger;
use crate::stages::{at_least_one, not_zero};

/// How [`Pipeline::accept_http`] turns requests into items, and its limits.
#[must_use]
pub struct Source<T> {
    decode: Decode<T>,
    max_bytes: usize,
    max_pending: usize,
    body_timeout: Duration,
}

impl<T: Serialize + DeserializeOwned + 'static> Default for Source<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: 'static> Source<T> {
    /// Each body is one item in JSON, whatever its `Content-Type`. One that is not gets a 400.
    pub fn new() -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(Codec::json())
    }

    /// Each body is one item. One that does not decode gets a 400 with the codec's error.
    pub fn with_codec(codec: Codec<T>) -> Self {
        Self::from_fn(move |request| {
            let why = |error| format!("the body does not decode: {error}");
            codec.decode(request.body()).map_err(|error| (StatusCode::BAD_REQUEST, why(error)))
        })
    }

    /// Makes the item from the whole request, or refuses it with a response of your own. It runs on
    /// the server's task.
    pub fn from_fn<E: IntoResponse>(
        decode: impl Fn(Request<Bytes>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        Self {
            decode: Box::new(move |request| decode(request).map_err(|e| e.into_response().into())),
            max_bytes: 1 << 20,
            max_pending: 256,
            body_timeout: Duration::from_secs(30),
        }
    }

    /// Sets the largest body, 1 MiB by default. A larger one gets a 413.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes, ..self }
    }

    /// Sets how many requests may be unanswered, 256 by default. One more gets a 429.
    pub fn max_pending(self, requests: usize) -> Self {
        Self { max_pending: requests, ..self }
    }

    /// Sets how long a body may take to arrive, 30 s by default. A slower one gets a 408.
    pub fn body_timeout(self, timeout: Duration) -> Self {
        Self { body_timeout: timeout, ..self }
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("max_bytes", &self.max_bytes)
            .field("max_pending", &self.max_pending)
            .field("body_timeout", &self.body_timeout)
            .finish_non_exhaustive()
    }
}

#[derive(Stage)]
#[stage(on_checkpoint = mark, on_commit = confirm, on_rewind = give_back)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
#[stage(on_finish = finish, on_close = close)]
struct Accept<T: Send> {
    #[feed(on_request)]
    requests: Feed<(T, Receipt)>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    ledger: Ledger<Receipt>,
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    hosted: Hosted,
}

/// The stage's own server, which only that of a pipeline file has.
#[derive(Default)]
struct Hosted(#[cfg(feature = "config")] Option<Server>);

impl<T: Send> Accept<T> {
    fn validate(&mut self) -> StageResult {
        #[cfg(feature = "config")]
        if let Some(server) = &mut self.hosted.0 {
            at_least_one("max_connections", server.max_connections)?;
            server.port.validate(&self.cx)?;
        }
        Ok(())
    }

    async fn open(&mut self) -> StageResult {
        #[cfg(feature = "config")]
        if let Some(server) = &mut self.hosted.0 {
            server.port.open(&self.cx).await?;
        }
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        #[cfg(feature = "config")]
        if let Some(server) = &mut self.hosted.0 {
            server.start(&self.cx).await?;
        }
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        #[cfg(feature = "config")]
        self.hosted.0.iter_mut().for_each(Server::finish);
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        self.give_back()?;
        // Its requests get their 503 while the server is still there.
        self.cx.count_undelivered(self.requests.discard());
        #[cfg(feature = "config")]
        if let Some(server) = &mut self.hosted.0 {
            server.close().await;
        }
        Ok(())
    }

    fn on_request(&mut self, (item, receipt): (T, Receipt)) -> StageResult {
        self.out.emit(item);
        // A client waits, so the next interval is too late.
        self.cx.request_checkpoint();
        self.ledger.push(receipt, &mut self.cx);
        Ok(())
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.ledger.mark(checkpoint);
        Ok(())
    }

    fn confirm(&mut self, id: u64) -> StageResult {
        self.ledger.commit(id, &mut self.cx).into_iter().for_each(Receipt::settle);
        Ok(())
    }

    /// Only the clients can send the items again.
    fn give_back(&mut self) -> StageResult {
        drop(self.ledger.rewind());
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source of HTTP requests, and returns the handler to mount in an axum `Router`.
    ///
    /// A request gets its 200 once its item has passed every stage. It gets a 503 if the run stops
    /// or fails first, or a stage that may have had the item is restarted.
    ///
    /// Emits while there is room. Backpressures with a 429 at
    /// [`max_pending`](Source::max_pending). Finishes at shutdown or when every clone of the
    /// handler is gone, after answering the requests that it has taken.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use axum::{Router, routing::post};
    /// use teejoin::connect::http::{Source, client};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let p = Pipeline::new();
    /// let (endpoint, readings) = p.accept_http(Source::<f64>::new());
    /// let readings = readings.collect::<Vec<_>>();
    /// let running = p.start().await?;
    ///
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let url = format!("http://{}/readings", listener.local_addr()?);
    /// let app = Router::new().route("/readings", post(endpoint));
    /// tokio::spawn(async { axum::serve(listener, app).await });
    ///
    /// assert_eq!(client()?.post(url).body("20.5").send().await?.status(), 200);
    /// running.shutdown(std::time::Duration::from_secs(10)).await?;
    /// assert_eq!(readings.get()?, [20.5]);
    /// # Ok(()) }
    /// ```
    pub fn accept_http<T: Send + 'static>(&self, source: Source<T>) -> (Endpoint, Flow<T>) {
        self.add_http_source(source, |_| Hosted::default())
    }

    /// The same with a server of its own.
    #[cfg(feature = "config")]
    pub(crate) fn serve_http<T: Send + 'static>(
        &self,
        source: Source<T>,
        mut server: Server,
    ) -> Flow<T> {
        let host = |endpoint| {
            server.endpoint = Some(endpoint);
            Hosted(Some(server))
        };
        self.add_http_source(source, host).1
    }

    fn add_http_source<T: Send + 'static>(
        &self,
        source: Source<T>,
        host: impl FnOnce(Endpoint) -> Hosted,
    ) -> (Endpoint, Flow<T>) {
        let Source { decode, max_bytes, max_pending, body_timeout } = source;
        let limit = max_pending.clamp(1, Semaphore::MAX_PERMITS);
        let (stage, requests) = mpsc::channel(limit);
        let places = Arc::new(Semaphore::new(limit));
        let body_budget = BodyBudget::new(limit.saturating_mul(max_bytes));
        let endpoint =
            RequestHandler { stage, places, body_budget, max_bytes, body_timeout, decode }
                .into_endpoint();
        let hosted = host(endpoint.clone());
        let (out, cx) = Default::default();
        let stage = Accept {
            requests: Feed::channel(requests),
            out,
            cx,
            ledger: Ledger::new(limit),
            hosted,
        };
        let items = self.add_unnamed("accept_http", stage).out;
        let checks =
            [at_least_one("max_pending", max_pending), not_zero("body_timeout", body_timeout)];
        items.stage_ref().check(checks);
        (endpoint, items)
    }
}
