//! Whom to connect to, and connecting again.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::stages::not_zero;
use crate::{Retry, StageError, StageResult};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that lasted this long was no failed attempt, even if it carried nothing.
const STEADY: Duration = Duration::from_secs(10);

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
}

impl TcpPeer {
    /// The server at `"host:port"`, to be tried once. The host is looked up at each attempt.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), reconnect: None, connect_timeout: DEFAULT_CONNECT_TIMEOUT }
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
    pub(super) fn checks(&self) -> [StageResult; 3] {
        let retry = self.reconnect.iter().try_for_each(Retry::validate).map_err(Into::into);
        [self.check_address(), retry, not_zero("connect_timeout", self.connect_timeout)]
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
    failures: u32,
    /// When the present connection was made, until it has carried a frame.
    unproven_since: Option<Instant>,
}

impl Dialer {
    pub fn new(peer: TcpPeer) -> Self {
        Self { peer, failures: 0, unproven_since: None }
    }

    pub fn address(&self) -> &str {
        &self.peer.address
    }

    pub fn reconnects(&self) -> bool {
        self.peer.reconnect.is_some()
    }

    pub async fn connect(&mut self) -> StageResult<TcpStream> {
        loop {
            match self.attempt().await {
                Ok(socket) => {
                    self.unproven_since = Some(Instant::now());
                    return Ok(socket);
                }
                Err(error) => {
                    self.failures = self.failures.saturating_add(1);
                    self.back_off(format!("cannot connect to {}: {error}", self.address())).await?;
                }
            }
        }
    }

    async fn attempt(&self) -> io::Result<TcpStream> {
        let limit = self.peer.connect_timeout;
        let late = |_| io::Error::other(format!("no answer within `connect_timeout`, {limit:?}"));
        let socket = timeout(limit, TcpStream::connect(self.address())).await.map_err(late)??;
        // The sink gathers frames itself.
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    pub fn carried_a_frame(&mut self) {
        self.unproven_since = None;
    }

    /// Waits until it is time to connect again, or gives up.
    pub async fn lost(&mut self, cause: impl Display) -> StageResult {
        let failed = self.unproven_since.is_some_and(|since| since.elapsed() < STEADY);
        self.failures = if failed { self.failures.saturating_add(1) } else { 0 };
        self.back_off(format!("lost the connection to {}: {cause}", self.address())).await
    }

    async fn back_off(&self, error: String) -> StageResult {
        let Some(retry) = self.peer.reconnect else { return Err(StageError::fatal(error)) };
        let Some(pause) = retry.pause_after(self.failures) else {
            return Err(StageError::fatal(format!(
                "{error}; gave up at attempt {}",
                self.failures
            )));
        };
        tracing::warn!(%error, ?pause, "will connect again");
        sleep(pause).await;
        Ok(())
    }
}
