//! One connection that frames are written to.
//!
//! What the peer sends is discarded, so that one that answers never blocks. A peer that leaves
//! frames unread resets the connection, which is the only sign of their loss.

use std::io;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::time::timeout;

use crate::stages::listen::Socket;

const DISCARD_SIZE: usize = 16 * 1024;
/// How long a silent peer has to close its side, or to reset it, after the last frame.
const LINGER: Duration = Duration::from_secs(1);
/// How long a peer that keeps sending has.
const LONGEST_LINGER: Duration = Duration::from_secs(30);

/// What a peer is taken for that has closed its side. It may still read, or it may have left: then
/// a write succeeds once, and is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnceClosed {
    Reading,
    Gone,
    /// Whichever the next write shows. That counts only if no reset follows it.
    Unknown,
}

pub(super) struct Outgoing {
    socket: Socket,
    /// The peer closed its side ahead of a write.
    peer_closed: bool,
    once_closed: OnceClosed,
}

impl Outgoing {
    pub fn new(socket: Socket, once_closed: OnceClosed) -> Self {
        Self { socket, peer_closed: false, once_closed }
    }

    pub async fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut taken = None;
        loop {
            tokio::task::coop::consume_budget().await;
            let both = Interest::READABLE | Interest::WRITABLE;
            let interest = if self.peer_closed { Interest::WRITABLE } else { both };
            let ready = self.socket.tcp()?.ready(interest).await?;
            if ready.is_readable() {
                let read = unless_blocked(self.socket.read(&mut [0; DISCARD_SIZE]))?;
                self.peer_closed |= ready.is_read_closed() || read == Some(0);
            }
            if self.peer_closed && self.once_closed == OnceClosed::Gone {
                return Err(io::Error::other("the peer closed it"));
            }
            if taken.is_none() {
                taken = unless_blocked(self.socket.write(bytes))?;
            }
            // TLS keeps what the socket has had no room for.
            if let Some(count) = taken
                && unless_blocked(self.socket.flush())?.is_some()
            {
                if self.peer_closed && self.once_closed == OnceClosed::Unknown {
                    self.expect_no_reset().await?;
                    self.once_closed = OnceClosed::Reading;
                }
                return Ok(count);
            }
        }
    }

    /// A reset takes a round trip.
    async fn expect_no_reset(&mut self) -> io::Result<()> {
        timeout(LINGER, self.socket.tcp()?.ready(Interest::ERROR)).await.ok().transpose()?;
        self.socket.tcp()?.take_error()?.map_or(Ok(()), Err)
    }

    pub async fn close(mut self) -> io::Result<()> {
        if self.peer_closed {
            // Its close says nothing about the later frames. Once both sides have closed, no
            // reset is heard.
            return self.expect_no_reset().await;
        }
        self.socket.shutdown().await?;
        let late = |_| io::Error::other(format!("it is still sending after {LONGEST_LINGER:?}"));
        timeout(LONGEST_LINGER, self.discard_answers()).await.map_err(late)??;
        self.socket.tcp()?.take_error()?.map_or(Ok(()), Err)
    }

    /// An answer to a dropped socket resets the connection, and frames still under way are lost.
    async fn discard_answers(&mut self) -> io::Result<()> {
        let mut answer = vec![0; DISCARD_SIZE];
        while timeout(LINGER, self.socket.read(&mut answer)).await.unwrap_or(Ok(0))? > 0 {}
        Ok(())
    }
}

fn unless_blocked<T>(call: impl Future<Output = io::Result<T>>) -> io::Result<Option<T>> {
    tokio::task::unconstrained(call).now_or_never().transpose()
}
