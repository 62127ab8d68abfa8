//! Reading frames, from a server or from clients.
//!
//! All waiting happens inside the feed, never in a handler, so signals and a shutdown are served
//! at once, also halfway through a frame or a backoff.

use std::io;
use std::task::Poll;
use std::time::Duration;

use futures::stream::{self, SelectAll};
use futures::{Stream, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use super::framing::Splitter;
use super::peer::Dialer;
use super::{Framing, TcpPeer};
use crate::prelude::*;
use crate::stages::at_least_one;
use crate::stages::transform::checked;

const READ_SIZE: usize = 16 * 1024;
/// Accepting fails when the process is out of file descriptors, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

enum Event {
    Frame(Vec<u8>),
    /// The connection ended within the frame that this names.
    Cut(String),
    Failed(StageError),
}

struct Connection {
    socket: TcpStream,
    peer: String,
    splitter: Splitter,
    frames: u64,
    ended: Option<io::Result<()>>,
}

impl Connection {
    fn new(socket: TcpStream, peer: String, framing: Framing) -> Self {
        Self { socket, peer, splitter: framing.splitter(), frames: 0, ended: None }
    }

    /// The next event, or else how the connection ended.
    async fn next(&mut self) -> Result<Event, io::Result<()>> {
        loop {
            if let Some(ended) = self.ended.take() {
                return Err(ended);
            }
            match self.splitter.next_frame() {
                Some(Ok(frame)) => {
                    self.frames += 1;
                    return Ok(Event::Frame(frame));
                }
                Some(Err(fault)) => {
                    let error = format!("{} {fault}", self.count_bad_frame());
                    if !self.splitter.can_recover() {
                        self.ended = Some(Err(io::Error::other(error.clone())));
                    }
                    return Ok(Event::Failed(error.into()));
                }
                None => {}
            }
            self.splitter.bytes.reserve(READ_SIZE);
            let read = self.socket.read_buf(&mut self.splitter.bytes).await;
            if !matches!(read, Ok(1..)) {
                self.ended = Some(read.map(drop));
                if self.splitter.is_within_frame() {
                    return Ok(Event::Cut(self.count_bad_frame()));
                }
            }
        }
    }

    /// Returns the frame's name.
    fn count_bad_frame(&mut self) -> String {
        self.frames += 1;
        format!("frame {} from {}", self.frames, self.peer)
    }
}

/// One connection after the other to the same server.
struct Client {
    dialer: Dialer,
    framing: Framing,
    connection: Option<Connection>,
}

impl Client {
    async fn next(&mut self) -> StageResult<Option<Event>> {
        loop {
            let Some(connection) = &mut self.connection else {
                let (socket, peer) = (self.dialer.connect().await?, self.dialer.address().into());
                self.connection = Some(Connection::new(socket, peer, self.framing));
                continue;
            };
            let cause = match connection.next().await {
                Ok(event) => {
                    if let Event::Frame(_) = event {
                        self.dialer.carried_a_frame();
                    }
                    return Ok(Some(event));
                }
                Err(Ok(())) if !self.dialer.reconnects() => return Ok(None),
                Err(Ok(())) => "the peer closed it".into(),
                Err(Err(error)) => error.to_string(),
            };
            self.connection = None;
            self.dialer.lost(cause).await?;
        }
    }

    fn events(self) -> impl Stream<Item = Event> {
        stream::unfold(Some(Box::new(self)), |client| async {
            let mut client = client?;
            match client.next().await {
                Ok(event) => Some((event?, Some(client))),
                Err(error) => Some((Event::Failed(error), None)),
            }
        })
    }
}

async fn accept(listener: &TcpListener, framing: Framing) -> Connection {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => return Connection::new(socket, peer.to_string(), framing),
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

fn events_of(connection: Connection) -> impl Stream<Item = Event> {
    stream::unfold(Box::new(connection), |mut connection| async {
        match connection.next().await {
            Ok(event) => return Some((event, connection)),
            Err(Err(error)) => tracing::warn!(%error, peer = connection.peer, "lost a connection"),
            Err(Ok(())) => {}
        }
        None
    })
}

/// The events of all clients, in turn.
fn serve(listener: TcpListener, most: usize, framing: Framing) -> impl Stream<Item = Event> {
    let mut arrivals = Box::pin(stream::unfold(listener, move |listener| async move {
        Some((accept(&listener, framing).await, listener))
    }));
    let mut clients = SelectAll::new();
    stream::poll_fn(move |cx| {
        loop {
            while clients.len() < most
                && let Poll::Ready(Some(connection)) = arrivals.poll_next_unpin(cx)
            {
                clients.push(events_of(connection).boxed());
            }
            let before = clients.len();
            match clients.poll_next_unpin(cx) {
                Poll::Ready(Some(event)) => return Poll::Ready(Some(event)),
                // A client has left, so one that waits may come in.
                _ if clients.len() < before => {}
                _ => return Poll::Pending,
            }
        }
    })
}

#[derive(Stage)]
struct ReadFrames {
    #[feed(on_event)]
    events: Feed<Event>,
    #[output]
    out: Output<Vec<u8>>,
    #[context]
    cx: StageContext,
    /// Losing a connection is routine for this stage, so a frame that is cut short is no error.
    outlives_connections: bool,
}

impl ReadFrames {
    fn new(events: impl Stream<Item = Event> + Send + 'static, outlives_connections: bool) -> Self {
        let (out, cx) = Default::default();
        Self { events: Feed::stream(events), out, cx, outlives_connections }
    }

    fn on_event(&mut self, event: Event) -> StageResult {
        match event {
            Event::Frame(frame) => self.out.emit(frame),
            Event::Cut(frame) if self.outlives_connections => {
                tracing::warn!("{frame} was cut short, and is dropped");
                self.cx.count_dropped(1);
            }
            Event::Cut(frame) => {
                return Err(format!("{frame} was cut short by the end of the connection").into());
            }
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source that connects to a server and reads its frames. Needs the feature `tcp`.
    ///
    /// Emits each frame once it is whole. Stops reading while its output is full. Finishes at
    /// shutdown, and when the peer closes, unless it [reconnects](TcpPeer::reconnect).
    ///
    /// A frame that is too long is an error under the stage's policy. Reading goes on after a line;
    /// after a length, the connection counts as broken. A frame that is cut short is such an error
    /// too, or a counted drop if the stage reconnects.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use tokio::io::AsyncWriteExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let p = Pipeline::new();
    /// let lines = p.read_tcp(server.local_addr()?, teejoin::stages::Framing::lines());
    /// let lines = lines.try_map(String::from_utf8).collect::<Vec<_>>();
    /// let running = p.start().await?;
    /// server.accept().await?.0.write_all(b"tee\njoin\n").await?;
    /// running.wait().await?;
    /// assert_eq!(lines.get()?, ["tee", "join"]);
    /// # Ok(()) }
    /// ```
    pub fn read_tcp(&self, peer: impl Into<TcpPeer>, framing: Framing) -> Flow<Vec<u8>> {
        let dialer = Dialer::new(peer.into());
        let (check, reconnects) = (dialer.peer().validate(), dialer.reconnects());
        let events = Client { dialer, framing, connection: None }.events();
        let frames = self.add_unnamed("read_tcp", ReadFrames::new(events, reconnects)).out;
        checked(checked(frames, check), framing.validate())
    }

    /// Adds a source that reads the frames of a listener's clients, of at most `max_connections` at
    /// a time. Further clients wait to be accepted. Needs the feature `tcp`.
    ///
    /// Emits each frame once it is whole, in order for each client. Stops reading while its output
    /// is full. Finishes at shutdown.
    ///
    /// A frame that is cut short is a counted drop. One that is too long is an error under the
    /// stage's policy, so set [`OnError::Skip`] unless any client may end the run. Reading goes on
    /// after a line; after a length, that client is disconnected.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use tokio::io::AsyncWriteExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let address = listener.local_addr()?;
    /// let p = Pipeline::new();
    /// let mut lines = p.accept_tcp(listener, 100, teejoin::stages::Framing::lines()).receiver();
    /// let _running = p.start().await?;
    /// tokio::net::TcpStream::connect(address).await?.write_all(b"tee\n").await?;
    /// assert_eq!(lines.recv().await, Some(b"tee".to_vec()));
    /// # Ok(()) }
    /// ```
    pub fn accept_tcp(
        &self,
        listener: TcpListener,
        max_connections: usize,
        framing: Framing,
    ) -> Flow<Vec<u8>> {
        let stage = ReadFrames::new(serve(listener, max_connections, framing), true);
        let frames = checked(self.add_unnamed("accept_tcp", stage).out, framing.validate());
        checked(frames, at_least_one("max_connections", max_connections))
    }
}
