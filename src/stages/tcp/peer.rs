//! Whom to connect to, and connecting again.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::stages::delivery::outage::Outage;
use crate::stages::listen::{Credentials, Socket};
use crate::stages::{needs_network, not_zero};
use crate::{Retry, StageContext, StageError, StageResult};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may take to check a certificate.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);
/// A connection that lasted this long was no failed attempt, even if it carried nothing.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// A server to connect to. A `"host:port"` or a [`SocketAddr`] converts into one.
///
/// ```
/// use teejoin::{Retry, stages::TcpPeer};
///
/// let peer = TcpPeer::new("localhost:5140").reconnect(Retry::attempts(10));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TcpPeer {
    address: String,
    reconnect: Option<Retry>,
    connect_timeout: Duration,
    pub(crate) credentials: Credentials,
    /// What the server sends is of no use.
    pub(super) only_writes: bool,
}

impl TcpPeer {
    /// The server at `"host:port"`. The host is looked up at each attempt.
    ///
    /// It is tried once, except that a sink below an [endless](crate::Configure::endless) source
    /// waits for it, and connects again, without limit.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            reconnect: None,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            credentials: Credentials::default(),
            only_writes: false,
        }
    }

    /// Connects again whenever connecting fails, or the connection breaks or is closed by the peer.
    /// A peer that closes only its sending side counts as gone too.
    ///
    /// The run fails once `retry`'s attempts have failed in a row. An attempt has succeeded when
    /// its connection has carried a frame or lasted 10 s.
    pub fn reconnect(self, retry: Retry) -> Self {
        Self { reconnect: Some(retry), ..self }
    }

    /// Sets how long one attempt to connect may take. The default is 10 s.
    pub fn connect_timeout(self, limit: Duration) -> Self {
        Self { connect_timeout: limit, ..self }
    }

    /// One result for each setting, so that validation lists every fault.
    pub(super) fn checks(&self) -> [StageResult; 4] {
        let retry = self.reconnect.iter().try_for_each(Retry::validate).map_err(Into::into);
        [
            self.check_address(),
            retry,
            not_zero("connect_timeout", self.connect_timeout),
            needs_network().map_err(Into::into),
        ]
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    /// For `on_open`: connects if an edit adds the stage, so that a failure refuses that.
    pub(super) async fn open(&self, cx: &StageContext) -> StageResult<Option<Socket>> {
        if !cx.is_added_by_edit() {
            return Ok(None);
        }
        Ok(Some(self.attempt().await?))
    }

    async fn attempt(&self) -> Result<Socket, String> {
        let limit = self.connect_timeout;
        let late = |_| io::Error::other(format!("no answer within {limit:?}"));
        let connect = async {
            let (began, socket) = (Instant::now(), TcpStream::connect(&self.address).await?);
            // The sink gathers frames itself.
            socket.set_nodelay(true)?;
            let host = self.address.rsplit_once(':').unwrap_or_default().0;
            let mut socket = self.credentials.open(socket, host).await?;
            // TLS 1.3 refuses a client's certificate only after the handshake, and frames sent
            // before that would be lost.
            if self.only_writes && !matches!(socket, Socket::Plain(_)) {
                let wait = 2 * began.elapsed() + REFUSAL_DELAY;
                timeout(wait, socket.read(&mut [0])).await.ok().transpose()?;
            }
            Ok(socket)
        };
        let socket = timeout(limit, connect).await.map_err(late).flatten();
        socket.map_err(|error| format!("cannot connect to {}: {error}", self.address))
    }

    fn check_address(&self) -> StageResult {
        let parts = self.address.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>()));
        if !matches!(parts, Some((host, Ok(1..))) if !host.is_empty()) {
            let address = &self.address;
            let form = "\"host:port\" with a port from 1 to 65535";
            return Err(format!("`address` must be {form}, not {address:?}").into());
        }
        Ok(())
    }
}

impl From<&str> for TcpPeer {
    fn from(address: &str) -> Self {
        Self::new(address)
    }
}

impl From<String> for TcpPeer {
    fn from(address: String) -> Self {
        Self::new(address)
    }
}

impl From<SocketAddr> for TcpPeer {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.to_string())
    }
}

/// Connects to a peer, and counts the attempts that have failed in a row. Its errors are fatal.
pub(super) struct Dialer {
    peer: TcpPeer,
    outage: Outage,
    /// The connection that `on_open` has made.
    opened: Option<Socket>,
    /// When the present connection was made, until it has carried a frame.
    unproven_since: Option<Instant>,
}

impl Dialer {
    pub fn of_sink(peer: TcpPeer, opened: Option<Socket>, cx: &StageContext) -> Self {
        let outage = Outage::new(cx, peer.reconnect, Retry::attempts(1));
        Self { peer, outage, opened, unproven_since: None }
    }

    /// A source ends with its connection, unless it is told to reconnect.
    pub fn of_source(peer: TcpPeer, opened: Option<Socket>, cx: &StageContext) -> Self {
        let once = Retry::attempts(1);
        let outage = Outage::new(cx, peer.reconnect.or(Some(once)), once);
        Self { peer, outage, opened, unproven_since: None }
    }

    pub fn address(&self) -> &str {
        &self.peer.address
    }

    /// Whether it has been told to.
    pub fn reconnects(&self) -> bool {
        self.peer.reconnect.is_some()
    }

    pub fn waits_out_outages(&self) -> bool {
        self.outage.is_waited_out()
    }

    pub async fn connect(&mut self) -> StageResult<Socket> {
        loop {
            let attempt = match self.opened.take() {
                Some(socket) => Ok(socket),
                None => self.peer.attempt().await,
            };
            match attempt {
                Ok(socket) => {
                    self.unproven_since = Some(Instant::now());
                    return Ok(socket);
                }
                Err(error) => self.back_off(error).await?,
            }
        }
    }

    /// One attempt, whose failure is only reported.
    pub async fn is_reachable(&mut self) -> bool {
        if self.opened.is_none() {
            self.opened = self.peer.attempt().await.map_err(|why| self.outage.failed(why)).ok();
        }
        self.opened.is_some()
    }

    pub fn carried_a_frame(&mut self) {
        if self.unproven_since.take().is_some() {
            self.outage.ended();
        }
    }

    /// Waits until it is time to connect again, or gives up.
    pub async fn lost(&mut self, cause: impl Display) -> StageResult {
        let error = format!("lost the connection to {}: {cause}", self.address());
        let has_failed = self.unproven_since.is_some_and(|since| since.elapsed() < STABLE_AFTER);
        if has_failed || !(self.reconnects() || self.waits_out_outages()) {
            return self.back_off(error).await;
        }
        self.outage.ended();
        tracing::warn!(%error, "will connect again");
        let retry = self.peer.reconnect.unwrap_or(Retry::attempts(1));
        sleep(retry.pause_after(0).unwrap_or_default()).await;
        Ok(())
    }

    async fn back_off(&mut self, error: String) -> StageResult {
        let Some(pause) = self.outage.failed(&error) else {
            let attempts = self.outage.failures();
            return Err(StageError::fatal(match self.reconnects() {
                true => format!("{error}; gave up at attempt {attempts}"),
                false => error,
            }));
        };
        sleep(pause).await;
        Ok(())
    }
}
