//! A connection, with or without TLS, and the opening exchange at both of its ends.
//!
//! A token is the first line. A client that adds ` ack` is answered `ok`. No other is, since one that
//! closes with an answer unread resets the connection, and loses its last bytes.
#![cfg_attr(not(all(feature = "config", feature = "tcp")), allow(dead_code))]

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

const ASK: &str = " ack";
const ANSWER: &[u8; 3] = b"ok\n";

pub(crate) enum Socket {
    Plain(TcpStream),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::TlsStream<TcpStream>>),
    /// The exchange goes on as it is read, so a slow client keeps no other waiting.
    Opening(BoxFuture<'static, io::Result<Self>>),
    Refused,
}

/// Whom a listener lets in.
#[derive(Clone, Default)]
pub(crate) struct Guard {
    pub token: Option<Arc<str>>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// The text of the certificates by which `tls` checks clients.
    pub authorities: Option<Arc<[u8]>>,
}

impl Guard {
    pub const LONGEST_TOKEN: usize = 4096;

    pub fn admits(&self, shown: &[u8]) -> bool {
        self.token.as_ref().is_none_or(|token| token.as_bytes().ct_eq(shown).into())
    }

    /// Whether a client that the one has let in may stay under the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.token == other.token
            && self.authorities == other.authorities
            && self.has_tls() == other.has_tls()
    }

    fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub fn open(&self, socket: TcpStream) -> Socket {
        if self.token.is_none() && !self.has_tls() {
            return Socket::Plain(socket);
        }
        Socket::Opening(self.clone().exchange(socket).boxed())
    }

    async fn exchange(self, socket: TcpStream) -> io::Result<Socket> {
        #[cfg(not(feature = "tls"))]
        let mut socket = Socket::Plain(socket);
        #[cfg(feature = "tls")]
        let mut socket = match self.tls.clone() {
            Some(tls) => Socket::Tls(Box::new(
                tokio_rustls::TlsAcceptor::from(tls)
                    .accept(socket)
                    .into_fallible()
                    .await
                    .map_err(|(error, socket)| socket.set_zero_linger().err().unwrap_or(error))?
                    .into(),
            )),
            None => Socket::Plain(socket),
        };
        if self.token.is_none() {
            return Ok(socket);
        }
        // Byte by byte, so that the frames behind it stay in the socket.
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') && line.len() < 2 * Self::LONGEST_TOKEN {
            line.push(socket.read_u8().await?);
        }
        let asking = line.trim_ascii_end().strip_suffix(ASK.as_bytes());
        if !self.admits(asking.unwrap_or(line.trim_ascii_end())) {
            // A reset tells even a client that has sent nothing more.
            socket.tcp()?.set_zero_linger()?;
            return Err(io::Error::other("its first line is not the token"));
        }
        if asking.is_some() {
            socket.write_all(ANSWER).await?;
            socket.flush().await?;
        }
        Ok(socket)
    }
}

/// What a client shows to a server.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub token: Option<Arc<str>>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ClientConfig>>,
}

impl Credentials {
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub async fn open(&self, socket: TcpStream, host: &str) -> io::Result<Socket> {
        #[cfg(not(feature = "tls"))]
        let mut socket = Socket::Plain(socket);
        #[cfg(feature = "tls")]
        let mut socket = match self.tls.clone() {
            Some(tls) => {
                let name = host
                    .trim_matches(['[', ']'])
                    .to_owned()
                    .try_into()
                    .map_err(io::Error::other)?;
                Socket::Tls(Box::new(
                    tokio_rustls::TlsConnector::from(tls).connect(name, socket).await?.into(),
                ))
            }
            None => Socket::Plain(socket),
        };
        let Some(token) = &self.token else { return Ok(socket) };
        socket.write_all(format!("{token}{ASK}\n").as_bytes()).await?;
        socket.flush().await?;
        let mut answer = [0; ANSWER.len()];
        match socket.read_exact(&mut answer).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(error),
            _ if answer == *ANSWER => Ok(socket),
            _ => Err(io::Error::other("it has not accepted the token")),
        }
    }
}

// Nothing of it changes, and it is part of a public type that is so.
impl std::panic::UnwindSafe for Credentials {}
impl std::panic::RefUnwindSafe for Credentials {}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Socket {
    /// What it runs on, once it is open.
    pub fn tcp(&self) -> io::Result<&TcpStream> {
        match self {
            Self::Plain(socket) => Ok(socket),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => Ok(stream.get_ref().0),
            Self::Opening(_) | Self::Refused => Err(ErrorKind::NotConnected.into()),
        }
    }

    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Pin<&mut dyn Duplex>>> {
        if let Self::Opening(opening) = self {
            let opened = ready!(opening.poll_unpin(cx));
            *self = Self::Refused;
            *self = opened?;
        }
        Poll::Ready(match self {
            Self::Plain(socket) => Ok(Pin::new(socket)),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => Ok(Pin::new(&mut **stream)),
            Self::Opening(_) | Self::Refused => Err(ErrorKind::NotConnected.into()),
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(self.poll_open(cx)).map(|open| open.poll_read(cx, bytes));
        match read.unwrap_or_else(|error| Poll::Ready(Err(error))) {
            // Many peers close without TLS's goodbye. A frame that is cut short shows by itself.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            polled => polled,
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_open(cx))?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Nothing has been written to it yet.
        if matches!(*self, Self::Opening(_)) {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_open(cx))?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if matches!(*self, Self::Opening(_)) {
            *self = Self::Refused;
        }
        ready!(self.poll_open(cx))?.poll_shutdown(cx)
    }
}
