//! The server's side of the source: admitting a request, reading its body, and answering it.
//!
//! A request takes its place once its body is whole, so a slow one keeps nobody out. It keeps the
//! place until it is settled, even if the client leaves. Bodies on their way share a budget of bytes.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::handler::Handler;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::future::{BoxFuture, Either, select};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::extend::{Accountable, ItemOrigin};
use crate::stages::delivery::Fate;
use crate::sync::{AtomicBool, AtomicUsize, Ordering};

/// How long a body may take when another lacks the memory that it holds.
const SLOW_BODY_GRACE: Duration = Duration::from_secs(2);

/// The response is boxed, since it is large and the rare case.
pub(super) type Decode<T> = Box<dyn Fn(Request<Bytes>) -> Result<T, Box<Response>> + Send + Sync>;

/// An extension of a request, by which a server learns that it now waits for the pipeline.
#[derive(Clone)]
#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(super) struct OnAdmitted(pub Arc<dyn Fn() + Send + Sync>);

/// Answers one request: with 200 or 422 if it is settled, and with 503 if it is dropped.
pub(super) struct Receipt {
    place: OwnedSemaphorePermit,
    origin: Origin,
    answer: oneshot::Sender<Option<String>>,
}

impl Receipt {
    pub fn settle(self) {
        // First, so that a client that sends again at once finds room.
        drop(self.place);
        let failure = self.origin.fate.settle();
        if failure.is_some() || !self.origin.must_come_again.load(Ordering::Relaxed) {
            // The client may have left.
            let _ = self.answer.send(failure);
        }
    }
}

#[derive(Clone, Default)]
struct Origin {
    fate: Fate,
    must_come_again: Arc<AtomicBool>,
}

impl Accountable for Origin {
    fn item_failed(&self, cause: &str) -> bool {
        self.fate.item_failed(cause)
    }

    /// The cause may show another client's record, so it is not passed on.
    fn batch_failed(&self) -> bool {
        self.must_come_again.store(true, Ordering::Relaxed);
        !self.fate.is_settled()
    }
}

/// The memory of the bodies that wait for more bytes.
pub(super) struct BodyBudget {
    bytes: AtomicUsize,
    most: usize,
    exhausted: Notify,
}

impl BodyBudget {
    pub fn new(most: usize) -> Self {
        Self { bytes: AtomicUsize::new(0), most, exhausted: Notify::new() }
    }

    /// Waits for `more`, unless there is no room to keep `bytes` meanwhile.
    async fn keep<T>(&self, bytes: usize, more: impl Future<Output = T>) -> Option<T> {
        struct Kept<'a>(&'a AtomicUsize, usize);
        impl Drop for Kept<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(self.1, Ordering::Relaxed);
            }
        }
        let before = self.bytes.fetch_add(bytes, Ordering::Relaxed);
        let _kept = Kept(&self.bytes, bytes);
        if bytes > 0 && before + bytes > self.most {
            self.exhausted.notify_waiters();
            return None;
        }
        Some(more.await)
    }
}

pub(super) struct RequestHandler<T> {
    pub stage: mpsc::Sender<(T, Receipt)>,
    pub places: Arc<Semaphore>,
    pub body_budget: BodyBudget,
    pub max_bytes: usize,
    pub body_timeout: Duration,
    pub decode: Decode<T>,
}

impl<T: Send + 'static> RequestHandler<T> {
    pub fn into_endpoint(self) -> Endpoint {
        let handler = Arc::new(self);
        Endpoint(Arc::new(move |request| Box::pin(Arc::clone(&handler).serve(request))))
    }

    async fn serve(self: Arc<Self>, request: Request<Body>) -> Response {
        let answer = self.admit(request).await;
        // A request that only waits must not keep the source from finishing.
        drop(self);
        let answer = match answer {
            Ok(answer) => answer.await,
            Err(refusal) => return *refusal,
        };
        match answer {
            Ok(None) => ().into_response(),
            Ok(Some(cause)) => (StatusCode::UNPROCESSABLE_ENTITY, cause).into_response(),
            Err(_) => unavailable(),
        }
    }

    async fn admit(
        &self,
        request: Request<Body>,
    ) -> Result<oneshot::Receiver<Option<String>>, Box<Response>> {
        if self.stage.is_closed() {
            return Err(unavailable().into());
        }
        if self.places.available_permits() == 0 {
            return Err(full().into());
        }
        let (mut parts, body) = request.into_parts();
        let body = self.read_in_time(body).await?;
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(|_| full())?;
        let (origin, on_admitted) = (Origin::default(), parts.extensions.remove::<OnAdmitted>());
        parts.extensions.insert(ItemOrigin::new(origin.clone()));
        let item = (self.decode)(Request::from_parts(parts, body))?;
        let (answer, answered) = oneshot::channel();
        // The channel has room for every place, so it can only be closed.
        self.stage
            .try_send((item, Receipt { place, origin, answer }))
            .map_err(|_| unavailable())?;
        on_admitted.inspect(|on_admitted| on_admitted.0());
        Ok(answered)
    }

    async fn read_in_time(&self, body: Body) -> Result<Bytes, Box<Response>> {
        let crowded_out = pin!(async {
            sleep(SLOW_BODY_GRACE).await;
            self.body_budget.exhausted.notified().await;
        });
        let read = pin!(self.read(body));
        let why = match timeout(self.body_timeout, select(read, crowded_out)).await {
            Ok(Either::Left((body, _))) => return body,
            Ok(Either::Right(_)) => "the body was too slow, and others wait".to_owned(),
            Err(_) => format!("the body did not arrive within {:?}", self.body_timeout),
        };
        Err((StatusCode::REQUEST_TIMEOUT, why).into_response().into())
    }

    async fn read(&self, body: Body) -> Result<Bytes, Box<Response>> {
        let limit = self.max_bytes;
        let refusal = |status: StatusCode, why: String| Box::new((status, why).into_response());
        let too_large =
            || refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let length = body.size_hint().exact();
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        loop {
            let chunk = match chunks.next().now_or_never() {
                Some(chunk) => chunk,
                None if length == Some(bytes.len() as u64) => chunks.next().await,
                None => self.body_budget.keep(bytes.len(), chunks.next()).await.ok_or_else(full)?,
            };
            let Some(chunk) = chunk else { return Ok(bytes.into()) };
            let broken =
                |error| refusal(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"));
            let chunk = chunk.map_err(broken)?;
            if chunk.len() > limit - bytes.len() {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
    }
}

fn full() -> Response {
    later(StatusCode::TOO_MANY_REQUESTS, "the pipeline is full")
}

fn later(status: StatusCode, why: &'static str) -> Response {
    (status, [(header::RETRY_AFTER, "1")], why).into_response()
}

/// It does not give the cause, which is not the client's business.
fn unavailable() -> Response {
    later(StatusCode::SERVICE_UNAVAILABLE, "the pipeline has not confirmed the request")
}

/// The axum handler of an [`Source`](super::Source), as in
/// `Router::new().route("/events", post(endpoint))`. Clones feed the same source.
///
/// # Cancel safety
///
/// A request whose body has been read stays in the pipeline if its client leaves.
#[derive(Clone)]
pub struct Endpoint(Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Response> + Send + Sync>);

impl<S> Handler<(), S> for Endpoint {
    type Future = BoxFuture<'static, Response>;

    fn call(self, request: Request<Body>, _: S) -> Self::Future {
        (self.0)(request)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
