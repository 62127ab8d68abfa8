//! One connection that frames are read from.

use std::future::poll_fn;
use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::future::{Either, select};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::Framing;
use super::frame::{Fault, Frame, Sender};
use super::framing::Splitter;
use crate::extend::ItemOrigin;
use crate::stages::listen::{Activity, ConnectionSlot, ConnectionSlots, Socket};
use crate::sync::{AtomicBool, Ordering};

const READ_SIZE: usize = 16 * 1024;
/// More than the buffers of both ends hold.
const MOST_UNREAD: usize = 16 << 20;
/// When this much is unread here, more may be waiting in the peer's own buffer.
const BACKED_UP: usize = 4096;
/// How long that may take to follow.
const ROUND_TRIP: Duration = Duration::from_millis(300);
/// Long enough for tokio to see the bytes that have arrived.
const DRIVER_TURN: Duration = Duration::from_millis(2);
/// A client that has been told to leave is read until it has been silent for this long.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    socket: Socket,
    frames: Frames,
    open: bool,
    /// It ended within a frame.
    was_cut: bool,
    /// Why it is not open, unless the peer closed it.
    error: Option<io::Error>,
    /// If the peer is a listener's client.
    accepted: Option<Accepted>,
}

/// The frames in the bytes that have been read.
pub(super) struct Frames {
    peer: String,
    splitter: Splitter,
    count: u64,
    origin: ItemOrigin,
}

struct Accepted {
    slot: ConnectionSlot,
    /// A whole frame has come since the slot was last told.
    was_heard: bool,
    has_failed: Arc<AtomicBool>,
    /// Our side is closed, since one of its frames has failed.
    is_told: bool,
}

impl Connection {
    pub fn new(socket: Socket, peer: String, framing: Framing) -> Self {
        let (splitter, origin) = (framing.splitter(), ItemOrigin::default());
        let frames = Frames { peer, splitter, count: 0, origin };
        Self { socket, frames, open: true, was_cut: false, error: None, accepted: None }
    }

    /// Makes it answer for its frames: it is closed when one fails, or when its place is needed.
    pub fn with_slot(mut self, slot: ConnectionSlot) -> Self {
        let (client, has_failed) = (Arc::clone(&slot.client), Arc::<AtomicBool>::default());
        self.frames.origin = ItemOrigin::new(Sender { client, has_failed: has_failed.clone() });
        self.accepted = Some(Accepted { slot, was_heard: false, has_failed, is_told: false });
        self
    }

    /// Takes it over from the stage that an edit has replaced.
    pub fn moved(mut self, slots: &Arc<ConnectionSlots>, framing: Framing) -> Self {
        self.frames.splitter.follow(framing);
        if let Some(accepted) = &mut self.accepted {
            accepted.slot = slots.take_for(Arc::clone(&accepted.slot.client));
        }
        self
    }

    pub fn peer(&self) -> &str {
        &self.frames.peer
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn was_cut(&self) -> bool {
        self.was_cut
    }

    /// The next frame, or else how the connection ended. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Frame, io::Result<()>> {
        while self.open {
            if let Some(frame) = self.frames.next() {
                match &frame.fault {
                    None => self.accepted.iter_mut().for_each(|accepted| accepted.was_heard = true),
                    Some(_) if self.frames.splitter.can_recover() => {}
                    Some(Fault { why, .. }) => {
                        (self.open, self.error) = (false, Some(io::Error::other(why.clone())));
                    }
                }
                return Ok(frame);
            }
            let bytes = &mut self.frames.splitter.bytes;
            bytes.reserve(READ_SIZE);
            let read = match &mut self.accepted {
                Some(accepted) => accepted.read(&mut self.socket, bytes, &self.frames.peer).await,
                None => self.socket.read_buf(bytes).await,
            };
            if !matches!(read, Ok(1..)) {
                (self.open, self.error) = (false, read.err());
                if let Some(frame) = self.frames.cut_short() {
                    self.was_cut = true;
                    return Ok(frame);
                }
            }
        }
        Err(self.error.take().map_or(Ok(()), Err))
    }

