//! The server's side of the source: admitting a request, reading its body, and answering it.
//!
//! A request takes its place before its body is read and keeps it until it is settled, even if the
//! client leaves. So the places bound the memory.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::handler::Handler;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// The response is boxed, since it is large and the rare case.
pub(super) type Decode<T> = Box<dyn Fn(Request<Bytes>) -> Result<T, Box<Response>> + Send + Sync>;

/// Answers one request: with 200 if it is confirmed, and with 503 if it is dropped.
pub(super) struct Receipt {
    place: OwnedSemaphorePermit,
    answer: oneshot::Sender<()>,
}

impl Receipt {
    pub fn confirm(self) {
        // First, so that a client that sends again at once finds room.
        drop(self.place);
        // The client may have left.
        let _ = self.answer.send(());
    }
}

pub(super) struct Door<T> {
    pub stage: mpsc::Sender<(T, Receipt)>,
    pub places: Arc<Semaphore>,
    pub max_bytes: usize,
    pub body_timeout: Duration,
    pub decode: Decode<T>,
}

impl<T: Send + 'static> Door<T> {
    pub fn into_endpoint(self) -> Endpoint {
        let door = Arc::new(self);
        Endpoint(Arc::new(move |request| Box::pin(Arc::clone(&door).serve(request))))
    }

    async fn serve(self: Arc<Self>, request: Request<Body>) -> Response {
        let answer = self.admit(request).await;
        // A request that only waits must not keep the source from finishing.
        drop(self);
        match answer {
            Ok(answer) => answer.await.map_or_else(|_| unavailable(), |()| ().into_response()),
            Err(refusal) => *refusal,
        }
    }

    async fn admit(&self, request: Request<Body>) -> Result<oneshot::Receiver<()>, Box<Response>> {
        if self.stage.is_closed() {
            return Err(unavailable().into());
        }
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place =
            place.map_err(|_| later(StatusCode::TOO_MANY_REQUESTS, "the pipeline is full"))?;
        let (parts, body) = request.into_parts();
        let body =
            tokio::time::timeout(self.body_timeout, self.read(body)).await.map_err(|_| {
                let why = format!("the body did not arrive within {:?}", self.body_timeout);
                (StatusCode::REQUEST_TIMEOUT, why).into_response()
            })?;
        let body = body.map_err(IntoResponse::into_response)?;
        let item = (self.decode)(Request::from_parts(parts, body))?;
        let (answer, answered) = oneshot::channel();
        // The channel has room for every place, so it can only be closed.
        self.stage.try_send((item, Receipt { place, answer })).map_err(|_| unavailable())?;
        Ok(answered)
    }

    async fn read(&self, body: Body) -> Result<Bytes, (StatusCode, String)> {
        let limit = self.max_bytes;
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let broken =
                |error| (StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"));
            let chunk = chunk.map_err(broken)?;
            if chunk.len() > limit - bytes.len() {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }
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
