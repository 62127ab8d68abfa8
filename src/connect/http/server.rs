//! The server of a pipeline file's source. In Rust, the server is the user's.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::extract::connect_info::Connected;
use axum::handler::Handler;
use axum::http::{Request, StatusCode, header};
use axum::response::IntoResponse;
use axum::serve::IncomingStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tracing::Instrument;

use super::Endpoint;
use super::endpoint::OnAdmitted;
use crate::extend::Task;
use crate::prelude::*;
use crate::stages::listen::{
    Activity, Admission, Client, ConnectionSlot, ConnectionSlots, Port, Socket,
};

/// How long a connection may go without a whole request head.
const IDLE: Duration = Duration::from_secs(30);
/// How long it may when another client waits for its place.
const QUIET_GRACE: Duration = Duration::from_secs(2);
/// How long a server that has stopped waits for its last answers to leave.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub(super) port: Port,
    path: String,
    pub(super) max_connections: usize,
    pub(super) endpoint: Option<Endpoint>,
    /// Dropping it stops the server.
    stop: Option<oneshot::Sender<()>>,
    running: Option<(Task<()>, Arc<ConnectionSlots>)>,
}

impl Server {
    pub fn new(port: Port, path: &str, max_connections: usize) -> Self {
        let (path, endpoint, stop, running) = (path.to_owned(), None, None, None);
        Self { port, path, max_connections, endpoint, stop, running }
    }

    pub(super) async fn start(&mut self, cx: &StageContext) -> StageResult {
        let Some((listener, endpoint)) = self.port.start(cx).await?.zip(self.endpoint.take())
        else {
            return Ok(());
        };
        // Here the token is a header of each request.
        let (guard, mut of_sockets) = (self.port.guard.clone(), self.port.guard.clone());
        of_sockets.token = None;
        let serve = async move |ConnectInfo(ClientInfo(client)), mut request: Request<Body>| {
            if !guard.admits(bearer(&request).unwrap_or_default().as_bytes()) {
                let (challenge, why) =
                    ([(header::WWW_AUTHENTICATE, "Bearer")], "the token is missing or wrong");
                return (StatusCode::UNAUTHORIZED, challenge, why).into_response();
            }
            client.set(Activity::Sending);
            let admitted = Arc::clone(&client);
            let on_admitted = OnAdmitted(Arc::new(move || admitted.set(Activity::Waiting)));
            request.extensions_mut().insert(on_admitted);
            let response = endpoint.call(request, ()).await;
            client.set(Activity::Quiet);
            response
        };
        let site = Router::new().route(&self.path, axum::routing::post(serve));
        let site = site.into_make_service_with_connect_info::<ClientInfo>();
        let admission = Admission::new(listener, of_sockets, self.max_connections, QUIET_GRACE);
        let (slots, (stop, stopped)) = (Arc::clone(&admission.slots), oneshot::channel());
        let server = axum::serve(admission, site).with_graceful_shutdown(async {
            let _ = stopped.await;
        });
        let task = cx.spawn(async { drop(server.await) }.in_current_span());
        (self.stop, self.running) = (Some(stop), Some((task, slots)));
        Ok(())
    }

    /// Takes no more clients. Those that come now wait for the stage that replaces this one.
    pub(super) fn finish(&mut self) {
        self.stop = None;
    }

    pub(super) async fn close(&mut self) {
        self.finish();
        let Some((task, slots)) = self.running.take() else { return };
        let _ = timeout(CLOSE_TIMEOUT, task).await;
        slots.evict_all();
    }
}

fn bearer(request: &Request<Body>) -> Option<&str> {
    let (scheme, token) =
        request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

impl axum::serve::Listener for Admission {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (socket, peer, slot) = self.next().await;
        (Connection { socket, slot, idle: Box::pin(sleep(IDLE)) }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.socket.local_addr()
    }
}

#[derive(Clone)]
struct ClientInfo(Arc<Client>);

impl Connected<IncomingStream<'_, Admission>> for ClientInfo {
    fn connect_info(stream: IncomingStream<'_, Admission>) -> Self {
        Self(Arc::clone(&stream.io().slot.client))
    }
}

/// A socket that fails once its client has been silent, or has not read, for too long.
pub(crate) struct Connection {
    socket: Socket,
    slot: ConnectionSlot,
    idle: Pin<Box<Sleep>>,
}

impl Connection {
    fn unless_given_up<T>(
        &mut self,
        polled: Poll<io::Result<T>>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if polled.is_pending() && (self.slot.client.poll_evicted(cx).is_ready() || self.is_idle(cx))
        {
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        }
        polled
    }

    fn is_idle(&mut self, cx: &mut Context<'_>) -> bool {
        while self.idle.as_mut().poll(cx).is_ready() {
            let since = match self.slot.client.activity() {
                (Activity::New | Activity::Quiet, since) => since,
                // A slow body gets an answer of its own.
                (Activity::Sending | Activity::Waiting, _) => Instant::now(),
            };
            if since.elapsed() >= IDLE {
                return true;
            }
            self.idle.as_mut().reset(since + IDLE);
        }
        false
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_read(cx, bytes);
        self.unless_given_up(polled, cx)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.unless_given_up(polled, cx)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_flush(cx);
        self.unless_given_up(polled, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_shutdown(cx);
        self.unless_given_up(polled, cx)
    }
}
