//! Reading frames, from a server or from clients.
//!
//! All waiting happens inside the feed, never in a handler, so signals and a shutdown are served
//! at once, also halfway through a frame or a backoff.

use std::mem::take;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::events::{self, Leftovers};
use super::frame::{Frame, FromFrame};
use super::incoming::Connection;
use super::peer::Dialer;
use super::{Framing, TcpPeer};
use crate::extend::{HashMap, RunResource};
use crate::prelude::*;
use crate::stages::at_least_one;
use crate::stages::listen::{Admission, Guard, Listener, Port, Socket};
use crate::stages::transform::checked;
use crate::sync::Mutex;

/// How long a client that has sent frames may be quiet while another waits for its place.
const QUIET_GRACE: Duration = Duration::from_secs(5);
/// More than a listener's backlog holds.
const MOST_WAITING: usize = 4096;
/// How long a stage that finishes waits, in all, for bytes that its peers have sent.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a stage that finishes waits for room, before it emits the rest at once.
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a stage leaves its clients for the one that replaces it. `None` once that has started.
type Inbox = Mutex<Option<Vec<Connection>>>;

/// The stages that are opened and have not started, by where they will listen.
#[derive(Default)]
struct Successors(Mutex<HashMap<SocketAddr, (Weak<Inbox>, Guard)>>);

impl RunResource for Successors {}

enum Peers {
    Server { peer: TcpPeer, opened: Option<Socket> },
    Clients { port: Port, most: usize, inbox: Arc<Inbox> },
}

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_start = start)]
#[stage(on_finish = finish, on_close = close)]
struct ReadFrames<T: FromFrame> {
    #[feed(on_frame)]
    frames: Feed<StageResult<Frame>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    peers: Peers,
    framing: Framing,
    listener: Option<Arc<Listener>>,
    leftovers: Leftovers,
}

impl<T: FromFrame> ReadFrames<T> {
    fn new(peers: Peers, framing: Framing) -> Self {
        let (frames, out, cx, listener, leftovers) = Default::default();
        Self { frames, out, cx, peers, framing, listener, leftovers }
    }

    fn validate(&mut self) -> StageResult {
        match &mut self.peers {
            Peers::Server { .. } => Ok(()),
            Peers::Clients { port, .. } => port.validate(&self.cx),
        }
    }

    async fn open(&mut self) -> StageResult {
        match &mut self.peers {
            Peers::Server { peer, opened } => *opened = peer.open(&self.cx).await?,
            Peers::Clients { port, inbox, .. } => {
                port.open(&self.cx).await?;
                if let Some(listener) = port.listener() {
                    let (address, inbox) = (listener.socket.local_addr()?, Arc::downgrade(inbox));
                    self.cx
                        .resource::<Successors>()
                        .0
                        .lock()
                        .insert(address, (inbox, port.guard.clone()));
                }
            }
        }
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        let (framing, leftovers) = (self.framing, Arc::clone(&self.leftovers));
        self.frames = match &mut self.peers {
            Peers::Server { peer, opened } => {
                let dialer = Dialer::of_source(peer.clone(), opened.take(), &self.cx);
                Feed::stream(events::of_server(dialer, framing, leftovers))
            }
            Peers::Clients { port, most, inbox } => {
                self.listener = port.start(&self.cx).await?;
                let Some(listener) = self.listener.clone() else { return Ok(()) };
                let admission = Admission::new(listener, port.guard.clone(), *most, QUIET_GRACE);
                let inherited = inbox.lock().take().unwrap_or_default();
                Feed::stream(events::of_clients(admission, inherited, framing, leftovers))
            }
        };
        Ok(())
    }

    fn on_frame(&mut self, frame: StageResult<Frame>) -> StageResult {
        T::from_frame(frame?, &self.cx)?.into_iter().for_each(|item| self.out.emit(item));
        Ok(())
    }

