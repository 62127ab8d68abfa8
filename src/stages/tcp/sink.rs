//! Writing frames to a server.
//!
//! A frame is kept until the socket has taken all of it, so a new connection begins with a whole
//! frame, and no frame is sent whole twice.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use super::outgoing::Outgoing;
use super::peer::Dialer;
use super::{Framing, TcpPeer};
use crate::prelude::*;
use crate::stages::checkpoints;
use crate::{Hold, Outcome};

/// Frames are gathered up to this many bytes.
const WRITE_SIZE: usize = 64 * 1024;

#[derive(Stage)]
#[stage(on_start = start, before_signal = flush, on_finish = finish)]
struct WriteFrames<T: AsRef<[u8]>> {
    #[input(on_frame)]
    input: Input<T>,
    /// Takes turns with the input, so frames are written once after each slice.
    #[feed(on_turn, __inner)]
    turn: Feed<()>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    framing: Framing,
    frames: u64,
    link: Link,
}

impl<T: AsRef<[u8]>> WriteFrames<T> {
    async fn start(&mut self) -> StageResult {
        self.link.socket = Some(Outgoing::new(self.link.dialer.connect().await?));
        Ok(())
    }

    async fn on_frame(&mut self, frame: T) -> StageResult {
        let Link { dialer, unsent, sizes, .. } = &mut self.link;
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
        self.link.send_all().await?;
        self.hold = None;
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.flush().await?;
        let Some(socket) = self.link.socket.take() else { return Ok(()) };
        socket.close().await.map_err(|error| {
            let address = self.link.dialer.address();
            format!("{address} may not have read the last frames: {error}").into()
        })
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
    async fn send_all(&mut self) -> StageResult {
        let mut written = 0;
        while !self.unsent.is_empty() {
            let Some(socket) = &mut self.socket else {
                self.socket = Some(Outgoing::new(self.dialer.connect().await?));
                continue;
            };
            match socket.write_some(&self.unsent[written..], self.dialer.reconnects()).await {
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
    /// After [reconnecting](TcpPeer::reconnect) it goes on with the first frame that the old socket
    /// had not wholly taken. Frames that the old socket took and did not deliver are lost, since
    /// TCP does not tell which they are.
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
        let (input, turn, cx, hold, socket, unsent, sizes) = Default::default();
        let peer = peer.into();
        let checks = peer.checks().into_iter().chain([framing.validate()]);
        let link = Link { dialer: Dialer::new(peer), socket, unsent, sizes };
        let stage = WriteFrames { input, turn, cx, hold, framing, frames: 0, link };
        let ports = self.pipeline().add_unnamed("write_tcp", stage);
        Configure::__stage(&ports).check(checks);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        let why = "TCP does not tell which frames the peer has read, so one could be acknowledged \
                   and lost. If that is acceptable, `forward` to a framed socket";
        checkpoints::refuse(outcome, why)
    }
}
