//! Writing frames to a server.
//!
//! A frame is kept until the socket has taken all of it, so a new connection begins with a whole
//! frame, and no frame is sent whole twice.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use super::outgoing::{OnceClosed, Outgoing};
use super::peer::Dialer;
use super::{Framing, TcpPeer};
use crate::prelude::*;
use crate::stages::checkpoints;
use crate::stages::listen::Socket;
use crate::{Hold, Outcome};

/// Frames are gathered up to this many bytes.
const WRITE_SIZE: usize = 64 * 1024;

#[derive(Stage)]
#[stage(on_open = open, on_start = start, before_signal = flush)]
#[stage(on_finish = finish, on_close = close)]
struct WriteFrames<T: AsRef<[u8]>> {
    #[input(on_frame)]
    input: Input<T>,
    /// Takes turns with the input, so frames are written once after each slice.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    framing: Framing,
    frames: u64,
    peer: TcpPeer,
    opened: Option<Socket>,
    /// From the start on.
    link: Option<Link>,
}

impl<T: AsRef<[u8]>> WriteFrames<T> {
    async fn open(&mut self) -> StageResult {
        self.opened = self.peer.open(&self.cx).await?;
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        let dialer = Dialer::of_sink(self.peer.clone(), self.opened.take(), &self.cx);
        let (socket, unsent, sizes) = Default::default();
        let link = self.link.insert(Link { dialer, socket, unsent, sizes });
        // With nothing to send yet, an endless wait would only be in the way of a shutdown.
        if link.dialer.waits_out_outages() && !link.dialer.is_reachable().await {
            return Ok(());
        }
        link.connect().await
    }

    async fn on_frame(&mut self, frame: T) -> StageResult {
        let Some(Link { dialer, unsent, sizes, .. }) = &mut self.link else { return Ok(()) };
        let before = unsent.len();
        self.frames += 1;
        let encoded = self.framing.encode(frame.as_ref(), unsent);
        encoded
            .map_err(|fault| format!("frame {} to {} {fault}", self.frames, dialer.address()))?;
        sizes.push_back(unsent.len() - before);
        if self.hold.is_none() {
            self.hold = Some(self.cx.hold());
            self.turn = Feed::iter([()]);
        }
        if unsent.len() < WRITE_SIZE { Ok(()) } else { self.flush().await }
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.flush().await
    }

    async fn flush(&mut self) -> StageResult {
        if let Some(link) = &mut self.link {
            link.send_all().await?;
        }
        self.hold = None;
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.flush().await?;
        let Some(socket) = self.link.take().and_then(|link| link.socket) else { return Ok(()) };
        socket.close().await.map_err(|error| {
            let address = self.peer.address();
            format!("{address} may not have read the last frames: {error}").into()
        })
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.link.as_ref().map_or(0, |link| link.sizes.len() as u64));
        Ok(())
    }
}

/// The connection, and the frames that it has yet to take.
struct Link {
    dialer: Dialer,
    socket: Option<Outgoing>,
    unsent: BytesMut,
    /// The size of each frame in `unsent`.
    sizes: VecDeque<usize>,
}

impl Link {
    async fn connect(&mut self) -> StageResult {
        let once_closed = match (self.dialer.reconnects(), self.dialer.waits_out_outages()) {
            (true, _) => OnceClosed::Gone,
            (false, true) => OnceClosed::Unknown,
            (false, false) => OnceClosed::Reading,
        };
        self.socket = Some(Outgoing::new(self.dialer.connect().await?, once_closed));
        Ok(())
    }

    async fn send_all(&mut self) -> StageResult {
        let mut written = 0;
        while !self.unsent.is_empty() {
            let Some(socket) = &mut self.socket else {
                self.connect().await?;
                continue;
            };
            match socket.write_some(&self.unsent[written..]).await {
                Ok(count) => written += count,
                Err(error) => {
                    (self.socket, written) = (None, 0);
                    self.dialer.lost(error).await?;
                }
            }
            while let Some(&size) = self.sizes.front().filter(|&&size| size <= written) {
                self.sizes.pop_front();
                self.unsent.advance(size);
                written -= size;
                self.dialer.carried_a_frame();
            }
        }
        Ok(())
    }
}

impl<T: AsRef<[u8]> + Send + 'static> Flow<T> {
    /// Connects to a server and writes each item as a frame. Needs the feature `tcp`.
    ///
    /// It writes after each run of items and before a signal, so nothing waits for more input.
    /// Backpressures while it connects and while the socket is full. Finishes with its input: it
    /// closes its side, and waits until the peer does the same or has been silent for 1 s; for a
    /// peer that had closed first, it waits that second. A reset then fails the run, as does a peer
    /// that is still sending after 30 s. Answers are discarded.
    ///
    /// An item that is too long, or a line that holds `\n` or ends in `\r`, is an error under the
    /// stage's policy.
    ///
    /// Below an [endless](Configure::endless) source it waits for a server that is down, and
    /// connects again. Elsewhere it does so if it is [told to](TcpPeer::reconnect). It goes on with
    /// the first frame that the old socket had not wholly taken. Frames that the old socket took
    /// and did not deliver are lost, since TCP does not tell which they are.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use tokio::io::AsyncReadExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let p = Pipeline::new();
    /// p.iter(["tee", "join"]).write_tcp(server.local_addr()?, teejoin::stages::Framing::lines());
    /// let running = p.start().await?;
    /// let mut text = String::new();
    /// server.accept().await?.0.read_to_string(&mut text).await?;
    /// running.wait().await?;
    /// assert_eq!(text, "tee\njoin\n");
    /// # Ok(()) }
    /// ```
    pub fn write_tcp(self, peer: impl Into<TcpPeer>, framing: Framing) -> Outcome<()> {
        let (input, turn, cx, hold, opened, link) = Default::default();
        let mut peer = peer.into();
        peer.only_writes = true;
        let checks = peer.checks().into_iter().chain([framing.validate()]);
        let stage = WriteFrames { input, turn, cx, hold, framing, frames: 0, peer, opened, link };
        let ports = self.pipeline().add_unnamed("write_tcp", stage);
        ports.stage_ref().check(checks);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        let why = "TCP does not tell which frames the peer has read, so one could be acknowledged \
                   and lost. Send to something that confirms what it gets, such as a queue";
        checkpoints::refuse(outcome, why)
    }
}