    /// Closes it, with what the peer has sent by now and takes for delivered. Any wait for that is
    /// taken off `time_left`.
    pub async fn drain(self, time_left: &mut Duration) -> impl Iterator<Item = Frame> + use<> {
        let Self { socket, mut frames, .. } = self;
        let began = Instant::now();
        let is_whole = timeout(*time_left, read_backlog(socket, &mut frames.splitter.bytes)).await;
        *time_left = time_left.saturating_sub(began.elapsed());
        if matches!(is_whole, Ok(Ok(false)) | Err(_)) {
            tracing::warn!(peer = frames.peer, "closed a connection whose peer was still sending");
        }
        frames.rest()
    }

    /// Closes it, and counts the frames that had been read.
    pub fn abandon(self) -> u64 {
        self.frames.rest().count() as u64
    }
}

/// Gives false if there is no end to it.
async fn read_backlog(socket: Socket, bytes: &mut BytesMut) -> io::Result<bool> {
    let before = bytes.len();
    let mut socket = match socket {
        // tokio's own reads wait for its driver to have seen the bytes. This one ends where it would block.
        Socket::Plain(socket) => {
            let socket = socket.into_std()?;
            let _ = io::copy(&mut (&socket).take(MOST_UNREAD as u64), &mut bytes.writer());
            if bytes.len() - before < BACKED_UP {
                return Ok(true);
            }
            Socket::Plain(TcpStream::from_std(socket)?)
        }
        other => other,
    };
    while bytes.len() - before < MOST_UNREAD {
        bytes.reserve(READ_SIZE);
        let wait = if bytes.len() - before < BACKED_UP { DRIVER_TURN } else { ROUND_TRIP };
        if timeout(wait, socket.read_buf(bytes)).await.unwrap_or(Ok(0))? == 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Frames {
    fn rest(mut self) -> impl Iterator<Item = Frame> {
        let mut has_ended = false;
        std::iter::from_fn(move || {
            if has_ended {
                return None;
            }
            let frame = self.next();
            let is_lost = |frame: &Frame| frame.fault.is_some() && !self.splitter.can_recover();
            has_ended = frame.as_ref().is_none_or(is_lost);
            frame.or_else(|| self.cut_short())
        })
    }

    fn next(&mut self) -> Option<Frame> {
        let frame = self.splitter.next_frame()?;
        self.count += 1;
        Some(match frame {
            Ok(bytes) => Frame { bytes, fault: None, origin: self.origin.clone() },
            Err(fault) => self.faulty(Vec::new(), &fault),
        })
    }

    /// For when no more bytes will come.
    fn cut_short(&mut self) -> Option<Frame> {
        self.count += 1;
        let bytes = self.splitter.is_within_frame().then(|| self.splitter.bytes.to_vec())?;
        Some(self.faulty(bytes, "was cut short by the end of the connection"))
    }

    fn faulty(&self, bytes: Vec<u8>, fault: &str) -> Frame {
        let why = format!("frame {} from {} {fault}", self.count, self.peer);
        Frame { bytes, fault: Some(Fault { why, is_routine: false }), origin: self.origin.clone() }
    }
}

impl Accepted {
    /// Gives 0 also if the client must go, once nothing more of it is there to be read.
    async fn read(
        &mut self,
        socket: &mut Socket,
        bytes: &mut BytesMut,
        peer: &str,
    ) -> io::Result<usize> {
        let client = &self.slot.client;
        if std::mem::take(&mut self.was_heard) {
            client.set(Activity::Quiet);
        }
        loop {
            let has_failed = || self.has_failed.load(Ordering::Acquire);
            // Closing both sides would discard the good frames that are on their way.
            if has_failed() && !std::mem::replace(&mut self.is_told, true) {
                tracing::warn!(peer, "closing the connection of a client whose frame has failed");
                // If that fails, so will the read.
                let _ = socket.shutdown().await;
            }
            let interrupted = poll_fn(|cx| match client.poll_evicted(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending if has_failed() && !self.is_told => Poll::Ready(false),
                Poll::Pending => Poll::Pending,
            });
            let read = pin!(socket.read_buf(bytes));
            let event = select(read, interrupted);
            let event = if self.is_told { timeout(LINGER, event).await } else { Ok(event.await) };
            match event {
                Ok(Either::Left((read, _))) => return read,
                Ok(Either::Right((false, _))) => {}
                Ok(Either::Right((true, _))) if client.activity().0 == Activity::Quiet => {
                    tracing::warn!(peer, "closed a quiet client to make room for another");
                    return Ok(0);
                }
                Ok(Either::Right((true, _))) | Err(_) => return Ok(0),
            }
        }
    }
}
