//! Reading frames, from a server or from clients.
//!
//! All waiting happens inside the feed, never in a handler, so signals and a shutdown are served
//! at once, also halfway through a frame or a backoff.

use std::mem::take;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::stream::{self, SelectAll};
use futures::{Stream, StreamExt};
use tokio::net::TcpListener;

use super::incoming::{Connection, Event, Leftovers};
use super::peer::Dialer;
use super::{Framing, TcpPeer};
use crate::prelude::*;
use crate::stage::AnyFeed;
use crate::stages::at_least_one;
use crate::stages::transform::checked;

/// Accepting fails when the process is out of file descriptors, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One connection after the other to the same server.
struct Client {
    dialer: Dialer,
    framing: Framing,
    leftovers: Leftovers,
    connection: Option<Connection>,
}

impl Client {
    async fn next(&mut self) -> StageResult<Option<Event>> {
        loop {
            let Some(connection) = &mut self.connection else {
                let (socket, peer) = (self.dialer.connect().await?, self.dialer.address().into());
                self.connection =
                    Some(Connection::new(socket, peer, self.framing, &self.leftovers));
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

async fn accept(listener: &TcpListener, framing: Framing, leftovers: &Leftovers) -> Connection {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                return Connection::new(socket, peer.to_string(), framing, leftovers);
            }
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
fn serve(
    listener: TcpListener,
    most: usize,
    framing: Framing,
    leftovers: Leftovers,
) -> impl Stream<Item = Event> {
    let mut arrivals = Box::pin(stream::unfold((listener, leftovers), move |state| async move {
        Some((accept(&state.0, framing, &state.1).await, state))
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
#[stage(on_finish = finish)]
struct ReadFrames {
    #[feed(on_event)]
    events: Feed<Event>,
    #[output]
    out: Output<Vec<u8>>,
    #[context]
    cx: StageContext,
    leftovers: Leftovers,
    /// Losing a connection is routine for this stage, so a frame that is cut short is no error.
    outlives_connections: bool,
}

impl ReadFrames {
    fn new<S>(events: impl FnOnce(Leftovers) -> S, outlives_connections: bool) -> Self
    where
        S: Stream<Item = Event> + Send + 'static,
    {
        let (out, cx, leftovers) = Default::default();
        let events = Feed::stream(events(Arc::clone(&leftovers)));
        Self { events, out, cx, leftovers, outlives_connections }
    }

    fn finish(&mut self) -> StageResult {
        self.cx.count_dropped(self.events.abandon(false));
        // Dropping the connections fills `leftovers`.
        self.events = Feed::default();
        let leftovers = take(&mut *self.leftovers.lock());
        for frame in leftovers {
            match frame {
                Some(frame) => self.out.emit(frame),
                None => self.cx.count_dropped(1),
            }
        }
        Ok(())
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
    /// shutdown, and when the peer closes, unless it [reconnects](TcpPeer::reconnect). A shutdown
    /// emits the whole frames that have been read, and counts a part of one as dropped.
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
        let peer = peer.into();
        let (checks, dialer) = (peer.checks(), Dialer::new(peer));
        let reconnects = dialer.reconnects();
        let events = |leftovers| Client { dialer, framing, leftovers, connection: None }.events();
        let frames = self.add_unnamed("read_tcp", ReadFrames::new(events, reconnects)).out;
        checks.into_iter().chain([framing.validate()]).fold(frames, checked)
    }

    /// Adds a source that reads the frames of a listener's clients, of at most `max_connections` at
    /// a time. Further clients wait to be accepted. Needs the feature `tcp`.
    ///
    /// Emits each frame once it is whole, in order for each client. Stops reading while its output
    /// is full. Finishes at shutdown, when it emits the whole frames that have been read.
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
        let events = |leftovers| serve(listener, max_connections, framing, leftovers);
        self.add_server(ReadFrames::new(events, true), max_connections, framing)
    }

    /// [`accept_tcp`](Self::accept_tcp), which begins to listen only when the run does.
    #[cfg(feature = "config")]
    pub(crate) fn accept_tcp_at(
        &self,
        address: String,
        max_connections: usize,
        framing: Framing,
    ) -> Flow<Vec<u8>> {
        let listen = move |leftovers| async move {
            match TcpListener::bind(&address).await {
                Ok(listener) => serve(listener, max_connections, framing, leftovers).left_stream(),
                Err(error) => {
                    let error = StageError::fatal(format!("cannot listen on {address}: {error}"));
                    stream::iter([Event::Failed(error)]).right_stream()
                }
            }
        };
        let events = |leftovers| stream::once(listen(leftovers)).flatten();
        self.add_server(ReadFrames::new(events, true), max_connections, framing)
    }

    fn add_server(
        &self,
        stage: ReadFrames,
        max_connections: usize,
        framing: Framing,
    ) -> Flow<Vec<u8>> {
        let frames = checked(self.add_unnamed("accept_tcp", stage).out, framing.validate());
        checked(frames, at_least_one("max_connections", max_connections))
    }
}