    /// Emits what the peers have sent, unless a successor goes on reading them.
    async fn finish(&mut self) -> StageResult {
        self.cx.count_dropped(self.frames.discard());
        if self.hand_over() {
            return Ok(());
        }
        let (mut is_read, mut time_left) = (true, DRAIN_TIMEOUT);
        while let Some(connection) = self.next_leftover() {
            if self.out.is_closed() {
                self.cx.count_dropped(connection.abandon());
                continue;
            }
            for frame in connection.drain(&mut time_left).await {
                if is_read && !self.out.has_room() {
                    is_read = timeout(ROOM_TIMEOUT, self.out.ready()).await.is_ok();
                }
                self.on_frame(Ok(frame.routine()))?;
            }
        }
        Ok(())
    }

    fn hand_over(&mut self) -> bool {
        // Dropping the feed fills `leftovers`.
        self.frames = Feed::default();
        let (Some(listener), Peers::Clients { port, .. }) = (self.listener.take(), &self.peers)
        else {
            return false;
        };
        let successors = self.cx.resource::<Successors>();
        let address = listener.socket.local_addr().ok();
        let successor = address.and_then(|address| successors.0.lock().get(&address).cloned());
        if let Some((inbox, guard)) = successor
            && guard.is_like(&port.guard)
            && let Some(inbox) = inbox.upgrade()
            && let Some(connections) = &mut *inbox.lock()
        {
            connections.append(&mut self.leftovers.lock());
            return true;
        }
        // Clients that were never let in have sent frames too.
        let accept = || tokio::task::unconstrained(listener.socket.accept()).now_or_never()?.ok();
        let waiting = take(&mut *listener.waiting.lock());
        let waiting = waiting.into_iter().chain(std::iter::from_fn(accept).take(MOST_WAITING));
        let waiting = waiting.map(|(socket, peer)| {
            Connection::new(port.guard.open(socket), peer.to_string(), self.framing)
        });
        self.leftovers.lock().extend(waiting);
        false
    }

    fn next_leftover(&self) -> Option<Connection> {
        self.leftovers.lock().pop()
    }

    fn close(&mut self) -> StageResult {
        let read_ahead = self.frames.discard();
        self.frames = Feed::default();
        let unread = std::iter::from_fn(|| self.next_leftover()).map(Connection::abandon);
        self.cx.count_undelivered(read_ahead + unread.sum::<u64>());
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source that connects to a server and reads its frames. Needs the feature `tcp`.
    ///
    /// Emits each frame once it is whole. Stops reading while its output is full. Finishes at
    /// shutdown, and when the peer closes, unless it [reconnects](TcpPeer::reconnect). A shutdown
    /// emits the whole frames that have arrived, and counts a part of one as dropped.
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
        self.read_frames(peer.into(), framing)
    }

    pub(crate) fn read_frames<T: FromFrame>(&self, peer: TcpPeer, framing: Framing) -> Flow<T> {
        let checks = peer.checks().into_iter().chain([framing.validate()]);
        let stage = ReadFrames::new(Peers::Server { peer, opened: None }, framing);
        checks.fold(self.add_unnamed("read_tcp", stage).out, checked)
    }

    /// Adds a source that reads the frames of a listener's clients, of at most `max_connections` at
    /// a time. Needs the feature `tcp`.
    ///
    /// Reaching that limit is logged. Further clients wait, and for each of them one that has sent
    /// no frame for 5 s is closed; one that has never sent any, after at most 1 s.
    ///
    /// Emits each frame once it is whole, in order for each client. Stops reading while its output
    /// is full. Finishes at shutdown, when it emits the whole frames that have arrived.
    ///
    /// A frame that is cut short is a counted drop. One that is too long is a counted error, and
    /// its client is disconnected, after a line with no loss of the lines that it has sent. Under
    /// [`OnError::Skip`] a client stays after a long line.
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
        self.accept_frames(Port::bound(listener), max_connections, framing)
    }

    pub(crate) fn accept_frames<T: FromFrame>(
        &self,
        port: Port,
        most: usize,
        framing: Framing,
    ) -> Flow<T> {
        let inbox = Arc::new(Mutex::new(Some(Vec::new())));
        let stage = ReadFrames::new(Peers::Clients { port, most, inbox }, framing);
        let frames = checked(self.add_unnamed("accept_tcp", stage).out, framing.validate());
        checked(frames, at_least_one("max_connections", most))
    }
}
