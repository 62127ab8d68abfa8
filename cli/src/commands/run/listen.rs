//! `--listen`: what a supervisor and Prometheus ask a run.

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use teejoin::config::Live;
use tokio::net::TcpListener;

use crate::failure::Failure;
use crate::log::{Entry, Level};
use crate::metrics::Metrics;

/// It is no argument, since other users can read those.
const TOKEN: &str = "TEEJOIN_LISTEN_TOKEN";
/// So that clients cannot use up the pipeline's file descriptors.
const MOST_CLIENTS: usize = 64;
const LONGEST_VISIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Listen {
    /// Serve /healthz, /readyz and /metrics at this `host:port`
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Let other machines read /metrics without the token in TEEJOIN_LISTEN_TOKEN
    #[arg(long, requires = "listen")]
    listen_unauthenticated: bool,
}

/// How far the run has come.
#[derive(Default)]
pub struct Status {
    live: OnceCell<Rc<Live>>,
    is_ready: Cell<bool>,
}

impl Status {
    pub fn began(&self, live: &Rc<Live>) {
        self.is_ready.set(self.live.set(Rc::clone(live)).is_ok());
    }

    pub fn drains(&self) {
        self.is_ready.set(false);
    }
}

pub struct Server {
    listener: Option<TcpListener>,
    token: Option<String>,
}

impl Listen {
    pub async fn open(&self) -> Result<Server, Failure> {
        let token = std::env::var(TOKEN).ok().filter(|token| !token.is_empty());
        let Some(address) = &self.listen else { return Ok(Server { listener: None, token }) };
        let cannot = |error| Failure::refused(format_args!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(cannot)?;
        let bound = listener.local_addr().map_err(cannot)?;
        if !(bound.ip().to_canonical().is_loopback()
            || token.is_some()
            || self.listen_unauthenticated)
        {
            return Err(Failure::refused(format_args!(
                "anybody who can reach {address} could read the metrics; set {TOKEN}, or give \
                 `--listen-unauthenticated`"
            )));
        }
        let fields = vec![("address", bound.to_string().into())];
        Entry { level: Level::Info, stage: None, message: "serving metrics".into(), fields }
            .write();
        Ok(Server { listener: Some(listener), token })
    }
}

impl Server {
    pub async fn serve(&self, status: &Status) -> Infallible {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        let mut clients = FuturesUnordered::new();
        loop {
            tokio::select! {
                client = listener.accept(), if clients.len() < MOST_CLIENTS => match client {
                    Ok((client, _)) => {
                        let service = service_fn(|request| self.answer(request, status));
                        let visit = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service);
                        clients.push(tokio::time::timeout(LONGEST_VISIT, visit));
                    }
                    // Such as when descriptors have run out, which would make this spin.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(_) = clients.next() => {}
            }
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        status: &Status,
    ) -> Result<Response<String>, Infallible> {
        let (code, body) = match (request.uri().path(), status.live.get()) {
            ("/healthz", _) => (StatusCode::OK, "ok\n".into()),
            ("/readyz", _) if status.is_ready.get() => (StatusCode::OK, "ready\n".into()),
            ("/metrics", _) if !self.admits(&request) => {
                (StatusCode::UNAUTHORIZED, "the token is missing or wrong\n".into())
            }
            ("/metrics", Some(live)) => {
                (StatusCode::OK, Metrics::with_lag(live).await.exposition())
            }
            ("/readyz", Some(_)) => (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into()),
            ("/readyz" | "/metrics", None) => {
                (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into())
            }
            _ => (StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = code;
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        if code == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Ok(response)
    }

    fn admits(&self, request: &Request<Incoming>) -> bool {
        let shown = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        self.token
            .as_ref()
            .is_none_or(|token| token.as_bytes().ct_eq(shown.unwrap_or_default()).into())
    }
}
